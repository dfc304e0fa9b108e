"""Floats as integers that compare as the floats do, for operations that mishandle NaN or floats."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


def _flipped(bits: Array) -> Array:
    """A negative float's bits grow as it falls. This is its own inverse."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def keys(x: Array) -> Array:
    """NaN gets the greatest integer, and no float gets the least."""
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return jnp.where(x != x, jnp.iinfo(bits.dtype).max, _flipped(bits))


def floats(found: Array, dtype: DTypeLike) -> Array:
    """The floats whose `keys` were `found`."""
    return lax.bitcast_convert_type(_flipped(found), dtype)
