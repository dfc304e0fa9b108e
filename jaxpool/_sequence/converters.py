"""Conversions between lengths, masks, offsets, segment ids, and padded and packed values."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks, dtypes
from jaxpool._core.checks import IntArray
from jaxpool._core.sharding import staged
from jaxpool._kernels import segment_layout as layout
from jaxpool._kernels.problems import Segments
from jaxpool._sequence import arguments
from jaxpool._sequence.execute import Grouping


def _size(name: str, given: Any, needs: Any) -> int:
    """A static size that holds `needs`: `given`, or else the largest of them, if concrete."""
    host = checks.concrete(needs)
    needed = None if host is None else int(host.max(initial=0))
    if given is None and needed is None:
        raise TypeError(f"`{name}` cannot be read from traced values. Pass it as a Python int.")
    size = arguments.count(name, needed if given is None else given)
    if needed is not None and size < needed:
        raise ValueError(f"`{name}`={size} is too small. Use at least {needed}.")
    return size


def _positions(count: int, rank: int) -> Array:
    return jnp.expand_dims(jnp.arange(count, dtype=jnp.int32), range(rank))


@staged
def _offsets(sizes: Array) -> Array:
    return jnp.cumulative_sum(sizes, axis=-1, dtype=jnp.int32, include_initial=True)


@staged
def _counts(guide: Array, *, problem: Segments) -> Array:
    return layout.counts(problem, guide)


@staged
def _ids(bounds: Array, *, problem: Segments) -> Array:
    ids = layout.ids(problem, bounds)
    return jnp.where(ids < problem.groups, ids, -1)


def lengths_to_offsets(lengths: IntArray) -> Array:
    """`[..., n]` to `[..., n + 1]`: 0, then the running total.

    >>> lengths_to_offsets([2, 0, 3]).tolist()
    [0, 2, 2, 5]
    """
    sizes = jnp.atleast_1d(arguments.lengths(lengths))
    if (host := checks.concrete(lengths)) is not None and host.size:
        checks.indexable("The packed batch", int(host.reshape(sizes.shape).sum(-1).max()))
    return _offsets(sizes)


def offsets_to_lengths(offsets: IntArray) -> Array:
    """`[..., n + 1]` to `[..., n]`: the differences.

    >>> offsets_to_lengths([0, 2, 2, 5]).tolist()
    [2, 0, 3]
    """
    bounds = arguments.offsets(offsets)
    return _counts(
        bounds, problem=Grouping(bounds.shape[-1] - 1, True).problem("sum", checks.MAX_INDEX)
    )


def lengths_to_mask(
    lengths: IntArray, max_length: int | None = None, *, side: str = "right"
) -> Array:
    """`[...]` to bool `[..., max_length]`, padded on `side`. Traced lengths need `max_length`.

    >>> lengths_to_mask([1, 2], side="left").tolist()
    [[False, True], [True, True]]
    """
    sizes = arguments.lengths(lengths)
    positions = _positions(_size("max_length", max_length, lengths), sizes.ndim)
    left = checks.choice("side", side, ("right", "left")) == "left"
    return (positions[..., ::-1] if left else positions) < sizes[..., None]


def offsets_to_segment_ids(offsets: IntArray, total: int | None = None) -> Array:
    """`[..., n + 1]` to `[..., total]`, with -1 past the last offset. Traced offsets need `total`.

    >>> offsets_to_segment_ids([0, 2, 2, 3], 4).tolist()
    [0, 0, 2, -1]
    """
    bounds = arguments.offsets(offsets)
    problem = Grouping(bounds.shape[-1] - 1, True).problem("sum", _size("total", total, offsets))
    return _ids(bounds, problem=problem)


def lengths_to_segment_ids(lengths: IntArray, total: int | None = None) -> Array:
    """`[..., n]` to `[..., total]`, with -1 for rows left over. Traced lengths need `total`.

    >>> lengths_to_segment_ids([2, 0, 1]).tolist()
    [0, 0, 2]
    """
    offsets, host = lengths_to_offsets(lengths), checks.concrete(lengths)
    needs = offsets if host is None else np.atleast_1d(host).sum(-1)
    return offsets_to_segment_ids(offsets, _size("total", total, needs))


def segment_ids_to_lengths(segment_ids: IntArray, num_segments: int) -> Array:
    """`[..., rows]` to `[..., num_segments]`: each id's number of rows. Negative ids are padding.

    >>> segment_ids_to_lengths([2, 0, -1, 0], 3).tolist()
    [2, 0, 1]
    """
    count = arguments.count("num_segments", num_segments)
    ids = arguments.segment_ids(segment_ids, count)
    return _counts(ids, problem=Grouping(count).problem("sum", ids.shape[-1]))


def segment_ids_to_offsets(segment_ids: IntArray, num_segments: int) -> Array:
    """`[..., rows]` to `[..., num_segments + 1]`, for sorted ids with any padding at the end.

    >>> segment_ids_to_offsets([0, 0, 2, -1], 3).tolist()
    [0, 2, 2, 3]
    """
    lengths = segment_ids_to_lengths(segment_ids, num_segments)
    if (host := checks.concrete(segment_ids)) is not None:
        before, after = host[..., :-1], host[..., 1:]
        if ((after >= 0) & ((before < 0) | (after < before))).any():
            raise ValueError(
                "`segment_ids` must be sorted, with padding last, for offsets to describe them. "
                "Sort the rows by id, or use `segment_pool`."
            )
    return lengths_to_offsets(lengths)


def _rows_or_fill(values: Array, rows: Array, present: Array, fill: Any) -> Array:
    shape = (*rows.shape, *values.shape[1:])
    if len(values) == 0:
        return jnp.full(shape, fill, values.dtype)
    present = jnp.expand_dims(present, range(rows.ndim, len(shape)))
    return jnp.where(present, jnp.take(values, rows, 0, mode="clip"), fill)


@staged
def _pack(x: Array, present: Array, *, size: int) -> tuple[Array, Array]:
    (rows,) = jnp.nonzero(present.ravel(), size=size, fill_value=present.size)
    flat = x.reshape(present.size, *x.shape[2:])
    offsets = jnp.minimum(_offsets(present.sum(1)), size)
    return _rows_or_fill(flat, rows, rows < present.size, np.zeros((), x.dtype)), offsets


@staged
def _unpack(x: Array, bounds: Array, fill: Any, *, size: int, side: str) -> tuple[Array, Array]:
    bounds = layout.clamped(bounds, len(x))
    mask = lengths_to_mask(jnp.minimum(jnp.diff(bounds), size), size, side=side)
    return _rows_or_fill(x, bounds[:-1, None] + mask.cumsum(1) - 1, mask, fill), mask


def pack(
    padded: ArrayLike,
    *,
    lengths: IntArray | None = None,
    mask: ArrayLike | None = None,
    total: int | None = None,
) -> tuple[Array, Array]:
    """Padded `[n, T, *features]` to packed `[total, *features]` and offsets `[n + 1]`.

    `lengths` and `mask` are those of `sequence_pool`. `total` defaults to the number of real
    elements, or to `n * T` if that is traced. Spare rows hold 0; traced elements that do not fit
    are dropped. The gradient goes back to each element's place.

    >>> values, offsets = pack(jnp.array([[9, 1, 2], [9, 9, 3]]), mask=[[0, 1, 1], [0, 0, 1]])
    >>> values.tolist(), offsets.tolist()
    ([1, 2, 3], [0, 2, 3])
    """
    x = checks.array("padded", padded)
    if x.ndim < 2:
        raise ValueError(f"`padded` has shape {x.shape}. Give it the shape [n, T, *features].")
    arguments.one_of(lengths, mask)
    of, slots = f"`padded` of shape {x.shape}", math.prod(x.shape[:2])
    if lengths is not None:
        sizes = arguments.lengths(lengths, x.shape[1])
        checks.same_shape("lengths", sizes.shape, "the batch", x.shape[:1])
        present, host = lengths_to_mask(sizes, x.shape[1]), checks.concrete(lengths)
    else:
        mask = checks.concrete([[True] * x.shape[1]]) if mask is None else mask
        present = arguments.leading("mask", checks.array("mask", mask), x.shape[:2], 1, of) != 0
        host = checks.concrete(mask)
        host = None if host is None else (host != 0) * (len(x) // max(len(host), 1))
    if host is None:
        size = slots if total is None else arguments.count("total", total)
    else:
        size = _size("total", total, host.sum())
    return _pack(x, present, size=size)


def unpack(
    values: ArrayLike,
    offsets: IntArray,
    max_length: int | None = None,
    *,
    fill: ArrayLike = 0,
    side: str = "right",
) -> tuple[Array, Array]:
    """Packed `[rows, *features]` to padded `[n, max_length, *features]` and its mask.

    The padding, on `side`, holds `fill`. Traced offsets need `max_length`, and longer sequences
    lose their ends. The gradient goes back to each element's row.

    >>> padded, mask = unpack(jnp.array([1, 2, 3]), [0, 2, 3])
    >>> padded.tolist(), mask.tolist()
    ([[1, 2], [3, 0]], [[True, True], [True, False]])
    """
    x = checks.array("values", values)
    if x.ndim == 0 or checks.integer_array("offsets", offsets).ndim != 1:
        raise ValueError("`unpack` takes `values` [rows, ...] and 1-D `offsets`. Use `jax.vmap`.")
    bounds, host = arguments.offsets(offsets, len(x)), checks.concrete(offsets)
    size = _size("max_length", max_length, bounds if host is None else host[1:] - host[:-1])
    checks.growth("max_length", x.shape, (len(bounds), size, *x.shape[1:]))
    return _unpack(x, bounds, dtypes.fill_value(fill, x.dtype, "fill"), size=size, side=side)
