"""Other frameworks' descriptions give those frameworks' numbers."""

import functools
import json
import math
import pickle
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from support import oracle, recorded
from support.conformance import assert_close, assert_same, random_values

from jaxpool import PoolSpec
from jaxpool.interop import (
    from_dlprimitives,
    from_lbann,
    from_mnn,
    from_openvino,
    from_paddle,
    from_torch,
    pooling_layers,
)

# The test vectors of artyom-beilis/dlprimitives, which are not part of this repository.
DLPRIMITIVES = Path(__file__).parents[3] / "shared" / "dlprimitives"


@pytest.mark.parametrize("case", recorded.cases("mnn"))
def test_mnn_on_a_batch_in_both_layouts(case):
    def batch(array):
        return np.concatenate([np.float32(array) * factor for factor in (1, 2, 5)])

    def blocked(array):
        four = np.concatenate([array, 3 * array] * 2, 1)
        return np.moveaxis(four.reshape(3, -1, 4, *array.shape[2:]), 2, -1)

    x, expected = batch(case["input"]), batch(case["output"])
    assert_close(from_mnn(case["config"])(x), expected)
    assert_close(from_mnn(case["config"], axes=(-4, -3, -2))(blocked(x)), blocked(expected))


@pytest.mark.parametrize("case", recorded.cases("mnn_2d"))
def test_mnn_pooling_of_one_and_two_axes(case):
    x, expected = np.float32(case["input"]), np.float32(case["output"])
    assert_close(jax.jit(from_mnn(case["config"]))(x), expected)
    channels_last = from_mnn(case["config"], axes=range(1 - x.ndim, -1))
    assert_close(channels_last(np.moveaxis(x, 1, -1)), np.moveaxis(expected, 1, -1))


@pytest.mark.parametrize(
    ("op", "shape", "axes"),
    [
        ("Pooling3D", (1, 8, 7), (2,)),
        ("Pooling3D", (1, 8, 7, 7), (2, 3)),
        ("Pooling3D", (2, 8, 3, 4, 5), (2, 3, 4)),
        ("Pooling3D", (2, 2, 3, 4, 5, 4), (2, 3, 4)),
        ("Pooling", (1, 8, 7, 7), (2, 3)),
        ("Pooling", (1, 2, 7, 7, 4), (2, 3)),
    ],
)
def test_mnn_global_pooling_of_any_rank(op, shape, axes):
    spec = from_mnn({"type": op, "main": {"type": "AVEPOOL", "padType": "CAFFE", "isGlobal": True}})
    x = random_values(np.random.default_rng(0), shape)
    expected = x.mean(axes, keepdims=True)
    assert spec.output_shape(shape) == expected.shape
    assert_close(pickle.loads(pickle.dumps(spec))(x), expected)
    assert_close(spec.backward(x, np.ones_like(expected)), np.full(shape, expected.size / x.size))


def test_mnn_global_pooling_3d_equals_the_plain_spec():
    spec = from_mnn({"type": "Pooling3D", "main": {"isGlobal": True}})
    assert {spec} == {PoolSpec("max", None, axes=(2, 3, 4))} == {spec}


@pytest.mark.parametrize("case", recorded.cases("openvino"))
def test_openvino(case):
    y = from_openvino(case["config"])(np.array(case["input"], case["dtype"]))
    assert y.dtype == case["dtype"]
    assert_close(y, case["output"])


LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("change", "dtype", "expected"),
    [
        ({}, "float32", [1, 2.5, 4.5]),
        ({"rounding_type": "ceil"}, "float32", [1, 2.5, 4.5, np.nan]),
        ({"rounding_type": "ceil"}, "int8", [1, 2, 4, 0]),
        ({"rounding_type": "ceil", "exclude-pad": 0}, "float32", [0.5, 2.5, 4.5, 0]),
        ({"rounding_type": "ceil", "type": "MaxPool"}, "float32", [1, 3, 5, LOWEST]),
        ({"rounding_type": "ceil", "type": "MaxPool"}, "int8", [1, 3, 5, -128]),
        (
            {"rounding_type": "ceil", "auto_pad": "valid", "exclude-pad": 0},
            "float32",
            [1.5, 3.5, 5],
        ),
    ],
)
def test_openvino_defaults_and_empty_windows(change, dtype, expected):
    """The expected values were recorded from OpenVINO 2026.5.1."""
    layer = {
        "type": "AvgPool",
        "kernel": "1,2",
        "strides": "1,2",
        "pads_begin": "0,1",
        "pads_end": "0,1",
    }
    x = np.arange(1, 6, dtype=dtype).reshape(1, 1, 1, 5)
    # An integer mean of a window that holds only padding needs the dtype, lest its result be NaN.
    own = {"dtype": dtype} if (dtype, change.get("type")) == ("int8", None) else {}
    assert_same(from_openvino(layer | change, **own)(x).ravel(), expected)


def test_openvino_int8_in_and_float_out():
    spec = from_openvino({"type": "AvgPool", "kernel": "2"}, dtype="float32")
    assert spec(np.int8([[[1, 2]]])).item() == 1.5


@pytest.mark.parametrize("case", recorded.cases("paddle"))
def test_paddle(case):
    pool, x = from_paddle(case["config"]), np.float32(case["input"])
    output, lod, max_index = pool(x, case["lod"])
    assert_close(output, case["output"])
    assert lod == case["output_lod"]
    assert (None if max_index is None else max_index.tolist()) == case.get("max_index")
    assert_close(jax.grad(lambda x: pool(x, case["lod"])[0].sum())(x), case["gradient_of_sum"])


def test_paddle_attributes_as_paddle_writes_them():
    pool = from_paddle('{"pooltype": "SUM", "with_quant_attr": false, "op_namescope": "/"}')
    assert_same(pool(np.float32([1, 3, 2]), [[0, 2, 3]])[0], [4, 2])


@pytest.mark.extended
@pytest.mark.skipif(not DLPRIMITIVES.exists(), reason="dlprimitives' test vectors are not here")
@pytest.mark.parametrize(("name", "count"), [("pooling2d", 96), ("global_pooling", 8)])
def test_dlprimitives_vectors(name, count):
    stored, checked = json.loads((DLPRIMITIVES / f"test_case_{name}.json").read_text()), 0
    for test in stored["tests"]:
        spec = from_dlprimitives({"type": stored["operator"], "options": test["options"]})

        @jax.jit
        def run(x, cotangent, spec=spec):
            overwritten = spec.backward(x, cotangent, x * np.nan, 0.0)
            return (
                spec(x),
                spec.backward(x, cotangent),
                overwritten,
                spec.backward(x, cotangent, x, 0.5),
            )

        for case in test["cases"]:
            (shape,), (pooled,) = case["in_shapes"], case["out_shapes"]
            assert spec.output_shape(shape) == tuple(pooled)
            if "in_tensors" in case:
                x, dx = (np.float32(case[key]).reshape(shape) for key in ("in_tensors", "in_diffs"))
                y, dy = (
                    np.float32(case[key]).reshape(pooled) for key in ("out_tensors", "out_diffs")
                )
                jax.tree.map(assert_close, run(x, dy), (y, dx, dx, dx + 0.5 * x))
                checked += 1
    assert checked == count


@pytest.mark.parametrize(
    ("pool_mode", "mode", "counted"),
    [("max", "max", True), ("average", "mean", True), ("average_no_pad", "mean", False)],
)
def test_lbann(pool_mode, mode, counted):
    layer = {
        "pool_mode": pool_mode,
        "num_dims": 3,
        "has_vectors": True,
        "pool_dims": [3, 2, 2],
        "pool_strides": [2, 1, 2],
        "pool_pads": [1, 0, 1],
    }
    x = random_values(np.random.default_rng(0), (2, 2, 6, 5, 4)) - 2
    options = {"axes": (2, 3, 4), "count_include_pad": counted}
    assert_close(
        from_lbann(layer)(x), oracle.pool(mode, x, (3, 2, 2), (2, 1, 2), (1, 0, 1), **options)[0]
    )


