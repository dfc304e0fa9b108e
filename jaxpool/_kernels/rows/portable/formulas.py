"""Computes a summary or a softmax of rows from separate sums and extremes.

This is the portable form of the steps that the C++ does in one kernel.
"""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxpool._core.groups import Groups, Reduction
from jaxpool._kernels.common.problem import Kernel, Run, Step
from jaxpool._kernels.rows.groups import Grouping, RowGroups
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.rows.statistics.summary import RowSummary
from jaxpool._statistics import logsumexp, variance
from jaxpool._statistics.weighted import Weighted


@dataclasses.dataclass(frozen=True)
class Formulas:
    run: Run

    description = "sums and extremes of the groups"

    def kernel(self, step: Step) -> Kernel:
        return getattr(self, step)

    def _groups(self, problem: Rows, x: Array, marks: Array, rows: Array | None) -> RowGroups:
        grouping = Grouping(marks, problem.groups, problem.by_offsets, problem.is_sorted)
        return RowGroups.of(self.run, x, grouping, rows)

    def softmax(self, problem: Rows, x: Array, marks: Array) -> Sequence[Array]:
        return logsumexp.softmax_by_sums(self._groups(problem, x, marks, None), x)

    def summary(self, problem: RowSummary, x: Array, marks: Array, *rest: Array) -> list[Array]:
        rows, (*weights, count) = problem.split(rest)
        gathered, wanted, found = self._groups(problem, x, marks, rows), set(problem.wanted), {}
        elements, values = gathered.elements(), gathered.values(x).astype(jnp.float32)
        for mode in (mode for mode in (Reduction.MAX, Reduction.MIN) if mode in wanted):
            if f"arg{mode}" in wanted:
                found[str(mode)], found[f"arg{mode}"] = elements.select(mode, values)
            else:
                extreme = elements.max if mode is Reduction.MAX else elements.min
                found[mode] = jnp.where(count > 0, extreme(values), 0)
        groups: Groups = elements
        if weights:
            groups = Weighted(elements, *weights)
            found["mean"] = groups.mean(values)
        else:
            found["sum"] = groups.sum(values)
            found["mean"] = found["sum"] / jnp.maximum(count, 1)
        if wanted & {"var", "std"}:
            totals = groups.merged(variance.moments(problem.eps), groups.zeroed(values))
            found["centre"], found["residual"] = variance.mean_and_residual(totals, problem.eps)
            for name in ("var", "std"):
                found[name] = variance.finished(totals, name == "std", problem.ddof, problem.eps)
        return [found[name] for name in problem.wanted]
