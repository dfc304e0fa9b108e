"""The native medians and moments, over several tiles and in every way that windows are folded."""

import functools

import jax
import numpy as np
import pytest
from support import filter_oracle
from support.conformance import assert_same, random_values

from jaxpool import gem_pool, global_pool, segment_pool, sequence_pool, window_pool

pytestmark = pytest.mark.usefixtures("native")
sliding = np.lib.stride_tricks.sliding_window_view
DISK = np.hypot(*np.ogrid[-3:4, -3:4]) <= 3
GEOMETRIES = {
    "rolling": ((1, 2300, 1), {"window_shape": (40,), "padding": [(39, 0)]}),
    "strided": ((2, 300, 5), {"window_shape": (9,), "strides": 4, "dilation": 3}),
    "blocks": ((1, 900, 1), {"window_shape": (128,), "strides": 128, "padding": [(0, 9)]}),
    "image": ((1, 45, 70, 1), {"window_shape": (4, 5), "padding": [(2, 6), (-1, 3)]}),
    "wide pixels": ((1, 9, 12, 9), {"window_shape": (5, 5), "strides": (2, 1)}),
    "disk": ((1, 40, 9, 2), {"window_shape": (7, 7), "footprint": DISK, "boundary": "edge"}),
    "volume": ((1, 5, 6, 7, 1), {"window_shape": (3, 2, 3), "strides": (1, 2, 3)}),
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(
    ("mode", "given"), [("median", None), ("median", "mask"), ("std", "mask"), ("mean", "weights")]
)
def test_beside_the_oracle(geometry, mode, given):
    rng, (shape, options) = np.random.default_rng(0), GEOMETRIES[geometry]
    x, present = random_values(rng, shape), rng.random(shape) < 0.7
    options = {"strides": 1, "padding": [(3, 3)] * (len(shape) - 2)} | options
    if given:
        x = np.where(present, x, np.nan)
        options[given] = present if given == "mask" else np.float32(present * rng.random(shape))
    filter_oracle.check(mode, x, "native", empty=7, **options)


@pytest.mark.parametrize("geometry", ["wide pixels", "long and wide"])
@pytest.mark.parametrize(
    ("mode", "given"), [("max", "mask"), ("std", "mask"), ("var", "weights"), ("mean", "weights")]
)
def test_channels_that_share_a_mask_or_weights(geometry, mode, given):
    """These are read where they lie, by vectors that run from one pixel into the next."""
    long = (1, 150, 515), {"window_shape": (70,), "strides": 70}
    rng, (shape, options) = np.random.default_rng(0), GEOMETRIES.get(geometry, long)
    present = rng.random((*shape[:-1], 1)) < 0.7
    x = np.where(present, random_values(rng, shape), np.nan)
    each = present if given == "mask" else np.float32(present * rng.random(present.shape))
    padding = [(3, 3)] * (len(shape) - 2)
    filter_oracle.check(mode, x, "native", empty=7, padding=padding, **options, **{given: each})


@pytest.mark.parametrize("p", range(1, 8))
def test_the_roots_of_generalised_means(p):
    sizes = np.geomspace(1e-30, 1e38, 200)
    x = np.float32(np.random.default_rng(0).random((1, 5, 200)) * sizes)
    found = gem_pool(x, p, eps=1e-35, implementation="native")
    np.testing.assert_allclose(found, (np.float64(x) ** p).mean(1) ** (1 / p), 1e-6)


@pytest.mark.parametrize("window", [3, 40])
@pytest.mark.parametrize("mode", ["std", "var"])
def test_the_gradient_of_elements_that_differ_in_their_last_bits(mode, window):
    rng = np.random.default_rng(0)
    x = np.float32(1.7e9 + 128 * rng.integers(0, 3, 300))
    x[100:200], x[250], cotangent = 1.7e9, 1e30, np.float32(rng.random(301 - window))
    pool = functools.partial(window_pool, mode=mode, window_shape=window, axes=0)
    (found,) = jax.vjp(functools.partial(pool, implementation="native"), x)[1](cotangent)

    values = sliding(np.float64(x), window)
    centred, std = values - values.mean(1, keepdims=True), values.std(1)
    slope = 2 if mode == "var" else 1 / np.where(std == 0, np.inf, std)
    terms = centred * (cotangent * slope / window)[:, None]
    expected = np.bincount(sliding(np.arange(300), window).ravel(), terms.ravel())
    np.testing.assert_allclose(found, expected, 1e-5, atol=1e-5)
    assert not found[140:160].any()


def test_a_long_median_with_odd_values_is_numpys():
    x = np.float32(np.random.default_rng(0).standard_normal(9000) * 10.0 ** (np.arange(9000) % 9))
    x[4000], x[100:700], x[7000:7500:2] = np.nan, np.inf, -np.inf
    for window in (1001, 1000):
        found = window_pool(x, "median", window, axes=0, implementation="native")
        assert_same(found, np.median(sliding(x, window), 1))


def test_zeros_of_either_sign_tie_in_a_median():
    def median(x):
        return window_pool(x, "median", 3, axes=0, implementation="native")[0]

    assert jax.grad(median)(np.float32([0.0, -0.0, -1, 5])).tolist() == [1, 0, 0, 0]


def test_weights_that_cancel_in_part_of_a_window():
    x, weights = np.float32([1, 2, 4, 8]), np.float32([1, -1, 3, 2])
    mean = np.average(x, weights=weights)
    found = window_pool(x, ("mean", "var"), 4, 4, [(0, 1)], axes=0, weights=weights)
    np.testing.assert_allclose(
        found, [[mean], [np.average((x - mean) ** 2, weights=weights)]], 1e-6
    )


@pytest.mark.parametrize("shape", [(2, 70, 1), (2, 70, 3), (1, 5000, 1), (3, 200, 21), (2, 1, 5)])
def test_whole_axes_far_from_zero(shape):
    x = np.float32(1.7e9 + 1000 * np.random.default_rng(0).standard_normal(shape))
    x[0, 0, 0] = np.inf
    with np.errstate(invalid="ignore"):
        expected = np.float64(x).std(1)
    np.testing.assert_allclose(global_pool(x, "std", implementation="native"), expected, 1e-6)


@pytest.mark.parametrize("mode", ["std", "var"])
def test_the_gradients_of_a_variance_beside_an_outlier(mode):
    rng = np.random.default_rng(0)
    x, weights = np.float32(300 + 0.01 * rng.standard_normal(200)), np.float32(rng.random(200) + 1)
    x[100] = 1e15

    def total(x, weights):
        return window_pool(
            x, mode, 40, axes=0, weights=weights, ddof=1, implementation="native"
        ).sum()

    values, shares = (sliding(np.float64(array), 40) for array in (x, weights))
    centred = values - np.average(values, 1, shares, keepdims=True)
    freedom = shares.sum(1, keepdims=True) - 1
    variance = (shares * centred**2).sum(1, keepdims=True) / freedom
    slope = 1 / freedom / (2 * np.sqrt(variance) if mode == "std" else 1)
    terms = 2 * shares * centred * slope, (centred**2 - variance) * slope
    for found, each in zip(jax.grad(total, (0, 1))(x, weights), terms, strict=True):
        expected = np.bincount(sliding(np.arange(200), 40).ravel(), each.ravel())
        np.testing.assert_allclose(found, expected, 1e-5)


LIGHT_OUTLIERS = {
    "windows": lambda x, w: window_pool(x, "std", len(x), 1, "CAUSAL", axes=0, weights=w)[-1],
    "whole axes": lambda x, w: global_pool(x, "std", axes=0, weights=w),
    "a sequence": lambda x, w: sequence_pool(x, "std", axis=0, weights=w),
}


@pytest.mark.parametrize("grouping", LIGHT_OUTLIERS)
@pytest.mark.parametrize("growth, length, features", [(1e10, 4, 1), (1.5, 200, 1), (1.5, 200, 9)])
def test_an_outlier_that_weighs_next_to_nothing(grouping, growth, length, features):
    x = np.float32(np.random.default_rng(0).standard_normal((length, features)))
    x[0], weights = 1e9, np.float32(growth ** np.arange(1.0 - length, 1))
    variances = [np.cov(np.float64(one), aweights=np.float64(weights), ddof=0) for one in x.T]
    np.testing.assert_allclose(LIGHT_OUTLIERS[grouping](x, weights), np.sqrt(variances), 1e-6)


@pytest.mark.parametrize("width", [1, 2, 3, 5, 9, 17])
def test_a_weighted_variance_of_heads_narrower_than_a_vector(width):
    random = np.random.default_rng(width)
    x = random.standard_normal((600, 8, width), np.float32)
    weights = random.random((600, 8, 1), np.float32)
    ids = np.arange(600) % 6
    found = segment_pool(x, ids, 6, "var", weights=weights, implementation="native")
    values = x.reshape(100, 6, 8, width).astype(np.float64)
    shares = np.broadcast_to(weights.reshape(100, 6, 8, 1), values.shape)
    mean = np.average(values, 0, shares)
    np.testing.assert_allclose(found, np.average((values - mean) ** 2, 0, shares), rtol=1e-5)
