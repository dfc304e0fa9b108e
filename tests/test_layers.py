"""The Flax layers, in both APIs."""

import functools
import inspect
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx, serialization
from support.conformance import assert_close, assert_same
from support.transformed import distinct_values

import jaxpool as jp

X, KEY = distinct_values((2, 6, 6, 4)), jax.random.key(0)
MASK, BOXES = X[..., 0] > 0.3, np.float32([[[0, 1, 4, 5]]] * 2)
MESH = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
SPEC, SPLIT = jp.PoolSpec("max", (3, 3)), {"mesh": MESH, "partition": jax.P(None, "x")}


def ones(key, shape, dtype):
    return jnp.ones(shape, dtype)


# The function; the constructor's arguments; then the call's, which the function gets too.
LAYERS = {
    "MaxPool": (jp.max_pool, (np.array([3, 2]), 2, "SAME"), {}, {"mask": MASK[..., None]}),
    "MinPool": (jp.min_pool, ([2, 2],), {"dilation": 2}, {}),
    "AvgPool": (jp.avg_pool, ((3, 3), 2, [[1, 1], [0, 2]], False), {"ceil_mode": True}, {}),
    "LpPool": (jp.lp_pool, (2, 2), {"p": 3, "axes": 1}, {}),
    "GlobalPool": (jp.global_pool, ("std",), {"keepdims": True}, {}),
    "AdaptiveAvgPool": (jp.adaptive_avg_pool, ((4, None),), {}, {}),
    "AdaptiveMaxPool": (jp.adaptive_max_pool, ((2, 5),), {}, {}),
    "MaxUnpool": (jp.max_unpool, (), {"output_shape": (7, 7)}, {"indices": np.int32(40 * X)}),
    "GeM": (jp.gem_pool, (2.5,), {"eps": 0.2}, {}),
    "StochasticPool": (jp.stochastic_pool, ((2, 2), 2), {}, {}),
    "PyramidPool": (jp.pyramid_pool, ([1, 2], "mean"), {"bins": "caffe"}, {}),
    "RoIAlign": (jp.roi_align, (), {"output_shape": 2, "sampling_ratio": 1}, {"boxes": BOXES}),
    "RoIPool": (jp.roi_pool, (), {"output_shape": 2, "spatial_scale": 0.5}, {"boxes": BOXES}),
    "SequencePool": (jp.sequence_pool, ("last",), {}, {"mask": MASK}),
    "AttentionPool": (jp.attention_pool, (), {}, {"mask": MASK}),
    "ShardedPool": (jp.sharded_pool, (SPEC,), SPLIT, {}),
}


def as_functions(name):
    """The plain function, the NNX layer and the Linen layer, each as a function of `x`."""
    function, arguments, options, given = LAYERS[name]
    own = {"AttentionPool": {"num_features": 4, "num_heads": 2, "query_init": ones}}.get(name, {})
    for_function, for_nnx, for_linen = {
        "AttentionPool": ({"query": np.ones((2, 2))}, {}, {}),
        "StochasticPool": ({"key": KEY}, {"rngs": KEY}, {"rng": KEY, "deterministic": False}),
    }.get(name, ({}, {}, {}))
    rngs = {"rngs": nnx.Rngs(0)} if own else {}
    graph, state = nnx.split(getattr(jp.nnx, name)(*arguments, **options, **own, **rngs))
    module = getattr(jp.linen, name)(*arguments, **options, **own)
    variables = jax.jit(functools.partial(module.init, **given, **for_linen))(KEY, X)
    return (
        lambda x: function(x, *arguments, **options, **given, **for_function),
        lambda x: nnx.merge(graph, state)(x, **given, **for_nnx),
        lambda x: module.apply(variables, x, **given, **for_linen),
    )


def under_every_transform(pool):
    def loss(x):
        step = jax.checkpoint(lambda total, x: (total + jnp.sin(y := jax.vmap(pool)(x)).sum(), y))
        return jax.lax.scan(step, 0.0, x)

    return jax.grad(loss, has_aux=True)


