"""onnxruntime's own pooling nodes: the call that the error shows gives onnxruntime's result."""

import re

import numpy as np
import pytest
from support.conformance import assert_same
from support.runtime import make_node, run_node

import jaxpool
from jaxpool.interop import from_onnx

X = np.random.default_rng(0).integers(0, 256, (2, 6, 9, 8), np.uint8)
# Unrelated scales keep means off exact halves, which onnxruntime's float sums could miss.
QUANTIZATION = {
    "x_scale": np.array(0.0371, np.float32),
    "x_zero_point": np.array(117, np.uint8),
    "y_scale": np.array(0.0193, np.float32),
    "y_zero_point": np.array(130, np.uint8),
}
WINDOW = {"kernel_shape": (3, 2), "strides": (2, 2), "pads": (1, 0, 1, 1)}


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("QLinearAveragePool", WINDOW),
        ("QLinearAveragePool", WINDOW | {"count_include_pad": 1, "channels_last": 1}),
        ("QLinearAveragePool", WINDOW | {"ceil_mode": 1}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("NhwcMaxPool", WINDOW),
    ],
)
def test_the_call_in_the_error_matches_onnxruntime(op, attributes):
    inputs = [X, *QUANTIZATION.values()] if op.startswith("QLinear") else [X]
    node = make_node(op, len(inputs), domain="com.microsoft", **attributes)
    with pytest.raises(ValueError, match=f"onnxruntime's {op}") as raised:
        from_onnx(node)
    call = re.search(r"Port it as `(.*?)`", str(raised.value))[1]
    names = QUANTIZATION | WINDOW
    names |= {flag: bool(attributes.get(flag)) for flag in ("ceil_mode", "count_include_pad")}
    names |= {"x": X, "padding": ((1, 1), (0, 1))}
    names["axes"] = (1, 2) if "channels_last" in attributes else (2, 3)
    assert_same(eval(f"jaxpool.{call}", {"jaxpool": jaxpool}, names), run_node(node, *inputs)[0])
