"""Sums of powers of whole axes, relative to their peak, so that no power overflows.

A CPU finds the peak first. An accelerator is short of bandwidth and reads the input once, as the
plain formula does, with each partial sum carrying its own peak.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import scaling
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Changes, Jvp, Run, Step
from jaxpool._kernels.windows.statistics.summary import WindowSummary

Partial = Sequence[Array]
# `p` is capped at this, since a larger one gives the same result and could overflow.
_AS_MAX = 1e30


def _merged(leads: Array, decay: Array, left: Array, right: Array) -> Array:
    """Adds two partial sums, after multiplying the one with the lower peak by `decay`. `leads` is
    true where the right one has the higher peak.
    """
    return lax.select(leads, right, left) + lax.select(leads, left, right) * decay


def _by_products(x: Array, ones: Array, p: int, axes: Sequence[int]) -> Partial:
    """Finds the peak and the sum of powers in one pass, for a whole `p`. Each partial sum is
    relative to its own peak, and is rescaled when it meets a higher one.
    """

    def combine(left: Partial, right: Partial) -> Partial:
        high, low = lax.max(left[0], right[0]), lax.min(left[0], right[0])
        return high, _merged(right[0] > left[0], (low / high) ** p, left[1], right[1])

    # A device may compute `low / high` by multiplying with the reciprocal of `high`. For the
    # largest floats that reciprocal is subnormal, and is flushed to 0. So the values are divided by
    # 4, and clamped to the range in which both they and their reciprocals are normal. The peak is
    # multiplied by 4 again at the end.
    tiny = np.array(jnp.finfo(x.dtype).tiny, x.dtype)
    quarters = lax.clamp(tiny, x / 4, np.reciprocal(tiny))
    peak, total = lax.reduce((quarters, ones), (tiny, np.zeros_like(tiny)), combine, axes)
    return 4 * lax.expand_dims(peak, axes), lax.expand_dims(total, axes)


def _by_logarithms(x: Array, ones: Array, p: float | Array, axes: Sequence[int]) -> Partial:
    """Finds the peak and the sum of powers in one pass, for a `p` that is traced or not whole.

    A combiner cannot close over a traced `p`, so each partial sum carries `p * log(peak)`. The peak
    is recovered from that, up to rounding. To carry it as a third operand would make a GPU's
    compiler store all three.
    """

    def combine(left: Partial, right: Partial) -> Partial:
        decay = jnp.exp(-jnp.abs(left[0] - right[0]))
        return lax.max(left[0], right[0]), _merged(right[0] > left[0], decay, left[1], right[1])

    largest, p = jnp.finfo(x.dtype).max, jnp.minimum(p, _AS_MAX)
    # An element's level is `p * log(x)`. Levels are clamped to `far`, which stands for infinity, so
    # that the difference of two is neither NaN nor an overflow.
    far = np.array(largest / 2, x.dtype)
    levels, nothing = (p * jnp.log(x)).clip(-far, far), (np.negative(far), np.zeros_like(far))
    level, total = (
        lax.expand_dims(a, axes) for a in lax.reduce((levels, ones), nothing, combine, axes)
    )
    return jnp.where(level == far, jnp.inf, jnp.minimum(jnp.exp(level / p), largest)), total


def _powers(x: Array, p: float | Array, scale: Array) -> Array:
    """`(x / scale)^p` for positive `x`. A `p` of type int takes no logarithms."""
    if isinstance(p, int):
        return scaling.fraction(x, scale) ** p
    return jnp.exp(p * (jnp.log(x) - jnp.log(scale)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PowerSums(WindowSummary):
    """The problem of a scale and the sum of `(max(x, floor) / scale)^p`. Its operands are `x`, a
    mask, and `p` unless that is a static integer.
    """

    floor: float
    p: int | None  # a static whole exponent, or None if it is the last operand

    @property
    def statistic(self) -> str:
        return "sum of powers"

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        return super().results(step, shapes) * 2

    def terms(self, x: Array, mask: Array, scale: Array, *p: Array) -> Array:
        """Returns each element's power. A masked element gives 0 and no derivative, whatever it
        holds.
        """
        x = jnp.where(x < self.floor, self.floor, x)
        # A mask of one entry need not be applied. Either all elements are present, or none is, and
        # the caller then discards the result.
        if mask.size == 1:
            return _powers(x, self.p or p[0], scale)
        x = jnp.where(mask, x, scale)
        return jnp.where(mask, _powers(x, self.p or p[0], scale), 0)

    def peak(self, run: Run, x: Array, mask: Array) -> Array:
        maxima, present = self.windows(Reduction.MAX), [mask] * (mask.size != 1)
        peak = maxima.pool(run, lax.stop_gradient(x), *present)
        return scaling.norm_scale(jnp.maximum(peak, self.floor))

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        """Differentiates the sum with the scale held constant. That is exact for the generalised
        mean, which does not depend on the scale.
        """
        x, mask, *p = primals

        # The backward pass takes the powers again, so that nothing but the input is saved.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def summed(varying: dict[int, Array], scale: Array) -> Array:
            x, mask, *p = (varying.get(at, array) for at, array in enumerate(primals))
            return self.terms(x, mask, scale, *p).sum(tuple(self.sizes), keepdims=True)

        # Unless `p` is a static integer, the peak is found by a pass of its own. The one-pass
        # kernel would recover the peak from its logarithm, with a rounding error that a large `p`
        # magnifies when the powers are taken again.
        scale, total = (
            run(step, self, *primals) if self.p else from_the_peak(run, self, x, mask, *p)
        )
        varying = {at: change for at, change in enumerate(changes) if change is not None}
        own = {at: primals[at] for at in varying}
        return [scale, total], [None, jax.jvp(lambda v: summed(v, scale), (own,), (varying,))[1]]


def from_the_peak(run: Run, problem: PowerSums, x: Array, mask: Array, *p: Array) -> Partial:
    scale = problem.peak(run, x, mask)
    return scale, problem.sum(run, problem.terms(x, mask, scale, *p))


def in_one_pass(problem: PowerSums, x: Array, mask: Array, *p: Array) -> Partial:
    axes, x = [x.ndim + at for at in problem.sizes], jnp.maximum(x, problem.floor)
    x, ones = jnp.where(mask, x, 0), jnp.broadcast_to(mask, x.shape).astype(x.dtype)
    if problem.p:
        peak, total = _by_products(x, ones, problem.p, axes)
    else:
        peak, total = _by_logarithms(x, ones, p[0], axes)
    return scaling.norm_scale(peak), total * jnp.where(peak < jnp.inf, 1, peak)
