"""Long sums and signed zeros in the native kernels, on every instruction set."""

import functools

import jax
import numpy as np
import pytest
from scipy import ndimage, special
from support.conformance import assert_same

import jaxpool

pytestmark = pytest.mark.usefixtures("instruction_set")


def assert_accurate(found, expected):
    np.testing.assert_allclose(np.asarray(found, np.float64), expected, rtol=1e-5)


def values(kind, shape):
    if kind == "noise":
        return 1000 + np.random.default_rng(0).standard_normal(shape, np.float32)
    return np.full(shape, kind, np.float32)


@pytest.mark.parametrize(
    ("kind", "rows", "features"),
    [("noise", 10**7, 1), (1, 2**25, 1), (0.1, 10**6, 16)],
)
def test_a_long_group(kind, rows, features):
    x, offsets = values(kind, (rows + 3, features)), np.int32([0, 3, rows + 3])
    sums = np.stack([x[:3].sum(0, np.float64), x[3:].sum(0, np.float64)])
    pool = functools.partial(jaxpool.ragged_pool, offsets=offsets, implementation="native")
    assert_accurate(pool(x, mode="sum"), sums)
    means, pull_back = jax.vjp(functools.partial(pool, mode="mean"), x)
    assert_accurate(means, sums / [[3], [rows]])
    gradient = np.asarray(pull_back(np.ones_like(means))[0])[3:]
    assert_accurate([gradient.min(), gradient.max()], 1 / rows)


def test_a_long_group_of_scattered_rows():
    x, ids = values("noise", (10**7, 1)), np.arange(10**7, dtype=np.int32) % 2
    means = jaxpool.segment_pool(x, ids, 2, "mean", implementation="native")
    assert_accurate(means, [x[0::2].mean(0, np.float64), x[1::2].mean(0, np.float64)])


@pytest.mark.parametrize("period", [16, 17, 32, 16 * 89])
def test_scattered_ids_that_repeat(period):
    """Only a sample of the rows is counted, and no period may hide a group from it."""
    ids = np.arange(4 * 10**6, dtype=np.int32) % period
    x = values(0.1, (len(ids), 1))
    means = jaxpool.segment_pool(x, ids, period, "mean", implementation="native")
    assert_accurate(means, np.float32(0.1))


@pytest.mark.parametrize("features", [1, 3, 8, 19])
@pytest.mark.parametrize("mode", ["max", "min"])
def test_narrow_rows_that_are_read_many_at_a_time(mode, features):
    """The groups begin and end at all places among those, and are full of ties."""
    offsets = np.cumsum([3, *range(33, 70), 700], dtype=np.int32)
    x = np.float32(np.random.default_rng(0).integers(1, 30, (offsets[-1], features)))
    x[offsets[5:8] - 1], x[offsets[9] + 20 :: 400] = 99 if mode == "max" else 0.5, np.nan
    found = jaxpool.ragged_pool(x, offsets, mode, return_indices=True, implementation="native")
    groups = np.split(x, offsets)[1:-1]
    assert_same(found[0], [getattr(own, mode)(0) for own in groups])
    assert_same(found[1] - offsets[:-1, None], [getattr(own, f"arg{mode}")(0) for own in groups])


@pytest.mark.parametrize("rows", [17, 256, 257, 272, 4096, 4097, 65537])
@pytest.mark.parametrize("features", [1, 19])
def test_every_row_counts_once_however_the_tree_of_sums_ends(rows, features):
    x = np.random.default_rng(0).integers(1, 100, (rows, features))
    pool = functools.partial(
        jaxpool.ragged_pool, np.float32(x), np.int32([0, rows]), implementation="native"
    )
    assert_same(pool("sum"), x.sum(0, keepdims=True))
    assert_same(pool("max", return_indices=True)[1], x.argmax(0, keepdims=True))


@pytest.mark.parametrize(
    ("kind", "window"), [("noise", (10, 10**6)), (0.1, (4000, 5000)), (1, (512, 256, 256))]
)
def test_a_large_window(kind, window):
    x = values(kind, (1, *window, 1))
    total = jaxpool.sum_pool(x, window, implementation="native")
    assert_accurate(total.ravel(), [x.sum(dtype=np.float64)])
    mean = jaxpool.avg_pool(x, window, implementation="native")
    assert_accurate(mean.ravel(), [x.mean(dtype=np.float64)])


@pytest.mark.parametrize("pool", [jaxpool.sum_pool, jaxpool.max_pool])
@pytest.mark.parametrize(("windows", "channels"), [(10**6, 1), (10**5, 16)])
def test_the_gradient_of_an_element_in_very_many_windows(pool, windows, channels):
    pool = functools.partial(pool, window_shape=(windows,), strides=1, implementation="native")
    pool = functools.partial(pool, padding=[(windows - 1, windows - 1)])
    y, pull_back = jax.vjp(pool, values(1, (1, 1, channels)))
    assert y.shape == (1, windows, channels)
    assert_accurate(pull_back(values(0.1, y.shape))[0], windows * np.float64(np.float32(0.1)))


