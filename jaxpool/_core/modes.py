"""Statistics of groups, written once for sequences, whole axes and sharded axes."""

from typing import Protocol

import jax.numpy as jnp
from jax import Array, lax

MODES = ("mean", "sum", "sqrt", "logsumexp", "std")


class Groups(Protocol):
    """Elements in groups. Absent ones belong to none, and `total` and `peak` skip them."""

    def total(self, x: Array) -> Array: ...

    def peak(self, x: Array) -> Array: ...

    def count(self) -> Array:
        """Broadcasts against the pooled values."""

    def expand(self, pooled: Array) -> Array:
        """Each element's group's value."""

    def zeroed(self, x: Array) -> Array:
        """`x` with 0 for absent elements, whose NaN would otherwise reach a gradient."""


def _nonzero(x: Array) -> Array:
    return jnp.where(x == 0, 1, x)


def _shifted_exp(groups: Groups, x: Array, counted: Array | None = None) -> tuple[Array, Array]:
    """`exp(x - shift)` and `shift`, each group's peak."""
    candidates = x if counted is None else jnp.where(counted, x, -jnp.inf)
    peak = groups.peak(lax.stop_gradient(candidates))
    shift = jnp.where(jnp.isfinite(peak), peak, 0)
    exponent = groups.zeroed(x - groups.expand(shift))
    if counted is not None:
        # A weight of 0 must cancel its term, which it cannot do to an infinity.
        exponent = jnp.where(counted, exponent, jnp.minimum(exponent, 80))
    return jnp.exp(exponent), shift


def softmax(groups: Groups, logits: Array) -> Array:
    terms, _ = _shifted_exp(groups, logits)
    return groups.zeroed(terms / _nonzero(groups.expand(groups.total(terms))))


def statistic(
    mode: str, groups: Groups, x: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """The statistic of float `x`, and where it is defined. A weight of n counts n times."""
    x = groups.zeroed(x)
    if weights is not None:
        weights = groups.zeroed(weights)
        x = jnp.where((weights == 0) & ~jnp.isfinite(x), 0, x)

    def total(values: Array) -> Array:
        return groups.total(values if weights is None else values * weights)

    if mode == "sum":
        return total(x), groups.count() > 0
    mass = groups.count().astype(x.dtype) if weights is None else groups.total(weights)
    if mode == "logsumexp":
        terms, shift = _shifted_exp(groups, x, None if weights is None else weights != 0)
        summed = total(terms)
        return jnp.where(summed == 0, -jnp.inf, jnp.log(_nonzero(summed)) + shift), mass != 0
    if mode == "sqrt":
        return total(x) / jnp.sqrt(_nonzero(mass)), mass != 0
    mean = total(x) / _nonzero(mass)
    if mode == "mean":
        return mean, mass != 0
    variance = total(groups.zeroed(x - groups.expand(mean)) ** 2) / _nonzero(mass)
    return jnp.where(variance == 0, 0, jnp.sqrt(_nonzero(variance))), mass != 0
