"""Boundaries, footprints, weights and the statistics of `window_pool`; and `blur_pool`."""

import functools
import math
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from scipy import ndimage, special
from support import filter_oracle
from support.conformance import assert_close, assert_same
from support.versions import enable_x64

import jaxpool
from jaxpool import PoolSpec, window_pool

MODES = ["max", "min", "mean", "sum", "lp", "std", "var", "logsumexp", "prod", "median"]
SCIPY = {"wrap": "wrap", "reflect": "mirror", "symmetric": "reflect", "edge": "nearest"}
DISK = np.hypot(*np.ogrid[-2:3, -2:3]) <= 2
IMAGE = np.random.default_rng(0).standard_normal((9, 11)).astype(np.float32)
SEEDS = int(os.environ.get("JAXPOOL_EXAMPLES", 12)) // 12
sliding = np.lib.stride_tricks.sliding_window_view


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "how",
    [
        None,
        *(pytest.param(n, marks=pytest.mark.extended) for n in ("reference", "xla:gpu")),
    ],
)
def test_random_windows(mode, how):
    for seed in range(SEEDS * (1 if how else 2)):
        rng = np.random.default_rng([seed, MODES.index(mode), *(how or "").encode()])
        x, options = filter_oracle.random_problem(rng, mode)
        filter_oracle.check(mode, x, how, **options)


@pytest.mark.parametrize("boundary", SCIPY)
def test_boundaries_are_scipys(boundary):
    pool = functools.partial(window_pool, strides=1, padding="SAME", boundary=boundary, axes=(0, 1))

    @jax.jit
    def filters(x):
        return pool(x, "mean", (3, 5)), pool(x, "median", 3), pool(x, "min", 5, footprint=DISK)

    mean, median, eroded = filters(IMAGE)
    assert_close(mean, ndimage.uniform_filter(np.float64(IMAGE), (3, 5), mode=SCIPY[boundary]))
    assert_same(median, ndimage.median_filter(IMAGE, 3, mode=SCIPY[boundary]))
    assert_same(eroded, ndimage.grey_erosion(IMAGE, footprint=DISK, mode=SCIPY[boundary]))


@pytest.mark.parametrize("padding", ["CIRCULAR", "REFLECT", "CAUSAL"])
def test_named_paddings_are_those_of_flaxs_convolution(padding):
    x, options = IMAGE[None, :, :1], {"strides": 2, "padding": padding}
    convolution = nn.Conv(1, (4,), kernel_dilation=2, use_bias=False, **options)
    expected = convolution.apply({"params": {"kernel": jnp.ones((4, 1, 1))}}, x)
    assert_close(jaxpool.sum_pool(x, (4,), dilation=2, **options), expected)


def test_the_rest_of_the_family_reads_a_boundary():
    options = {"window_shape": 3, "strides": 2, "padding": "CIRCULAR", "axes": 0}
    drawn = jaxpool.stochastic_pool(
        np.float32([0, 0, 0, 5]), key=jax.random.key(0), return_indices=True, **options
    )
    assert [array.tolist() for array in drawn] == [[5, 5], [3, 3]]
    steps = np.uint8([10, 20, 30, 60])
    assert jaxpool.quantized_avg_pool(steps, scale=1, zero_point=4, **options).tolist() == [30, 37]


def test_an_index_names_the_element_that_was_copied():
    x = jnp.array([1.0, 0.0, 2.0, 5.0])
    _, indices = jaxpool.max_pool(x, 3, 1, "CIRCULAR", axes=0, return_indices=True)
    assert indices.tolist() == [3, 2, 3, 3]


def test_a_footprint_follows_the_order_of_the_axes():
    corner = np.array([[1, 1, 1], [1, 0, 0]])
    expected = (sliding(IMAGE, (3, 2)) * corner.T).sum((2, 3))
    assert_close(window_pool(IMAGE, "sum", (2, 3), footprint=corner, axes=(1, 0)), expected)


@pytest.mark.parametrize("how", [None, "xla"])
@pytest.mark.parametrize("window", [5, 50])
def test_a_rolling_std_is_accurate_far_from_zero(window, how):
    x = np.float32(1e4 + np.random.default_rng(0).standard_normal(400))
    x[300:360] = x[300]
    x[100], x[200] = np.nan, 1e30
    expected = sliding(np.float64(x), window).std(1)
    found = window_pool(x, "std", window, axes=0, implementation=how)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("how", [None, "xla"])
def test_std_keeps_its_range_and_has_no_gradient_where_it_is_zero(how):
    x = np.float32([1e-30, 3e-30, 3e-30, 2e38, -2e38, 0.1, 0.1])
    std = functools.partial(window_pool, mode="std", window_shape=2, axes=0, implementation=how)
    np.testing.assert_allclose(std(x), sliding(np.float64(x), 2).std(1), rtol=1e-6)
    assert not jax.grad(lambda x: std(x).sum())(jnp.full(7, 0.1)).any()


