"""Checks of lengths, masks, offsets and ids. Values are checked wherever they are concrete."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import checks


def _integers(name: str, value: Any, least_rank: int = 0) -> tuple[Array, np.ndarray | None]:
    """The array, and its values on the host if it has any that can be read."""
    array, host = checks.integer_array(name, value), checks.concrete(value)
    if array.ndim < least_rank:
        raise ValueError(f"`{name}` is a scalar. Pass an array with at least one axis.")
    return array, host if host is not None and host.size else None


def lengths(value: Any, longest: int = checks.MAX_INDEX) -> Array:
    array, host = _integers("lengths", value)
    if host is not None and (host.min() < 0 or host.max() > longest):
        worst = host.min() if host.min() < 0 else host.max()
        raise ValueError(
            f"`lengths` must be from 0 to {longest}, the padded length, got {worst}. "
            "Count each sequence's real elements, and check `axis`."
        )
    return array.clip(0, longest) if host is None else array


def offsets(value: Any, rows: int = checks.MAX_INDEX) -> Array:
    array, host = _integers("offsets", value, 1)
    if array.shape[-1] == 0:
        raise ValueError("`offsets` is empty. n sequences need n + 1 offsets, starting at 0.")
    if host is None:
        return array
    fix = "Build them with `lengths_to_offsets`."
    if host[..., 0].any():
        raise ValueError(f"`offsets` must start at 0, got {host[..., 0].tolist()}. {fix}")
    if (falls := host[..., 1:] < host[..., :-1]).any():
        before, after = host[..., :-1][falls][0], host[..., 1:][falls][0]
        raise ValueError(f"`offsets` must never fall, got {before} then {after}. {fix}")
    if host.max() > rows:
        raise ValueError(f"`offsets` reach {host.max()}, past the end of the {rows} rows. {fix}")
    return array


def count(name: str, value: Any) -> int:
    return checks.integer(name, value, 0, checks.MAX_INDEX - 1)


def segment_ids(value: Any, num_segments: int, are_sorted: bool = False) -> Array:
    array, host = _integers("segment_ids", value, 1)
    if host is not None and host.max() >= num_segments:
        raise ValueError(
            f"`segment_ids` holds {host.max()}, and `num_segments` is {num_segments}. "
            "Raise `num_segments`, or mark padding with a negative id."
        )
    if host is not None and are_sorted:
        late = (host >= 0) & (host < np.maximum.accumulate(host, -1))
        if late.any():
            raise ValueError(
                f"`segment_ids` are not sorted: {host[late][0]} follows a larger id. "
                "Sort the rows by id, or pool them with `indices_are_sorted=False`."
            )
    return array


def leading(name: str, value: Array, wanted: Sequence[int], rows_at: int | None, of: str) -> Array:
    """`value` broadcast to `wanted`. Batch axes may have size 1; the axis `rows_at` may not."""
    fits = value.ndim == len(wanted) and all(
        own == size or (own == 1 and axis != rows_at)
        for axis, (own, size) in enumerate(zip(value.shape, wanted, strict=False))
    )
    if not fits:
        raise ValueError(
            f"`{name}` has shape {value.shape}, which does not fit {of}. "
            f"Give it the shape {tuple(wanted)}, with no feature axes."
        )
    return value if value.shape == tuple(wanted) else jnp.broadcast_to(value, wanted)


def one_of(lengths: Any, mask: Any) -> None:
    if lengths is not None and mask is not None:
        raise ValueError(
            "Both `mask` and `lengths` were given. Pass one; to combine them, pass "
            "`mask=mask & lengths_to_mask(lengths, T)`."
        )
