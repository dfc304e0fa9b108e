"""Calls that could give a plausible wrong answer. Each gives the right one, NaN or an error."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from support.conformance import assert_same

import jaxpool as jp
from jaxpool import interop

assert_near = functools.partial(np.testing.assert_allclose, rtol=1e-5)


def one_group(x, mode, **options):
    """The rows of `x` as one group, by each function."""
    count = len(x)
    return [
        jp.sequence_pool(x, mode, axis=0, **options),
        jp.global_pool(x, mode, axes=0, **options),
        *(
            jax.tree.map(lambda y: y[0], pooled)
            for pooled in (
                jp.ragged_pool(x, [0, count, count], mode, **options),
                jp.segment_pool(x, np.zeros(count, int), 2, mode, **options),
                jp.span_pool(x, [0, 1], [count, 2], mode, **options),
                jp.window_pool(jnp.asarray(x), mode, count, count, [(0, count)], axes=0, **options),
            )
        ),
    ]


@pytest.mark.parametrize("how", [None, "reference", "xla:gpu"])
def test_a_mean_does_not_depend_on_the_modes_beside_it(how):
    x = np.float32([[1, 1, 1], [-np.inf, np.inf, np.nan], [3, 3, -np.inf]])
    for mean, total, _ in one_group(x, ("mean", "sum", "std"), implementation=how):
        assert_same(mean, [-np.inf, np.inf, np.nan])
        assert_same(total, [-np.inf, np.inf, np.nan])


@pytest.mark.parametrize("how", [None, "reference", "xla:gpu"])
@pytest.mark.parametrize("mode", ["max", "lp", "last", "logsumexp", "sum"])
def test_a_row_that_is_read_millions_of_times(mode, how):
    count = 2_000_000 if how is None else 500_000

    def loss(table, offsets, rows):
        return (jp.ragged_pool(table, offsets, mode, rows=rows, implementation=how) * 0.1).sum()

    marks = np.arange(count + 1), np.zeros(count, int)
    assert_near(jax.jit(jax.grad(loss))(jnp.ones((2, 1)), *marks), [[count / 10], [0]])


@pytest.mark.parametrize("how", [None, "reference", "xla:gpu"])
@pytest.mark.parametrize("count", [1024, 1025, 100_003])
@pytest.mark.parametrize("pool", ["roi_align", "roi_pool"])
def test_a_pixel_that_lies_in_very_many_boxes(pool, count, how):
    """Each box covers one pixel. In the second image, the last one lies elsewhere."""

    def loss(x, boxes):
        return (getattr(jp, pool)(x, boxes, (1, 1), implementation=how, **options) * 0.3).sum()

    # The ends of `roi_pool`'s boxes are inclusive.
    extent, options = (1, {"sampling_ratio": 1}) if pool == "roi_align" else (0, {})
    boxes = np.tile(np.float32([1, 1, 1 + extent, 1 + extent]), (2, count, 1))
    boxes[1, -1] += 1
    wanted = np.zeros((2, 4, 4, 1))
    wanted[:, 1, 1, 0], wanted[1, 2, 2] = [0.3 * count, 0.3 * (count - 1)], 0.3
    assert_near(jax.jit(jax.grad(loss))(jnp.ones((2, 4, 4, 1)), boxes), wanted)


@pytest.mark.parametrize("how", [None, "reference"])
@pytest.mark.parametrize("boundary", ["wrap", "reflect", "symmetric", "edge"])
def test_an_element_that_a_boundary_copies_very_often(boundary, how):
    pads = [(10**6, 10**6 + 1)]

    def loss(x):
        copies = jp.window_pool(x, "sum", 1, 1, pads, axes=0, boundary=boundary, implementation=how)
        return (copies * 0.1).sum()

    copies = np.bincount(np.pad(np.arange(3), pads, boundary))
    assert_near(jax.jit(jax.grad(loss))(jnp.ones(3)), copies / 10)


@pytest.mark.parametrize("how", [None, "xla:gpu"])
@pytest.mark.parametrize("mode", ["max", "sum"])
def test_a_row_that_lies_in_very_many_spans(mode, how):
    def loss(x, starts):
        return (jp.span_pool(x, starts, starts + 1, mode, implementation=how) * 0.1).sum()

    assert_near(jax.jit(jax.grad(loss))(jnp.ones(2), np.zeros(100_000, int)), [10_000, 0])


@pytest.mark.parametrize("how", [None, "xla"])
def test_an_element_that_wins_in_very_many_windows(how):
    def loss(x):
        return (jp.max_pool(x, 100_000, 1, "CAUSAL", axes=0, implementation=how) * 0.1).sum()

    assert_near(jax.jit(jax.grad(loss))(-jnp.arange(100_000.0))[:2], [10_000, 0])


def test_products_multiply():
    for product in one_group(np.float32([1e-41, 2, 3]), "prod"):
        assert product == 0 or product == pytest.approx(6e-41, rel=1e-3, abs=0)
    x = np.full(2000, 0.99, np.float32)
    assert_near(one_group(x, "prod"), [np.float64(x).prod()] * 6)
    assert_same(jnp.stack(one_group(np.float32([7, 11, 13, 17]), "prod")), [17017] * 6)


def test_a_long_product_leaves_the_range_nowhere_on_its_way():
    x = np.float32([2.0**100] * 1500 + [3] + [2.0**-100] * 1500)
    assert_same(jnp.stack(one_group(x, "prod")), [3] * 6)


def test_a_product_takes_no_logarithm():
    gradient = jax.jit(jax.grad(lambda x: sum(one_group(x, "prod"))))
    program = gradient.lower(np.ones(50, np.float32)).as_text()
    assert "stablehlo.multiply" in program
    assert "stablehlo.log" not in program and "stablehlo.exponential" not in program


@pytest.mark.parametrize("how", [None, "xla"])
def test_weights_whose_sum_overflows(how):
    x, weights = np.arange(1000, dtype=np.float32), np.full(1000, 1e36, np.float32)
    modes = ("mean", "std", "logsumexp")
    wanted = [499.5, np.arange(1000).std(), 999 - np.log(1 - np.exp(-1)) + np.log(1e36)]
    pool = functools.partial(one_group, weights=weights, implementation=how)
    assert_near(jax.jit(lambda x: [pool(x, mode) for mode in modes])(x), np.outer(wanted, [1] * 6))
    assert_near(jax.jit(jax.jacrev(lambda x: pool(x, "mean")))(x), np.full((6, 1000), 1e-3))


@pytest.mark.parametrize("how", [None, "xla"])
@pytest.mark.parametrize("size", [1e37, 3e38, 1e-30])
@pytest.mark.parametrize("given", ["nothing", "weights", "rows"])
def test_the_gradient_of_an_extreme_deviation(given, size, how):
    signs = np.float32([1, -1] * 500)
    options = {"weights": np.full(1000, 3.0)} if given == "weights" else {}
    options |= {"rows": np.arange(1000)} if given == "rows" else {}

    def deviations(x):
        ids, own = np.zeros(1000, int), options | {"implementation": how}
        return jp.sequence_pool(x, "std", axis=0, **own), jp.segment_pool(x, ids, 2, "std", **own)[
            0
        ]

    assert_near(jax.jit(jax.jacrev(deviations))(signs * np.float32(size)), [signs / 1000] * 2)


def _on_a_mesh(function):
    mesh = jax.make_mesh((3,), ("t",), (AxisType.Auto,))
    return functools.partial(function, mesh=mesh, partition=jax.P(None, "t"))


MASKED = {
    "sequence_pool": lambda x, mask: jp.sequence_pool(x, mask=mask),
    "global_pool": lambda x, mask: jp.global_pool(x, "max", mask=mask),
    "avg_pool": lambda x, mask: jp.avg_pool(x, (2,), mask=mask),
    "max_pool": lambda x, mask: jp.max_pool(x, (2,), mask=mask, return_indices=True)[0],
    "adaptive_avg_pool": lambda x, mask: jp.adaptive_avg_pool(x, (2,), mask=mask),
    "ragged_pool": lambda x, mask: jp.ragged_pool(x, [0, 2, 3], mask=mask, axis=1),
    "segment_pool": lambda x, mask: jp.segment_pool(x, [0, 1, 0], 2, "std", mask=mask, axis=1),
    "span_pool": lambda x, mask: jp.span_pool(x, [0], [3], mask=mask, axis=1),
    "segment_softmax": lambda x, mask: jp.segment_softmax(x, [0, 0, 0], 1, mask=mask, axis=1),
    "attention_pool": lambda x, mask: jp.attention_pool(x, jnp.ones(1), mask=mask),
    "gem_pool": lambda x, mask: jp.gem_pool(x, mask=mask),
    "blur_pool": lambda x, mask: jp.blur_pool(x, (3,), mask=mask),
    "pyramid_pool": lambda x, mask: jp.pyramid_pool(x, (1, 2), mask=mask),
    "stochastic_pool": lambda x, mask: jp.stochastic_pool(x, (2,), key=None, mask=mask),
    "sentence-transformers": lambda x, mask: interop.from_sentence_transformers(
        {"pooling_mode": "mean"}
    )(x, mask),
    "sharded_global_pool": lambda x, mask: _on_a_mesh(jp.sharded_global_pool)(x, mask=mask),
    "sharded_pool": lambda x, mask: _on_a_mesh(jp.sharded_pool)(
        x, jp.PoolSpec("mean", (1,)), mask=mask
    ),
}


@pytest.mark.parametrize("name", MASKED)
def test_a_traced_additive_mask_spoils_its_own_example(name):
    x, pool = jnp.float32([[[1], [3], [99]]] * 2), jax.jit(MASKED[name])
    found = pool(x, np.int32([[0, 0, -10000], [1, 1, 0]]))
    assert np.isnan(found[0]).all()
    assert_same(found[1], pool(x, np.ones((2, 3), bool).cumsum(1) < 3)[1])


def test_a_traced_additive_mask_gives_bytes_their_limit():
    pool = functools.partial(jp.quantized_avg_pool, window_shape=(3,), scale=1.0, zero_point=0)
    found = jax.jit(pool)(np.int8([[[1], [3], [99]]]), mask=np.int32([[0, 0, -10000]]))
    assert found.item() == -128


def test_a_traced_additive_mask_spoils_what_is_packed():
    values, _ = jax.jit(jp.pack)(jnp.ones((1, 3)), mask=np.int32([[0, 0, -10000]]))
    assert np.isnan(values).all()


@pytest.mark.parametrize("name", ["mask", "weights", "scores"])
def test_a_matrix_with_a_mask_of_two_axes_needs_its_axis(name):
    losses, ones = np.float32([[1, 2, 3], [4, 5, 6]]), np.ones((2, 3), int)
    for given in (ones, ones[:1]):
        with pytest.raises(ValueError, match=f"`{name}`.*`axis=-1`.*`axis=0`"):
            jp.sequence_pool(losses, **{name: given})
    assert_near(jp.sequence_pool(losses, axis=-1, **{name: ones}), [2, 5])
    assert_near(jp.sequence_pool(losses, axis=0, **{name: ones}), [2.5, 3.5, 4.5])
    assert_near(jp.sequence_pool(losses, **{name: ones[:, :1]}), [2.5, 3.5, 4.5])


def test_nan_cannot_fill_an_integer_result():
    x = np.int32([5, -2, 7])
    rolling = functools.partial(jp.window_pool, x, axes=0, min_count=2, empty=np.nan)
    with pytest.raises(ValueError, match=r"`empty` is NaN.*`dtype=float32`"):
        rolling("max", 2, 1, "CAUSAL")
    with pytest.raises(TypeError, match=r"`empty` is a traced float.*`dtype=float32`"):
        jax.jit(lambda empty: jp.ragged_pool(x, [0, 0, 3], "max", empty=empty))(np.nan)
    assert_same(rolling("max", 2, 1, "CAUSAL", dtype="float32"), [np.nan, 5, 7])
    options = {"empty": np.nan, "dtype": "float32"}
    assert_same(jp.min_pool(x, 1, axes=0, mask=x > 0, **options), [5, np.nan, 7])
    for mode, value in {"max": 7, "min": -2, "first": 5, "last": 7}.items():
        assert_same(jp.ragged_pool(x, [0, 0, 3], mode, **options), [np.nan, value])


def test_masked_arrays_are_refused():
    x, masked = jnp.ones(3), np.ma.masked_equal([0, 1, 2], 2)
    with pytest.raises(TypeError, match=r"`segment_ids`.*filled\(-1\)"):
        jp.segment_pool(x, masked, 3)
    with pytest.raises(TypeError, match=r"`rows`.*filled\(-1\)"):
        jp.ragged_pool(x, [0, 3], rows=masked)
    with pytest.raises(TypeError, match="`lengths` is a NumPy masked array"):
        jp.sequence_pool(jnp.ones((3, 2, 1)), lengths=masked)
    with pytest.raises(TypeError, match=r"`inputs`.*getmaskarray"):
        jp.max_pool(masked, 2, axes=0)


@pytest.mark.parametrize(
    "wide",
    [np.int64([1, 3 * 10**9]), np.int64([-(2**31) - 1, 0]), np.uint64([2**32, 0]), [1, 2**32]],
)
def test_integers_that_would_wrap_are_refused(wide):
    with pytest.raises(ValueError, match=r"`inputs` holds.*jax_enable_x64"):
        jp.max_pool(wide, 2, axes=0)
    with pytest.raises(ValueError, match="`weights` holds"):
        jp.global_pool(jnp.ones(2), axes=0, weights=wide)
    assert jp.max_pool(np.int64([-(2**31), 2**31 - 1]), 2, axes=0).item() == 2**31 - 1


@pytest.mark.parametrize(
    ("mode", "advice"),
    [("median", "repeat"), ("max", "mask=weights != 0"), ("lp", r"1 / p"), ("prod", "power")],
)
def test_the_advice_on_weights_suits_the_mode(mode, advice):
    with pytest.raises(ValueError, match=advice):
        jp.global_pool(jnp.ones(2), mode, axes=0, weights=jnp.ones(2))


@pytest.mark.parametrize("how", [None, "reference"])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("std", {"ddof": 2}),
        ("std", {"min_count": 3}),
        ("lp", {"min_count": 3}),
        ("prod", {"min_count": 3}),
        ("logsumexp", {"min_count": 3}),
    ],
)
def test_a_nan_in_a_group_with_too_few_elements_reaches_no_gradient(mode, options, how):
    def total(x):
        return sum(y.sum() for y in one_group(x, mode, implementation=how, **options))

    x = jnp.float32([[np.nan, np.inf], [2, 2]])
    assert_same(jax.jit(jax.grad(total))(x), np.zeros((2, 2)))


def test_a_nan_in_a_group_with_too_few_elements_reaches_no_weight():
    def total(weights):
        x = jnp.float32([[np.nan], [2]])
        return sum(y.sum() for y in one_group(x, "mean", weights=weights, min_count=3))

    assert_same(jax.jit(jax.grad(total))(jnp.ones(2)), np.zeros(2))


def test_ddof_empties_the_deviation_of_one_row_and_not_its_mean():
    def total(table):
        rows, offsets = np.array([0, 1, 2]), np.array([0, 1, 3])
        mean, var = jp.ragged_pool(table, offsets, ("mean", "var"), rows=rows, ddof=1)
        return mean.sum() + var.sum()

    # The variance of 1 and 5 is 8, with the slopes -4 and 4. Their mean adds a half to each.
    assert_near(jax.grad(total)(jnp.float32([[np.nan], [1], [5]])), [[1], [-3.5], [4.5]])


@pytest.mark.parametrize("how", [None, "reference"])
def test_eps_does_not_drown_the_derivative_of_a_small_variance_by_its_weights(how):
    x, eps = np.float32([[0], [0], [3 * 2.0**-20]]), 0.01
    squares = (x[:, 0] - 2.0**-20).astype(np.float64) ** 2
    wanted = (squares - squares.mean()) / 3 / (2 * np.sqrt(squares.mean() + eps))

    def each(weights):
        return [y.sum() for y in one_group(x, "std", weights=weights, eps=eps, implementation=how)]

    for found in jax.jit(jax.jacrev(each))(jnp.ones(3)):
        assert_near(found, wanted)


@pytest.mark.parametrize("how", [None, "reference"])
def test_huge_weights_in_one_window_spare_the_gradient_of_tiny_ones_in_another(how):
    weights = np.float32([3e38, 3e38, 1e19, 0, 0, 1e-30, 3e-30, 2e-30])
    x = np.float32([1, 2, 3, np.nan, 5, 6, 7, 8])

    def total(x, weights):
        return jp.window_pool(x, "mean", 3, 1, axes=0, weights=weights, implementation=how).sum()

    by_x, by_weights = jax.jit(jax.grad(total, (0, 1)))(x, weights)
    holds = np.float64([np.roll([1, 1, 1, 0, 0, 0, 0, 0], shift) for shift in range(6)])
    mass, x = holds @ weights, np.nan_to_num(x)
    means = holds @ (np.float64(weights) * x) / mass
    assert_near(by_x, weights * (1 / mass @ holds))
    assert_near(by_weights[5:], ((x - means[:, None]) * holds / mass[:, None]).sum(0)[5:])


@pytest.mark.parametrize(("mode", "first"), [("sum", 0), ("sum", 1), ("mean", 1)])
def test_weights_of_0_have_a_derivative_in_a_span_with_scores(mode, first):
    """The second span cuts the first in two pieces, and the later piece has no weight at all."""
    x, scores = np.float32([[1], [2], [4], [np.nan]]), np.float32([-200, -199, -198, 0])
    options = {"scores": scores, "mask": np.arange(4) < 3}

    def pooled(weights):
        return jp.span_pool(x, [0, 1], [4, 4], mode, weights=weights, **options)[0, 0]

    shares = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()
    wanted = shares * [1, 2, 4] if mode == "sum" else shares * [0, 1, 3] / shares[0]
    assert_near(jax.grad(pooled)(jnp.float32([first, 0, 0, 0])), [*wanted, 0], atol=1e-6)


@pytest.mark.parametrize("grouping", ["windows", "spans", "rows"])
def test_a_nan_in_a_short_group_spares_an_element_that_a_full_one_shares(grouping):
    """The groups are [nan, 1] and [1, 2, 6], whose variance has the slopes 2 * (x - 3) / 3."""
    pool = {
        "windows": lambda x, **more: jp.window_pool(x, "var", 3, 2, [(1, 0)], axes=0, **more),
        "spans": lambda x, **more: jp.span_pool(x, [0, 1], [2, 4], "var", **more),
        "rows": lambda x, **more: jp.ragged_pool(x, [0, 2, 5], "var", rows=[0, 1, 1, 2, 3], **more),
    }[grouping]
    found = jax.grad(lambda x: pool(x, min_count=3).sum())(jnp.float32([[np.nan], [1], [2], [6]]))
    assert_near(found[:, 0], [0, -4 / 3, -2 / 3, 2])