def test_logsumexp_and_prod_keep_their_range():
    x = np.float32([0, 1, 200, 201, -np.inf, -np.inf])
    pool = functools.partial(window_pool, mode="logsumexp", window_shape=2, axes=0)
    assert_close(pool(x), special.logsumexp(sliding(np.float64(x), 2), 1))
    assert np.isfinite(jax.grad(lambda x: pool(x)[:4].sum())(x)).all()
    factors = np.float32([1e30, 1e30, 1e-30, 1e-29, 1e30, 0, 3])
    found = window_pool(factors, "prod", 4, axes=0)
    np.testing.assert_allclose(found, sliding(np.float64(factors), 4).prod(1), rtol=1e-6)


def test_a_median_with_a_nan_is_nan_and_an_even_one_is_the_mean_of_the_middle():
    x = np.float32([4, 1, 3, 2, np.nan, 7, 8, 9, np.inf] * 8)
    for window in (4, 52):
        own = x if window == 4 else np.where(np.arange(72) < 60, np.nan_to_num(x, posinf=np.inf), x)
        assert_same(window_pool(own, "median", window, axes=0), np.median(sliding(own, window), 1))


@pytest.mark.extended
@pytest.mark.parametrize("mode", ["lp", "std", "logsumexp", "prod", "median", "max", "mean"])
def test_long_windows_and_large_footprints(mode):
    rng = np.random.default_rng(1)
    x = np.float32(rng.choice([-1.25, 0.75, 1, 1.125], (1, 260, 2)))
    stride = 4 if mode in ("std", "prod") else 3
    counted = {"count_include_pad": True} if mode == "mean" else {}
    filter_oracle.check(mode, x, window_shape=(71,), strides=stride, padding=[(9, 40)], **counted)
    if mode != "prod":
        footprint, x = rng.random((11, 9)) < 0.8, x.reshape(1, 20, 13, 2)
        options = {"strides": 2, "padding": [(3, 3)] * 2, "boundary": ["wrap", None]} | counted
        filter_oracle.check(mode, x, window_shape=(11, 9), footprint=footprint, **options)


@pytest.mark.parametrize("mode", ["std", "mean"])
def test_weights_have_their_derivatives_and_no_scale(mode):
    x, weights = np.float64(IMAGE[0]), np.float64(np.abs(IMAGE[1]))

    def plain(x, weights):
        at = sliding(np.arange(len(x)), 3)
        mean = jnp.average(x[at], 1, weights[at], keepdims=True)
        variance = jnp.average((x[at] - mean) ** 2, 1, weights[at])
        return jnp.sin(mean if mode == "mean" else variance**0.5).sum()

    def ours(x, weights):
        return jnp.sin(window_pool(x, mode, 3, weights=weights, axes=0)).sum()

    with enable_x64(True):
        for derivative in (functools.partial(jax.grad, argnums=(0, 1)), jax.hessian):
            found, expected = (jax.jit(derivative(f))(x, weights) for f in (ours, plain))
            jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-9), found, expected)
    narrow = jax.jit(ours)
    assert_close(
        narrow(1e-9 * IMAGE[0], 1e-36 * weights) * 1e9, narrow(1e-9 * IMAGE[0], weights) * 1e9
    )


def test_ddof_and_eps():
    expected = np.sqrt(sliding(IMAGE, 3, 1).var(-1, ddof=1) + 0.5)
    assert_close(window_pool(IMAGE, "std", 3, axes=1, ddof=1, eps=0.5), expected)
    assert_close(window_pool(IMAGE, "var", None, axes=1, ddof=1), IMAGE.var(1, ddof=1)[:, None])


def test_whole_axes_take_weights_and_give_indices_and_medians():
    x, weights = IMAGE[None, ..., None], np.cos(np.linspace(-1.5, 1.5, 9, dtype=np.float32))
    mean = np.average(IMAGE.mean(1), weights=weights)
    assert_close(jaxpool.global_pool(x, weights=weights[:, None, None]), [[mean]])
    values, indices = jaxpool.global_pool(x, "min", return_indices=True)
    assert (values.tolist(), indices.tolist()) == ([[IMAGE.min()]], [[IMAGE.argmin()]])
    value, gradient = jax.value_and_grad(lambda x: window_pool(x, "median", None).sum())(x)
    assert value == np.median(IMAGE)
    assert_same(gradient, x == np.median(IMAGE))


def test_adaptive_bins_take_a_mask():
    x, mask = np.float32([1, np.nan, 2, 3, 4]), np.array([1, 0, 1, 0, 0], bool)
    assert jaxpool.adaptive_avg_pool(x, 3, axes=0, mask=mask, empty=9).tolist() == [1, 2, 9]
    found = jaxpool.adaptive_max_pool(x, 3, axes=0, mask=mask, return_indices=True)
    assert [array.tolist() for array in found] == [[1, 2, -math.inf], [0, 2, -1]]


