"""ONNX's own node tests, and exported models in onnxruntime."""

import functools
import importlib
import json
import math
import warnings

import jax
import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_tests
from support import oracle
from support.conformance import assert_close, assert_same, pick, random_problem, random_values
from support.runtime import make_node, run_model, run_node

from jaxpool import PoolSpec, adaptive_avg_pool, adaptive_max_pool
from jaxpool.interop import from_mnn, from_onnx, from_torch, pooling_layers, to_onnx

for op in ("maxpool", "averagepool", "lppool", "maxunpool", "roialign"):
    importlib.import_module(f"{node_tests.__name__}.{op}")
for op in ("averagepool", "maxpool", "lppool"):
    importlib.import_module(f"{node_tests.__name__}.global{op}")
CASES = {case.name: case for case in node_tests._NodeTestCases}
CONTRADICTS_ONNXRUNTIME = (
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


def test_all_node_tests_are_found():
    assert len(CASES) >= 66


@pytest.mark.parametrize("name", sorted(CASES))
def test_node(name):
    case = CASES[name]
    (node,), ((inputs, outputs),) = case.model.graph.node, case.data_sets
    opset = case.model.opset_import[0].version
    found = from_onnx(node, opset, full_kernel_divisor=name == CONTRADICTS_ONNXRUNTIME)(*inputs)
    for actual, expected in zip(found, outputs, strict=True):
        assert actual.shape == expected.shape
        assert actual.dtype == jax.dtypes.canonicalize_dtype(expected.dtype)
        np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)


def test_the_contradicting_node_follows_onnxruntime_by_default():
    case = CASES[CONTRADICTS_ONNXRUNTIME]
    (node,), ((inputs, _),) = case.model.graph.node, case.data_sets
    assert_close(from_onnx(node)(*inputs)[0], run_node(node, *inputs)[0])


X = random_values(np.random.default_rng(0), (2, 3, 5, 6, 7))
ROIS = np.float32([[1, 0.5, 1, 4, 5.2], [0, 2, 2, 2.1, 9]])


@pytest.mark.parametrize(
    ("node", "inputs", "opset"),
    [
        (make_node("MaxPool", 1, 2, kernel_shape=[2, 3, 2], storage_order=1), [X], 8),
        (make_node("MaxPool", 1, 2, kernel_shape=[3], pads=[1, 2]), [X[:, :, 0, 0]], 12),
        (make_node("AveragePool", 1, kernel_shape=[2] * 3, auto_pad="SAME_LOWER"), [X], 7),
        (
            make_node(
                "MaxPool", 1, kernel_shape=[2] * 3, strides=[2] * 3, auto_pad="VALID", ceil_mode=1
            ),
            [X],
            11,
        ),
        (make_node("GlobalLpPool", 1, p=3), [X], 2),
        (make_node("RoiAlign", 3, output_width=2), [X[..., 0], ROIS[:, 1:], np.array([1, 0])], 10),
        (make_node("MaxRoiPool", 2, pooled_shape=[2, 3], spatial_scale=0.9), [X[..., 0], ROIS], 21),
    ],
)
def test_other_opsets_match_onnxruntime(node, inputs, opset):
    expected = run_node(node, *(np.ascontiguousarray(array) for array in inputs), opset=opset)
    jax.tree.map(assert_close, jax.jit(from_onnx(node, opset))(*inputs), tuple(expected))


@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align_takes_its_models_opset(opset):
    node = make_node("RoiAlign", 3, output_width=2)
    inputs = [X[..., 0].copy(), ROIS[:, 1:].copy(), np.array([1, 0])]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "boxes", [], []),
        opset_imports=[
            onnx.helper.make_opsetid(*pair) for pair in (("ai.onnx.ml", 3), ("", opset))
        ],
    )
    with warnings.catch_warnings(action="error"):
        pools = from_onnx(model.SerializeToString()), pooling_layers(model, "onnx")["y0"]
    for pool in pools:
        assert_close(pool(*inputs)[0], run_node(node, *inputs, opset=opset)[0])
    with pytest.raises(ValueError, match=f"`opset` is 12, and the model's is {opset}"):
        from_onnx(model, 12)


def test_a_bare_node_needs_an_opset_only_if_it_depends_on_it():
    with pytest.raises(ValueError, match="Pass `opset`"):
        from_onnx(make_node("RoiAlign", 3))
    node = make_node("RoiAlign", 3, coordinate_transformation_mode="half_pixel")
    inputs = [X[..., 0].copy(), ROIS[:, 1:].copy(), np.array([1, 0])]
    assert_close(from_onnx(node)(*inputs)[0], run_node(node, *inputs)[0])


