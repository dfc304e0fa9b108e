"""Whole ONNX models: loading one, and walking its nodes."""

import importlib
import os
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from jaxpool.interop._sources import is_path, unreadable

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto

STANDARD_DOMAINS = ("", "ai.onnx")


def import_onnx(module: str = "onnx") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError("ONNX models need onnx. Install jaxpool's `onnx` extra.") from error


def _parse(source: str | bytes | os.PathLike[str]) -> "ModelProto":
    onnx = import_onnx()
    if is_path(source):
        return onnx.load_model(source, load_external_data=False)
    return onnx.load_model_from_string(
        source, "textproto" if isinstance(source, str) else "protobuf"
    )


def load_model(source: object) -> "ModelProto":
    """The model, with its own functions inlined and without the weights in other files."""
    model = source
    if isinstance(source, (str, bytes, os.PathLike)):
        try:
            model = _parse(source)
        except (ImportError, OSError):
            raise
        except Exception as error:  # each of onnx's formats has an error class of its own
            raise unreadable(source, "an ONNX model", error) from None
        if not model.HasField("graph"):
            raise unreadable(source, "an ONNX model", "it has no graph")
    if not isinstance(model, import_onnx().ModelProto):
        raise TypeError(
            "Pass an onnx.ModelProto or its path, text or bytes, or to `from_onnx` an "
            f"onnx.NodeProto, got {type(source).__name__}."
        )
    return import_onnx("onnx.inliner").inline_local_functions(model) if model.functions else model


def opset_of(model: "ModelProto") -> int:
    versions = (entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)
    return next(versions, 1)  # the first models list none


def nodes_of(model: "ModelProto") -> "Iterator[NodeProto]":
    """Also those in the bodies of branches and loops."""

    def walk(graph: "GraphProto") -> "Iterator[NodeProto]":
        for node in graph.node:
            yield node
            for attribute in node.attribute:
                for body in (attribute.g, *attribute.graphs):
                    yield from walk(body)

    return walk(model.graph)
