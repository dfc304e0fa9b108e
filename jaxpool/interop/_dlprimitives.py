"""dlprimitives' `Pooling2D` and `GlobalPooling`."""

from typing import Any

from jaxpool._core.checks import Ints
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import Fields, spatial_axes


def from_dlprimitives(layer: Any, *, axes: Ints | None = None) -> PoolSpec:
    """A dlprimitives operator, on `[N, C, H, W]`. `PoolSpec.backward` has its `factor`.

    >>> from_dlprimitives({"type": "Pooling2D", "options": {"kernel": 2, "stride": 2}})
    PoolSpec('max', (2, 2), strides=(2, 2), count_include_pad=False, axes=(2, 3))
    """
    fields = Fields("dlprimitives", layer, nested=["options"])
    is_global = fields.choice("type", {"Pooling2D": False, "GlobalPooling": True})
    mode = fields.choice("mode", {"max": "max", "avg": "mean"}, "max")
    window: dict[str, Any] = {"window_shape": None}
    if not is_global:
        window = {
            "window_shape": fields.integers("kernel", 2),
            "strides": fields.integers("stride", 2, 1),
            "padding": fields.integers("pad", 2, 0, low=0),
            "ceil_mode": fields.flag("ceil_mode"),
            "count_include_pad": fields.flag("count_include_pad"),
        }
    fields.finish("frozen")
    return PoolSpec(mode, **window, axes=spatial_axes(2, axes))
