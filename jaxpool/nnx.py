"""Pooling layers for Flax NNX. `jaxpool.linen` has the same ones.

>>> from flax import nnx
>>> model = nnx.Sequential(MaxPool((2, 2), 2), GeM())
>>> model(jnp.ones((8, 32, 32, 3))).shape
(8, 3)
"""

import dataclasses
from dataclasses import InitVar
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxpool import _layers as layers
from jaxpool._core.checks import IntArray

try:
    from flax import nnx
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


class _Module(nnx.Module):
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


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class GeM(layers.GeM, _Module):
    rngs: InitVar[nnx.Rngs | None] = None  # taken for uniformity: `p` does not start at random

    def __post_init__(self, rngs: nnx.Rngs | None) -> None:
        super().__post_init__()
        self.p = nnx.data(nnx.Param(self._initial()))

    def __call__(self, inputs: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return self._pool(inputs, self.p[...], mask)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AttentionPool(layers.AttentionPool, _Module):
    rngs: InitVar[nnx.Rngs | None] = None

    def __post_init__(self, rngs: nnx.Rngs | None) -> None:
        super().__post_init__()
        if self.num_features is None:
            raise ValueError("`num_features` is missing. Pass the size of the input's last axis.")
        if rngs is None and self.query_init is not jax.nn.initializers.zeros:
            raise ValueError("`query_init` needs a key. Pass `rngs`.")
        key: Any = None if rngs is None else rngs.params()
        shape = self._query_shape(self.num_features)
        self.query = nnx.Param(self.query_init(key, shape, self.param_dtype))

    def __call__(
        self, inputs: ArrayLike, *, lengths: IntArray | None = None, mask: ArrayLike | None = None
    ) -> Array:
        return self._pool(inputs, self.query[...], lengths, mask)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class StochasticPool(layers.StochasticPool, _Module):
    deterministic: bool | None = False
    rngs: InitVar[Any] = None

    def __post_init__(self, rngs: Any) -> None:
        super().__post_init__()
        self.stream = nnx.data(None if rngs is None else self._stream(rngs).fork())

    def _stream(self, rngs: Any) -> nnx.RngStream:
        if not isinstance(rngs, (nnx.Rngs, nnx.RngStream)):
            raise TypeError(f"`rngs` must be an `nnx.Rngs`, such as nnx.Rngs(0), got {rngs!r}.")
        return rngs[self.rng_collection] if isinstance(rngs, nnx.Rngs) else rngs

    def __call__(
        self,
        inputs: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        deterministic: bool | None = None,
        rngs: Any = None,
    ) -> Any:
        deterministic = self.deterministic if deterministic is None else deterministic
        if deterministic is None:
            raise ValueError("`deterministic` is not set. Call `train()` or `eval()`, or pass it.")
        if deterministic:
            return self._run(inputs, mask=mask, key=None)
        if (rngs := self.stream if rngs is None else rngs) is None:
            raise ValueError("Drawing needs `rngs`. Pass them to StochasticPool, or to its call.")
        key = rngs if isinstance(rngs, Array) else self._stream(rngs)()
        return self._run(inputs, mask=mask, key=key)

    def set_view(self, deterministic: bool | None = None) -> None:
        """Serves `nnx.view`."""
        if deterministic is not None:
            self.deterministic = deterministic
