"""The sequence functions: each turns its way of marking sequences into a guide."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks, dtypes
from jaxpool._core.checks import Implementation, IntArray
from jaxpool._sequence import arguments
from jaxpool._sequence import execute as rows
from jaxpool._sequence.execute import Grouping


def _per_row(name: str, value: Any, x: Array, rank: int, rows_at: int) -> Any:
    if value is None:
        return None
    of = f"values of shape {x.shape} with sequences along axis {rows_at}"
    return arguments.leading(name, checks.array(name, value), x.shape[:rank], rows_at, of)


def _packed(name: str, values: Any, guide_name: str, rank: int) -> Array:
    x = checks.array(name, values)
    if x.ndim < rank:
        raise ValueError(
            f"`{guide_name}` has {rank} axes, and `{name}` of shape {x.shape} has fewer. "
            f"Give `{name}` the shape [..., rows, *features]."
        )
    return x


def padded_guide(
    x: Array, axis: int, lengths: Any, mask: Any, weights: Any
) -> tuple[Array, Array, Array | None]:
    """`x` with its batch axes first; ids for a mask, or else offsets; and the weights."""
    if not -x.ndim <= (axis := checks.integer("axis", axis, -64, 63)) < x.ndim:
        raise ValueError(
            f"`axis`={axis} is out of range for `inputs` of shape {x.shape}. "
            "Pass the axis that the sequences run along."
        )
    axis %= x.ndim
    arguments.one_of(lengths, mask)
    sizes = None if lengths is None else arguments.lengths(lengths, x.shape[axis])
    mask = None if mask is None else checks.array("mask", mask)
    weights = None if weights is None else checks.array("weights", weights)

    # Batch axes may also follow the sequence axis, though the last axis then holds features.
    ranks = [a.ndim + more for a, more in ((sizes, 1), (mask, 0), (weights, 0)) if a is not None]
    rank = max(axis + 1, min(max(ranks, default=0), x.ndim - 1))
    present, scales = (
        _per_row("mask", mask, x, rank, axis),
        _per_row("weights", weights, x, rank, axis),
    )
    batch = (*x.shape[:axis], *x.shape[axis + 1 : rank])
    if sizes is not None:
        of = f"`inputs` of shape {x.shape} along `axis`={axis}, whose last axis holds features"
        of = of if axis < x.ndim - 1 else f"`inputs` of shape {x.shape} along `axis`={axis}"
        sizes = arguments.leading("lengths", sizes, batch, None, of)
    if rank > axis + 1:
        x, present, scales = jax.tree.map(
            lambda a: jnp.moveaxis(a, axis, rank - 1), (x, present, scales)
        )

    if present is None:
        sizes = jnp.full(batch, x.shape[rank - 1], jnp.int32) if sizes is None else sizes
        guide = jnp.stack([jnp.zeros_like(sizes), sizes], -1)
    else:
        guide = present.astype(bool).astype(jnp.int32) - 1
    return x, guide, scales


def sequence_pool(
    inputs: ArrayLike,
    mode: str = "mean",
    *,
    lengths: IntArray | None = None,
    mask: ArrayLike | None = None,
    axis: int = -2,
    weights: ArrayLike | None = None,
    empty: ArrayLike = 0.0,
    return_indices: bool = False,
    implementation: Implementation = None,
) -> Any:
    """Pools each padded sequence into one vector. Padding reaches no value and no gradient.

    | `mode` | Result over a sequence's n elements | Gradient for an element |
    | --- | --- | --- |
    | "sum", "mean", "sqrt" | `sum(x)`, over `n`, over `sqrt(n)` | 1, `1 / n`, `1 / sqrt(n)` |
    | "max", "min" | The first NaN, or else the first extreme | 1 for that element |
    | "first", "last" | That element | 1 for that element |
    | "logsumexp" | `log(sum(exp(x)))` | `softmax(x)` |
    | "std" | `sqrt(mean((x - mean(x))^2))` | `(x - mean(x)) / (n * std)`; 0 if `std` is |

    Args:
        inputs: `[..., T, *features]`, with `T` at `axis`.
        mode: One of the above, in any letter case; "avg" and "average" are "mean".
        lengths: `[...]`, for sequences padded on the right. Traced ones are clamped to `0..T`.
        mask: `[..., T]`, true for real elements: padded left or right, or with holes.
        axis: The sequence axis. For time-major `[T, B, D]`, pass 0, with lengths `[B]` or a mask
            `[T, B]`.
        weights: Shaped like `mask`, and differentiable. A weight of w counts an element w times.
            Not for the modes that choose an element.
        empty: The result for a sequence with no element, or (but for "sum") no total weight.
        return_indices: Also return the chosen element's position in `T`, or -1.
        implementation: "native", "xla" or "reference"; None picks the fastest.

    Returns:
        `[..., *features]`; with `return_indices`, also int32 indices of that shape.

    >>> x = jnp.array([[[1.0], [2.0], [jnp.nan]], [[9.0], [5.0], [7.0]]])
    >>> sequence_pool(x, lengths=[2, 3]).tolist()
    [[1.5], [7.0]]
    >>> sequence_pool(x, "first", mask=[[1, 1, 0], [0, 1, 1]]).tolist()
    [[1.0], [5.0]]
    """
    x = checks.array("inputs", inputs)
    x, guide, scales = padded_guide(x, axis, lengths, mask, weights)
    grouping = Grouping(1, mask is None, False, checks.implementation(implementation))
    return rows.pool(x, guide, grouping, mode, scales, empty, return_indices, squeeze=True)


def ragged_pool(
    values: ArrayLike,
    offsets: IntArray,
    mode: str = "mean",
    *,
    weights: ArrayLike | None = None,
    empty: ArrayLike = 0.0,
    return_indices: bool = False,
    implementation: Implementation = None,
) -> Any:
    """Pools packed sequences: `y[i] = pool(values[offsets[i] : offsets[i + 1]])`.

    Modes, gradients and the other arguments are those of `sequence_pool`. Time and memory follow
    the number of rows, however long the longest sequence is. To pool nested sequences, call it
    once per level, innermost first.

    Args:
        values: `[..., rows, *features]`. Rows past the last offset are ignored.
        offsets: `[..., n + 1]`, rising from 0. Traced ones are clamped to the rows, and one that
            falls is raised to the one before it.
        weights: `[..., rows]`.

    Returns:
        `[..., n, *features]`; with `return_indices`, also the chosen row numbers, or -1.

    >>> ragged_pool(jnp.array([1.0, 3, 2, 4, 6, 5, 1]), [0, 2, 5, 7], "max").tolist()
    [3.0, 6.0, 5.0]
    """
    rank = max(checks.integer_array("offsets", offsets).ndim, 1)
    x = _packed("values", values, "offsets", rank)
    guide = arguments.offsets(offsets, x.shape[rank - 1])
    wanted = (*x.shape[: rank - 1], guide.shape[-1])
    guide = arguments.leading("offsets", guide, wanted, rank - 1, f"`values` of shape {x.shape}")
    grouping = Grouping(guide.shape[-1] - 1, True, False, checks.implementation(implementation))
    scales = _per_row("weights", weights, x, rank, rank - 1)
    return rows.pool(x, guide, grouping, mode, scales, empty, return_indices)


def _segmented(
    name: str, values: Any, segment_ids: Any, num_segments: Any, are_sorted: Any, how: Any
) -> tuple[Array, Array, Grouping]:
    count = arguments.count("num_segments", num_segments)
    are_sorted = checks.flag("indices_are_sorted", are_sorted)
    ids = arguments.segment_ids(segment_ids, count, are_sorted)
    x = _packed(name, values, "segment_ids", ids.ndim)
    ids = _per_row("segment_ids", ids, x, ids.ndim, ids.ndim - 1)
    return x, ids, Grouping(count, False, are_sorted, checks.implementation(how))


def segment_pool(
    values: ArrayLike,
    segment_ids: IntArray,
    num_segments: int,
    mode: str = "mean",
    *,
    indices_are_sorted: bool = False,
    weights: ArrayLike | None = None,
    empty: ArrayLike = 0.0,
    return_indices: bool = False,
    implementation: Implementation = None,
) -> Any:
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
    x, ids, grouping = _segmented(
        "values", values, segment_ids, num_segments, indices_are_sorted, implementation
    )
    scales = _per_row("weights", weights, x, ids.ndim, ids.ndim - 1)
    return rows.pool(x, ids, grouping, mode, scales, empty, return_indices)


def segment_softmax(
    logits: ArrayLike,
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
    x, ids, grouping = _segmented(
        "logits", logits, segment_ids, num_segments, indices_are_sorted, implementation
    )
    dtypes.require_real("logits", x.dtype, "a softmax")
    return rows.softmax(x, ids, grouping=grouping)
