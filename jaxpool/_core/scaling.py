"""Powers and quotients that stay in range wherever their results do."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import compat


def nonzero(x: Array) -> Array:
    """A safe divisor, where the quotient by 0 is not used."""
    return jnp.where(x == 0, 1, x)


def binade(x: Array) -> Array:
    """The power of two at or below `|x|`, as a constant. It is 1 for 0, an infinity or NaN.

    Dividing by it is exact, and its reciprocal is a normal number too.
    """
    limits, x = jnp.finfo(x.dtype), jnp.abs(lax.stop_gradient(x))
    x = jnp.where((x >= limits.tiny) & (x <= limits.max), jnp.minimum(x, 1 / limits.tiny), 1)
    if compat.exporting_to_onnx():  # which has no bit casts before opset 26
        return 2.0 ** jnp.floor(jnp.log(x) / math.log(2))
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{limits.bits}"))
    return lax.bitcast_convert_type(bits >> limits.nmant << limits.nmant, x.dtype)


def quotient(numerator: Array, denominator: Array) -> Array:
    """A division whose derivative, which squares the denominator, does not overflow."""
    # As divisions, XLA would merge the three.
    scale = 1 / binade(denominator)
    return (numerator * scale) / (denominator * scale)


def fraction(part: Array, total: Array) -> Array:
    """`part / total`. XLA may multiply by a reciprocal, which for a huge `total` flushes to 0."""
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
    return jnp.where(base == 0, 0, raised)


def norm_scale(peak: Array) -> Array:
    """What magnitudes are divided by, to keep their powers in range. It does not change a norm."""
    return jnp.where((peak > 0) & (peak < jnp.inf), peak, 1)


def norm_slope(x: Array, norm: Array, p: float) -> Array:
    """The derivative of an Lp norm for its element `x`."""
    ratio = fraction(jnp.where(x == 0, 1, jnp.abs(x)), nonzero(norm))
    return jnp.where(x == 0, 0, jnp.sign(x) * ratio ** (int(p) - 1 if p % 1 == 0 else p - 1))
