"""A small 3-D U-Net in Flax, with a choice of pooling."""

from types import ModuleType

import jax
import jax.numpy as jnp
from flax import linen as nn


class UNet(nn.Module):
    """`pooling` is `jaxpool` or `flax.linen`."""

    pooling: ModuleType

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        skipped = []
        for features in (32, 64):
            skipped.append(nn.relu(nn.Conv(features, (3, 3, 3))(x)))
            x = self.pooling.max_pool(skipped[-1], (2, 2, 2), (2, 2, 2))
        x = nn.relu(nn.Conv(128, (3, 3, 3))(x))
        for skip in reversed(skipped):
            x = nn.ConvTranspose(skip.shape[-1], (2, 2, 2), (2, 2, 2))(x)
            x = nn.relu(nn.Conv(skip.shape[-1], (3, 3, 3))(jnp.concatenate([x, skip], -1)))
        return nn.Conv(3, (1, 1, 1))(x)
