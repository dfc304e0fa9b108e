"""Pooling across 8 devices, against the NumPy oracle; and what its programs send."""

import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import oracle, sequence_oracle
from support.conformance import (
    assert_close,
    assert_same,
    check,
    random_problem,
    random_values,
)
from support.meshes import each_kind, largest_buffer, make_mesh, random_split
from support.transformed import distinct_values

import jaxpool as jp
from jaxpool import PoolSpec, sharded_pool
from jaxpool.check.oracles.windows import unpool


def pooled_axes(x, options):
    rank = len(options["window_shape"])
    return options.get("axes", range(-1 - rank, -1))


def check_sharded(mode, x, split, **options):
    spec = PoolSpec(mode, **{name: value for name, value in options.items() if name != "mask"})
    pool = functools.partial(sharded_pool, spec=spec, mask=options.get("mask"), **split)
    check(mode, x, pool=pool, **options)


@pytest.mark.parametrize("seed", range(12))
def test_random_windows(seed):
    rng, mode = np.random.default_rng(seed), ["max", "mean", "min", "sum", "max", "lp"][seed % 6]
    x, options = random_problem(rng, mode)
    check_sharded(mode, x, random_split(rng, x.ndim, pooled_axes(x, options)), **options)


@pytest.mark.parametrize(
    ("mode", "dtype"),
    [
        ("max", "float32"),
        ("min", "bfloat16"),
        ("max", "bool"),
        ("min", "int8"),
        ("mean", "float16"),
        ("sum", "bfloat16"),
        ("mean", "uint8"),
        ("lp", "float32"),
    ],
)
@pytest.mark.parametrize("masked", [False, True])
def test_global_windows(mode, dtype, masked):
    rng = np.random.default_rng([masked, len(dtype)])
    x = random_values(rng, (3, 7, 6, 9), dtype, special=mode in ("max", "min"))
    more = {"mask": rng.random((3, 7, 1, 9)) < 0.2, "empty": 1} if masked else {}
    check_sharded(mode, x, random_split(rng, 4, (1, 2)), window_shape=(7, 6), **more)


@pytest.mark.parametrize("mode", ["sqrt", "logsumexp", "std", "var", "prod"])
def test_global_statistics(mode):
    x, mask = distinct_values((2, 7, 5, 3)), np.random.default_rng(0).random((2, 7, 1, 1)) < 0.7
    split = {"mesh": make_mesh(2, 4, kind=AxisType.Explicit), "partition": P(None, "b", "a")}

    cotangent = random_values(np.random.default_rng(1), (2, 3))
    y, pull_back = jax.vjp(lambda x: jp.sharded_global_pool(x, mode, mask=mask, **split), x)
    ids = np.where(np.broadcast_to(mask, (2, 7, 5, 1)).reshape(2, -1), [[0], [1]], -1).ravel()
    values, _, gradient = sequence_oracle.pool(mode, x.reshape(-1, 3), ids, 2, cotangent=cotangent)
    assert_close(y, values)
    assert_close(pull_back(y - y + cotangent)[0], gradient.reshape(x.shape))


def test_global_integer_mean_and_infinity_norm():
    split = {"mesh": make_mesh(4), "partition": P("a")}
    mean = PoolSpec("mean", None, axes=0, dtype="int32")
    assert sharded_pool(np.int32([2**31 - 1] * 5 + [2**31 - 10]), mean, **split) == 2**31 - 2
    peak = PoolSpec("lp", None, axes=0, p=math.inf)
    assert sharded_pool(np.float32([1, 2, -7, 3, 0]), peak, **split) == 7


@pytest.mark.parametrize("seed", range(4))
def test_unpooling(seed):
    rng = np.random.default_rng(50 + seed)
    x, options = random_problem(rng, "max")
    options.pop("mask", None)
    spec, axes = PoolSpec("max", **options), pooled_axes(x, options)
    indices = np.int32(oracle.pool("max", x, **options)[1])
    sizes, split = [x.shape[at] for at in axes], random_split(rng, x.ndim, axes)

    @jax.jit
    def both(values, cotangent):
        y, pull_back = jax.vjp(
            lambda v: jp.sharded_max_unpool(v, indices, sizes, spec, **split), values
        )
        return y, *pull_back(cotangent)

    values, cotangent = random_values(rng, indices.shape), random_values(rng, x.shape)
    expected = unpool(values, indices, x.shape, axes, cotangent)
    jax.tree.map(assert_same, both(values, cotangent), expected)


