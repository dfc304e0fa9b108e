"""Whole ONNX models: loading one, and walking its nodes."""

import functools
import os
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jaxpool.interop._sources import as_text, import_parser, is_path, parsed

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto

STANDARD_DOMAINS = ("", "ai.onnx")
_SUFFIXES = "For a model in text, pass the path of a .textproto, .onnxtxt or .json file."


def import_onnx(module: str = "onnx") -> ModuleType:
    return import_parser(module, "onnx")


def _format(source: object) -> str:
    """A file's suffix names its format, as in `onnx.load`."""
    if not is_path(source):
        return "textproto" if isinstance(source, str) else "protobuf"
    formats = import_onnx("onnx.serialization").registry
    suffix = os.path.splitext(str(source))[1].lower()
    return formats.get_format_from_file_extension(suffix) or "protobuf"


def _parse(form: str, content: bytes | str) -> "ModelProto":
    load = import_onnx().load_model_from_string
    try:
        model = load(content if form == "protobuf" else as_text(content), form)
    except Exception as error:  # each of onnx's formats has an error class of its own
        raise ValueError(f"{error}. {_SUFFIXES}") from None
    if not model.HasField("graph"):
        raise ValueError("it has no graph")
    return model


def load_model(source: object) -> "ModelProto":
    """The model, with its own functions inlined and without the weights in other files."""
    form = _format(source)
    model: Any = parsed(source, f"an ONNX model in {form} format", functools.partial(_parse, form))
    if not isinstance(model, import_onnx().ModelProto):
        raise TypeError(
            "Pass an onnx.ModelProto or its path, text or bytes, or to `from_onnx` an "
            f"onnx.NodeProto, got {type(source).__name__}."
        )
    return import_onnx("onnx.inliner").inline_local_functions(model) if model.functions else model


def opset_of(model: "ModelProto") -> int:
    versions = (entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)
    return next(versions, 1)  # The earliest ONNX models list no opset.


def nodes_of(model: "ModelProto") -> "Iterator[NodeProto]":
    """Yields the model's nodes, including those in the bodies of branches and loops."""

    def walk(graph: "GraphProto") -> "Iterator[NodeProto]":
        for node in graph.node:
            yield node
            for attribute in node.attribute:
                for body in (attribute.g, *attribute.graphs):
                    yield from walk(body)

    return walk(model.graph)
