"""Boundaries, weights and statistics across devices; and blocks that are pooled where they lie."""

import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from support import filter_oracle
from support.conformance import assert_close, assert_same, pick, random_geometry, random_values
from support.meshes import extended, make_mesh, random_split, seeds

import jaxpool as jp
from jaxpool import PoolSpec, sharded_pool
from jaxpool.check.oracles.windows import unpool

BOUNDARIES = ["wrap", "reflect", "symmetric", "edge"]


def check(mode, x, split, mask=None, weights=None, **options):
    """Holds values, indices and gradient to the oracle."""
    spec, selects = PoolSpec(mode, **options), mode in ("max", "min")
    pool = functools.partial(sharded_pool, spec=spec, mask=mask, weights=weights, **split)
    cotangent = random_values(np.random.default_rng(0), spec.output_shape(x.shape))

    @jax.jit
    def everything(x, cotangent):
        run = functools.partial(pool, return_indices=True) if selects else lambda x: (pool(x), None)
        y, pull_back, indices = jax.vjp(run, x, has_aux=True)
        return y, indices, *pull_back(cotangent)

    found = everything(x, cotangent)
    options |= {"mask": True if mask is None else mask, "weights": weights}
    expected = filter_oracle.pool(mode, x, cotangent, **options)
    for ours, right in zip(found, expected, strict=True):
        if ours is not None:
            assert_close(ours, right)


def random_case(rng, rank=2):
    sizes, options = random_geometry(rng, rank, longest=12)
    if isinstance(options["padding"], str):
        options["padding"] = [tuple(rng.integers(5, 9, 2)) for _ in range(rank)]
    options["boundary"] = [pick(rng, [None, *BOUNDARIES, "wrap"]) for _ in range(rank)]
    return (2, *sizes, 2), options


@seeds(1, 5)
def test_random_boundaries(seed):
    rng, mode = np.random.default_rng(seed), ["max", "mean", "min", "sum"][seed % 4]
    shape, options = random_case(rng, 1 + seed % 3 % 2)
    if rng.random() < 0.3:
        options["mask"] = rng.random([pick(rng, [1, n, n]) for n in shape]) < 0.7
    x = random_values(rng, shape, special=mode == "max")
    check(mode, x, random_split(rng, x.ndim, range(1, x.ndim - 1)), **options)


@pytest.mark.parametrize(
    ("mode", "sizes", "stride", "options"),
    [
        ("max", (31, 59), 2, {"boundary": (None, "wrap"), "mask": np.arange(59)[:, None] % 5 < 2}),
        extended("mean", (47, 64), 1, {"boundary": ("reflect", "wrap")}),
        extended("mean", (63, 64), 2, {"count_include_pad": False}),
    ],
)
def test_blocks_with_thin_borders(mode, sizes, stride, options):
    x = random_values(np.random.default_rng(0), (1, *sizes, 1), special=mode in ("max", "min"))
    split = {"mesh": make_mesh(2, 2), "partition": P(None, "a", "b")}
    geometry = {"window_shape": (3, 3), "strides": (stride, stride), "padding": [(1, 1)] * 2}
    check(mode, x, split, **geometry, **options)


@pytest.mark.parametrize(
    ("mode", "weighted"),
    [
        ("mean", True),
        *(extended(mode, True) for mode in ("sum", "var", "logsumexp")),
        *(extended(mode, False) for mode in ("std", "median", "prod")),
    ],
)
def test_statistics_on_a_globe(mode, weighted):
    x = random_values(np.random.default_rng(0), (1, 7, 13, 2))
    area = np.float32(np.cos(np.linspace(-1.5, 1.5, 7)))[:, None, None]
    check(
        mode,
        x,
        {"mesh": make_mesh(2, 4), "partition": P(None, "a", "b")},
        weights=area if weighted else None,
        window_shape=(3, 2),
        strides=(2, 1),
        padding=[(1, 1), (1, 0)],
        boundary=(None, "wrap"),
        footprint=[[1, 1], [1, 0], [1, 1]] if mode in ("sum", "prod") else None,
    )


@pytest.mark.parametrize(("mode", "options"), [("median", {}), extended("var", {"ddof": 1})])
def test_whole_axes_whose_parts_do_not_merge(mode, options):
    x, spec = np.float32([5, 1, 9, 2, 7, 3, 30]), PoolSpec(mode, None, axes=0, **options)
    y = sharded_pool(x, spec, mesh=make_mesh(4), partition=P("a"))
    assert_close(y, [getattr(np, mode)(x, **options)])


def test_global_weights_and_their_gradient():
    rng, mesh = np.random.default_rng(0), make_mesh(2, 4)
    x, area = random_values(rng, (1, 7, 13, 1)), np.float32(rng.random((1, 7, 1, 1)))
    split = jp.distribute(x, mesh, P(None, "a", "b")), jp.distribute(area, mesh, P(None, "a"))
    both = jax.value_and_grad(lambda x, w: jp.sharded_global_pool(x, weights=w).sum(), 1)
    mean, gradient = jax.jit(both)(*split)
    expected = np.average(x, weights=np.broadcast_to(area, x.shape))
    assert_close(mean, expected)
    assert_close(gradient.unpad(), (x.mean(2, keepdims=True) - expected) / area.sum())


