"""Arrays large enough to be cut into tiles in every direction, which small ones never are."""

import functools
import math
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import matrix_oracle
from support.conformance import TOLERANCE, pick

import jaxpool

EXAMPLES = int(os.environ.get("JAXPOOL_EXAMPLES", 12))
CHANNELS = [1, 1, 2, 3, 5, 8, 9, 12, 16, 17, 24, 32, 33, 64, 100, 130, 700]
DTYPES = ["float32"] * 4 + ["bfloat16", "float16"]


def check(rng, pool, mode, shape, matrices, weights=1, dtype="float32"):
    # The values are distinct, so a max has one winner. Narrow floats have too few for that.
    x = (rng.permutation(math.prod(shape)) / 2 ** math.prod(shape).bit_length()).reshape(shape)
    x = (x - 0.125).astype(jnp.dtype(dtype))
    cotangent = rng.random(jax.eval_shape(pool, x).shape).astype(x.dtype)

    @jax.jit
    def run(x, cotangent):
        y, pull_back = jax.vjp(pool, x)
        return pool(x), y, *pull_back(cotangent)

    values, gradient = matrix_oracle.pool(mode, x, matrices, weights, cotangent)
    expected = [values, values] + [gradient] * (mode != "max" or dtype == "float32")
    for found, right in zip(run(x, cotangent), expected, strict=False):
        floor = max(1e-5 * np.abs(right).max(), float(jnp.finfo(dtype).smallest_subnormal))
        right = np.where(right > float(jnp.finfo(dtype).max), np.inf, right)
        np.testing.assert_allclose(np.float64(found), right, TOLERANCE[dtype], floor)


def log_uniform(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))


def image_shape(rng):
    """Of 10^5 to 2 * 10^6 elements, whose axes may differ much in length."""
    channels, rank = pick(rng, CHANNELS), pick(rng, [1, 1, 2, 2, 3])
    pixels = log_uniform(rng, 1e5, 2e6) / channels
    batch = pick(rng, [1, 1, 3, log_uniform(rng, 1, pixels / 4)])
    return batch, *np.ceil((pixels / batch) ** rng.dirichlet([2] * rank)).astype(int), channels


def windows(rng, mode):
    shape, geometry = tuple(map(int, image_shape(rng))), []
    for size in shape[1:-1]:
        window = pick(rng, [2, 3, 5, log_uniform(rng, 1, size), size // 7 + 1, size])
        window = min(window, size, 1_000_000)
        stride = pick(rng, [1, 1, 2, window, window, window // 2 + 1, window + 2])
        dilation = pick(rng, [1] * 5 + [log_uniform(rng, 1, size // window)])
        padding = pick(rng, [(0, 0), (0, 0), (window // 2, window // 2), (window - 1, 0)])
        # The oracle's work is bounded by the stride.
        stride = max(stride, math.ceil(window * math.prod(shape) / 3e7), window * size // 5_000_000)
        geometry.append((window, stride, dilation, padding))
    names = "window_shape", "strides", "dilation", "padding"
    options = dict(zip(names, zip(*geometry, strict=True), strict=True))
    matrices = {n: matrix_oracle.windows(shape[n], *one) for n, one in enumerate(geometry, 1)}
    weights = 1
    if rng.random() < 0.3:
        weights = np.float32(rng.random((*shape[:-1], pick(rng, [1, shape[-1]]))))
        is_mask = mode == "max" or rng.random() < 0.5
        weights = options["mask" if is_mask else "weights"] = weights < 0.7 if is_mask else weights
    pool = functools.partial(jaxpool.window_pool, mode=mode, empty=0, **options)
    return pool, shape, matrices, weights


def bins(rng, mode):
    shape = tuple(map(int, image_shape(rng)))
    counts = [pick(rng, [1, 7, log_uniform(rng, 1, size)]) for size in shape[1:-1]]
    matrices = {n: matrix_oracle.bins(shape[n], count) for n, count in enumerate(counts, 1)}
    pool = jaxpool.adaptive_max_pool if mode == "max" else jaxpool.adaptive_avg_pool
    return functools.partial(pool, output_shape=counts), shape, matrices, 1


def rows(rng, mode):
    features = pick(rng, CHANNELS)
    length = log_uniform(rng, 1e5, 2e6) // features
    count, size, weights = log_uniform(rng, 1, length), length, np.ones(length, np.float32)
    ids = np.int32(count * rng.random(length) ** pick(rng, [1, 1, 8]))
    options, read = {"mode": mode, "empty": 0}, np.arange(length)
    if rng.random() < 0.3:
        size = log_uniform(rng, 100, length)
        read = options["rows"] = rng.integers(size, size=length, dtype=np.int32)
    if mode != "max" and rng.random() < 0.3:
        weights = options["weights"] = np.float32(0.5 + rng.random(length))
    if rng.random() < 0.5:
        pool = functools.partial(jaxpool.segment_pool, segment_ids=ids, num_segments=count)
    else:
        ids.sort()
        offsets = np.int32(np.searchsorted(ids, np.arange(count + 1)))
        pool = functools.partial(jaxpool.ragged_pool, offsets=offsets)
    matrices = {0: matrix_oracle.links(ids, count, read, size, weights)}
    return functools.partial(pool, **options), (size, features), matrices, 1


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_random_problems(instruction_set, seed):
    rng = np.random.default_rng([seed, len(instruction_set)])
    grouping = pick(rng, [windows, windows, windows, bins, rows, rows])
    mode = pick(rng, ["max", "mean"] + ["max", "sum", "var"] * (grouping is not bins))
    pool, *problem = grouping(rng, mode)
    pool = functools.partial(pool, implementation="native")
    check(rng, pool, mode, *problem, dtype=pick(rng, DTYPES))


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize("vectors", [1.5, 14.25])
def test_long_windows_of_a_few_vectors_of_channels(instruction_set, vectors, mode):
    channels = int(vectors * {"baseline": 4, "avx2": 8, "avx512": 16}[instruction_set])
    window = 200_000 // channels
    pool = functools.partial(
        jaxpool.window_pool,
        mode=mode,
        window_shape=(window,),
        strides=window,
        implementation="native",
    )
    matrices = {1: matrix_oracle.windows(2 * window, window, window, 1, (0, 0))}
    check(np.random.default_rng(0), pool, mode, (1, 2 * window, channels), matrices)
