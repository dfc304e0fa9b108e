"""MNN's `Pooling` and `Pooling3D`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks, dtypes
from jaxpool._core.types import Ints
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._any_rank import AnyRankSpec
from jaxpool.interop._fields import Fields, lookup, repeated, spatial_axes
from jaxpool.interop._models import by_name, is_pooling, only_layer
from jaxpool.interop._sources import Description, from_json

_FORMAT = "MNN's JSON, which `MNNConvert -f MNN --modelFile net.mnn --JsonFile net.json` writes"
# Enumerations come as names or as numbers.
_MODES = {"MAXPOOL": "max", "AVEPOOL": "mean", "0": "max", "1": "mean"}
_PADDINGS = {"CAFFE": None, "VALID": "VALID", "SAME": "SAME", "0": None, "1": "VALID", "2": "SAME"}
_COUNTS = {
    "DEFAULT": None,
    "INCLUDE_PADDING": True,
    "EXCLUDE_PADDING": False,
    "0": None,
    "1": True,
    "2": False,
}
_WINDOW_KEYS = {
    2: (
        "kernelX",
        "kernelY",
        "strideX",
        "strideY",
        "padX",
        "padY",
        "pads",
        "padType",
        "ceilModel",
        "countType",
        "dataType",
    ),
    3: ("kernels", "strides", "pads", "padType"),
}


@dataclasses.dataclass(frozen=True)
class _Axis:
    """One axis of MNN's `Pooling`. Its padding at the end, `high`, affects only the number of
    windows.
    """

    window: int
    stride: int
    low: int
    high: int
    same: bool
    ceil: bool

    def fits_a_spec(self, mode: str, counted: bool) -> bool:
        if mode == "mean":
            return self.high >= 0 and not (counted and (self.same or self.low != self.high))
        overhang = self.stride - 1 if self.ceil else 0
        return self.high >= 0 and max(self.low, self.high + overhang) < self.window

    def pool(self, x: Array, axis: int, mode: str, counted: bool) -> Array:
        """Pools one axis as MNN does. A max repeats the edge elements as far as its windows reach,
        and a mean that counts padding counts `low` of it on both sides.
        """
        size, low = x.shape[axis], self.low
        room = size - 1 if self.same else max(size + low + self.high - self.window, 0)
        starts = np.arange(0, room + (self.stride if self.ceil else 1), self.stride)
        if self.same:
            low = max(starts[-1] + self.window - size, 0) // 2
        starts, stops = starts - low, starts - low + self.window
        if mode == "max":
            extended = jnp.take(x, np.arange(-low, stops[-1]).clip(0, size - 1), axis)
            return PoolSpec("max", self.window, self.stride, axes=axis)(extended)
        padding = [(low, stops[-1] - size)]
        totals = PoolSpec("sum", self.window, self.stride, padding, axes=axis)(x)
        margin = low if counted else 0
        counts = np.minimum(stops, size + margin) - np.maximum(starts, -margin)
        shape = [-1 if n == axis % x.ndim else 1 for n in range(x.ndim)]
        return totals / counts.clip(1).reshape(shape).astype(totals.dtype)


def _axis_by_axis(
    mode: str, counted: bool, geometry: Sequence[_Axis], axes: Ints, inputs: ArrayLike
) -> Array:
    x = checks.array("inputs", inputs)
    pooled = x.astype(dtypes.working(x.dtype)) if mode == "mean" else x
    for axis, at in zip(geometry, checks.positions(checks.axes(axes), None, x.shape), strict=True):
        pooled = axis.pool(pooled, at, mode, counted)
    return pooled.astype(dtypes.of_mean(x.dtype)) if mode == "mean" else pooled


def _pooling(
    fields: Fields, mode: str, axes: Ints | None
) -> PoolSpec | Callable[[ArrayLike], Array]:
    named, has_pads = fields.choice("padType", _PADDINGS, "CAFFE"), "pads" in fields
    lows = [fields.integer(f"pad{axis}", 0, low=0) for axis in "YX"]
    pads = fields.integers("pads", None, 2 * lows, low=0)
    if len(pads) not in (2, 4):
        raise fields.error("pads", pads, "but takes 2 or 4 values")
    if named and any([*lows, *pads]):
        raise fields.error("padType", named, "and it has padding too. Keep one")
    totals = [sum(pads), 0]
    if len(pads) == 4:
        lows, totals = list(pads[:2]), [sum(pads[0::2]), sum(pads[1::2])]
    ceil = fields.flag("ceilModel", True) and not named
    counted = fields.choice("countType", _COUNTS, "DEFAULT")
    counted = not (named or has_pads) if counted is None else counted
    geometry = [
        _Axis(
            fields.integer(f"kernel{axis}"),
            # MNN's converter writes 0 where the original model gave no stride.
            fields.integer(f"stride{axis}", 1, low=0) or 1,
            low,
            total - low,
            named == "SAME",
            ceil,
        )
        for axis, low, total in zip("YX", lows, totals, strict=True)
    ]
    fields.finish("dataType")
    # MNN stores a 1-D pooling as a 2-D one whose second axis has a window and a stride of 1, and no
    # padding. That axis is dropped, unless `axes` names two.
    is_flat = dataclasses.astuple(geometry[1])[:4] == (1, 1, 0, 0)
    if is_flat and len(checks.axes(axes) or ()) < 2:
        geometry.pop()
    axes = spatial_axes(len(geometry), axes)
    checks.one_per_axis("axes", checks.axes(axes), len(geometry))
    if not all(axis.fits_a_spec(mode, counted) for axis in geometry):
        return functools.partial(_axis_by_axis, mode, counted, geometry, axes)
    return PoolSpec(
        mode,
        [axis.window for axis in geometry],
        [axis.stride for axis in geometry],
        named or [(axis.low, axis.high) for axis in geometry],
        ceil_mode="keep" if ceil else False,
        count_include_pad=None if mode == "max" else counted,
        axes=axes,
    )


def _pooling_3d(fields: Fields, mode: str, axes: Ints | None) -> PoolSpec:
    window, strides = fields.integers("kernels", 3), fields.integers("strides", 3, 1)
    named = fields.choice("padType", _PADDINGS, "CAFFE")
    padding = named or fields.integers("pads", 3, 0, low=0)
    fields.finish("pads")
    counted = (False, not named, not named)  # MNN's mean never counts padding along the depth.
    axes = spatial_axes(3, axes)
    return PoolSpec(mode, window, strides, padding, count_include_pad=counted, axes=axes)


def find_layers(model: object) -> dict[str, object]:
    ops = lookup(from_json(model, _FORMAT), "oplists")
    if ops is None:
        raise ValueError(
            "`model` has no `oplists`, so it is no MNN net. "
            "Check `framework`, or read a single op with `from_mnn`."
        )
    return by_name(
        (lookup(op, "name") or lookup(op, "type"), op)
        for op in repeated(ops)
        if is_pooling(lookup(op, "type"))
    )


def from_mnn(
    op: Description, *, axes: Ints | None = None
) -> PoolSpec | Callable[[ArrayLike], Array]:
    """An MNN op from its JSON, on `[N, C, *spatial]` or NC4HW4's `[N, C / 4, *spatial, 4]`.

    A global `Pooling3D` takes one to three spatial axes, so in NC4HW4 one of fewer than three
    needs `axes`. The result is a `PoolSpec`, but for a `Pooling` that may take the max of nothing
    but padding, or that counts uneven padding in a mean.

    Examples:
        >>> pool = from_mnn({"type": "Pooling3D", "main": {"type": "AVEPOOL", "isGlobal": True}})
        >>> pool(jnp.ones((1, 8, 7, 7))).shape
        (1, 8, 1, 1)
    """
    found = from_json(op, _FORMAT)
    if lookup(found, "oplists") is not None:
        found = only_layer("mnn", find_layers(found))
    outer = Fields("MNN", found)
    rank = outer.choice("type", {"Pooling": 2, "Pooling3D": 3})
    fields = outer.section("main")
    outer.finish(
        "main_type", "inputIndexes", "outputIndexes", "defaultDimentionFormat", "externalPath"
    )
    mode = fields.choice("type", _MODES, "MAXPOOL")
    if not fields.flag("isGlobal"):
        return (_pooling if rank == 2 else _pooling_3d)(fields, mode, axes)
    fields.finish(*_WINDOW_KEYS[rank])
    return (AnyRankSpec if axes is None else PoolSpec)(mode, None, axes=spatial_axes(rank, axes))