@seeds(1, 2)
def test_unpooling_finds_the_elements_that_a_boundary_copied(seed):
    rng = np.random.default_rng(seed)
    shape, options = random_case(rng)
    options["boundary"][0] = BOUNDARIES[seed % 4]
    spec, split = PoolSpec("max", **options), random_split(rng, 4, (1, 2))
    values = random_values(rng, spec.output_shape(shape))
    indices = np.int32(filter_oracle.pool("max", random_values(rng, shape), values, **options)[1])
    found = jp.sharded_max_unpool(values, indices, shape[1:3], spec, **split)
    assert_same(found, unpool(values, indices, shape, (1, 2), np.zeros(shape))[0])


@pytest.mark.parametrize(
    ("boundary", "width"),
    [
        ("wrap", 8),
        ("wrap", 5),
        extended("reflect", 8),
        *(extended(kind, 5) for kind in BOUNDARIES[1:]),
    ],
)
def test_halo_exchange_along_several_axes(boundary, width):
    """Of 5 columns, the last block holds none."""
    mesh, partition = make_mesh(2, 4), P("a", "b")
    x = np.arange(1, 4 * width + 1, dtype=np.int32).reshape(4, width)

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=partition, out_specs=partition)
    def widen(block):
        options = {"fill": -1, "boundary": (None, boundary), "shape": x.shape}
        return jp.halo_exchange(block, ("a", "b"), (0, 1), (1, (6, 3)), **options)

    whole = np.pad(x, [(0, 0), (6, 3)], boundary)
    whole = np.pad(whole, [(1, 1), (0, 8 - width)], constant_values=-1)
    expected = np.block([[whole[i : i + 4, j : j + 11] for j in (0, 2, 4, 6)] for i in (0, 2)])
    assert_same(widen(jp.distribute(x, mesh, partition).data), expected)


def test_the_plan_of_a_periodic_axis():
    spec = PoolSpec("mean", 3, 1, "CIRCULAR", axes=0)

    def pairs(size):
        return [
            (m.source, m.target) for m in jp.halo_plan(spec, (size,), {"a": 3}, P("a")).messages
        ]

    assert pairs(9) == pairs(8) == [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]
    assert pairs(4) == [(0, 1), (0, 1), (1, 0), (1, 0)]  # the third block is all padding
    pool = functools.partial(sharded_pool, spec=spec, mesh=make_mesh(3), partition=P("a"))
    assert len(re.findall("collective_permute", jax.jit(pool).lower(jnp.ones(9)).as_text())) == 2


@pytest.mark.parametrize(("side", "copies"), [(256, 0.5), extended(250, 2.5)])
def test_split_axes_cost_no_copy_each(native, side, copies):
    """At 250 the windows lie differently in each block, so there is a tile, and its gradient."""
    spec, mesh = PoolSpec("max", (3, 3, 3), 2, 1), make_mesh(2, 2, 2)
    shape, partition = (1, side, side, side, 8), P(None, "a", "b", "c")
    x = jax.ShapeDtypeStruct(shape, np.float32, sharding=jax.NamedSharding(mesh, partition))

    def loss(x):
        return (sharded_pool(x, spec, mesh=mesh, partition=partition, padded=True) ** 2).sum()

    memory = jax.jit(jax.grad(loss)).lower(x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < copies * 4 * math.prod(shape) / 8


def test_errors():
    mesh, x = make_mesh(2, 2), jnp.ones((4, 4))

    def exchange(*arguments, **options):
        widen = jax.shard_map(mesh=mesh, in_specs=P("a", "b"), out_specs=P("a", "b"))
        return jax.jit(widen(lambda block: jp.halo_exchange(block, *arguments, **options)))(x)

    pool = functools.partial(sharded_pool, x, mesh=mesh, partition=P("a"))
    for call, message in [
        (lambda: exchange(("a", "b"), (0, -2), 1), "each only once"),
        (lambda: exchange("a", (0, 1), 1), "repeats a mesh axis"),
        (lambda: exchange(("a", "b"), (0, 1), (1, 1, 1)), "`halo` has 3 entries"),
        (lambda: exchange(("a", "z"), (0, 1), 1), "'z' is not manual"),
        (lambda: exchange("a", 0, 1, boundary="around"), "Unknown `boundary`"),
        (lambda: exchange("a", 0, 1, shape=(5, 4)), "does not split into blocks"),
        (lambda: pool(PoolSpec("max", (2,)), weights=x), "`weights`"),
        (lambda: pool(PoolSpec("sum", (2,)), weights=x[:3]), "`weights` of shape"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
