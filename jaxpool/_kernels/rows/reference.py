"""Groups of rows by JAX's own scatters; gradients as a look-up by each row."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, dtypes, scaling
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import is_symbolic
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Segments

# A scatter keeps one running total for each group, whose error grows with its length. Groups
# of LONG rows on average are summed in parts of about PART rows, and those as a tree.
LONG, PART = 1024, 64


def per_row(vector: Array, like: Array) -> Array:
    return axiswise.with_trailing_axes(vector, like.ndim)


def row_numbers(problem: Segments, ndim: int) -> Array:
    return axiswise.positions(problem.rows, problem.position, ndim)


def _parts(problem: Segments, dtype: jnp.dtype) -> int:
    sizes = problem.rows, problem.groups
    if is_symbolic(*sizes) or not dtypes.is_inexact(dtype) or problem.rows < LONG * problem.groups:
        return 1
    # Rows go to the parts in turn, and so may ids to the groups: the turns must not line up.
    parts = problem.rows // (PART * problem.groups) | 1
    while math.gcd(parts, problem.groups) > 1:
        parts += 2
    return parts


class ReferenceSegments:
    description = "`segment_sum` and its kin"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def sum(self, problem: Segments, values: Array, grouping: Array) -> Array:
        ids, parts = membership.ids(problem, grouping), _parts(problem, values.dtype)
        if parts == 1:
            return jax.ops.segment_sum(values, ids, problem.groups, problem.by_offsets)
        slots = ids.clip(-1, problem.groups) * parts + lax.iota(jnp.int32, problem.rows) % parts
        partial = jax.ops.segment_sum(values, slots, problem.groups * parts)
        return partial.reshape(problem.groups, parts, *values.shape[1:]).sum(1)

    def of_rows(self, problem: Segments, pooled: Array, grouping: Array) -> Array:
        """Each row's group's value; anything for padding."""
        ids = membership.ids(problem, grouping).clip(0, problem.groups - 1)
        return pooled.at[ids].get(
            mode="promise_in_bounds", indices_are_sorted=problem.by_offsets,
            wrap_negative_indices=False,
        )  # fmt: skip

    def _divided(self, problem: Segments, values: Array, grouping: Array) -> Array:
        if problem.mode is Reduction.SUM:
            return values
        count = jnp.maximum(membership.counts(problem, grouping), 1).astype(values.dtype)
        return values / per_row(
            count if problem.mode is Reduction.MEAN else jnp.sqrt(count), values
        )

    def total(self, problem: Segments, x: Array, grouping: Array) -> Array:
        if problem.mode in (Reduction.FIRST, Reduction.LAST):
            rows = membership.end_rows(problem, grouping)
            taken = jnp.take(x, rows.clip(0), 0, mode="clip")
            return jnp.where(per_row(rows, x) < 0, jnp.zeros_like(taken), taken)
        total = self.sum(problem, x.astype(dtypes.accumulator(x.dtype)), grouping)
        return self._divided(problem, total, grouping).astype(problem.result_dtype)

    def spread(self, problem: Segments, cotangent: Array, grouping: Array) -> Array:
        if problem.mode in (Reduction.FIRST, Reduction.LAST):
            winner = per_row(membership.end_rows(problem, grouping), cotangent)
            return self.route(problem, cotangent, winner, grouping)
        wide = cotangent.astype(dtypes.accumulator(problem.dtype))
        shares = self._divided(problem, wide, grouping).astype(problem.dtype)
        present = per_row(membership.present(problem, grouping), shares)
        return jnp.where(present, self.of_rows(problem, shares, grouping), 0)

    def best(self, problem: Segments, x: Array, grouping: Array) -> Array:
        """Each group's extreme; anything for an empty one."""
        reduce = jax.ops.segment_max if problem.largest else jax.ops.segment_min
        return reduce(x, membership.ids(problem, grouping), problem.groups, problem.by_offsets)

    def together(
        self, problem: Segments, grouping: Array, *parts: tuple[Reduction, Array]
    ) -> list[Array]:
        """Sums and maxima of arrays of one shape, which could share a pass."""
        peak = dataclasses.replace(problem, mode=Reduction.MAX)
        return [
            self.best(peak, x, grouping)
            if mode is Reduction.MAX
            else self.sum(problem, x, grouping)
            for mode, x in parts
        ]

    def extreme(self, problem: Segments, x: Array, grouping: Array) -> Array:
        best = self.best(problem, x, grouping)
        if not problem.zeroes_empty:
            return best
        return jnp.where(per_row(membership.counts(problem, grouping), x) > 0, best, 0)

    def extreme_and_winner(
        self, problem: Segments, x: Array, grouping: Array
    ) -> tuple[Array, Array]:
        # XLA might otherwise compute `x` twice at different precisions, and find no equal.
        x = lax.optimization_barrier(x)
        best = self.extreme(problem, x, grouping)
        ties = (x == self.of_rows(problem, best, grouping)) | (x != x)
        rows = jnp.where(ties, row_numbers(problem, x.ndim), extremes.LAST)
        ids = membership.ids(problem, grouping)
        first = jax.ops.segment_min(rows, ids, problem.groups, problem.by_offsets)
        return best, jnp.where(first == extremes.LAST, -1, first)

    def softmax(self, problem: Segments, x: Array, grouping: Array) -> tuple[Array, Array]:
        present = per_row(membership.present(problem, grouping), x)
        peak = self.best(dataclasses.replace(problem, mode=Reduction.MAX), x, grouping)
        shift = self.of_rows(problem, jnp.where(jnp.isfinite(peak), peak, 0), grouping)
        terms = jnp.exp(x - shift)
        total = self.sum(problem, terms, grouping)
        shares = terms / self.of_rows(problem, scaling.nonzero(total), grouping)
        return jnp.where(present, shares, 0), (total != 0).astype(x.dtype)

    def pick(self, problem: Segments, tangent: Array, winner: Array, grouping: Array) -> Array:
        picked = jnp.take_along_axis(tangent, winner.clip(0), 0, mode="clip")
        return jnp.where(winner < 0, 0, picked)

    def route(self, problem: Segments, cotangent: Array, winner: Array, grouping: Array) -> Array:
        won = self.of_rows(problem, winner, grouping) == row_numbers(problem, cotangent.ndim)
        return jnp.where(won, self.of_rows(problem, cotangent, grouping), 0)
