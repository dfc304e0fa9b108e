"""Masks that ids cannot express: those of offsets, and those that differ between features."""

import copy

import jax.numpy as jnp
from jax import Array

from jaxpool._core import axiswise, dtypes
from jaxpool._core.groups import Groups, Reduction, only_where
from jaxpool._core.types import WithIndices
from jaxpool._kernels.rows.groups import RowGroups, divided
from jaxpool._primitives import steps


class MaskedGroups(Groups):
    """`groups` without the elements where `mask`, which has the values' rank, is false."""

    def __init__(self, groups: RowGroups, mask: Array) -> None:
        self.groups, self.mask = groups, mask

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        if reduction not in (Reduction.SUM, Reduction.MEAN, Reduction.SQRT):
            return self.select(reduction, x)[0]
        if dtypes.is_inexact(x.dtype) or reduction is not Reduction.SUM:
            weights = self.groups.zeroed(self.mask.astype(jnp.finfo(dtypes.working(x.dtype)).dtype))
            return divided(reduction, self.weighted_sum(x, weights), self)
        return self.groups.sum(jnp.where(self.mask, x, jnp.zeros((), x.dtype)))

    def weighted_sum(self, x: Array, weights: Array) -> Array:
        return self.groups.weighted_sum(x, weights)

    def max(self, x: Array) -> Array:
        return self.groups.max(jnp.where(self.mask, x, -jnp.inf))

    def select(self, reduction: Reduction, x: Array) -> WithIndices:
        x = x.astype(dtypes.carrier(x.dtype))
        problem = self.groups.grouping.problem(
            self.groups.rows, Reduction.MAX, x.dtype, self.groups.position
        )
        end = self._end(reduction is Reduction.LAST)
        winner = (
            jnp.zeros_like(axiswise.resize(x, problem.position, problem.groups), jnp.int32) + end
        )
        at_end = steps.pick(
            problem, self.groups.implementation, x, winner, self.groups.grouping.array
        )
        if reduction in (Reduction.FIRST, Reduction.LAST):
            return at_end, winner
        # A masked element can only have won a tie at the identity; the first present one should.
        identity = dtypes.identity(x.dtype, reduction is Reduction.MAX)
        best, found = self.groups.select(reduction, jnp.where(self.mask, x, identity))
        return jnp.where(best == identity, at_end, best), jnp.where(best == identity, winner, found)

    def _end(self, last: bool) -> Array:
        """Each group's first or last element, or -1."""
        groups = copy.copy(self.groups)
        groups.implementation = groups.implementation_for_integers
        at = axiswise.positions(groups.rows, groups.position, groups.ndim)
        best = groups.reduce(
            Reduction.MAX, jnp.where(self.mask, at + 1 if last else groups.rows - at, 0)
        )
        return jnp.where(best == 0, -1, best - 1 if last else groups.rows - best)

    def count(self) -> Array:
        return self.groups.sum(self.mask.astype(dtypes.canonical(float)))

    def expand(self, pooled: Array) -> Array:
        return self.groups.expand(pooled)

    def zeroed(self, x: Array) -> Array:
        return self.groups.zeroed(only_where(self.mask, x, 0))
