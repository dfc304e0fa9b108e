"""The public functions for sequences and segments. Each checks its arguments, and turns its
lengths, offsets or ids into a grouping.
"""

from __future__ import annotations

from typing import Literal, Unpack, overload

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, dtypes, masks
from jaxpool._core.settings import Settings
from jaxpool._core.types import Implementation, IntArray, Results, Values, WithIndices
from jaxpool._kernels.rows.groups import Grouping
from jaxpool._rows import arguments, packed, padded
from jaxpool._rows.elements import Common, elements
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Modes


@overload
def sequence_pool(
    inputs: Values,
    mode: str = ...,
    *,
    lengths: IntArray | None = ...,
    axis: int | None = ...,
    return_indices: Literal[False] = ...,
    **common: Unpack[Common],
) -> Array: ...
@overload
def sequence_pool(
    inputs: Values,
    mode: str = ...,
    *,
    lengths: IntArray | None = ...,
    axis: int | None = ...,
    return_indices: Literal[True],
    **common: Unpack[Common],
) -> WithIndices: ...
@overload
def sequence_pool(
    inputs: Values,
    mode: Modes,
    *,
    lengths: IntArray | None = ...,
    axis: int | None = ...,
    return_indices: Literal[False] = ...,
    **common: Unpack[Common],
) -> tuple[Array, ...]: ...
@overload
def sequence_pool(
    inputs: Values,
    mode: str | Modes = ...,
    *,
    lengths: IntArray | None = ...,
    axis: int | None = ...,
    return_indices: bool,
    **common: Unpack[Common],
) -> Results: ...
def sequence_pool(
    inputs: Values,
    mode: str | Modes = "mean",
    *,
    lengths: IntArray | None = None,
    mask: Values | None = None,
    axis: int | None = None,
    weights: Values | None = None,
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
    """Pools each padded sequence into one vector. Padding reaches no value and no gradient.

    | `mode` | Result over a sequence's n elements | Gradient for an element |
    | --- | --- | --- |
    | "sum", "mean", "sqrt" | `sum(x)`, over `n`, over `sqrt(n)` | 1, `1 / n`, `1 / sqrt(n)` |
    | "max", "min" | The first NaN, or else the first extreme | 1 for that element |
    | "first", "last" | That element | 1 for that element |
    | "logsumexp" | `log(sum(exp(x)))` | `softmax(x)` |
    | "std" | `sqrt(mean((x - mean(x))^2))` | `(x - mean(x)) / (n * std)`; 0 if `std` is |
    | "var" | `mean((x - mean(x))^2)` | `2 * (x - mean(x)) / n` |
    | "prod" | `prod(x)` | The product of the others, also at zeros |
    | "lp" | `sum(abs(x)^p)^(1/p)` | `sign(x) * (abs(x) / norm)^(p - 1)`; 0 at 0 |
    | "median" | The middle element, or the mean of the two | 1 or 1/2 for the first such element |
    | "quantile" | Linear between the ranks around `q * (n - 1)` | Their shares, as for "median" |
    | "count" | `n`, as int32 | None |

    Args:
        inputs: `[..., T, *features]`, with `T` at `axis`.
        mode: One of the above, in any letter case; "avg" and "average" are "mean". A tuple of
            modes gives a tuple of results, which share their passes over the values.
        lengths: `[...]`, for sequences padded on the right. Traced ones are clamped to `0..T`.
        mask: `[..., T]`, booleans or integers, true for real elements: padded left or right, or
            with holes. It may go on with the next axes of `inputs`, to differ between heads or
            features; or be `[T]`, for the whole batch. Any axis but `T` may have size 1.
        axis: The sequence axis, by default the last but one. For time-major `[T, B, D]`, pass 0,
            with lengths `[B]` or a mask `[T, B]`. It must be given where `inputs` has two axes and
            so has the mask, since those could be `[B, T]` or `[T, D]`.
        weights: Shaped like `mask`, and differentiable. A weight of w counts an element w times.
            For "mean", "sum", "sqrt", "std", "var" and "logsumexp".
        rows: `[..., T]`. Element t is row `rows[..., t]` along `axis`; a negative row is padding.
            Everything else then counts elements. With more axes, several sequences share each
            table: `[B, N, C]` with rows `[B, M, T]` gives `[B, M, C]`. A traced row past the
            table's end makes the result NaN, as in `jnp.take`.
        scores: Shaped like `mask`, and differentiable. Their softmax over each sequence's real
            elements multiplies the weights.
        p: The power of "lp": a positive number, or `math.inf`.
        ddof: "var" and "std" divide by `n - ddof`, and give `empty` where that is not positive.
        eps: It is added to the variance, under the root of "std".
        min_count: A sequence with fewer elements gives `empty`. Weights do not change the count.
        q: Which quantile, as a static number from 0 to 1. The method is NumPy's default.
        empty: The result for a sequence with no element, or (but for "sum") no total weight.
            Default: 1 for "prod", -inf for "logsumexp", and otherwise 0.
        dtype: The result's. Sums are taken in it, if it is the wider.
        return_indices: Also return the chosen element's position in `T`, or -1.
        implementation: "native", "xla" or "reference"; None chooses for the platform.

    Returns:
        `[..., *features]`; with `return_indices`, also int32 indices of that shape.

    Examples:
        >>> x = jnp.array([[[1.0], [2.0], [jnp.nan]], [[9.0], [5.0], [7.0]]])
        >>> sequence_pool(x, lengths=[2, 3]).tolist()
        [[1.5], [7.0]]
        >>> sequence_pool(x, "first", mask=[[1, 1, 0], [0, 1, 1]]).tolist()
        [[1.0], [5.0]]
        >>> [y.tolist() for y in sequence_pool(x, ("mean", "std"), mask=[1, 1, 0])]
        [[[1.5], [7.0]], [[0.5], [2.0]]]
    """
    x = checks.array("inputs", inputs)
    at = arguments.sequence_axis("inputs", x, -2 if axis is None else axis)
    given = elements(x.shape[at], rows, mask, weights, scores)
    if axis is None:
        padded.require_one_reading(x, given)
    sizes = padded.lengths_of(lengths, x, at, given)
    settings = Settings(p=p, ddof=ddof, eps=eps, min_count=min_count, q=q)
    chosen = options.checked(Over.ROWS, mode, return_indices, dtype, implementation, settings)
    pooled = padded.pool_sequences(x, sizes, given, checks.empty(empty), axis=at, chosen=chosen)
    shape, position = padded.elements_shape(x, at, given), at - x.ndim
    return masks.spoiled_if_additive(pooled, mask, shape, [position], keepdims=False)


@overload
def ragged_pool(
    values: Values,
    offsets: IntArray,
    mode: str = ...,
    *,
    axis: int | None = ...,
    return_indices: Literal[False] = ...,
    **common: Unpack[Common],
) -> Array: ...
@overload
def ragged_pool(
    values: Values,
    offsets: IntArray,
    mode: str = ...,
    *,
    axis: int | None = ...,
    return_indices: Literal[True],
    **common: Unpack[Common],
) -> WithIndices: ...
@overload
def ragged_pool(
    values: Values,
    offsets: IntArray,
    mode: Modes,
    *,
    axis: int | None = ...,
    return_indices: Literal[False] = ...,
    **common: Unpack[Common],
) -> tuple[Array, ...]: ...
@overload
def ragged_pool(
    values: Values,
    offsets: IntArray,
    mode: str | Modes = ...,
    *,
    axis: int | None = ...,
    return_indices: bool,
    **common: Unpack[Common],
) -> Results: ...
def ragged_pool(
    values: Values,
    offsets: IntArray,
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
    """Pools packed sequences: `y[i] = pool(values[offsets[i] : offsets[i + 1]])`.

    Modes, gradients and the other arguments are those of `sequence_pool`. Time and memory follow
    the number of rows, however long the longest sequence is. To pool nested sequences, call it
    once per level, innermost first.

    Args:
        values: `[..., rows, *features]`. Rows outside the offsets are ignored.
        offsets: `[..., n + 1]`, never falling. Traced ones are clamped to the rows, and one that
            falls is raised to the one before it.
        axis: That of the rows, if the axes before it share one list of offsets.
        rows: `[..., elements]`: the elements are `values[rows]`, as in an embedding bag.
        mask, weights, scores: `[..., elements]`, and optionally the values' next axes.

    Returns:
        `[..., n, *features]`; with `return_indices`, also the chosen elements, or -1.

    Examples:
        >>> ragged_pool(jnp.array([1.0, 3, 2, 4, 6, 5, 1]), [0, 2, 5, 7], "max").tolist()
        [3.0, 6.0, 5.0]
        >>> ragged_pool(jnp.array([10.0, 20, 30]), [0, 2, 3], "sum", rows=[2, 2, 0]).tolist()
        [60.0, 10.0]
    """
    bounds = arguments.offsets(offsets)
    x, axis = packed.values("values", values, "offsets", bounds.array, axis)
    given = elements(x.shape[axis], rows, mask, weights, scores)
    arguments.require_rows(bounds, given.shape(x, axis)[axis])
    grouping = Grouping(bounds.array, bounds.array.shape[-1] - 1, by_offsets=True)
    settings = Settings(p=p, ddof=ddof, eps=eps, min_count=min_count, q=q)
    chosen = options.checked(Over.ROWS, mode, return_indices, dtype, implementation, settings)
    pooled = packed.pool_packed_rows(
        x, grouping, given, checks.empty(empty), axis=axis, chosen=chosen
    )
    return masks.spoiled_if_additive(pooled, mask, given.shape(x, axis), [axis - x.ndim])


def _by_ids(segment_ids: IntArray, num_segments: int, indices_are_sorted: bool) -> Grouping:
    count = arguments.count("num_segments", num_segments)
    are_sorted = checks.flag("indices_are_sorted", indices_are_sorted)
    ids = arguments.segment_ids(segment_ids, count, are_sorted).array
    return Grouping(ids, count, is_sorted=are_sorted)


@overload
def segment_pool(
    values: Values,
    segment_ids: IntArray,
    num_segments: int,
    mode: str = ...,
    *,
    axis: int | None = ...,
    indices_are_sorted: bool = ...,
    return_indices: Literal[False] = ...,
    **common: Unpack[Common],
) -> Array: ...
@overload
def segment_pool(
    values: Values,
    segment_ids: IntArray,
    num_segments: int,
    mode: str = ...,
    *,
    axis: int | None = ...,
    indices_are_sorted: bool = ...,
    return_indices: Literal[True],
    **common: Unpack[Common],
) -> WithIndices: ...
@overload
def segment_pool(
    values: Values,
    segment_ids: IntArray,
    num_segments: int,
    mode: Modes,
    *,
    axis: int | None = ...,
    indices_are_sorted: bool = ...,
    return_indices: Literal[False] = ...,
    **common: Unpack[Common],
) -> tuple[Array, ...]: ...
@overload
def segment_pool(
    values: Values,
    segment_ids: IntArray,
    num_segments: int,
    mode: str | Modes = ...,
    *,
    axis: int | None = ...,
    indices_are_sorted: bool = ...,
    return_indices: bool,
    **common: Unpack[Common],
) -> Results: ...
def segment_pool(
    values: Values,
    segment_ids: IntArray,
    num_segments: int,
    mode: str | Modes = "mean",
    *,
    indices_are_sorted: bool = False,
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
    """Pools the rows that share an id: `y[i] = pool(values[segment_ids == i])`.

    Modes, gradients and the other arguments are those of `sequence_pool`.

    Args:
        values: `[..., rows, *features]`.
        segment_ids: `[..., rows]`, in any order. Negative ids mark padding, as do traced ids that
            reach `num_segments`. With batch axes, each batch row has its own segments.
        num_segments: A static int.
        indices_are_sorted: Promises that the ids never fall, padding aside. It saves a sort on
            accelerators.
        axis: That of the rows, if the axes before it share one list of ids: `[2, 365, 37]` with ids
            `[365]` and `axis=1` gives `[2, num_segments, 37]`.
        rows: Shaped like the ids: the elements are `values[rows]`, as the messages of a graph are.
        mask, weights, scores: Shaped like the ids, and optionally the values' next axes.

    Returns:
        `[..., num_segments, *features]`; with `return_indices`, also the chosen elements, or -1.

    Examples:
        >>> segment_pool(jnp.array([-1.0, 5.0, -2.0, 8.0]), [0, 2, 0, -1], 3, "max").tolist()
        [-1.0, 0.0, 5.0]
    """
    grouping = _by_ids(segment_ids, num_segments, indices_are_sorted)
    x, axis = packed.values("values", values, "segment_ids", grouping.array, axis)
    given = elements(x.shape[axis], rows, mask, weights, scores)
    settings = Settings(p=p, ddof=ddof, eps=eps, min_count=min_count, q=q)
    chosen = options.checked(Over.ROWS, mode, return_indices, dtype, implementation, settings)
    pooled = packed.pool_packed_rows(
        x, grouping, given, checks.empty(empty), axis=axis, chosen=chosen
    )
    return masks.spoiled_if_additive(pooled, mask, given.shape(x, axis), [axis - x.ndim])


def segment_softmax(
    logits: Values,
    segment_ids: IntArray,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    *,
    implementation: Implementation = None,
    axis: int | None = None,
    mask: Values | None = None,
) -> Array:
    """The softmax within each segment: `y[r] = exp(x[r]) / sum(exp(x[segment_ids == ids[r]]))`.

    `logits` is `[..., rows, *features]`, and so is the result; the other arguments are those of
    `segment_pool`. Padding, masked logits and a segment that is all -inf give 0. The gradient is
    `y * (cotangent - sum(y * cotangent))`, summed within the segment.

    The positional arguments are jraph's. `num_segments` may be left out for concrete ids, and
    `unique_indices` has no effect.

    Examples:
        >>> segment_softmax(jnp.array([1.0, 1.0, 7.0, 3.0]), [0, 0, 1, -1], 2).tolist()
        [0.5, 0.5, 1.0, 0.0]
    """
    checks.flag("unique_indices", unique_indices)
    count = arguments.segment_count(num_segments, segment_ids)
    grouping = _by_ids(segment_ids, count, indices_are_sorted)
    x, axis = packed.values("logits", logits, "segment_ids", grouping.array, axis)
    dtypes.require_real("logits", x.dtype, "a softmax")
    present = None if mask is None else masks.booleans(mask)
    how = checks.implementation(implementation)
    shares = packed.softmax(x, grouping, present, axis=axis, how=how)
    return masks.spoiled_if_additive(shares, mask, x.shape, [axis - x.ndim])
