"""A `PaddedArray` compares and maps as the array of its true elements does."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from support.conformance import assert_close, assert_same
from support.versions import lenient_promotion

import jaxpool as jp
from jaxpool._sharded import positionwise

X = np.float32(np.random.default_rng(0).normal(5, 1, (2, 7, 4)))


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=str)
def x(request):
    mesh = jax.make_mesh((4,), ("t",), (request.param,))
    with lenient_promotion(), jax.set_mesh(mesh):
        yield jp.distribute(X, mesh, P(None, "t"))


def test_equality_is_elementwise(x):
    other = jp.distribute(np.where(X > 5, X, 0), x.mesh, x.partition)
    assert_same((x == other).unpad(), X > 5)
    assert_same((x != other).unpad(), X <= 5)
    with pytest.raises(ValueError, match="truth value"):
        bool(x > 5)
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)


MIXING = {
    "instance norm": lambda: nnx.GroupNorm(4, num_groups=4, rngs=nnx.Rngs(0)),
    "batch norm": lambda: nnx.BatchNorm(4, rngs=nnx.Rngs(0)),
    "convolution": lambda: nnx.Conv(4, 4, 3, rngs=nnx.Rngs(0)),
    "softmax": lambda: lambda a: jax.nn.softmax(a, 1),
    "flip": lambda: lambda a: a[:, ::-1],
    "attention": lambda: lambda a: a @ a.mT @ a / 100,
}
POSITIONWISE = {
    "gelu": lambda: jax.nn.gelu,
    "dense": lambda: nnx.Linear(4, 3, rngs=nnx.Rngs(0)),
    "pointwise convolution": lambda: nnx.Conv(4, 3, 1, rngs=nnx.Rngs(0)),
    "layer norm": lambda: nnx.LayerNorm(4, rngs=nnx.Rngs(0)),
    "gated": lambda: lambda a: jax.nn.glu(jax.nn.softmax(a)),
    "heads": lambda: lambda a: a.reshape(2, -1, 2, 2).max(-1),
}


@pytest.mark.parametrize("name", MIXING | POSITIONWISE)
def test_map_gives_what_the_function_gives_without_padding(x, name):
    build = (MIXING | POSITIONWISE)[name]
    expected = build()(jnp.asarray(X))
    assert_close(x.map(build()).unpad(), expected)
    assert_close(jax.jit(lambda x: x.map(build()))(x).unpad(), expected)


@pytest.mark.parametrize("name", POSITIONWISE)
def test_a_function_of_each_position_sends_nothing(x, name):
    function = POSITIONWISE[name]()
    program = jax.jit(lambda x: x.map(function)).lower(x).compile().as_text()
    assert not re.findall("all-gather|all-reduce|all-to-all|collective-permute", program)
    # Outside `jit` too, it gets the array as it lies.
    assert positionwise.call(function, [x.data], [1]) is not None


def test_the_gradient_of_a_normalisation_ignores_the_padding(x):
    def centred(a):
        return a - a.mean(1, keepdims=True)

    found = jax.jit(jax.grad(lambda x: (x.map(centred) ** 2).sum()))(x)
    assert_close(found.unpad(), 2 * centred(X))


def test_a_linen_layer_makes_its_parameters_once(x):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x.map(lambda a: nn.Dense(3)(a))

    variables = Net().init(jax.random.key(0), x)
    kernel = variables["params"]["Dense_0"]["kernel"]
    assert_close(jax.jit(Net().apply)(variables, x).unpad(), X @ np.asarray(kernel))