@pytest.mark.parametrize(
    ("auto_pad", "size", "stride", "expected", "in_onnxruntime"),
    [
        # Worked from the specification's `pad_shape`, which is -3, -2, -1 and -1 here.
        ("SAME_UPPER", 8, 4, [1, 5], [1, 5]),
        ("SAME_UPPER", 7, 4, [1, 5], [1, 5]),
        ("SAME_UPPER", 6, 4, [0, 4], [0, 4]),
        ("SAME_UPPER", 4, 2, [0, 2], [0, 2]),
        ("SAME_LOWER", 8, 4, [2, 6], [1, 5]),
        ("SAME_LOWER", 7, 4, [1, 5], [0, 4]),
        ("SAME_LOWER", 6, 4, [1, 5], [0, 4]),
        ("SAME_LOWER", 4, 2, [1, 3], [0, 2]),
    ],
)
def test_same_padding_crops_where_the_stride_skips(
    auto_pad, size, stride, expected, in_onnxruntime
):
    x = np.arange(size, dtype=np.float32).reshape(1, 1, size)
    window = {"kernel_shape": [1], "strides": [stride], "auto_pad": auto_pad}
    for node in (
        make_node("AveragePool", 1, **window),
        make_node("AveragePool", 1, count_include_pad=1, ceil_mode=1, **window),
        make_node("LpPool", 1, **window),
        make_node("MaxPool", 1, 2, **window),
    ):
        for output in from_onnx(node)(x):
            assert_close(output.ravel(), expected)
    assert_same(run_node(make_node("AveragePool", 1, **window), x)[0].ravel(), in_onnxruntime)


