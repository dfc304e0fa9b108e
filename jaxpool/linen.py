"""Pooling layers for Flax Linen. `jaxpool.nnx` has the same ones.

Examples:
    >>> from flax import linen as nn
    >>> model, x = nn.Sequential([MaxPool((2, 2), 2), GeM()]), jnp.ones((8, 32, 32, 3))
    >>> model.apply(model.init(jax.random.key(0), x), x).shape
    (8, 3)
"""

from __future__ import annotations

from typing import Literal, overload

from jax import Array

from jaxpool import _layers as layers
from jaxpool._core import checks, extras
from jaxpool._core.types import IntArray, Values
from jaxpool._layers import __all__ as __all__
from jaxpool._layers.base import WithIndices

with extras.importing("flax", "flax"):
    from flax import linen as nn


class MaxPool(layers.MaxPool[WithIndices], nn.Module):
    """`jaxpool.max_pool` as a layer.

    Examples:
        >>> MaxPool((2, 2), 2).apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.MaxPool.__call__


class MinPool(layers.MinPool[WithIndices], nn.Module):
    """`jaxpool.min_pool` as a layer.

    Examples:
        >>> MinPool((3, 3), 2, "SAME").apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.MinPool.__call__


class AvgPool(layers.AvgPool, nn.Module):
    """`jaxpool.avg_pool` as a layer.

    Examples:
        >>> AvgPool((2, 2), 2).apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.AvgPool.__call__


class LpPool(layers.LpPool, nn.Module):
    """`jaxpool.lp_pool` as a layer.

    Examples:
        >>> LpPool((2, 2), 2, p=3).apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.LpPool.__call__


class SumPool(layers.SumPool, nn.Module):
    """`jaxpool.sum_pool` as a layer.

    Examples:
        >>> SumPool((2, 2), 2).apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.SumPool.__call__


class WindowPool(layers.WindowPool[WithIndices], nn.Module):
    """`jaxpool.window_pool` as a layer.

    Examples:
        >>> WindowPool("var", (2, 2), 2).apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.WindowPool.__call__


