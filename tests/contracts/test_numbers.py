"""Every dtype, extreme magnitudes and long groups, against float64."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import sequence_oracle
from support.conformance import assert_same
from support.versions import enable_x64

import jaxpool as jp

# jax 0.12 names float8_e5m3fnu too, but XLA cannot make an array of it.
NARROW = [
    name
    for name in ml_dtypes.__all__
    if name.startswith(("float4", "float8", "int4", "uint4"))
    and hasattr(jnp, name)
    and name != "float8_e5m3fnu"
]
DTYPES = [
    *NARROW,
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "bfloat16",
    "float16",
    "float32",
    "float64",
]
assert_near = functools.partial(np.testing.assert_allclose, rtol=1e-5)


def in_two_halves(x, mode, **options):
    """The same two groups in each form that has the mode."""
    half = len(x) // 2
    pooled = [
        jp.segment_pool(x, np.arange(2).repeat(half), 2, mode, **options),
        jp.ragged_pool(x, [0, half, len(x)], mode, **options),
        jp.sequence_pool(x.reshape(2, half), mode, axis=1, **options),
        jp.global_pool(x.reshape(2, half), mode, axes=1, **options),
    ]
    if mode in ("max", "min", "mean", "sum"):
        pooled.append(jp.PoolSpec(mode, half, half, axes=0, **options)(x))
    return pooled


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    @jax.jit
    def pool(x):
        found = {mode: in_two_halves(x, mode) for mode in ("max", "min", "mean")}
        values, indices = jp.max_pool(x, 2, 2, 2, axes=0, return_indices=True)
        return found, values, indices, jp.roi_pool(x.reshape(1, 1, 4, 1), [[0, 0, 3, 0]], (1, 2))

    x = np.array([1, 1, 4, 4]).astype(jnp.dtype(dtype))
    x[1], of_mean = 2, np.float64 if x.itemsize == 8 else np.float32
    with enable_x64(x.itemsize == 8):
        found, padded, indices, boxed = jax.device_get(pool(x))
    for mode, results in found.items():
        exact = getattr(np, mode)(x.astype(np.float64).reshape(2, 2), 1)
        for result in results:
            assert result.dtype == (x.dtype if mode != "mean" or "float" in dtype else of_mean)
            assert_same(result, exact.astype(result.dtype))
    assert_same(boxed.ravel(), x[1::2])
    assert_same(indices, [-1, int(x[1] > x[0]), 2, -1])
    assert padded[0] == padded[3] < x[0]


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    mode=st.sampled_from(["mean", "sqrt", "std", "logsumexp"]),
    magnitude=st.integers(-30, 36),
    weight_magnitude=st.sampled_from([None, -30, -22, 0, 22]),
    implementation=st.sampled_from([None, "xla", "reference"]),
)
def test_extreme_magnitudes(seed, mode, magnitude, weight_magnitude, implementation):
    rng, ids = np.random.default_rng(seed), np.arange(12) % 3
    x = np.float32(rng.uniform(0.5, 2, (12, 1)) * 10.0**magnitude)
    weights = None
    if weight_magnitude is not None:
        weights = np.float32(
            rng.uniform(0.5, 2, 12) * 10.0 ** (weight_magnitude * (mode != "sqrt"))
        )
        x[0], weights[0] = -3e38, 0
    absent = ids if weights is None else np.where(weights == 0, -1, ids)
    values, _, gradient = sequence_oracle.pool(mode, x, absent, 3, weights)
    if mode == "std":  # the oracle takes a tiny spread for none
        gradient = sequence_oracle.pool(mode, x / np.float64(10) ** magnitude, absent, 3, weights)[
            2
        ]
    y, pull_back = jax.vjp(
        lambda x: jp.segment_pool(x, ids, 3, mode, weights=weights, implementation=implementation),
        x,
    )
    assert_near(y, values)
    np.testing.assert_allclose(pull_back(jnp.ones_like(y))[0], gradient, rtol=1e-4, atol=1e-5)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("values", "modes"),
    [
        (lambda n: 1000 + np.random.default_rng(0).standard_normal(n, np.float32), ["mean", "std"]),
        (lambda n: np.full(n, 0.1, np.float32), ["mean"]),
    ],
    ids=["offset", "tenths"],
)
def test_ten_million_rows(implementation, values, modes):
    x = values(10**7 + 1)
    ids = np.int32(np.arange(len(x)) == 5)
    for mode in modes:
        options = {"mode": mode, "implementation": implementation}
        exact = getattr(np, mode)(np.delete(x, 5), dtype=np.float64)
        assert_near(jp.segment_pool(x, ids, 2, **options)[0], exact)
        assert_near(jp.sequence_pool(x, mask=ids == 0, axis=0, **options), exact)
        assert_near(jp.global_pool(x, mask=ids == 0, axes=0, **options), exact)


def test_more_ones_than_float32_can_count(implementation):
    x = jnp.ones(2**25 + 1)
    assert_near(jp.ragged_pool(x, [0, 2**25, len(x)], implementation=implementation), [1, 1])


def test_a_row_of_weight_zero_is_absent(implementation):
    def std(x, w):
        return jp.sequence_pool(x, "std", weights=w, axis=0, implementation=implementation)

    value, gradients = jax.value_and_grad(std, (0, 1))(
        jnp.float32([1, 3, -1e30]), jnp.float32([1, 1, 0])
    )
    assert value == 1
    assert_same(gradients[0], [-0.5, 0.5, 0])
    assert np.isfinite(gradients[1]).all()


@pytest.mark.parametrize("size", [1e20, 1e-25, 3e38])
def test_std_of_huge_and_tiny_values(size):
    x = jnp.float32([size, -size] * 2)
    assert_near(in_two_halves(x, "std"), np.full((4, 2), size))
    assert_near(
        jax.grad(lambda x: 65536 * jp.global_pool(x, "std", axes=0))(x[:2]), [32768, -32768]
    )


def test_gradient_of_tiny_weights():
    def mean(logits):
        return jp.sequence_pool(jnp.float32([1, 2]), weights=jnp.exp(logits), axis=0)

    assert_near(jax.grad(mean)(jnp.float32([-50, -50])), [-0.25, 0.25])


@pytest.mark.parametrize("size", [1e-30, 1e-15, 1, 1e15, 1e20, 1e37])
def test_expected_value_of_stochastic_pooling(size):
    pool = functools.partial(jp.stochastic_pool, window_shape=2, axes=0, key=None)
    y, pull_back = jax.vjp(pool, jnp.float32([size, 3 * size]))
    assert_near(y, [2.5 * size])
    assert_near(pull_back(jnp.ones(1))[0], [-0.125, 0.875])


def test_stochastic_pooling_after_a_vanishing_softplus():
    def loss(x):
        return jp.stochastic_pool(jax.nn.softplus(x), 2, axes=0, key=None).sum()

    assert_near(jax.grad(loss)(jnp.float32([-50, -50])), [np.exp(-50) / 2] * 2)


@pytest.mark.parametrize("formulation", ["reference", "xla:cpu", "xla:gpu", "xla:tpu"])
@pytest.mark.parametrize("more", [[], [0]], ids=["whole", "window"])
def test_scaled_gradient_of_a_huge_norm(formulation, more):
    def loss(x):
        return 65536 * jp.lp_pool(x, 2, 2, axes=0, implementation=formulation).sum()

    assert_near(jax.grad(loss)(jnp.float32([3e35, 4e35, *more])), [39321.6, 52428.8, *more])


@pytest.mark.parametrize("zeros", [[-0.0, 0.0], [0.0, -0.0]])
def test_zeros_of_either_sign_tie(formulation, zeros):
    for pool in (jp.max_pool, jp.min_pool):
        run = functools.partial(pool, window_shape=2, strides=2, axes=0, implementation=formulation)
        x = jnp.float32(zeros * 2)
        assert_same(run(x, return_indices=True)[1], [0, 2])
        assert_same(jax.grad(lambda x, run=run: run(x).sum())(x), [1, 0, 1, 0])


def test_traced_lengths_whose_total_overflows():
    ids = jax.jit(lambda n: jp.lengths_to_segment_ids(n, 5))(np.int32([2, 2**31 - 1, 3]))
    assert_same(ids, [0, 0, 1, 1, 1])
    offsets = jax.jit(jp.lengths_to_offsets)(np.int32([2**31 - 1] * 3))
    assert_same(offsets, [0] + [2**31 - 1] * 3)


@pytest.mark.parametrize("dtype", ["uint32", "float32"])
def test_a_wider_dtype_holds_a_sum_that_int32_cannot(dtype):
    x = np.full(2 * 256 * 256, 65535, np.uint16)
    for total in in_two_halves(x, "sum", dtype=dtype):
        assert total.dtype == dtype
        assert_near(total, [65535 * 65536] * 2, rtol=1e-5 * (dtype == "float32"))
    with pytest.raises(ValueError, match="`dtype` int64 needs `jax_enable_x64`"):
        jp.global_pool(x, "sum", axes=0, dtype="int64")


def test_a_narrower_dtype_saturates():
    for total in in_two_halves(np.int16([100, 100, -3, 1]), "sum", dtype="int8"):
        assert (total.dtype, total.tolist()) == ("int8", [127, -2])


def test_products_and_their_gradients(implementation):
    inf, nan = np.inf, np.nan
    x = np.float32(
        [
            [2, 3, -4],
            [2, 0, 3],
            [0, 5, 0],
            [0, 0, 0],
            [81, 80, -79],
            [1e30, 1e-30, -0.3],
            [1e30, 1e30, 0],
        ]
    )
    pool = functools.partial(jp.sequence_pool, mode="prod", axis=1, implementation=implementation)
    y, pull_back = jax.vjp(pool, x)
    assert_same(y[:5], [-24, 0, 0, 0, -511920])
    assert_near(y[5:], [-0.3, 0])
    gradient = pull_back(jnp.ones(7))[0]
    assert_same(gradient[1:4], [[0, 6, 0], [0, 0, 0], [0, 0, 0]])
    assert_near(gradient[0], [-12, -8, 6])
    special = np.float32([[inf, -2], [-inf, -inf], [inf, 0], [nan, 0], [1e30, 1e30]])
    assert_same(pool(special), [-inf, inf, nan, nan, inf])
    assert_same(pool(x, lengths=[0, 1, 0, 0, 2, 0, 0], empty=1), [1, 2, 1, 1, 6480, 1, 1])


def test_a_long_product_in_every_form():
    x = np.random.default_rng(0).lognormal(0, 0.3, 2000).astype(np.float32)
    exact = x.astype(np.float64).reshape(2, -1).prod(1)
    assert_near(in_two_halves(x, "prod"), [exact] * 4)


def test_second_derivatives_of_a_product_at_zeros():
    hessian = jax.jit(jax.hessian(lambda x: jp.global_pool(x, "prod", axes=0)))
    for a, b, c in ([2, 3, 4], [2, 0, 3], [0, 5, 0]):
        expected = [[0, c, b], [c, 0, a], [b, a, 0]]
        assert_near(hessian(jnp.float32([a, b, c])), expected, atol=1e-6)


@pytest.mark.parametrize("mode", ["var", "std"])
def test_a_weighted_deviation_has_all_its_second_derivatives(mode):
    """The first ones leave out the change of the mean, which these need."""

    def plain(x, weights):
        variance = jnp.average((x - jnp.average(x, weights=weights)) ** 2, weights=weights)
        return variance if mode == "var" else jnp.sqrt(variance)

    def ours(x, weights):
        return jp.global_pool(x, mode, axes=0, weights=weights)

    at = jnp.float32([1, 4, -2, 3]), jnp.float32([1, 2, 0.5, 0])
    found, expected = (np.array(jax.jit(jax.hessian(f, (0, 1)))(*at)) for f in (ours, plain))
    assert_near(found, expected, atol=1e-5)
