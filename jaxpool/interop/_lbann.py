"""LBANN's pooling layer."""

from __future__ import annotations

import warnings

from jaxpool._core.types import Ints
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import Fields, lookup, repeated, spatial_axes
from jaxpool.interop._models import by_name, only_layer
from jaxpool.interop._prototext import parse_prototext
from jaxpool.interop._sources import Description, as_text, parse_json, parsed

_MODES = {"max": ("max", None), "average": ("mean", True), "average_no_pad": ("mean", False)}
_KEYS = ("pool_dims", "pool_strides", "pool_pads")
# These keys say where and in what precision the layer runs, and are ignored.
_UNUSED = (
    "datatype",
    "data_layout",
    "device_allocation",
    "parallel_strategy",
    "grid_tag",
    "hint_layer",
    "freeze",
)


def _parse(content: bytes | str) -> object:
    text = as_text(content)
    return parse_json(text) if text.lstrip().startswith("{") else parse_prototext(text)


def _load(source: object) -> object:
    """Parses `source`. If it is a whole experiment, this returns the model in it."""
    message = parsed(source, "LBANN's prototext", _parse)
    model = lookup(message, "model")
    return message if model is None else model


def find_layers(model: object) -> dict[str, object]:
    layers = lookup(_load(model), "layer")
    if layers is None:
        raise ValueError(
            "`model` has no `layer`, so it is no LBANN model. "
            "Check `framework`, or read a single layer with `from_lbann`."
        )
    return by_name(
        (lookup(layer, "name") or kind, layer)
        for layer in repeated(layers)
        for kind in ("pooling", "unpooling")
        if lookup(layer, kind) is not None
    )


def _sizes(fields: Fields, key: str, vectors: bool, rank: int, low: int) -> tuple[int, ...]:
    """Reads sizes that LBANN writes either as a list, `key`, or as one number, `key_i`. The form
    that `vectors` names comes first, and the default is `low`.
    """
    own, other = (key, f"{key}_i") if vectors else (f"{key}_i", key)
    if own in fields:
        return fields.integers(own, rank, low=low)
    # Protobuf writes 0 for a number that was never set, so a 0 is raised to the default, `low`.
    return tuple(max(size, low) for size in fields.integers(other, rank, low, low=0))


def from_lbann(layer: Description, *, axes: Ints | None = None) -> PoolSpec:
    """LBANN's `pooling` message, or the layer around it, on `[N, C, *spatial]`.

    Padding never wins a max, as on LBANN's GPU path; its CPU path pads with zeros.

    Examples:
        >>> from_lbann('pooling { pool_mode: "max" num_dims: 2 pool_dims_i: 3 pool_strides_i: 2 }')
        PoolSpec('max', (3, 3), strides=(2, 2), axes=(2, 3))
    """
    message = _load(layer)
    if lookup(message, "layer") is not None:
        message = only_layer("lbann", find_layers(message))
    if lookup(message, "unpooling") is not None:
        raise ValueError("LBANN's `unpooling` needs its pooling layer's indices. Use `max_unpool`.")
    fields = Fields("LBANN", message, nested=["pooling"])
    mode, include_pad = fields.choice("pool_mode", _MODES)
    vectors = fields.flag("has_vectors", "pool_dims" in fields and "pool_dims_i" not in fields)
    if vectors:
        window = fields.integers("pool_dims", fields.integer("num_dims", 0, low=0) or None)
    else:
        window = fields.integers("pool_dims_i", fields.integer("num_dims"))
    rank = len(window)
    if (
        not vectors
        and "pool_pads_i" not in fields
        and any(fields.integers("pool_pads", None, 0, low=0))
    ):
        warnings.warn(
            "Without `has_vectors`, LBANN ignores `pool_pads`, and so does jaxpool. "
            "To pad, write `pool_pads_i`.",
            stacklevel=2,
        )
    strides = _sizes(fields, "pool_strides", vectors, rank, low=1)
    pads = _sizes(fields, "pool_pads", vectors, rank, low=0)
    fields.finish(*(f"{key}_i" if vectors else key for key in _KEYS), *_UNUSED)
    axes = spatial_axes(rank, axes)
    return PoolSpec(mode, window, strides, pads, count_include_pad=include_pad, axes=axes)
