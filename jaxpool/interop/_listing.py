"""One call that reads every pooling layer of a model."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Literal, overload

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks
from jaxpool._core.types import Ints
from jaxpool._window.spec import PoolSpec
from jaxpool.interop import _dlprimitives, _keras, _lbann, _mnn, _onnx_import, _openvino, _torch
from jaxpool.interop._keras import KerasPool
from jaxpool.interop._models import Unreadable
from jaxpool.interop._onnx_import import Node
from jaxpool.interop._sources import Description
from jaxpool.interop._torch import TorchPool

# How each framework's layers are found, and how one is read.
_FRAMEWORKS: dict[str, tuple[Callable[..., Mapping[str, object]], Callable[..., object]]] = {
    "dlprimitives": (_dlprimitives.find_layers, _dlprimitives.from_dlprimitives),
    "keras": (_keras.find_layers, _keras.from_keras),
    "lbann": (_lbann.find_layers, _lbann.from_lbann),
    "mnn": (_mnn.find_layers, _mnn.from_mnn),
    "onnx": (_onnx_import.find_layers, _onnx_import.read_layer),
    "openvino": (_openvino.find_layers, _openvino.read_layer),
    "torch": (_torch.find_layers, _torch.from_torch),
}


@overload
def pooling_layers(
    model: Description,
    framework: Literal["dlprimitives", "lbann"],
    *,
    strict: bool = True,
    axes: Ints | None = None,
) -> dict[str, PoolSpec]: ...
@overload
def pooling_layers(
    model: Description, framework: Literal["mnn"], *, strict: bool = True, axes: Ints | None = None
) -> dict[str, PoolSpec | Callable[[ArrayLike], Array]]: ...
@overload
def pooling_layers(
    model: Description,
    framework: Literal["onnx"],
    *,
    strict: bool = True,
    full_kernel_divisor: bool = False,
) -> dict[str, Node]: ...
@overload
def pooling_layers(
    model: Description,
    framework: Literal["openvino"],
    *,
    strict: bool = True,
    axes: Ints | None = None,
    dtype: DTypeLike | None = None,
) -> dict[str, PoolSpec | Callable[[ArrayLike], Array]]: ...
@overload
def pooling_layers(
    model: object, framework: Literal["keras"], *, strict: bool = True
) -> dict[str, KerasPool]: ...
@overload
def pooling_layers(
    model: object,
    framework: Literal["torch", "pytorch"],
    *,
    strict: bool = True,
    axes: Ints | None = None,
    nonnegative: bool = False,
) -> dict[str, TorchPool]: ...
def pooling_layers(
    model: object, framework: str, *, strict: bool = True, **options: object
) -> Mapping[str, object]:
    """The pooling layers of a whole model, by name and in the model's order.

    Args:
        model: A path, the file's text or bytes, or what its parser made of it. For "torch", a
            module; for "keras", also the model itself.
        framework: "onnx", "openvino", "mnn", "dlprimitives", "lbann", "keras" or "torch".
        strict: A pooling that jaxpool cannot reproduce is an error, and so is a custom layer in a
            Keras file, which may hide one. If false, these are left out with a warning.
        options: Those of the framework's reader, such as `axes` for `from_mnn`.

    Examples:
        >>> net = '{"operators": [{"name": "head", "type": "GlobalPooling"}, {"type": "Softmax"}]}'
        >>> pooling_layers(net, "dlprimitives")
        {'head': PoolSpec('max', None, axes=(2, 3))}
    """
    framework = checks.choice("framework", framework, _FRAMEWORKS, {"pytorch": "torch"})
    find, read = _FRAMEWORKS[framework]
    strict, layers = checks.flag("strict", strict), {}
    for name, layer in find(model).items():
        try:
            if isinstance(layer, Unreadable):
                raise ValueError(layer.reason)
            layers[name] = read(layer, **options)
        except ValueError as error:
            if strict:
                raise ValueError(
                    f"In layer {name!r}: {error} `strict=False` leaves such layers out."
                ) from None
            warnings.warn(f"Layer {name!r} is left out. {error}", stacklevel=2)
    return layers
