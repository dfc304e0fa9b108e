"""Checks of lengths, offsets and ids. Values are checked wherever they are concrete."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import checks, masks
from jaxpool._core.sizes import surely_at_most, surely_less
from jaxpool._core.types import Shape


class Integers(NamedTuple):
    array: Array
    host: np.ndarray | None  # the same values in NumPy, or None if they are traced


def integers(name: str, value: object, least_rank: int = 0) -> Integers:
    array = checks.integer_array(name, value)
    if array.ndim < least_rank:
        raise ValueError(f"`{name}` is a scalar. Pass an array with at least one axis.")
    host = checks.concrete(value)
    return Integers(array, host if host is None or host.size else host.astype(np.int32))


def lengths(value: object, longest: int = checks.MAX_INDEX) -> Integers:
    found = integers("lengths", value)
    checks.lengths_within(found.host, longest)
    return found


def offsets(value: object) -> Integers:
    array, host = found = integers("offsets", value, 1)
    if array.shape[-1] == 0:
        raise ValueError("`offsets` is empty. n sequences need n + 1 offsets.")
    if host is not None and host.size:
        fix = "Build them with `lengths_to_offsets`."
        if host.min() < 0:
            raise ValueError(f"`offsets` must not be negative, got {host.min()}. {fix}")
        if (falls := host[..., 1:] < host[..., :-1]).any():
            before, after = host[..., :-1][falls][0], host[..., 1:][falls][0]
            raise ValueError(f"`offsets` must never fall, got {before} then {after}. {fix}")
    return found


def require_rows(bounds: Integers, rows: int) -> None:
    if bounds.host is not None and surely_less(rows, int(bounds.host.max(initial=0))):
        raise ValueError(
            f"`offsets` reach {bounds.host.max()}, past the end of the {rows} rows. "
            "Build them with `lengths_to_offsets`."
        )


def count(name: str, value: object) -> int:
    return checks.size(name, value, 0, checks.MAX_INDEX - 1)


def room(name: str, given: object, needs: np.ndarray | None) -> int:
    """Returns a size that is at least every entry of `needs`. It checks `given`, or if that is None
    takes the largest need. `needs` is None if they are traced.
    """
    needed = None if needs is None else int(needs.max(initial=0))
    if given is None and needed is None:
        raise TypeError(f"`{name}` cannot be read from traced values. Pass it as a Python int.")
    size = count(name, needed if given is None else given)
    if needed is not None and surely_less(size, needed):
        raise ValueError(f"`{name}`={size} is too small. Use at least {needed}.")
    return size


def segment_count(given: object, ids: object) -> int:
    """`num_segments`, or else as many segments as concrete ids name."""
    if given is not None:
        return count("num_segments", given)
    host = integers("segment_ids", ids).host
    if host is None:
        raise TypeError("`num_segments` cannot be read from traced ids. Pass it as a Python int.")
    return count("num_segments", int(host.max()) + 1 if host.size and host.max() >= 0 else 0)


def segment_ids(value: object, num_segments: int, are_sorted: bool = False) -> Integers:
    _, host = found = integers("segment_ids", value, 1)
    if host is None or not host.size:
        return found
    if surely_at_most(num_segments, int(host.max())):
        raise ValueError(
            f"`segment_ids` holds {host.max()}, and `num_segments` is {num_segments}. Raise "
            "`num_segments`, or mark padding with a negative id: where it has the id "
            "`num_segments`, as for `jax.ops`, pass `jnp.where(ids == num_segments, -1, ids)`; "
            "where it has 0 and segments count from 1, as in packed batches, pass `ids - 1`."
        )
    if are_sorted and (late := (host >= 0) & (host < np.maximum.accumulate(host, -1))).any():
        raise ValueError(
            f"`segment_ids` are not sorted: {host[late][0]} follows a larger id. "
            "Sort the rows by id, or pool them with `indices_are_sorted=False`."
        )
    return found


def rows(value: object, count: int) -> Array:
    array, host = integers("rows", value, 1)
    if host is not None and host.size and surely_at_most(count, int(host.max())):
        raise ValueError(
            f"`rows` holds {host.max()}, and the values have {count} rows. Count rows from 0, and "
            "mark padding with a negative number."
        )
    return array


def spans(starts: object, ends: object) -> tuple[Integers, Integers]:
    first, last = found = integers("starts", starts, 1), integers("ends", ends, 1)
    checks.same_shape("ends", last.array.shape, "`starts`", first.array.shape)
    checks.require_static("starts.shape[-1]", first.array.shape[-1])
    if first.host is not None and first.host.min(initial=0) < 0:
        raise ValueError(
            f"`starts` must not be negative, got {first.host.min()}. For padding, use a span that "
            "ends where it starts."
        )
    if first.host is not None and last.host is not None and (late := first.host > last.host).any():
        raise ValueError(
            f"`ends` must not lie before `starts`, got the span from {first.host[late][0]} to "
            f"{last.host[late][0]}. A span holds the rows from its start up to its end."
        )
    return found


def require_ends(ends: Integers, rows: int) -> None:
    if ends.host is not None and surely_less(rows, int(ends.host.max(initial=0))):
        raise ValueError(
            f"`ends` reach {ends.host.max()}, past the end of the {rows} rows. Shorten the spans."
        )


def _fits(own: Shape, wanted: Sequence[int], rows_at: int | None) -> bool:
    """Whether the shape `own` broadcasts to `wanted`, without broadcasting along the axis
    `rows_at`.
    """
    return len(own) == len(wanted) and all(
        found == size or (found == 1 and axis != rows_at)
        for axis, (found, size) in enumerate(zip(own, wanted, strict=True))
    )


def leading(name: str, value: Array, wanted: Sequence[int], rows_at: int | None, of: str) -> Array:
    """Checks `value` and broadcasts it to `wanted`, which is the shape of the values' first
    axes.
    """
    if not _fits(value.shape, wanted, rows_at):
        raise ValueError(
            f"`{name}` has shape {value.shape}, which does not fit {of}. "
            f"Give it the shape {tuple(wanted)}; any feature axes must have size 1."
        )
    return jnp.broadcast_to(value, tuple(wanted))


def per_example(name: str, marks: Array, shape: Shape, axis: int) -> Array:
    """Broadcasts ids, offsets, spans or rows to the batch axes of values of `shape`. One that has a
    single axis is shared by the whole batch.
    """
    own = lax.broadcast_to_rank(marks, axis + 1) if marks.ndim == 1 else marks
    of = f"values of shape {shape} with sequences along axis {axis}"
    return leading(name, own, (*shape[:axis], marks.shape[-1]), axis, of)


def per_element(name: str, value: Array, shape: Shape, axis: int) -> Array:
    """Gives a mask, weights or scores the rank of `shape`, and its sizes up to `axis`. The feature
    axes are not broadcast.
    """
    value = masks.aligned(name, value, shape, [axis - len(shape)])
    return jnp.broadcast_to(value, shape[: axis + 1] + value.shape[axis + 1 :])


def per_whole_row(mask: Array, shape: Shape, axis: int, purpose: str) -> Array:
    """Returns a mask with the axes of `shape` up to `axis`. It raises if the mask differs between
    the features of a row.
    """
    fitted = per_element("mask", mask, shape, axis)
    if any(size != 1 for size in fitted.shape[axis + 1 :]):
        raise ValueError(
            f"`mask` of shape {mask.shape} differs between features, and {purpose} whole rows. "
            f"Give it the shape {shape[: axis + 1]}."
        )
    return fitted.reshape(shape[: axis + 1])


def sequence_axis(name: str, x: Array, axis: object) -> int:
    """Checks the `axis` argument, and returns it counted from the start."""
    if not -x.ndim <= (at := checks.integer("axis", axis, -64, 63)) < x.ndim:
        raise ValueError(
            f"`axis`={at} is out of range for `{name}` of shape {x.shape}. "
            "Pass the axis that the sequences run along."
        )
    return at % x.ndim


def one_of(lengths: object, mask: object) -> None:
    if lengths is not None and mask is not None:
        raise ValueError(
            "Both `mask` and `lengths` were given. Pass one; to combine them, pass "
            "`mask=mask & lengths_to_mask(lengths, T)`."
        )
