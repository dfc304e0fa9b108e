"""A lone group, as a padded sequence is: plain reductions in place of scatters."""

import dataclasses

import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from jaxpool._core.geometry import whole_axis
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.problem import Run
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.rows.reference import ReferenceRows, per_row, row_numbers
from jaxpool._kernels.windows.problem import Windows


def present_rows(problem: Rows, grouping: Array, like: Array) -> Array:
    return per_row(membership.present(problem, grouping), like)


@dataclasses.dataclass(frozen=True)
class LoneGroup(ReferenceRows):
    may_drop_nan: bool  # XLA's own max, on this platform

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
        return jnp.where(
            present_rows(problem, grouping, x).any(), self.best(problem, x, grouping), 0
        )

    def extreme_and_winner(self, problem: Rows, x: Array, grouping: Array) -> tuple[Array, Array]:
        rows, present = row_numbers(problem, x.ndim), present_rows(problem, grouping, x)
        best, winner = extremes.first_extreme_over(x, rows, present, problem.largest, [0])
        return jnp.where(present.any(), best, 0), winner


@dataclasses.dataclass(frozen=True)
class LoneAsAnAxis(LoneGroup):
    """The rows are a whole axis, and the windows' table knows where XLA reduces those slowly."""

    run: Run

    description = "a mask, and then the windows' kernel for a whole axis"

    def reduced(self, mode: Reduction, x: Array) -> Array:
        axes = (whole_axis(-x.ndim, x.shape[0]),)
        problem = Windows(mode=mode, dtype=x.dtype, axes=axes, is_incidental=True)
        # The windows' kernels take the batch themselves, and `vmap` cannot enter their C++.
        pool = custom_vmap(lambda x: problem.pool(self.run, x))
        pool.def_vmap(lambda _, is_batched, x: (pool(x), is_batched[0]))
        return pool(x)
