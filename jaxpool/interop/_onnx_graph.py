"""An ONNX graph under construction, as a chain of nodes from "x" to "y"."""

from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING

import numpy as np

from jaxpool.interop._onnx_files import import_onnx

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, TensorProto

OPSET = 22
Dimension = int | str | None
Operand = np.ndarray | str | EllipsisType


class Chain:
    """Builds a graph node by node. An operand is a constant, the name of a value, or `...` for the
    chain's latest value.
    """

    def __init__(self) -> None:
        self.onnx, self.value = import_onnx(), "x"
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def _name(self, operand: Operand) -> str:
        if operand is ...:
            return self.value
        if isinstance(operand, str):
            return operand
        name = f"constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(operand), name))
        return name

    def branch(self, op: str, *operands: Operand, **attributes: object) -> str:
        """Adds a node without making it the chain's latest value, and returns its output's name."""
        inputs, output = list(map(self._name, operands)), f"value{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(op, inputs, [output], **attributes))
        return output

    def add(self, op: str, *operands: Operand, **attributes: object) -> None:
        """Adds a node, whose output becomes the latest value. The previous value is its first
        operand, unless `...` stands elsewhere in `operands`.
        """
        operands = operands if any(operand is ... for operand in operands) else (..., *operands)
        self.value = self.branch(op, *operands, **attributes)

    def code(self, dtype: np.dtype) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(dtype)

    def model(
        self,
        source: tuple[Sequence[Dimension], np.dtype],
        result: tuple[Sequence[Dimension], np.dtype],
        metadata: dict[str, str],
    ) -> "ModelProto":
        helper = self.onnx.helper
        self.nodes[-1].output[0] = "y"
        x, y = (
            helper.make_tensor_value_info(name, self.code(dtype), shape)
            for name, (shape, dtype) in (("x", source), ("y", result))
        )
        graph = helper.make_graph(self.nodes, "pool", [x], [y], self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=10, producer_name="jaxpool"
        )
        helper.set_model_props(model, metadata)
        return model
