"""dlprimitives' `Pooling2D` and `GlobalPooling`."""

from __future__ import annotations

from jaxpool._core.types import Ints
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import Fields, lookup, repeated, spatial_axes
from jaxpool.interop._models import by_name, is_pooling, only_layer
from jaxpool.interop._sources import Description, from_json5

_FORMAT = "dlprimitives' JSON"


def find_layers(model: object) -> dict[str, object]:
    operators = lookup(from_json5(model, _FORMAT), "operators")
    if operators is None:
        raise ValueError(
            "`model` has no `operators`, so it is no dlprimitives net. "
            "Check `framework`, or read a single operator with `from_dlprimitives`."
        )
    return by_name(
        (lookup(op, "name") or lookup(op, "type"), op)
        for op in repeated(operators)
        if is_pooling(lookup(op, "type"))
    )


def from_dlprimitives(layer: Description, *, axes: Ints | None = None) -> PoolSpec:
    """Reads a dlprimitives operator, for `[N, C, H, W]`. For the `factor` of its backward pass, see
    `PoolSpec.backward`.

    Examples:
        >>> from_dlprimitives({"type": "Pooling2D", "options": {"kernel": 2, "stride": 2}})
        PoolSpec('max', (2, 2), strides=(2, 2), count_include_pad=False, axes=(2, 3))
    """
    operator = from_json5(layer, _FORMAT)
    if lookup(operator, "operators") is not None:
        operator = only_layer("dlprimitives", find_layers(operator))
    fields = Fields("dlprimitives", operator, nested=["options"])
    is_global = fields.choice("type", {"Pooling2D": False, "GlobalPooling": True})
    mode = fields.choice("mode", {"max": "max", "avg": "mean"}, "max")
    if is_global:
        fields.finish("frozen")
        return PoolSpec(mode, None, axes=spatial_axes(2, axes))
    spec = PoolSpec(
        mode,
        fields.integers("kernel", 2),
        fields.integers("stride", 2, 1),
        fields.integers("pad", 2, 0, low=0),
        ceil_mode=fields.flag("ceil_mode"),
        count_include_pad=fields.flag("count_include_pad"),
        axes=spatial_axes(2, axes),
    )
    fields.finish("frozen")
    return spec
