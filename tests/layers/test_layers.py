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


MASKED = {"mask": MASK[..., None]}
# The function; the constructor's arguments; then the call's, which the function gets too.
LAYERS = {
    "MaxPool": (jp.max_pool, (np.array([3, 2]), 2, "SAME"), {"empty": 0}, MASKED),
    "MinPool": (jp.min_pool, ([2, 2],), {"dilation": 2, "empty": 0}, MASKED),
    "AvgPool": (jp.avg_pool, ((3, 3), 2, [[1, 1], [0, 2]], False), {"ceil_mode": True}, MASKED),
    "LpPool": (jp.lp_pool, (2, 2), {"p": 3, "axes": 1}, MASKED),
    "SumPool": (jp.sum_pool, (3, 2, "CAUSAL"), {"axes": 1}, {"lengths": np.int32([6, 3])}),
    "WindowPool": (
        jp.window_pool,
        ("mean", (2, 2), 2, 1),
        {"footprint": np.eye(2, dtype=bool), "boundary": ["wrap", None]},
        {"weights": X},
    ),
    "BlurPool": (jp.blur_pool, ((2, 3),), {"boundary": "edge"}, {}),
    "GlobalPool": (jp.global_pool, ("std",), {"keepdims": True}, MASKED | {"weights": X}),
    "AdaptiveAvgPool": (jp.adaptive_avg_pool, ((4, None),), {}, MASKED),
    "AdaptiveMaxPool": (jp.adaptive_max_pool, ((2, 5),), {"empty": 0}, MASKED),
    "MaxUnpool": (jp.max_unpool, (), {"output_shape": (7, 7)}, {"indices": np.int32(40 * X)}),
    "GeM": (jp.gem_pool, (2.5,), {"eps": 0.2}, MASKED),
    "StochasticPool": (jp.stochastic_pool, ((2, 2), 2), {}, MASKED),
    "FractionalMaxPool": (jp.fractional_max_pool, ([2, 3], 4), {}, {}),
    "PyramidPool": (jp.pyramid_pool, ([1, 2], "mean"), {"bins": "caffe"}, {}),
    "RoIAlign": (jp.roi_align, (), {"output_shape": 2, "sampling_ratio": 1}, {"boxes": BOXES}),
    "MultiScaleRoIAlign": (
        jp.multiscale_roi_align,
        (),
        {"output_shape": 2, "spatial_scales": [1, 0.5], "canonical_level": 7},
        {"boxes": BOXES},
    ),
    "RoIPool": (
        jp.roi_pool,
        (),
        {"output_shape": 2, "spatial_scale": 0.5},
        {"boxes": BOXES[:, 0], "batch_indices": np.int32([1, 0])},
    ),
    "SequencePool": (jp.sequence_pool, ("sqrt",), {}, {"mask": MASK, "weights": X[..., 1]}),
    "RaggedPool": (jp.ragged_pool, (), {"mode": "std", "eps": 0.1}, {"offsets": [0, 2]}),
    "SegmentPool": (jp.segment_pool, (), {"num_segments": 2}, {"segment_ids": [1, 1]}),
    "AttentionPool": (jp.attention_pool, (), {}, {"mask": MASK}),
    "ShardedPool": (jp.sharded_pool, (SPEC,), SPLIT, MASKED),
}
# What a layer's constructor takes that its function does not, and each API's way to pass a key.
QUERY = {"num_features": 4, "num_heads": 2, "query_init": ones}
DRAWING = ("StochasticPool", "FractionalMaxPool")
KEYS = {"nnx": {"rngs": KEY}, "linen": {"rng": KEY, "deterministic": False}}


def build(api, name):
    """The layer, and the keyword arguments of its call."""
    _, arguments, options, given = LAYERS[name]
    if name == "AttentionPool":
        options = QUERY | ({"rngs": nnx.Rngs(0)} if api == "nnx" else {})
    layer = getattr(getattr(jp, api), name)(*arguments, **options)
    return layer, given | (KEYS[api] if name in DRAWING else {})


def first(name, x):
    """The first argument of the layer's call."""
    return [x, x[:, ::2, ::2]] if name == "MultiScaleRoIAlign" else x


