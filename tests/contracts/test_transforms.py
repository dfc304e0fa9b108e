"""Every JAX transform, on every kind of pooling."""

import functools

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from support.conformance import assert_close, assert_same, check
from support.transformed import POOLS, SHAPE, distinct_values
from support.versions import enable_x64

import jaxpool

X = distinct_values()
PLATFORMS = ["cpu", "cuda", "tpu"]


@pytest.fixture(scope="module", params=POOLS.values(), ids=POOLS)
def pool(request):
    """At this scope one pool's tests run together, and share what `on_one_device` compiled."""
    return request.param


def loss_of(pool):
    return lambda x: jnp.sin(pool(x)).sum()


def value_and_gradient(pool):
    return lambda x: (pool(x), jax.grad(loss_of(pool))(x))


@functools.cache
def on_one_device(pool):
    return jax.jit(value_and_gradient(pool))


def assert_all_close(actual, expected):
    jax.tree.map(assert_close, actual, jax.tree.map(np.asarray, expected))


@pytest.mark.extended
def test_first_and_second_derivatives_match_finite_differences(pool):
    loss = loss_of(pool)

    def through_scan(x):
        return (
            jax.lax.scan(lambda total, _: (total + jax.checkpoint(loss)(x), None), 0.0, length=2)[0]
            / 2
        )

    @jax.jit
    def derivatives(x, v):
        reverse_twice = jax.grad(lambda x: jnp.vdot(jax.grad(through_scan)(x), v))(x)
        (value, gradient), (slope, curvature) = jax.jvp(jax.value_and_grad(loss), (x,), (v,))
        return value, gradient, slope, curvature, reverse_twice

    with enable_x64():
        x, v, step = np.float64(X), np.random.default_rng(1).standard_normal(SHAPE), 1e-6
        _, gradient, slope, curvature, reverse_twice = map(np.asarray, derivatives(x, v))
        after, before = (derivatives(x + sign * step * v, v)[:2] for sign in (1, -1))
        expected = [np.asarray(a - b) / (2 * step) for a, b in zip(after, before, strict=True)]
    np.testing.assert_allclose([slope, np.vdot(gradient, v)], expected[0], rtol=1e-6)
    np.testing.assert_allclose([curvature, reverse_twice], [expected[1]] * 2, rtol=1e-5, atol=1e-6)


@pytest.mark.extended
def test_vmap(pool):
    both, stack = on_one_device(pool), np.stack([X, X[::-1], 1 - X], axis=2)
    expected = jax.tree.map(
        lambda *parts: np.stack(parts), *(both(stack[:, :, i]) for i in range(3))
    )
    assert_all_close(jax.jit(jax.vmap(both, 2))(stack), expected)


@pytest.mark.extended
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_sharded_input_gives_the_one_device_result(pool, kind):
    mesh = jax.make_mesh((2, 4), ("batch", "rows"), (kind, kind))
    both = on_one_device(pool)
    expected = both(X)
    with jax.set_mesh(mesh):
        assert_all_close(both(jax.device_put(X, PartitionSpec("batch", "rows"))), expected)


@pytest.mark.extended
def test_shard_map(pool):
    mesh, split = jax.make_mesh((2,), ("batch",), (AxisType.Auto,)), PartitionSpec("batch")
    mapped = jax.shard_map(pool, mesh=mesh, in_specs=split, out_specs=split)
    stack = np.concatenate([X, 1 - X])
    expected = jax.tree.map(
        lambda *parts: np.concatenate(parts), *map(on_one_device(pool), (X, 1 - X))
    )
    assert_all_close(jax.jit(value_and_gradient(mapped))(stack), expected)


@pytest.mark.extended
def test_export_for_every_platform(pool):
    """This also traces each platform's kernels, under the suite's strict promotion."""
    both = on_one_device(pool)
    exported = jax.export.export(both, platforms=PLATFORMS)(X)
    assert "custom_call @jaxpool" not in exported.mlir_module()
    assert_all_close(exported.call(X), both(X))


def test_the_other_functions_lower_for_accelerators():
    mesh, rows = jax.make_mesh((2,), ("rows",), (AxisType.Auto,)), PartitionSpec(None, "rows")
    spec = jaxpool.PoolSpec("max", (3, 3), 2, 1)

    @jax.shard_map(mesh=mesh, in_specs=rows, out_specs=rows)
    def on_blocks(block):
        return jaxpool.pool_block(jaxpool.halo_exchange(block, "rows", 1, 1), spec, rows)

    def loss(x, lengths):
        pooled = jaxpool.sharded_pool(jaxpool.distribute(x, mesh, rows), spec, return_indices=True)
        ids = jaxpool.lengths_to_segment_ids(lengths, 9)
        results = [
            jaxpool.sum_pool(x, (2, 2)),
            jaxpool.adaptive_max_pool(x, (3, 4)),
            jaxpool.sharded_global_pool(jaxpool.sharded_max_unpool(*pooled, (8, 6), spec), "max"),
            on_blocks(x),
            jaxpool.unpack(*jaxpool.pack(x, lengths=lengths), 8)[0],
            jaxpool.offsets_to_lengths(jaxpool.segment_ids_to_offsets(ids, 4)),
        ]
        return sum(result.sum(dtype=x.dtype) for result in results)

    export = jax.export.export(jax.jit(jax.value_and_grad(loss)), platforms=["cuda", "tpu"])
    exported = export(jax.device_put(X, NamedSharding(mesh, rows)), np.arange(4))
    assert exported.out_avals[1].shape == SHAPE
    assert "custom_call @jaxpool" not in exported.mlir_module()