def test_same_padding_covers_a_dilated_window():
    node = make_node("MaxPool", 1, kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")
    assert_same(from_onnx(node)(np.float32([[range(5)]]))[0], [[[1, 2, 3, 4, 3]]])


def test_same_padding_may_crop_one_axis_and_pad_another():
    x, window = X[..., 0].copy(), {"kernel_shape": [3, 2], "auto_pad": "SAME_UPPER"}
    node = make_node("AveragePool", 1, strides=[2, 6], **window)
    assert_close(jax.jit(from_onnx(node))(x)[0], run_node(node, x)[0])
    assert from_onnx(node).spec is None
    node = make_node("AveragePool", 1, strides=[2, 3], **window)
    assert_close(from_onnx(node).spec(x), run_node(node, x)[0])


def declared_shape(value):
    return [dim.dim_param or dim.dim_value or None for dim in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize(
    ("declared", "axes"),
    [
        (("batch", 3, 6, 7), (2, 3)),
        ((None, 6, 7, 3), (1, 2)),
        ((-1, 6, 7), (1, 2)),
        (("batch", "time", 6, 7, None), (3, 2)),
        ((6, "features", 7), (0, 2)),
    ],
)
@pytest.mark.parametrize("mode", ["max", "sum"])
def test_dynamic_axes(declared, axes, mode):
    options = {"window_shape": (3, 2), "strides": 2, "padding": "SAME", "axes": axes}
    model = to_onnx(PoolSpec(mode, **options), declared)
    onnx.checker.check_model(model, full_check=True)
    declared = [None if size == -1 else size for size in declared]
    assert declared_shape(model.graph.input[0]) == declared
    pooled = [-(-size // 2) if n in axes else size for n, size in enumerate(declared)]
    assert declared_shape(model.graph.output[0]) == pooled
    for free in (1, 4):
        shape = [size if isinstance(size, int) else free + n for n, size in enumerate(declared)]
        x = random_values(np.random.default_rng(0), shape)
        assert_close(run_model(model, {"x": x})[0], oracle.pool(mode, x, **options)[0])


def bins_by_definition(reduce, x, sizes, axes):
    for size, axis in zip(sizes, axes, strict=True):
        n, m = x.shape[axis], size or x.shape[axis]
        bins = [range(o * n // m, math.ceil((o + 1) * n / m)) for o in range(m)]
        x = np.stack([reduce(x.take(taps, axis), axis) for taps in bins], axis)
    return x


@pytest.mark.parametrize(
    ("sizes", "axes"),
    [
        ((1, 1), (3, 4)),
        ((3, 4), (3, 4)),
        ((4, None, 5), (2, 3, 4)),
        ((13, 2), (4, 2)),
        ((12,), (3,)),
        ((4, 4), None),
    ],
)
@pytest.mark.parametrize(
    ("pool", "reduce"), [(adaptive_avg_pool, np.mean), (adaptive_max_pool, np.max)]
)
def test_adaptive_export(pool, reduce, sizes, axes):
    x = X - 10
    x[0, 0, 2, 2, 3] = np.inf
    model = to_onnx(functools.partial(pool, output_shape=sizes, axes=axes), (None, *x.shape[1:]))
    onnx.checker.check_model(model, full_check=True)
    expected = bins_by_definition(reduce, x, sizes, axes or (2, 3))
    assert_close(run_model(model, {"x": x})[0], expected)


def test_export_of_what_other_readers_give(torch):
    x = X[..., 0].copy()
    for module, ops in [
        (torch.nn.AdaptiveAvgPool2d(1), ["AveragePool"]),
        (torch.nn.AdaptiveMaxPool2d((3, 2)), ["Gather", "MaxPool"]),
    ]:
        model = to_onnx(from_torch(module), ("batch", *x.shape[1:]))
        assert [node.op_type for node in model.graph.node] == ops
        assert_close(run_model(model, {"x": x})[0], module(torch.tensor(x)).numpy())


def test_export_of_a_global_pooling_of_any_rank():
    x, spec = X[..., 0].copy(), from_mnn({"type": "Pooling3D", "main": {"isGlobal": True}})
    assert_same(run_model(to_onnx(spec, x.shape), {"x": x})[0], x.max((2, 3), keepdims=True))


@pytest.mark.parametrize("seed", range(150))
def test_exported_models_run_in_onnxruntime(seed):
    rng, mode = np.random.default_rng(seed), ["max", "mean", "min", "mean", "sum", "lp"][seed % 6]
    x, options = random_problem(rng, mode)
    x, _ = random_values(rng, x.shape), options.pop("mask", None)
    if mode == "lp":
        options["p"] = pick(rng, [1, 2, 3])
    spec = PoolSpec(mode, **options)
    model = to_onnx(spec, x.shape, x.dtype)
    onnx.checker.check_model(model, full_check=True)
    assert_close(run_model(model, {"x": x})[0], oracle.pool(mode, x, **options)[0])
    assert PoolSpec.from_dict(json.loads(model.metadata_props[0].value)) == spec


@pytest.mark.parametrize("seed", range(12))
def test_one_node_reads_back(seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    window = rng.integers(2, 5, rank)
    pairs = rng.integers(0, window[:, None], (rank, 2))
    spec = PoolSpec(
        pick(rng, ["max", "mean", "mean", "lp"]),
        window,
        rng.integers(1, 4, rank),
        pick(rng, ["SAME", "SAME_LOWER", pairs, pairs]),
        ceil_mode=pick(rng, [False, True]),
        count_include_pad=pick(rng, [False, True]),
        axes=range(-rank, 0),
    )
    x = X[(slice(None),) * (2 + rank) + (0,) * (3 - rank)].copy()
    model = to_onnx(spec, x.shape, x.dtype)
    (node,) = model.graph.node
    assert_close(spec(x), run_model(model, {"x": x})[0])
    assert_close(from_onnx(node).spec(x), run_model(model, {"x": x})[0])


@pytest.mark.parametrize(
    ("spec", "dtype", "expected"),
    [
        (PoolSpec("min", 2, 2, axes=0), "int8", [-128, 3]),
        (PoolSpec("mean", None, axes=0), "int8", [-28.5]),
        (PoolSpec("lp", 2, 2, axes=0, p=math.inf), "float32", [128, 9]),
        (PoolSpec("mean", 2, 2, axes=0, dtype="float16"), "float32", [-63, 6]),
        (
            functools.partial(adaptive_max_pool, output_shape=7, axes=0),
            "int8",
            [-128, 2, 2, 3, 3, 9, 9],
        ),
        (functools.partial(adaptive_avg_pool, output_shape=3, axes=0), "int8", [-63, 2.5, 6]),
    ],
)
def test_export_of_other_dtypes(spec, dtype, expected):
    x = np.array([-128, 2, 3, 9], dtype)
    (y,) = run_model(to_onnx(spec, x.shape, dtype), {"x": x})
    assert y.dtype == spec(x).dtype
    assert_same(y, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: to_onnx(PoolSpec("lp", (2,), p=1.5), (4, 1)), "whole `p`"),
        (
            lambda: to_onnx(PoolSpec("max", (2,)), (4, 1), "int32"),
            "no max pooling that gives int32",
        ),
        (lambda: to_onnx(PoolSpec("max", (2,)), (4, 1), "float8_e4m3fn"), "gives float8_e4m3fn"),
        (lambda: to_onnx(PoolSpec("max", (2,)), (1, "length", 1)), "Axis 1.*must be fixed"),
        (lambda: to_onnx(PoolSpec("max", (2,)), (0, 4, 1)), "is empty"),
        (lambda: to_onnx(adaptive_avg_pool, (4, 1)), "`functools.partial`"),
        (lambda: to_onnx(functools.partial(adaptive_avg_pool), (4, 1)), "`output_shape`"),
        (
            lambda: to_onnx(functools.partial(adaptive_max_pool, return_indices=True), (4, 1)),
            "`return_indices`",
        ),
        (lambda: from_onnx(to_onnx(PoolSpec("min", (2,)), (4, 1))), "whole model"),
        (lambda: from_onnx(make_node("Conv", 1)), "Conv.*reads MaxPool"),
        (lambda: from_onnx({"op_type": "MaxPool"}), "NodeProto"),
        (lambda: from_onnx(make_node("MaxPool", 1, kernel_shape=[2], p=2)), "has `p`"),
        (
            lambda: from_onnx(make_node("LpPool", 1, kernel_shape=[2], ceil_mode=1), 11),
            "from opset 18",
        ),
        (lambda: from_onnx(make_node("MaxPool", 1, kernel_shape=[2]))(X), "1 spatial axes"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
