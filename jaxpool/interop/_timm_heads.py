"""timm's classifier heads: an average, a max, their mean, or the two side by side."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core import checks
from jaxpool._core.types import Shape, Values
from jaxpool._ops.adaptive import adaptive_avg_pool, adaptive_max_pool
from jaxpool._ops.global_pool import global_pool

Pool = Callable[..., Any]

SELECTOR = "SelectAdaptivePool2d"
# timm's `pool_type` for each class. The classes named "Fast" reduce whole axes, and have their own
# setting for which axes those are.
_POOL_TYPES = {
    "FastAdaptiveAvgPool": "avg",
    "FastAdaptiveMaxPool": "max",
    "FastAdaptiveAvgMaxPool": "avgmax",
    "FastAdaptiveCatAvgMaxPool": "catavgmax",
    "AdaptiveAvgMaxPool2d": "avgmax",
    "AdaptiveCatAvgMaxPool2d": "catavgmax",
}
NAMES = (SELECTOR, *_POOL_TYPES)


def is_head(kind: type) -> bool:
    """Whether `kind` is one of timm's heads. The module is checked too, since other packages have
    classes of the same names.
    """
    return kind.__name__ in NAMES and kind.__module__.startswith("timm.")


def own_axes(module: Any) -> Shape:
    """The axes that a head pools in timm."""
    head = getattr(module, "pool", module)
    return tuple(getattr(head, "dim", None) or getattr(head, "dim_reduce", (-2, -1)))


def _channel_axis(x: Array, axes: Shape) -> int:
    pooled = [axis % x.ndim for axis in checks.positions(axes, None, x.shape)]
    others = [axis for axis in range(x.ndim) if axis not in pooled]
    if len(others) != 2:
        raise ValueError(
            f"`inputs` has shape {x.shape}. This head takes a batch axis, a channel axis and the "
            f"pooled axes {axes}."
        )
    return others[1]


def _halfway(mean: Pool, largest: Pool, inputs: Values) -> Array:
    return 0.5 * mean(inputs) + 0.5 * largest(inputs)


def _side_by_side(mean: Pool, largest: Pool, axes: Shape, inputs: Values) -> Array:
    x = checks.array("inputs", inputs)
    channels, means = _channel_axis(x, axes), mean(x)
    flattened = means.ndim < x.ndim
    return jnp.concatenate([means, largest(x).astype(means.dtype)], 1 if flattened else channels)


def _flattened(pool: Pool, axes: Shape, inputs: Values) -> Array:
    """Pools and flattens. The channels go first whatever the layout, since the classifier's weights
    are in that order.
    """
    pooled = pool(inputs)
    return jax.lax.collapse(jnp.moveaxis(pooled, _channel_axis(pooled, axes), 1), 1)


def read_head(kind: str, module: Any, axes: Shape) -> Pool:
    mean: Pool
    largest: Pool
    if kind.startswith("Fast"):
        whole = functools.partial(global_pool, axes=axes, keepdims=not module.flatten)
        mean, largest = functools.partial(whole, mode="mean"), functools.partial(whole, mode="max")
    else:
        mean = functools.partial(adaptive_avg_pool, output_shape=module.output_size, axes=axes)
        largest = functools.partial(adaptive_max_pool, output_shape=module.output_size, axes=axes)
    return {
        "avg": mean,
        "max": largest,
        "avgmax": functools.partial(_halfway, mean, largest),
        "catavgmax": functools.partial(_side_by_side, mean, largest, axes),
    }[_POOL_TYPES[kind]]


def read_selector(module: Any, pool: Pool, axes: Shape) -> Pool:
    """Reads a `SelectAdaptivePool2d`, whose inner pooling has already been read as `pool`."""
    flattens = type(module.flatten).__name__ == "Flatten"
    return functools.partial(_flattened, pool, axes) if flattens else pool
