"""Moves values between the padded and the packed form."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import axiswise, checks, dtypes, masks, scans, sharding
from jaxpool._core.compiling import Constant, Scalar, compiled
from jaxpool._core.sizes import is_symbolic
from jaxpool._core.types import IntArray, Values
from jaxpool._kernels.rows import membership
from jaxpool._rows import arguments
from jaxpool._rows.converters import mask_of, running_total


def _rows_or_fill(values: Array, rows: Array, present: Array, fill: Scalar) -> Array:
    shape, filler = (*rows.shape, *values.shape[1:]), dtypes.fill_value(fill, values.dtype, "fill")
    if values.shape[0] == 0:
        return jnp.full(shape, filler, values.dtype)
    taken = jnp.take(values, rows.clip(0, values.shape[0] - 1), 0, mode="clip")
    return jnp.where(axiswise.with_trailing_axes(present, len(shape)), taken, filler)


@compiled
def _pack(x: Array, lengths: Array | None, mask: Array | None, *, size: int) -> tuple[Array, Array]:
    def run(x: Array, lengths: Array | None, mask: Array | None) -> tuple[Array, Array]:
        if lengths is not None:
            mask = mask_of(lengths, size=x.shape[1], side="right")
        present = jnp.broadcast_to(True if mask is None else mask, x.shape[:2])
        flat = present.ravel()
        # Padding, and any element beyond `size`, is sent to one extra row that is then cut off.
        places = jnp.where(flat, scans.running_sum(flat) - 1, size).clip(None, size)
        rows = jnp.full(size + 1, -1, jnp.int32).at[places].max(lax.iota(jnp.int32, flat.size))
        rows = axiswise.resize(rows, -1, size)
        offsets = jnp.minimum(running_total(present.sum(1, jnp.int32)), size)
        return _rows_or_fill(lax.collapse(x, 0, 2), rows, rows >= 0, Constant(0)), offsets

    if mask is not None:
        mask = arguments.per_whole_row(mask, x.shape, 1, "`pack` moves")
    splits = [(None, *sharding.entries(x)[2:]), (None,)]
    return sharding.automatically(run, x, lengths, mask, result=splits)


@compiled
def _unpack(x: Array, offsets: Array, fill: Scalar, *, size: int, side: str) -> tuple[Array, Array]:
    def run(x: Array, offsets: Array, fill: Scalar) -> tuple[Array, Array]:
        bounds = membership.clamped(offsets, x.shape[0])
        mask = mask_of(jnp.diff(bounds), size=size, side=side)
        rows = bounds[:-1, None] + scans.running_sum(mask) - 1
        return _rows_or_fill(x, rows, mask, fill), mask

    splits = [(None, None, *sharding.entries(x)[1:]), (None, None)]
    return sharding.automatically(run, x, offsets, fill, result=splits)


def pack(
    padded: Values,
    *,
    lengths: IntArray | None = None,
    mask: Values | None = None,
    total: int | None = None,
) -> tuple[Array, Array]:
    """Padded `[n, T, *features]` to packed `[total, *features]` and offsets `[n + 1]`.

    `lengths` and `mask` are those of `sequence_pool`. `total` defaults to the number of real
    elements, or to `n * T` if that is traced. Spare rows hold 0; traced elements that do not fit
    are dropped. The gradient goes back to each element's place.

    Examples:
        >>> values, offsets = pack(jnp.array([[9, 1, 2], [9, 9, 3]]), mask=[[0, 1, 1], [0, 0, 1]])
        >>> values.tolist(), offsets.tolist()
        ([1, 2, 3], [0, 2, 3])
    """
    x = checks.array("padded", padded)
    if x.ndim < 2:
        raise ValueError(f"`padded` has shape {x.shape}. Give it the shape [n, T, *features].")
    arguments.one_of(lengths, mask)
    slots, sizes, present = x.shape[0] * x.shape[1], None, None
    real = None if is_symbolic(slots) else np.array(slots)
    if lengths is not None:
        sizes, host = arguments.lengths(lengths, x.shape[1])
        checks.same_shape("lengths", sizes.shape, "the batch", x.shape[:1])
        real = None if host is None else host.sum(dtype=np.int64)
    elif mask is not None:
        present, host = masks.booleans(mask), checks.concrete(mask)
        repeats = None if host is None or real is None else slots // max(host.size, 1)
        real = (
            None if host is None or repeats is None else np.array(np.count_nonzero(host) * repeats)
        )
    size = arguments.room("total", slots if total is None and real is None else total, real)
    checks.growth("total", x.shape, (size, *x.shape[2:]))
    values, offsets = _pack(x, sizes, present, size=size)
    if masks.may_be_additive(mask):
        # A negative entry suggests an additive mask, as attention uses, which is a mistake here. A
        # traced mask cannot raise, so the values become NaN. All of them do, and not only that
        # sequence's, since the packed sequences share one axis.
        values = masks.spoiled((checks.array("mask", mask) < 0).any(), values)
    return values, offsets


def unpack(
    values: Values,
    offsets: IntArray,
    max_length: int | None = None,
    *,
    fill: ArrayLike = 0,
    side: str = "right",
) -> tuple[Array, Array]:
    """Packed `[rows, *features]` to padded `[n, max_length, *features]` and its mask.

    The padding, on `side`, holds `fill`. Traced offsets need `max_length`, and longer sequences
    lose their ends. The gradient goes back to each element's row.

    Examples:
        >>> padded, mask = unpack(jnp.array([1, 2, 3]), [0, 2, 3])
        >>> padded.tolist(), mask.tolist()
        ([[1, 2], [3, 0]], [[True, True], [True, False]])
    """
    x = checks.array("values", values)
    bounds, host = found = arguments.offsets(offsets)
    if x.ndim == 0 or bounds.ndim != 1:
        raise ValueError("`unpack` takes `values` [rows, ...] and 1-D `offsets`. Use `jax.vmap`.")
    arguments.require_rows(found, x.shape[0])
    size = arguments.room("max_length", max_length, None if host is None else np.diff(host))
    checks.growth("max_length", x.shape, (bounds.shape[0], size, *x.shape[1:]))
    side = checks.choice("side", side, ("right", "left"))
    return _unpack(x, bounds, checks.scalar("fill", fill), size=size, side=side)
