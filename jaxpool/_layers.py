"""What the layers of `jaxpool.nnx` and `jaxpool.linen` share: their arguments, and their checks."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.checks import Implementation, IntArray, Ints
from jaxpool._ops import adaptive, unpool
from jaxpool._ops import global_pool as whole
from jaxpool._ops import roi as regions
from jaxpool._ops.arguments import require_positive
from jaxpool._ops.stochastic import stochastic_pool
from jaxpool._sequence import execute as rows
from jaxpool._sequence.attention import attention_pool
from jaxpool._sequence.functions import sequence_pool
from jaxpool._sharded.functions import sharded_pool
from jaxpool._sharded.split import split
from jaxpool._window import functions
from jaxpool._window.spec import CeilMode, Padding, PoolSpec, require_spec

NO_FLAX = "jaxpool's layers need Flax. Install it with `pip install flax`."

_CHECKS: dict[str, Callable[[Any], Any]] = {
    "axes": checks.axes,
    "implementation": checks.implementation,
    "return_indices": functools.partial(checks.flag, "return_indices"),
    "keepdims": functools.partial(checks.flag, "keepdims"),
    "empty": functools.partial(checks.number, "empty"),
}


def _hashable(value: Any) -> Any:
    """Flax would take a list or an array for state, and trace it."""
    if isinstance(value, (np.ndarray, np.generic, Array)):
        value = value.tolist()
    return tuple(map(_hashable, value)) if type(value) in (list, tuple, range) else value


def adopt(cls: Any) -> None:
    """Makes a layer's docstring and call its Flax class's own, since Flax wraps only those."""
    cls.__doc__ = cls.__bases__[0].__doc__
    cls.__call__ = cls.__call__


@functools.cache
def _parameters(function: Callable) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


@dataclasses.dataclass(eq=False, repr=False)
class Layer:
    """Holds the keyword arguments of `_function`, and calls it with them."""

    _function: ClassVar[Callable]

    def __post_init__(self) -> None:
        for name, value in self._arguments(type(self)._function).items():
            setattr(self, name, _hashable(value))
            if name in _CHECKS and value is not None:
                _CHECKS[name](value)
        self._check()
        getattr(super(), "__post_init__", lambda: None)()

    def _check(self) -> None:
        """Refuses what would fail on any input."""

    def _arguments(self, function: Callable) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(self))
        return {name: getattr(self, name) for name in names if name in _parameters(function)}

    def _run(self, *arrays: Any, **more: Any) -> Any:
        return type(self)._function(*arrays, **self._arguments(type(self)._function) | more)


@dataclasses.dataclass(eq=False, repr=False)
class _Windowed(Layer):
    window_shape: Ints | None
    strides: Ints | None = None
    padding: Padding = "VALID"

    _mode: ClassVar[str] = "max"

    def _check(self) -> None:
        PoolSpec(self._mode, **self._arguments(PoolSpec))

    def __call__(self, inputs: ArrayLike, *, mask: ArrayLike | None = None) -> Any:
        return self._run(inputs, mask=mask)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MaxPool(_Windowed):
    """`jaxpool.max_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    return_indices: bool = False
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None

    _function = staticmethod(functions.max_pool)


class MinPool(MaxPool):
    """`jaxpool.min_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    _function = staticmethod(functions.min_pool)


