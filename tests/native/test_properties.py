"""Every implementation, and every instruction set that this CPU runs, against the oracles."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import filter_oracle, oracle, sequence_oracle
from support.conformance import PORTABLE, assert_close, assert_same, check, pick, random_values
from support.versions import enable_x64

import jaxpool
from jaxpool._kernels.native import library
from jaxpool.check.oracles.windows import adaptive_bins

EXAMPLES = int(os.environ.get("JAXPOOL_EXAMPLES", 12))
FLOATS = ["float32", "float32", "float64", "bfloat16", "float16"]
CHANNELS = st.sampled_from([1, 2, 3, 7, 8, 16, 17, 33, 64, 130])
RANDOM = st.integers(0, 2**32).map(np.random.default_rng)


@pytest.fixture(params=[None, *PORTABLE, *library.INSTRUCTION_SETS], ids=lambda b: b or "default")
def backend(request):
    if request.param in (None, *PORTABLE):
        return request.param
    request.getfixturevalue("load_kernels")(request.param)
    return "native"


@st.composite
def axes(draw, longest):
    """One axis's size, window, stride, dilation and padding."""
    window = draw(st.sampled_from([1, 2, 2, 3, 3, 4, 5, min(longest, 19)]))
    stride, dilation = draw(st.integers(1, 4)), draw(st.sampled_from([1, 1, 1, 2, 3]))
    low, high = (draw(st.sampled_from([0, 0, 1, 1, 2, 5, -1])) for _ in range(2))
    needed = (window - 1) * dilation + 1 - low - high
    least = max(needed, 0 if min(low, high) >= 0 else 1 - min(low, 0) - min(high, 0))
    return least + draw(st.integers(0, longest)), window, stride, dilation, (low, high)


@st.composite
def window_problems(draw):
    rng, rank = draw(RANDOM), draw(st.integers(1, 3))
    mode = draw(st.sampled_from(["max", "min", "mean", "sum"]))
    dtype = draw(st.sampled_from([*FLOATS, "int8", "uint8", "bool"]))
    sizes, *columns = zip(*(draw(axes([300, 20, 4][rank - 1])) for _ in range(rank)), strict=True)
    options = dict(zip(("window_shape", "strides", "dilation", "padding"), columns, strict=True))
    options["ceil_mode"] = draw(st.sampled_from([False, True, "keep"]))
    shape = (draw(st.sampled_from([1, 2, 9, 0])), *sizes, draw(CHANNELS))
    if shape[-1] < 8 and draw(st.booleans()):
        shape = (130, *shape[1:])  # enough samples to fill the lanes with
    if mode == "mean":
        options["count_include_pad"] = draw(st.booleans())
    if draw(st.integers(0, 3)) == 3:
        options["mask"] = rng.random((1, *shape[1:])) < 0.6
    return mode, random_values(rng, shape, dtype, special=draw(st.booleans())), options


@settings(max_examples=EXAMPLES)
@given(problem=window_problems())
def test_windows(backend, problem):
    mode, x, options = problem
    with enable_x64(x.dtype == np.float64):
        check(mode, x, backend, **options)


