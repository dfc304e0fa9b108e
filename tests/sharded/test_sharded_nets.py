"""Whole nets on arrays that do not divide by the mesh, against plain JAX on one device."""

import functools
import operator
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from support.conformance import assert_close, assert_same, pick, random_geometry, random_values
from support.meshes import extended, largest_buffer, make_mesh, random_split, seeds

import jaxpool as jp

either_kind = pytest.mark.parametrize("kind", [AxisType.Explicit, extended(AxisType.Auto)], ids=str)
DOWN = jp.PoolSpec("max", (2, 2, 2), 2, ceil_mode=True)


def plain_conv(x, kernel, strides=None, padding="SAME", **options):
    spatial = "DHW"[: x.ndim - 2]
    layout = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
    strides = strides or (1,) * len(spatial)
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layout, **options
    )


def sharded_unet_loss(weights, x, target):
    def layer(x, name):
        return (jp.sharded_conv(x, weights[name]) + weights["bias"]).map(jnp.tanh)

    skips = []
    for name in ("top", "middle"):
        skips.append(layer(x, name))
        x = jp.sharded_pool(skips[-1], DOWN)
    x = layer(x, "bottom")
    for name, skip in zip(("middle up", "top up"), skips[::-1], strict=True):
        x = layer(jp.sharded_upsample(x, (2, 2, 2), skip.shape[1:4]).concatenate(skip), name)
    return ((x @ weights["head"] - target) ** 2).mean()


def plain_unet_loss(weights, x, target):
    def layer(x, name):
        return jnp.tanh(plain_conv(x, weights[name]) + weights["bias"].reshape(1, 1, 1, 1, -1))

    skips, window = [], (1, 2, 2, 2, 1)
    for name in ("top", "middle"):
        skips.append(layer(x, name))
        x = lax.reduce_window(skips[-1], -np.inf, lax.max, window, window, "SAME")
    x = layer(x, "bottom")
    for name, skip in zip(("middle up", "top up"), skips[::-1], strict=True):
        x = x.repeat(2, 1).repeat(2, 2).repeat(2, 3)[tuple(map(slice, skip.shape))]
        x = layer(jnp.concatenate([x, skip], -1), name)
    return ((x @ weights["head"] - target) ** 2).mean()


@either_kind
def test_a_unet_has_one_devices_gradients_and_never_gathers(kind):
    rng, mesh = np.random.default_rng(0), make_mesh(2, 2, 2, kind=kind)
    shapes = {
        "top": (3, 3, 3, 1, 1),
        "middle": (3, 3, 3, 1, 2),
        "bottom": (3, 3, 3, 2, 2),
        "middle up": (3, 3, 3, 4, 1),
        "top up": (3, 3, 3, 2, 1),
        "bias": (1,),
        "head": (1, 1),
    }
    weights = {name: np.float32(rng.normal(0, 0.1, shape)) for name, shape in shapes.items()}
    volumes = np.float32(rng.normal(size=(2, 1, 31, 45, 50, 1)))
    split = [jp.distribute(volume, mesh, P(None, "a", "b", "c")) for volume in volumes]

    program = (
        jax.jit(jax.value_and_grad(sharded_unet_loss, (0, 1))).lower(weights, *split).compile()
    )
    assert not re.search("all-gather|all-to-all", program.as_text())
    assert largest_buffer(program.as_text()) < volumes[0].size / 2
    found = program(weights, *split)
    expected = jax.jit(jax.value_and_grad(plain_unet_loss, (0, 1)))(weights, *volumes)
    found = found[0], (found[1][0], found[1][1].unpad())
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(), rtol=0)


def assert_agree(ours, plain, split, x, *weights):
    """In values and all gradients, with zeros in the padding of both."""
    shape = jax.eval_shape(plain, x, *weights).shape
    cotangent = random_values(np.random.default_rng(0), shape)

    def both(function, x, *weights):
        def loss(*arrays):
            y = function(*arrays)
            return (y * cotangent).sum(), y

        return jax.grad(loss, range(1 + len(weights)), has_aux=True)(x, *weights)

    found = jax.jit(both, static_argnums=0)(ours, jp.distribute(x, **split), *weights)
    expected = jax.jit(both, static_argnums=0)(plain, x, *weights)
    for own, right in zip((*found[0], found[1]), (*expected[0], expected[1]), strict=True):
        assert own.shape == right.shape
        data = getattr(own, "data", own)
        assert_close(data, np.pad(right, [(0, n - m) for n, m in zip(data.shape, own.shape)]))  # noqa: B905


