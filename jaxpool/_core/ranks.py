"""Where a quantile lies among the ordered elements of a group, by exact arithmetic.

The quantile `q` of n elements lies at the rank `q * (n - 1)`. In float32 that product is wrong for
large groups, and 0.7 * 10 may fall on either side of 7, which would move the gradient to another
element. So `q` is read as the decimal that the caller wrote, and multiplied out in integers.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

# A quantile's rank is `q * (count - 1)`. It is computed exactly, with `q` written in digits of this
# base, since the product of two such digits fits int32.
_BASE = 10**4
_DIGITS = 4
# `q` is rounded to multiples of 1 / SCALE. The C++ for quantiles uses the same constant.
SCALE = _BASE**_DIGITS


class Ranks(NamedTuple):
    """The two ranks around a quantile, counted from 0. They are Python numbers if the groups' size
    is a Python int, and otherwise arrays.
    """

    lower: Any
    upper: Any  # `lower` again if the quantile is one of the elements, and else the next rank
    share: Any  # the upper element's weight in the interpolation, from 0 to 1


def scaled(q: float) -> int:
    """`q` in units of `1 / SCALE`."""
    return round(Fraction(repr(q)) * SCALE)


def of_quantile(q: float, count: Array | int, dtype: DTypeLike) -> Ranks:
    """Returns the ranks of the quantile `q` in groups of `count` elements, or 0 for an empty
    group.
    """
    if isinstance(count, int):
        whole, rest = divmod(scaled(q) * max(count - 1, 0), SCALE)
        return Ranks(whole, whole + (rest != 0), rest / SCALE)

    # This is the long multiplication of `count - 1` by `q`, from the last digit of `q` to its
    # first. `carry` ends as the product's whole part, and `share` as its fraction.
    high, low = jnp.divmod(jnp.maximum(count.astype(jnp.int32) - 1, 0), _BASE)
    carry, share = jnp.zeros_like(low), jnp.zeros_like(low, dtype)
    is_between = jnp.zeros_like(low, bool)
    for digit in _digits(scaled(q)):
        units = low * digit + carry % _BASE
        carry = high * digit + carry // _BASE + units // _BASE
        share = (share + (units % _BASE).astype(dtype)) * (1 / _BASE)
        is_between |= units % _BASE != 0
    return Ranks(carry, carry + is_between.astype(jnp.int32), share)


def _digits(number: int) -> list[int]:
    """Returns the digits of `number` in `_BASE`, lowest first, without the zeros at the low end.
    For a `q` of 1, the highest digit is the base itself.
    """
    digits = [number // _BASE**place % _BASE for place in range(_DIGITS - 1)]
    digits.append(number // _BASE ** (_DIGITS - 1))
    while digits and digits[0] == 0:
        del digits[0]
    return digits


def interpolated(lower: Array, upper: Array, share: Array | float) -> Array:
    """Interpolates between two neighbours. If they are equal the result is exactly that value, even
    an infinite one.
    """
    is_equal = lower == upper
    # Equal neighbours are replaced by 0 in the formula, although its result is not used for them.
    # An infinity times a share of 0 would be NaN, at which `checkify` raises.
    low, high = (jnp.where(is_equal, 0, value) for value in (lower, upper))
    return jnp.where(is_equal, lower, low * (1 - share) + high * share)