@st.composite
def long_axes(draw, longest):
    window = draw(st.integers(longest // 4, longest))
    stride = draw(st.sampled_from([1, 1, 1, 2, 3, window // 2, window, window + 3]))
    dilation = draw(st.sampled_from([1, 1, 1, 2, 5]))
    low, high = (draw(st.sampled_from([0, 0, 1, window // 2, window + 1, -2])) for _ in range(2))
    least = max((window - 1) * dilation + 1 - low - high, 5)
    return least + draw(st.integers(0, longest + 2 * stride)), window, stride, dilation, (low, high)


def native_only(test):
    return pytest.mark.parametrize("backend", library.INSTRUCTION_SETS, indirect=True)(test)


@native_only
@settings(max_examples=2 * EXAMPLES)
@given(rng=RANDOM, data=st.data())
def test_long_windows(backend, rng, data):
    """These slide, fold across or scatter, axis by axis."""
    longest = pick(rng, [[150], [150], [70], [3, 60], [50, 4], [3, 4, 60], [60, 3, 3]])
    sizes, *columns = zip(
        *(data.draw(long_axes(max(n, 8))) if n > 4 else data.draw(axes(n)) for n in longest),
        strict=True,
    )
    options = dict(zip(("window_shape", "strides", "dilation", "padding"), columns, strict=True))
    options["ceil_mode"] = pick(rng, [False, True, "keep"])
    mode = pick(rng, ["max", "min", "mean", "sum"])
    if mode == "mean":
        options["count_include_pad"] = pick(rng, [True, False])
    shape = (pick(rng, [1, 2, 19]), *sizes, pick(rng, [1, 1, 2, 3, 7, 16, 21, 130]))
    assume(math.prod(sizes) * math.prod(columns[0]) / math.prod(columns[1]) < 4e4)
    x = random_values(rng, shape, pick(rng, [*FLOATS, "int8", "uint8"]), rng.random() < 0.3)
    with enable_x64(x.dtype == np.float64):
        check(mode, x, backend, **options)


@native_only
@settings(max_examples=2 * EXAMPLES)
@given(rng=RANDOM, is_narrow=st.booleans())
def test_flat_rows_and_stride_one(backend, rng, is_narrow):
    mode, dtype, channels, strides = "max", "float32", pick(rng, [16, 19, 40, 300]), (1, 1)
    window = tuple(rng.integers(1 if is_narrow else 4, 9, 2).tolist())
    sizes = [side + pick(rng, [0, 3, 9]) for side in window]
    if is_narrow:
        mode, dtype = pick(rng, ["max", "min", "mean", "sum"]), pick(rng, [*FLOATS, "int8"])
        channels = pick(rng, [1, 1, 1, 3])
        strides = pick(rng, [1, 2, 3]), pick(rng, [1, 2, 2, 4, 8] if channels == 1 else [1])
        sizes[1] += 8 * strides[1]
    if rng.random() < 0.3:  # several tiles
        long = rng.integers(2)
        sizes[long] += 3300 // channels if is_narrow and long else 70
        sizes[1 - long] = window[1 - long] + 3 if long else sizes[1]
    padding = [(rng.integers(-1, side), rng.integers(side)) for side in window]
    shape = (pick(rng, [1, 2, 11]), sizes[0] + 1, sizes[1] + 1, channels)
    x = random_values(rng, shape, dtype, special=rng.random() < 0.3)
    with enable_x64(x.dtype == np.float64):
        check(mode, x, backend, window_shape=window, strides=strides, padding=padding)


@native_only
@settings(max_examples=EXAMPLES)
@given(rng=RANDOM, mode=st.sampled_from(["max", "min", "mean", "sum", "std", "var"]))
def test_boundaries_footprints_and_variances(backend, rng, mode):
    x, options = filter_oracle.random_problem(rng, mode)
    if mode in ("std", "var"):
        options = {k: v for k, v in options.items() if k not in ("footprint", "mask", "weights")}
    filter_oracle.check(mode, x, backend, **options)


@native_only
@settings(max_examples=EXAMPLES)
@given(rng=RANDOM, mode=st.sampled_from(["max", "mean", "std", "var"]))
def test_many_small_examples(backend, rng, mode):
    """These are copied side by side, and the last task's examples leave lanes over."""
    sizes = rng.integers(3, 6, rng.integers(1, 4)).tolist()
    shape = (pick(rng, [33, 67, 150]), *sizes, pick(rng, [1, 3]))
    options = {"window_shape": (2,) * len(sizes), "padding": [(1, 0)] * len(sizes)}
    options["strides"] = pick(rng, [1, 3])
    if mode == "mean":
        options["count_include_pad"] = False
    if rng.random() < 0.7:
        name = "mask" if mode == "max" else pick(rng, ["mask", "weights"])
        options[name] = rng.random(shape) < 0.7 if name == "mask" else rng.random(shape, np.float32)
    filter_oracle.check(mode, rng.standard_normal(shape, np.float32), backend, **options)


def values_and_gradient(pool, x, cotangent):
    def both(x):
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(cotangent)

    with enable_x64(x.dtype == np.float64):
        return jax.tree.map(np.asarray, jax.jit(both)(x))


@settings(max_examples=EXAMPLES // 2)
@given(
    rng=RANDOM,
    mode=st.sampled_from(["max", "min", "mean", "sum", "sqrt", "first", "last"]),
    dtype=st.sampled_from(FLOATS),
    lengths=st.lists(st.sampled_from([0, 1, 3, 17, 70, 5000]), max_size=6),
    features=CHANNELS,
    shuffled=st.booleans(),
)
def test_sequences(backend, rng, mode, dtype, lengths, features, shuffled):
    count, ids = len(lengths), np.repeat([*range(len(lengths)), -1], [*lengths, 2])
    if shuffled:
        pool = functools.partial(jaxpool.segment_pool, segment_ids=rng.permuted(ids, out=ids))
        pool = functools.partial(pool, num_segments=count)
    else:
        pool = functools.partial(jaxpool.ragged_pool, offsets=np.cumsum([0, *lengths]))
    x = random_values(rng, (len(ids), features), dtype, special=rng.random() < 0.3)
    cotangent = random_values(rng, (count, features), dtype)
    values, _, gradient = sequence_oracle.pool(mode, x, ids, count, cotangent=cotangent)
    found = values_and_gradient(
        functools.partial(pool, mode=mode, implementation=backend), x, cotangent
    )
    jax.tree.map(assert_close, found, (values, gradient))


@settings(max_examples=EXAMPLES // 3)
@given(
    rng=RANDOM,
    mode=st.sampled_from(["max", "mean"]),
    dtype=st.sampled_from(FLOATS),
    bins=st.lists(st.tuples(st.integers(1, 14), st.integers(1, 8)), min_size=1, max_size=3),
    channels=CHANNELS,
)
def test_adaptive_bins(backend, rng, mode, dtype, bins, channels):
    sizes, counts = zip(*bins, strict=True)
    x, cotangent = (random_values(rng, (2, *shape, channels), dtype) for shape in (sizes, counts))
    groups = [adaptive_bins(*pair) for pair in bins]
    values, _, gradient = oracle.pool_groups(
        mode, x, range(1, len(bins) + 1), groups, cotangent=cotangent
    )
    pool = jaxpool.adaptive_max_pool if mode == "max" else jaxpool.adaptive_avg_pool
    pool = functools.partial(pool, output_shape=counts, implementation=backend)
    jax.tree.map(assert_close, values_and_gradient(pool, x, cotangent), (values, gradient))


@settings(max_examples=EXAMPLES)
@given(rng=RANDOM, dtype=st.sampled_from(FLOATS), rows=st.integers(0, 900), features=CHANNELS)
def test_unpooling(backend, rng, dtype, rows, features):
    """Rows go to slots in reverse, each slot twice, and the ends are out of range."""
    x, slots = random_values(rng, (1, 2 * rows + 4, features), dtype), max(rows, 1)
    indices = np.broadcast_to(np.arange(rows, -2, -1).repeat(2)[:, None], x.shape)
    expected = x[:, 3:-2:2][:, ::-1] if rows else x[:, 1:2]

    def unpool(x, indices):
        return jaxpool.max_unpool(x, indices, (slots,), implementation=backend)

    with enable_x64(dtype == "float64"):
        y, pull_back = jax.vjp(lambda x: jax.jit(unpool)(x, indices), x)
        assert_same(y, expected)
        stays = (np.arange(len(indices[0])) % 2 == 1)[:, None] & (indices >= 0) & (indices < slots)
        assert_same(pull_back(y)[0], np.where(stays, x, 0))


@pytest.mark.extended
@pytest.mark.parametrize(
    ("mode", "shape", "dtype"),
    [
        ("max", (48, 13, 17, 208), "float32"),
        ("mean", (300, 15, 16, 16), "float64"),
        ("max", (131, 9, 21, 1), "float32"),
        ("mean", (133, 4, 7, 6, 3), "bfloat16"),
        ("min", (1, 5, 700, 40), "float32"),
    ],
    ids=["streamed", "streamed-narrow", "samples-in-lanes", "volumes-in-lanes", "strips"],
)
@pytest.mark.parametrize("backend", ["xla:cpu", *library.INSTRUCTION_SETS], indirect=True)
def test_shapes_that_change_the_tiling(backend, mode, shape, dtype):
    x = random_values(np.random.default_rng(0), shape, dtype)
    options = {"window_shape": (3,) * (len(shape) - 2), "strides": 2, "padding": 1}
    with enable_x64(dtype == "float64"):
        check(
            mode, x, backend, **options, **({"count_include_pad": False} if mode == "mean" else {})
        )


def test_large_ragged_gradient(backend):
    x, lengths = jax.numpy.zeros((40_000, 64)), np.array([3, 0, 30_000, 9_000])
    pool = functools.partial(jaxpool.ragged_pool, offsets=np.r_[0, lengths.cumsum()], mode="sum")
    cotangent = np.float32(np.arange(256).reshape(4, 64))
    _, gradient = values_and_gradient(functools.partial(pool, implementation=backend), x, cotangent)
    assert_same(gradient, np.pad(cotangent.repeat(lengths, 0), ((0, 997), (0, 0))))


@pytest.mark.parametrize("mode", ["max", "mean"])
def test_python_threads_get_the_same_bits_as_one(mode):
    spec, rng = jaxpool.PoolSpec(mode, (3, 3), 2, 1), np.random.default_rng(0)
    inputs = rng.standard_normal((4, 4, 48, 48, 32), np.float32)
    ids = rng.integers(0, 50, 4 * 24 * 24)

    @jax.jit
    @jax.value_and_grad
    def run(x):
        return (jaxpool.segment_pool(spec(x).reshape(len(ids), -1), ids, 50, mode) ** 2).sum()

    def bits(index):
        return [np.asarray(result).tobytes() for result in run(inputs[index % 4])]

    alone = [bits(index) for index in range(4)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(bits, range(48))) == alone * 12