def call(api, name, options, *arrays, **given):
    layer = getattr(getattr(jp, api), name)(**options)
    if api == "nnx":
        return layer(*arrays, **given)
    return layer.init_with_output(KEY, *arrays, **given)[0]


def as_functions(name):
    """The plain function, the NNX layer and the Linen layer, each as a function of `x`."""
    function, arguments, options, given = LAYERS[name]
    own = {"AttentionPool": {"query": np.ones((2, 2))}} | {n: {"key": KEY} for n in DRAWING}
    (layer, for_nnx), (module, for_linen) = build("nnx", name), build("linen", name)
    graph, state = nnx.split(layer)
    variables = jax.jit(functools.partial(module.init, **for_linen))(KEY, first(name, X))
    return (
        lambda x: function(first(name, x), *arguments, **options, **given, **own.get(name, {})),
        lambda x: nnx.merge(graph, state)(first(name, x), **for_nnx),
        lambda x: module.apply(variables, first(name, x), **for_linen),
    )


def under_every_transform(pool):
    def loss(x):
        step = jax.checkpoint(lambda total, x: (total + jnp.sin(y := jax.vmap(pool)(x)).sum(), y))
        return jax.lax.scan(step, 0.0, x)

    return jax.grad(loss, has_aux=True)


@pytest.mark.extended
@pytest.mark.parametrize("name", LAYERS)
def test_layer_equals_its_function_under_jit_grad_vmap_scan_and_remat(name):
    stack = np.stack([X, 1.2 - X])[:, None]
    expected, *found = (jax.jit(under_every_transform(f))(stack) for f in as_functions(name))
    assert np.any(expected[0])
    assert all(np.isfinite(array).all() for array in expected)
    for result in found:
        jax.tree.map(assert_close, result, expected)


@pytest.mark.parametrize("api", ["nnx", "linen"])
def test_constructors_take_their_functions_arguments_in_order(api):
    assert sorted([*LAYERS, "AttentiveStatisticsPool", "EmbeddingBag"]) == getattr(jp, api).__all__
    arrays = {"inputs", "values", "indices", "boxes", "batch_indices", "query", "key"}
    arrays |= {"mask", "lengths", "weights", "samples", "features"}
    arrays |= {"rows", "scores", "offsets", "segment_ids"}
    for name, (function, *_) in LAYERS.items():
        layer = getattr(getattr(jp, api), name)
        wanted = [
            p for p in inspect.signature(function).parameters.values() if p.name not in arrays
        ]
        found = inspect.signature(layer.__init__).parameters
        positional = [p.name for p in wanted if p.kind is not p.KEYWORD_ONLY]
        assert list(found)[1 : 1 + len(positional)] == positional
        for p in wanted:
            assert found[p.name].kind == p.kind
            # These may come with the call instead.
            late = (("MaxUnpool", "output_shape"), ("SegmentPool", "num_segments"))
            optional = (name, p.name) in late
            assert found[p.name].default == (None if optional else p.default)
        assert function.__name__ in layer.__doc__


