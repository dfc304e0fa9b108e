"""What a mode may ask of its elements. Windows, whole axes, sequences and shards all answer it."""

import abc
import copy
import enum
import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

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


@functools.partial(jax.checkpoint, prevent_cse=False)
def only_where(present: Array, x: Array, fill: ArrayLike) -> Array:
    """`jnp.where`, but the backward pass keeps `present` as it is, and not broadcast."""
    return jnp.where(present, x, fill)


def guarded(x: Array, weights: Array) -> Array:
    """`x` with 0 for huge values and NaN of weight 0.

    A moderate value stays, as the derivative of its weight needs it. Its square is finite.
    """
    limits = jnp.finfo(dtypes.working(x.dtype))
    is_moderate = jnp.abs(x) < 2.0 ** (limits.maxexp // 2 - 1)
    # Not `is_moderate | (weights != 0)`, for which XLA stores that comparison and reads it too.
    return jnp.where(jnp.where(is_moderate, 1, weights) != 0, x, 0)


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

    def elements(self) -> "Groups":
        """The groups for arrays with a value for each element, where these take a table."""
        return self

    def values(self, x: Array) -> Array:
        """Each element's value, for `elements`."""
        return x

    def own_softmax(self, logits: Array) -> tuple[Array, Array] | None:
        """`formulas.softmax_and_mass`, where these groups have a faster one."""
        return None

    def weighted_sum(self, x: Array, weights: Array) -> Array:
        """In at least float32. Absent elements have the weight 0."""
        x = x.astype(dtypes.working(x.dtype))
        return self.sum(self.zeroed(guarded(x, weights)) * weights.astype(x.dtype))

    def sum(self, x: Array) -> Array:
        return self.reduce(Reduction.SUM, x)

    def mean(self, x: Array) -> Array:
        return self.reduce(Reduction.MEAN, x)

    def max(self, x: Array) -> Array:
        return self.reduce(Reduction.MAX, x)


class Weighted(Groups):
    """Groups in which an element of weight w counts w times, and so not at all for 0.

    `mass` says that the weights are a softmax: it is 1 for each group, or 0 where they all are.
    """

    def __init__(self, groups: Groups, weights: Array, mass: Array | None = None) -> None:
        self.groups, self.is_softmax = groups, mass is not None
        self.weights = weights if self.is_softmax else groups.elements().zeroed(weights)
        self.mass = groups.elements().sum(self.weights) if mass is None else mass

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        if reduction is Reduction.MAX:
            return self.groups.max(jnp.where(self.weights == 0, -jnp.inf, x))
        if reduction not in (Reduction.SUM, Reduction.MEAN, Reduction.SQRT):
            raise NotImplementedError(f"There is no weighted {reduction}")
        if reduction is Reduction.SUM or self.is_softmax:
            return self.groups.weighted_sum(x, self.weights)
        # Relative to their total, tiny weights lose no digits and have finite derivatives, and
        # the sum is no larger than the mean.
        unit = scaling.binade(self.mass)
        shares = self.weights * self.expand(1 / unit) * 0.5
        total = self.groups.weighted_sum(x, shares)
        mean = total / scaling.nonzero(self.mass / unit * 0.5).astype(total.dtype)
        if reduction is Reduction.MEAN:
            return mean
        return mean * jnp.sqrt(scaling.nonzero(self.mass)).astype(mean.dtype)

    def count(self) -> Array:
        return self.mass

    def zeroed(self, x: Array) -> Array:
        # With the weights themselves, XLA would store a mask to share it with the weighted sum.
        return self.groups.zeroed(guarded(x, (self.weights != 0).astype(jnp.int32)))

    def expand(self, pooled: Array) -> Array:
        return self.groups.expand(pooled)

    def elements(self) -> Groups:
        same = copy.copy(self)
        same.groups = self.groups.elements()
        return same

    def values(self, x: Array) -> Array:
        return self.groups.values(x)
