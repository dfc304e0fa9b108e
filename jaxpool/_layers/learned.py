"""Layers with a learned parameter, which `jaxpool.nnx` and `jaxpool.linen` create."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.types import Implementation, IntArray, Ints, Values
from jaxpool._layers.base import Layer
from jaxpool._ops.gem import gem_pool
from jaxpool._rows.attention import attention_pool, without_padding
from jaxpool._rows.functions import sequence_pool

_LECUN_NORMAL = jax.nn.initializers.lecun_normal()


def check_float_dtypes(dtype: DTypeLike | None, param_dtype: DTypeLike) -> None:
    for name, value in (("dtype", float if dtype is None else dtype), ("param_dtype", param_dtype)):
        if not dtypes.is_inexact(dtypes.named(value)):
            raise TypeError(f"`{name}` must be a float dtype, got {value!r}.")


def _check_learned(layer: GeM | AttentionPool | AttentiveStatisticsPool) -> None:
    check_float_dtypes(layer.dtype, layer.param_dtype)
    if layer.num_features is not None:
        checks.integer("num_features", layer.num_features)


def _promoted(inputs: Values, parameter: Array, dtype: DTypeLike | None) -> Array:
    """Casts the inputs to `dtype`, or as Flax does to their common dtype with `parameter`."""
    x = checks.array("inputs", inputs)
    with jax.numpy_dtype_promotion("standard"):
        return x.astype(jnp.result_type(x, parameter) if dtype is None else dtype)


@dataclasses.dataclass(eq=False, repr=False)
class GeM(Layer):
    """The arguments of `jaxpool.gem_pool`, and the shape and dtype of its learned `p`."""

    p: ArrayLike | Sequence[float] = 3.0
    _: KW_ONLY
    eps: float = 1e-6
    axes: Ints | None = None
    keepdims: bool = False
    num_features: int | None = None
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    implementation: Implementation = None

    _function = staticmethod(gem_pool)

    def _check(self) -> None:
        _check_learned(self)
        checks.positive("eps", self.eps)
        checks.all_positive("p", self.p)
        if np.shape(self.p) not in ((), (self.num_features or np.size(self.p),)):
            raise ValueError(f"`p` has shape {np.shape(self.p)}. Give one, or one per channel.")

    def _initial(self) -> Array:
        return jnp.full(self.num_features or np.shape(self.p), np.array(self.p), self.param_dtype)

    def _pool(self, inputs: Values, p: Array, mask: Values | None) -> Array:
        return self._run(_promoted(inputs, p, self.dtype), p=p, mask=mask)


@dataclasses.dataclass(eq=False, repr=False)
class AttentionPool(Layer):
    """The shape, dtype and initialiser of the learned query of `jaxpool.attention_pool`."""

    num_features: int | None = None
    _: KW_ONLY
    num_heads: int = 1
    query_init: Callable[..., Array] = jax.nn.initializers.zeros
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    implementation: Implementation = None

    _function = staticmethod(attention_pool)

    def _check(self) -> None:
        _check_learned(self)
        self._query_shape(self.num_features or 0)

    def _query_shape(self, features: int) -> tuple[int, int]:
        heads = checks.integer("num_heads", self.num_heads)
        if features % heads:
            raise ValueError(f"`num_heads`={heads} must divide the {features} features.")
        return heads, features // heads

    def _pool(
        self, inputs: Values, query: Array, lengths: IntArray | None, mask: Values | None
    ) -> Array:
        return self._run(_promoted(inputs, query, self.dtype), query, lengths=lengths, mask=mask)


@dataclasses.dataclass(eq=False, repr=False)
class AttentiveStatisticsPool(Layer):
    """The shapes, dtype and initialiser of the network that scores each frame."""

    num_features: int | None = None
    _: KW_ONLY
    hidden_features: int = 128
    per_feature: bool = True
    eps: float = 1e-12
    kernel_init: Callable[..., Array] = _LECUN_NORMAL
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    implementation: Implementation = None

    _function = staticmethod(sequence_pool)

    def _check(self) -> None:
        _check_learned(self)
        checks.integer("hidden_features", self.hidden_features)
        checks.flag("per_feature", self.per_feature)
        checks.not_negative("eps", self.eps)

    def _layout(self, features: int) -> dict[str, tuple[Callable[..., Array], tuple[int, ...]]]:
        """Returns each parameter's initialiser and shape. The scores have no bias, since it would
        cancel in their softmax.
        """
        hidden, scores = self.hidden_features, features if self.per_feature else 1
        return {
            "hidden_kernel": (self.kernel_init, (features, hidden)),
            "hidden_bias": (jax.nn.initializers.zeros, (hidden,)),
            "score_kernel": (self.kernel_init, (hidden, scores)),
        }

    def _pool(
        self,
        inputs: Values,
        parameters: Sequence[Array],
        lengths: IntArray | None,
        mask: Values | None,
    ) -> Array:
        x = _promoted(inputs, parameters[0], self.dtype)
        first, bias, second = (parameter.astype(x.dtype) for parameter in parameters)
        if x.ndim < 2 or x.shape[-1] != len(first):
            raise ValueError(
                f"`inputs` has shape {x.shape}. Give it the shape [..., T, {len(first)}]."
            )
        hidden = without_padding(x, lengths, mask) @ first + lax.broadcast_to_rank(bias, x.ndim)
        scores = jnp.tanh(hidden) @ second
        pooled = self._run(x, mode=("mean", "std"), lengths=lengths, mask=mask, scores=scores)
        return jnp.concatenate(pooled, -1)
