"""The sequence functions: each turns its way of marking sequences into a grouping."""

import dataclasses
from typing import Literal, overload

import jax
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.types import Implementation, IntArray, Values, WithIndices
from jaxpool._sequence import arguments, execute, padded
from jaxpool._sequence.execute import Options
from jaxpool._sequence.row_groups import Grouping


def _weights(value: Values | None) -> Array | None:
    return None if value is None else checks.array("weights", value)


def _packed_values(name: str, values: Values, marks: str, rank: int) -> Array:
    x = checks.array(name, values)
    if x.ndim < rank:
        raise ValueError(
            f"`{marks}` has {rank} axes, and `{name}` of shape {x.shape} has fewer. "
            f"Give `{name}` the shape [..., rows, *features]."
        )
    return x


def _with_batch_of(x: Array, grouping: Grouping) -> Grouping:
    marks, rank = grouping.array, grouping.array.ndim
    if grouping.by_offsets:
        wanted = (*x.shape[: rank - 1], marks.shape[-1])
        marks = arguments.leading(
            "offsets", marks, wanted, rank - 1, f"`values` of shape {x.shape}"
        )
    else:
        marks = arguments.per_row("segment_ids", marks, x.shape, rank, rank - 1)
    return dataclasses.replace(grouping, array=marks)


@compiled
def _pool_padded(
    x: Array, lengths: Array | None, mask: Array | None, weights: Array | None, empty: Scalar,
    *, axis: int, options: Options,
) -> Array | WithIndices:  # fmt: skip
    x, grouping, weights = padded.as_rows(x, axis, lengths, mask, weights)
    pooled = execute.pool(x, grouping, weights, empty, options)
    return jax.tree.map(lambda y: lax.squeeze(y, [grouping.array.ndim - 1]), pooled)


@compiled
def _pool_packed(
    x: Array, grouping: Grouping, weights: Array | None, empty: Scalar, *, options: Options
) -> Array | WithIndices:
    rank = grouping.array.ndim
    if weights is not None:
        weights = arguments.without_features(weights, x.shape, rank - 1)
        weights = arguments.per_row("weights", weights, x.shape, rank, rank - 1)
    return execute.pool(x, _with_batch_of(x, grouping), weights, empty, options)


@compiled
def _softmax(logits: Array, grouping: Grouping, *, implementation: Implementation) -> Array:
    return execute.softmax(logits, _with_batch_of(logits, grouping), implementation)


