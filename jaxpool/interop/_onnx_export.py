"""A `PoolSpec` as an ONNX model: one node where ONNX has it, and a few where it does not."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.geometry import WindowAxis, pooled_shape, window_axis
from jaxpool._window.execute import Reduction, check
from jaxpool._window.spec import PoolSpec, require_spec, resolve

OPSET = 22
_OPS = {"max": "MaxPool", "mean": "AveragePool", "sum": "AveragePool", "lp": "LpPool"}


class _Chain:
    """Nodes that each take the previous one's output, and constants."""

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError as error:
            raise ImportError("`to_onnx` needs onnx. Install jaxpool's `onnx` extra.") from error
        self.onnx: Any = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _name(self, operand: Any) -> str:
        if operand is ...:
            return self.nodes[-1].output[0] if self.nodes else "x"
        name = f"constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(operand), name))
        return name

    def add(self, op: str, *operands: Any, **attributes: Any) -> None:
        """`...` stands for the chain's value among `operands`; by default it comes first."""
        operands = operands if any(operand is ... for operand in operands) else (..., *operands)
        inputs, output = list(map(self._name, operands)), f"value{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(op, inputs, [output], **attributes))

    def code(self, dtype: np.dtype) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(dtype)

    def model(self, source: tuple[Any, Any], result: tuple[Any, Any]) -> Any:
        helper = self.onnx.helper
        self.nodes[-1].output[0] = "y"
        x, y = (
            helper.make_tensor_value_info(name, self.code(dtype), shape)
            for name, (shape, dtype) in (("x", source), ("y", result))
        )
        graph = helper.make_graph(self.nodes, "pool", [x], [y], self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=10, producer_name="jaxpool"
        )


def _fits_a_node(axis: WindowAxis, ceil_mode: bool) -> bool:
    """onnxruntime wants padding narrower than the window, and windows that hold an element."""
    pads = (axis.low, axis.high)
    if not 0 <= min(pads) <= max(pads) < axis.window or axis.extent > axis.size + sum(pads):
        return False
    laid = window_axis(0, axis.size, axis.window, axis.stride, axis.dilation, pads, ceil_mode)
    return laid.out == axis.out and not axis.has_empty_window


def _counts(axes: Sequence[WindowAxis], include_pad: Sequence[bool]) -> list[np.ndarray]:
    """Each axis's count, shaped to broadcast against `[N, C, *pooled]`."""
    return [
        np.reshape(axis.count(np.arange(axis.out), counted), (-1,) + (1,) * (len(axes) - 1 - n))
        for n, (axis, counted) in enumerate(zip(axes, include_pad, strict=True))
    ]


def _pool(chain: _Chain, reduction: Reduction, ceil_mode: bool, dtype: np.dtype) -> None:
    """Max, mean, sum or lp on `[N, C, *spatial]`."""
    axes: Any = reduction.axes
    mode, op = reduction.mode, _OPS[reduction.mode]
    attributes: dict[str, Any] = {"p": int(reduction.p)} if mode == "lp" else {}
    counted = {flag for a, flag in zip(axes, reduction.include_pad, strict=True) if a.low or a.high}
    plain_divisor = (
        mode != "sum" and reduction.divisor is None and (mode != "mean" or len(counted) < 2)
    )
    ceil_mode = ceil_mode and not all(_fits_a_node(axis, False) for axis in axes)
    attributes |= {
        "kernel_shape": [axis.window for axis in axes],
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
    }
    if plain_divisor and all(_fits_a_node(axis, ceil_mode) for axis in axes):
        attributes |= {"count_include_pad": int(any(counted))} if mode == "mean" else {}
        pads = [axis.low for axis in axes] + [axis.high for axis in axes]
        return chain.add(op, pads=pads, ceil_mode=int(ceil_mode), **attributes)

    # Pad so that every window is full, then undo the divisor that this gives a mean.
    spatial = np.arange(2, 2 + len(axes))
    ends = np.array([min(axis.stop, max(axis.reach, 0)) for axis in axes])
    if (ends < [axis.size for axis in axes]).any():
        chain.add("Slice", 0 * spatial, ends, spatial)
    low, high = np.array([a.low for a in axes]), np.array([a.reach for a in axes]) - ends
    fill = dtypes.identity(dtype, True) if mode == "max" else np.zeros((), dtype)
    if (low > 0).any() or (high > 0).any():
        chain.add("Pad", np.maximum([0, 0, *low, 0, 0, *high], 0), fill)
    if (low < 0).any() or (high < 0).any():
        chain.add("Slice", np.maximum(-low, 0), np.where(high < 0, high, checks.MAX_INDEX), spatial)
    chain.add(op, **attributes)
    if mode == "sum" or reduction.divisor:
        chain.add("Mul", np.array(reduction.area / (reduction.divisor or 1), dtype))
    elif mode == "mean":
        for axis, count in zip(axes, _counts(axes, reduction.include_pad), strict=True):
            if (count != axis.window).any():
                chain.add("Mul", (axis.window / np.maximum(count, 1)).astype(dtype))


