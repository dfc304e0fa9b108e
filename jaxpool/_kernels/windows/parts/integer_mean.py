"""Exactly rounded means of integers, without a wider integer type to sum them in."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import dtypes


def exact_mean(
    total: Callable[[Array], Array], x: Array, divisor: Array, bound: int, dtype: np.dtype
) -> Array:
    """`total(x) / divisor`, rounded half to even and saturated to `dtype`.

    `total` is linear, and neither it nor `divisor` counts more than `bound` elements.
    """
    # `x` is summed in digits of `digit_bits` bits. The sum of `bound` such digits is below 2^30,
    # and so is a remainder that is shifted up by one digit. So the two together fit int32.
    bits, digit_bits = 8 * x.dtype.itemsize, 30 - bound.bit_length()
    divisor = divisor.astype(jnp.int32)
    if bits <= digit_bits:
        totals = total(x)
        return dtypes.cast(dtypes.round_quotient(*jnp.divmod(totals, divisor), divisor), dtype)

    # This is long division, from the highest digit of `x` to the lowest. `estimate` is the same
    # quotient in floats, which cannot wrap round.
    x = x.astype(dtypes.accumulator(x.dtype))
    real = jnp.float64 if bits == 64 else jnp.float32
    quotient, remainder, estimate = (jnp.zeros((), kind) for kind in (dtype, jnp.int32, real))
    shifts = range(0, bits, digit_bits)[::-1]
    for shift in shifts:
        digits = x >> shift if shift == shifts[0] else (x >> shift) & ((1 << digit_bits) - 1)
        partial = (remainder << digit_bits) + total(digits.astype(jnp.int32))
        digit, remainder = jnp.divmod(partial, divisor)
        quotient = (quotient << digit_bits) + digit.astype(dtype)
        estimate = estimate * 2.0**digit_bits + digit.astype(real)
    mean = dtypes.round_quotient(quotient, remainder, divisor)
    # If `dtype` cannot hold the quotient, it has wrapped round. That shows in its being far from
    # the estimate in floats, and it is then saturated.
    wrapped = jnp.abs(mean.astype(real) - estimate) > 2.0 ** (8 * dtype.itemsize - 1)
    limits = jnp.iinfo(dtype)
    return jnp.where(
        wrapped, jnp.where(estimate > 0, dtype.type(limits.max), dtype.type(limits.min)), mean
    )
