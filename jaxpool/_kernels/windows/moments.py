"""The variance and the weighted mean of windows: their problem, and their portable kernel."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import merging, scaling
from jaxpool._core.groups import Groups, Reduction, guarded
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Changes, Jvp, Run, Step
from jaxpool._kernels.windows import stages
from jaxpool._kernels.windows.summary import WindowSummary
from jaxpool._statistics import variance


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowMoments(WindowSummary):
    """The operands are `x` and, unless the axes are whole, any mask or weights.

    Whole axes have two more results: the mean, and what its rounding left out.
    """

    name: str  # "mean", which has weights; "var"; or "std"
    ddof: float = 0
    eps: float = 0

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        return super().results(step, shapes) * (3 if self.is_whole else 1)

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        if self.is_whole:
            result, mean, residual = found = run(step, self, *primals)
            count = jnp.asarray(self.area).astype(self.dtype)
            # In units of the deviation, since a cotangent over a huge one would flush to 0.
            scale = 1 / scaling.binade(result) if self.name == "std" else 1
            halves = ((primals[0] / 2 - mean / 2) - residual / 2) * scale
            std = result * scale if self.name == "std" else None
            change = variance.tangent(self.sum(linear, changes[0] * halves), count, self.ddof, std)
            return found, [change, self.sum(linear, changes[0]) / count, None]
        if self.name == "mean":
            (mean,) = run(step, self, *primals)
            return [mean], [self._change_of_mean(run, mean, *primals, *changes)]
        return run(step, self, *primals), [self._change_of_variance(run, primals, changes)]

    def _change_of_variance(self, run: Run, primals: Sequence[Array], changes: Changes) -> Array:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        x, *weights = primals
        if weights and changes[1] is not None:
            weights = [jnp.broadcast_to(weights[0], x.shape)]
        terms = (
            VarianceSlopes(**fields, by=by).pool(
                run, jnp.broadcast_to(change, x.shape), x, *weights
            )
            for by, change in enumerate(changes)
            if change is not None
        )
        return functools.reduce(jnp.add, terms)

    def _change_of_mean(
        self, run: Run, mean: Array, x: Array, weights: Array, of_x: Array | None,
        of_weights: Array | None,
    ) -> Array:  # fmt: skip
        terms = []
        if of_x is not None:
            terms += [self.sum(run, jnp.where(weights == 0, 0, of_x) * weights)]
        if of_weights is not None:
            terms += [self.sum(run, of_weights * guarded(x, weights))]
            terms += [-mean * self.sum(run, of_weights)]
        mass = scaling.nonzero(self.sum(run, weights))
        return scaling.quotient(functools.reduce(jnp.add, terms), mass)


@dataclasses.dataclass(frozen=True, kw_only=True)
class VarianceSlopes(WindowMoments):
    """A variance's tangent and its transpose. They take a change, and then the variance's operands.

    As steps of their own, they can have a kernel that is quicker than the stages' derivative.
    """

    by: int  # which operand changes: 0 for `x`, and 1 for the weights

    @property
    def first_step(self) -> Step:
        return Step.CENTRED_TOTAL

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        varying = {at: change for at, change in enumerate(changes) if change is not None}

        def of_varying(own: dict[int, Array]) -> list[Array]:
            return [slopes(step, self, *(own.get(at, array) for at, array in enumerate(primals)))]

        return jax.jvp(of_varying, ({at: primals[at] for at in varying},), (varying,))


def slopes(step: Step, problem: VarianceSlopes, change: Array, *operands: Array) -> Array:
    def variance_of(own: Array) -> Array:
        x, *weights = (own if at == problem.by else array for at, array in enumerate(operands))
        return _in_stages(problem, x, *weights)

    if step.is_backward:
        return jax.vjp(variance_of, operands[problem.by])[1](change)[0]
    return jax.jvp(variance_of, (operands[problem.by],), (change,))[1]


@dataclasses.dataclass(frozen=True)
class _WholeAxes(Groups):
    run: Run
    problem: WindowMoments

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        if reduction is Reduction.SUM:
            return self.problem.sum(self.run, x)
        return self.problem.windows(reduction).pool(self.run, x)

    def count(self) -> Array:
        return jnp.asarray(self.problem.area)

    def zeroed(self, x: Array) -> Array:
        return x

    def expand(self, pooled: Array) -> Array:
        return pooled


def portable(run: Run, problem: WindowMoments, x: Array, *weights: Array) -> list[Array]:
    if not problem.is_whole:
        return [_in_stages(problem, x, *weights)]
    totals = _WholeAxes(run, problem).merged(variance.moments(problem.eps), x)
    result = variance.finished(totals, problem.name == "std", problem.ddof, problem.eps)
    return [result, *variance.mean_and_residual(totals, problem.eps)]


def _in_stages(problem: WindowMoments, x: Array, weights: Array | None = None) -> Array:
    merge = merging.VALUES if problem.name == "mean" else variance.moments(problem.eps)
    totals = merging.totals(stages.merged(problem, merge, _elements(merge, x, weights)))
    if problem.name == "mean":
        return totals.sums[0] / scaling.nonzero(totals.mass)
    return variance.finished(totals, problem.name == "std", problem.ddof, problem.eps)


def _elements(merge: merging.Merge, x: Array, weights: Array | None) -> merging.Partial:
    if weights is None:
        return merging.elements(merge, x)
    if weights.dtype == bool:
        elements = merging.elements(merge, jnp.where(weights, x, 0))
        return elements._replace(mass=weights.astype(x.dtype))
    return merging.elements(merge, guarded(x, weights), weights)
