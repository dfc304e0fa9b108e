"""No index, count, rounding or branch depends on a CPU's arithmetic."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import arithmetic
from support.conformance import assert_same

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
