"""The ordinary functions on meshes: axes that are not pooled stay split, with no gather."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import api
from support.conformance import assert_close, assert_same, check
from support.transformed import distinct_values

import jaxpool

X = distinct_values((4, 8, 6, 2))
each_kind = pytest.mark.parametrize(
    "kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"]
)


@pytest.fixture(scope="module", params=api.CALLS)
def name(request):
    """At this scope a call's tests run together, and share its result on one device."""
    return request.param


def make_mesh(kind):
    return jax.make_mesh((2, 2), ("a", "b"), (kind, kind))


def with_gradient(pool):
    def both(x):
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(jnp.sin(y))

    return jax.jit(both)


@functools.cache
def on_one_device(name):
    return with_gradient(api.CALLS[name])(X)


def gathers(program):
    return re.findall(r"\bf32\[[\d,]*\]\S* (?:all-gather|all-to-all)", program.as_text())


def assert_split(array, mesh, *entries):
    assert array.sharding.is_equivalent_to(NamedSharding(mesh, P(*entries)), array.ndim)


@pytest.mark.parametrize(
    "kind", [pytest.param(AxisType.Auto, marks=pytest.mark.extended), AxisType.Explicit], ids=str
)
def test_the_batch_and_the_channels_stay_split(name, kind):
    mesh = make_mesh(kind)
    with jax.set_mesh(mesh):
        x = jax.device_put(X, P("a", None, None, "b"))
        program = with_gradient(api.CALLS[name]).lower(x).compile()
        y, gradient = program(x)
    jax.tree.map(assert_close, (y, gradient), on_one_device(name))
    if name not in api.FLAT:
        assert not gathers(program)
        assert_split(y, mesh, "a", *[None] * (y.ndim - 2), "b")
        assert_split(gradient, mesh, "a", None, None, "b")


@pytest.mark.extended
def test_a_mesh_that_is_manual_in_part(name):
    """The channels are manual, and a pooled axis is split over the axis that stays explicit."""
    pool = api.CALLS[name]
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        stack = jax.device_put(np.stack([X, X]), P("a", None, "b"))
        mapped = jax.shard_map(lambda x: pool(x[0])[None], axis_names={"a"}, out_specs=P("a"))
        found = with_gradient(mapped)(stack)
    jax.tree.map(
        lambda both, one: assert_close(np.asarray(both)[1], one), found, on_one_device(name)
    )


@pytest.mark.parametrize("implementation", [None, "reference"])
def test_a_pooled_leading_axis_leaves_the_next_ones_split(implementation):
    mesh, host = make_mesh(AxisType.Explicit), distinct_values((8, 8, 4))
    with jax.set_mesh(mesh):
        x = jax.device_put(host, P("a", "b"))
        pool = functools.partial(jaxpool.global_pool, axes=0, implementation=implementation)
        program = jax.jit(pool).lower(x).compile()
        assert jax.typeof(program(x)).sharding == jax.typeof(x.mean(0)).sharding
    assert not gathers(program)
    assert_close(program(x), host.mean(0))


@each_kind
def test_indices_and_a_second_batch_axis_stay_split(kind):
    mesh = make_mesh(kind)

    def pool(x):
        values, indices = jaxpool.max_pool(x, (2,), 2, return_indices=True)
        restored = jaxpool.max_unpool(values, indices, (6,))
        return values, indices, *jaxpool.sequence_pool(restored, "max", return_indices=True)

    with jax.set_mesh(mesh):
        x = jax.device_put(X, P("a", "b"))
        program = jax.jit(pool).lower(x).compile()
        results = program(x)
    assert not gathers(program)
    assert_same(results[3], X.argmax(2))
    for result in results:
        assert_split(result, mesh, "a", "b")


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: jaxpool.sequence_pool(x, "max", axis=1),
        lambda x: jaxpool.sequence_pool(x, lengths=[1, 8, 5, 3], axis=1),
        lambda x: jaxpool.ragged_pool(x, [[0, 3, 8]]),
        lambda x: jaxpool.global_pool(x, "min"),
    ],
    ids=["max", "mean", "ragged", "global"],
)
def test_the_gradient_of_split_tokens_is_split(pool):
    mesh = make_mesh(AxisType.Auto)
    x = jax.device_put(X, NamedSharding(mesh, P(None, ("a", "b"))))
    gradient = with_gradient(pool)(x)[1]
    assert_split(gradient, mesh, None, ("a", "b"))
    assert_close(gradient, with_gradient(pool)(X)[1])


@pytest.mark.parametrize("name", ["max_pool", "global_pool-max", "ragged_pool", "max_unpool"])
def test_native_kernels_run_where_explicit_axes_split_nothing_that_is_pooled(native, name):
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        x = jax.device_put(X, P("a"))
        assert "custom_call @jaxpool" in with_gradient(api.CALLS[name]).lower(x).as_text()


def test_vmap_over_an_explicit_axis_with_a_shared_input():
    mesh, lengths = make_mesh(AxisType.Explicit), np.int32([1, 8, 5, 3])
    pool = jax.vmap(lambda n: jaxpool.sequence_pool(X[0], "max", lengths=n, axis=0))
    with jax.set_mesh(mesh):
        y = jax.jit(pool)(jax.device_put(lengths, P("a")))
    assert_split(y, mesh, "a")
    assert_same(y, [X[0, :n].max(0) for n in lengths])


@pytest.mark.parametrize("formulation", ["xla:gpu", "xla:tpu"])
@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize(("window", "stride"), [(3, 2), (9, 1)])
@pytest.mark.parametrize(
    "split", [P(None, "a", "b"), P("a", None, None, "b")], ids=["pooled", "kept"]
)
def test_accelerator_formulations_on_an_automatic_mesh(formulation, mode, window, stride, split):
    """XLA's own select-and-scatter is wrong for the first split, and gathers for the second."""
    sharding = NamedSharding(make_mesh(AxisType.Auto), split)
    options = {"window_shape": (window,) * 2, "strides": stride, "padding": "SAME"}
    spec = jaxpool.PoolSpec(mode, **options, implementation=formulation)
    x = np.random.default_rng(0).choice(
        np.float32([np.nan, np.inf, -np.inf, *range(-9, 9)]), (2, 8, 6, 8)
    )
    check(
        mode,
        x,
        pool=lambda x, **more: spec(jax.lax.with_sharding_constraint(x, sharding), **more),
        **options,
    )
    if split[0]:
        assert not gathers(with_gradient(spec).lower(jax.device_put(x, sharding)).compile())


@each_kind
def test_spans_by_a_product_stay_split(kind):
    mesh, starts, ends = make_mesh(kind), np.int32([0, 2, 5]), np.int32([4, 8, 5])
    bounds = [np.tile(marks, (len(X), 1)) for marks in (starts, ends)]
    both = with_gradient(lambda x: jaxpool.span_pool(x, *bounds, "sum", implementation="xla:gpu"))
    with jax.set_mesh(mesh):
        x = jax.device_put(X, P("a", None, None, "b"))
        program = both.lower(x).compile()
        y, gradient = program(x)
    assert not gathers(program)
    assert_split(gradient, mesh, "a", None, None, "b")
    assert_close(y, np.stack([X[:, a:b].sum(1) for a, b in zip(starts, ends, strict=True)], 1))
