"""Statistics whose partial results merge, so that overlapping windows can share them.

No merge subtracts one element's part from a total, so a NaN or a huge value spoils only the windows
that hold it. All are plain JAX.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import scaling
from jaxpool._kernels.common import fences

State: TypeAlias = tuple[Array, ...]


@dataclasses.dataclass(frozen=True)
class Merge:
    nothing: tuple[float, ...]  # the state of no element
    combine: Callable[[Sequence[State]], State]
    first: "Merge | None" = None  # makes a state from elements, if they are not states themselves


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def _with_slopes(
    nothing: float, join: Callable[[Sequence[Array]], Array], slope: Callable[[Array, Array], Array]
) -> Merge:
    """A merge of single numbers. JAX's own derivative would store a term for each of them."""
    joined = jax.custom_jvp(join)

    @joined.defjvp
    def _(primals: tuple[Sequence[Array]], tangents: tuple[Sequence[Array]]) -> tuple[Array, Array]:
        result, pairs = joined(*primals), zip(primals[0], tangents[0], strict=True)
        stored = fences.on_any_platform(lambda same: same, result)
        return result, _sum(change * slope(value, stored) for value, change in pairs)

    return Merge((nothing,), lambda parts: (joined([value for (value,) in parts]),))


def _logsumexp(values: Sequence[Array]) -> Array:
    peak = functools.reduce(jnp.maximum, values)
    shift = jnp.where(jnp.isfinite(peak), peak, 0)
    return jnp.log(_sum(jnp.exp(value - shift) for value in values)) + shift


def _softmax(value: Array, total: Array) -> Array:
    return jnp.exp(value - jnp.where(total == -jnp.inf, 0, total))


LOGSUMEXP = _with_slopes(-float("inf"), _logsumexp, _softmax)


def norm_of(p: float, magnitudes: Sequence[Array]) -> Array:
    """Powers are taken relative to the peak, which keeps them in range."""
    peak = functools.reduce(jnp.maximum, magnitudes)
    if p == 2:  # a power of two will do, and spares each tap a division
        scale = scaling.binade(peak)
        total = _sum((size * (1 / scale)) ** 2 for size in magnitudes)
    else:
        scale = scaling.norm_scale(peak)
        total = _sum(scaling.power(scaling.fraction(size, scale), p) for size in magnitudes)
    return jnp.where(peak < jnp.inf, scale * scaling.power(total, 1 / p), peak)


def norm(p: float) -> Merge:
    """Of magnitudes."""
    return _with_slopes(
        0, functools.partial(norm_of, p), functools.partial(scaling.norm_slope, p=p)
    )


def _factors(x: Array) -> State:
    """`x` as a mantissa and a power of two, whose products cannot overflow on the way."""
    limits = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{limits.bits}"))
    field = (bits >> limits.nmant) & (2 * limits.maxexp - 1)
    is_normal = (field != 0) & (field != 2 * limits.maxexp - 1)
    exponent = jnp.where(is_normal, field - (limits.maxexp - 1), 0)
    mantissa = lax.bitcast_convert_type(bits - (exponent << limits.nmant), x.dtype)
    return mantissa, exponent.astype(jnp.int32)


def product_of(state: State) -> Array:
    mantissa, exponent = state
    limits = jnp.finfo(mantissa.dtype)
    exponent = exponent.clip(2 * limits.minexp, 2 * limits.maxexp - 2)
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        bits = (half + 1 - limits.minexp).astype(f"int{limits.bits}") << limits.nmant
        mantissa *= lax.bitcast_convert_type(bits, mantissa.dtype)
    return mantissa


def _product(parts: Sequence[State]) -> State:
    mantissa, carry = _factors(functools.reduce(jnp.multiply, (part[0] for part in parts)))
    return mantissa, (carry + _sum(part[1] for part in parts)).clip(-(2**24), 2**24)


PRODUCT = Merge((1, 0), _product, Merge((1,), lambda xs: _product([_factors(*x) for x in xs])))


def _unit(pivot: Array) -> Array:
    """What values up to `pivot` are divided by, just far enough for their squares to fit."""
    size = jnp.abs(pivot)
    far = 2.0 ** (jnp.finfo(pivot.dtype).maxexp * 9 // 32)
    is_tiny = (size < 1 / far) & (size > 0)
    return jnp.where(size > far, far**2, jnp.where(is_tiny, far**-2, 1)).astype(pivot.dtype)


def _largest(values: Sequence[Array]) -> Array:
    """In size."""
    high, low = (functools.reduce(better, values) for better in (jnp.maximum, jnp.minimum))
    return jnp.where(high >= -low, high, low)


def _about_their_mean(weights: Sequence[Array], offsets: Sequence[Array]) -> State:
    """The total weight, and the offsets' mean and variance."""
    mass = _sum(weights)
    shares = [weight / scaling.nonzero(mass) for weight in weights]
    mean = _sum(share * offset for share, offset in zip(shares, offsets, strict=True))
    squares = (
        s * (offset - mean) * (offset - mean) for s, offset in zip(shares, offsets, strict=True)
    )
    return mass, mean, _sum(squares)


def _moments_of_elements(elements: Sequence[State]) -> State:
    values, weights = zip(*elements, strict=True)
    pivot = _largest([lax.stop_gradient(jnp.where(w == 0, 0, x)) for x, w in elements])
    scale = 1 / _unit(pivot)
    # Only an element of weight 0 can reach the limit.
    limit = float(jnp.finfo(pivot.dtype).max) ** 0.5
    offsets = [(x * scale - pivot * scale).clip(-limit, limit) for x in values]
    mass, mean, variance = _about_their_mean(weights, offsets)
    return mass, pivot, mean, variance


def _moments(parts: Sequence[State]) -> State:
    weights, pivots, means, variances = zip(*parts, strict=True)
    pivot = _largest(pivots)
    scale = 1 / _unit(pivot)
    ratios = [_unit(own) * scale for own in pivots]
    offsets = [
        (own * scale - pivot * scale) + mean * ratio
        for own, mean, ratio in zip(pivots, means, ratios, strict=True)
    ]
    mass, mean, between = _about_their_mean(weights, offsets)
    within = _sum(w * (v * r * r) for w, v, r in zip(weights, variances, ratios, strict=True))
    return mass, pivot, mean, between + within / scaling.nonzero(mass)


# An element is a value and its weight. A state is the total weight; a pivot; and the mean less the
# pivot and the variance, both in the pivot's unit. The pivot is the element of greatest size:
# differences from it are exact where elements lie close together, as a rounded mean's would not be.
MOMENTS = Merge((0, 0, 0, 0), _moments, Merge((0, 0), _moments_of_elements))


def variance_of(state: State, root: bool) -> Array:
    _, pivot, _, variance = state
    unit = _unit(pivot)
    return unit * scaling.power(variance, 0.5) if root else unit * (unit * variance)
