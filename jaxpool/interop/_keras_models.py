"""Walks a Keras model, live or as its config, and finds all in it that pools or may pool."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from jaxpool.interop._calls import pooling_in_code
from jaxpool.interop._fields import lookup, repeated
from jaxpool.interop._models import Unreadable, is_pooling

# The name of a pooling, such as "MaxPooling2D". Its "2D" is optional, since the operations of
# `keras.ops` have no rank in their names.
NAME = re.compile(r"(Global|Adaptive|)(Max|Average|Avg)Pool(?:ing)?(?:([123])D)?", re.IGNORECASE)
_OWN_MODULE = re.compile(r"(keras|tf_keras|tensorflow)(\.|$)")
# Older files do not say where a class comes from, so only its name tells Keras's own from others.
_OWN_CLASS = re.compile(
    r"Sequential|Functional|Model|Input(Layer)?|(Einsum)?Dense|Activation|Embedding|Masking|Flatten"
    r"|Reshape|Permute|RepeatVector|Identity|ActivityRegularization|Softmax|(Leaky|P|Thresholded)?"
    r"ReLU|ELU|(Separable|Depthwise)?Conv(olution|LSTM)?[123]D(Transpose)?|(Cropping|UpSampling"
    r"|ZeroPadding|SpatialDropout|LocallyConnected)[123]D|(Alpha|Gaussian)?Dropout|GaussianNoise"
    r"|(Batch|SyncBatch|Layer|Group|Unit|Spectral)?Normalization(V[12])?|(CuDNN)?(LSTM|GRU|(Simple)?"
    r"RNN)(Cell)?|StackedRNNCells|Bidirectional|TimeDistributed|(Additive|MultiHead)?Attention|Add"
    r"|Subtract|Multiply|Average|Maximum|Minimum|Concatenate|Dot|Rescaling|Resizing|CenterCrop"
    r"|Random(Brightness|Contrast|Crop|Flip|Height|Rotation|Translation|Width|Zoom)|Discretization"
    r"|CategoryEncoding|Hashing|HashedCrossing|(Integer|String)Lookup|TextVectorization"
    r"|(TF|Slicing)OpLambda|TensorFlowOpLayer|InstanceProperty|InstanceMethod|ClassMethod",
    re.IGNORECASE,
)
_FOREIGN = ("TorchModuleWrapper", "JaxLayer", "FlaxLayer", "TFSMLayer")


def is_live(layer: object) -> bool:
    return hasattr(layer, "get_config") and not isinstance(layer, type)


def class_name(layer: object) -> str:
    """Returns the name of the Keras class whose `call` the layer runs. For a custom class, the name
    includes its module, so that it cannot pass for one of Keras's.
    """
    if is_live(layer):
        for ancestor in type(layer).__mro__:
            if _OWN_MODULE.match(ancestor.__module__):
                return ancestor.__name__
            if "call" in vars(ancestor):
                break
        return f"{type(layer).__module__}.{type(layer).__name__}"
    name, module = str(lookup(layer, "class_name")), lookup(layer, "module")
    registered = lookup(layer, "registered_name")
    if module:
        return name if _OWN_MODULE.match(str(module)) else f"{module}.{name}"
    if ">" in str(registered):
        return str(registered)
    # Keras 3 writes no module for a class that a script or a notebook defines.
    return f"__main__.{name}" if registered else name


def _config(layer: Any) -> Any:
    return layer.get_config() if is_live(layer) else lookup(layer, "config") or layer


def inner_layers(layer: Any) -> list[object]:
    """The layers and operations of a model, or what a wrapper such as `TimeDistributed` holds."""
    if is_live(layer):
        flatten = getattr(layer, "_flatten_layers", None)
        held = flatten(include_self=False, recursive=False) if flatten else []
        every = filter(is_live, (*repeated(getattr(layer, "operations", None)), *held))
        return list({id(one): one for one in every}.values())
    config = _config(layer)
    return [
        entry
        for key, value in (config if isinstance(config, Mapping) else {"layers": config}).items()
        for entry in repeated(value)
        if isinstance(entry, Mapping)
        and lookup(entry, "class_name")
        # Initializers and dtype policies have a `class_name` too. So an entry counts as a layer
        # only if its key says so, or if its config has a `trainable` field, which theirs lack.
        and (re.search("(layer|cell)s?$", key, re.IGNORECASE) or "trainable" in _config(entry))
    ]


def _name(layer: Any) -> str:
    if is_live(layer):
        return layer.name
    own = lookup(config, "name") if isinstance(config := _config(layer), Mapping) else None
    return str(own or lookup(layer, "name") or lookup(layer, "class_name"))


def _hidden(layer: object) -> Unreadable | None:
    """Returns an `Unreadable` if the layer may pool in a way that its inner layers do not show, and
    otherwise None.
    """
    kind = class_name(layer)
    if kind in ("TFOpLambda", "TensorFlowOpLayer"):
        config = _config(layer)
        op = lookup(config, "function") or lookup(lookup(config, "node_def") or {}, "op")
        reason = f"It is a {kind} of `{op}`, which jaxpool cannot read. Port that call by hand."
        return Unreadable(reason) if is_pooling(op) else None
    if kind in _FOREIGN:
        return Unreadable(f"It is a {kind}, whose model may pool. Port that model separately.")
    if is_live(layer):
        return pooling_in_code(layer, "function" if kind == "Lambda" else "call")
    if lookup(layer, "class_name") is None or _OWN_CLASS.fullmatch(kind):
        return None
    if kind != "Lambda" and _OWN_MODULE.match(str(lookup(layer, "module"))):
        return None
    return Unreadable(
        f"{_name(layer)!r} is a {kind}, and a config does not show whether its code pools. "
        "Load the model, and pass that."
    )


def walk(model: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    """Each pooling layer, and an `Unreadable` for what may hide one, with its nested name."""
    inner = inner_layers(model)
    ancestors = [kind.__name__ for kind in type(model).__mro__]
    pools = is_pooling(class_name(model).rpartition(".")[2]) or any(map(NAME.fullmatch, ancestors))
    if pools and not inner:
        yield from [("/".join(path), model)] if path else []
    elif hidden := _hidden(model):
        yield "/".join(path) or _name(model), hidden
    for layer in inner:
        yield from walk(layer, (*path, _name(layer)))
