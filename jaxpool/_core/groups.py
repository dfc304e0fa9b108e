"""What a mode may ask of its elements. Windows, whole axes, sequences and shards all answer it."""

import abc
import enum

import jax.numpy as jnp
from jax import Array

from jaxpool._core import dtypes, scaling


class Reduction(enum.StrEnum):
    """What a kernel can compute over a group."""

    MAX = "max"
    MIN = "min"
    SUM = "sum"
    MEAN = "mean"
    SQRT = "sqrt"  # the sum, over the root of the count
    FIRST = "first"
    LAST = "last"
    LP = "lp"
    VAR = "var"
    STD = "std"
    MEDIAN = "median"
    DRAWN = "drawn"  # the caller chooses the winners


class Groups(abc.ABC):
    """Elements in groups. Absent elements belong to none, and every reduction skips them."""

    @abc.abstractmethod
    def reduce(self, reduction: Reduction, x: Array) -> Array:
        """One value for each group."""

    @abc.abstractmethod
    def count(self) -> Array:
        """The size of each group. It broadcasts against the pooled values."""

    @abc.abstractmethod
    def zeroed(self, x: Array) -> Array:
        """`x` with 0 for absent elements, whose NaN would otherwise reach a gradient."""

    def select(self, reduction: Reduction, x: Array) -> tuple[Array, Array]:
        """Each group's chosen element, and its index."""
        raise NotImplementedError(f"{type(self).__name__} gives no indices")

    def expand(self, pooled: Array) -> Array:
        """Each element's group's value. Groups that overlap have none."""
        raise NotImplementedError(f"{type(self).__name__} may overlap")

    def may_be_empty(self) -> bool:
        return True

    def sum(self, x: Array) -> Array:
        return self.reduce(Reduction.SUM, x)

    def mean(self, x: Array) -> Array:
        return self.reduce(Reduction.MEAN, x)

    def max(self, x: Array) -> Array:
        return self.reduce(Reduction.MAX, x)


class Weighted(Groups):
    """Groups in which an element of weight w counts w times, and so not at all for 0."""

    def __init__(self, groups: Groups, weights: Array) -> None:
        self.groups, self.weights = groups, groups.zeroed(weights)
        self.mass = groups.sum(self.weights)

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        if reduction is Reduction.MAX:
            return self.groups.max(jnp.where(self.weights == 0, -jnp.inf, x))
        if reduction is Reduction.SUM:
            return self._weighted_sum(x, self.weights)
        # Relative to their total, tiny weights lose no digits and have finite derivatives.
        unit = scaling.binade(self.mass)
        total = self._weighted_sum(x, self.weights / scaling.nonzero(self.expand(unit)))
        mean = total / scaling.nonzero(self.mass / unit).astype(x.dtype)
        if reduction is Reduction.MEAN:
            return mean
        if reduction is Reduction.SQRT:
            return mean * jnp.sqrt(scaling.nonzero(self.mass)).astype(x.dtype)
        raise NotImplementedError(f"There is no weighted {reduction}")

    def _weighted_sum(self, x: Array, weights: Array) -> Array:
        return self.groups.sum(self.zeroed(x) * weights.astype(x.dtype))

    def count(self) -> Array:
        return self.mass

    def zeroed(self, x: Array) -> Array:
        # A moderate value stays, as the derivative of its weight needs it. Its square is finite.
        moderate = jnp.abs(x) < float(jnp.finfo(dtypes.working(x.dtype)).max) ** 0.5 / 2
        return self.groups.zeroed(jnp.where((self.weights != 0) | moderate, x, 0))

    def expand(self, pooled: Array) -> Array:
        return self.groups.expand(pooled)
