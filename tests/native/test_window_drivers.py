"""The direct, ring and flat drivers against NumPy, on both sides of each of their thresholds."""

import functools
import math
import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import matrix_oracle
from support.conformance import FUNCTIONS, assert_close, assert_same, random_values
from support.versions import enable_x64

import jaxpool


class Geometry(typing.NamedTuple):
    shape: tuple[int, ...]  # a batch, the pooled axes, and channels
    window: tuple[int, ...]
    stride: int = 1
    padding: tuple[int, int] = (0, 0)

    def taps(self, array, fill):
        """The elements of each window, along a new last axis in row-major order."""
        rank = len(self.window)
        padded = np.pad(array, [(0, 0), *[self.padding] * rank, (0, 0)], constant_values=fill)
        views = sliding_window_view(padded, self.window, range(1, rank + 1))
        views = views[:, *[slice(None, None, self.stride)] * rank]
        return views.reshape(*views.shape[: rank + 2], -1)

    def pool(self, mode, **options):
        return functools.partial(
            FUNCTIONS[mode],
            window_shape=self.window,
            strides=self.stride,
            padding=[self.padding] * len(self.window),
            implementation="native",
            **options,
        )

    @property
    def numbers(self):
        """Each tap's place in the flattened input, or -1 for padding."""
        return self.taps(np.arange(math.prod(self.shape)).reshape(self.shape), -1)


# What CI runs by default. Channels that are no multiple of a vector make the last one overlap.
USUAL = {
    "tiles with a remainder": Geometry((2, 7, 9, 19), (2, 2), 2),
    "k3 s2": Geometry((2, 9, 12, 24), (3, 3), 2, (1, 1)),
    "bands and a row left over": Geometry((2, 7, 6, 17), (3, 3), 1, (1, 1)),
    "a compiled side of the ring": Geometry((2, 12, 23, 20), (5, 5), 1, (2, 2)),
    "any side of the ring": Geometry((1, 20, 41, 35), (9, 8), 1, (4, 3)),
    "a ring of planes": Geometry((1, 16, 6, 10, 16), (8, 3, 3), 1, (1, 1)),
    "flat planes": Geometry((700, 7, 7, 1), (3, 3), 1, (1, 1)),
    "halved planes": Geometry((200, 13, 19, 1), (3, 3), 2, (1, 1)),
}
AT_THRESHOLDS = {
    "7 channels": Geometry((2, 6, 6, 7), (2, 2), 2),
    "8 channels": Geometry((2, 6, 6, 8), (2, 2), 2),
    "15 channels, flat": Geometry((2, 5, 6, 15), (3, 3), 1, (1, 1)),
    "16 channels, not flat": Geometry((2, 5, 6, 16), (3, 3), 1, (1, 1)),
    "a flat column": Geometry((9, 9, 1, 3), (3, 3), 1, (1, 1)),
    "less than a flat vector": Geometry((1, 7, 9, 1), (3, 3), 1, (1, 1)),
    "the largest flat plane": Geometry((1, 512, 512, 1), (3, 3), 1, (1, 1)),
    "too large a plane": Geometry((1, 513, 512, 1), (3, 3), 1, (1, 1)),
    "too narrow to halve": Geometry((3, 10, 14, 1), (3, 3), 2, (1, 1)),
    "the narrowest halved row": Geometry((3, 12, 16, 1), (3, 3), 2, (1, 1)),
    "halved, padded at the end": Geometry((3, 8, 32, 1), (3, 3), 2, (0, 1)),
    "halved, with no padding": Geometry((3, 8, 33, 1), (3, 3), 2),
    "halved tiles with a remainder": Geometry((150, 9, 35, 1), (2, 2), 2),
    "halved tiles with padding": Geometry((3, 6, 14, 1), (2, 2), 2, (1, 1)),
    "halved, with too much padding": Geometry((3, 8, 20, 1), (3, 3), 2, (2, 2)),
    "the longest halved row": Geometry((20, 4096, 1), (3,), 2, (1, 1)),
    "too long a row to halve": Geometry((2, 4097, 1), (3,), 2, (1, 1)),
    "a side of 4, direct": Geometry((2, 30, 16), (4,), 1, (1, 2)),
    "a side of 5, in the ring": Geometry((2, 33, 16), (5,), 1, (2, 2)),
    "tiles of 8": Geometry((1, 4, 6, 5, 16), (2, 2, 2), 2),
    "tiles of 16": Geometry((1, 9, 8, 16), (4, 4), 4, (1, 2)),
    "tiles of 27": Geometry((1, 6, 7, 8, 16), (3, 3, 3), 3, (1, 1)),
    "27 taps": Geometry((1, 6, 7, 8, 16), (3, 3, 3), 2, (1, 1)),
    "28 taps": Geometry((1, 9, 16, 16), (4, 7), 2),
    "6 taps, not compiled": Geometry((1, 9, 9, 16), (2, 3), 2, (0, 1)),
    "windows of padding alone": Geometry((1, 5, 5, 16), (3, 3), 2, (4, 4)),
    "a padded row in several spans": Geometry((1, 4, 300, 40), (3, 3), 2, (1, 1)),
    "a pixel in pieces": Geometry((1, 4, 5, 4133), (3, 3), 2, (1, 1)),
    "the longest compiled side": Geometry((1, 15, 22, 16), (7, 7), 1, (6, 0)),
    "the longest side": Geometry((1, 200, 16), (64,), 1, (31, 32)),
    "too long a side": Geometry((1, 200, 16), (65,), 1, (32, 32)),
    "winners of two bytes": Geometry((1, 20, 21, 16), (17, 17), 1, (8, 8)),
    "a ring in tiles": Geometry((1, 40, 48, 137), (5, 5), 1, (2, 2)),
    "a ring in tiles of channels": Geometry((1, 11, 12, 531), (5, 5), 1, (2, 2)),
    "a side of 3 in the ring": Geometry((2, 10, 16, 16), (3, 5), 1, (1, 1)),
    "3 axes, too short for the ring": Geometry((1, 6, 7, 8, 16), (5, 2, 3), 1, (1, 1)),
    "3 axes, in the ring for values": Geometry((1, 8, 7, 8, 16), (6, 2, 3), 1, (1, 1)),
    "a ring of planes in tiles": Geometry((1, 9, 26, 27, 70), (8, 3, 2), 1, (1, 0)),
    "padded to 8 times its size": Geometry((2, 40, 3), (200,), 1, (140, 140)),
    "mostly padding": Geometry((2, 40, 3), (200,), 1, (141, 140)),
    "mostly padding, with a stride": Geometry((3, 70, 19), (500,), 3, (520, 610)),
    "a short window in much padding": Geometry((2, 90, 1), (40,), 1, (400, 400)),
    "mostly padding on two axes": Geometry((1, 40, 45, 1), (150, 140), 12, (160, 170)),
}
MASKS = [None, "pixels", "elements"]


