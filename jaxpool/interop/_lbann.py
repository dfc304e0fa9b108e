"""LBANN's pooling layer."""

from typing import Any

from jaxpool._core.checks import Ints
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import Fields, spatial_axes

_MODES = {"max": ("max", True), "average": ("mean", True), "average_no_pad": ("mean", False)}
_KEYS = ("pool_dims", "pool_strides", "pool_pads")


def from_lbann(layer: Any, *, axes: Ints | None = None) -> PoolSpec:
    """LBANN's `pooling` message, or the layer around it, on `[N, C, *spatial]`.

    Padding never wins a max, as on LBANN's GPU path; its CPU path pads with zeros.

    >>> from_lbann({"pool_mode": "max", "num_dims": 2, "pool_dims_i": 3, "pool_strides_i": 2})
    PoolSpec('max', (3, 3), strides=(2, 2), axes=(2, 3))
    """
    fields = Fields("LBANN", layer, nested=["pooling"])
    mode, include_pad = fields.choice("pool_mode", _MODES)
    if fields.flag("has_vectors", "pool_dims" in fields and "pool_dims_i" not in fields):
        suffix, rank = "", fields.integer("num_dims", 0, low=0) or None
    else:
        suffix, rank = "_i", fields.integer("num_dims")
    window = fields.integers(f"pool_dims{suffix}", rank)
    strides = fields.integers(f"pool_strides{suffix}", len(window), 1)
    pads = fields.integers(f"pool_pads{suffix}", len(window), 0, low=0)
    other_form = (key if suffix else f"{key}_i" for key in _KEYS)
    fields.finish(*other_form, "data_layout", "device_allocation", "parallel_strategy", "freeze")
    axes = spatial_axes(len(window), axes)
    return PoolSpec(mode, window, strides, pads, count_include_pad=include_pad, axes=axes)
