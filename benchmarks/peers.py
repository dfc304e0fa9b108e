"""Optional peers, imported with their telemetry off. A missing one is None."""

import functools
import importlib
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.timing import Contender

ON_CPU = jax.default_backend() == "cpu"
NAMES = ("flax.linen", "torch", "onnx", "onnxruntime", "openvino")


@functools.cache
def load(name: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as home:
        consent = Path(home, "intel/openvino_telemetry")
        consent.parent.mkdir()
        consent.write_text("0")
        with mock.patch.dict(os.environ, {"HOME": home} if name == "openvino" else {}):
            try:
                module = importlib.import_module(name)
            except ImportError:
                return None
    return None if name == "torch" and not ON_CPU and not module.cuda.is_available() else module


def versions() -> str:
    found = {name.split(".")[0]: load(name) and load(name.split(".")[0]) for name in NAMES}
    return ", ".join(
        f"{name} {module.__version__.split('-')[0] if module else 'missing'}"
        for name, module in found.items()
    )


def tensor(array: Any) -> Any:
    torch = load("torch")
    dtype = getattr(torch, array.dtype.name)
    host = np.array(array, np.float32 if array.dtype.name == "bfloat16" else None)
    return torch.from_numpy(host).to("cpu" if ON_CPU else "cuda", dtype)


def to_numpy(result: Any) -> np.ndarray:
    return result.detach().float().cpu().numpy()


def torch_contenders(function: Any, x: Any, cotangent: Any) -> tuple[Contender, Contender]:
    """Forward, and forward with backward."""
    torch = load("torch")
    finish = (lambda: None) if ON_CPU else torch.cuda.synchronize
    leaf = x.detach().requires_grad_(x.is_floating_point())

    def forward() -> Any:
        y = function(x)
        finish()
        return y

    def both() -> Any:
        y = function(leaf)
        results = y, *torch.autograd.grad(y, leaf, cotangent)
        finish()
        return results

    return forward, both


def onnx_session(
    nodes: list[Any], feeds: dict[str, np.ndarray], domains: tuple[str, ...] = ()
) -> Contender:
    """Runs a graph whose result is called "y" in onnxruntime, into a buffer that is reused."""
    onnx, runtime = load("onnx"), load("onnxruntime")
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feeds.items()
    ]
    graph = helper.make_graph(nodes, "pool", inputs, [helper.make_empty_tensor_value_info("y")])
    opsets = [helper.make_opsetid("", 21), *(helper.make_opsetid(domain, 1) for domain in domains)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    (y,) = session.run(None, feeds)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def run() -> np.ndarray:
        session.run_with_iobinding(binding)
        return y

    return run