@each_kind
def test_ties_and_nan_on_a_border_with_the_inputs_own_sharding(kind):
    x = np.float32([0, 7, 7, 1, 2, np.nan, np.nan, 3])
    placed = jax.device_put(x, NamedSharding(make_mesh(4, kind=kind), P("a")))
    y, indices = sharded_pool(placed, PoolSpec("max", 3, 1, "SAME", axes=0), return_indices=True)
    assert y.sharding.is_equivalent_to(placed.sharding, 1)
    assert_same(indices, [1, 1, 1, 2, 5, 5, 5, 6])


@pytest.mark.parametrize("window", [(3, 2), None])
def test_forward_mode_second_derivatives_and_vmap(window):
    spec, x = PoolSpec("max", window), distinct_values((2, 2, 7, 6, 2))
    split = {"mesh": make_mesh(2, 4), "partition": P(None, "a", "b")}

    def loss(x):
        pool = jax.vmap(functools.partial(sharded_pool, spec=spec, **split))
        step = jax.checkpoint(lambda total, _: (total + jnp.sin(pool(x)).sum(), None))
        return jax.lax.scan(step, 0.0, length=2)[0]

    found = jax.jit(lambda x: jax.jvp(jax.value_and_grad(loss), (x,), (1 - x,)))(x)
    exact = functools.partial(oracle.pool, "max", x, window or (7, 6))
    y = exact()[0]  # so the tangent at each winner is 1 - y
    gradient, curvature = (exact(cotangent=2 * c)[2] for c in (np.cos(y), -np.sin(y) * (1 - y)))
    expected = (2 * np.sin(y).sum(), gradient), (2 * (np.cos(y) * (1 - y)).sum(), curvature)
    jax.tree.map(assert_close, found, expected)


def test_padded_arrays_cross_vmap():
    mesh, spec, x = (
        make_mesh(4),
        PoolSpec("max", 3, axes=0),
        np.float32([range(7), range(7, 0, -1)]),
    )
    pool = jax.vmap(lambda row: sharded_pool(row, spec))
    y = pool(jp.distribute(x, mesh, P(None, "a")))
    assert y.shape == (2, 5)
    assert_same(y.unpad(), [[2, 3, 4, 5, 6], [7, 6, 5, 4, 3]])
    assert_same(np.asarray(y), [[2, 3, 4, 5, 6], [7, 6, 5, 4, 3]])
    with pytest.raises(TypeError, match="is a PaddedArray"):
        spec(y)