def mask_for(rng, shape, kind):
    """A third of each example is random, a third is masked, and a third is present."""
    if kind is None:
        return None
    mask = rng.random((*shape[:-1], 1 if kind == "pixels" else shape[-1])) < 0.6
    flat = mask.reshape(shape[0], -1)
    third = flat.shape[1] // 3
    flat[:, third:] = np.arange(flat.shape[1] - third) >= third
    return mask


def expected_extremes(geometry, mode, x, mask, cotangent):
    """The values, the indices and the gradient."""
    sign = 1 if mode == "max" else -1
    present = geometry.taps(np.broadcast_to(True if mask is None else mask, x.shape), False)
    taps = np.where(present, sign * geometry.taps(np.float64(x), 0), -np.inf)
    best = taps.max(-1)
    first = (present & ((taps == best[..., None]) | np.isnan(taps))).argmax(-1)
    winners = np.take_along_axis(geometry.numbers, first[..., None], -1)[..., 0]
    has_winner, channels = present.any(-1), x.shape[-1]
    values = sign * best
    if x.dtype.kind in "iu":
        values = values.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    indices = np.where(has_winner, winners // channels % math.prod(x.shape[1:-1]), -1)
    routed = np.bincount(winners[has_winner], np.float64(cotangent[has_winner]), x.size)
    return values, indices, routed.reshape(x.shape).astype(x.dtype)


def cotangent_for(rng, geometry, dtype):
    return rng.integers(1, 4, geometry.numbers.shape[:-1]).astype(dtype)


def check_extremes(geometry, mode, dtype="float32", mask=None):
    rng, is_float = np.random.default_rng(0), "int" not in dtype

    @jax.jit
    def run(x, mask, cotangent):
        pool = geometry.pool(mode, mask=mask)
        gradient = jax.vjp(pool, x)[1](cotangent) if is_float else ()
        return pool(x), *pool(x, return_indices=True), *gradient

    for x in inputs(rng, geometry.shape, dtype):
        operands = x, mask_for(rng, x.shape, mask), cotangent_for(rng, geometry, x.dtype)
        values, *others = expected_extremes(geometry, mode, *operands)
        for found, expected in zip(run(*operands), [values, values, *others], strict=False):
            assert_same(found, expected)


def check_totals(geometry, mode, dtype="float32", /, **options):
    rng, is_float = np.random.default_rng(0), "int" not in dtype
    numbers, pool = geometry.numbers, geometry.pool(mode, **options)
    inside = numbers >= 0
    counts = numbers.shape[-1] if options.get("count_include_pad", True) else inside.sum(-1).clip(1)
    divisors = options.get("divisor", counts) if mode == "mean" else 1
    cotangent = cotangent_for(rng, geometry, jnp.dtype(dtype))
    shares = np.broadcast_to((np.float64(cotangent) / divisors)[..., None], numbers.shape)
    gradient = np.bincount(numbers[inside], shares[inside], math.prod(geometry.shape))

    @jax.jit
    def run(x, cotangent):
        return pool(x), jax.vjp(pool, x)[1](cotangent)[0] if is_float else None

    for x in inputs(rng, geometry.shape, dtype):
        with np.errstate(invalid="ignore"):
            values = geometry.taps(np.float64(x), 0).sum(-1) / divisors
        if options.get("dtype") == "same":
            values = values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        found, found_gradient = run(x, cotangent)
        assert_close(found, values if is_float else np.round(values))
        if is_float:
            assert_close(found_gradient, gradient.reshape(x.shape))


def inputs(rng, shape, dtype):
    """Ties alone; a lone NaN; and floods of -inf and of inf, with which padding would tie."""
    x = random_values(rng, shape, dtype)
    yield x
    if x.dtype.kind not in "iu":
        yield np.where(np.arange(x.size).reshape(shape) == rng.integers(x.size), np.nan, x).astype(
            x.dtype
        )
        for flood in (-np.inf, np.inf):
            yield np.where(rng.random(shape) < 0.97, flood, x).astype(x.dtype)
        yield random_values(rng, shape, dtype, special=True)


@pytest.mark.parametrize("name", USUAL)
def test_usual_windows(native, name):
    check_extremes(USUAL[name], "max")
    check_extremes(USUAL[name], "max", mask="pixels")
    check_totals(USUAL[name], "mean", count_include_pad=False)


@pytest.mark.parametrize("padding", [0, 1])
def test_a_band_notices_a_lone_nan_anywhere(native, padding):
    """A band searches only some of its taps for NaN, and with no padding the edges are the rest."""
    geometry = Geometry((1, 5, 6, 17), (3, 3), 1, (padding, padding))
    pool = jax.jit(geometry.pool("max"))
    for place in np.ndindex(geometry.shape):
        x = np.zeros(geometry.shape, np.float32)
        x[place] = np.nan
        np.testing.assert_array_equal(pool(x), geometry.taps(x, 0).max(-1))


@pytest.mark.extended
@pytest.mark.parametrize("name", AT_THRESHOLDS)
def test_either_side_of_a_threshold(native, name):
    for mask in MASKS:
        check_extremes(AT_THRESHOLDS[name], "max", mask=mask)
    for counts_padding in (False, True):
        check_totals(AT_THRESHOLDS[name], "mean", count_include_pad=counts_padding)


@pytest.mark.extended
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16", "int8", "uint8"])
def test_every_type_on_every_instruction_set(instruction_set, dtype):
    means = [{"count_include_pad": False}, {"divisor": 4}, {}]
    with enable_x64(dtype == "float64"):
        # The options take turns, starting at another one for each type.
        for turn, geometry in enumerate(USUAL.values(), len(dtype)):
            check_extremes(geometry, ["max", "min"][turn % 2], dtype, MASKS[turn % 3])
            if turn % 4 == 0:
                check_totals(geometry, "sum", dtype)
            else:
                own = {"dtype": "same"} if "int" in dtype else {}
                check_totals(geometry, "mean", dtype, **own, **means[turn % 3])


@pytest.mark.extended
@pytest.mark.parametrize("geometry", [(2, 2, 0), (3, 2, 1), (3, 1, 1)], ids=str)
def test_a_gradient_large_enough_to_bypass_the_cache(native, geometry):
    side, stride, padding = geometry
    large = Geometry((1, 129, 128, 128), (side, side), stride, (padding, padding))
    rng = np.random.default_rng(0)
    x, cotangent = random_values(rng, large.shape), cotangent_for(rng, large, np.float32)
    (gradient,) = jax.vjp(large.pool("max"), x)[1](cotangent)
    assert_same(gradient, expected_extremes(large, "max", x, None, cotangent)[2])


@pytest.mark.parametrize("high", [0, 999_999], ids=["causal", "both sides"])
@pytest.mark.parametrize("mode", ["mean", "max"])
def test_a_window_far_longer_than_the_axis(native, mode, high):
    """Tap by tap, these windows would take up to 10^11 additions."""
    size, window = 100_000, 1_000_000
    x = np.float32(np.random.default_rng(0).permutation(size))
    pool = functools.partial(
        jaxpool.window_pool,
        mode=mode,
        window_shape=window,
        strides=1,
        padding=[(window - 1, high)],
        axes=0,
        implementation="native",
    )
    found, pull_back = jax.vjp(pool, x)
    ends = np.arange(len(found)) + 1
    starts, ends = (ends - window).clip(0), ends.clip(max=size)
    if mode == "max":
        from_start = np.maximum.accumulate(x)[ends - 1]
        expected = np.where(starts == 0, from_start, np.maximum.accumulate(x[::-1])[::-1][starts])
        gradient = np.bincount(np.argsort(x)[np.int64(expected)], minlength=size)
    else:
        shares = 1 / (ends - starts)
        totals = np.cumsum(np.float64([0, *x]))
        expected = (totals[ends] - totals[starts]) * shares
        steps = np.bincount(starts, shares, size + 1) - np.bincount(ends, shares, size + 1)
        gradient = np.cumsum(steps)[:-1]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    np.testing.assert_allclose(pull_back(jnp.ones_like(found))[0], gradient, rtol=1e-5)


@pytest.mark.extended
@pytest.mark.parametrize("mode", ["sum", "var", "max"])
def test_dilated_windows_that_are_mostly_padding(native, mode):
    rng = np.random.default_rng(0)
    x = np.float32(rng.permutation(2 * 100 * 5).reshape(2, 100, 5) / 1000)
    geometry = {"window_shape": (300,), "strides": 2, "dilation": 3, "padding": [(890, 850)]}
    pool = functools.partial(jaxpool.window_pool, mode=mode, implementation="native", **geometry)
    found, pull_back = jax.vjp(pool, x)
    cotangent = np.float32(rng.random(found.shape))
    matrices = {1: matrix_oracle.windows(100, 300, 2, 3, (890, 850))}
    values, gradient = matrix_oracle.pool(mode, x, matrices, 1, cotangent)
    assert_close(found, values)
    assert_close(pull_back(cotangent)[0], gradient)


@pytest.mark.parametrize("window", [(1_000_000,), (1000, 1000), (2, 500_000)], ids=str)
def test_a_million_cotangents_on_one_winner_keep_their_digits(native, window):
    x = np.zeros((1, *(2 * side - 1 for side in window), 1), np.float32)
    middle = (0, *(side - 1 for side in window), 0)
    x[middle] = 1
    y, pull_back = jax.vjp(Geometry(x.shape, window).pool("max"), x)
    (gradient,) = pull_back(jnp.full_like(y, 0.1))
    np.testing.assert_allclose(gradient[middle], 100_000, rtol=1e-6)


@pytest.mark.parametrize("name", ["k3 s2", "any side of the ring"])
def test_a_mask_of_pixels_makes_no_copy_of_the_input(native, name):
    geometry = USUAL[name]
    x, mask = np.zeros(geometry.shape, np.float32), np.ones((*geometry.shape[:-1], 1), bool)
    program = jax.jit(lambda x, mask: geometry.pool("max", mask=mask)(x)).lower(x, mask).compile()
    assert program.memory_analysis().temp_size_in_bytes < x.nbytes / 4


@pytest.mark.parametrize("features", [3, 8, 20, 32, 33, 64, 70, 200])
def test_bags_of_any_width(native, features):
    """A bag may be empty, or longer than a chunk, a carry, or the distance of the prefetch."""
    rng = np.random.default_rng(features)
    table = np.float32(rng.integers(-9, 9, (50, features)))
    offsets = np.cumsum([0, 1, 0, 16, 17, 1100, 3], dtype=np.int32)
    rows = rng.integers(-1, len(table), offsets[-1], dtype=np.int32)
    looked_up = np.where(rows[:, None] < 0, 0, table[rows])
    found = jaxpool.ragged_pool(table, offsets, "sum", rows=rows, implementation="native")
    assert_same(found, [bag.sum(0) for bag in np.split(looked_up, offsets[1:-1])])
