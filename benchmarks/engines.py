"""One pooling layer in OpenVINO and in onnxruntime, in each layout that they offer."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.layers import Layer
from benchmarks.timing import Contender

# A contender, and what turns its result into channels-last.
Variant = tuple[Contender, Callable[[np.ndarray], np.ndarray]]


def _first(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def _last(y: np.ndarray) -> np.ndarray:
    return np.moveaxis(y, 1, -1)


class _PoolingNode:
    """A model's run, clocked by OpenVINO's own counter for the pooling node.

    OpenVINO reorders into its best layout and back. A whole network would not, so that is left out.
    """

    def __init__(self, request: Any, data: np.ndarray) -> None:
        self.request, self.data, self.calls = request, data, 0

    def __call__(self) -> np.ndarray:
        self.calls += 1
        return self.request.infer([self.data], share_inputs=True, share_outputs=True)[0]

    def clock(self) -> float:
        (node,) = (node for node in self.request.profiling_info if "Pool" in node.node_type)
        return node.real_time.total_seconds() * self.calls  # the counter holds the mean


def openvino(layer: Layer, x: np.ndarray) -> Iterator[Variant]:
    ov = peers.load("openvino")
    if not ov or not peers.ON_CPU or layer.dtype not in ("float32", "int8", "uint8"):
        return
    ops = peers.load("openvino.opset1")
    window, strides, pads = ([n] * layer.rank for n in (layer.window, layer.stride, layer.pad))
    data = _first(x)
    parameter = ops.parameter(data.shape, data.dtype)
    if layer.mode == "max":
        node = ops.max_pool(parameter, strides, pads, pads, window)
    else:
        node = ops.avg_pool(parameter, strides, pads, pads, window, False)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERF_COUNT": True, "ENABLE_CPU_PINNING": False}
    model = ov.Core().compile_model(ov.Model([node], [parameter]), "CPU", settings)
    yield _PoolingNode(model.create_infer_request(), data), _last


def onnxruntime(layer: Layer, x: np.ndarray) -> Iterator[Variant]:
    onnx = peers.load("onnx")
    if not (onnx and peers.load("onnxruntime") and peers.ON_CPU):
        return
    if layer.dtype != "float32" and (layer.mode, layer.dtype[-4:]) != ("max", "int8"):
        return
    rank = layer.rank
    options = {
        "kernel_shape": [layer.window] * rank,
        "strides": [layer.stride] * rank,
        "pads": [layer.pad] * 2 * rank,
    }
    options |= {} if layer.mode == "max" else {"count_include_pad": 1}
    name = "MaxPool" if layer.mode == "max" else "AveragePool"

    def session(name: str, data: np.ndarray, domain: str = "") -> Contender:
        node = onnx.helper.make_node(name, ["x"], ["y"], domain=domain, **options)
        return peers.onnx_session([node], {"x": data}, (domain,) if domain else ())

    yield session(name, _first(x)), _last
    if layer.channels_first:
        return
    if layer.dtype != "float32":
        yield session("NhwcMaxPool", x, "com.microsoft"), np.asarray
    elif rank == 2 and x.shape[-1] % 16 == 0:
        # Its blocked layout, as it runs between convolutions: no reordering is timed.
        n, channels = x.shape[0], x.shape[-1]
        reorder = onnx.helper.make_node("ReorderInput", ["x"], ["y"], domain="com.microsoft.nchwc")
        probe = np.broadcast_to(
            np.arange(16, dtype=np.float32)[:, None, None], (1, 16, 1, 2)
        ).copy()
        order = peers.onnx_session([reorder], {"x": probe}, (reorder.domain,))().ravel()
        block = int(np.flatnonzero(order == 0)[1])
        blocked = x.reshape(*x.shape[:3], -1, block).transpose(0, 3, 1, 2, 4).copy()

        def unblock(y: np.ndarray) -> np.ndarray:
            planes = y.reshape(n, -1, *y.shape[2:], block)
            return planes.transpose(0, 2, 3, 1, 4).reshape(n, *y.shape[2:], channels)

        yield session(name, blocked.reshape(n, channels, *x.shape[1:3]), reorder.domain), unblock
