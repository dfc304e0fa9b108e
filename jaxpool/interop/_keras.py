"""Keras's pooling layers, read through their configs."""

import functools
import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jax import Array

from jaxpool._core import checks
from jaxpool._core.types import Values
from jaxpool._ops.adaptive import adaptive_avg_pool, adaptive_max_pool
from jaxpool._ops.global_pool import global_pool
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import REQUIRED, Fields, lookup
from jaxpool.interop._models import by_name, is_pooling, only_layer
from jaxpool.interop._sources import from_json, is_path, unreadable

KerasPool = PoolSpec | Callable[..., Array]

_FORMAT = "Keras's JSON or a .keras archive"
_NAME = re.compile(r"(Global|Adaptive|)(Max|Average|Avg)Pool(?:ing)?([123])D", re.IGNORECASE)
_OWN_MODULE = re.compile(r"(keras|tf_keras|tensorflow)(\.|$)")
_UNUSED = (
    "trainable", "dtype", "autocast", "activity_regularizer", "build_config", "inbound_nodes",
    "shared_object_id", "batch_input_shape", "input_shape", "keras_version", "backend",
)  # fmt: skip


def _parsed(source: object) -> object:
    """Nothing in an archive is run, and only its config is read."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source if is_path(source) else None
    if isinstance(file, (io.BytesIO, str, os.PathLike)) and zipfile.is_zipfile(file):
        try:
            with zipfile.ZipFile(file) as archive:
                source = archive.read("config.json")
        except (KeyError, zipfile.BadZipFile) as error:
            raise unreadable(source, _FORMAT, error) from None
    return from_json(source, _FORMAT)


def _is_live(layer: object) -> bool:
    return hasattr(layer, "get_config") and not isinstance(layer, type)


def _class_name(layer: object) -> str:
    """That of the Keras layer whose `call` a live one has, or else its own."""
    if not _is_live(layer):
        return str(lookup(layer, "class_name"))
    for ancestor in type(layer).__mro__:
        if _OWN_MODULE.match(ancestor.__module__) and _NAME.fullmatch(ancestor.__name__):
            return ancestor.__name__
        if "call" in vars(ancestor):
            break
    return f"{type(layer).__module__}.{type(layer).__name__}"


def _inner(layer: Any) -> list[object]:
    """The layers of a model, or what a wrapper such as `TimeDistributed` holds."""
    if _is_live(layer):
        flatten = getattr(layer, "_flatten_layers", None)
        return list(flatten(include_self=False, recursive=False)) if flatten else []
    config = lookup(layer, "config") or layer
    values = config.values() if isinstance(config, Mapping) else [config]
    entries = (e for value in values for e in (value if isinstance(value, list) else [value]))
    return [
        entry
        for entry in entries
        if isinstance(entry, Mapping)
        and lookup(entry, "class_name")
        and lookup(entry, "class_name") not in ("DTypePolicy", "Policy", "__tuple__")
    ]


def _name(layer: Any) -> object:
    if _is_live(layer):
        return layer.name
    config = lookup(layer, "config")
    own = lookup(config, "name") if isinstance(config, Mapping) else None
    return own or lookup(layer, "name") or _class_name(layer)


def _walk(model: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    for layer in _inner(model):
        name = f"{prefix}{_name(layer)}"
        inside = list(_walk(layer, f"{name}/"))
        ancestors = [kind.__name__ for kind in type(layer).__mro__]
        kind = _class_name(layer).rpartition(".")[2]
        if inside:
            yield from inside
        elif is_pooling(kind) or any(map(_NAME.fullmatch, ancestors)):
            yield name, layer


def find_layers(model: object) -> dict[str, object]:
    parsed = _parsed(model)
    if not _inner(parsed):
        raise ValueError(
            "`model` has no `layers`, so it is no Keras model. "
            "Check `framework`, or read a single layer with `from_keras`."
        )
    return by_name(_walk(parsed))


def _kind(layer: object) -> re.Match[str]:
    name, module, registered = _class_name(layer), None, None
    if not _is_live(layer):
        if lookup(layer, "class_name") is None:
            raise ValueError(
                "`layer` has no `class_name`, and `get_config()` does not tell a max from an "
                'average. Pass the layer, or {"class_name": "MaxPooling2D", "config": config}.'
            )
        module, registered = lookup(layer, "module"), lookup(layer, "registered_name")
    if module and not _OWN_MODULE.match(str(module)):
        name = f"{module}.{name}"
    elif registered and ">" in str(registered):
        name = str(registered)
    if not (match := _NAME.fullmatch(name)):
        raise ValueError(
            f"`layer` is a {name}, which jaxpool cannot reproduce. Pass one of Keras's own "
            "MaxPooling, AveragePooling, or their Global and Adaptive forms, in 1D, 2D or 3D."
        )
    return match


def _untagged(value: object) -> object:
    """Some of Keras's writers store a tuple as an object of the class "__tuple__"."""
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

    >>> config = {"pool_size": 3, "padding": "same"}
    >>> from_keras({"class_name": "AveragePooling1D", "config": config})
    PoolSpec('mean', (3,), strides=(3,), padding='SAME', count_include_pad=False)
    """
    layer = _parsed(layer)
    if (inside := by_name(_walk(layer))) or (_inner(layer) and not is_pooling(_class_name(layer))):
        layer = only_layer("keras", inside)
    scope, statistic, digit = _kind(layer).groups()
    scope, mode, rank = scope.lower(), "max" if statistic.lower() == "max" else "mean", int(digit)
    config = layer.get_config() if _is_live(layer) else layer  # type: ignore[attr-defined]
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
            mode, window, fields.integers("strides", rank, window),
            fields.choice("padding", {"valid": "VALID", "same": "SAME"}, "valid"),
            count_include_pad=mode == "max", axes=None if last else axes,
        )  # fmt: skip
    fields.finish("class_name", "module", "registered_name", *_UNUSED)
    return pool
