"""The `mask` and `weights` arguments: what they may hold, and their two spellings."""

import inspect
import warnings
from collections.abc import Sequence

import numpy as np
from jax import Array

from jaxpool._core import axiswise, checks


def _warn(message: str) -> None:
    """Blames the first caller outside jaxpool, so that each such line is warned of once."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] == "jaxpool":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)


def booleans(value: object) -> Array:
    """The mask as a bool array. Concrete ones that were meant as something else are caught."""
    mask = checks.array("mask", value)
    host = None if mask.dtype == bool else checks.concrete(value)
    if host is not None:
        host = host.real.astype(np.float64)
        if not (host >= 0).all():
            raise ValueError(
                f"`mask` holds {host.min():g}, and any number but 0 would mark a real element. "
                "For an additive mask, which is 0 for real elements, pass `mask == 0`."
            )
        if (host != np.floor(host)).any():
            _warn(
                "`mask` holds fractions, and each counts as True. To weigh elements, pass them as "
                "`weights`; to silence this, pass `mask != 0`."
            )
    return mask if mask.dtype == bool else mask.astype(bool)


def _aligned(name: str, array: Array, shape: Sequence[int], pooled: Sequence[int]) -> Array:
    """`array` at the rank of `shape`. It broadcasts against it, or ends at the last pooled axis."""
    rank = len(shape) + max(pooled) + 1
    of_positions = (
        array.ndim == rank < len(shape)
        and checks.broadcasts(array.shape, shape[:rank])
        and all(array.shape[len(shape) + at] == shape[at] for at in pooled)
    )
    if of_positions and not checks.broadcasts(array.shape, shape):
        return axiswise.with_trailing_axes(array, len(shape))
    if of_positions and array.size != 1:
        added = ", ".join(["None"] * (len(shape) - rank))
        _warn(
            f"`{name}` of shape {array.shape} fits `inputs` of shape {tuple(shape)} in two ways, "
            f"and is matched with the last axes. Write `{name}[{added}]` for that, or "
            f"`{name}[..., {added}]` for one to each position, as `sequence_pool` has it."
        )
    return checks.broadcastable(name, array, shape)


def for_axes(value: object, shape: Sequence[int], pooled: Sequence[int]) -> Array | None:
    return None if value is None else _aligned("mask", booleans(value), shape, pooled)


def weights_for_axes(value: object, shape: Sequence[int], pooled: Sequence[int]) -> Array | None:
    if value is None:
        return None
    return _aligned("weights", checks.array("weights", value), shape, pooled)