def test_lbann_warns_of_padding_that_lbann_ignores():
    with pytest.warns(UserWarning, match="ignores `pool_pads`"):
        assert from_lbann(LBANN | {"pool_pads": [1, 1]}) == from_lbann(LBANN)


def channels_last(array):
    return np.moveaxis(np.asarray(array), 1, -1)


def test_torch_modules(torch):
    nn = torch.nn
    x = torch.tensor(random_values(np.random.default_rng(0), (2, 3, 7, 8, 9)))
    for rank, module in [
        (1, nn.MaxPool1d(3)),
        (2, nn.MaxPool2d((3, 2), 2, 1, (2, 1), return_indices=True, ceil_mode=True)),
        (3, nn.MaxPool3d([2], [])),
        (1, nn.AvgPool1d(4, 3, 1, True)),
        (2, nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
        (3, nn.AvgPool3d(2, ceil_mode=True, divisor_override=5)),
        (2, nn.AdaptiveAvgPool2d((None, 5))),
        (3, nn.AdaptiveMaxPool3d(4, return_indices=True)),
        (1, nn.LPPool1d(1, 2)),
        (2, nn.LPPool2d(2, (2, 3))),
        (2, nn.LPPool2d(math.inf, 2, ceil_mode=True)),
        (2, nn.MaxPool2d(np.int64(2))),
        (2, nn.AvgPool2d((np.int32(3), np.int64(2)), np.int64(2), np.int64(1))),
        (1, nn.LPPool1d(np.int64(2), np.int64(3))),
        (2, nn.AdaptiveMaxPool2d((np.int64(3), np.int64(2)))),
    ]:
        sample = x[(0,) * (3 - rank)]
        expected = jax.tree.map(torch.Tensor.numpy, module(sample))
        jax.tree.map(assert_close, from_torch(module)(sample.numpy()), expected)
        pool = from_torch(module, axes=range(1, rank + 1))
        found = pool(channels_last(sample.numpy()))
        jax.tree.map(assert_close, found, jax.tree.map(channels_last, expected))
    cubic = nn.LPPool3d(3, 2)
    assert_close(from_torch(cubic, nonnegative=True)(x.abs().numpy()), cubic(x.abs()).numpy())


def test_torch_window_from_a_numpy_array(torch):
    assert from_torch(torch.nn.MaxPool2d(np.array([3, 2]))) == from_torch(
        torch.nn.MaxPool2d((3, 2))
    )


@pytest.mark.parametrize("output_size", [None, (8, 9), (2, 3, 8, 9)])
def test_torch_unpooling(torch, output_size):
    x = torch.tensor(random_values(np.random.default_rng(0), (2, 3, 8, 9)))
    values, indices = torch.nn.MaxPool2d((2, 3), 2, (0, 1), return_indices=True)(x)
    module = torch.nn.MaxUnpool2d((2, 3), 2, (0, 1))
    found = from_torch(module)(values.numpy(), indices.numpy(), output_size)
    expected = module(values, indices, output_size).numpy()
    assert_same(found, expected)
    size = (2, 8, 9, 3) if output_size == x.shape else output_size
    found = from_torch(module, axes=(1, 2))(channels_last(values), channels_last(indices), size)
    assert_same(found, channels_last(expected))


def test_a_torch_model_on_channels_last_arrays(torch):
    nn, x = torch.nn, torch.tensor(random_values(np.random.default_rng(0), (2, 3, 12, 14)))
    samples = torch.tensor(np.random.default_rng(0).random((2, 3, 2), np.float32))
    model = nn.Sequential(
        nn.FractionalMaxPool2d(2, output_ratio=(0.6, 0.8), _random_samples=samples),
        nn.MaxPool2d(3, 2, 1),
        nn.AdaptiveAvgPool2d((3, 2)),
    )
    y = channels_last(x)
    for pool in pooling_layers(model, "torch", axes=(1, 2)).values():
        y = pool(y)
    assert_close(y, channels_last(model(x)))
    with pytest.raises(ValueError, match="`axes` has 1 entries"):
        from_torch(model[2], axes=1)
    with pytest.raises(ValueError, match="in the layout of `x`"):
        from_torch(nn.MaxUnpool2d(2), axes=(1, 2))(y, np.zeros(y.shape, int), (2, 3, 6, 4))


def test_torch_modules_that_cannot_be_reproduced(torch):
    class Padded(torch.nn.MaxPool2d):
        def forward(self, x):
            return super().forward(torch.nn.functional.pad(x, (0, 1)))

    for module, message in [
        (torch.nn.LPPool1d(3, 2), "`norm_type`=3.*`nonnegative=True`"),
        (torch.nn.LPPool1d(2, 2, ceil_mode=True), "`ceil_mode`"),
        (Padded(2), "Padded"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_torch(module)


IR = {"type": "AvgPool", "kernel": "3,2", "strides": "2,2", "pads_begin": "1,0", "pads_end": "1,0"}
IR |= {"exclude-pad": "false"}
LAYER = """<layer id="4" name="pool" type="AvgPool" version="opset1">
  <data kernel="3, 2" strides="2, 2" pads_begin="1, 0" pads_end="1, 0" exclude-pad="False"/>
  <input><port id="0"/></input><output><port id="1"/></output></layer>"""
OLD = {"type": "Pooling", "pool-method": "AVG", "kernel-y": 3, "kernel-x": 2, "stride-x": "2"}
OLD |= {"stride-y": "2", "pad-y": "1"}
LBANN = {"pool_mode": "average", "num_dims": 2, "has_vectors": False, "pool_dims_i": 3}
POOL3D = {"kernels": [2, 2, 2], "strides": [1, 1, 1], "type": "MAXPOOL", "padType": "CAFFE"}
POOL2D = {"kernelY": 3, "kernelX": 2, "strideY": 1, "strideX": 1}
STRIDED = LBANN | {"pool_strides_i": 2, "pool_pads_i": 1}
VECTORS = {"pool_mode": "average", "pool_dims": [3, 3]}


@pytest.mark.parametrize(
    ("read", "plain", "written"),
    [
        (from_openvino, IR, ElementTree.fromstring(LAYER)),
        (from_openvino, IR, OLD),
        (from_openvino, IR, OLD | {"stride": "1,1,2,2"}),
        (from_lbann, LBANN, {"datatype": "FLOAT", "grid_tag": {"value": 1}, "pooling": LBANN}),
        (from_lbann, LBANN, {"hint_layer": "conv", "pooling": LBANN}),
        (from_lbann, STRIDED, VECTORS | {"pool_strides_i": 2, "pool_pads_i": 1}),
        (from_lbann, STRIDED, VECTORS | {"has_vectors": 1, "pool_strides_i": 2, "pool_pads": [1]}),
        (from_lbann, STRIDED, LBANN | {"pool_strides": [2, 2], "pool_pads_i": 1}),
        (from_lbann, STRIDED, STRIDED | {"pool_strides": [3, 3], "pool_pads": [0, 0]}),
        (from_lbann, LBANN, VECTORS | {"pool_strides_i": "0", "pool_pads_i": "0"}),
        (
            from_mnn,
            {"type": "Pooling", "main": POOL2D},
            {"type": "Pooling", "main": POOL2D | {"strideX": 0, "strideY": 0, "countType": 0}},
        ),
        (from_openvino, IR, IR | {"kernel": [3, "2"], "strides": 2, "exclude-pad": 0, "name": "p"}),
        (from_openvino, IR, IR | {"kernel": " (3.0, 2) ", "type": "avgpool", "auto_pad": ""}),
        (from_lbann, LBANN, {"name": "p", "pooling": {"poolMode": "AVERAGE", "poolDims": "3 3"}}),
        (from_lbann, LBANN, LBANN | {"has_vectors": "False", "num_dims": "2", "pool_pads": []}),
        (
            from_dlprimitives,
            {"type": "Pooling2D", "options": {"mode": "max", "kernel": [2, 2], "ceil_mode": True}},
            {"type": "pooling2d", "inputs": "a", "options": {"kernel": "2", "ceil_mode": "true"}},
        ),
        (
            from_mnn,
            {"type": "Pooling3D", "main": POOL3D},
            {"type": "Pooling3D", "inputIndexes": [0], "main": {"kernels": np.int32(2), "type": 0}},
        ),
    ],
)
def test_descriptions_as_they_are_written(read, plain, written):
    assert isinstance(read(plain), PoolSpec)
    assert read(written) == read(plain)


def test_protobuf_messages():
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="layer.proto", syntax="proto3")
    add = file.message_type.add(name="Pooling").field.add
    add(name="pool_mode", number=1, type="TYPE_STRING")
    add(name="has_vectors", number=2, type="TYPE_BOOL")
    add(name="pool_dims", number=3, type="TYPE_INT64", label="LABEL_REPEATED")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Pooling"))
    assert from_lbann(
        message(pool_mode="average", has_vectors=True, pool_dims=[3, 3])
    ) == from_lbann(LBANN)


@pytest.mark.parametrize(
    ("read", "description", "message"),
    [
        (from_openvino, IR | {"step": "1,1"}, "has `step`, which jaxpool does not understand"),
        (from_openvino, OLD | {"stride": "1,1,3,3"}, r"`stride` is \(1, 1, 3, 3\).*\(2, 2\)"),
        (from_openvino, IR | {"exclude_pad": "true"}, "`exclude_pad` is 'true', but `exclude-pad`"),
        (from_openvino, IR | {"exclude-pad": "maybe"}, "`exclude-pad` is 'maybe'"),
        (from_openvino, IR | {"exclude-pad": -1}, "`exclude-pad` is -1"),
        (from_openvino, IR | {"kernel": "3x3"}, "`kernel` is '3x3'"),
        (from_openvino, IR | {"kernel": "2.5, 2"}, "`kernel`.*whole numbers"),
        (from_openvino, IR | {"kernel": "3,,2"}, "`kernel`"),
        (from_openvino, IR | {"strides": "1,1,1"}, "`strides`.*2 values"),
        (
            from_openvino,
            IR | {"strides": 5, "auto_pad": "same_upper", "rounding_type": "ceil"},
            "`rounding_type`",
        ),
        (from_openvino, OLD | {"pool-method": "stochastic"}, "`pool-method` is 'stochastic'"),
        (from_openvino, [LAYER], "a path, a file's text or bytes.*got list"),
        (from_lbann, LBANN | {"pool_strides_i": 0}, "`pool_strides_i` is 0"),
        (
            from_dlprimitives,
            {"type": "Pooling2D", "options": {"kernal": 2}},
            "no `kernel`.*`kernal`",
        ),
        (from_mnn, {"type": "PoolInt8", "main": POOL3D}, "`type` is 'PoolInt8'"),
        (from_mnn, {"type": "Pooling", "main": POOL3D}, "no `kernelY`.*`kernels`"),
        (from_mnn, {"type": "Pooling", "main": POOL2D | {"pads": [1, 1, 1]}}, "2 or 4 values"),
        (
            from_mnn,
            {"type": "Pooling", "main": POOL2D | {"padType": "SAME", "padX": 1}},
            "Keep one",
        ),
        (from_mnn, {"type": "Pooling3D", "main": POOL3D | {"ceilModel": True}}, "`ceilModel`"),
        (from_paddle, {"pooltype": "MIN"}, "`pooltype` is 'MIN'"),
        (functools.partial(from_paddle({}), np.ones(3)), [0, 3], "list of levels"),
        (functools.partial(from_paddle({}), np.ones(3)), [[0, 2], [0, 3]], "must end at 1"),
    ],
)
def test_errors_name_the_key(read, description, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(description)
