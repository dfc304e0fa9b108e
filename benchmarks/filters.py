"""Filters as one would write them in plain JAX."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def padded(x: Array, boundary: str) -> Array:
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), boundary)


def blur(x: Array) -> Array:
    channels, taps = x.shape[-1], np.outer([1, 2, 1], [1, 2, 1]) / 16
    kernel = jnp.broadcast_to(jnp.asarray(taps, x.dtype)[..., None, None], (3, 3, 1, channels))
    return lax.conv_general_dilated(
        padded(x, "reflect"), kernel, (2, 2), "VALID", feature_group_count=channels,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )  # fmt: skip
