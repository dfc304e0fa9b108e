"""Unpooling, and global, GeM, adaptive, pyramid, stochastic and quantised pooling."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import oracle, sequence_oracle
from support.conformance import assert_close, assert_same, pick, random_values
from support.runtime import make_node, run_node
from support.versions import enable_x64

import jaxpool as jp
from jaxpool.check.oracles.windows import adaptive_bins

KEY = jax.random.key(0)


def with_gradient(pool, x, cotangent):
    def both(x):
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(cotangent)

    return jax.jit(both)(x)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("seed", range(6))
def test_adaptive_matches_pytorch(torch, implementation, mode, seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    x = random_values(rng, (2, 9, *rng.integers(1, [0, 50, 14, 7][rank], rank)))
    sizes = [pick(rng, [1, 3, 4, 7, 9, None if rank > 1 else 5]) for _ in range(rank)]
    leaf = torch.tensor(x, requires_grad=True)
    theirs = getattr(torch.nn.functional, f"adaptive_{mode}_pool{rank}d")
    ours = functools.partial(getattr(jp, f"adaptive_{mode}_pool"), implementation=implementation)
    expected = theirs(leaf, sizes)
    cotangent = random_values(rng, expected.shape)
    expected.backward(torch.tensor(cotangent))

    def pool(x):
        if seed % 2:
            return ours(x, sizes, axes=range(-rank, 0))
        return jnp.moveaxis(ours(jnp.moveaxis(x, 1, -1), sizes), -1, 1)

    values, gradient = with_gradient(pool, x, cotangent)
    assert_close(values, expected.detach().numpy())
    assert_close(gradient, leaf.grad.numpy())
    if mode == "max":
        found = ours(x, sizes, axes=range(-rank, 0), return_indices=True)[1]
        assert_same(found, theirs(leaf, sizes, return_indices=True)[1].numpy())


def test_adaptive_pitfalls(implementation):
    pool = functools.partial(jp.adaptive_avg_pool, axes=0, implementation=implementation)
    assert_close(pool(jnp.arange(1.0, 6), 3), [1.5, 3, 4.5])
    assert_same(pool(jnp.float32([1, 2]), 3), [1, 1.5, 2])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unpool_matches_pytorch(torch, implementation, rank):
    rng, functional = np.random.default_rng(rank), torch.nn.functional
    x = torch.tensor(random_values(rng, (2, 5, *[7, 6, 5][:rank])))
    _, indices = getattr(functional, f"max_pool{rank}d")(x, 2, return_indices=True)
    values = torch.tensor(random_values(rng, indices.shape), requires_grad=True)
    expected = getattr(functional, f"max_unpool{rank}d")(
        values, indices, 2, output_size=x.shape[2:]
    )
    expected.backward(x)
    unpool = functools.partial(
        jp.max_unpool,
        indices=indices.numpy(),
        output_shape=x.shape[2:],
        axes=range(-rank, 0),
        implementation=implementation,
    )
    y, gradient = with_gradient(unpool, values.detach().numpy(), x.numpy())
    assert_same(y, expected.detach().numpy())
    assert_same(gradient, values.grad.numpy())


@pytest.mark.parametrize("shape", [(3, 40, 5), (1, 700, 300)])
def test_unpool_keeps_the_later_value_and_drops_bad_indices(implementation, shape):
    rng = np.random.default_rng(0)
    values, indices = random_values(rng, shape), rng.integers(-3, shape[1] + 3, shape)
    cotangent, expected, source = random_values(rng, shape), np.zeros(shape), np.full(shape, -1)
    for row in range(shape[1]):
        n, c = np.nonzero((indices[:, row] >= 0) & (indices[:, row] < shape[1]))
        expected[n, indices[n, row, c], c], source[n, indices[n, row, c], c] = (
            values[n, row, c],
            row,
        )
    gradient, (n, slot, c) = np.zeros(shape), np.nonzero(source >= 0)
    gradient[n, source[n, slot, c], c] = cotangent[n, slot, c]

    @jax.jit
    def run(indices):
        unpool = functools.partial(jp.max_unpool, implementation=implementation)
        return with_gradient(lambda v: unpool(v, indices, shape[1:2]), values, cotangent)

    jax.tree.map(assert_same, run(indices), (expected, gradient))


def test_pool_then_unpool_has_the_true_derivative(implementation):
    def round_trip(x):
        pooled = jp.max_pool(x, 2, axes=0, return_indices=True)
        return jp.max_unpool(*pooled, 3, axes=0, implementation=implementation).sum()

    assert_same(jax.grad(round_trip)(jnp.float32([1, 5, 2])), [0, 1, 0])


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "bfloat16"])
def test_unpool_on_scattered_axes(dtype):
    x = np.zeros((4, 3, 6), dtype)
    x[1::2, :, ::3] = 1
    pooled = jp.max_pool(x, (3, 2), (3, 2), axes=(2, 0), return_indices=True)
    y = jp.max_unpool(*pooled, (6, 4), axes=(2, 0))
    assert y.dtype == x.dtype
    assert_same(y, x)


@pytest.mark.parametrize("mode", ["mean", "sum", "sqrt", "max", "min", "logsumexp", "std"])
@pytest.mark.parametrize("masked", [False, True])
def test_global(mode, masked):
    rng = np.random.default_rng(0)
    x, cotangent = random_values(rng, (3, 5, 4, 9)), random_values(rng, (3, 9))
    mask = rng.random((3, 5, 4, 1)) < np.reshape([0, 0.5, 0.8] if masked else 2, (-1, 1, 1, 1))
    x = np.where(mask, x, np.float32(np.nan))
    ids = np.where(mask.ravel(), np.arange(60) // 20, -1)
    values, _, gradient = sequence_oracle.pool(mode, x.reshape(60, 9), ids, 3, None, 7, cotangent)
    pool = functools.partial(jp.global_pool, mode=mode, mask=mask if masked else None, empty=7)
    jax.tree.map(
        assert_close, with_gradient(pool, x, cotangent), (values, gradient.reshape(x.shape))
    )


def test_global_shapes_and_long_sums(implementation):
    x = jnp.full((1, 2, 300_000), 0.1)
    y = jp.global_pool(x, axes=-1, keepdims=True, implementation=implementation)
    assert_close(y, np.full((1, 2, 1), 0.1))


def test_gem_and_its_gradients():
    rng = np.random.default_rng(0)
    x, p, mask = rng.random((2, 3, 5, 4)) - 0.2, np.array([1, 2.5, 7]), rng.random((5, 4)) < 0.7

    def expected(x, p):
        return (np.maximum(x[:, :, mask], 1e-6) ** p[:, None]).mean(-1) ** (1 / p)

    with enable_x64():
        pool = functools.partial(jp.gem_pool, axes=(2, 3), mask=mask)
        y, pull_back = jax.vjp(pool, np.where(mask, x, np.nan), p)
        assert_close(y, expected(x, p))
        dx, dp = rng.standard_normal(x.shape), rng.standard_normal(3)
        slope = sum(map(np.vdot, pull_back(np.ones(y.shape)), (dx, dp)))
    difference = expected(x + 1e-7 * dx, p + 1e-7 * dp) - expected(x - 1e-7 * dx, p - 1e-7 * dp)
    np.testing.assert_allclose(slope, difference.sum() / 2e-7, rtol=1e-6)


def test_gem_pitfalls():
    x = jnp.zeros((1, 4, 4, 2), jnp.float16).at[..., 0].set(50)
    assert jp.gem_pool(x)[0, 0] == 50
    assert_close(jp.gem_pool(jnp.full((1, 2, 1), 1e30), 9.0), [[1e30]])
    for mask in (None, False):
        slope = jax.grad(lambda p, mask=mask: jp.gem_pool(x, p, mask=mask).sum())(jnp.full(2, 3.0))
        assert_same(slope, [0, 0])


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize("bins", ["adaptive", "caffe"])
@pytest.mark.parametrize("sizes", [(13, 10), (5, 3)])
def test_pyramid(sizes, bins, mode):
    def caffe_bins(size, count):
        window = -(-size // count)
        padding = (window * count - size + 1) // 2
        return oracle.windows_along(size, window, window, 1, padding, False)[:count]

    x, along = random_values(np.random.default_rng(0), (2, *sizes, 3)), adaptive_bins
    along = caffe_bins if bins == "caffe" else along
    levels = [
        oracle.pool_groups(mode, x, [1, 2], [along(n, level) for n in sizes], empty=0)
        for level in (1, 2, 4)
    ]
    pool = functools.partial(jp.pyramid_pool, mode=mode, bins=bins)
    values, gradient = with_gradient(pool, x, np.ones((2, 21, 3), np.float32))
    assert_close(values, np.concatenate([y.reshape(2, -1, 3) for y, _, _ in levels], 1))
    assert_close(gradient, sum(gradient for _, _, gradient in levels))


def test_stochastic_frequencies_match_the_probabilities(implementation):
    draws, window = 40_000, np.float32([[1, 0, 3], [2, -5, 4]])
    x = np.broadcast_to(np.tile(window, 2)[..., None], (2, 6, draws))
    y, found = jp.stochastic_pool(
        x, (2, 3), key=KEY, return_indices=True, implementation=implementation
    )
    assert_same(y[0], x[..., 0].ravel()[found[0]])
    # The first two windows overlap, and still draw independently.
    chances = np.array([0.1, 0.2, 0.3, 0.4])
    joint = np.histogram2d(y[0, 0], y[0, 1], [np.arange(0.5, 5)] * 2)[0]
    expected = draws * np.outer(chances, chances)
    assert joint.sum() == draws
    assert ((joint - expected) ** 2 / expected).sum() < 37.7  # chi-squared, 15 degrees, p = 0.001


def test_stochastic_gradient_and_odd_windows():
    x = jnp.float32([0, 4, -1, 0, 3, np.nan, np.inf, 2, 5, np.nan])
    pool = functools.partial(jp.stochastic_pool, window_shape=2, strides=2, axes=0)
    pool = functools.partial(pool, key=KEY, mask=np.arange(10) < 9)
    values, gradient = with_gradient(pool, x, np.arange(1, 6, dtype=np.float32))
    assert_same(values, [4, 0, np.nan, np.inf, 5])
    assert_same(gradient, [0, 1, 0, 0, 0, 3, 4, 0, 5, 0])


@pytest.mark.parametrize("window", [3, 5])
def test_stochastic_gradient_counts_the_draws_of_overlapping_windows(window):
    x = np.random.default_rng(0).random((8, 9), np.float32)
    pool = functools.partial(jp.stochastic_pool, window_shape=window, axes=(0, 1), key=KEY)
    drawn = pool(x, return_indices=True)[1]
    assert_same(
        jax.grad(lambda x: pool(x).sum())(x).ravel(), np.bincount(drawn.ravel(), minlength=72)
    )


def test_stochastic_inference_form():
    pool = functools.partial(jp.stochastic_pool, window_shape=2, strides=2, axes=0, key=None)
    values, gradient = with_gradient(pool, jnp.float32([1, 3, 0, 0, -2, 1]), np.ones(3, np.float32))
    assert_same(values, [2.5, 0, 0])
    assert_close(gradient, [-0.125, 0.875, 0, 0, 0, 0])
    assert_same(pool(jnp.full(2, 300, jnp.float16)), [300])


@pytest.mark.parametrize("include_pad", [True, False])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantized_matches_onnxruntime(implementation, dtype, include_pad):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max + 1, (2, 3, 9, 8)).astype(dtype)
    node = make_node(
        "QLinearAveragePool",
        5,
        domain="com.microsoft",
        kernel_shape=(3, 2),
        strides=(2, 1),
        pads=(1, 0, 1, 1),
        count_include_pad=int(include_pad),
    )
    # Unrelated scales keep means off exact halves, which onnxruntime's float sums could miss.
    given = [np.array(v, t) for v, t in ((0.0371, "f"), (17, dtype), (0.0193, "f"), (30, dtype))]
    names = ("scale", "zero_point", "out_scale", "out_zero_point")
    pool = functools.partial(
        jp.quantized_avg_pool,
        x,
        (3, 2),
        (2, 1),
        ((1, 1), (0, 1)),
        axes=(2, 3),
        count_include_pad=include_pad,
        implementation=implementation,
    )
    y = jax.jit(pool)(**dict(zip(names, given, strict=True)))
    assert y.dtype == dtype
    assert_same(y, run_node(node, x, *given)[0])


@pytest.mark.parametrize("window", [6, 14, 82])
def test_quantized_halves_round_to_even(window):
    x = np.repeat(np.arange(255)[:, None] + [0, 1], window // 2, 1).astype(np.uint8)
    y = jp.quantized_avg_pool(x, window, axes=1, scale=0.3, zero_point=0)
    assert y.ravel().tolist() == [round(n + 0.5) for n in range(255)]


def test_quantized_to_float_per_channel_under_transforms():
    x = np.random.default_rng(0).integers(-128, 128, (2, 6, 3)).astype(np.int8)
    scale, zero = np.float32([0.5, 0.1, 2]), np.array([0, -3, 9])
    unscaled = oracle.pool("mean", np.float64(x) - zero, (3,), 2, 1)[0]

    def pool(scale, x):
        return jp.quantized_avg_pool(x, (3,), 2, 1, scale=scale, zero_point=zero, dtype="float32")

    assert_close(jax.vmap(pool, (None, 0))(scale, x), unscaled * scale)
    assert_close(jax.grad(lambda s: pool(s, x).sum())(scale), unscaled.sum((0, 1)))
    assert_close(jax.jvp(lambda s: pool(s, x), (scale,), (np.ones(3, "f"),))[1], unscaled)
    exported = jax.export.export(jax.jit(pool), platforms=["cpu", "cuda", "tpu"])(scale, x)
    assert_close(exported.call(scale, x), unscaled * scale)


MAPS, BYTES, BOX = jnp.ones((2, 4, 4, 3)), jnp.ones((4, 4, 3), jnp.int8), np.zeros((1, 4))
quantized = functools.partial(jp.quantized_avg_pool, window_shape=(2, 2), scale=1.0, zero_point=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: jp.roi_pool(MAPS, np.zeros((3, 5)), 2),
            r"`boxes` has shape \(3, 5\).*batch_indices",
        ),
        (lambda: jp.roi_align(MAPS, np.zeros(4), 2), "`boxes` has shape"),
        (lambda: jp.roi_align(MAPS[0], BOX, 2), "`inputs` has shape"),
        (lambda: jp.roi_align(MAPS, BOX, 2), "holds 2 images.*`batch_indices`"),
        (lambda: jp.roi_align(MAPS, BOX, 2, batch_indices=[2]), "`batch_indices` holds 2"),
        (lambda: jp.roi_align(MAPS, BOX, 2, batch_indices=[0, 0]), "`batch_indices` has shape"),
        (lambda: jp.roi_align(MAPS[:1], BOX, (0, 2)), "`output_shape` must be from 1"),
        (lambda: jp.roi_pool(MAPS[:1], BOX, 10**6), "`output_shape` turns shape"),
        (
            lambda: jp.roi_pool(MAPS[:1], BOX, 2, spatial_scale=0),
            "`spatial_scale` must be positive",
        ),
        (lambda: jp.roi_align(MAPS[:1], BOX, 2, sampling_ratio=10**9), "`sampling_ratio`"),
        (lambda: jp.adaptive_avg_pool(MAPS, (0, 2)), "`output_shape` must be from 1"),
        (
            lambda: jp.adaptive_avg_pool(MAPS, (10**9, 2)),
            "`output_shape` must be from 1 to 1048576",
        ),
        (lambda: jp.adaptive_max_pool(MAPS, (10**6, 10**6)), "`output_shape` turns shape"),
        (lambda: jp.adaptive_max_pool(MAPS, 2), r"such as \(2, 2\)"),
        (lambda: jp.adaptive_max_pool(MAPS[:, :0], (2, 2)), "empty pooled axis"),
        (lambda: jp.max_unpool(MAPS, np.zeros((2, 4, 4), int), (8, 8)), "`indices` has shape"),
        (lambda: jp.max_unpool(MAPS, MAPS, (8, 8)), "`indices` must hold integers"),
        (lambda: jp.max_unpool(MAPS, np.full(MAPS.shape, 64), (8, 8)), "`indices` run from 64"),
        (lambda: jp.max_unpool(MAPS, np.full(MAPS.shape, 0), (10**9, 8)), "`output_shape` turns"),
        (lambda: jp.global_pool(MAPS, "first"), "Unknown `mode` 'first'"),
        (lambda: jp.global_pool(MAPS[0, 0]), "at least 3 axes"),
        (lambda: jp.gem_pool(MAPS, 0), "`p` must be positive"),
        (lambda: jp.gem_pool(MAPS, np.ones(4)), "`p` of shape"),
        (lambda: jp.pyramid_pool(MAPS, 3), "`levels` must list"),
        (lambda: jp.pyramid_pool(MAPS, (1, 0)), "`levels` must be from 1"),
        (lambda: jp.stochastic_pool(MAPS, (2, 2), key=0), "`key` must be one key"),
        (lambda: jp.stochastic_pool(MAPS, (2, 2), key=None, return_indices=True), "needs a `key`"),
        (lambda: quantized(BYTES, scale=0.0), "`scale` must be positive"),
        (lambda: quantized(BYTES, out_scale=-1), "`out_scale` must be positive"),
        (lambda: quantized(BYTES, zero_point=128), "`zero_point` must be from -128 to 127"),
        (lambda: quantized(BYTES, scale=np.ones((4, 1))), "`scale` of shape"),
        (lambda: quantized(MAPS), "`inputs` must be int8 or uint8"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
