"""OpenVINO's `MaxPool` and `AvgPool`, and the `Pooling` of older files."""

import math
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxpool._core.checks import Ints
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import Fields, spatial_axes

_ROUNDINGS = {"floor": False, "ceil": "keep", "ceil_torch": True}
_PADDINGS = {
    "explicit": None, "notset": None, "valid": "VALID",
    "same_upper": "SAME", "same_lower": "SAME_LOWER",
}  # fmt: skip
# `axis` and `index_element_type` shape only MaxPool's second output.
_UNUSED = ("axis", "index_element_type", "precision", "rt_info")


def _geometry(fields: Fields) -> tuple[Any, Any, Any]:
    """The window, the strides and the pairs of padding."""
    if "kernel-x" in fields:
        window = [fields.integer(f"kernel-{axis}") for axis in "yx"]
        strides: Any = [fields.integer(f"stride-{axis}", 1) for axis in "yx"]
        begin: Any = [fields.integer(f"pad-{axis}", 0, low=0) for axis in "yx"]
        end = [fields.integer(f"pad-{side}", n, low=0) for side, n in zip("br", begin, strict=True)]
        return window, strides, list(zip(begin, end, strict=True))
    kernel = fields.integers("kernel")
    pads = (fields.integers(key, len(kernel), 0, low=0) for key in ("pads_begin", "pads_end"))
    return kernel, fields.integers("strides", len(kernel), 1), list(zip(*pads, strict=True))


def from_openvino(
    layer: Any, *, axes: Ints | None = None, dtype: DTypeLike | None = None
) -> PoolSpec:
    """An OpenVINO IR layer, as its XML element or its attributes, on `[N, C, *spatial]`.

    An average of int8 or uint8 keeps its type, unless `dtype` names another.

    >>> spec = from_openvino({"type": "AvgPool", "kernel": "1, 2", "strides": "1, 2"})
    >>> spec(jnp.array([[[[1, 2, 2, 3]]]], jnp.int8)).ravel().tolist()
    [2, 2]
    """
    fields = Fields("OpenVINO", layer, nested=["data", "pooling", "pooling_data"])
    kind = fields.choice("type", {"MaxPool": "max", "AvgPool": "mean", "Pooling": None})
    mode = kind or fields.choice("pool-method", {"max": "max", "avg": "mean"}, "max")
    window, strides, pairs = _geometry(fields)
    dilation = fields.integers("dilations", len(window), 1)
    named = fields.choice("auto_pad", _PADDINGS, "explicit")
    ceil_mode = fields.choice("rounding_type", _ROUNDINGS, "floor")
    counts_padding = not fields.flag("exclude-pad", default=kind is not None)
    fields.finish(*_UNUSED)

    skips = any(s > (k - 1) * d + 1 for k, s, d in zip(window, strides, dilation, strict=True))
    if ceil_mode == "keep" and skips and named and named != "VALID":
        problem = "which under `auto_pad` adds a window that jaxpool cannot. Use explicit padding"
        raise fields.error("rounding_type", "ceil", problem)
    options: dict[str, Any] = {"dtype": dtype}
    if mode == "mean":
        full_kernel = counts_padding and not named and any(map(any, pairs))
        options = {
            "count_include_pad": counts_padding,
            "divisor": math.prod(window) if full_kernel else None,
            "dtype": "same" if dtype is None else dtype,
        }
    if mode == "max" or not counts_padding:
        options["empty"] = float(np.finfo(np.float32).min) if mode == "max" else math.nan
    return PoolSpec(
        mode, window, strides, named or pairs, dilation=dilation, ceil_mode=ceil_mode,
        axes=spatial_axes(len(window), axes), **options,
    )  # fmt: skip
