"""timm's pooling modules, whose `forward` pads before it pools."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxpool._core import checks, dtypes
from jaxpool._core.types import Boundary, Shape, Values
from jaxpool._ops.blur import MAX_SIDE
from jaxpool._window import execute
from jaxpool._window.spec import PoolSpec, resolve

_BOUNDARIES: dict[str, Boundary | None] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "constant": None,
}


def _max_same(module: Any, axes: Shape) -> PoolSpec:
    # The module's `ceil_mode` is ignored. After "SAME" padding, any window that it would add starts
    # past the padded input, and PyTorch drops such a window.
    return PoolSpec(
        "max", module.kernel_size, module.stride, "SAME", dilation=module.dilation, axes=axes
    )


def _avg_same(module: Any, axes: Shape) -> PoolSpec:
    # Older versions of timm count their padding whatever `count_include_pad` says. Pooling a single
    # 1 shows what the installed version does: the mean is 1 if the padding is left out, and at most
    # 0.5 if any is counted.
    one = importlib.import_module("torch").ones(1, 1, 1, 1)
    counted = bool(module.count_include_pad) or module.forward(one).item() < 0.75
    return PoolSpec(
        "mean", module.kernel_size, module.stride, "SAME", count_include_pad=counted, axes=axes
    )


def _binomial(spec: PoolSpec, inputs: Values) -> Array:
    x = checks.array("inputs", inputs)
    plan, result = resolve(spec, x.shape), dtypes.of_mean(x.dtype).name
    return execute.pool_by_plan(dataclasses.replace(plan, binomial=True, dtype=result), x)


def _blur(module: Any, axes: Shape) -> Callable[..., Array]:
    """timm pads both ends alike, so at even sizes its windows are not those of `blur_pool`."""
    pad_mode = getattr(module, "pad_mode", "reflect")
    if not hasattr(module, "filt_size") or pad_mode not in _BOUNDARIES:
        raise ValueError("`module` is a BlurPool2d, but not timm's. Port it with `blur_pool`.")
    side = checks.integer("filt_size", module.filt_size, 1, MAX_SIDE)
    left, right, top, bottom = module.padding
    spec = PoolSpec(
        "sum",
        (side, side),
        module.stride,
        [(top, bottom), (left, right)],
        boundary=_BOUNDARIES[pad_mode],
        axes=axes,
    )
    return functools.partial(_binomial, spec)


READERS: dict[str, Callable[[Any, Shape], Callable[..., Array]]] = {
    "MaxPool2dSame": _max_same,
    "AvgPool2dSame": _avg_same,
    "BlurPool2d": _blur,
}