@pytest.mark.parametrize("mode", ["max", "min"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("channels", [2, 64])
def test_along_one_axis_the_first_zero_gives_its_sign(mode, dtype, channels):
    negative = np.random.default_rng(0).random((300, channels)) < 0.5
    negative[0, :2] = True, False
    x = np.where(negative, -0.0, 0.0).astype(jax.numpy.dtype(dtype))
    windows = jaxpool.PoolSpec(mode, (3,), 3, implementation="native")(x[None])[0]
    assert_same(np.signbit(np.float32(windows)), negative[::3])
    groups = jaxpool.ragged_pool(x, np.int32([0, 2, 300]), mode, implementation="native")
    assert_same(np.signbit(np.float32(groups)), negative[[0, 2]])


@pytest.mark.parametrize("shape", [(1, 200_000, 1), (2, 30_000, 24)])
def test_a_rolling_window_of_ten_thousand(shape):
    x, window = values("noise", shape), 10_000
    x[:, 15_000] = 1e30
    pool = functools.partial(jaxpool.window_pool, window_shape=(window,), implementation="native")
    at = np.r_[0:3, 5_000:5_003, 15_000:15_003, shape[1] - window]
    some = np.stack([np.float64(x[:, o : o + window]) for o in at], 1)
    assert_accurate(pool(x, "mean")[:, at], some.mean(2))
    assert_accurate(pool(x, "std")[:, at], some.std(2))
    peaks, pull_back = jax.vjp(lambda x: pool(x, "max"), x)
    assert_same(peaks, ndimage.maximum_filter1d(x, window, 1)[:, window // 2 : 1 - window // 2])
    assert_same(pool(x, "max", return_indices=True)[1][:, at], at[:, None] + some.argmax(2))
    tenths = np.full(peaks.shape, 0.1, np.float32)
    assert_accurate(pull_back(tenths)[0][:, 15_000], 0.1 * window)
    covering = np.convolve(np.ones(peaks.shape[1]), np.ones(window))[:, None]
    assert_accurate(
        jax.vjp(lambda x: pool(x, "sum"), x)[1](tenths)[0], np.broadcast_to(0.1 * covering, shape)
    )


@pytest.mark.parametrize("shape", [(1, 301, 1000, 1), (2, 70, 30, 65), (300, 7, 7, 1)])
def test_whole_axes_in_pieces(shape):
    x = np.round(values("noise", shape))
    pool = functools.partial(jaxpool.global_pool, x, implementation="native")
    assert_accurate(pool("mean"), x.mean((1, 2), np.float64))
    assert_same(pool("max"), x.max((1, 2)))
    assert_same(pool("min", return_indices=True)[1], x.reshape(len(x), -1, shape[-1]).argmin(1))


def test_two_long_axes_that_threads_share():
    x = values("noise", (2, 150, 170, 20))
    found = jaxpool.max_pool(x, (45, 61), 1, "SAME", implementation="native")
    assert_same(found, ndimage.maximum_filter(x, (1, 45, 61, 1), mode="nearest"))


@pytest.mark.parametrize("heads", [1, 3, 70])
@pytest.mark.parametrize(("low", "apart"), [(-40, 1000), (-20, 0)], ids=["shifted", "moderate"])
def test_a_softmax_over_the_whole_range(heads, low, apart):
    rng = np.random.default_rng(0)
    ids = rng.integers(-1, 40, (2, 5000), np.int32)
    x = np.float32(rng.uniform(low, 40, (2, 5000, heads)) + apart * ids[..., None])
    x[ids < 0], x[ids == 3], x[:, ::7] = np.nan if apart else 0, -np.inf, -np.inf
    expected = np.zeros(x.shape)
    for example, group in np.ndindex(2, 40):
        own = example, ids[example] == group
        expected[own] = 0 if group == 3 else special.softmax(np.float64(x[own]), 0)
    found = jaxpool.segment_softmax(x, ids, 40, implementation="native")
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-37)
    x[ids == 5] = np.nan
    beside_nan = np.asarray(jaxpool.segment_softmax(x, ids, 40, implementation="native"))
    assert np.isnan(beside_nan[ids == 5]).all()
    assert_same(beside_nan[ids != 5], np.asarray(found)[ids != 5])


@pytest.mark.parametrize("window", [(3, 3, 3), (5, 4, 3), (40, 33, 31)])
def test_a_gradient_finds_its_winner_along_all_three_axes(window):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, 41, 35, 33, 16), np.float32)
    pool = functools.partial(
        jaxpool.max_pool, window_shape=window, padding="SAME", implementation="native"
    )
    peaks, indices = pool(x, return_indices=True)
    assert_same(
        peaks,
        np.take_along_axis(x.reshape(-1, 16), np.reshape(indices, (-1, 16)), 0).reshape(x.shape),
    )
    expected = np.zeros((x.size // 16, 16))
    np.add.at(expected, (np.reshape(indices, (-1, 16)), np.arange(16)), 1)
    assert_same(jax.vjp(pool, x)[1](np.ones_like(x))[0], expected.reshape(x.shape))