class BlurPool(layers.BlurPool, nn.Module):
    """`jaxpool.blur_pool` as a layer.

    Examples:
        >>> BlurPool().apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.BlurPool.__call__


class GlobalPool(layers.GlobalPool[WithIndices], nn.Module):
    """`jaxpool.global_pool` as a layer.

    Examples:
        >>> GlobalPool("max").apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 3)
    """

    __call__ = layers.GlobalPool.__call__


class AdaptiveAvgPool(layers.AdaptiveAvgPool, nn.Module):
    """`jaxpool.adaptive_avg_pool` as a layer.

    Examples:
        >>> AdaptiveAvgPool((3, 3)).apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 3, 3, 3)
    """

    __call__ = layers.AdaptiveAvgPool.__call__


class AdaptiveMaxPool(layers.AdaptiveMaxPool[WithIndices], nn.Module):
    """`jaxpool.adaptive_max_pool` as a layer.

    Examples:
        >>> AdaptiveMaxPool((2, None)).apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 2, 8, 3)
    """

    __call__ = layers.AdaptiveMaxPool.__call__


class PyramidPool(layers.PyramidPool, nn.Module):
    """`jaxpool.pyramid_pool` as a layer.

    Examples:
        >>> PyramidPool((1, 2)).apply({}, jnp.ones((1, 8, 8, 3))).shape
        (1, 5, 3)
    """

    __call__ = layers.PyramidPool.__call__


class MaxUnpool(layers.MaxUnpool, nn.Module):
    """`jaxpool.max_unpool` as a layer. `output_shape` may instead come with each call.

    Examples:
        >>> MaxUnpool((4,)).apply({}, jnp.ones((1, 1)), jnp.array([[2]])).shape
        (4, 1)
    """

    __call__ = layers.MaxUnpool.__call__


class RoIPool(layers.RoIPool, nn.Module):
    """`jaxpool.roi_pool` as a layer.

    Examples:
        >>> RoIPool(2).apply({}, jnp.ones((1, 8, 8, 3)), jnp.ones((1, 5, 4))).shape
        (1, 5, 2, 2, 3)
    """

    __call__ = layers.RoIPool.__call__


class RoIAlign(layers.RoIAlign, nn.Module):
    """`jaxpool.roi_align` as a layer.

    Examples:
        >>> RoIAlign(2).apply({}, jnp.ones((1, 8, 8, 3)), jnp.ones((1, 5, 4))).shape
        (1, 5, 2, 2, 3)
    """

    __call__ = layers.RoIAlign.__call__


class MultiScaleRoIAlign(layers.MultiScaleRoIAlign, nn.Module):
    """`jaxpool.multiscale_roi_align` as a layer.

    Examples:
        >>> layer = MultiScaleRoIAlign(2, spatial_scales=(1 / 4, 1 / 8))
        >>> levels = [jnp.ones((1, 8, 8, 3)), jnp.ones((1, 4, 4, 3))]
        >>> layer.apply({}, levels, jnp.ones((5, 4))).shape
        (5, 2, 2, 3)
    """

    __call__ = layers.MultiScaleRoIAlign.__call__


class SequencePool(layers.SequencePool[WithIndices], nn.Module):
    """`jaxpool.sequence_pool` as a layer.

    Examples:
        >>> SequencePool("last").apply({}, jnp.ones((2, 5, 3)), lengths=[5, 2]).shape
        (2, 3)
    """

    __call__ = layers.SequencePool.__call__


class RaggedPool(layers.RaggedPool[WithIndices], nn.Module):
    """`jaxpool.ragged_pool` as a layer.

    Examples:
        >>> RaggedPool("max").apply({}, jnp.ones((5, 3)), [0, 2, 5]).shape
        (2, 3)
    """

    __call__ = layers.RaggedPool.__call__


class SegmentPool(layers.SegmentPool[WithIndices], nn.Module):
    """`jaxpool.segment_pool` as a layer. `num_segments` may instead come with each call.

    Examples:
        >>> SegmentPool(mode="sum").apply({}, jnp.ones((3, 4)), [1, 0, 1], 2).shape
        (2, 4)
    """

    __call__ = layers.SegmentPool.__call__


class ShardedPool(layers.ShardedPool[WithIndices], nn.Module):
    """`jaxpool.sharded_pool` as a layer.

    Examples:
        >>> x = jaxpool.distribute(jnp.ones((7, 1)), jax.make_mesh((2,), ("x",)), jax.P("x"))
        >>> ShardedPool(jaxpool.PoolSpec("max", (2,), 2)).apply({}, x).shape
        (3, 1)
    """

    __call__ = layers.ShardedPool.__call__


class GeM(layers.GeM, nn.Module):
    """`jaxpool.gem_pool` with a learned "p": one number, or with `num_features` one per channel.

    Examples:
        >>> GeM(2.0).init(jax.random.key(0), jnp.ones((1, 8, 8, 3)))["params"]["p"].item()
        2.0
    """

    @nn.compact
    def __call__(self, inputs: Values, *, mask: Values | None = None) -> Array:
        return self._pool(inputs, self.param("p", lambda _: self._initial()), mask)


class AttentionPool(layers.AttentionPool, nn.Module):
    """`jaxpool.attention_pool` with a learned "query", `[num_heads, num_features / num_heads]`.

    The query starts at zero, which gives the mean. `num_features` defaults to the input's.

    Examples:
        >>> variables = AttentionPool(num_heads=2).init(jax.random.key(0), jnp.ones((2, 5, 6)))
        >>> variables["params"]["query"].shape
        (2, 3)
    """

    @nn.compact
    def __call__(
        self, inputs: Values, *, lengths: IntArray | None = None, mask: Values | None = None
    ) -> Array:
        shape = self._query_shape(self.num_features or checks.array("inputs", inputs).shape[-1])
        query = self.param("query", self.query_init, shape, self.param_dtype)
        return self._pool(inputs, query, lengths, mask)


class AttentiveStatisticsPool(layers.AttentiveStatisticsPool, nn.Module):
    """The mean and the standard deviation of `[..., T, D]` under learned attention: `[..., 2 * D]`.

    The scores are `tanh(x @ hidden_kernel + hidden_bias) @ score_kernel`: one for each feature of a
    frame, or without `per_feature` one for the frame.

    Examples:
        >>> layer = AttentiveStatisticsPool()
        >>> layer.init_with_output(jax.random.key(0), jnp.ones((2, 5, 6)))[0].shape
        (2, 12)
    """

    @nn.compact
    def __call__(
        self, inputs: Values, *, lengths: IntArray | None = None, mask: Values | None = None
    ) -> Array:
        layout = self._layout(self.num_features or checks.array("inputs", inputs).shape[-1])
        parameters = [self.param(name, *layout[name], self.param_dtype) for name in layout]
        return self._pool(inputs, parameters, lengths, mask)


class EmbeddingBag(layers.EmbeddingBag, nn.Module):
    """Pools rows of a learned `embedding`, `[num_embeddings, features]`, without storing them.

    `rows` is packed, `[elements]` with `offsets`, as for `jaxpool.ragged_pool`; or padded,
    `[..., T]`, as for `jaxpool.sequence_pool`. A negative row is padding.

    Examples:
        >>> EmbeddingBag(100, 8).init_with_output(jax.random.key(0), [4, 7, 99], [0, 2, 3])[0].shape
        (2, 8)
    """

    @nn.compact
    def __call__(
        self,
        rows: IntArray,
        offsets: IntArray | None = None,
        *,
        lengths: IntArray | None = None,
        mask: Values | None = None,
        weights: Values | None = None,
        scores: Values | None = None,
    ) -> Array:
        table = self.param("embedding", self.embedding_init, self._shape(), self.param_dtype)
        return self._pool(table, rows, offsets, lengths, mask, weights, scores)


class StochasticPool(layers.StochasticPool[WithIndices], nn.Module):
    """`jaxpool.stochastic_pool` as a layer. If `deterministic`, it takes the weighted mean.

    As `nn.Dropout` does, it takes `deterministic` when built or when called, and draws from the
    stream `rng_collection` unless the call has an `rng`.

    Examples:
        >>> layer, rngs = StochasticPool((2, 2), 2), {"dropout": jax.random.key(0)}
        >>> layer.apply({}, jnp.ones((1, 8, 8, 3)), deterministic=False, rngs=rngs).shape
        (1, 4, 4, 3)
    """

    @overload
    def __call__(
        self: StochasticPool[Literal[False]],
        inputs: Values,
        deterministic: bool | None = None,
        rng: Array | None = None,
        *,
        mask: Values | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: StochasticPool[Literal[True]],
        inputs: Values,
        deterministic: bool | None = None,
        rng: Array | None = None,
        *,
        mask: Values | None = None,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        inputs: Values,
        deterministic: bool | None = None,
        rng: Array | None = None,
        *,
        mask: Values | None = None,
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self,
        inputs: Values,
        deterministic: bool | None = None,
        rng: Array | None = None,
        *,
        mask: Values | None = None,
    ) -> Array | tuple[Array, Array]:
        if nn.merge_param("deterministic", self.deterministic, deterministic):
            return self._run(inputs, mask=mask, key=None)
        key = self.make_rng(self.rng_collection) if rng is None else rng
        return self._run(inputs, mask=mask, key=key)


class FractionalMaxPool(layers.FractionalMaxPool[WithIndices], nn.Module):
    """`jaxpool.fractional_max_pool` as a layer. If `deterministic`, every sample is 0.5.

    It takes its keys as `StochasticPool` does.

    Examples:
        >>> layer, rngs = FractionalMaxPool((2, 2), 6), {"dropout": jax.random.key(0)}
        >>> layer.apply({}, jnp.ones((1, 9, 9, 3)), deterministic=False, rngs=rngs).shape
        (1, 6, 6, 3)
    """

    @overload
    def __call__(
        self: FractionalMaxPool[Literal[False]],
        inputs: Values,
        deterministic: bool | None = None,
        rng: Array | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: FractionalMaxPool[Literal[True]],
        inputs: Values,
        deterministic: bool | None = None,
        rng: Array | None = None,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        inputs: Values,
        deterministic: bool | None = None,
        rng: Array | None = None,
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self, inputs: Values, deterministic: bool | None = None, rng: Array | None = None
    ) -> Array | tuple[Array, Array]:
        if nn.merge_param("deterministic", self.deterministic, deterministic):
            return self._pool(inputs, None)
        return self._pool(inputs, self.make_rng(self.rng_collection) if rng is None else rng)
