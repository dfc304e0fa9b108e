"""MNN's `Pooling3D`."""

from typing import Any

from jaxpool._core.checks import Ints
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import Fields, spatial_axes

# Enumerations come as names or as numbers.
_MODES = {"MAXPOOL": "max", "AVEPOOL": "mean", "0": "max", "1": "mean"}
_PADDINGS = {"CAFFE": None, "VALID": "VALID", "SAME": "SAME", "0": None, "1": "VALID", "2": "SAME"}


def from_mnn(op: Any, *, axes: Ints | None = None) -> PoolSpec:
    """An MNN op from its JSON, on `[N, C, D, H, W]` or NC4HW4's `[N, C / 4, D, H, W, 4]`.

    >>> from_mnn({"type": "Pooling3D", "main": {"type": "AVEPOOL", "isGlobal": True}})
    PoolSpec('mean', None, axes=(2, 3, 4))
    """
    outer = Fields("MNN", op)
    outer.choice("type", {"Pooling3D": None})
    fields = outer.section("main")
    outer.finish("main_type", "inputIndexes", "outputIndexes", "defaultDimentionFormat")
    mode, axes = fields.choice("type", _MODES, "MAXPOOL"), spatial_axes(3, axes)
    if fields.flag("isGlobal"):
        fields.finish("kernels", "strides", "pads", "padType")
        return PoolSpec(mode, None, axes=axes)
    window, strides = fields.integers("kernels", 3), fields.integers("strides", 3, 1)
    named = fields.choice("padType", _PADDINGS, "CAFFE")
    padding = named or fields.integers("pads", 3, 0, low=0)
    fields.finish("pads")
    counted = (False, not named, not named)  # never the depth's padding
    return PoolSpec(mode, window, strides, padding, count_include_pad=counted, axes=axes)
