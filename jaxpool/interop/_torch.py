"""The pooling modules of PyTorch, timm and sentence-transformers, read through their attributes."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks
from jaxpool._core.types import Ints
from jaxpool._ops.adaptive import adaptive_avg_pool, adaptive_max_pool
from jaxpool._ops.fractional import fractional_max_pool
from jaxpool._ops.unpool import max_unpool
from jaxpool._window.spec import PoolSpec
from jaxpool.interop import _sentence_transformers, _timm, _timm_heads
from jaxpool.interop._calls import pooling_in_code
from jaxpool.interop._models import is_pooling, not_one_layer
from jaxpool.interop._torch_graphs import is_script, pooling_in_graph

TorchPool = PoolSpec | Callable[..., Array] | Callable[..., tuple[Array, Array]]

_NAME = re.compile(r"((?:Adaptive)?(?:Max|Avg)Pool|FractionalMaxPool|LPPool|MaxUnpool)([123])d")


def _pools(module: Any) -> bool:
    names = [ancestor.__name__ for ancestor in type(module).__mro__]
    if any(map(_NAME.fullmatch, names)):
        return True
    # TorchScript keeps the class's name in `original_name`.
    names.append(getattr(module, "original_name", ""))
    return any(map(is_pooling, names)) and not list(module.children())


def find_layers(model: object) -> dict[str, object]:
    if not hasattr(model, "named_modules"):
        raise TypeError(
            f"Pass a torch.nn.Module, not a {type(model).__name__}. A checkpoint holds no pooling "
            "layers, and a pickled model runs code: build or load the module yourself. For an "
            "exported program or a traced function, pass the module that it was made from."
        )
    found: dict[str, object] = {}
    # The name prefixes of the TorchScript modules that were found to pool. Their submodules are
    # skipped, since the error for such a module covers them.
    reported: tuple[str, ...] = ()
    for name, module in model.named_modules(remove_duplicate=False):
        if name.startswith(reported):
            continue
        prefix = f"{name}." if name else ""
        if captured := pooling_in_graph(module):
            found[f"{prefix}forward"] = captured
            reported += (prefix,) if is_script(module) else ()
        elif _pools(module):
            found[name] = module
        elif hidden := pooling_in_code(module, "forward"):
            found[f"{prefix}forward"] = hidden
    return found | _sentence_transformers.after_word_weights(model)


def _kind(module: object) -> tuple[str, int]:
    for ancestor in type(module).__mro__:
        if match := _NAME.fullmatch(ancestor.__name__):
            return match[1], int(match[2])
        if ancestor.__name__ in _timm.READERS:
            return ancestor.__name__, 2
        if _timm_heads.is_head(ancestor):
            return ancestor.__name__, len(_timm_heads.own_axes(module))
        if _sentence_transformers.is_pooling_class(ancestor):
            return "Pooling", 1
        if "forward" in vars(ancestor):
            break
    inner = find_layers(module) if hasattr(module, "named_modules") else {}
    if inner and "" not in inner:
        raise not_one_layer("torch", inner)
    raise ValueError(
        f"`module` is a {type(module).__name__}, which jaxpool cannot reproduce. Pass an instance "
        "of MaxPool, AvgPool, AdaptiveMaxPool, AdaptiveAvgPool, FractionalMaxPool, LPPool or "
        "MaxUnpool with PyTorch's `forward`, timm's MaxPool2dSame, AvgPool2dSame, BlurPool2d or "
        "SelectAdaptivePool2d, or the Pooling of sentence-transformers."
    )


def _per_axis(value: Any) -> Any:
    return value[0] if checks.is_sequence(value) and len(value) == 1 else value


def _unpool(
    geometry: PoolSpec, x: ArrayLike, indices: ArrayLike, output_size: Sequence[int] | None = None
) -> Array:
    x, window = checks.array("x", x), geometry.window_shape or ()
    positions = checks.positions(geometry.axes, None, x.shape)
    if output_size is None:
        pairs = [(0, 0)] * len(window) if isinstance(geometry.padding, str) else geometry.padding
        axes = zip(
            [x.shape[at] for at in positions], window, geometry.strides or (), pairs, strict=True
        )
        output_size = [(n - 1) * s + k - sum(pair) for n, k, s, pair in axes]
    elif len(output_size) > len(window):
        if -1 not in positions and output_size[-1] != x.shape[-1]:
            raise ValueError(
                f"`output_size` is {tuple(output_size)}, and `x` has shape {x.shape}. "
                "Give it in the layout of `x`, or for the pooled axes alone."
            )
        output_size = [output_size[at] for at in checks.positions(geometry.axes, None, output_size)]
    return max_unpool(x, indices, tuple(output_size), axes=geometry.axes)


def _fractional(
    x: ArrayLike,
    key: Array | None = None,
    *,
    samples: ArrayLike | None = None,
    stored: np.ndarray | None,
    output_size: Any,
    ratios: Sequence[float] | None,
    axes: tuple[int, ...],
    **options: Any,
) -> Any:
    x = checks.array("x", x)
    if output_size is None:
        pairs = zip(checks.positions(axes, None, x.shape), ratios or (), strict=True)
        output_size = [int(x.shape[at] * ratio) for at, ratio in pairs]
    if key is None and samples is None and stored is not None:
        # As in PyTorch, a batch uses as many of the stored samples as it has images, and an image
        # without a batch axis uses the first.
        samples = stored[0] if x.ndim == len(axes) + 1 else stored[: len(x)]
    return fractional_max_pool(
        x, output_shape=output_size, key=key, samples=samples, axes=axes, **options
    )


def _require_true_norm(p: float, ceil_mode: bool, nonnegative: bool) -> None:
    if p == math.inf:
        return
    if ceil_mode:
        raise ValueError(
            "With `ceil_mode`, PyTorch's LPPool rescales windows that overhang, which is no norm. "
            "Turn it off, or use `lp_pool(..., ceil_mode=True)` for the true norm."
        )
    if p % 2 and p != 1 and not nonnegative:
        raise ValueError(
            f"With `norm_type`={p}, PyTorch's LPPool is a norm only of inputs that "
            "are never negative. If yours are not, as after a ReLU, pass `nonnegative=True`."
        )


def from_torch(module: Any, *, axes: Ints | None = None, nonnegative: bool = False) -> TorchPool:
    """A pooling or unpooling module of PyTorch or timm, by default on `[..., C, *spatial]`.

    The result is a `PoolSpec`, but for adaptive modules, `BlurPool2d`, those with `return_indices`,
    `MaxUnpool`, which gives `f(x, indices, output_size=None)`, and `FractionalMaxPool`, which gives
    `f(x, key=None, samples=None)` and falls back on the module's `_random_samples`. timm's fast
    heads keep their own `input_fmt`. The `Pooling` of sentence-transformers gives what
    `from_sentence_transformers` does.

    Args:
        axes: The spatial axes in another layout, such as `(1, 2)` for `[N, H, W, C]`.
        nonnegative: Promises that no input is negative. PyTorch's `LPPool` takes no absolute
            values, so an odd or fractional `norm_type` other than 1 needs this.

    Example: `from_torch(torch.nn.MaxPool2d(3, 2, 1))` is
    `PoolSpec("max", (3, 3), 2, 1, axes=(-2, -1))`.
    """
    kind, rank = _kind(module)
    if kind == "Pooling":
        if axes is not None:
            raise ValueError(
                f"`axes` is {axes}, but a Pooling takes [..., tokens, width]. Leave it out."
            )
        return _sentence_transformers.from_sentence_transformers(module)
    is_head = kind in _timm_heads.NAMES
    axes = checks.axes(axes) or (_timm_heads.own_axes(module) if is_head else (*range(-rank, 0),))
    checks.one_per_axis("axes", axes, rank)
    if kind == _timm_heads.SELECTOR:
        return _timm_heads.read_selector(module, from_torch(module.pool, axes=axes), axes)
    if is_head:
        return _timm_heads.read_head(kind, module, axes)
    indices = bool(getattr(module, "return_indices", False))
    if kind in _timm.READERS:
        return _timm.READERS[kind](module, axes)
    if kind.startswith("Adaptive"):
        sizes = _per_axis(module.output_size)
        if kind == "AdaptiveAvgPool":
            return functools.partial(adaptive_avg_pool, output_shape=sizes, axes=axes)
        return functools.partial(
            adaptive_max_pool, output_shape=sizes, axes=axes, return_indices=indices
        )
    if kind == "FractionalMaxPool":
        stored = module._random_samples
        return functools.partial(
            _fractional,
            stored=None if stored is None else stored.numpy(force=True).copy(),
            window_shape=_per_axis(module.kernel_size),
            output_size=_per_axis(module.output_size),
            ratios=module.output_ratio,
            axes=axes,
            return_indices=indices,
        )

    ceil_mode = bool(getattr(module, "ceil_mode", False))
    no_stride = module.stride is None or (
        checks.is_sequence(module.stride) and not len(module.stride)
    )
    spec = functools.partial(
        PoolSpec,
        window_shape=_per_axis(module.kernel_size),
        strides=_per_axis(module.kernel_size if no_stride else module.stride),
        padding=_per_axis(getattr(module, "padding", 0)),
        axes=axes,
        ceil_mode=ceil_mode,
    )
    if kind == "MaxUnpool":
        return functools.partial(_unpool, spec("max"))
    if kind == "MaxPool":
        pool = spec("max", dilation=_per_axis(module.dilation))
        return functools.partial(pool, return_indices=True) if indices else pool
    if kind == "AvgPool":
        counted, divisor = bool(module.count_include_pad), getattr(module, "divisor_override", None)
        return spec("mean", count_include_pad=counted, divisor=divisor)
    p = checks.positive("norm_type", module.norm_type, infinite=True)
    _require_true_norm(p, ceil_mode, checks.flag("nonnegative", nonnegative))
    return spec("sum") if p == 1 else spec("lp", p=p)
