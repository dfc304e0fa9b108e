"""A lone group, as a padded sequence is: plain reductions in place of scatters."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxpool._kernels.common import extremes
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.rows.reference import ReferenceRows, per_row, row_numbers


def present_rows(problem: Rows, grouping: Array, like: Array) -> Array:
    return per_row(membership.present(problem, grouping), like)


@dataclasses.dataclass(frozen=True)
class LoneGroup(ReferenceRows):
    may_drop_nan: bool  # XLA's own max, on this platform

    description = "masked reductions"

    def sum(self, problem: Rows, values: Array, grouping: Array) -> Array:
        present = present_rows(problem, grouping, values)
        return jnp.where(present, values, 0).sum(0, values.dtype, keepdims=True)

    def of_rows(self, problem: Rows, pooled: Array, grouping: Array) -> Array:
        return pooled

    def best(self, problem: Rows, x: Array, grouping: Array) -> Array:
        x = jnp.where(present_rows(problem, grouping, x), x, problem.identity)
        return extremes.extreme_over(x, problem.largest, [0], self.may_drop_nan)

    def extreme(self, problem: Rows, x: Array, grouping: Array) -> Array:
        return jnp.where(
            present_rows(problem, grouping, x).any(), self.best(problem, x, grouping), 0
        )

    def extreme_and_winner(self, problem: Rows, x: Array, grouping: Array) -> tuple[Array, Array]:
        rows, present = row_numbers(problem, x.ndim), present_rows(problem, grouping, x)
        best, winner = extremes.first_extreme_over(x, rows, present, problem.largest, [0])
        return jnp.where(present.any(), best, 0), winner