@pytest.mark.parametrize("name", LAYERS)
def test_layer_equals_its_function_under_jit_grad_vmap_scan_and_remat(name):
    stack = np.stack([X, 1.2 - X])[:, None]
    expected, *found = (jax.jit(under_every_transform(f))(stack) for f in as_functions(name))
    assert np.any(expected[0])
    for result in found:
        jax.tree.map(assert_close, result, expected)


@pytest.mark.parametrize("api", ["nnx", "linen"])
def test_constructors_take_their_functions_arguments_in_order(api):
    assert sorted(LAYERS) == getattr(jp, api).__all__
    arrays = {"inputs", "values", "indices", "boxes", "batch_indices", "query", "key"}
    arrays |= {"mask", "lengths", "weights"}
    for name, (function, *_) in LAYERS.items():
        layer = getattr(getattr(jp, api), name)
        wanted = [
            p for p in inspect.signature(function).parameters.values() if p.name not in arrays
        ]
        own = inspect.signature(layer.__init__).parameters.values()
        found = [p for p in own if p.name not in ("self", "parent", "name")][: len(wanted)]
        assert [(p.name, p.kind) for p in found] == [(p.name, p.kind) for p in wanted]
        assert name == "MaxUnpool" or [p.default for p in found] == [p.default for p in wanted]
        assert function.__name__ in layer.__doc__


