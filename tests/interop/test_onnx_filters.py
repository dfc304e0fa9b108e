"""Boundaries, footprints and statistics, exported to ONNX and run by onnxruntime."""

import numpy as np
import onnx
import pytest
from scipy import ndimage
from support.conformance import assert_close
from support.runtime import run_model

from jaxpool import PoolSpec
from jaxpool.interop import to_onnx

X = np.random.default_rng(0).normal(size=(2, 5, 6, 3)).astype(np.float32)
CORNER = np.array([[1, 1], [0, 1], [0, 0]], bool)
# SciPy's names for NumPy's boundaries.
BOUNDARIES = {"wrap": "wrap", "reflect": "mirror", "symmetric": "reflect", "edge": "nearest"}
STATISTICS = {
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
    "sum": np.sum,
    "lp": np.linalg.norm,
    "std": np.std,
    "var": np.var,
    "prod": np.prod,
    "median": np.median,
    "logsumexp": np.logaddexp.reduce,
}


def exported(spec, x=X):
    model = to_onnx(spec, ("batch", *x.shape[1:]), x.dtype)
    onnx.checker.check_model(model, full_check=True)
    return run_model(model, {"x": x})[0]


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("mode", STATISTICS)
def test_filters_match_scipy(mode, boundary):
    for footprint in (None, np.array([[0, 1, 0], [1, 1, 1], [0, 0, 0]], bool)):
        taps = np.ones((3, 3), bool) if footprint is None else footprint
        expected = ndimage.generic_filter(
            X, STATISTICS[mode], footprint=taps[None, ..., None], mode=BOUNDARIES[boundary]
        )
        spec = PoolSpec(mode, (3, 3), 1, 1, boundary=boundary, footprint=footprint)
        assert_close(exported(spec), expected)


@pytest.mark.parametrize(
    "spec",
    [
        PoolSpec("mean", (3,), 2, "CAUSAL", count_include_pad=False),
        PoolSpec("max", (4, 2), 1, "CIRCULAR", dilation=2),
        PoolSpec("mean", (3, 3), 3, 1, boundary=("edge", None), ceil_mode=True),
        PoolSpec("sum", (2, 3), 2, [(7, 9), (8, 1)], boundary=("reflect", "wrap")),
        PoolSpec("mean", (3, 2), 2, 2, footprint=CORNER, count_include_pad=(True, False), empty=7),
        PoolSpec("min", (3, 2), 1, [(2, -1), (1, 1)], footprint=CORNER, axes=(2, 1)),
        PoolSpec("lp", (3, 2), 2, 1, footprint=CORNER, p=np.inf),
        PoolSpec("std", (2, 2), 2, 3, ddof=1, eps=0.01, ceil_mode="keep", empty=-1),
        PoolSpec("median", (3, 2), 2, [(3, 1), (1, 1)]),
        PoolSpec("logsumexp", (2,), 1, 2),
        PoolSpec("prod", None),
    ],
    ids=lambda spec: spec.describe(),
)
@pytest.mark.extended
def test_padding_of_every_kind(spec):
    assert_close(exported(spec), spec(X))


@pytest.mark.parametrize(("mode", "empty"), [("prod", 1), ("logsumexp", -np.inf), ("sum", 0)])
def test_an_empty_window_gives_the_identity(mode, empty):
    found = exported(PoolSpec(mode, (1,), 1, [(1, 0)]), np.float32([[[3]]]))
    assert found.ravel().tolist() == [empty, 3]


def test_a_boundary_is_a_pad_node():
    model = to_onnx(PoolSpec("max", (3,), 1, "REFLECT", axes=-1), (1, 2, 8))
    assert [node.op_type for node in model.graph.node] == ["Pad", "MaxPool"]


def test_statistics_are_stable_and_take_other_dtypes():
    line = np.float32([0, 1, 200, 201]).reshape(1, 4, 1)
    assert_close(exported(PoolSpec("logsumexp", (2,)), line).ravel(), [1.313262, 200, 201.31326])
    assert_close(exported(PoolSpec("std", (2,)), line + 1e4).ravel(), [0.5, 99.5, 0.5])
    assert_close(exported(PoolSpec("std", (2,)), np.float16(8 * line)).ravel(), [4, 796, 4])
    assert_close(exported(PoolSpec("median", (2,)), np.uint8(line)).ravel(), [0.5, 100.5, 200.5])
    dilation = PoolSpec("max", (3,), 1, 1, footprint=[True, False, True])
    assert exported(dilation, np.int8(line // 2 - 9)).ravel().tolist() == [-9, 91, 91, 91]


def test_too_many_copies_are_refused():
    with pytest.raises(ValueError, match="1600 copies"):
        to_onnx(PoolSpec("std", (40, 40), 1, "SAME"), (1, 100, 100, 1))
