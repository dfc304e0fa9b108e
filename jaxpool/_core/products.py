"""Products that neither overflow nor underflow on the way to a result that fits.

A running product can leave the range of floats and never come back, as 1e30 * 1e30 * 1e-30 does. So
each number is split into a mantissa near 1 and a power of two. A few mantissas at a time are
multiplied, their exponents are added as integers, and the product is split again. No logarithm is
taken, so whole numbers multiply exactly on every device.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, scaling
from jaxpool._core.sizes import ceil_div, is_symbolic

# The most numbers that are multiplied at once. Each mantissa is below 4, so their product fits
# float32. Each exponent is clamped to `_MOST_EXPONENT`, so their sum fits int32.
MOST_FACTORS = 32
_MOST_EXPONENT = 2**24
# Each round of multiplying leaves one number for every `MOST_FACTORS`. This many rounds are enough
# for 2^31 factors, which is the most that a symbolic size can stand for.
_MOST_LEVELS = 7


class Scaled(NamedTuple):
    """The number `mantissa * 2^exponent`. For 0, an infinity or NaN, the mantissa is that value
    itself.
    """

    mantissa: Array
    exponent: Array


def split(x: Array, exponent: Array | int = 0) -> Scaled:
    """Returns `x * 2^exponent` as a `Scaled`, whose mantissa is below 4 in magnitude."""
    limits, unit = jnp.finfo(x.dtype), scaling.binade(x)
    bits = lax.bitcast_convert_type(unit, jnp.dtype(f"int{limits.bits}"))
    own = ((bits >> limits.nmant) - (limits.maxexp - 1)).astype(jnp.int32)
    mantissa = scaling.flushed(x) * scaling.reciprocal_of_binade(unit)
    return Scaled(mantissa, (own + exponent).clip(-_MOST_EXPONENT, _MOST_EXPONENT))


def value_of(number: Scaled) -> Array:
    """Returns the float that `number` stands for."""
    value, limits = number.mantissa, jnp.finfo(number.mantissa.dtype)
    exponent = number.exponent.clip(2 * limits.minexp, 2 * limits.maxexp - 2)
    # `2^exponent` may be out of the float's range although `mantissa * 2^exponent` is not. So the
    # value is multiplied by two powers of two, each with half of the exponent.
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        bits = (half + 1 - limits.minexp).astype(f"int{limits.bits}") << limits.nmant
        value *= lax.bitcast_convert_type(bits, value.dtype)
    return value


def levels(factors: int) -> int:
    """Returns how many rounds it takes to multiply `factors` numbers in blocks of `MOST_FACTORS`.
    It allows for a group that starts in the middle of a block.
    """
    if is_symbolic(factors):
        return _MOST_LEVELS
    return 1 if factors <= MOST_FACTORS else 1 + levels(ceil_div(factors, MOST_FACTORS) + 1)


def over_axes(factors: Scaled, positions: Sequence[int]) -> Scaled:
    """The product of whole axes, which are counted from the end and kept at size 1."""
    ndim, last = factors.mantissa.ndim, range(-len(positions), 0)
    arrays = (jnp.moveaxis(a, positions, last) for a in jnp.broadcast_arrays(*factors))
    mantissa, exponent = (lax.collapse(a, ndim - len(positions)) for a in arrays)

    def in_blocks(x: Array, fill: int) -> Array:
        count = ceil_div(x.shape[-1], MOST_FACTORS)
        padded = axiswise.pad(x, -1, 0, count * MOST_FACTORS - x.shape[-1], fill)
        return padded.reshape(*x.shape[:-1], count, MOST_FACTORS)

    for _ in range(levels(math.prod(factors.mantissa.shape[at] for at in positions)) - 1):
        sums = in_blocks(exponent, 0).sum(-1, jnp.int32)
        mantissa, exponent = split(in_blocks(mantissa, 1).prod(-1), sums)
    product = split(mantissa.prod(-1), exponent.sum(-1, jnp.int32))
    return Scaled(*(jnp.expand_dims(array, positions) for array in product))