@overload
def sequence_pool(
    inputs: Values, mode: str = ..., *, lengths: IntArray | None = ..., mask: Values | None = ...,
    axis: int = ..., weights: Values | None = ..., empty: ArrayLike = ...,
    dtype: DTypeLike | None = ..., return_indices: Literal[False] = ...,
    implementation: Implementation = ...,
) -> Array: ...  # fmt: skip
@overload
def sequence_pool(
    inputs: Values, mode: str = ..., *, lengths: IntArray | None = ..., mask: Values | None = ...,
    axis: int = ..., weights: Values | None = ..., empty: ArrayLike = ...,
    dtype: DTypeLike | None = ..., return_indices: Literal[True],
    implementation: Implementation = ...,
) -> WithIndices: ...  # fmt: skip
@overload
def sequence_pool(
    inputs: Values, mode: str = ..., *, lengths: IntArray | None = ..., mask: Values | None = ...,
    axis: int = ..., weights: Values | None = ..., empty: ArrayLike = ...,
    dtype: DTypeLike | None = ..., return_indices: bool, implementation: Implementation = ...,
) -> Array | WithIndices: ...  # fmt: skip
def sequence_pool(
    inputs: Values,
    mode: str = "mean",
    *,
    lengths: IntArray | None = None,
    mask: Values | None = None,
    axis: int = -2,
    weights: Values | None = None,
    empty: ArrayLike = 0.0,
    dtype: DTypeLike | None = None,
    return_indices: bool = False,
    implementation: Implementation = None,
) -> Array | WithIndices:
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

    Args:
        inputs: `[..., T, *features]`, with `T` at `axis`.
        mode: One of the above, in any letter case; "avg" and "average" are "mean".
        lengths: `[...]`, for sequences padded on the right. Traced ones are clamped to `0..T`.
        mask: `[..., T]`, true for real elements: padded left or right, or with holes. It may
            also be spelled to broadcast against `inputs`, as `[..., T, 1]`.
        axis: The sequence axis. For time-major `[T, B, D]`, pass 0, with lengths `[B]` or a mask
            `[T, B]`.
        weights: Shaped like `mask`, and differentiable. A weight of w counts an element w times.
            Not for "prod", or the modes that choose an element.
        empty: The result for a sequence with no element, or (but for "sum") no total weight.
        dtype: The result's, but for the modes that choose an element. Sums are taken in it, if
            it is the wider.
        return_indices: Also return the chosen element's position in `T`, or -1.
        implementation: "native", "xla" or "reference"; None chooses for the platform.

    Returns:
        `[..., *features]`; with `return_indices`, also int32 indices of that shape.

    >>> x = jnp.array([[[1.0], [2.0], [jnp.nan]], [[9.0], [5.0], [7.0]]])
    >>> sequence_pool(x, lengths=[2, 3]).tolist()
    [[1.5], [7.0]]
    >>> sequence_pool(x, "first", mask=[[1, 1, 0], [0, 1, 1]]).tolist()
    [[1.0], [5.0]]
    """
    x = checks.array("inputs", inputs)
    axis, sizes, present = padded.check(x, axis, lengths, mask)
    options = execute.options(mode, return_indices, dtype, implementation)
    fill = checks.scalar("empty", empty)
    return _pool_padded(x, sizes, present, _weights(weights), fill, axis=axis, options=options)


@overload
def ragged_pool(
    values: Values, offsets: IntArray, mode: str = ..., *, weights: Values | None = ...,
    empty: ArrayLike = ..., dtype: DTypeLike | None = ..., return_indices: Literal[False] = ...,
    implementation: Implementation = ...,
) -> Array: ...  # fmt: skip
@overload
def ragged_pool(
    values: Values, offsets: IntArray, mode: str = ..., *, weights: Values | None = ...,
    empty: ArrayLike = ..., dtype: DTypeLike | None = ..., return_indices: Literal[True],
    implementation: Implementation = ...,
) -> WithIndices: ...  # fmt: skip
@overload
def ragged_pool(
    values: Values, offsets: IntArray, mode: str = ..., *, weights: Values | None = ...,
    empty: ArrayLike = ..., dtype: DTypeLike | None = ..., return_indices: bool,
    implementation: Implementation = ...,
) -> Array | WithIndices: ...  # fmt: skip
def ragged_pool(
    values: Values,
    offsets: IntArray,
    mode: str = "mean",
    *,
    weights: Values | None = None,
    empty: ArrayLike = 0.0,
    dtype: DTypeLike | None = None,
    return_indices: bool = False,
    implementation: Implementation = None,
) -> Array | WithIndices:
    """Pools packed sequences: `y[i] = pool(values[offsets[i] : offsets[i + 1]])`.

    Modes, gradients and the other arguments are those of `sequence_pool`. Time and memory follow
    the number of rows, however long the longest sequence is. To pool nested sequences, call it
    once per level, innermost first.

    Args:
        values: `[..., rows, *features]`. Rows outside the offsets are ignored.
        offsets: `[..., n + 1]`, never falling. Traced ones are clamped to the rows, and one that
            falls is raised to the one before it.
        weights: `[..., rows]`.

    Returns:
        `[..., n, *features]`; with `return_indices`, also the chosen row numbers, or -1.

    >>> ragged_pool(jnp.array([1.0, 3, 2, 4, 6, 5, 1]), [0, 2, 5, 7], "max").tolist()
    [3.0, 6.0, 5.0]
    """
    bounds = arguments.offsets(offsets)
    x = _packed_values("values", values, "offsets", bounds.array.ndim)
    arguments.require_rows(bounds, x.shape[bounds.array.ndim - 1])
    grouping = Grouping(bounds.array, bounds.array.shape[-1] - 1, by_offsets=True)
    options = execute.options(mode, return_indices, dtype, implementation)
    return _pool_packed(
        x, grouping, _weights(weights), checks.scalar("empty", empty), options=options
    )


def _by_ids(segment_ids: IntArray, num_segments: int, indices_are_sorted: bool) -> Grouping:
    count = arguments.count("num_segments", num_segments)
    are_sorted = checks.flag("indices_are_sorted", indices_are_sorted)
    ids = arguments.segment_ids(segment_ids, count, are_sorted).array
    return Grouping(ids, count, is_sorted=are_sorted)


@overload
def segment_pool(
    values: Values, segment_ids: IntArray, num_segments: int, mode: str = ..., *,
    indices_are_sorted: bool = ..., weights: Values | None = ..., empty: ArrayLike = ...,
    dtype: DTypeLike | None = ..., return_indices: Literal[False] = ...,
    implementation: Implementation = ...,
) -> Array: ...  # fmt: skip
@overload
def segment_pool(
    values: Values, segment_ids: IntArray, num_segments: int, mode: str = ..., *,
    indices_are_sorted: bool = ..., weights: Values | None = ..., empty: ArrayLike = ...,
    dtype: DTypeLike | None = ..., return_indices: Literal[True],
    implementation: Implementation = ...,
) -> WithIndices: ...  # fmt: skip
@overload
def segment_pool(
    values: Values, segment_ids: IntArray, num_segments: int, mode: str = ..., *,
    indices_are_sorted: bool = ..., weights: Values | None = ..., empty: ArrayLike = ...,
    dtype: DTypeLike | None = ..., return_indices: bool, implementation: Implementation = ...,
) -> Array | WithIndices: ...  # fmt: skip
def segment_pool(
    values: Values,
    segment_ids: IntArray,
    num_segments: int,
    mode: str = "mean",
    *,
    indices_are_sorted: bool = False,
    weights: Values | None = None,
    empty: ArrayLike = 0.0,
    dtype: DTypeLike | None = None,
    return_indices: bool = False,
    implementation: Implementation = None,
) -> Array | WithIndices:
    """Pools the rows that share an id: `y[i] = pool(values[segment_ids == i])`.

    Modes, gradients and the other arguments are those of `sequence_pool`.

    Args:
        values: `[..., rows, *features]`.
        segment_ids: `[..., rows]`, in any order. Negative ids mark padding, as do traced ids that
            reach `num_segments`. With batch axes, each batch row has its own segments.
        num_segments: A static int.
        indices_are_sorted: Promises that the ids never fall, padding aside. It saves a sort on
            accelerators.
        weights: `[..., rows]`.

    Returns:
        `[..., num_segments, *features]`; with `return_indices`, also the chosen row numbers, or -1.

    >>> segment_pool(jnp.array([-1.0, 5.0, -2.0, 8.0]), [0, 2, 0, -1], 3, "max").tolist()
    [-1.0, 0.0, 5.0]
    """
    grouping = _by_ids(segment_ids, num_segments, indices_are_sorted)
    x = _packed_values("values", values, "segment_ids", grouping.array.ndim)
    options = execute.options(mode, return_indices, dtype, implementation)
    return _pool_packed(
        x, grouping, _weights(weights), checks.scalar("empty", empty), options=options
    )


def segment_softmax(
    logits: Values,
    segment_ids: IntArray,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    implementation: Implementation = None,
) -> Array:
    """The softmax within each segment: `y[r] = exp(x[r]) / sum(exp(x[segment_ids == ids[r]]))`.

    `logits` is `[..., rows, *features]`, and so is the result; the ids are those of `segment_pool`.
    Padding, and a segment that is all -inf, give 0. The gradient is
    `y * (cotangent - sum(y * cotangent))`, summed within the segment.

    >>> segment_softmax(jnp.array([1.0, 1.0, 7.0, 3.0]), [0, 0, 1, -1], 2).tolist()
    [0.5, 0.5, 1.0, 0.0]
    """
    grouping = _by_ids(segment_ids, num_segments, indices_are_sorted)
    x = _packed_values("logits", logits, "segment_ids", grouping.array.ndim)
    dtypes.require_real("logits", x.dtype, "a softmax")
    return _softmax(x, grouping, implementation=checks.implementation(implementation))