@pytest.mark.parametrize(("sides", "boundary"), [((3, 3), "reflect"), ((4, 5), None)])
def test_blur_is_scipys_correlation(formulation, sides, boundary):
    def plain(x):
        for axis, side in enumerate(sides):
            taps = special.binom(side - 1, range(side)) / 2 ** (side - 1)
            edges = {"mode": SCIPY.get(boundary, "constant"), "origin": side % 2 - 1}
            x = ndimage.correlate1d(x, taps, axis, **edges)
        return x[::2, ::2]

    options = {"boundary": boundary, "axes": (0, 1), "implementation": formulation}
    found, pull_back = jax.vjp(lambda x: jaxpool.blur_pool(x, sides, **options), IMAGE)
    assert_close(found, plain(np.float64(IMAGE)))
    columns = np.array([plain(unit) for unit in np.eye(IMAGE.size).reshape(-1, *IMAGE.shape)])
    assert_close(pull_back(found)[0].ravel(), (columns * np.asarray(found)).sum((1, 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boundary": "zeros"}, "`boundary` 'zeros'. Use one of: wrap"),
        ({"boundary": "edge", "padding": "CIRCULAR"}, "has the `boundary` 'wrap'"),
        ({"padding": "CAUSAL"}, "needs one pooled axis"),
        ({"footprint": np.ones((3, 2))}, "`footprint` has shape"),
        ({"footprint": np.zeros((3, 3))}, "0 true entries"),
        ({"footprint": np.full((3, 3), 0.5)}, "must hold True and False"),
        ({"weights": IMAGE, "mode": "max"}, "`weights` apply to"),
        ({"weights": np.ones(4)}, "`weights` of shape"),
        ({"ddof": 1, "mode": "mean"}, "`ddof` applies to std and var"),
        ({"eps": -1}, "`eps` must be 0 or more"),
        ({"mode": "prod", "implementation": "native"}, "no native kernel for this"),
        ({"lengths": 3}, "`lengths` needs one pooled axis"),
        ({"mode": "median", "window_shape": 300, "padding": "SAME"}, "a median's at most"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        window_pool(IMAGE, **{"mode": "std", "window_shape": 3, "axes": (0, 1)} | options)


@pytest.mark.parametrize(
    "spec",
    [
        PoolSpec("std", (3,)),
        PoolSpec("max", (3,), 1, "CAUSAL"),
        PoolSpec("max", (3, 3), 1, "SAME", boundary=[None, "wrap"]),
        PoolSpec("max", (5, 5), footprint=DISK),
    ],
    ids=["mode", "padding", "boundary", "footprint"],
)
def test_a_spec_survives_being_stored(spec):
    assert PoolSpec.from_dict(spec.to_dict()) == spec


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("max", {"padding": [(7, 7), (9, 2)]}),
        (
            "min",
            {"padding": [(0, 0)] * 2, "strides": 2, "mask": IMAGE.repeat(2, 0).repeat(2, 1) > -1},
        ),
        ("sum", {"padding": [(7, 7)] * 2, "dilation": (1, 2), "boundary": "edge"}),
    ],
)
def test_a_large_footprint_goes_by_its_runs(mode, options):
    radii = np.hypot(*np.ogrid[-7:8, -7:8])
    ring, rng = (radii <= 7) & (radii >= 1), np.random.default_rng(0)
    assert "each run" in jaxpool.explain(PoolSpec(mode, (15, 15), footprint=ring), (40, 40, 1))
    x = np.float32(rng.integers(-40, 40, (1, 18, 22, 2)))
    if mode != "sum":  # so that padding and masked elements tie with the others
        x[..., 1] = -np.inf if mode == "max" else np.inf
    options = {"strides": 1} | {
        k: v[None, ..., None] if k == "mask" else v for k, v in options.items()
    }
    filter_oracle.check(mode, x, window_shape=(15, 15), footprint=ring, **options)


@pytest.mark.parametrize("how", ["xla:cpu", "xla:gpu"])
@pytest.mark.parametrize(
    ("mode", "window", "stride", "dilation"),
    [
        ("mean", 103, 1, 1),
        ("sum", 90, 4, 2),
        ("max", 103, 3, 1),
        ("max", 1100, 1100, 1),
        ("mean", 1030, 250, 2),
    ],
)
def test_long_windows_in_stages_and_in_pieces(how, mode, window, stride, dilation):
    x = np.float32(np.random.default_rng(0).integers(-50, 50, (1, 2300, 1)))
    options = {"strides": stride, "dilation": dilation, "padding": [(30, -7)]}
    options |= {"count_include_pad": False} if mode == "mean" else {}
    filter_oracle.check(mode, x, how, window_shape=(window,), **options)
