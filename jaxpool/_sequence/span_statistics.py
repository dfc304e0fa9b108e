"""The modes that take weights, for spans. Each stage merges the results of the one before it."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import dtypes, formulas, scaling
from jaxpool._core.compiling import Scalar
from jaxpool._core.groups import Groups, Reduction, guarded
from jaxpool._sequence import execute
from jaxpool._sequence.options import Elements, Options, Pooled
from jaxpool._sequence.spans import SpanGroups
from jaxpool._statistics import pooling

# For each stage, its elements' weights, or None for all 1.
Factors = Sequence[Array | None]


def _sum(stage: Groups, x: Array, factor: Array | None) -> Array:
    return stage.sum(x) if factor is None else stage.weighted_sum(x, factor)


def _totals(stages: Sequence[Groups], factors: Factors, x: Array) -> list[Array]:
    """Each stage's weighted sums."""
    found = [x]
    for stage, factor in zip(stages, factors, strict=True):
        found.append(_sum(stage, found[-1], factor))
    return found[1:]


def _masses(spans: SpanGroups, factors: Factors) -> list[Array]:
    if factors[0] is None:
        return spans.counts
    first = spans.stages[0].elements().sum(factors[0])
    return [first, *_totals(spans.stages[1:], factors[1:], first)]


def _exponentials(
    spans: SpanGroups, logits: Array, weights: Array | None
) -> tuple[list[Array], Array]:
    """Factors whose product is `weights * exp(logits - peak)`, and each span's peak."""
    factors: list[Array] = []
    ranked = logits if weights is None else jnp.where(weights == 0, -jnp.inf, logits)
    logits = spans.zeroed(logits)
    for stage in spans.elements().stages:
        if factors:
            logits = ranked = stage.values(ranked)
        groups = stage.elements()
        ranked = groups.max(lax.stop_gradient(ranked))
        exponents = groups.zeroed(
            logits - groups.expand(jnp.where(jnp.isfinite(ranked), ranked, 0))
        )
        # Elements of weight 0 can lie above the peak.
        factors.append(groups.zeroed(jnp.exp(jnp.minimum(exponents, 80))))
    factors[0] = spans.zeroed(factors[0] if weights is None else factors[0] * weights)
    return factors, ranked


class _Statistics:
    def __init__(self, spans: SpanGroups, x: Array, given: Elements, options: Options) -> None:
        self.spans, self.x, self.options = spans, x.astype(dtypes.working(x.dtype)), options
        real = jnp.finfo(self.x.dtype).dtype
        self.weights = None if given.weights is None else spans.zeroed(given.weights.astype(real))
        self.scores = None if given.scores is None else spans.zeroed(given.scores.astype(real))
        self.factors: list[Array | None] = [self.weights, None, None]
        self.norm, self.peak = jnp.ones((), real), jnp.zeros((), real)
        if self.scores is not None:
            terms, self.peak = _exponentials(spans, self.scores, None)
            self.norm = scaling.nonzero(_masses(spans, terms)[-1])
            self.factors = [
                terms[0] if self.weights is None else terms[0] * self.weights,
                *terms[1:],
            ]
        self.masses = [mass.astype(real) for mass in _masses(spans, self.factors)]

    @functools.cached_property
    def totals(self) -> list[Array]:
        return _totals(self.spans.stages, self.factors, self.x)

    def sum(self) -> Array:
        return self.totals[-1] / self.norm.astype(self.x.dtype)

    def mean(self) -> Array:
        mass = scaling.nonzero(self.masses[-1])
        scale = 1 / scaling.binade(mass)
        return self.totals[-1] * scale.astype(self.x.dtype) / (mass * scale).astype(self.x.dtype)

    def sqrt(self) -> Array:
        mass = scaling.nonzero(self.masses[-1] / self.norm)
        return self.mean() * jnp.sqrt(mass).astype(self.x.dtype)

    def _values(self) -> Array:
        x = self.spans.values(self.x)
        return self.spans.zeroed(x if self.factors[0] is None else guarded(x, self.factors[0]))

    def logsumexp(self) -> Array:
        logits = self._values() if self.scores is None else self._values() + self.scores
        terms, peak = _exponentials(self.spans, logits, self.weights)
        total = _masses(self.spans, terms)[-1]
        shift = jnp.where(jnp.isfinite(self.peak), self.peak, 0)
        logarithm = jnp.log(scaling.nonzero(total) / self.norm) + (peak - shift)
        return jnp.where(total == 0, -jnp.inf, logarithm)

    @functools.cached_property
    def _variance(self) -> Array:
        """From sums of differences and of their squares, moved from each centre to the next."""
        centres = [
            lax.stop_gradient(total / scaling.nonzero(mass))
            for total, mass in zip(self.totals, self.masses, strict=True)
        ]
        first, *later = self.spans.elements().stages
        off = self.spans.zeroed(self._values() - first.expand(centres[0]))
        sums, squares = (_sum(first, terms, self.factors[0]) for terms in (off, off**2))
        for at, stage in enumerate(later):
            groups = stage.elements()
            before = sums, squares, self.masses[at], centres[at]
            sums, squares, mass, centre = (groups.zeroed(stage.values(a)) for a in before)
            move = groups.zeroed(centre - groups.expand(centres[at + 1]))
            moved = sums + mass * move, squares + move * (2 * sums + mass * move)
            sums, squares = (_sum(groups, terms, self.factors[at + 1]) for terms in moved)
        mass = scaling.nonzero(self.masses[-1])
        variance = scaling.quotient(squares, mass) - scaling.quotient(sums, mass) ** 2
        variance = jnp.where(variance < 0, 0, variance)
        return formulas.corrected(variance, self.masses[-1], self.options.ddof)

    def var(self) -> Array:
        return self._variance + self.options.eps

    def std(self) -> Array:
        return scaling.power(self.var(), 0.5)


def pool(
    x: Array, bounds: tuple[Array, Array], given: Elements, empty: Scalar | None, options: Options,
    results: list[np.dtype],
) -> list[Pooled]:  # fmt: skip
    size = given.shape(x, bounds[0].ndim - 1)[bounds[0].ndim - 1]
    starts = bounds[0].clip(0, size)
    ends = jnp.maximum(bounds[1].clip(0, size), starts)
    spans = SpanGroups(x, starts, ends, given, options.implementation)
    statistics = functools.cache(lambda wide: _Statistics(spans, x.astype(wide), given, options))
    pooled: list[Pooled] = []
    for mode, dtype in zip(options.modes, results, strict=True):
        fill = pooling.or_default(mode, empty)
        wide = execute.operand(mode, x, dtype, given.is_weighted)
        is_reduction = isinstance(mode.method, Reduction)
        if not mode.takes_weights or (is_reduction and not given.is_weighted):
            pooled.append(pooling.pool(mode, spans, x.astype(wide), dtype, fill, options.indices))
            continue
        # Weights that cancel still have a sum.
        count = spans.count() if mode.method is Reduction.SUM else statistics(wide).masses[-1]
        ddof = options.ddof if mode.method in pooling.DEVIATIONS else 0
        values = getattr(statistics(wide), mode.name)()
        pooled.append(pooling.filled(values, count, dtype, fill, ddof))
    return pooled
