"""Pooling layers for Flax NNX. `jaxpool.linen` has the same ones.

Examples:
    >>> from flax import nnx
    >>> model = nnx.Sequential(MaxPool((2, 2), 2), GeM())
    >>> model(jnp.ones((8, 32, 32, 3))).shape
    (8, 3)
"""

from __future__ import annotations

import dataclasses
from dataclasses import InitVar
from typing import Any, Literal, overload

import jax
from jax import Array

from jaxpool import _layers as layers
from jaxpool._core import extras
from jaxpool._core.types import IntArray, Values
from jaxpool._layers import __all__ as __all__
from jaxpool._layers.base import WithIndices

with extras.importing("flax", "flax"):
    from flax import nnx

_Streams = nnx.Rngs | nnx.RngStream


class MaxPool(layers.MaxPool[WithIndices], nnx.Module):
    """`jaxpool.max_pool` as a layer.

    Examples:
        >>> MaxPool((2, 2), 2)(jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.MaxPool.__call__


class MinPool(layers.MinPool[WithIndices], nnx.Module):
    """`jaxpool.min_pool` as a layer.

    Examples:
        >>> MinPool((3, 3), 2, "SAME")(jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.MinPool.__call__


class AvgPool(layers.AvgPool, nnx.Module):
    """`jaxpool.avg_pool` as a layer.

    Examples:
        >>> AvgPool((2, 2), 2)(jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.AvgPool.__call__


class LpPool(layers.LpPool, nnx.Module):
    """`jaxpool.lp_pool` as a layer.

    Examples:
        >>> LpPool((2, 2), 2, p=3)(jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.LpPool.__call__


class SumPool(layers.SumPool, nnx.Module):
    """`jaxpool.sum_pool` as a layer.

    Examples:
        >>> SumPool((2, 2), 2)(jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.SumPool.__call__


class WindowPool(layers.WindowPool[WithIndices], nnx.Module):
    """`jaxpool.window_pool` as a layer.

    Examples:
        >>> WindowPool("var", (2, 2), 2)(jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.WindowPool.__call__


class BlurPool(layers.BlurPool, nnx.Module):
    """`jaxpool.blur_pool` as a layer.

    Examples:
        >>> BlurPool()(jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    __call__ = layers.BlurPool.__call__


class GlobalPool(layers.GlobalPool[WithIndices], nnx.Module):
    """`jaxpool.global_pool` as a layer.

    Examples:
        >>> GlobalPool("max")(jnp.ones((1, 8, 8, 3))).shape
        (1, 3)
    """

    __call__ = layers.GlobalPool.__call__


class AdaptiveAvgPool(layers.AdaptiveAvgPool, nnx.Module):
    """`jaxpool.adaptive_avg_pool` as a layer.

    Examples:
        >>> AdaptiveAvgPool((3, 3))(jnp.ones((1, 8, 8, 3))).shape
        (1, 3, 3, 3)
    """

    __call__ = layers.AdaptiveAvgPool.__call__


class AdaptiveMaxPool(layers.AdaptiveMaxPool[WithIndices], nnx.Module):
    """`jaxpool.adaptive_max_pool` as a layer.

    Examples:
        >>> AdaptiveMaxPool((2, None))(jnp.ones((1, 8, 8, 3))).shape
        (1, 2, 8, 3)
    """

    __call__ = layers.AdaptiveMaxPool.__call__


class PyramidPool(layers.PyramidPool, nnx.Module):
    """`jaxpool.pyramid_pool` as a layer.

    Examples:
        >>> PyramidPool((1, 2))(jnp.ones((1, 8, 8, 3))).shape
        (1, 5, 3)
    """

    __call__ = layers.PyramidPool.__call__


class MaxUnpool(layers.MaxUnpool, nnx.Module):
    """`jaxpool.max_unpool` as a layer. `output_shape` may instead come with each call.

    Examples:
        >>> MaxUnpool((4,))(jnp.ones((1, 1)), jnp.array([[2]])).shape
        (4, 1)
    """

    __call__ = layers.MaxUnpool.__call__


class RoIPool(layers.RoIPool, nnx.Module):
    """`jaxpool.roi_pool` as a layer.

    Examples:
        >>> RoIPool(2)(jnp.ones((1, 8, 8, 3)), jnp.ones((1, 5, 4))).shape
        (1, 5, 2, 2, 3)
    """

    __call__ = layers.RoIPool.__call__


class RoIAlign(layers.RoIAlign, nnx.Module):
    """`jaxpool.roi_align` as a layer.

    Examples:
        >>> RoIAlign(2)(jnp.ones((1, 8, 8, 3)), jnp.ones((1, 5, 4))).shape
        (1, 5, 2, 2, 3)
    """

    __call__ = layers.RoIAlign.__call__


class MultiScaleRoIAlign(layers.MultiScaleRoIAlign, nnx.Module):
    """`jaxpool.multiscale_roi_align` as a layer.

    Examples:
        >>> layer = MultiScaleRoIAlign(2, spatial_scales=(1 / 4, 1 / 8))
        >>> layer([jnp.ones((1, 8, 8, 3)), jnp.ones((1, 4, 4, 3))], jnp.ones((5, 4))).shape
        (5, 2, 2, 3)
    """

    __call__ = layers.MultiScaleRoIAlign.__call__


class SequencePool(layers.SequencePool[WithIndices], nnx.Module):
    """`jaxpool.sequence_pool` as a layer.

    Examples:
        >>> SequencePool("last")(jnp.ones((2, 5, 3)), lengths=[5, 2]).shape
        (2, 3)
    """

    __call__ = layers.SequencePool.__call__


class RaggedPool(layers.RaggedPool[WithIndices], nnx.Module):
    """`jaxpool.ragged_pool` as a layer.

    Examples:
        >>> RaggedPool("max")(jnp.ones((5, 3)), [0, 2, 5]).shape
        (2, 3)
    """

    __call__ = layers.RaggedPool.__call__


class SegmentPool(layers.SegmentPool[WithIndices], nnx.Module):
    """`jaxpool.segment_pool` as a layer. `num_segments` may instead come with each call.

    Examples:
        >>> SegmentPool(mode="sum")(jnp.ones((3, 4)), [1, 0, 1], 2).shape
        (2, 4)
    """

    __call__ = layers.SegmentPool.__call__


class ShardedPool(layers.ShardedPool[WithIndices], nnx.Module):
    """`jaxpool.sharded_pool` as a layer.

    Examples:
        >>> x = jaxpool.distribute(jnp.ones((7, 1)), jax.make_mesh((2,), ("x",)), jax.P("x"))
        >>> ShardedPool(jaxpool.PoolSpec("max", (2,), 2))(x).shape
        (3, 1)
    """

    __call__ = layers.ShardedPool.__call__


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class GeM(layers.GeM, nnx.Module):
    """`jaxpool.gem_pool` with a learned `p`: one number, or with `num_features` one per channel.

    Examples:
        >>> GeM(2.0, num_features=3).p[...].tolist()
        [2.0, 2.0, 2.0]
    """

    # `p` is a number in the constructor and an `nnx.Param` afterwards, so its type is `Any`.
    p: Any = dataclasses.field(default=3.0, kw_only=False)
    # `rngs` is accepted as in other layers, but unused, since `p` does not start at random.
    rngs: InitVar[nnx.Rngs | None] = None

    def __post_init__(self, rngs: nnx.Rngs | None) -> None:
        super().__post_init__()
        self.p = nnx.data(nnx.Param(self._initial()))

    def __call__(self, inputs: Values, *, mask: Values | None = None) -> Array:
        return self._pool(inputs, self.p[...], mask)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AttentionPool(layers.AttentionPool, nnx.Module):
    """`jaxpool.attention_pool` with a learned `query`, `[num_heads, num_features / num_heads]`.

    The query starts at zero, which gives the mean. Any other `query_init` needs `rngs`.

    Examples:
        >>> AttentionPool(6, num_heads=2)(jnp.ones((2, 5, 6)), lengths=[5, 2]).shape
        (2, 6)
    """

    rngs: InitVar[nnx.Rngs | None] = None

    def __post_init__(self, rngs: nnx.Rngs | None) -> None:
        super().__post_init__()
        if self.num_features is None:
            raise ValueError("`num_features` is missing. Pass the size of the input's last axis.")
        if rngs is None and self.query_init is not jax.nn.initializers.zeros:
            raise ValueError("`query_init` needs a key. Pass `rngs`.")
        key = None if rngs is None else rngs.params()
        shape = self._query_shape(self.num_features)
        self.query = nnx.Param(self.query_init(key, shape, self.param_dtype))

    def __call__(
        self, inputs: Values, *, lengths: IntArray | None = None, mask: Values | None = None
    ) -> Array:
        return self._pool(inputs, self.query[...], lengths, mask)


class _Drawing:
    """What the random layers share: their stream of keys, and the `deterministic` switch."""

    deterministic: bool | None
    rng_collection: str

    def __post_init__(self, rngs: _Streams | None = None) -> None:
        super().__post_init__()  # type: ignore[misc]
        self.stream = nnx.data(None if rngs is None else self._stream(rngs).fork())

    def _stream(self, rngs: _Streams) -> nnx.RngStream:
        if not isinstance(rngs, (nnx.Rngs, nnx.RngStream)):
            raise TypeError(f"`rngs` must be an `nnx.Rngs`, such as nnx.Rngs(0), got {rngs!r}.")
        return rngs[self.rng_collection] if isinstance(rngs, nnx.Rngs) else rngs

    def _key(self, deterministic: bool | None, rngs: _Streams | Array | None) -> Array | None:
        deterministic = self.deterministic if deterministic is None else deterministic
        if deterministic is None:
            raise ValueError("`deterministic` is not set. Call `train()` or `eval()`, or pass it.")
        if deterministic:
            return None
        if (rngs := self.stream if rngs is None else rngs) is None:
            name = type(self).__name__
            raise ValueError(f"Drawing needs `rngs`. Pass them to {name}, or to its call.")
        return rngs if isinstance(rngs, Array) else self._stream(rngs)()

    def set_view(self, deterministic: bool | None = None) -> None:
        """Lets `nnx.view` switch the layer between drawing and not drawing.

        Args:
          deterministic: if True, the layer draws nothing, and gives the same result on each call.
        """
        # `nnx.view_info` parses the docstring, and finds only arguments indented by two spaces.
        if deterministic is not None:
            self.deterministic = deterministic


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AttentiveStatisticsPool(layers.AttentiveStatisticsPool, nnx.Module):
    """The mean and the standard deviation of `[..., T, D]` under learned attention: `[..., 2 * D]`.

    The scores are `tanh(x @ hidden_kernel + hidden_bias) @ score_kernel`: one for each feature of a
    frame, or without `per_feature` one for the frame.

    Examples:
        >>> AttentiveStatisticsPool(6, rngs=nnx.Rngs(0))(jnp.ones((2, 5, 6)), lengths=[5, 2]).shape
        (2, 12)
    """

    rngs: InitVar[nnx.Rngs]

    def __post_init__(self, rngs: nnx.Rngs) -> None:
        super().__post_init__()
        if self.num_features is None:
            raise ValueError("`num_features` is missing. Pass the size of the input's last axis.")
        self.hidden_kernel, self.hidden_bias, self.score_kernel = (
            nnx.Param(initial(rngs.params(), shape, self.param_dtype))
            for initial, shape in self._layout(self.num_features).values()
        )

    def __call__(
        self, inputs: Values, *, lengths: IntArray | None = None, mask: Values | None = None
    ) -> Array:
        parameters = self.hidden_kernel[...], self.hidden_bias[...], self.score_kernel[...]
        return self._pool(inputs, parameters, lengths, mask)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class EmbeddingBag(layers.EmbeddingBag, nnx.Module):
    """Pools rows of a learned `embedding`, `[num_embeddings, features]`, without storing them.

    `rows` is packed, `[elements]` with `offsets`, as for `jaxpool.ragged_pool`; or padded,
    `[..., T]`, as for `jaxpool.sequence_pool`. A negative row is padding.

    Examples:
        >>> EmbeddingBag(100, 8, rngs=nnx.Rngs(0))([4, 7, 99], [0, 2, 3]).shape
        (2, 8)
    """

    rngs: InitVar[nnx.Rngs]

    def __post_init__(self, rngs: nnx.Rngs) -> None:
        super().__post_init__()
        table = self.embedding_init(rngs.params(), self._shape(), self.param_dtype)
        self.embedding = nnx.Param(table)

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
        return self._pool(self.embedding[...], rows, offsets, lengths, mask, weights, scores)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class StochasticPool(_Drawing, layers.StochasticPool[WithIndices], nnx.Module):
    """`jaxpool.stochastic_pool` as a layer. If `deterministic`, it takes the weighted mean.

    As `nnx.Dropout` does, it follows `train()` and `eval()`, and draws from the stream
    `rng_collection` of the `rngs` that it was built or called with.

    Examples:
        >>> StochasticPool((2, 2), 2, rngs=nnx.Rngs(0))(jnp.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    deterministic: bool | None = False
    rngs: InitVar[_Streams | None] = None

    @overload
    def __call__(
        self: StochasticPool[Literal[False]],
        inputs: Values,
        *,
        mask: Values | None = None,
        deterministic: bool | None = None,
        rngs: _Streams | Array | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: StochasticPool[Literal[True]],
        inputs: Values,
        *,
        mask: Values | None = None,
        deterministic: bool | None = None,
        rngs: _Streams | Array | None = None,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        inputs: Values,
        *,
        mask: Values | None = None,
        deterministic: bool | None = None,
        rngs: _Streams | Array | None = None,
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self,
        inputs: Values,
        *,
        mask: Values | None = None,
        deterministic: bool | None = None,
        rngs: _Streams | Array | None = None,
    ) -> Array | tuple[Array, Array]:
        return self._run(inputs, mask=mask, key=self._key(deterministic, rngs))


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class FractionalMaxPool(_Drawing, layers.FractionalMaxPool[WithIndices], nnx.Module):
    """`jaxpool.fractional_max_pool` as a layer. If `deterministic`, every sample is 0.5.

    It takes its keys as `StochasticPool` does.

    Examples:
        >>> FractionalMaxPool((2, 2), 6, rngs=nnx.Rngs(0))(jnp.ones((1, 9, 9, 3))).shape
        (1, 6, 6, 3)
    """

    deterministic: bool | None = False
    rngs: InitVar[_Streams | None] = None

    @overload
    def __call__(
        self: FractionalMaxPool[Literal[False]],
        inputs: Values,
        *,
        deterministic: bool | None = None,
        rngs: _Streams | Array | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self: FractionalMaxPool[Literal[True]],
        inputs: Values,
        *,
        deterministic: bool | None = None,
        rngs: _Streams | Array | None = None,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        inputs: Values,
        *,
        deterministic: bool | None = None,
        rngs: _Streams | Array | None = None,
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self,
        inputs: Values,
        *,
        deterministic: bool | None = None,
        rngs: _Streams | Array | None = None,
    ) -> Array | tuple[Array, Array]:
        return self._pool(inputs, self._key(deterministic, rngs))
