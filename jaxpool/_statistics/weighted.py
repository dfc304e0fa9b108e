"""Groups in which an element of weight w counts w times, and so not at all for 0.

Scores multiply the weights by their softmax within each group. Sums are taken relative to a power
of two near each group's weights, so tiny weights lose no digits and huge ones do not overflow.
"""

import copy
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpool._core import dtypes, merging, scaling
from jaxpool._core.groups import Groups, Reduction, guarded
from jaxpool._core.merging import Merge, Totals
from jaxpool._statistics import logsumexp


def weighted(groups: Groups, weights: Array | None, scores: Array | None) -> "Weighted":
    """Returns `groups` with weights, scores or both, which must have the dtype that sums are taken
    in.
    """
    elements = groups.elements()
    weights = None if weights is None else elements.zeroed(scaling.flushed(weights))
    if groups.overlap:
        return _Overlapping(groups, weights, None if scores is None else elements.zeroed(scores))
    if scores is None:
        return Weighted(groups, weights)
    shares, mass = logsumexp.softmax(elements, scores)
    return (
        Weighted(groups, shares, mass)
        if weights is None
        else Weighted(groups, scaling.flushed(shares * weights))
    )


class Weighted(Groups):
    """Groups with a weight for each element.

    A `mass` is given only if the weights are a softmax. It is their sum: 1, or 0 in a group that
    has none.
    """

    def __init__(self, groups: Groups, weights: Array | None, mass: Array | None = None) -> None:
        self.groups, self.is_softmax = groups, mass is not None
        self.weights = jnp.ones(()) if weights is None else weights
        self._mass = mass

    def count(self) -> Array:
        if self._mass is None:
            self._mass = self.groups.elements().sum(self.weights)
        return self._mass

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        if reduction in (Reduction.MAX, Reduction.MIN):
            loser = dtypes.identity(x.dtype, reduction is Reduction.MAX)
            extreme = self.groups.max if reduction is Reduction.MAX else self.groups.min
            return extreme(jnp.where(self.is_counted, x, loser))
        if reduction is Reduction.SUM:
            return self._sum(x)
        _, (total,), mass, unit = self.merged(merging.VALUES, x)
        mean = total / scaling.nonzero(mass).astype(total.dtype)
        if reduction is Reduction.MEAN:
            return mean
        return mean * (jnp.sqrt(scaling.nonzero(mass)) * jnp.sqrt(unit)).astype(mean.dtype)

    @property
    def is_counted(self) -> Array:
        return self.weights != 0

    def _sum(self, x: Array) -> Array:
        return self.groups.weighted_sum(x, self.weights)

    def merged(self, merge: Merge, x: Array) -> Totals:
        frame, terms = self.framed(merge, x)
        if self.is_softmax:
            return Totals(frame, tuple(map(self._sum, terms)), self.count())
        shares, unit = scaling.as_shares(self.weights, self.count(), self.expand)
        sums = tuple(self.groups.weighted_sum(term, shares) for term in terms)
        return Totals(frame, sums, self.groups.elements().sum(shares), unit)

    def terms(self, merge: Merge, x: Array, reference: object) -> merging.Sums:
        return merge.terms_of(x, reference, self.weights)

    def zeroed(self, x: Array) -> Array:
        # `guarded` gets an integer copy of `weights != 0` in place of the weights. Given the
        # weights themselves, it would make the same comparison as the weighted sum does, and XLA
        # would store the result as an array in order to share it.
        return self.groups.zeroed(guarded(x, self.is_counted.astype(jnp.int32)))

    def expand(self, pooled: Array) -> Array:
        return self.groups.expand(pooled)

    def elements(self) -> Groups:
        same = copy.copy(self)
        same.groups = self.groups.elements()
        return same

    def values(self, x: Array) -> Array:
        return self.groups.values(x)


class _Overlapping(Weighted):
    """Weighted groups that overlap. An element's share of the weight differs from group to group,
    so the weights cannot be scaled once, and each stage scales them anew.
    """

    def __init__(self, groups: Groups, weights: Array | None, scores: Array | None) -> None:
        super().__init__(groups, weights)
        self.given = weights
        self.scores: Any = scores

    @property
    def is_counted(self) -> Array:
        return super().is_counted & (True if self.scores is None else self.scores != -jnp.inf)

    def _whole(self, merge: Merge, x: Array, weights: Array | None) -> merging.Partial:
        elements = merging.elements(merge, x, weights, self.scores)
        return self.groups.elements().in_stages(merge, elements)

    def count(self) -> Array:
        if self.scores is None:
            return super().count()
        _, _, mass, unit = self._scored(self._whole(merging.VALUES, self.scores, self.given))
        return mass * unit

    def _sum(self, x: Array) -> Array:
        if self.scores is None:
            return super()._sum(x)
        _, (total,), _, unit = self.merged(merging.VALUES, x)
        return total * jnp.asarray(unit, total.dtype)

    def merged(self, merge: Merge, x: Array) -> Totals:
        x = self.values(x)
        x = self.elements().zeroed(x.astype(dtypes.working(x.dtype)))
        whole = self._whole(merge, x, self.given)
        return merging.totals(whole) if self.scores is None else self._scored(whole)

    def _scored(self, whole: merging.Partial) -> Totals:
        """Returns the totals with the softmax's divisor applied. That divisor is the sum of the
        scores' exponentials over all the elements, whatever their weights.
        """
        every = whole if self.given is None else self._whole(merging.VALUES, self.scores, None)
        totals = merging.totals(whole)
        share = jnp.exp(whole.level - every.level) / scaling.nonzero(every.mass)
        return totals._replace(unit=totals.unit * share)