def compiled_text(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().as_text()


@pytest.mark.extended
@each_kind
def test_a_stack_on_an_odd_volume_never_gathers(kind):
    mesh, host = make_mesh(2, 2, 2, kind=kind), distinct_values((1, 31, 24, 23, 2))
    down, smooth = PoolSpec("max", (3,) * 3, 2, 1), PoolSpec("mean", (3,) * 3, 1, "SAME")

    def loss(x):
        y, indices = sharded_pool(x, down, return_indices=True)
        y = sharded_pool(y.map(jnp.cos), smooth)
        return jp.sharded_global_pool(jp.sharded_max_unpool(y, indices, (31, 24, 23), down)).sum()

    def by_hand():
        pool = functools.partial(oracle.pool, "max", host, (3,) * 3, 2, 1)
        y, indices, _ = pool()
        shares = unpool(y, indices, host.shape, (1, 2, 3), np.full(host.shape, 2e4 / host.size))
        smoothed = oracle.pool("mean", y, (3,) * 3, 1, "SAME", cotangent=shares[1])[2]
        return pool(cotangent=-np.sin(y) * smoothed)[2]

    x, gradient = (
        jp.distribute(host, mesh, P(None, "a", "b", "c")),
        jax.grad(lambda x: 1e4 * loss(x)),
    )
    program = jax.jit(gradient).lower(x).compile()
    assert not re.search("all-gather|all-to-all", program.as_text())
    assert largest_buffer(program.as_text()) < host.size / 4
    assert_close(program(x).unpad(), by_hand())


@each_kind
@pytest.mark.parametrize(
    ("spec", "collectives"),
    [
        (PoolSpec("max", (2, 2), 2), []),
        (PoolSpec("max", (3, 3), 2, 1), ["collective-permute"]),
        (PoolSpec("mean", (19, 1), 1, "SAME"), ["collective-permute"] * 4),
        (PoolSpec("max", None), ["all-reduce"]),
        (PoolSpec("mean", None), ["all-reduce"]),
    ],
)
def test_the_program_sends_what_the_plan_says(kind, spec, collectives):
    mesh, partition = make_mesh(8, kind=kind), P(None, "a")
    x = jax.device_put(jnp.ones((1, 64, 16, 4)), NamedSharding(mesh, partition))
    program = compiled_text(lambda x: sharded_pool(x, spec, partition=partition), x)
    sent = re.findall(r"\[([\d,]*)\]\S* (all-\w+|all-to-all|collective-permute)\(", program)
    assert [name for _, name in sent] == collectives
    nbytes = sum(4 * math.prod(map(int, shape.split(","))) for shape, _ in sent)
    assert nbytes == jp.halo_plan(spec, x.shape, mesh, partition).bytes_sent
    assert largest_buffer(program) < x.size / 2


def test_each_shard_runs_the_native_kernels(native):
    pool = functools.partial(sharded_pool, mesh=make_mesh(8), partition=P(None, "a"))
    gradient = jax.grad(lambda x: pool(x, PoolSpec("max", (3, 3), 2, 1)).sum())
    assert "jaxpool_windows" in compiled_text(gradient, jnp.ones((1, 64, 16, 4)))


def test_export_for_every_platform():
    split = {"mesh": make_mesh(4), "partition": P("a")}
    gradient = jax.grad(lambda x: sharded_pool(x, PoolSpec("max", 2, axes=0), **split).sum())
    x = jax.device_put(jnp.arange(8.0), NamedSharding(*split.values()))
    exported = jax.export.export(jax.jit(gradient), platforms=["cpu", "cuda", "tpu"])(x)
    assert_same(exported.call(x), [0] + [1] * 7)


def test_plan_for_512_devices():
    spec, mesh = PoolSpec("max", (3,) * 3, 2, 1), {"a": 8, "b": 8, "c": 8}
    plan = jp.halo_plan(spec, (1, 1024, 1024, 1024, 1), mesh, P(None, "a", "b", "c"))
    assert plan.tile_shape == (1, 129, 129, 129, 1)
    assert plan.bytes_sent == 4 * (129**3 - 128**3)


@pytest.mark.parametrize("names", ["a", ("b", "a")])
def test_halo_exchange_over_several_hops(names):
    mesh, count = make_mesh(4, 2), 4 if names == "a" else 8
    x = np.arange(2.0 * count, dtype=np.float32)
    exchange = functools.partial(jp.halo_exchange, axis_name=names, axis=0, halo=(5, 1), fill=-1)
    widen = jax.jit(jax.shard_map(exchange, mesh=mesh, in_specs=P(names), out_specs=P(names)))
    whole = np.pad(x, (5, 1), constant_values=-1)
    expected = np.concatenate([whole[2 * i : 2 * i + 8] for i in range(count)])
    assert_same(widen(x), expected)
    assert_same(
        jax.grad(lambda x: widen(x).sum())(x), np.bincount(np.int32(expected[expected >= 0]))
    )


def test_pool_block_with_a_true_shape():
    spec, x = PoolSpec("mean", 3, 2, "SAME", axes=0), np.float32([*range(9), *[np.nan] * 3])
    pool = functools.partial(jp.pool_block, spec=spec, partition=P("a"), shape=(9,))
    y = jax.jit(jax.shard_map(pool, mesh=make_mesh(4), in_specs=P("a"), out_specs=P("a")))(x)
    assert_close(y, [1 / 3, 2, 4, 6, 5, 0, 0, 0])


def test_errors():
    x, spec, mesh = jnp.ones((1, 8, 8, 1)), PoolSpec("max", (2, 2)), make_mesh(2)
    pool = functools.partial(sharded_pool, x, spec, mesh=mesh)
    for call, message in [
        (lambda: pool(partition=P(None, "z")), "names the mesh axis 'z'.*'a'"),
        (lambda: pool(partition=P(None, "a", None, None, None)), "has 5 entries"),
        (lambda: pool(partition=("a", "a")), "repeats a mesh axis"),
        (lambda: pool(partition="a"), "must be a PartitionSpec"),
        (lambda: pool(), "Pass `partition`"),
        (lambda: sharded_pool(x, spec), "on no mesh"),
        (lambda: sharded_pool(x, spec, mesh=2), "`mesh` must be"),
        (lambda: sharded_pool(x, "max", mesh=mesh, partition=P()), "`spec` must be"),
        (lambda: jp.pool_block(x, spec, P()), "inside `jax.shard_map`"),
        (lambda: jp.sharded_max_unpool(x, x.astype(int), (5, 5), spec), "`spec` pools"),
        (lambda: jp.distribute(x, mesh, P(None, "a")).map(lambda d: d[:, :2]), "must keep"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
