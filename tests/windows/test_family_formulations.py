"""GeM over the range of floats, as a CPU and as accelerators compute it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import jaxpool as jp


@pytest.mark.parametrize(
    "implementation", ["xla:gpu", pytest.param(None, marks=pytest.mark.extended)]
)
@pytest.mark.parametrize("p", [3, 0.1, 200.0, np.float32([0.5, 1, 7])], ids=str)
def test_gem_over_the_range_of_floats(implementation, p):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 1, (8, 40, 3)) * np.reshape([1, 1e-5, 1e20, 1e36, 1, 1, 1, 1], (8, 1, 1))
    x[4, ::2], x[5] = -1, 10 ** rng.uniform(-6, 30, (40, 3))
    x, mask = np.float32(x), rng.random((8, 40, 1)) < 0.7
    logs = np.log(np.maximum(np.float64(x), 1e-6))
    levels = np.where(mask, p * logs, -np.inf)
    expected = np.exp((logsumexp(levels, 1) - np.log(mask.sum(1))) / p)
    slopes = np.where(x < 1e-6, 0, softmax(levels, 1) * expected[:, None] / np.exp(logs))
    pool = jax.jit(functools.partial(jp.gem_pool, p=p, mask=mask, implementation=implementation))
    x = np.where(mask, x, np.float32(np.nan))
    np.testing.assert_allclose(pool(x), expected, 2e-5)
    found = jax.jit(jax.grad(lambda x: pool(x).sum()))(x)
    # An exponent multiplies the rounding of a logarithm.
    np.testing.assert_allclose(found, slopes, 2e-5 * max(np.max(p), 1), 1e-12)


@pytest.mark.parametrize("p", [3, 2.5])
def test_gem_of_extremes_in_one_pass(p):
    top, nan, inf = np.finfo(np.float32).max, np.nan, np.inf
    x = np.float32([[top] * 3, [1, inf, inf], [inf, nan, 1], [nan, 2, 2], [1, 2, nan], [nan] * 3])
    mask = np.arange(6)[:, None] < 5
    found = jp.gem_pool(x, p, axes=1, mask=mask, implementation="xla:tpu")
    np.testing.assert_allclose(found, [top, inf, nan, nan, nan, 0], 2e-5)


@pytest.mark.extended
def test_gem_has_second_derivatives_through_scan():
    x = jnp.array([[0.5, 2.0, 1.2]])

    def hessian(pool):
        def scanned(x):
            return jax.lax.scan(lambda total, row: (total + pool(row), None), 0.0, x)[0]

        return jax.jit(jax.hessian(scanned))(x)

    expected = hessian(lambda x: (x**3).mean() ** (1 / 3))
    for implementation in ("xla:gpu", None):
        found = hessian(functools.partial(jp.gem_pool, axes=0, implementation=implementation))
        np.testing.assert_allclose(found, expected, atol=1e-6)
