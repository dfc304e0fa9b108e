"""The kernels for whole axes, on both sides of their thresholds, against NumPy in float64."""

import jax
import numpy as np
import pytest
from scipy import special

import jaxpool as jp

# Examples, rows and features. They cross a strip of 16 features, a long row of 16 short ones, a
# piece of 32,768 elements, and the 2^14 elements from which XLA's blocks of 13 rows take over.
SHAPES = [
    (3, 5, 1),
    (2, 49, 3),
    (2, 33, 15),
    (2, 70, 16),
    (1, 300, 37),
    (2, 70_001, 1),
    (1, 11_003, 13),
    (3, 1200, 130),
]


def given_weights(kind, shape, rng):
    own = {"rows": (*shape[:2], 1), "shared": (1, shape[1], 1)}.get(kind, shape)
    weights = np.float32(rng.integers(0, 4, own) * rng.random(own))
    weights[:, shape[1] // 2] = 1
    return weights


@pytest.mark.parametrize("kind", ["none", "rows", "shared", "elements"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_statistics_with_weights_of_any_shape(native, shape, kind):
    rng = np.random.default_rng(0)
    x = np.float32(300 + rng.standard_normal(shape))
    weights = None if kind == "none" else given_weights(kind, shape, rng)
    w, wide = np.broadcast_to(np.float64(1 if weights is None else weights), shape), np.float64(x)
    mean = np.average(wide, 1, w, keepdims=True)
    std = np.sqrt(np.average((wide - mean) ** 2, 1, w))
    present = np.where(w != 0, wide, -np.inf)

    @jax.jit
    def pool(x, weights):
        mask = None if weights is None else weights != 0
        found = jp.global_pool(x, ("mean", "std", "logsumexp"), weights=weights)
        return *found, *jp.global_pool(x, "max", mask=mask, return_indices=True)

    found = pool(np.where(w == 0, np.float32(np.nan), x), weights)
    np.testing.assert_allclose(found[:3], [mean[:, 0], std, special.logsumexp(wide, 1, w)], 2e-6)
    np.testing.assert_array_equal(found[3:], [present.max(1), present.argmax(1)])


@pytest.mark.parametrize("shape", [(40, 1), (70_000, 1), (40, 17), (5000, 17)], ids=str)
def test_odd_values(instruction_set, shape):
    pool = jax.jit(lambda x, w: jp.global_pool(x, ("std", "logsumexp"), axes=0, weights=w))
    weights, x = np.full(shape[:1], 0.3, np.float32), np.full(shape, 0.1, np.float32)
    assert not pool(x, weights)[0].any()
    assert np.isneginf(pool(x - np.inf, weights)[1]).all()
    for odd in (np.nan, np.inf):
        x[-3] = odd
        np.testing.assert_array_equal(pool(x, weights), np.full((2, shape[1]), [[np.nan], [odd]]))
    # A light element far away must cost the others no digits.
    x = np.float32(np.arange(x.size).reshape(shape) % 2 * 1e-3 + np.arange(len(x))[:, None] % 3)
    x[0], weights[0] = 1e12, 1e-30
    centred = np.float64(x) - np.average(np.float64(x), 0, np.float64(weights))
    wanted = np.sqrt(np.average(centred**2, 0, np.float64(weights)))
    np.testing.assert_allclose(pool(x, weights)[0], wanted, 1e-6)


def test_exponentials_over_their_whole_range(instruction_set):
    powers = np.linspace(-87, 0, 4001, dtype=np.float32)
    x = np.stack([np.zeros_like(powers), powers])
    slope = jax.grad(lambda x: jp.global_pool(x, "logsumexp", axes=0).sum())
    np.testing.assert_allclose(slope(x), special.softmax(np.float64(x), 0), 2e-6, 1e-37)
    # With a weight of almost nothing on the peak, the other element's exponential is the sum.
    found = jp.global_pool(x[:, 800:], "logsumexp", axes=0, weights=np.float32([1e-36, 1]))
    wanted = np.logaddexp(np.log(1e-36), np.float64(powers[800:]))
    np.testing.assert_allclose(found, wanted, 1e-6, 1e-6)
