"""Divisions whose results decide an index, a count or a rounding, and so must not vary by device.

A GPU divides float32 by multiplying with an approximate reciprocal, and a TPU's reciprocal may be
198 units in the last place off. Then `ceil(21 / 7)` is 4, and a box's last bin reads outside the
box. Integer division is exact everywhere, so `exactly` does long division on the significands.
`to_nearest` is for large arrays, where that would be slow: it corrects a guess by its remainder.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

# The number of bits in a float32's fraction, and the greatest exponent field of a finite one.
_FRACTION_BITS, _GREATEST_EXPONENT = 23, 254
# The long division's remainder has 24 bits, so int32 has room to shift it up by 7. Each round
# therefore gives a digit of 7 bits. Four digits hold the quotient's 24 bits, and enough further
# ones to round correctly.
_DIGIT_BITS, _DIGITS = 7, 4


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(jnp.abs(x), jnp.int32)


def _significand_and_exponent(x: Array) -> tuple[Array, Array]:
    leading_one = 1 << _FRACTION_BITS
    return _bits(x) & (leading_one - 1) | leading_one, _bits(x) >> _FRACTION_BITS


def _long_division(numerator: Array, denominator: Array) -> Array:
    """Divides float32 numbers exactly, by integer long division of their significands.

    The digits are converted to a float, which rounds them, and the difference of the exponents is
    then added to that float's bits. Infinities, NaN and overflow are left to the device's own
    division.
    """
    remainder, above = _significand_and_exponent(numerator)
    divisor, below = _significand_and_exponent(denominator)
    digits = jnp.zeros_like(remainder)
    for _ in range(_DIGITS):
        remainder <<= _DIGIT_BITS
        digit = lax.div(remainder, divisor)
        digits, remainder = (digits << _DIGIT_BITS) + digit, remainder - digit * divisor
    # The lowest bit of `digits` is set if a remainder is left. Otherwise a quotient just above the
    # midpoint of two floats could look like the midpoint itself, and be rounded down.
    rounded = _bits((digits | jnp.minimum(remainder, 1)).astype(jnp.float32))
    shift = above - below - _DIGITS * _DIGIT_BITS
    exponent = (rounded >> _FRACTION_BITS) + shift
    size = lax.bitcast_convert_type(rounded + (shift << _FRACTION_BITS), jnp.float32)
    quotient = jnp.where((above == 0) | (exponent <= 0), 0, size) * jnp.sign(numerator)
    is_in_range = (below > 0) & (jnp.maximum(above, below) <= _GREATEST_EXPONENT)
    return jnp.where(
        is_in_range & (exponent <= _GREATEST_EXPONENT), quotient, numerator / denominator
    )


@jax.custom_jvp
def _exactly(numerator: Array, denominator: Array) -> Array:
    if numerator.dtype == jnp.float64:
        # Devices that have float64 round its division correctly. The barrier stops XLA from
        # replacing the division by a constant with a product by its reciprocal.
        return numerator / lax.optimization_barrier(denominator)
    # Without the barrier, XLA may fuse the long division into the code that uses the quotient, and
    # repeat it for every use.
    return lax.optimization_barrier(_long_division(numerator, denominator))


@_exactly.defjvp
def _slope(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _exactly(*primals), jax.jvp(jnp.divide, primals, tangents)[1]


def exactly(numerator: Array, denominator: Array | int) -> Array:
    """The correctly rounded quotient of float32 or float64 by a positive number.

    In float32, a numerator or a quotient that is subnormal gives 0, as it does on a CPU.
    """
    return _exactly(*jnp.broadcast_arrays(numerator, jnp.asarray(denominator, numerator.dtype)))


def to_nearest(numerator: Array, denominator: Array) -> Array:
    """The whole number nearest to the quotient by a positive number, with halves going to even.

    It is exact wherever the float type holds that number's product with `denominator`.
    """
    guess = jnp.round(numerator / denominator)
    # The first guess for a large quotient may be off by several. This correction by the remainder
    # leaves it off by at most one.
    near = guess + jnp.round((numerator - guess * denominator) / denominator)
    # Twice the remainder is compared with the denominator, to tell whether the quotient is more
    # than a half away from `near`. At exactly a half, only an odd `near` moves.
    excess = 2 * (numerator - near * denominator)
    is_odd = near != 2 * jnp.floor(near * 0.5)
    moves = jnp.where(is_odd, jnp.abs(excess) >= denominator, jnp.abs(excess) > denominator)
    return jnp.where(jnp.isfinite(near), near + jnp.where(moves, jnp.sign(excess), 0), guess)
