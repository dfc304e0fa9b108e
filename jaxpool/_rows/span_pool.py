"""Pooling of spans, which may overlap."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, Unpack, overload

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import axiswise, checks, masks, sharding
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.groups import Reduction
from jaxpool._core.settings import Settings
from jaxpool._core.sizes import ceil_div, is_symbolic
from jaxpool._core.types import Implementation, IntArray, Results, Values, WithIndices
from jaxpool._kernels.rows.groups import SUMS
from jaxpool._kernels.spans.groups import SpanGroups
from jaxpool._rows import arguments, execute, packed
from jaxpool._rows.elements import Common, Elements, elements
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Modes, Options

# A span's result is joined from partial results, called blocks: up to two for each of about
# log2(spans) sizes (see `_kernels/spans/stages.py`). A statistic stores a few numbers for each
# span, block and feature. If there would be more such entries than this, the spans are pooled in
# batches.
_MOST_ENTRIES = 2**22
# These reductions have kernels that store little for each span, and so need no batches.
_HAVE_KERNELS = (Reduction.MAX, Reduction.MIN, *SUMS)


def _spans_at_a_time(x: Array, axis: int, spans: int, given: Elements, chosen: Options) -> int:
    """Returns how many spans to pool at once, so that their blocks take about half as much memory
    as the elements do.
    """
    shape = given.shape(x, axis)
    is_plain = given.rows is None and given.mask is None and not given.is_weighted
    if is_symbolic(*shape) or (is_plain and all(m.method in _HAVE_KERNELS for m in chosen.modes)):
        return spans
    blocks, width = 2 * spans.bit_length(), math.prod(shape[:axis] + shape[axis + 1 :])
    room = max(max(shape[axis], spans) // 2, _MOST_ENTRIES // max(width, 1))
    return max(room // max(blocks, 1), 1)


def _in_batches(run: Callable[..., Results], size: int, axis: int) -> Callable[..., Results]:
    """Wraps `run` so that it pools `size` spans at a time. The backward pass computes each batch
    again.
    """

    def batched(x: Array, bounds: tuple[Array, Array], *rest: object) -> Results:
        spans = bounds[0].shape[-1]
        count = ceil_div(spans, size)

        def stacked(marks: Array) -> Array:
            padded = axiswise.resize(marks, -1, count * size)
            return jnp.moveaxis(padded.reshape(*marks.shape[:-1], count, size), -2, 0)

        def joined(results: Array) -> Array:
            in_order = lax.collapse(jnp.moveaxis(results, 0, axis), axis, axis + 2)
            return lax.slice_in_dim(in_order, 0, spans, axis=axis)

        one = jax.checkpoint(lambda own: run(x, own, *rest), prevent_cse=False)
        return jax.tree.map(joined, lax.map(one, tuple(map(stacked, bounds))))

    return batched


@compiled
def _pool_spans(
    x: Array,
    starts: Array,
    ends: Array,
    given: Elements,
    empty: Scalar | None,
    *,
    axis: int,
    chosen: Options,
) -> Results:
    bounds = tuple(
        arguments.per_example("starts", marks, x.shape, axis) for marks in (starts, ends)
    )
    given = given.fitted(given.shape(x, axis), axis)
    spans = starts.shape[-1]
    size = min(_spans_at_a_time(x, axis, spans, given, chosen), spans)
    run = execute.checked(SpanGroups, x, axis - x.ndim, size, given, chosen)
    if size < spans:
        run = _in_batches(run, size, axis)
    split = tuple(None if at == axis else entry for at, entry in enumerate(sharding.entries(x)))
    return sharding.automatically(run, x, bounds, given, empty, result=split)


@overload
def span_pool(
    values: Values,
    starts: IntArray,
    ends: IntArray,
    mode: str = ...,
    *,
    axis: int | None = ...,
    return_indices: Literal[False] = ...,
    **common: Unpack[Common],
) -> Array: ...
@overload
def span_pool(
    values: Values,
    starts: IntArray,
    ends: IntArray,
    mode: str = ...,
    *,
    axis: int | None = ...,
    return_indices: Literal[True],
    **common: Unpack[Common],
) -> WithIndices: ...
@overload
def span_pool(
    values: Values,
    starts: IntArray,
    ends: IntArray,
    mode: Modes,
    *,
    axis: int | None = ...,
    return_indices: Literal[False] = ...,
    **common: Unpack[Common],
) -> tuple[Array, ...]: ...
@overload
def span_pool(
    values: Values,
    starts: IntArray,
    ends: IntArray,
    mode: str | Modes = ...,
    *,
    axis: int | None = ...,
    return_indices: bool,
    **common: Unpack[Common],
) -> Results: ...
def span_pool(
    values: Values,
    starts: IntArray,
    ends: IntArray,
    mode: str | Modes = "mean",
    *,
    axis: int | None = None,
    weights: Values | None = None,
    mask: Values | None = None,
    rows: IntArray | None = None,
    scores: Values | None = None,
    p: float = 2,
    ddof: float = 0,
    eps: float = 0.0,
    min_count: int = 1,
    q: float | None = None,
    empty: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    return_indices: bool = False,
    implementation: Implementation = None,
) -> Results:
    """Pools spans, which may overlap: `y[i] = pool(values[starts[i] : ends[i]])`.

    Modes, gradients and the other arguments are those of `ragged_pool`, but there is no "median"
    or "quantile". Time and memory follow the rows, and `n` times a logarithm, however long the
    spans are.

    Args:
        values: `[..., rows, *features]`. Rows outside all spans are ignored.
        starts, ends: `[..., n]`, in any order, for a static `n`. Traced ones are clamped to the
            rows, and a span that ends before it starts is empty.

    Returns:
        `[..., n, *features]`; with `return_indices`, also the chosen elements, or -1.

    Examples:
        >>> span_pool(jnp.array([1.0, 3, 2, 6]), [0, 1, 2], [2, 4, 2], "sum").tolist()
        [4.0, 11.0, 0.0]
    """
    first, last = arguments.spans(starts, ends)
    x, axis = packed.values("values", values, "starts", first.array, axis)
    given = elements(x.shape[axis], rows, mask, weights, scores)
    arguments.require_ends(last, given.shape(x, axis)[axis])
    settings = Settings(p=p, ddof=ddof, eps=eps, min_count=min_count, q=q)
    chosen = options.checked(Over.SPANS, mode, return_indices, dtype, implementation, settings)
    pooled = _pool_spans(
        x, first.array, last.array, given, checks.empty(empty), axis=axis, chosen=chosen
    )
    return masks.spoiled_if_additive(pooled, mask, given.shape(x, axis), [axis - x.ndim])
