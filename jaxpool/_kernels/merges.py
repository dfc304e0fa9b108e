"""Statistics whose partial results merge, so that overlapping windows can share them.

No merge subtracts one element's part from a total, so a NaN or a huge value spoils only the windows
that hold it. All are plain JAX, and have every derivative.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import scaling

State: TypeAlias = tuple[Array, ...]


@dataclasses.dataclass(frozen=True)
class Merge:
    nothing: tuple[float, ...]  # the state of no element
    combine: Callable[[Sequence[State]], State]


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def _peak(values: Iterable[Array]) -> Array:
    return functools.reduce(jnp.maximum, map(lax.stop_gradient, values))


def _logsumexp(parts: Sequence[State]) -> State:
    peak = _peak(value for (value,) in parts)
    shift = jnp.where(jnp.isfinite(peak), peak, 0)
    total = _sum(jnp.exp(value - shift) for (value,) in parts)
    return (jnp.where(total == 0, -jnp.inf, jnp.log(scaling.nonzero(total)) + shift),)


LOGSUMEXP = Merge((-float("inf"),), _logsumexp)


def norm(p: float) -> Merge:
    """Of magnitudes. Powers are taken relative to the peak, which keeps them in range."""

    def combine(parts: Sequence[State]) -> State:
        peak = _peak(value for (value,) in parts)
        scale = scaling.norm_scale(peak)
        total = _sum(scaling.power(scaling.fraction(value, scale), p) for (value,) in parts)
        return (jnp.where(peak < jnp.inf, scale * scaling.power(total, 1 / p), peak),)

    return Merge((0,), combine)


def factors(x: Array) -> State:
    """`x` as a mantissa and a power of two, whose products cannot overflow on the way."""
    unit, limits = scaling.binade(x), jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(unit, jnp.dtype(f"int{limits.bits}"))
    return x * (1 / unit), (bits >> limits.nmant).astype(jnp.int32) + limits.minexp - 1


def product_of(state: State) -> Array:
    mantissa, exponent = state
    limits = jnp.finfo(mantissa.dtype)
    exponent = exponent.clip(2 * limits.minexp, 2 * limits.maxexp - 2)
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        bits = (half + 1 - limits.minexp).astype(f"int{limits.bits}") << limits.nmant
        mantissa *= lax.bitcast_convert_type(bits, mantissa.dtype)
    return mantissa


def _product(parts: Sequence[State]) -> State:
    mantissa, carry = factors(functools.reduce(jnp.multiply, (part[0] for part in parts)))
    return mantissa, (carry + _sum(part[1] for part in parts)).clip(-(2**24), 2**24)


PRODUCT = Merge((1, 0), _product)


def _unit(pivot: Array) -> Array:
    """What values up to `pivot` are divided by, just far enough for their squares to fit."""
    size = jnp.abs(pivot)
    far = 2.0 ** (jnp.finfo(pivot.dtype).maxexp * 9 // 32)
    is_tiny = (size < 1 / far) & (size > 0)
    return jnp.where(size > far, far**2, jnp.where(is_tiny, far**-2, 1)).astype(pivot.dtype)


def moments(x: Array, weights: Array) -> State:
    """The weight; a pivot; the mean less the pivot, and the variance, both in the pivot's unit.

    The pivot is the element of greatest size. Differences from it are exact where elements lie
    close together, which a rounded mean's would not be.
    """
    pivot = lax.stop_gradient(jnp.where(weights == 0, 0, x))
    return weights, pivot, (x - pivot) / _unit(pivot), jnp.zeros_like(x)


def _moments(parts: Sequence[State]) -> State:
    weights, pivots, offsets, variances = zip(*parts, strict=True)
    mass = _sum(weights)
    pivot = functools.reduce(lambda a, b: jnp.where(jnp.abs(b) > jnp.abs(a), b, a), pivots)
    scale, inverse = 1 / _unit(pivot), 1 / scaling.nonzero(mass)
    ratios = [_unit(own) * scale for own in pivots]
    shares = [weight * inverse for weight in weights]
    # Only an element of weight 0 can reach this, and its square must stay finite.
    limit = float(jnp.finfo(pivot.dtype).max) ** 0.5 / 4
    means = [
        ((own * scale - pivot * scale) + offset * ratio).clip(-limit, limit)
        for own, offset, ratio in zip(pivots, offsets, ratios, strict=True)
    ]
    mean = _sum(share * own for share, own in zip(shares, means, strict=True))
    variance = _sum(
        share * (variance * ratio * ratio + (own - mean) ** 2)
        for share, own, variance, ratio in zip(shares, means, variances, ratios, strict=True)
    )
    return mass, pivot, mean, variance


MOMENTS = Merge((0, 0, 0, 0), _moments)


def variance_of(state: State, root: bool) -> Array:
    _, pivot, _, variance = state
    unit = _unit(pivot)
    return unit * scaling.power(variance, 0.5) if root else unit * (unit * variance)