@pytest.mark.parametrize("api", ["nnx", "linen"])
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("MaxPool", {"window_shape": 2}, r"\(2, 2\)"),
        ("MaxPool", {"window_shape": (2,), "return_indices": "yes"}, "`return_indices`"),
        ("AvgPool", {"window_shape": (2,), "divisor": 0}, "`divisor`"),
        ("StochasticPool", {"window_shape": (2,), "strides": 0}, "`strides`"),
        ("GlobalPool", {"mode": "first"}, "`mode`"),
        ("AdaptiveAvgPool", {"output_shape": (0, 1)}, "`output_shape`"),
        ("MaxUnpool", {"axes": ()}, "`axes`"),
        ("GeM", {"p": -1}, "`p`"),
        ("GeM", {"p": [1, 2], "num_features": 3}, "`p`"),
        ("GeM", {"param_dtype": "int32"}, "`param_dtype`"),
        ("PyramidPool", {"levels": (1, 0)}, "`levels`"),
        ("RoIAlign", {"output_shape": 7, "mode": "sum"}, "`mode`"),
        ("SequencePool", {"return_indices": True}, "`return_indices`"),
        ("AttentionPool", {"num_features": 5, "num_heads": 2}, "`num_heads`"),
        ("ShardedPool", {"spec": SPEC, "mesh": MESH, "partition": jax.P("y")}, "mesh axis 'y'"),
    ],
)
def test_arguments_are_checked_when_built(api, name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(getattr(jp, api), name)(**options)


LEARNERS = {
    "GeM": ({"num_features": 4}, "p", np.float32([1, 2, 4, 5]), jp.gem_pool),
    "AttentionPool": ({"num_features": 4}, "query", np.float32([[2, -1, 0, 3]]), jp.attention_pool),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_nnx_layers_learn_and_survive_a_save(name):
    options, parameter, truth, function = LEARNERS[name]
    layer, target = getattr(jp.nnx, name)(**options), function(X, truth)
    optimizer = nnx.Optimizer(layer, optax.adam(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(layer, optimizer):
        optimizer.update(layer, nnx.grad(lambda layer: ((layer(X) - target) ** 2).sum())(layer))

    for _ in range(300):
        step(layer, optimizer)
    stored = serialization.msgpack_restore(
        serialization.to_bytes(nnx.to_pure_dict(nnx.state(layer)))
    )
    assert list(stored) == [parameter]
    np.testing.assert_allclose(stored[parameter], truth, atol=0.02)
    graph, state = nnx.split(nnx.eval_shape(lambda: getattr(jp.nnx, name)(**options)))
    nnx.replace_by_pure_dict(state, stored)
    assert_same(nnx.merge(graph, state)(X), layer(X))


@pytest.mark.parametrize("name", LEARNERS)
def test_linen_layers_learn_and_survive_a_save(name):
    options, parameter, truth, function = LEARNERS[name]
    layer, target, optimizer = (
        getattr(jp.linen, name)(**options),
        function(X, truth),
        optax.adam(0.1),
    )

    def step(state, _):
        gradient = jax.grad(lambda v: ((layer.apply(v, X) - target) ** 2).sum())(state[0])
        updates, moments = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    fresh = layer.init(KEY, X)
    (trained, _), _ = jax.lax.scan(step, (fresh, optimizer.init(fresh)), length=300)
    restored = serialization.from_bytes(fresh, serialization.to_bytes(trained))
    np.testing.assert_allclose(restored["params"][parameter], truth, atol=0.02)
    assert_same(layer.apply(restored, X), layer.apply(trained, X))


def test_nnx_stochastic_follows_train_and_eval():
    model = nnx.Sequential(jp.nnx.StochasticPool((2, 2), 2, rngs=nnx.Rngs(0)), jp.nnx.GlobalPool())
    run = nnx.jit(lambda model: model(X))
    assert not np.array_equal(run(model), run(model))
    model.eval()
    assert_close(run(model), jp.stochastic_pool(X, (2, 2), 2, key=None).mean((1, 2)))
    model.train()
    assert not np.array_equal(run(model), run(model))
    with pytest.raises(ValueError, match="needs `rngs`"):
        jp.nnx.StochasticPool((2, 2))(X)


def test_linen_stochastic_draws_from_its_stream():
    layer = jp.linen.StochasticPool((2, 2), 2)
    draws = [layer.apply({}, X, False, rngs={"dropout": jax.random.key(n)}) for n in (0, 0, 1)]
    assert np.array_equal(*draws[:2]) and not np.array_equal(*draws[1:])
    assert_same(layer.apply({}, X, True), jp.stochastic_pool(X, (2, 2), 2, key=None))


def test_dtype_and_param_dtype():
    half = X.astype(jnp.bfloat16)
    assert jp.nnx.GeM()(half).dtype == jnp.float32
    layer = jp.nnx.AttentionPool(4, dtype=jnp.bfloat16)
    assert (layer(X).dtype, layer.query[...].dtype) == (jnp.bfloat16, jnp.float32)
    y, variables = jp.linen.GeM(param_dtype=jnp.bfloat16).init_with_output(KEY, half)
    assert y.dtype == variables["params"]["p"].dtype == jnp.bfloat16


def test_layers_are_readable():
    wide = {"console_kwargs": {"width": 200}}
    model = nnx.Sequential(jp.nnx.MaxPool((3, 3), 2), jp.nnx.GeM())
    assert "MaxPool(" in repr(model) and "window_shape=(3, 3)" in repr(model)
    assert "float32[2,2,2,4]" in nnx.tabulate(model, X, **wide).replace("\x1b[2m", "").replace(
        "\x1b[0m", ""
    )
    module = nn.Sequential([jp.linen.MaxPool((3, 3), 2), jp.linen.GeM()])
    assert "window_shape = (3, 3)" in repr(module)
    assert all(word in module.tabulate(KEY, X, **wide) for word in ("MaxPool", "GeM", "[2,2,2,4]"))


def test_linen_lifted_transforms_and_subclasses():
    class Doubled(jp.linen.MaxPool):
        factor: float = 2

        def __call__(self, x):
            return self.factor * super().__call__(x)

    layer = nn.jit(nn.remat(Doubled))((2, 2), name="pool")
    assert_same(layer.apply({}, X), 2 * jp.max_pool(X, (2, 2)))


def test_without_flax_the_error_says_what_to_install():
    code = "import sys; sys.modules['flax'] = None; import jaxpool.nnx"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install flax" in done.stderr
