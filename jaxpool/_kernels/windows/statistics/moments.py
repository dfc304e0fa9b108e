"""The variance and the weighted mean of windows: their problem, and their portable kernel.

The usual recipe subtracts the squared mean from the mean of the squares, which loses every digit of
data far from zero. Here parts of a window are joined about a common centre, as in the pairwise
updates of Chan, Golub and LeVeque. `_statistics/variance.py` has the sums.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, merging, scaling
from jaxpool._core.groups import Groups, Reduction, guarded
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Changes, Jvp, Run, Step
from jaxpool._kernels.windows.parts import stages
from jaxpool._kernels.windows.statistics.summary import WindowSummary
from jaxpool._statistics import mean_tangents, variance, variance_tangents
from jaxpool._statistics.weighted import Weighted


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowMoments(WindowSummary):
    """The problem of a variance, a standard deviation or a weighted mean.

    Its operands are `x`, and any mask or weights, at the full size of the pooled axes. Whole axes
    have three more results, for the derivative: the mean, what its rounding left out, and the total
    weight.
    """

    name: str  # "var", "std", or "mean", which always has weights
    ddof: float = 0
    eps: float = 0

    @property
    def statistic(self) -> str:
        return self.name

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        return super().results(step, shapes) * (4 if self.is_whole else 1)

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        if self.is_whole:
            bare = run(step, dataclasses.replace(self, eps=0), *primals)
            return self._with_changes_of_whole_axes(linear, bare, primals, changes)
        if self.name == "mean":
            (mean,) = run(step, self, *primals)
            window_sum = functools.partial(self.sum, run)
            return [mean], [mean_tangents.tangent(window_sum, mean, *primals, *changes)]
        return run(step, self, *primals), [self._change_of_variance(run, primals, changes)]

    def _with_changes_of_whole_axes(
        self, run: Run, bare: Sequence[Array], primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        """Returns the results and their tangents, given the results for an `eps` of 0."""
        (result, centre, residual, mass), (x, *given) = bare, primals
        weights = given[0].astype(x.dtype) if given else None
        of_weights = changes[1] if given else None
        # Without weights the count is a constant, so the backward pass need not save one for each
        # group.
        count = mass if given else jnp.asarray(self.area).astype(x.dtype)
        spread = variance_tangents.Found(
            {self.name: result}, centre, residual, count, self.ddof, self.eps
        )
        groups = variance_tangents.Reducing(functools.partial(self.sum, run), lambda same: same)
        tangents = variance_tangents.tangents(groups, spread, x, weights, changes[0], of_weights)
        of_mass = None
        if of_weights is not None:
            of_mass = jnp.broadcast_to(self.sum(run, of_weights), mass.shape)
        found = [spread.spreads[self.name], centre, residual, mass]
        return found, [tangents[self.name], tangents["mean"], None, of_mass]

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class VarianceSlopes(WindowMoments):
    """The problem of a variance's derivative. Its steps take a tangent or a cotangent, and then the
    variance's own operands.

    As steps of their own, they can have a kernel that is quicker than differentiating the stages.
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

    def framed(self, merge: merging.Merge, x: Array) -> tuple[merging.Frame, merging.Sums]:
        """Finds a variance's frame with two reductions, which a GPU takes in one read of `x`.

        The usual frame needs three, to keep the mean between the least and the largest element.
        Here the mean is taken about the first element, which it equals if all elements do.
        """
        first = fixed = lax.stop_gradient(x)
        for position in self.problem.sizes:
            first = axiswise.every(first, position, 0, 1)
        mean = first + self.sum(fixed - first) / self.count().astype(x.dtype)
        centre = jnp.where(jnp.isfinite(mean), mean, jnp.where(jnp.isfinite(first), first, 0))
        frame = merging.Frame(size=self.max(jnp.abs(fixed)), centre=centre)
        return frame, merge.terms(x, merge.reference(frame))


def portable(run: Run, problem: WindowMoments, x: Array, *weights: Array) -> list[Array]:
    if not problem.is_whole:
        return [_in_stages(problem, x, *weights)]
    groups: Groups = _WholeAxes(run, problem)
    if weights:
        groups = Weighted(groups, scaling.flushed(weights[0].astype(x.dtype)))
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
    weights = scaling.flushed(weights)
    return merging.elements(merge, guarded(x, weights), weights)
