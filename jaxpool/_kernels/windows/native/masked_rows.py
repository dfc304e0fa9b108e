"""The max or min of whole axes with a mask for each row, together with its winners.

The C++ for windows would pool a masked copy of a long axis, and XLA needs two passes to find
winners. The C++ for rows does it in one pass with no copy: the rows that are present form one
group, and the others are padding. Several axes that lie side by side count as one axis of rows.
"""

from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Results, Step
from jaxpool._kernels.rows import native as rows
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.windows.native import whole_axes
from jaxpool._kernels.windows.parts import winners
from jaxpool._kernels.windows.problem import Windows


def applies(step: Step, problem: Windows, shapes: Sequence[Shape]) -> bool:
    has_mask = step is Step.EXTREME_AND_WINNER and len(shapes) == 2
    if not (has_mask and whole_axes.applies(problem) and dtypes.is_inexact(problem.dtype)):
        return False
    mask = shapes[1]
    features = mask[len(mask) + problem.axes[-1].position + 1 :]
    return len(mask) >= -problem.axes[0].position and all(size == 1 for size in features)


def extreme_and_winner(step: Step, problem: Windows, x: Array, mask: Array) -> Results:
    first, last = (x.ndim + axis.position for axis in (problem.axes[0], problem.axes[-1]))
    one_group = Rows(
        mode=problem.mode,
        dtype=problem.dtype,
        rows=problem.area,
        elements=problem.area,
        groups=1,
        position=problem.axes[-1].position,
        by_offsets=False,
        is_sorted=True,
    )
    mask = lax.broadcast_to_rank(mask, x.ndim)
    ids = jnp.where(mask.reshape(mask.shape[: last + 1]), jnp.int32(0), jnp.int32(-1))
    ids = lax.collapse(jnp.broadcast_to(ids, x.shape[: last + 1]), first)
    found = rows.plain(step, one_group, lax.collapse(x, first, last + 1), ids)
    best, row = (
        array.reshape(problem.pooled_shape(x.shape)) for array in cast(tuple[Array, ...], found)
    )
    taps = jnp.unravel_index(row, [axis.size for axis in problem.axes])
    winner = jnp.where(row < 0, problem.no_winner, winners.pack(problem, taps))
    return jnp.where(row < 0, problem.identity, best), winner
