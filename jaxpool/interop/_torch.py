"""PyTorch's pooling modules, read through their attributes."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from jaxpool._core import checks
from jaxpool._ops.adaptive import adaptive_avg_pool, adaptive_max_pool
from jaxpool._window.spec import PoolSpec

_NAME = re.compile(r"(MaxPool|AvgPool|AdaptiveMaxPool|AdaptiveAvgPool|LPPool)([123])d")


def _kind(module: Any) -> tuple[str, int]:
    for ancestor in type(module).__mro__:
        if match := _NAME.fullmatch(ancestor.__name__):
            return match[1], int(match[2])
        if "forward" in vars(ancestor):
            break
    raise ValueError(
        f"`module` is a {type(module).__name__}, which jaxpool cannot reproduce. Pass an instance "
        "of MaxPool, AvgPool, AdaptiveMaxPool, AdaptiveAvgPool or LPPool with PyTorch's `forward`."
    )


def _per_axis(value: Any) -> Any:
    return value[0] if checks.is_sequence(value) and len(value) == 1 else value


def _require_true_norm(module: Any, nonnegative: bool) -> None:
    if module.norm_type == math.inf:
        return
    if module.ceil_mode:
        raise ValueError(
            "With `ceil_mode`, PyTorch's LPPool rescales windows that overhang, which is no norm. "
            "Turn it off, or use `lp_pool(..., ceil_mode=True)` for the true norm."
        )
    if module.norm_type % 2 and module.norm_type != 1 and not nonnegative:
        raise ValueError(
            f"With `norm_type`={module.norm_type}, PyTorch's LPPool is a norm only of inputs that "
            "are never negative. If yours are not, as after a ReLU, pass `nonnegative=True`."
        )


def from_torch(module: Any, *, nonnegative: bool = False) -> Callable:
    """A PyTorch max, average, adaptive or Lp pooling module, on `[..., C, *spatial]`.

    The result is a `PoolSpec`, but for adaptive modules and those with `return_indices`.

    Args:
        nonnegative: Promises that no input is negative. PyTorch's `LPPool` takes no absolute
            values, so an odd or fractional `norm_type` other than 1 needs this.

    Example: `from_torch(torch.nn.MaxPool2d(3, 2, 1))` is
    `PoolSpec("max", (3, 3), 2, 1, axes=(-2, -1))`.
    """
    kind, rank = _kind(module)
    axes, indices = tuple(range(-rank, 0)), bool(getattr(module, "return_indices", False))
    if kind.startswith("Adaptive"):
        options = {"output_shape": _per_axis(module.output_size), "axes": axes}
        if kind == "AdaptiveAvgPool":
            return functools.partial(adaptive_avg_pool, **options)
        return functools.partial(adaptive_max_pool, **options, return_indices=indices)

    stride = module.kernel_size if module.stride in (None, (), []) else module.stride
    window = (
        _per_axis(module.kernel_size),
        _per_axis(stride),
        _per_axis(getattr(module, "padding", 0)),
    )
    options = {"axes": axes, "ceil_mode": bool(module.ceil_mode)}
    if kind == "MaxPool":
        spec = PoolSpec("max", *window, dilation=_per_axis(module.dilation), **options)
        return functools.partial(spec, return_indices=True) if indices else spec
    if kind == "AvgPool":
        counted, divisor = bool(module.count_include_pad), getattr(module, "divisor_override", None)
        return PoolSpec("mean", *window, count_include_pad=counted, divisor=divisor, **options)
    checks.positive("norm_type", module.norm_type, infinite=True)
    _require_true_norm(module, checks.flag("nonnegative", nonnegative))
    if module.norm_type == 1:
        return PoolSpec("sum", *window, **options)
    return PoolSpec("lp", *window, p=module.norm_type, **options)
