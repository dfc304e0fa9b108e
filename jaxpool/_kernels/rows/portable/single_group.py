"""Rows that make up a single group: plain reductions in place of scatters.

A scatter would add every row to the same place, one after another. Padded sequences are pooled as
a whole axis, and come here only where their rows were looked up in a table.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxpool._core.groups import Reduction
from jaxpool._kernels.common import extremes
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.portable.reference import ReferenceRows, per_row, row_numbers
from jaxpool._kernels.rows.problem import Rows


def present_rows(problem: Rows, grouping: Array, like: Array) -> Array:
    return per_row(membership.present(problem, grouping), like)


@dataclasses.dataclass(frozen=True)
class SingleGroup(ReferenceRows):
    may_drop_nan: bool  # whether XLA's own max can lose a NaN on this platform

    description = "masked reductions"

    def reduced(self, mode: Reduction, x: Array) -> Array:
        if mode is Reduction.SUM:
            return x.sum(0, x.dtype, keepdims=True)
        return extremes.extreme_over(x, mode is Reduction.MAX, [0], self.may_drop_nan)

    def sum(self, problem: Rows, values: Array, grouping: Array) -> Array:
        present = present_rows(problem, grouping, values)
        return self.reduced(Reduction.SUM, jnp.where(present, values, 0))

    def of_rows(self, problem: Rows, pooled: Array, grouping: Array) -> Array:
        return pooled

    def best(self, problem: Rows, x: Array, grouping: Array) -> Array:
        x = jnp.where(present_rows(problem, grouping, x), x, problem.identity)
        return self.reduced(problem.mode, x)

    def extreme(self, problem: Rows, x: Array, grouping: Array) -> Array:
        best = self.best(problem, x, grouping)
        is_filled = present_rows(problem, grouping, x).any()
        return jnp.where(is_filled, best, 0) if problem.zeroes_empty else best

    def extreme_and_winner(self, problem: Rows, x: Array, grouping: Array) -> tuple[Array, Array]:
        rows, present = row_numbers(problem, x.ndim), present_rows(problem, grouping, x)
        best, winner = extremes.first_extreme_over(x, rows, present, problem.largest, [0])
        empty = 0 if problem.zeroes_empty else problem.identity
        return jnp.where(present.any(), best, empty), winner
