"""Keras's pooling layers, read through their configs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from jaxpool._core import checks
from jaxpool._core.types import Values
from jaxpool._ops.adaptive import adaptive_avg_pool, adaptive_max_pool
from jaxpool._ops.global_pool import global_pool
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import REQUIRED, Fields, lookup
from jaxpool.interop._keras_files import load_config
from jaxpool.interop._keras_models import NAME, class_name, inner_layers, is_live, walk
from jaxpool.interop._models import Unreadable, by_name, is_pooling, only_layer

KerasPool = PoolSpec | Callable[..., Array]

_UNUSED = (
    "trainable",
    "dtype",
    "autocast",
    "activity_regularizer",
    "build_config",
    "inbound_nodes",
    "shared_object_id",
    "batch_input_shape",
    "input_shape",
    "keras_version",
    "backend",
)


def find_layers(model: object) -> dict[str, object]:
    parsed = load_config(model)
    found = by_name(walk(parsed))
    if not found and not inner_layers(parsed):
        raise ValueError(
            "`model` has no `layers`, so it is no Keras model. "
            "Check `framework`, or read a single layer with `from_keras`."
        )
    return found


def _operation_rank(operation: Any) -> int:
    """Returns how many axes a call of `keras.ops` pools. Its name does not say, so this is the rank
    of its input less two.
    """
    try:
        if is_live(operation):
            return len(operation.input.shape) - 2
        return len(operation["inbound_nodes"][0]["args"][0]["config"]["shape"]) - 2
    except (AttributeError, LookupError, TypeError):
        raise ValueError(
            f"`layer` is a {class_name(operation)} with no input to tell its number of axes. "
            "Pass its whole model, or a layer such as MaxPooling2D."
        ) from None


def _kind(layer: object) -> tuple[str, str, int]:
    """Returns the layer's scope ("global", "adaptive" or ""), its mode, and its number of pooled
    axes.
    """
    if not is_live(layer) and lookup(layer, "class_name") is None:
        raise ValueError(
            "`layer` has no `class_name`, and `get_config()` does not tell a max from an "
            'average. Pass the layer, or {"class_name": "MaxPooling2D", "config": config}.'
        )
    if not (match := NAME.fullmatch(class_name(layer))):
        raise ValueError(
            f"`layer` is a {class_name(layer)}, which jaxpool cannot reproduce. Pass one of "
            "Keras's own MaxPooling, AveragePooling, or their Global and Adaptive forms, in 1D, 2D "
            "or 3D."
        )
    rank = int(match[3]) if match[3] else _operation_rank(layer)
    return match[1].lower(), "max" if match[2].lower() == "max" else "mean", rank


def _untagged(value: object) -> object:
    """Turns objects of the class "__tuple__", as some versions of Keras store tuples, into their
    items.
    """
    if not isinstance(value, Mapping):
        return value
    if value.get("class_name") == "__tuple__":
        return value.get("items") or lookup(value.get("config", {}), "value") or value
    return {key: _untagged(entry) for key, entry in value.items()}


def _mean_of_steps(
    inputs: Values, mask: Values | None = None, *, axis: int, keepdims: bool
) -> Array:
    if mask is not None:
        x, mask = checks.array("inputs", inputs), checks.array("mask", mask)
        steps = (*x.shape[:-2], x.shape[axis]) if x.ndim > 1 else x.shape
        checks.same_shape("mask", mask.shape, "the batch and the steps", steps)
        mask = mask[..., None] if axis == -2 else mask[..., None, :]
    return global_pool(inputs, axes=axis, mask=mask, keepdims=keepdims)


def from_keras(layer: object) -> KerasPool:
    """A Keras pooling layer, on arrays in its `data_format`. Keras need not be installed.

    The result is a `PoolSpec` for windows, and otherwise a function; that of
    `GlobalAveragePooling1D` is `f(inputs, mask=None)`. It keeps its input's dtype, whatever the
    layer's dtype policy.

    Args:
        layer: The layer, or what `keras.layers.serialize` makes of it, as a dict, JSON or a path.

    Examples:
        >>> config = {"pool_size": 3, "padding": "same"}
        >>> from_keras({"class_name": "AveragePooling1D", "config": config})
        PoolSpec('mean', (3,), strides=(3,), padding='SAME', count_include_pad=False)
    """
    layer = load_config(layer)
    if not is_pooling(class_name(layer)) or inner_layers(layer):
        inside = by_name(walk(layer))
        layer = only_layer("keras", inside) if inside or inner_layers(layer) else layer
    if isinstance(layer, Unreadable):
        raise ValueError(layer.reason)
    scope, mode, rank = _kind(layer)
    config = layer.get_config() if is_live(layer) else layer  # type: ignore[attr-defined]
    fields = Fields("Keras", _untagged(config), nested=["config"])
    last = fields.choice(
        "data_format", {"channels_last": True, "channels_first": False}, "channels_last"
    )
    axes = tuple(range(-rank - last, -last))
    pool: KerasPool
    if scope == "adaptive":
        function = adaptive_max_pool if mode == "max" else adaptive_avg_pool
        sizes = fields.integers("output_size", rank)
        pool = functools.partial(function, output_shape=sizes, axes=axes)
    elif scope == "global" and (mode, rank) == ("mean", 1):
        pool = functools.partial(_mean_of_steps, axis=axes[0], keepdims=fields.flag("keepdims"))
    elif scope == "global":
        pool = functools.partial(
            global_pool, mode=mode, axes=axes, keepdims=fields.flag("keepdims")
        )
    else:
        window = fields.integers("pool_size", rank, 2 if mode == "max" else REQUIRED)
        pool = PoolSpec(
            mode,
            window,
            fields.integers("strides", rank, window),
            fields.choice("padding", {"valid": "VALID", "same": "SAME"}, "valid"),
            count_include_pad=None if mode == "max" else False,
            axes=None if last else axes,
        )
    fields.finish("class_name", "module", "registered_name", *_UNUSED)
    return pool
