"""The product, which neither overflows nor underflows on the way to a result that fits.

A scatter or an all-reduce can only add, so there it goes through logarithms. Windows multiply their
taps, as mantissas and powers of two.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import scaling
from jaxpool._core.groups import Groups
from jaxpool._statistics.mode import Mode


class Factors(NamedTuple):
    """The number `mantissa * 2^exponent * endless`."""

    mantissa: Array
    exponent: Array
    endless: Array  # 1, an infinity or NaN; apart, so that it spoils no other window's gradient


NO_FACTORS = Factors(1, 0, 1)  # type: ignore[arg-type]


def _split(x: Array) -> tuple[Array, Array]:
    """A finite number's mantissa and exponent."""
    limits, unit = jnp.finfo(x.dtype), scaling.binade(x)
    bits = lax.bitcast_convert_type(unit, jnp.dtype(f"int{limits.bits}"))
    return x * (1 / unit), ((bits >> limits.nmant) - (limits.maxexp - 1)).astype(jnp.int32)


def factors(x: Array) -> Factors:
    is_finite = jnp.isfinite(x)
    return Factors(
        *_split(jnp.where(is_finite, x, 1)), jnp.where(is_finite, 1, lax.stop_gradient(x))
    )


def multiplied(parts: Sequence[Factors]) -> Factors:
    """Of up to 64 parts, whose mantissas' product then fits."""
    mantissas, exponents, endless = zip(*parts, strict=True)
    mantissa, carry = _split(functools.reduce(jnp.multiply, mantissas))
    exponent = functools.reduce(jnp.add, exponents, carry).clip(-(2**24), 2**24)
    return Factors(mantissa, exponent, functools.reduce(jnp.multiply, endless))


def value_of(product: Factors) -> Array:
    value, limits = product.mantissa, jnp.finfo(product.mantissa.dtype)
    exponent = product.exponent.clip(2 * limits.minexp, 2 * limits.maxexp - 2)
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        bits = (half + 1 - limits.minexp).astype(f"int{limits.bits}") << limits.nmant
        value *= lax.bitcast_convert_type(bits, value.dtype)
    return value * product.endless


def _of_normal_numbers(groups: Groups, x: Array) -> Array:
    """A sum of logarithms, in three parts, of which only the smallest is rounded."""
    mantissa, exponent = jnp.frexp(jnp.abs(x))
    logarithm = jnp.log2(2 * mantissa)
    coarse = jnp.round(16 * logarithm) / 16
    parts = (exponent - 1).astype(x.dtype), coarse, logarithm - coarse
    exponents, coarse, fine = (groups.sum(part) for part in parts)
    carry = jnp.round(coarse + fine)
    power = (exponents + carry).clip(-4096, 4096).astype(jnp.int32)
    size = jnp.ldexp(2.0 ** (coarse - carry + fine), power)
    fractions, negatives = (groups.sum(some.astype(x.dtype)) for some in (x % 1 != 0, x < 0))
    return jnp.where(fractions == 0, jnp.round(size), size) * (1 - 2 * (negatives % 2))


def _of_zeros(groups: Groups, zeros: Array, count: Array) -> Array:
    """Of each group's `count` zeros: a polynomial, so that its first two derivatives are right."""
    one = groups.sum(zeros)
    two = jnp.where(count == 2, (one**2 - groups.sum(zeros**2)) / 2, 0)
    return jnp.where(count == 0, 1, jnp.where(count == 1, one, two))


def _by_logarithms(groups: Groups, x: Array) -> Array:
    is_zero, is_finite = x == 0, jnp.isfinite(x)
    normal = jnp.where(is_zero | ~is_finite, 1, x)
    fixed = lax.stop_gradient(normal)
    # This factor is 1, and has the derivatives of the others' product.
    change = jnp.exp(groups.sum(jnp.log1p((normal - fixed) / fixed)))
    count = groups.sum(is_zero.astype(x.dtype))
    of_zeros = _of_zeros(groups, jnp.where(is_zero, x, 0), count)
    product = _of_normal_numbers(groups, fixed)
    # A zero beats finite factors whose product overflows, but not an infinity or NaN.
    product = jnp.where(count > 0, jnp.nan_to_num(product), product) * (change * of_zeros)
    endless = lax.stop_gradient(jnp.where(is_finite, 0, x))
    size, negatives = groups.sum(jnp.abs(endless)), groups.sum((endless < 0).astype(x.dtype))
    return product * jnp.where(size == 0, 1, size * (1 - 2 * (negatives % 2)))


PROD = Mode("prod", _by_logarithms, empty=1)
