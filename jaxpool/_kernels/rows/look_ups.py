"""Looking rows up in a table, in a way whose gradient keeps its digits.

The gradient of a gather is a scatter-add, and JAX's own keeps one running total for each row of the
table. Its rounding errors pile up: a row that is read two million times can get a gradient of
197024.8 in place of 200000. So a look-up is written here as the transpose of a sum by ids, whose
kernels keep their running totals short.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._core import axiswise, checks, dtypes
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import surely_at_most
from jaxpool._kernels.common import long_sums
from jaxpool._kernels.common.problem import Run, Step
from jaxpool._kernels.common.transposing import transposed
from jaxpool._kernels.rows.problem import RowProblem, Rows


def sums_by_row(table_rows: int, rows: Array, dtype: DTypeLike, position: int) -> Rows:
    """Returns the problem that adds each element into the row of a table that it names."""
    return Rows(
        mode=Reduction.SUM,
        dtype=np.dtype(dtype),
        rows=rows.shape[-1],
        elements=rows.shape[-1],
        groups=table_rows,
        position=position,
        by_offsets=False,
        is_incidental=True,
    )


def looked_up(run: Run, table: Array, rows: Array, position: int) -> Array:
    """Returns `table[rows]` along one axis. A negative row gives 0, and in a table of floats a row
    past the end gives NaN.
    """
    size = table.shape[position]
    problem = sums_by_row(size, rows, dtypes.for_kernels(table.dtype), position)
    (values,) = run(Step.SPREAD, problem, table.astype(problem.dtype), rows)
    if dtypes.is_inexact(table.dtype):
        values = jnp.where(axiswise.with_trailing_axes(rows >= size, table.ndim), jnp.nan, values)
    return values.astype(table.dtype)


def rows_of_winners(winner: Array, rows: Array) -> Array:
    """The table's row for each winning element, or -1."""
    each = axiswise.with_trailing_axes(rows, winner.ndim)
    found = jnp.take_along_axis(each, winner.clip(0), rows.ndim - 1, mode="clip")
    return jnp.where(winner < 0, -1, found)


def added_at(run: Run, problem: RowProblem, values: Array, at: Array) -> Array:
    """Scatters `values` into zeros of the input's shape, adding each at the row that `at` names.
    Each feature has its own row, and -1 adds nothing.
    """
    shape, rank = problem.input_shape(values.shape), values.ndim + problem.position
    features = math.prod(values.shape[rank + 1 :])
    can_be_numbered = surely_at_most(problem.rows * features, checks.MAX_INDEX - 1)
    is_row = (at >= 0) & (at < problem.rows)
    if surely_at_most(problem.groups, long_sums.SHORT) or not can_be_numbered:

        def read(x: Array) -> Array:
            picked = jnp.take_along_axis(x, at.clip(0), problem.position, mode="clip")
            return jnp.where(is_row, picked, 0)

        return transposed(problem, read, values)
    # Very many values may be added to one element of the result, and one running total would lose
    # digits. So each element of the result is made a group of its own, with the id
    # `row * features + feature`. The kernels that sum by ids keep their running totals short.
    feature = lax.iota(jnp.int32, features).reshape((1,) * (rank + 1) + values.shape[rank + 1 :])
    ids = lax.collapse(jnp.where(is_row, at * features + feature, -1), rank)
    wide = lax.collapse(values.astype(dtypes.accumulator(problem.dtype)), rank)
    sums = sums_by_row(problem.rows * features, ids, wide.dtype, -1).pool(run, wide, ids)
    return sums.reshape(shape).astype(problem.dtype)