@seeds(1, 4)
def test_convolutions(seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    sizes, options = random_geometry(rng, rank)
    groups, strides, dilation = pick(rng, [1, 2]), options["strides"], options["dilation"]
    x = random_values(rng, (3, *sizes, 2 * groups))
    kernel = random_values(rng, (*options["window_shape"], 2, 4))
    shared = {"strides": strides, "padding": options["padding"], "feature_group_count": groups}
    assert_agree(
        functools.partial(jp.sharded_conv, dilation=dilation, **shared),
        functools.partial(plain_conv, rhs_dilation=dilation, **shared),
        random_split(rng, rank + 1, range(1, rank + 1)),
        x,
        kernel,
    )


@pytest.mark.extended
def test_a_convolution_around_the_globe():
    rng = np.random.default_rng(0)
    assert_agree(
        functools.partial(jp.sharded_conv, boundary=(None, "wrap")),
        lambda x, kernel: plain_conv(
            jnp.pad(x, [(0, 0), (0, 0), (2, 2), (0, 0)], "wrap"), kernel, padding=[(1, 1), (0, 0)]
        ),
        {"mesh": make_mesh(2, 4), "partition": P(None, "a", "b")},
        random_values(rng, (1, 7, 13, 2)),
        random_values(rng, (3, 5, 2, 3)),
    )


@seeds(1, 4)
def test_upsampling(seed):
    rng, method = np.random.default_rng(seed), ["nearest", "linear"][seed % 2]
    sizes, factors = rng.integers(1, 12, 2), rng.integers(1, 5, 2)
    height, width = sizes * factors - rng.integers(factors)
    assert_agree(
        lambda x: jp.sharded_upsample(x, factors, (height, width), method=method),
        lambda x: jax.image.resize(x, (2, *sizes * factors, 3), method)[:, :height, :width],
        random_split(rng, 4, (1, 2)),
        random_values(rng, (2, *sizes, 3)),
    )


def test_ordinary_arrays_stay_ordinary():
    split, x = {"mesh": make_mesh(2), "partition": P("a")}, np.float32([[1], [2], [3]])
    assert_same(jp.sharded_upsample(x, (4,), (5,), **split), [[1], [1], [1], [1], [2]])
    assert_same(jp.sharded_conv(x, np.ones((2, 1, 1), np.float32), **split), [[3], [5], [3]])


@either_kind
def test_arithmetic_keeps_the_padding_from_values_and_gradients(kind):
    """At the padding's zeros, these would give NaN. Along "b", the last block is all padding."""
    rng = np.random.default_rng(0)
    x, row, scale = (np.float32(rng.uniform(2, 3, s)) for s in [(3, 5, 2), (1, 5, 1), (1, 1, 2)])

    def formula(apply, x, row, scale):
        y = scale / x + row * apply(x, lambda x, row: jnp.log(x - 1) * scale / row, row)
        y = 2**-x + x**scale / 4 - (1 - abs(y)) * (x > 2.5).astype("float32")
        return y - y.mean((0, 1), keepdims=True) + y.sum(-1, keepdims=True)

    assert_agree(
        functools.partial(formula, jp.PaddedArray.map),
        functools.partial(formula, lambda x, function, row: function(x, row)),
        {"mesh": make_mesh(2, 4, kind=kind), "partition": P("a", "b")},
        x,
        row,
        scale,
    )


def test_comparisons_broadcasting_and_totals():
    mesh, x = make_mesh(2, 2), np.arange(15, dtype=np.int32).reshape(3, 5)
    split, column = jp.distribute(x, mesh, P("a", "b")), jp.distribute(x[:, :1], mesh, P("a"))
    assert (split.ndim, split.size) == (2, 15)
    for compare in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
        assert compare(split, 6).sum() == compare(x, 6).sum()
    assert_same(
        np.asarray(~(split > 9) & (split > 3) | (split == 0)), (x <= 9) & (x > 3) | (x == 0)
    )
    assert (split == jp.distribute(x, mesh, P("a", "b"))).sum() == x.size
    with pytest.raises(ValueError, match="ambiguous"):
        bool(split > 5)
    assert split.map(jnp.equal, column).sum() == 3
    assert_same(np.asarray(column - split), x[:, :1] - x)
    assert (x[0] - split).partition == split.partition
    assert_same(split.mean(0).unpad(), [5, 6, 7, 8, 9])
    indices = jp.sharded_pool(split, jp.PoolSpec("max", 1, axes=1), return_indices=True)[1]
    assert indices.sum() == 30
    assert (np.sum(split), np.mean(split)) == (105, 7)


def test_errors():
    mesh, ones = make_mesh(2), functools.partial(np.ones, dtype=np.float32)
    x, longer = (jp.distribute(ones((size, 2)), mesh, P("a")) for size in (5, 6))
    for call, message in [
        (lambda: x + longer, r"shape \(6, 2\) does not broadcast"),
        (lambda: x.map(jnp.add, ones((6, 2))), "does not broadcast"),
        (lambda: x.map(lambda data: data.sum(-1)), "must keep the rank"),
        (lambda: x + "1", "unsupported operand"),
        (lambda: x @ ones(2), "takes a matrix"),
        (lambda: x.concatenate(x, axis=0), "`axis` 0 is split"),
        (lambda: x.concatenate(longer), "differ outside `axis`"),
        (lambda: jp.sharded_conv(x, ones((3, 4, 1))), "`kernel` of shape"),
        (lambda: jp.sharded_conv(x, ones((3, 2, 1)), partition=P(None, "a")), "the channels"),
        (lambda: jp.sharded_upsample(x, 2), "how many axes"),
        (lambda: jp.sharded_upsample(x, (2,), 11), "`ceil_mode=True`"),
        (lambda: jp.sharded_upsample(x, (2,), method="cubic"), "Unknown `method`"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
