"""Times the nine layers beside their floor, and forward beside OpenVINO and onnxruntime."""

import argparse
import dataclasses
import importlib
import os
import platform
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks import floor
from jaxpool.check import cases, report, speed
from jaxpool.check.jobs.base import Case, as_pass
from jaxpool.check.timing import race


@dataclasses.dataclass(eq=False)
class _Engine:
    run: Callable[[], np.ndarray]
    to_channels_last: Callable[[np.ndarray], np.ndarray] = lambda y: np.moveaxis(y, 1, -1)
    clock: Callable[[], float] = time.perf_counter

    def __call__(self) -> np.ndarray:
        return self.run()

    def restore(self, y: np.ndarray) -> tuple[np.ndarray]:
        return (self.to_channels_last(y),)


def _without_telemetry(name: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HOME=home):
        Path(home, "intel").mkdir()
        Path(home, "intel/openvino_telemetry").write_text("0")
        return importlib.import_module(name)


def _openvino(planes: np.ndarray, spec: Any) -> _Engine:
    """Its own counter times the pooling alone, without the reordering that a network would skip."""
    openvino, ops = map(_without_telemetry, ("openvino", "openvino.opset1"))
    strides, pads = ([size] * len(spec.window) for size in (spec.stride, spec.padding))
    x, geometry = ops.parameter(planes.shape, planes.dtype), (strides, pads, pads, spec.window)
    node = ops.max_pool(x, *geometry) if spec.mode == "max" else ops.avg_pool(x, *geometry, False)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERF_COUNT": True, "ENABLE_CPU_PINNING": False}
    model = openvino.Core().compile_model(openvino.Model([node], [x]), "CPU", settings)
    request, calls = model.create_infer_request(), []

    def run() -> np.ndarray:
        calls.append(None)
        return request.infer([planes], share_inputs=True, share_outputs=True)[0]

    def clock() -> float:
        (pooling,) = (node for node in request.profiling_info if "Pool" in node.node_type)
        return pooling.real_time.total_seconds() * len(calls)  # the counter holds the mean

    return _Engine(run, clock=clock)


def _onnx_node(name: str, x: np.ndarray, domain: str = "", **attributes: Any) -> Callable:
    """Runs one node in onnxruntime, into a buffer that is reused."""
    onnx, runtime = map(_without_telemetry, ("onnx", "onnxruntime"))
    helper = onnx.helper
    node = helper.make_node(name, ["x"], ["y"], domain=domain, **attributes)
    source = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)
    graph = helper.make_graph([node], name, [source], [helper.make_empty_tensor_value_info("y")])
    opsets = [helper.make_opsetid(domain, 1 if domain else 21)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    runtime.set_default_logger_severity(4)
    session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (y,), binding = session.run(None, {"x": x}), session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return lambda: session.run_with_iobinding(binding) or y


def _onnxruntime(planes: np.ndarray, spec: Any) -> _Engine:
    """Images go in its blocked layout, as they would between two convolutions."""
    name, rank = "MaxPool" if spec.mode == "max" else "AveragePool", len(spec.window)
    options = {"kernel_shape": spec.window, "strides": [spec.stride] * rank}
    options |= {"pads": [spec.padding] * 2 * rank}
    options |= {} if spec.mode == "max" else {"count_include_pad": 1}
    (batch, channels, *sides), domain = planes.shape, "com.microsoft.nchwc"
    if len(sides) != 2 or channels % 16:
        return _Engine(_onnx_node(name, planes, **options))
    # The block's size depends on the processor, so a reordering of numbered channels reveals it.
    numbered = np.arange(16, dtype=np.float32).repeat(2).reshape(1, 16, 1, 2)
    block = int(np.flatnonzero(_onnx_node("ReorderInput", numbered, domain)() == 0)[1])
    blocked = planes.reshape(batch, -1, block, *sides).transpose(0, 1, 3, 4, 2)

    def unblock(y: np.ndarray) -> np.ndarray:
        blocks = y.reshape(batch, -1, *y.shape[2:], block).transpose(0, 2, 3, 1, 4)
        return blocks.reshape(batch, *y.shape[2:], channels)

    return _Engine(_onnx_node(name, blocked.reshape(planes.shape), domain, **options), unblock)


def _engines(case: Case, x: Any) -> dict[str, _Engine]:
    spec, planes = case.job.spec, np.ascontiguousarray(np.moveaxis(x, -1, 1))
    return {"OpenVINO": _openvino(planes, spec), "onnxruntime": _onnxruntime(planes, spec)}


def _share_of_floor(case: Case, pass_name: str) -> float:
    """The time of a loop that only moves the same bytes, over jaxpool's."""
    arguments = jax.jit(case.arguments)()

    def compiled(function: Callable) -> Callable[[], Any]:
        program = jax.jit(function).lower(*arguments).compile()
        return lambda: jax.block_until_ready(program(*arguments))

    functions = floor.of(case, pass_name), as_pass(case.job.call, pass_name)
    least, ours = race([compiled(function) for function in functions]).values()
    return least / ours


def _processor() -> str:
    facts = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", facts.read_text() if facts.exists() else "")
    return found[1] if found else platform.machine()


def _print_shares_of_floor() -> None:
    print(f"\nThe floor's time over jaxpool's, forward / with backward, on {_processor()}:")
    shares = {
        case.name: [_share_of_floor(case, name) for name in case.passes] for case in cases.layers()
    }
    means = [statistics.geometric_mean(one) for one in zip(*shares.values(), strict=True)]
    for name, (forward, both) in (shares | {"Geometric mean": means}).items():
        print(f"{name:<28}{forward:>5.0%} / {both:.0%}")


def _draw(rows: list[dict[str, Any]], path: Path) -> None:
    """Each library's time with backward, as bars."""
    pyplot = importlib.import_module("matplotlib.pyplot")
    pyplot.rcParams |= {"svg.fonttype": "none", "font.size": 9}
    figure, axes = pyplot.subplots(figsize=(7.5, 4.2), layout="tight")
    colours = {"jaxpool": "#f58518", "PyTorch": "#4c78a8", "Flax": "#b8c4d0"}
    for number, (name, colour) in enumerate(colours.items()):
        times = [row["passes"]["with backward"][name]["ms"] for row in rows]
        bars = axes.barh(np.arange(len(rows)) + 0.28 * (number - 1), times, 0.27, color=colour)
        axes.bar_label(bars, list(map(report.number, times)), padding=2, fontsize=7)
        bars.set_label(name)
    axes.set(xscale="log", xlim=(1, None), xlabel="ms, forward with backward, on a CPU")
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engines", description=__doc__)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the times")
    chart = parser.parse_args().chart
    rows = [
        {"name": case.name, "shape": case.shape, "passes": speed.measure(case, engines=_engines)}
        for case in cases.layers()
    ]
    times = ({name: one["ms"] for name, one in row["passes"]["forward"].items()} for row in rows)
    ratios = [min(ms["OpenVINO"], ms["onnxruntime"]) / ms["jaxpool"] for ms in times]
    print(report.timings(rows))
    print(f"\nThe faster engine's time over jaxpool's: {statistics.geometric_mean(ratios):.2f}")
    _print_shares_of_floor()
    if chart:
        _draw(rows, chart)


if __name__ == "__main__":
    main()
