"""The variance and the weighted mean of windows: their problem, and their portable kernel."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import merging, scaling
from jaxpool._core.groups import Groups, Reduction, guarded, is_kept
from jaxpool._core.types import Shape
from jaxpool._kernels.common import fences
from jaxpool._kernels.common.problem import Changes, Jvp, Run, Step
from jaxpool._kernels.windows import stages
from jaxpool._kernels.windows.summary import WindowSummary
from jaxpool._statistics import variance
from jaxpool._statistics.weighted import Weighted


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowMoments(WindowSummary):
    """The operands are `x` and any mask or weights, which span the pooled axes.

    Whole axes have three more results: the mean, what its rounding left out, and the total weight.
    """

    name: str  # "mean", which has weights; "var"; or "std"
    ddof: float = 0
    eps: float = 0

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        return super().results(step, shapes) * (4 if self.is_whole else 1)

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        if self.is_whole:
            found = run(step, self, *primals)
            return found, self._changes_of_whole_axes(linear, found, primals, changes)
        if self.name == "mean":
            (mean,) = run(step, self, *primals)
            return [mean], [self._change_of_mean(run, mean, *primals, *changes)]
        return run(step, self, *primals), [self._change_of_variance(run, primals, changes)]

    def _changes_of_whole_axes(
        self, run: Run, found: Sequence[Array], primals: Sequence[Array], changes: Changes
    ) -> Changes:
        (result, mean, residual, mass), (x, *weights), (of_x, *of_weights) = found, primals, changes
        # As a constant, the number of elements need not be kept for each group.
        mass = mass if weights else jnp.asarray(self.area).astype(x.dtype)
        # In units of the deviation and of the total weight, so that no cotangent leaves the range.
        scale = 1 / scaling.binade(result) if self.name == "std" else 1
        lighter, weights = 1 / scaling.binade(mass), [own.astype(x.dtype) for own in weights]
        halves = ((guarded(x, weights[0]) if weights else x) / 2 - mean / 2) - residual / 2
        scaled = guarded(halves * scale, weights[0]) if weights else halves * scale
        terms, of_mass = [], None  # of the change of the variance, and of the mean's
        if of_x is not None and not weights:
            terms += [(of_x * lighter * scaled, of_x * lighter)]
        elif of_x is not None:
            shares = jnp.where(is_kept(x, weights[0]), of_x, 0) * (weights[0] * lighter)
            terms += [(shares * scaled, shares)]
        if of_weights and (shares := of_weights[0]) is not None:
            of_mass = jnp.broadcast_to(self.sum(run, shares), mass.shape)
            if shares.shape != x.shape:
                # Backward this is a sum, and on a CPU XLA would store each of its factors apart.
                shares = fences.on_a_cpu(lambda each: each, jnp.broadcast_to(shares, x.shape))
            spread = result * (result * scale) if self.name == "std" else result
            excess = halves * scaled - (spread - self.eps * scale) / 4
            terms += [(shares * lighter * excess, shares * lighter * 2 * halves)]
        centred, moved = (
            self.sum(run, functools.reduce(jnp.add, own)) for own in zip(*terms, strict=True)
        )
        std, count = result * scale if self.name == "std" else None, mass * lighter
        change = variance.tangent(centred, count, self.ddof * lighter, std)
        return [change, moved / scaling.nonzero(count), None, of_mass]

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
    groups: Groups = _WholeAxes(run, problem)
    if weights:
        groups = Weighted(groups, weights[0].astype(x.dtype))
    totals = groups.merged(variance.moments(problem.eps), groups.zeroed(x))
    result = variance.finished(totals, problem.name == "std", problem.ddof, problem.eps)
    mass = jnp.broadcast_to(groups.count().astype(x.dtype), result.shape)
    return [result, *variance.mean_and_residual(totals, problem.eps), mass]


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