@dataclasses.dataclass(eq=False, repr=False)
class AvgPool(_Windowed):
    """`jaxpool.avg_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    count_include_pad: bool | Sequence[bool] = True
    _: KW_ONLY
    divisor: float | None = None
    dtype: DTypeLike | None = None
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None

    _function = staticmethod(functions.avg_pool)
    _mode = "mean"


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LpPool(_Windowed):
    """`jaxpool.lp_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    p: float = 2
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    empty: float | None = None
    implementation: Implementation = None

    _function = staticmethod(functions.lp_pool)
    _mode = "lp"


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class StochasticPool(_Windowed):
    """`jaxpool.stochastic_pool` as a layer. If `deterministic`, it takes the weighted mean.

    It gets its keys as Flax's `Dropout` does, from the stream `rng_collection`.
    """

    return_indices: bool = False
    dilation: Ints = 1
    ceil_mode: CeilMode = False
    axes: Ints | None = None
    implementation: Implementation = None
    deterministic: bool | None = None
    rng_collection: str = "dropout"

    _function = staticmethod(stochastic_pool)


@dataclasses.dataclass(eq=False, repr=False)
class GlobalPool(Layer):
    """`jaxpool.global_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    mode: str = "mean"
    _: KW_ONLY
    axes: Ints | None = None
    keepdims: bool = False
    empty: float | None = None
    implementation: Implementation = None

    _function = staticmethod(whole.global_pool)

    def _check(self) -> None:
        checks.choice("mode", self.mode, whole.MODES)

    def __call__(self, inputs: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return self._run(inputs, mask=mask)


def _check_sizes(name: str, sizes: Any, axes: Any, most: int = checks.MAX_EXTENT) -> None:
    for size in checks.sizes_per_axis(name, sizes, checks.axes(axes)):
        if size is not None:
            checks.integer(name, size, 1, most)


@dataclasses.dataclass(eq=False, repr=False)
class _Adaptive(Layer):
    output_shape: adaptive.Sizes
    _: KW_ONLY
    axes: Ints | None = None

    def _check(self) -> None:
        _check_sizes("output_shape", self.output_shape, self.axes)

    def __call__(self, inputs: ArrayLike) -> Any:
        return self._run(inputs)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveAvgPool(_Adaptive):
    """`jaxpool.adaptive_avg_pool` as a layer. Call it as `layer(inputs)`."""

    implementation: Implementation = None

    _function = staticmethod(adaptive.adaptive_avg_pool)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveMaxPool(_Adaptive):
    """`jaxpool.adaptive_max_pool` as a layer. Call it as `layer(inputs)`."""

    return_indices: bool = False
    implementation: Implementation = None

    _function = staticmethod(adaptive.adaptive_max_pool)


@dataclasses.dataclass(eq=False, repr=False)
class PyramidPool(Layer):
    """`jaxpool.pyramid_pool` as a layer. Call it as `layer(inputs)`."""

    levels: Sequence[Ints] = (1, 2, 4)
    mode: str = "max"
    _: KW_ONLY
    axes: Ints | None = None
    bins: str = "adaptive"
    implementation: Implementation = None

    _function = staticmethod(adaptive.pyramid_pool)

    def _check(self) -> None:
        adaptive.check_pyramid(self.levels, self.mode, self.bins)

    def __call__(self, inputs: ArrayLike) -> Array:
        return self._run(inputs)


@dataclasses.dataclass(eq=False, repr=False)
class MaxUnpool(Layer):
    """`jaxpool.max_unpool` as a layer. `output_shape` may instead come with each call."""

    output_shape: Ints | None = None
    _: KW_ONLY
    axes: Ints | None = None
    implementation: Implementation = None

    _function = staticmethod(unpool.max_unpool)

    def _check(self) -> None:
        if self.output_shape is not None:
            _check_sizes("output_shape", self.output_shape, self.axes, checks.MAX_INDEX)

    def __call__(
        self, values: ArrayLike, indices: IntArray, output_shape: Ints | None = None
    ) -> Array:
        sizes = self.output_shape if output_shape is None else output_shape
        if sizes is None:
            raise ValueError("`output_shape` is missing. Pass it to MaxUnpool, or to its call.")
        return self._run(values, indices, output_shape=sizes)


@dataclasses.dataclass(eq=False, repr=False)
class RoIPool(Layer):
    """`jaxpool.roi_pool` as a layer. Call it as `layer(inputs, boxes, batch_indices=None)`."""

    output_shape: Ints
    _: KW_ONLY
    spatial_scale: float = 1.0

    _function = staticmethod(regions.roi_pool)

    def _check(self) -> None:
        regions.pool_binning(self.output_shape, self.spatial_scale)

    def __call__(
        self, inputs: ArrayLike, boxes: ArrayLike, batch_indices: IntArray | None = None
    ) -> Array:
        return self._run(inputs, boxes, batch_indices=batch_indices)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class RoIAlign(RoIPool):
    """`jaxpool.roi_align` as a layer. Call it as `layer(inputs, boxes, batch_indices=None)`."""

    sampling_ratio: int = 2
    aligned: bool = True
    mode: str = "mean"

    _function = staticmethod(regions.roi_align)

    def _check(self) -> None:
        regions.align_binning(**self._arguments(regions.align_binning))


@dataclasses.dataclass(eq=False, repr=False)
class SequencePool(Layer):
    """`jaxpool.sequence_pool` as a layer. Its call takes `lengths` or `mask`, and `weights`."""

    mode: str = "mean"
    _: KW_ONLY
    axis: int = -2
    empty: float = 0.0
    return_indices: bool = False
    implementation: Implementation = None

    _function = staticmethod(sequence_pool)

    def _check(self) -> None:
        checks.integer("axis", self.axis, -64, 63)
        rows.check_mode(self.mode, self.return_indices)

    def __call__(
        self,
        inputs: ArrayLike,
        *,
        lengths: IntArray | None = None,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Any:
        return self._run(inputs, lengths=lengths, mask=mask, weights=weights)


@dataclasses.dataclass(eq=False, repr=False)
class ShardedPool(Layer):
    """`jaxpool.sharded_pool` as a layer. Call it as `layer(inputs, mask=None)`."""

    spec: PoolSpec
    _: KW_ONLY
    mesh: Any = None
    partition: Any = None
    return_indices: bool = False
    padded: bool | None = None

    _function = staticmethod(sharded_pool)

    def _check(self) -> None:
        require_spec(self.spec)
        if self.mesh is not None and self.partition is not None:
            split((1,) * len(self.partition), self.mesh.shape, self.partition)

    def __call__(self, inputs: Any, *, mask: Any = None) -> Any:
        return self._run(inputs, mask=mask)


def _check_learned(layer: Any) -> None:
    for name in ("dtype", "param_dtype"):
        dtype = getattr(layer, name)
        if not (dtype is None and name == "dtype") and not dtypes.is_inexact(dtypes.named(dtype)):
            raise TypeError(f"`{name}` must be a float dtype, got {dtype!r}.")
    if layer.num_features is not None:
        checks.integer("num_features", layer.num_features)


def _promoted(inputs: ArrayLike, parameter: Array, dtype: DTypeLike | None) -> Array:
    """As in Flax: without a `dtype`, the result's follows from the input's and the parameter's."""
    x = checks.array("inputs", inputs)
    return x.astype(jnp.result_type(x, parameter) if dtype is None else dtype)


@dataclasses.dataclass(eq=False, repr=False)
class GeM(Layer):
    """`jaxpool.gem_pool` with a learned parameter "p", which starts at `p`.

    It is one number, or with `num_features` one per channel. Call it as `layer(inputs, mask=None)`.
    """

    p: Any = 3.0
    _: KW_ONLY
    eps: float = 1e-6
    axes: Ints | None = None
    keepdims: bool = False
    num_features: int | None = None
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32

    _function = staticmethod(whole.gem_pool)

    def _check(self) -> None:
        _check_learned(self)
        checks.positive("eps", self.eps)
        require_positive("p", self.p)
        if np.shape(self.p) not in ((), (self.num_features or np.size(self.p),)):
            raise ValueError(f"`p` has shape {np.shape(self.p)}. Give one, or one per channel.")

    def _initial(self) -> Array:
        return jnp.full(self.num_features or np.shape(self.p), np.array(self.p), self.param_dtype)

    def _pool(self, inputs: ArrayLike, p: Array, mask: ArrayLike | None) -> Array:
        return self._run(_promoted(inputs, p, self.dtype), p=p, mask=mask)


@dataclasses.dataclass(eq=False, repr=False)
class AttentionPool(Layer):
    """`jaxpool.attention_pool` with a learned parameter "query", `[heads, features / heads]`.

    The query starts at zero, which gives the mean. Its call takes `lengths` or `mask`. Linen can
    infer `num_features`; NNX needs it.
    """

    num_features: int | None = None
    _: KW_ONLY
    num_heads: int = 1
    query_init: Callable = jax.nn.initializers.zeros
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32

    _function = staticmethod(attention_pool)

    def _check(self) -> None:
        _check_learned(self)
        self._query_shape(self.num_features or 0)

    def _query_shape(self, features: int) -> tuple[int, int]:
        heads = checks.integer("num_heads", self.num_heads)
        if features % heads:
            raise ValueError(f"`num_heads`={heads} must divide the {features} features.")
        return heads, features // heads

    def _pool(self, inputs: ArrayLike, query: Array, lengths: Any, mask: Any) -> Array:
        return self._run(_promoted(inputs, query, self.dtype), query, lengths=lengths, mask=mask)
