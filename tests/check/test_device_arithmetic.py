"""No index, count, rounding or branch depends on a CPU's arithmetic."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import arithmetic
from support.conformance import assert_close, assert_same

import jaxpool
from jaxpool._core import division
from jaxpool.check import arithmetic as measured
from jaxpool.check import cases, right

pytestmark = pytest.mark.extended

RIGHT = {case.name: case for case in cases.every_function() + cases.risks() + cases.real_sizes()}
RAMP = np.arange(40, dtype=np.float32).reshape(1, 1, 40, 1)


@pytest.fixture(scope="class")
def on_a_gpu():
    with arithmetic.at_its_worst("gpu"):
        yield


@pytest.mark.usefixtures("on_a_gpu")
class TestWithTheWorstArithmetic:
    @pytest.mark.parametrize("name", RIGHT)
    def test_each_case_of_the_check_is_right(self, name):
        assert right.faults(RIGHT[name], repeats=1) == []

    def test_the_check_measures_the_errors(self):
        """A unit in the last place is between 2^-24 and 2^-23 of a number."""
        worst = arithmetic.WORST | {"divide": arithmetic.WORST["div"]}
        worst["power"] = worst["pow"]
        for name, error in measured.errors().items():
            assert worst[name] * 2**-24 < error < (worst[name] + 2) * 2**-23

    def test_the_check_allows_for_a_logarithm_only_where_it_is_needed(self, monkeypatch):
        sum_pool = jaxpool.sum_pool

        def through_a_logarithm(x, **options):
            total = sum_pool(x, **options).astype(jnp.float32)
            return (total * jnp.log(jnp.float32(np.e))).astype(x.dtype)

        monkeypatch.setattr(jaxpool, "sum_pool", through_a_logarithm)
        assert right.faults(cases.Case("sum", cases.windows("sum", (2, 2))), repeats=1)
        monkeypatch.setattr(measured, "allowance", lambda names: 0)
        assert right.faults(RIGHT["segment_pool-many"], repeats=1)

    def test_a_box_of_21_pixels_has_7_bins_of_3(self):
        assert_same(jaxpool.roi_pool(RAMP, [[0, 0, 20, 0]], (1, 7)).ravel(), range(2, 21, 3))
        # The three samples of a bin lie on its three pixels. A fourth would move them all.
        pooled = jaxpool.roi_align(RAMP**2, [[0, 0, 21, 1]], (1, 7), sampling_ratio=0)
        expected = (np.arange(21) ** 2).reshape(7, 3).mean(1)
        np.testing.assert_allclose(pooled.ravel(), expected, rtol=200 * 2**-23)

    def test_a_box_that_starts_far_outside_keeps_all_its_samples(self):
        boxes = np.float32([[40 - length, 0, 40, 1] for length in range(10**6, 10**6 + 8)])
        pooled = jaxpool.roi_align(RAMP, boxes, 1, sampling_ratio=0)
        # Every pixel is sampled once.
        totals = np.asarray(pooled).ravel() * (40 - boxes[:, 0])
        np.testing.assert_allclose(totals, RAMP.sum(), rtol=1e-4)

    def test_fractional_windows_on_an_axis_of_symbolic_size(self):
        def pool(x):
            return jaxpool.fractional_max_pool(x, 1, 8, samples=[0.0], axes=0)

        shape = jax.export.symbolic_shape("n", constraints=["n >= 8"])
        exported = jax.export.export(jax.jit(pool))(jax.ShapeDtypeStruct(shape, jnp.int32))
        for step in range(1, 7):
            assert_same(exported.call(jnp.arange(7 * step + 1)), step * np.arange(8))

    @pytest.mark.parametrize(("dtype", "gain"), [("uint8", 1), ("int32", 3 * 2**6)])
    def test_a_quantised_mean_near_a_half(self, dtype, gain):
        """Row `n` has `n` elements that are one step above the others."""
        x = np.uint8(250 + (np.arange(301)[:, None] > np.arange(300)))
        pooled = jaxpool.quantized_avg_pool(
            x, 300, axes=1, scale=3.0 * gain, out_scale=3.0, zero_point=0, dtype=dtype
        )
        assert_same(pooled.ravel(), [round(Fraction(gain * int(row.sum()), 300)) for row in x])

    def test_a_mean_with_an_integer_dtype_rounds_halves_to_even(self):
        """Row `n` has the mean `n + 1/2`."""
        x = np.int32(np.arange(64)[:, None] + np.arange(14) % 2)
        ids, expected = np.arange(64).repeat(14), np.round(x.mean(1))
        found = [
            jaxpool.segment_pool(x.ravel(), ids, 64, "mean", dtype="int32"),
            jaxpool.sequence_pool(x[..., None], mode="mean", dtype="int32"),
            jaxpool.avg_pool(np.float32(x), 14, axes=1, dtype="int32"),
            jaxpool.global_pool(np.float32(x), "mean", axes=1, dtype="int32"),
        ]
        for pooled in found:
            assert_same(pooled.ravel(), expected)

    def test_a_product_of_whole_numbers_is_exact(self):
        x = np.float32(np.random.default_rng(0).integers(1, 8, (32, 8)))
        pooled = jaxpool.segment_pool(x.ravel(), np.arange(32).repeat(8), 32, "prod")
        assert_same(pooled, x.prod(1))

    def test_an_exact_division_is_ieees(self):
        random, smallest = np.random.default_rng(0), np.finfo(np.float32).tiny
        any_size = random.integers(2**23, 255 * 2**23, (2, 10**5), np.int32).view(np.float32)
        whole = np.float32(np.meshgrid(np.arange(-64, 1000), np.arange(1, 200))).reshape(2, -1)
        special = np.float32([[np.inf, np.nan, 1e-40, 1], [3, 3, 3, np.inf]])
        numerators, denominators = np.hstack([any_size, whole, special])
        with np.errstate(all="ignore"):
            expected = numerators / denominators
        found = jax.jit(division.exactly)(numerators, denominators)
        assert_same(found, np.where(np.abs(expected) < smallest, 0, expected))


def test_the_tpus_own_kernels_are_right_with_the_worst_arithmetic():
    """These are the cases that divide, and for which a TPU's kernel is not a GPU's."""
    names = "avg_pool", "span_pool", "adaptive_avg_pool", "avg_pool-lengths", "a weighted mean"
    with arithmetic.at_its_worst("tpu"):
        assert [fault for name in names for fault in right.faults(RIGHT[name], repeats=1)] == []


def test_a_subnormal_element_is_never_drawn():
    def draw(x, seed):
        key = jax.random.wrap_key_data(seed)
        return jaxpool.stochastic_pool(x, 2, 2, axes=0, key=key, return_indices=True)[1]

    x, seed = np.float32([1e-40, 2e-40] + [0, 1.2e-38] * 3), np.uint32([0, 1])
    assert_same(draw(x, seed), [-1, 3, 5, 7])
    assert_same(*arithmetic.keeping_subnormals(draw, x, seed), [-1, 3, 5, 7])


def test_a_box_of_subnormal_width_has_no_samples():
    def pool(x, boxes):
        return jaxpool.roi_align(x, boxes, 1, sampling_ratio=0)

    arguments = np.ones((1, 2, 2, 1), np.float32), np.float32([[0, 0, 1e-40, 1], [0, 0, 1, 1]])
    assert_same(pool(*arguments).ravel(), [0, 1])
    assert_same(arithmetic.keeping_subnormals(pool, *arguments)[0].ravel(), [0, 1])


def _by_segments(x, weights, mode):
    return jaxpool.segment_pool(x, np.int32([0, 0, 0, 1, 1, 1]), 2, mode, weights=weights)


def _by_windows(x, weights, mode):
    return jaxpool.window_pool(x, mode, (3,), 3, axes=0, weights=weights)


def _by_sequences(x, weights, mode):
    weights = None if weights is None else weights.reshape(2, 3)
    return jaxpool.sequence_pool(x.reshape(2, 3, 1), mode=mode, weights=weights)


each_grouping = pytest.mark.parametrize("pool", [_by_segments, _by_windows, _by_sequences])


@each_grouping
def test_subnormal_weights_have_the_gradient_that_a_cpu_gives(pool):
    """A CPU takes them for 0, so their group is empty."""
    x, weights = np.arange(6, dtype=np.float32), np.float32([np.exp(-95)] * 3 + [1, 1, 2])
    gradient = jax.grad(lambda x, weights: pool(x, weights, "mean").sum(), (0, 1))
    of_x, of_weights = arithmetic.keeping_subnormals(gradient, x, weights)
    assert_close(of_x, [0, 0, 0, 0.25, 0.25, 0.5])
    assert_close(of_weights, [0, 0, 0, *(x[3:] - 4.25) / 4])


@each_grouping
def test_the_gradient_of_a_std_near_the_largest_float(pool):
    x = np.float32([3e38, -3e38, 2e38, 3e38, 2.5e38, 1e38])
    groups = np.float64(x).reshape(2, 3)
    expected = (groups - groups.mean(1, keepdims=True)) / (3 * groups.std(1, keepdims=True))
    gradient = jax.grad(lambda x: pool(x, None, "std").sum())
    assert_close(*arithmetic.keeping_subnormals(gradient, x), expected.ravel())
    with arithmetic.at_its_worst("gpu"):
        np.testing.assert_allclose(jax.jit(gradient)(x), expected.ravel(), atol=1e-4)
