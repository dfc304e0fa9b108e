"""Arrays that look random, made on the device for shapes that may be symbolic."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Names = tuple[str, ...]


def scrambled(bits: Array) -> Array:
    """A hash of uint32 numbers, in which every bit of the input moves every bit of the result."""
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ bits >> 16) * np.uint32(factor)
    return bits ^ bits >> 16


def noise(shape: tuple[int, ...], seed: int) -> Array:
    """Uniform in [0, 1). A hash of each position compiles many times faster than `jax.random`."""
    positions = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    bits = scrambled(positions + np.uint32((seed + 1) * 0x9E3779B1 % 2**32))
    return (bits >> 8).astype(jnp.float32) / 2**24


def below(limit: Any, shape: tuple[int, ...], seed: int, skew: int = 1) -> Array:
    """Whole numbers from 0 to below `limit`. A skew above 1 makes the low ones far more common."""
    drawn = noise(shape, seed) ** skew * jnp.asarray(limit).astype(jnp.float32)
    return drawn.astype(jnp.int32)


def per_element(given: Names, shape: tuple[int, ...]) -> dict[str, Array]:
    """A "mask" and "weights" of this shape, if they are among the names in `given`."""
    made = {"mask": noise(shape, 2) < 0.6, "weights": noise(shape, 3) + 0.25}
    return {name: array for name, array in made.items() if name in given}


def wide(x: Array) -> Array:
    """Casts to float32, which the plain ways add in too. A running total of ones in bfloat16 stops
    growing at 256.
    """
    return x.astype(jnp.float32)
