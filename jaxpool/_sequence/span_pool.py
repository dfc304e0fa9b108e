"""Pooling of spans, which may overlap."""

from typing import Literal, Unpack, overload

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, masks, sharding
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.types import Implementation, IntArray, Results, Values, WithIndices
from jaxpool._kernels.rows.span_groups import SpanGroups
from jaxpool._sequence import arguments, execute, packed
from jaxpool._sequence.elements import Common, Elements, elements
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Modes, Options


@compiled
def _pool(
    x: Array, starts: Array, ends: Array, given: Elements, empty: Scalar | None, *, axis: int,
    chosen: Options,
) -> Results:  # fmt: skip
    bounds = tuple(
        arguments.per_example("starts", marks, x.shape, axis) for marks in (starts, ends)
    )
    given = given.fitted(given.shape(x, axis), axis)
    run = execute.checked(SpanGroups, x, axis - x.ndim, starts.shape[-1], given, chosen)
    split = tuple(None if at == axis else entry for at, entry in enumerate(sharding.entries(x)))
    return sharding.automatically(run, x, bounds, given, empty, result=split)


@overload
def span_pool(
    values: Values, starts: IntArray, ends: IntArray, mode: str = ..., *,
    axis: int | None = ..., return_indices: Literal[False] = ..., **common: Unpack[Common],
) -> Array: ...  # fmt: skip
@overload
def span_pool(
    values: Values, starts: IntArray, ends: IntArray, mode: str = ..., *,
    axis: int | None = ..., return_indices: Literal[True], **common: Unpack[Common],
) -> WithIndices: ...  # fmt: skip
@overload
def span_pool(
    values: Values, starts: IntArray, ends: IntArray, mode: Modes, *,
    axis: int | None = ..., return_indices: Literal[False] = ..., **common: Unpack[Common],
) -> tuple[Array, ...]: ...  # fmt: skip
@overload
def span_pool(
    values: Values, starts: IntArray, ends: IntArray, mode: str | Modes = ..., *,
    axis: int | None = ..., return_indices: bool, **common: Unpack[Common],
) -> Results: ...  # fmt: skip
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
    empty: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    return_indices: bool = False,
    implementation: Implementation = None,
) -> Results:
    """Pools spans, which may overlap: `y[i] = pool(values[starts[i] : ends[i]])`.

    Modes, gradients and the other arguments are those of `ragged_pool`, but there is no "median".
    Time and memory follow the rows, and `n` times a logarithm, however long the spans are.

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
    chosen = options.checked(
        Over.SPANS, mode, return_indices, dtype, implementation, p, ddof, eps, min_count
    )
    pooled = _pool(x, first.array, last.array, given, checks.empty(empty), axis=axis, chosen=chosen)
    return masks.spoiled_if_additive(pooled, mask, given.shape(x, axis), [axis - x.ndim])
