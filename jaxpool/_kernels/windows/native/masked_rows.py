"""The max or min of a whole axis with a mask for each row, together with its winners.

The C++ for windows would pool a masked copy of a long axis, and XLA needs two passes to find
winners. The C++ for rows does it in one pass with no copy: the rows that are present form one
group, and the others are padding.
"""

from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
from jax import Array

from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Results, Step
from jaxpool._kernels.rows import native as rows
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.windows.problem import Windows


def applies(step: Step, problem: Windows, shapes: Sequence[Shape]) -> bool:
    has_mask = step is Step.EXTREME_AND_WINNER and len(shapes) == 2
    if not (has_mask and problem.is_whole and len(problem.axes) == 1):
        return False
    position, mask = problem.axes[0].position, shapes[1]
    is_per_row = len(mask) >= -position and set(mask[len(mask) + position + 1 :]) == {1}
    return is_per_row and problem.dtype == "float32"


def extreme_and_winner(step: Step, problem: Windows, x: Array, mask: Array) -> Results:
    (axis,) = problem.axes
    one_group = Rows(
        mode=problem.mode,
        dtype=problem.dtype,
        rows=axis.size,
        elements=axis.size,
        groups=1,
        position=axis.position,
        by_offsets=False,
        is_sorted=True,
    )
    per_row = mask.reshape(mask.shape[: mask.ndim + axis.position + 1])
    ids = jnp.where(per_row, jnp.int32(0), jnp.int32(-1))
    ids = jnp.broadcast_to(ids, x.shape[: x.ndim + axis.position + 1])
    best, winner = cast(tuple[Array, Array], rows.plain(step, one_group, x, ids))
    return jnp.where(winner < 0, problem.identity, best), winner.astype(problem.winner_dtype)