def test_hessian():
    squares = jax.hessian(lambda x: (jaxpool.max_pool(x, 2, axes=0) ** 2).sum())
    assert_same(squares(jnp.float32([1, 5, 2, 3])), np.diag([0, 4, 0, 2]))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
@pytest.mark.parametrize("implementation", [None, "xla", "reference"])
def test_gradient_across_a_shard_border(kind, implementation):
    mesh = jax.make_mesh((2,), ("x",), (kind,))
    x = jax.device_put(jnp.arange(4.0), NamedSharding(mesh, PartitionSpec("x")))
    with jax.set_mesh(mesh):
        gradient = jax.grad(
            lambda x: jaxpool.max_pool(x, 2, axes=0, implementation=implementation).sum()
        )
        assert_same(jax.jit(gradient)(x), [0, 1, 1, 1])


@pytest.mark.parametrize(
    "options",
    [
        {"window_shape": (7, 3), "strides": 8},
        {"window_shape": (5, 4), "strides": (2, 3), "padding": [(0, 2)] * 2, "dilation": (3, 1)},
        {"window_shape": (3, 2), "padding": [(-1, 4), (2, -1)]},
        {"window_shape": (4, 5), "strides": (1, 4), "padding": [(-1, 4), (2, 2)]},
    ],
    ids=["one-window", "tap-in-padding", "cropped", "one-padded-window"],
)
@pytest.mark.parametrize("mode", ["max", "mean"])
def test_geometry_that_trips_xlas_partitioner(mode, options):
    mesh = jax.make_mesh((2, 4), ("a", "b"), (AxisType.Auto,) * 2)

    def pool(x, **more):
        x = jax.lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec(None, "a", "b")))
        return jaxpool.PoolSpec(mode, **options)(x, **more)

    check(mode, distinct_values((2, 12, 4, 3)), pool=pool, **options)


def test_explicit_sharding_is_kept_without_a_mesh_in_context():
    mesh = jax.make_mesh((4,), ("batch",), (AxisType.Explicit,))
    x = jax.device_put(X, NamedSharding(mesh, PartitionSpec("batch")))
    for pool in (POOLS["max"], jax.vmap(POOLS["max"])):
        y, pull_back = jax.vjp(pool, x)
        assert jax.typeof(y).sharding.spec[0] == "batch"
        expected, plain = jax.vjp(pool, X)
        assert_all_close((y, pull_back(y)), (expected, plain(expected)))


def test_data_parallel_pooling_sends_nothing():
    mesh = jax.make_mesh((4,), ("batch",), (AxisType.Auto,))
    x = jax.device_put(X, NamedSharding(mesh, PartitionSpec("batch")))
    program = jax.jit(value_and_gradient(POOLS["max"])).lower(x).compile().as_text()
    assert "all-gather" not in program


def test_mapped_mask_with_a_shared_input():
    masks = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 0]], bool)
    pooled = jax.vmap(lambda m: jaxpool.max_pool(jnp.float32([1, 2, 3]), 3, axes=0, mask=m))(masks)
    assert_same(pooled, [[2], [3], [1]])


def test_without_jit():
    expected = value_and_gradient(POOLS["max"])(X)
    with jax.disable_jit():
        assert_all_close(value_and_gradient(POOLS["max"])(X), expected)


def test_reference_works_in_reverse_mode_under_vmap_and_shard_map():
    mesh, split = jax.make_mesh((2,), ("batch",), (AxisType.Auto,)), PartitionSpec("batch")
    pool = jax.vmap(jaxpool.PoolSpec("max", (3, 3), 2, "SAME", implementation="reference"))
    mapped = jax.shard_map(pool, mesh=mesh, in_specs=split, out_specs=split)
    assert_all_close(jax.jit(value_and_gradient(mapped))(X), value_and_gradient(POOLS["max"])(X))


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_a_gradient_has_a_derivative_by_a_weight_of_zero(wrap):
    """Learning to reweight examples starts from weights that are all 0."""
    x = jnp.arange(24.0).reshape(2, 4, 3)

    def response(pool, weights):
        return (jax.grad(lambda x: wrap(pool)(x * x, weights).sum())(x) * x).sum()

    def ours(x, weights):
        return jaxpool.global_pool(x, "sum", axes=1, weights=weights)

    found = jax.grad(lambda weights: response(ours, weights))(jnp.zeros((2, 4, 1)))
    np.testing.assert_allclose(found, (2 * np.asarray(x) ** 2).sum(-1, keepdims=True))
