"""OpenVINO's `MaxPool` and `AvgPool`, their adaptive forms, and the `Pooling` of older files."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from xml.etree.ElementTree import Element

import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import dtypes
from jaxpool._core.types import CeilMode, Ints
from jaxpool._ops.adaptive import adaptive_avg_pool, adaptive_max_pool
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import Fields, spatial_axes
from jaxpool.interop._models import by_name, is_pooling, only_layer
from jaxpool.interop._sources import Description, from_xml

_FORMAT = "the XML of an OpenVINO IR"
_ADAPTIVE = {"AdaptiveAvgPool": "mean", "AdaptiveMaxPool": "max"}
_ROUNDINGS: dict[str, CeilMode] = {"floor": False, "ceil": "keep", "ceil_torch": True}
_PADDINGS = {
    "explicit": None,
    "notset": None,
    "valid": "VALID",
    "same_upper": "SAME",
    "same_lower": "SAME_LOWER",
}
# These keys are ignored. `axis` and `index_element_type` affect only MaxPool's second output.
_UNUSED = ("axis", "index_element_type", "precision", "rt_info", "output_names", "group")


def find_layers(model: object) -> dict[str, Element]:
    root = from_xml(model, _FORMAT)
    if not isinstance(root, Element):
        raise TypeError(
            f"`model` must be an IR's .xml file, as a path, text, bytes or element, got "
            f"{type(model).__name__}. Write one with `openvino.save_model`."
        )
    if root.find(".//layers") is None and root.tag not in ("layers", "layer"):
        raise ValueError(f"The XML's <{root.tag}> holds no <layers>, so it is no OpenVINO IR.")
    return by_name(
        (layer.get("name") or layer.get("type"), layer)
        for layer in root.iter("layer")
        if is_pooling(layer.get("type"))
    )


def _port_shape(layer: object, side: str) -> tuple[int, ...]:
    """The shape that the file records for the first port. Dynamic sizes are 0."""
    port = layer.find(f"{side}/port") if isinstance(layer, Element) else None
    sizes = [] if port is None else [(dim.text or "").strip() for dim in port.findall("dim")]
    return tuple(int(size) if size.isdecimal() else 0 for size in sizes)


def _geometry(fields: Fields) -> tuple[tuple[int, ...], tuple[int, ...], list[tuple[int, int]]]:
    """The window, the strides and the pairs of padding."""
    if "kernel-x" in fields:
        window = tuple(fields.integer(f"kernel-{axis}") for axis in "yx")
        strides = tuple(fields.integer(f"stride-{axis}", 1) for axis in "yx")
        begin = tuple(fields.integer(f"pad-{axis}", 0, low=0) for axis in "yx")
        ends = zip("br", begin, strict=True)
        end = tuple(fields.integer(f"pad-{side}", n, low=0) for side, n in ends)
    else:
        window = fields.integers("kernel")
        strides = fields.integers("strides", len(window), 1)
        begin = fields.integers("pads_begin", len(window), 0, low=0)
        end = fields.integers("pads_end", len(window), 0, low=0)
    # Version 2 of the IR lists the strides a second time, together with those of the batch and the
    # channels. The two lists must agree.
    again = fields.integers("stride", None, strides)
    if again not in (strides, (1, 1, *strides), (1, *strides, 1)):
        problem = f"but the strides that OpenVINO reads, from the other keys, are {strides}"
        raise fields.error("stride", again, f"{problem}. Make them agree")
    return window, strides, list(zip(begin, end, strict=True))


def _recorded_rounding(layer: object, spec: Callable[..., PoolSpec], stated: CeilMode) -> CeilMode:
    """Returns the rounding that gives the output shape which an older file records. Such a file may
    leave `rounding_type` out even where it rounds up.
    """
    before, after = _port_shape(layer, "input"), _port_shape(layer, "output")
    for rounding in (stated, True, "keep"):
        with contextlib.suppress(ValueError):  # no shapes are recorded, or none of this rank
            if spec(ceil_mode=rounding).output_shape(before)[2:] == after[2:]:
                return rounding
    return stated


def _window(layer: object, axes: Ints | None, dtype: DTypeLike | None) -> PoolSpec:
    fields = Fields("OpenVINO", layer, nested=["data", "pooling", "pooling_data"])
    kind = fields.choice("type", {"MaxPool": "max", "AvgPool": "mean", "Pooling": None})
    mode = kind or fields.choice("pool-method", {"max": "max", "avg": "mean"}, "max")
    window, strides, pairs = _geometry(fields)
    dilation = fields.integers("dilations", len(window), 1)
    named = fields.choice("auto_pad", _PADDINGS, "explicit")
    has_rounding = "rounding_type" in fields
    ceil_mode = fields.choice("rounding_type", _ROUNDINGS, "floor")
    counts_padding = not fields.flag("exclude-pad", default=kind is not None)
    fields.finish(*_UNUSED)

    spec = functools.partial(
        PoolSpec,
        mode,
        window,
        strides,
        named or pairs,
        dilation=dilation,
        axes=spatial_axes(len(window), None),
    )
    if kind is None and (ceil_mode or not has_rounding):
        ceil_mode = _recorded_rounding(layer, spec, ceil_mode)
    skips = any(s > (k - 1) * d + 1 for k, s, d in zip(window, strides, dilation, strict=True))
    if ceil_mode == "keep" and skips and named and named != "VALID":
        problem = "which under `auto_pad` adds a window that jaxpool cannot. Use explicit padding"
        raise fields.error("rounding_type", "ceil", problem)
    spec = functools.partial(spec, ceil_mode=ceil_mode, axes=spatial_axes(len(window), axes))
    if mode == "max":
        return spec(dtype=dtype, empty=float(np.finfo(np.float32).min))
    is_integer = dtype not in (None, "same") and not dtypes.is_inexact(dtypes.named(dtype))
    full_kernel = counts_padding and not named and any(map(any, pairs))
    return spec(
        count_include_pad=counts_padding,
        divisor=math.prod(window) if full_kernel else None,
        dtype="same" if dtype is None else dtype,
        # In a window of only padding OpenVINO divides 0 by 0, which gives NaN, or 0 for integers.
        empty=None if counts_padding or is_integer else math.nan,
    )


def _adaptive(
    layer: Element, axes: Ints | None, dtype: DTypeLike | None
) -> PoolSpec | Callable[[ArrayLike], Array]:
    # The output sizes are an input of the layer, whose values lie in the .bin file, which is not
    # read. They are taken from the shape that the XML records for the layer's output.
    mode, sizes = _ADAPTIVE[layer.attrib["type"]], _port_shape(layer, "output")[2:]
    if not sizes or 0 in sizes:
        raise ValueError(
            f"The OpenVINO {layer.get('type')} layer's output size is not in the XML. "
            "Call `adaptive_avg_pool` or `adaptive_max_pool` with it."
        )
    axes = spatial_axes(len(sizes), axes)
    if set(sizes) == {1}:
        result = "same" if dtype is None else dtype
        return PoolSpec(mode, None, axes=axes, dtype=result if mode == "mean" else None)
    if mode == "mean" and dtype is not None:
        raise ValueError("`dtype` does not apply to adaptive bins. Leave it out, and cast.")
    if mode == "mean":
        return functools.partial(adaptive_avg_pool, output_shape=sizes, axes=axes)
    return functools.partial(adaptive_max_pool, output_shape=sizes, axes=axes)


def read_layer(
    layer: object, *, axes: Ints | None = None, dtype: DTypeLike | None = None
) -> PoolSpec | Callable[[ArrayLike], Array]:
    """Reads one layer of a whole model as `from_openvino` does, but applies `dtype` only to
    averages.
    """
    if isinstance(layer, Element) and layer.get("type") in _ADAPTIVE:
        return _adaptive(layer, axes, dtype)
    spec = _window(layer, axes, None)
    return _window(layer, axes, dtype) if spec.mode == "mean" else spec


def from_openvino(
    layer: Description, *, axes: Ints | None = None, dtype: DTypeLike | None = None
) -> PoolSpec:
    """An OpenVINO IR layer, as its XML or its attributes, on `[N, C, *spatial]`.

    An average of int8 or uint8 keeps its type, unless `dtype` names another. Where a window
    holds only padding, a mean that excludes it is NaN; name an integer `dtype` to get 0 there.

    Examples:
        >>> layer = '<layer type="AvgPool"><data kernel="1, 2" strides="1, 2"/></layer>'
        >>> spec = from_openvino(layer)
        >>> spec(jnp.array([[[[1, 2, 2, 3]]]], jnp.int8)).ravel().tolist()
        [2, 2]
    """
    found = from_xml(layer, _FORMAT)
    if isinstance(found, Element) and found.tag in ("net", "Net", "layers"):
        found = only_layer("openvino", find_layers(found))
    if isinstance(found, Element) and found.get("type") in _ADAPTIVE:
        if isinstance(spec := _adaptive(found, axes, dtype), PoolSpec):
            return spec
        raise ValueError(
            f"This {found.get('type')} has no fixed window, so it is no PoolSpec. "
            'Read it with `pooling_layers(xml, "openvino")`.'
        )
    return _window(found, axes, dtype)
