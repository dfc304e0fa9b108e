"""The peak and the sum of exponentials of whole axes, from which a logsumexp is made.

As a step of its own, this can have a kernel that reads the input once. Its derivative takes the
exponentials again, so the backward pass keeps nothing but the input.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import scaling
from jaxpool._core.groups import Reduction, guarded
from jaxpool._core.merging import Frame, Totals
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Changes, Jvp, Run, Step
from jaxpool._kernels.windows.statistics.summary import WindowSummary
from jaxpool._statistics import logsumexp


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExponentialSums(WindowSummary):
    """The problem of the peak of `x` and the sum of `exp(x - peak)`. Its operands are `x`, and any
    mask or weights, at the full size of the pooled axes.
    """

    @property
    def statistic(self) -> str:
        return "logsumexp"

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        return super().results(step, shapes) * 2

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        """Differentiates the sum with the peak held constant. That is exact for the logsumexp,
        which does not depend on what is subtracted.
        """
        peak, total = run(step, self, *primals)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def summed(varying: dict[int, Array], peak: Array) -> Array:
            operands = (varying.get(at, array) for at, array in enumerate(primals))
            return _terms(peak, *operands).sum(tuple(self.sizes), keepdims=True)

        varying = {at: change for at, change in enumerate(changes) if change is not None}
        own = {at: primals[at] for at in varying}
        return [peak, total], [None, jax.jvp(lambda v: summed(v, peak), (own,), (varying,))[1]]


def _terms(peak: Array, x: Array, weights: Array | None = None) -> Array:
    if weights is None:
        return logsumexp.exponentials(x, peak)
    if weights.dtype == bool:
        return logsumexp.exponentials(jnp.where(weights, x, -jnp.inf), peak)
    return weights * logsumexp.exponentials(guarded(x, weights), peak)


def in_two_passes(run: Run, problem: ExponentialSums, x: Array, *weights: Array) -> list[Array]:
    present = [array.astype(bool) for array in weights]
    peak = problem.windows(Reduction.MAX).pool(run, lax.stop_gradient(x), *present)
    return [peak, problem.sum(run, _terms(peak, x, *weights))]


def logsumexp_of(run: Run, problem: ExponentialSums, x: Array, *weights: Array) -> Array:
    unit: Array | float = 1.0
    if weights and weights[0].dtype != bool:
        shares, unit = scaling.as_shares(weights[0], problem.sum(run, weights[0]))
        weights = (shares,)
    peak, total = run(Step.SUMMARY, problem, x, *weights)
    return logsumexp.finished(Totals(Frame(peak=peak), (total,), total, unit))
