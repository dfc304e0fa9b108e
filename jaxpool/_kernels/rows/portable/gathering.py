"""Pools rows that are looked up in a table, or weighted, with the kernels for plain rows.

The look-up is a gather, and the weighting is a product. XLA fuses both into the scatter that sums
the groups, so the elements are not stored.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxpool._core import axiswise
from jaxpool._core.groups import Reduction, guarded
from jaxpool._kernels.common.problem import Kernel, Run, Step
from jaxpool._kernels.rows import look_ups, membership
from jaxpool._kernels.rows.problem import Rows


def _present(problem: Rows, grouping: Array, rows: Array | None, like: Array) -> Array:
    present = membership.present(problem.plain(), grouping)
    if rows is not None:
        present &= (rows >= 0) & (rows < problem.rows)
    return axiswise.with_trailing_axes(present, like.ndim)


@dataclasses.dataclass(frozen=True)
class Gathering:
    run: Run

    description = "a gather and a product, around the kernels for plain rows"

    def kernel(self, step: Step) -> Kernel:
        return getattr(self, step)

    def _gathered(self, problem: Rows, x: Array, rows: Array | None) -> Array:
        if rows is not None:
            x = look_ups.looked_up(self.run, x, rows, problem.position)
        return x.astype(problem.result_dtype)

    def _into_rows(self, problem: Rows, values: Array, rows: Array | None) -> Array:
        """Adds each element's values into its row of the table, which is the transpose of the
        gather.
        """
        if rows is not None:
            by_row = look_ups.sums_by_row(problem.rows, rows, values.dtype, problem.position)
            values = by_row.pool(self.run, values, rows)
        return values.astype(problem.dtype)

    def _plain(self, step: Step, problem: Rows, *operands: Array) -> Array:
        plain = dataclasses.replace(problem.plain(), is_incidental=True)
        return self.run(step, plain, *operands)[0]

    def total(self, problem: Rows, x: Array, grouping: Array, *rest: Array) -> Array:
        rows, factors = problem.split(rest)
        values = self._gathered(problem, x, rows)
        if factors:
            weights, guards = factors
            values = guarded(values, guards) * weights
        return self._plain(Step.TOTAL, problem, values, grouping)

    def spread(self, problem: Rows, pooled: Array, grouping: Array, *rest: Array) -> Array:
        rows, factors = problem.split(rest)
        values = self._plain(Step.SPREAD, problem, pooled, grouping)
        if factors:
            weights, guards = factors
            values = guarded(values, guards) * weights
        return self._into_rows(problem, values, rows)

    def dot(self, problem: Rows, x: Array, grouping: Array, *rest: Array) -> Array:
        rows, (pooled, guards) = problem.split(rest)
        others = self._plain(Step.SPREAD, problem, pooled, grouping)
        products = guarded(self._gathered(problem, x, rows), guards) * guarded(others, guards)
        shared = tuple(at for at in range(problem.position + 1, 0) if guards.shape[at] == 1)
        dots = products.sum(shared, keepdims=True)
        return jnp.where(_present(problem, grouping, rows, dots), dots, 0)

    def pick(
        self, problem: Rows, tangent: Array, winner: Array, grouping: Array, rows: Array
    ) -> Array:
        at = look_ups.rows_of_winners(winner, rows)
        picked = jnp.take_along_axis(tangent, at.clip(0), problem.position, mode="clip")
        return jnp.where(at < 0, 0, picked.astype(problem.result_dtype))

    def route(
        self, problem: Rows, cotangent: Array, winner: Array, grouping: Array, rows: Array
    ) -> Array:
        maxima = dataclasses.replace(problem.plain(Reduction.MAX), is_incidental=True)
        (routed,) = self.run(Step.ROUTE, maxima, cotangent, winner, grouping)
        return self._into_rows(problem, routed, rows)

    def _offsets(self, problem: Rows, grouping: Array, *rest: Array) -> Array:
        """Returns `(x - centre) / 2 * scale` for each element, with its group's centre and scale,
        and 0 for padding.
        """
        rows, (x, *of_groups) = problem.split(rest)
        centres, scales = (self._plain(Step.SPREAD, problem, own, grouping) for own in of_groups)
        offsets = (self._gathered(problem, x, rows) / 2 - centres / 2) * scales
        return jnp.where(_present(problem, grouping, rows, offsets), offsets, 0)

    def centred_total(self, problem: Rows, tangent: Array, grouping: Array, *rest: Array) -> Array:
        rows, _ = problem.split(rest)
        terms = self._gathered(problem, tangent, rows) * self._offsets(problem, grouping, *rest)
        terms = jnp.where(_present(problem, grouping, rows, terms), terms, 0)
        return self._plain(Step.TOTAL, problem, terms, grouping)

    def centred_spread(self, problem: Rows, pooled: Array, grouping: Array, *rest: Array) -> Array:
        rows, _ = problem.split(rest)
        shares = self._plain(Step.SPREAD, problem, pooled, grouping)
        return self._into_rows(problem, shares * self._offsets(problem, grouping, *rest), rows)


def route_to_table(
    run: Run, problem: Rows, cotangent: Array, winner: Array, grouping: Array, rows: Array
) -> Array:
    """Sends the gradient of a max straight to the winners' rows of the table. It scatters one
    number for each result, which is fast only on a CPU.
    """
    at = look_ups.rows_of_winners(winner, rows)
    return look_ups.added_at(run, problem, cotangent, at)
