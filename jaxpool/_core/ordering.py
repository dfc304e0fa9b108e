"""Maps floats to integers that sort in the same order, and back.

This serves operations that drop NaN or are slow on floats, such as `pmax` or a GPU's atomic max.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


def _flipped(bits: Array) -> Array:
    """Flips the bits of negative floats, which otherwise sort in reverse. It is its own inverse."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def keys(x: Array) -> Array:
    """Returns integers that sort as `x` does. NaN gets the greatest, and no float gets the
    least.
    """
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return jnp.where(x != x, jnp.iinfo(bits.dtype).max, _flipped(bits))


def floats(found: Array, dtype: DTypeLike) -> Array:
    """The floats whose `keys` were `found`."""
    return lax.bitcast_convert_type(_flipped(found), dtype)
