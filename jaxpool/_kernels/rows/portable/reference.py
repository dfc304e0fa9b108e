"""Groups of rows by JAX's own scatters, as `jax.ops` pools them.

These kernels differ from `jax.ops` in two ways. Long sums are added in parts, so that they stay
accurate. And a second scatter, of row numbers, finds the first of tied rows, which must win. In the
backward pass, each row reads its group's cotangent.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common import extremes, long_sums
from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows


def per_row(vector: Array, like: Array) -> Array:
    return axiswise.with_trailing_axes(vector, like.ndim)


def row_numbers(problem: Rows, ndim: int) -> Array:
    return axiswise.positions(problem.rows, problem.position, ndim)


def divided(problem: Rows, values: Array, grouping: Array) -> Array:
    """Turns one example's sums into the result of the problem's mode, by dividing by each group's
    count or its square root.
    """
    if problem.mode is Reduction.SUM:
        return values
    count = jnp.maximum(membership.counts(problem, grouping), 1).astype(values.dtype)
    return values / per_row(count if problem.mode is Reduction.MEAN else jnp.sqrt(count), values)


class ReferenceRows:
    description = "`segment_sum` and its kin"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def sum(self, problem: Rows, values: Array, grouping: Array) -> Array:
        ids = membership.ids(problem, grouping)
        return long_sums.total(values, ids, problem.groups, problem.by_offsets)

    def of_rows(self, problem: Rows, pooled: Array, grouping: Array) -> Array:
        """Gives each row the value that `pooled` has for its group. Padding gets an arbitrary
        value.
        """
        ids = membership.ids(problem, grouping).clip(0, problem.groups - 1)
        return pooled.at[ids].get(
            mode="promise_in_bounds",
            indices_are_sorted=problem.by_offsets,
            wrap_negative_indices=False,
        )

    def total(self, problem: Rows, x: Array, grouping: Array) -> Array:
        if problem.mode in (Reduction.FIRST, Reduction.LAST):
            rows = membership.end_rows(problem, grouping)
            taken = jnp.take(x, rows.clip(0), 0, mode="clip")
            return jnp.where(per_row(rows, x) < 0, jnp.zeros_like(taken), taken)
        total = self.sum(problem, x.astype(dtypes.accumulator(x.dtype)), grouping)
        return divided(problem, total, grouping).astype(problem.result_dtype)

    def spread(self, problem: Rows, cotangent: Array, grouping: Array) -> Array:
        if problem.mode in (Reduction.FIRST, Reduction.LAST):
            winner = per_row(membership.end_rows(problem, grouping), cotangent)
            return self.route(problem, cotangent, winner, grouping)
        if problem.mode is not Reduction.SUM:
            wide = cotangent.astype(dtypes.accumulator(problem.dtype))
            cotangent = divided(problem, wide, grouping)
        shares = cotangent.astype(problem.dtype)
        present = per_row(membership.present(problem, grouping), shares)
        return jnp.where(present, self.of_rows(problem, shares, grouping), 0)

    def best(self, problem: Rows, x: Array, grouping: Array) -> Array:
        """Returns each group's max or min. An empty group gets an arbitrary value."""
        reduce = jax.ops.segment_max if problem.largest else jax.ops.segment_min
        return reduce(x, membership.ids(problem, grouping), problem.groups, problem.by_offsets)

    def extreme(self, problem: Rows, x: Array, grouping: Array) -> Array:
        best = self.best(problem, x, grouping)
        if not problem.zeroes_empty:
            return best
        return jnp.where(per_row(membership.counts(problem, grouping), x) > 0, best, 0)

    def extreme_and_winner(self, problem: Rows, x: Array, grouping: Array) -> tuple[Array, Array]:
        # The winner is found by comparing `x` with the max. Without the barrier XLA might compute
        # `x` twice, at different precisions, and no row would be equal.
        x = lax.optimization_barrier(x)
        best = self.extreme(problem, x, grouping)
        ties = (x == self.of_rows(problem, best, grouping)) | (x != x)
        rows = jnp.where(ties, row_numbers(problem, x.ndim), extremes.LAST)
        ids = membership.ids(problem, grouping)
        first = jax.ops.segment_min(rows, ids, problem.groups, problem.by_offsets)
        return best, jnp.where(first == extremes.LAST, -1, first)

    def pick(self, problem: Rows, tangent: Array, winner: Array, grouping: Array) -> Array:
        picked = jnp.take_along_axis(tangent, winner.clip(0), 0, mode="clip")
        return jnp.where(winner < 0, 0, picked)

    def route(self, problem: Rows, cotangent: Array, winner: Array, grouping: Array) -> Array:
        won = self.of_rows(problem, winner, grouping) == row_numbers(problem, cotangent.ndim)
        return jnp.where(won, self.of_rows(problem, cotangent, grouping), 0)
