"""Small inputs that pooling in JAX is known to get wrong, with values worked out by hand."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.conformance import FUNCTIONS, assert_close, assert_same

from jaxpool import avg_pool, lp_pool, max_pool, min_pool, sum_pool

inf, nan = math.inf, math.nan


def gradient(pool, values, *arguments, **options):
    return jax.grad(lambda x: pool(x, *arguments, axes=0, **options).sum())(jnp.float32(values))


@pytest.fixture
def run(implementation):
    return lambda pool, *arguments, **options: pool(
        *arguments, implementation=implementation, **options
    )


@pytest.mark.parametrize("include", [True, False])
def test_bfloat16_average_of_many_ones(run, include):
    y = run(avg_pool, jnp.ones((32, 32, 1), jnp.bfloat16), (32, 32), None, "VALID", include)
    assert y.dtype == jnp.bfloat16
    assert_same(y, [[[1]]])


def test_bfloat16_gradient_adds_in_float32(run):
    pool = functools.partial(run, sum_pool, window_shape=600, padding=599, axes=0)
    assert_same(jax.grad(lambda x: pool(x).sum())(jnp.ones(2, jnp.bfloat16)), [600, 600])


def test_float16_average_does_not_overflow(run):
    assert_same(run(avg_pool, jnp.full(4, 30000, jnp.float16), 4, axes=0), [30000])


def test_uint8_average_does_not_wrap(run):
    y = run(avg_pool, jnp.uint8([200, 200]), 2, axes=0)
    assert y.dtype == jnp.float32
    assert_same(y, [200])


def test_first_nan_wins(run):
    for pool in (max_pool, min_pool):
        assert_same(run(gradient, pool, [2, nan, 1, nan], 4), [0, 1, 0, 0])
        assert_same(run(pool, jnp.float32([2, nan, 1]), 3, axes=0), [nan])


def test_padding_does_not_beat_minus_infinity(run):
    assert_same(run(gradient, max_pool, [-inf] * 3, 3, 1, "SAME"), [2, 1, 0])


def test_forward_mode_picks_the_same_winner():
    jacobian = jax.jacfwd(lambda x: max_pool(x, 3, 1, "SAME", axes=0))(jnp.full(3, -inf))
    assert_same(jacobian.sum(0), [2, 1, 0])


def test_dilated_gradient(run):
    assert_same(run(gradient, max_pool, [1, 3, 2, 4], 2, dilation=2), [0, 0, 1, 1])


def test_ceil_mode(run):
    assert_same(run(avg_pool, jnp.arange(1.0, 6), 2, 2, axes=0, ceil_mode=True), [1.5, 3.5, 5])
    assert_same(run(max_pool, jnp.arange(1.0, 5), 1, 2, axes=0, ceil_mode=True), [1, 3])
    five = functools.partial(run, max_pool, jnp.arange(1.0, 6), 2, 2, 1, axes=0)
    assert_same(five(ceil_mode=True), [1, 3, 5])
    assert_same(five(ceil_mode="keep"), [1, 3, 5, -inf])
    six = functools.partial(run, avg_pool, jnp.arange(1.0, 7), 3, 2, 1, axes=0, ceil_mode=True)
    assert (six()[-1], six(divisor=3)[-1]) == (3, 2)


def test_two_batch_axes_with_explicit_padding(run):
    y = run(sum_pool, jnp.ones((2, 3, 2, 1)), (2,), None, [(1, 1)])
    assert_same(y, np.broadcast_to([[1], [2], [1]], (2, 3, 3, 1)))


def test_masked_nan_reaches_nothing(run):
    mask = np.array([1, 1, 0])
    assert_same(run(avg_pool, jnp.float32([1, 2, nan]), 3, axes=0, mask=mask), [1.5])
    assert_same(run(gradient, avg_pool, [1, 2, nan], 3, mask=mask), [0.5, 0.5, 0])
    assert_same(run(gradient, max_pool, [nan, -inf, -inf], 3, mask=mask[::-1]), [0, 1, 0])


@pytest.mark.parametrize("implementation", [None, "reference"])
class TestNorms:
    @pytest.mark.parametrize("p", [0.5, 1, 2, 3, inf])
    def test_gradient_is_zero_at_zero(self, run, p):
        assert_same(run(gradient, lp_pool, [0, 0], 2, p=p), [0, 0])

    @pytest.mark.parametrize("scale", [1e-30, 6e37])
    def test_powers_stay_in_range(self, run, scale):
        values = [3 * scale, -4 * scale]
        np.testing.assert_allclose(run(lp_pool, jnp.float32(values), 2, axes=0), [5 * scale], 1e-6)
        assert_close(run(gradient, lp_pool, values, 2), [0.6, -0.8])

    def test_absolute_values(self, run):
        norm = functools.partial(run, lp_pool, window_shape=2, axes=0)
        assert_same(norm(jnp.int8([-3, 1]), p=1), [4])
        assert_same(norm(jnp.float32([-3, 1]), p=inf, padding=[(0, 2)]), [3, 1, 0])
        assert_same(norm(jnp.float32([-inf, 1, inf, inf, nan])), [inf, inf, inf, nan])


@pytest.mark.parametrize("mode", FUNCTIONS)
def test_axes_without_elements(mode):
    pool = FUNCTIONS[mode]
    assert pool(jnp.ones((0, 4, 3)), (2,)).shape == (0, 3, 3)
    assert pool(jnp.ones((2, 4, 0)), (2,)).shape == (2, 3, 0)
    assert pool(jnp.ones((2, 0, 3)), (2,), 1, "SAME").shape == (2, 0, 3)
    assert_same(pool(jnp.ones((1, 0, 1)), None, empty=7), [[[7]]])
    assert jax.grad(lambda x: pool(x, (2,)).sum())(jnp.ones((0, 4, 3))).shape == (0, 4, 3)


def test_less_common_dtypes():
    assert_same(max_pool(jnp.array([-2, -1], jnp.float8_e4m3fn), 2, 1, 1, axes=0), [-2, -1, -1])
    np.testing.assert_array_equal(avg_pool(jnp.array([1 + 2j, 3]), 2, axes=0), [2 + 1j])
    assert_same(min_pool(jnp.array([True, False]), 1, 1, 1, axes=0), [True, True, False, True])
