"""Powers and quotients that stay in range wherever their results do."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import jax2onnx


def is_zero(x: Array) -> Array:
    """Whether `x` is 0 or subnormal. A CPU reads subnormal numbers as 0 and a GPU does not, so
    counting them as 0 makes the two agree.
    """
    if not jnp.issubdtype(jnp.result_type(x), jnp.floating):
        return x == 0
    return jnp.abs(x) < jnp.finfo(x.dtype).tiny


def nonzero(x: Array) -> Array:
    """Replaces 0 by 1, to make a safe divisor. The caller must discard the quotient there."""
    return jnp.where(is_zero(x), 1, x)


@jax2onnx.exported_as(jax2onnx.power_of_two_below)
def _power_of_two_below(x: Array) -> Array:
    limits = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{limits.bits}"))
    return lax.bitcast_convert_type(bits >> limits.nmant << limits.nmant, x.dtype)


def binade(x: Array) -> Array:
    """The power of two at or below `|x|`, as a constant. It is 1 for 0, an infinity or NaN.

    Dividing by it is exact, and its reciprocal is a normal number too.
    """
    limits, x = jnp.finfo(x.dtype), jnp.abs(lax.stop_gradient(x))
    is_normal = (x >= limits.tiny) & (x <= limits.max)
    return _power_of_two_below(jnp.where(is_normal, jnp.minimum(x, 1 / limits.tiny), 1))


def _reciprocal_by_division(power: Array) -> Array:
    return 1 / power


@jax2onnx.exported_as(_reciprocal_by_division)
def reciprocal_of_binade(power: Array) -> Array:
    """Returns `1 / power` for a power of two from `binade`. It negates the exponent's bits, since a
    device's division need not be exact.
    """
    limits = jnp.finfo(power.dtype)
    bits = lax.bitcast_convert_type(power, jnp.dtype(f"int{limits.bits}"))
    return lax.bitcast_convert_type(((2 * limits.maxexp - 2) << limits.nmant) - bits, power.dtype)


def inverse_binade(x: Array) -> Array:
    """The power of two that brings `|x|` to between 1 and 2, as a constant."""
    return reciprocal_of_binade(binade(x))


def flushed(x: Array) -> Array:
    """`x` with 0 for subnormal numbers, as a CPU reads them and a GPU does not.

    The derivative is that of `x` itself.
    """
    fixed = lax.stop_gradient(x)
    return x - jnp.where(is_zero(fixed), fixed, 0)


def unit_of_weights(total: Array) -> Array:
    """Returns a power of two near a group's total weight, or a very large one if the total
    overflowed.
    """
    return binade(jnp.minimum(jnp.abs(total), jnp.finfo(total.dtype).max / 4))


def as_shares(
    weights: Array, total: Array, expand: Callable[[Array], Array] = lambda same: same
) -> tuple[Array, Array]:
    """Scales each group's weights by a power of two, so that they add up to less than 1. A weighted
    sum is then no larger than the mean, and so overflows only if the mean does.

    It returns the scaled weights, and the unit that they are now measured in. `expand` gives each
    element its group's value, if broadcasting does not.
    """
    # Dividing by this brings the total below 2, and the 0.5 does the rest.
    unit = unit_of_weights(total)
    return weights * expand(reciprocal_of_binade(unit)) * 0.5, 2 * unit


def unit_for_squares(size: Array) -> Array:
    """Returns a power of two to divide values of up to `size` by, so that their squares stay in
    range.

    It is as near to 1 as it can be, since it scales the cotangents too.
    """
    size, margin = binade(size), 2.0**30
    # The result is 1 if `size` is within a factor of `margin` of 1. Otherwise it is the power of
    # two that brings `size` just within that range. `size / margin` is written as a product, since
    # XLA would merge that division with the caller's division by the result, and the product of the
    # two divisors could overflow.
    return jnp.maximum(size * (1 / margin), jnp.minimum(size * margin, 1))


def quotient(numerator: Array, denominator: Array) -> Array:
    """A division whose derivative, which squares the denominator, does not overflow."""
    # Both sides are scaled by multiplying. If they were divided, XLA would merge the three
    # divisions and undo the scaling.
    scale = inverse_binade(denominator)
    return (numerator * scale) / (denominator * scale)


def fraction(part: Array, total: Array) -> Array:
    """Returns `part / total`. A huge `total` is scaled down first, since XLA may multiply by its
    reciprocal, which would be flushed to 0.
    """
    shrink = jnp.where(total > 2.0**64, 2.0**-8, 1.0).astype(total.dtype)
    return (part * shrink) / (total * shrink)


def power(base: Array, exponent: float) -> Array:
    """`base ** exponent`, with the value and every derivative 0 where `base` is 0."""
    safe = nonzero(base)
    raised = (
        jnp.sqrt(safe)
        if exponent == 0.5
        else safe ** (int(exponent) if exponent % 1 == 0 else exponent)
    )
    return jnp.where(is_zero(base), 0, raised)


def norm_scale(peak: Array) -> Array:
    """Returns what a group's magnitudes are divided by to keep their powers in range: its `peak`,
    or 1 if that is 0 or not finite.
    """
    return jnp.where((peak >= jnp.finfo(peak.dtype).tiny) & (peak < jnp.inf), peak, 1)
