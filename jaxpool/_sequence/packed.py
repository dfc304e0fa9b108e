"""Fits the offsets or ids of packed rows to their values."""

import dataclasses

from jax import Array

from jaxpool._core import checks
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.types import Implementation, Shape, Values
from jaxpool._kernels.rows.groups import Grouping
from jaxpool._sequence import arguments, execute
from jaxpool._sequence.options import Elements, Options, Results


def values(name: str, value: Values, marks_name: str, marks: Array) -> tuple[Array, int]:
    """The array, and the axis of its rows."""
    x = checks.array(name, value)
    if x.ndim < marks.ndim:
        raise ValueError(
            f"`{marks_name}` has {marks.ndim} axes, and `{name}` of shape {x.shape} has fewer. "
            f"Give `{name}` the shape [..., rows, *features]."
        )
    return x, marks.ndim - 1


def _fitted(grouping: Grouping, shape: Shape) -> Grouping:
    marks, rank = grouping.array, grouping.array.ndim
    if grouping.by_offsets:
        wanted = (*shape[: rank - 1], marks.shape[-1])
        marks = arguments.leading("offsets", marks, wanted, rank - 1, f"`values` of shape {shape}")
    else:
        marks = arguments.per_row("segment_ids", marks, shape, rank, rank - 1)
    return dataclasses.replace(grouping, array=marks)


@compiled
def pool(
    x: Array, grouping: Grouping, given: Elements, empty: Scalar | None, *, options: Options
) -> Results:
    axis = grouping.array.ndim - 1
    shape = given.shape(x, axis)
    if given.rows is not None and not grouping.by_offsets:
        checks.same_shape("rows", shape[axis:][:1], "`segment_ids`", grouping.array.shape[-1:])
    return execute.pool(x, _fitted(grouping, shape), given.fitted(shape, axis), empty, options)


@compiled
def softmax(logits: Array, grouping: Grouping, *, implementation: Implementation) -> Array:
    return execute.softmax(logits, _fitted(grouping, logits.shape), implementation)