@pytest.mark.parametrize("api", ["nnx", "linen"])
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("MaxPool", {"window_shape": 2}, r"\(2, 2\)"),
        ("MaxPool", {"window_shape": (2,), "return_indices": "yes"}, "`return_indices`"),
        ("AvgPool", {"window_shape": (2,), "divisor": 0}, "`divisor`"),
        ("MinPool", {"window_shape": (2,), "padding": 1.5}, "`padding`"),
        ("LpPool", {"window_shape": (2,), "p": 0}, "`p` must"),
        ("StochasticPool", {"window_shape": (2,), "strides": 0}, "`strides`"),
        ("GlobalPool", {"mode": "first"}, "`mode`"),
        ("GlobalPool", {"keepdims": "yes"}, "`keepdims`"),
        ("GlobalPool", {"empty": "none"}, "`empty`"),
        ("GlobalPool", {"implementation": "fast"}, "`implementation`"),
        ("AdaptiveAvgPool", {"output_shape": (0, 1)}, "`output_shape`"),
        ("MaxUnpool", {"axes": ()}, "`axes`"),
        ("MaxUnpool", {"output_shape": (0,)}, "`output_shape`"),
        ("GeM", {"eps": 0}, "`eps`"),
        ("GeM", {"num_features": 0}, "`num_features`"),
        ("GeM", {"p": -1}, "`p`"),
        ("GeM", {"p": [1, 2], "num_features": 3}, "`p`"),
        ("GeM", {"param_dtype": "int32"}, "`param_dtype`"),
        ("PyramidPool", {"levels": (1, 0)}, "`levels`"),
        ("RoIPool", {"output_shape": 7, "spatial_scale": 0}, "`spatial_scale`"),
        ("RoIAlign", {"output_shape": 7, "mode": "sum"}, "`mode`"),
        ("SequencePool", {"return_indices": True}, "`return_indices`"),
        ("SequencePool", {"axis": 1.5}, "`axis`"),
        ("AttentionPool", {"num_features": 4, "dtype": "int8"}, "`dtype`"),
        ("MultiScaleRoIAlign", {"output_shape": 7, "spatial_scales": (4, 8)}, "`spatial_scales`"),
        ("RoIPool", {"output_shape": 7, "implementation": "fast"}, "`implementation`"),
        ("RoIAlign", {"output_shape": 7, "implementation": "fast"}, "`implementation`"),
        ("GeM", {"implementation": "fast"}, "`implementation`"),
        ("AttentionPool", {"num_features": 4, "implementation": "fast"}, "`implementation`"),
        ("ShardedPool", {"spec": "max"}, "`spec`"),
        ("AttentionPool", {"num_features": 5, "num_heads": 2}, "`num_heads`"),
        ("ShardedPool", {"spec": SPEC, "mesh": MESH, "partition": jax.P("y")}, "mesh axis 'y'"),
    ],
)
def test_arguments_are_checked_when_built(api, name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(getattr(jp, api), name)(**options)


@pytest.mark.parametrize("api", ["nnx", "linen"])
def test_calls_take_lengths(api):
    tokens, lengths = X[0], [6, 1, 2, 3, 4, 5]
    means = np.stack([row[:n].mean(0) for row, n in zip(tokens, lengths, strict=True)])
    assert_close(call(api, "SequencePool", {}, tokens, lengths=lengths), means)
    assert_close(call(api, "AttentionPool", {"num_features": 4}, tokens, lengths=lengths), means)


@pytest.mark.parametrize("api", ["nnx", "linen"])
def test_the_calls_output_shape_overrides_the_constructors(api):
    arrays = np.float32([[5]]), np.int32([[1]])
    assert_same(call(api, "MaxUnpool", {"output_shape": (9,)}, *arrays, (3,)), [[0], [5], [0]])
    with pytest.raises(ValueError, match="Pass it to MaxUnpool, or to its call"):
        call(api, "MaxUnpool", {}, *arrays)


def test_lists_and_arrays_among_the_arguments_are_not_state():
    arguments = np.array([3, 2]), jnp.array([2, 2]), [[1, 1], [0, 2]]
    layer = jp.nnx.MaxPool(*arguments)
    assert jax.tree.leaves(layer) == []
    assert_same(jax.jit(lambda layer: layer(X))(layer), jp.max_pool(X, *arguments))
    assert_same(jp.nnx.GeM(jnp.array([2.0, 3.0])).p[...], [2, 3])
    plain = jp.linen.MaxPool((3, 2), (2, 2), ((1, 1), (0, 2)))
    assert hash(jp.linen.MaxPool(*arguments)) == hash(plain)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("AttentionPool", {}, "`num_features` is missing"),
        ("AttentionPool", QUERY, "Pass `rngs`"),
        ("StochasticPool", {"window_shape": (2, 2), "rngs": 0}, "`rngs` must be an `nnx.Rngs`"),
        ("StochasticPool", {"window_shape": (2, 2)}, "needs `rngs`"),
        ("StochasticPool", {"window_shape": (2, 2), "deterministic": None}, "`deterministic`"),
    ],
)
def test_nnx_layers_say_what_they_lack(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call("nnx", name, options, X)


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
        gradient = nnx.grad(lambda layer: ((layer(X) - target) ** 2).sum())(layer)
        with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer power
            optimizer.update(layer, gradient)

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
        with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer power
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
    model.layers[0].set_view(deterministic=True)
    assert_same(run(model), run(model))


@pytest.mark.skipif(not hasattr(nnx, "view"), reason="This Flax has no views")
def test_nnx_views_describe_and_switch_the_layers_that_draw_as_they_do_dropout():
    dropout = nnx.view_info(nnx.Dropout(0.5)).splitlines()
    for layer in (
        jp.nnx.StochasticPool((2, 2), 2, rngs=nnx.Rngs(0)),
        jp.nnx.FractionalMaxPool((2, 2), 3, rngs=nnx.Rngs(0)),
    ):
        name, argument, meaning = nnx.view_info(nnx.Sequential(layer)).splitlines()
        assert (name, argument) == (f"{type(layer).__name__}:", dropout[1])
        assert "draws nothing" in meaning
        assert_same(nnx.view(layer, deterministic=True)(X), layer(X, deterministic=True))
        assert not layer.deterministic


def test_nnx_stochastic_draws_from_its_stream():
    def draw(streams, **options):
        layer = jp.nnx.StochasticPool((2, 2), 2, rng_collection="pool", rngs=streams)
        return layer(X, **options)

    first = draw(nnx.Rngs(pool=0, dropout=1))
    assert_same(draw(nnx.Rngs(pool=0, dropout=2)), first)
    assert not np.array_equal(draw(nnx.Rngs(pool=1, dropout=1)), first)
    assert_same(draw(nnx.Rngs(pool=1), rngs=KEY), jp.stochastic_pool(X, (2, 2), 2, key=KEY))
    mean = jp.stochastic_pool(X, (2, 2), 2, key=None, **MASKED)
    assert_same(draw(None, deterministic=True, **MASKED), mean)


def test_linen_stochastic_draws_from_its_stream():
    layer = jp.linen.StochasticPool((2, 2), 2, rng_collection="pool")
    draws = [layer.apply({}, X, False, rngs={"pool": jax.random.key(n)}) for n in (0, 0, 1)]
    assert np.array_equal(*draws[:2]) and not np.array_equal(*draws[1:])
    mean = jp.stochastic_pool(X, (2, 2), 2, key=None, **MASKED)
    assert_same(layer.apply({}, X, True, **MASKED), mean)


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


@pytest.mark.parametrize("name", LAYERS)
def test_linen_intercepts_captures_scopes_and_tabulates_each_call_once(name):
    layer, given = build("linen", name)
    intercepted = []

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layer.copy(parent=self, name="pooling")(first(name, x), **given)

    def interceptor(method, arguments, options, context):
        intercepted.append((context.module.path, context.method_name))
        return method(*arguments, **options)

    def run(x):
        with nn.intercept_methods(interceptor):
            return Model().init_with_output(KEY, x, mutable=True, capture_intermediates=True)

    program, (y, variables) = jax.make_jaxpr(run, return_shape=True)(X)
    assert [method for path, method in intercepted if path and method != "setup"] == ["__call__"]
    assert variables["intermediates"]["pooling"] == {"__call__": (y,)}
    assert any("Model/pooling" in str(step.source_info.name_stack) for step in program.eqns)
    table = Model().tabulate(KEY, X, console_kwargs={"width": 300})
    assert table.count(f" {name} ") == 1


@pytest.mark.parametrize("name", LAYERS)
def test_nnx_layers_have_their_own_call(name):
    """`nnx.capture`, which only recent Flax has, skips inherited methods."""
    assert "__call__" in vars(getattr(jp.nnx, name))


def test_nnx_subclasses():
    class Doubled(jp.nnx.MaxPool):
        def __init__(self, size):
            super().__init__((size, size))
            self.factor = nnx.Param(jnp.float32(2))

        def __call__(self, x):
            return self.factor[...] * super().__call__(x)

    assert_same(nnx.jit(lambda layer: layer(X))(Doubled(2)), 2 * jp.max_pool(X, (2, 2)))


def test_linen_lifted_transforms_and_subclasses():
    class Doubled(jp.linen.MaxPool):
        factor: float = 2

        def __call__(self, x):
            return self.factor * super().__call__(x)

    layer = nn.jit(nn.remat(Doubled))((2, 2), name="pool")
    assert_same(layer.apply({}, X), 2 * jp.max_pool(X, (2, 2)))


@pytest.mark.parametrize("api", ["nnx", "linen"])
def test_without_flax_the_error_says_what_to_install(api):
    code = f"import sys; sys.modules['flax'] = None; import jaxpool.{api}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[flax]"' in done.stderr.splitlines()[-1]
