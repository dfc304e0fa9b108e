"""Exported programs: symbolic sizes through `jax.export`, and ONNX through jax2onnx."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import export
from support import api, onnx_exports, oracle
from support.conformance import assert_close, assert_same, random_values
from support.transformed import distinct_values

import jaxpool


def exported(function, shape, dtype="float32"):
    return export.export(jax.jit(function))(
        jax.ShapeDtypeStruct(export.symbolic_shape(shape), dtype)
    )


def with_gradient(pool):
    def both(x):
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(jnp.sin(y))

    return both


@pytest.mark.extended
@pytest.mark.parametrize("name", api.CALLS)
def test_every_size_may_be_symbolic(name):
    both, x = with_gradient(api.CALLS[name]), distinct_values((4, 8, 6, 2))
    jax.tree.map(assert_close, exported(both, "b, h, w, c").call(x), jax.jit(both)(x))


def test_a_length_that_is_a_multiple():
    pool = exported(with_gradient(lambda x: jaxpool.max_pool(x, (2,), (2,))), "1, 2*t, 1")
    y, gradient = pool.call(np.float32([1, 3, 2, 4, 6, 5])[None, :, None])
    assert str(pool.out_avals[0].shape) == "(1, t, 1)"
    assert_same(y.ravel(), [3, 4, 6])
    assert_close(gradient.ravel(), np.sin([0, 3, 0, 4, 6, 0]))


@pytest.mark.extended
@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize(
    "options",
    [
        {"window_shape": (3,), "strides": 2},
        {"window_shape": (2,), "strides": 3, "padding": "SAME_LOWER"},
        {"window_shape": (2,), "strides": 2, "padding": 1, "ceil_mode": True},
        {"window_shape": (2,), "strides": 3, "padding": [(-1, 2)], "ceil_mode": "keep"},
        {"window_shape": (2,), "padding": [(3, -1)], "dilation": 2},
    ],
    ids=["valid", "same", "ceil", "cropped-low", "cropped-high"],
)
def test_one_export_is_right_at_every_length(options, mode):
    spec = jaxpool.PoolSpec(mode, **options)
    pool = exported(lambda x: (spec(x), jax.grad(lambda x: spec(x).sum())(x)), "t + 2, 2")
    for length in (3, 7, 8):
        x = random_values(np.random.default_rng(length), (length, 2))
        values, _, gradient = oracle.pool(mode, x, **options)
        jax.tree.map(assert_close, pool.call(x), (values, gradient))


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (lambda x: jaxpool.max_pool(x, x.shape[1:3]), "`window_shape` must be static"),
        (lambda x: jaxpool.max_pool(x, (2, 2), x.shape[1]), "`strides` must be static"),
        (lambda x: jaxpool.adaptive_avg_pool(x, x.shape[2:0:-1]), "`output_shape` must be static"),
        (lambda x: jaxpool.pyramid_pool(x, bins="caffe"), "`bins`.*static size"),
        (lambda x: jaxpool.avg_pool(x, None, dtype="int8"), "`dtype` needs pooled axes of static"),
    ],
)
def test_what_must_be_static_is_named(pool, message):
    with pytest.raises(TypeError, match=message):
        exported(pool, "b, h, w, c")


THROUGH_JAX2ONNX = """
from functools import partial
import jax, jax2onnx, numpy as np, onnxruntime
from flax import linen as nn
import jaxpool

kernel = np.random.default_rng(0).standard_normal((3, 3, 3, 4), np.float32)

def network(max_pool, avg_pool, head, x):
    layouts = "NHWC", "HWIO", "NHWC"
    x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layouts)
    x = avg_pool(max_pool(x, (3, 3), (2, 2), "SAME"), (3, 3), (1, 1), "SAME", False)
    return head(avg_pool(max_pool(x, (2, 2), (2, 2)), (2, 2), (1, 1)))

x = np.random.default_rng(1).standard_normal((2, 15, 16, 3), np.float32)
expected = network(nn.max_pool, nn.avg_pool, lambda x: x.mean((1, 2)) + x.max((1, 2)), x)
for how in (None, "reference", None):
    pools = [partial(f, implementation=how) for f in (jaxpool.max_pool, jaxpool.avg_pool)]
    def ours(x):
        return network(*pools, lambda x: jaxpool.global_pool(x) + jaxpool.global_pool(x, "max"), x)
    model = jax2onnx.to_onnx(ours, [("B", 15, 16, 3)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (found,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose([found, ours(x)], [expected] * 2, rtol=1e-5, atol=1e-5)
present = x[..., :1] > 0
for ours, expected in (
    (partial(jaxpool.global_pool, mask=present), np.mean(x, (1, 2), where=present)),
    (
        partial(jaxpool.window_pool, mode="logsumexp", window_shape=(5, 3)),
        np.log(15 * nn.avg_pool(np.exp(x), (5, 3))),
    ),
):
    model = jax2onnx.to_onnx(lambda x: ours(x), [x.shape])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (found,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
x, tangent = np.float32([[1, 2], [3, 4]])
print(jax.jvp(lambda x: jaxpool.max_pool(x, 2, axes=0), (x,), (tangent,))[1])
"""


def test_jax2onnx_exports_a_network_before_and_after_other_calls(jax2onnx):
    """In a process of its own, where the export makes jaxpool's very first call."""
    done = subprocess.run([sys.executable, "-c", THROUGH_JAX2ONNX], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.endswith("[4.]\n")
    assert "jaxpool's primitives" not in done.stderr


@pytest.fixture(scope="module")
def onnx_models(jax2onnx, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    command = [sys.executable, "-P", onnx_exports.__file__, folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


@pytest.mark.parametrize("name", onnx_exports.CASES)
def test_what_jax2onnx_exports_agrees_with_numpy(onnx_models, name):
    case = onnx_exports.CASES[name]
    session = onnxruntime.InferenceSession(onnx_models / f"{name}.onnx")
    names = [given.name for given in session.get_inputs()]
    (found,) = session.run(None, dict(zip(names, case.arguments, strict=True)))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, case.expected, rtol=1e-5, atol=1e-6)
