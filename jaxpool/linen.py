"""Pooling layers for Flax Linen. `jaxpool.nnx` has the same ones.

>>> from flax import linen as nn
>>> model, x = nn.Sequential([MaxPool((2, 2), 2), GeM()]), jnp.ones((8, 32, 32, 3))
>>> model.apply(model.init(jax.random.key(0), x), x).shape
(8, 3)
"""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool import _layers as layers
from jaxpool._core.checks import IntArray

try:
    from flax import linen as nn
except ImportError as error:
    raise ImportError(layers.NO_FLAX) from error

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AttentionPool",
    "AvgPool",
    "GeM",
    "GlobalPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "MinPool",
    "PyramidPool",
    "RoIAlign",
    "RoIPool",
    "SequencePool",
    "ShardedPool",
    "StochasticPool",
]


class _Module(nn.Module):
    def __init_subclass__(cls, **options: Any) -> None:
        if cls.__module__ == __name__:
            layers.adopt(cls)
        super().__init_subclass__(**options)


class MaxPool(layers.MaxPool, _Module): ...


class MinPool(layers.MinPool, _Module): ...


class AvgPool(layers.AvgPool, _Module): ...


class LpPool(layers.LpPool, _Module): ...


class GlobalPool(layers.GlobalPool, _Module): ...


class AdaptiveAvgPool(layers.AdaptiveAvgPool, _Module): ...


class AdaptiveMaxPool(layers.AdaptiveMaxPool, _Module): ...


class MaxUnpool(layers.MaxUnpool, _Module): ...


class PyramidPool(layers.PyramidPool, _Module): ...


class RoIAlign(layers.RoIAlign, _Module): ...


class RoIPool(layers.RoIPool, _Module): ...


class SequencePool(layers.SequencePool, _Module): ...


class ShardedPool(layers.ShardedPool, _Module): ...


class GeM(layers.GeM, _Module):
    @nn.compact
    def __call__(self, inputs: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return self._pool(inputs, self.param("p", lambda _: self._initial()), mask)


class AttentionPool(layers.AttentionPool, _Module):
    @nn.compact
    def __call__(
        self, inputs: ArrayLike, *, lengths: IntArray | None = None, mask: ArrayLike | None = None
    ) -> Array:
        shape = self._query_shape(self.num_features or jnp.shape(inputs)[-1])
        query = self.param("query", self.query_init, shape, self.param_dtype)
        return self._pool(inputs, query, lengths, mask)


class StochasticPool(layers.StochasticPool, _Module):
    def __call__(
        self,
        inputs: ArrayLike,
        deterministic: bool | None = None,
        rng: Array | None = None,
        *,
        mask: ArrayLike | None = None,
    ) -> Any:
        if nn.merge_param("deterministic", self.deterministic, deterministic):
            return self._run(inputs, mask=mask, key=None)
        key = self.make_rng(self.rng_collection) if rng is None else rng
        return self._run(inputs, mask=mask, key=key)
