"""Fits the offsets or ids of packed rows to their values."""

import dataclasses

from jax import Array

from jaxpool._core import checks
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.types import Implementation, Results, Shape, Values
from jaxpool._kernels.rows.groups import Grouping
from jaxpool._rows import arguments, execute
from jaxpool._rows.elements import Elements
from jaxpool._statistics.options import Options


def values(
    name: str, value: Values, marks_name: str, marks: Array, axis: int | None = None
) -> tuple[Array, int]:
    """Checks the values, and returns them with the axis of their rows. By default that is the last
    axis of `marks`, which are the offsets, ids or starts.
    """
    x = checks.array(name, value)
    if x.ndim < marks.ndim:
        raise ValueError(
            f"`{marks_name}` has {marks.ndim} axes, and `{name}` of shape {x.shape} has fewer. "
            f"Give `{name}` the shape [..., rows, *features]."
        )
    return x, marks.ndim - 1 if axis is None else arguments.sequence_axis(name, x, axis)


def _fitted(grouping: Grouping, shape: Shape, axis: int) -> Grouping:
    name = "offsets" if grouping.by_offsets else "segment_ids"
    if not grouping.by_offsets and grouping.array.shape[-1] != shape[axis]:
        raise ValueError(
            f"`segment_ids` has shape {grouping.array.shape}, which does not fit the {shape[axis]} "
            f"rows along axis {axis} of values of shape {shape}. Give one id for each row, or for "
            "each entry of `rows`, and check `axis`."
        )
    return dataclasses.replace(
        grouping, array=arguments.per_example(name, grouping.array, shape, axis)
    )


@compiled
def pool_packed_rows(
    x: Array,
    grouping: Grouping,
    given: Elements,
    empty: Scalar | None,
    *,
    axis: int,
    chosen: Options,
) -> Results:
    shape = given.shape(x, axis)
    return execute.pool_rows(
        x, _fitted(grouping, shape, axis), given.fitted(shape, axis), empty, chosen
    )


@compiled
def softmax(
    logits: Array, grouping: Grouping, mask: Array | None, *, axis: int, how: Implementation
) -> Array:
    present = Elements(mask=mask).fitted(logits.shape, axis).mask
    return execute.softmax(logits, _fitted(grouping, logits.shape, axis), present, how)