def _channels_first(chain: _Chain, spec: PoolSpec, reduction: Reduction, dtype: np.dtype) -> None:
    result = reduction.result_dtype(dtype)
    working = max(dtypes.of_mean(dtype), result, key=lambda d: d.itemsize)
    working = dtype if reduction.selects else working
    if working != dtype:
        chain.add("Cast", to=chain.code(working))
    flip = "Neg" if dtypes.is_inexact(dtype) else "BitwiseNot"
    if spec.mode == "min" or spec.p == math.inf:
        chain.add(flip if spec.mode == "min" else "Abs")
        reduction = dataclasses.replace(reduction, mode="max")
    _pool(chain, reduction, bool(spec.ceil_mode), working)
    if spec.mode == "min":
        chain.add(flip)
    if working != result:
        chain.add("Cast", to=chain.code(result))
    axes: Any = reduction.axes
    default = dtypes.identity(result, spec.mode == "max") if spec.mode in ("max", "min") else 0
    for count in _counts(axes, [False] * len(axes)):
        if not count.all():
            empty = dtypes.fill_value(default if spec.empty is None else spec.empty, result)
            chain.add("Where", count > 0, ..., empty)


def _require_expressible(spec: PoolSpec, dtype: np.dtype, result: np.dtype) -> None:
    dtypes.require_real("dtype", dtype, "ONNX's pooling")
    if spec.p != math.inf and spec.p != int(spec.p):
        raise ValueError(f"ONNX's LpPool takes a whole `p`, and the spec's is {spec.p}.")
    chooses_bytes = spec.mode in ("max", "min") and result.name in ("int8", "uint8")
    if not (dtypes.is_inexact(result) or chooses_bytes):
        raise ValueError(
            f"ONNX has no {spec.mode} pooling that gives {result}. Export it with a float `dtype`."
        )


def to_onnx(spec: PoolSpec, input_shape: Sequence[int], dtype: DTypeLike = "float32") -> Any:
    """An `onnx.ModelProto`, of opset 22, that computes `spec` on its input "x".

    Channels-first specs that ONNX has an op for become that one node, which `from_onnx` reads
    back. Others get transposes, padding or a factor around it. Every model also holds the spec,
    as JSON under "jaxpool.spec" in its metadata. What ONNX cannot express is an error: a
    fractional `p`, integer sums and means, and max or min of integers wider than a byte.

    >>> model = to_onnx(PoolSpec("max", (3, 3), 2, 1, axes=(2, 3)), (1, 64, 112, 112), "float32")
    >>> [node.op_type for node in model.graph.node]
    ['MaxPool']
    """
    shape, dtype = checks.shape("input_shape", input_shape), np.dtype(dtype)
    reduction = resolve(require_spec(spec), shape)
    check(reduction, shape, dtype)
    if 0 in shape:
        raise ValueError(f"`input_shape` {shape} is empty. ONNX's pooling needs elements.")
    result = reduction.result_dtype(dtype), pooled_shape(shape, reduction.axes)
    _require_expressible(spec, dtype, result[0])

    pooled = [len(shape) + axis.position for axis in reduction.axes]
    others = [axis for axis in range(len(shape)) if axis not in pooled]
    order, chain = others + pooled, _Chain()
    if spec.strides:  # as given: the geometry shortens a lone window's
        given = dict(
            zip(checks.positions(spec.axes, len(pooled), shape), spec.strides, strict=True)
        )
        axes: Any = reduction.axes
        axes = tuple(dataclasses.replace(axis, stride=given[axis.position]) for axis in axes)
        reduction = dataclasses.replace(reduction, axes=axes)
    if order != sorted(order):
        chain.add("Transpose", perm=order)
    if len(others) != 2:
        chain.add("Reshape", np.array([1, -1, *(shape[axis] for axis in pooled)], np.int64))
    _channels_first(chain, spec, reduction, dtype)
    if len(others) != 2:
        chain.add("Reshape", np.array([result[1][axis] for axis in order], np.int64))
    if order != sorted(order):
        chain.add("Transpose", perm=np.argsort(order).tolist())
    model = chain.model((shape, dtype), result[::-1])
    chain.onnx.helper.set_model_props(model, {"jaxpool.spec": json.dumps(spec.to_dict())})
    return model
