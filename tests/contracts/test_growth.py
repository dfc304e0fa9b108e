"""Time and memory follow the job. These read the compiled program, and no clock."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from support.conformance import assert_close, assert_same

import jaxpool as jp


def shaped(shape, dtype="float32", sharding=None):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def expanding(mode, window, **options):
    return jax.jit(lambda x: jp.window_pool(x, mode, window, 1, "CAUSAL", axes=0, **options))


@pytest.mark.parametrize("how", [None, "xla"])
@pytest.mark.parametrize("mode", ["mean", "max", "std"])
def test_a_window_far_longer_than_its_axis_costs_what_the_axis_does(mode, how):
    def program(window):
        text = expanding(mode, window, implementation=how).lower(shaped((20_000,))).as_text()
        return max(map(int, re.findall(r"(?:window = |tensor<)(\d+)", text)))

    assert program(150_000) == program(1_000_000) < 50_000


def test_the_results_of_an_expanding_window():
    x = np.float32(np.random.default_rng(0).integers(0, 1000, 20_000))
    sums = np.float64(x).cumsum()
    assert_close(expanding("mean", 150_000)(x), sums / np.arange(1, len(x) + 1))
    assert_close(expanding("mean", 150_000, count_include_pad=True)(x), sums / 150_000)
    values, indices = expanding("max", 150_000, return_indices=True)(x)
    assert_same(values, np.maximum.accumulate(x))
    assert_same(indices, np.searchsorted(values, values))


@pytest.mark.parametrize("name", ["mask", "weights"])
@pytest.mark.parametrize("mode", ["mean", "std"])
def test_xla_computes_nothing_from_a_constant_mask_while_it_compiles(mode, name):
    land = np.random.default_rng(0).random((96, 80)) < 0.7

    def pool(x):
        given = {name: land if name == "mask" else np.float32(land)}
        return jp.window_pool(x, mode, (15, 15), implementation="xla", **given)

    program = jax.jit(pool).lower(shaped((1, 96, 80, 2))).compile().as_text()
    constants = re.findall(r"\[([\d,]+)\]\S* constant\(", program)
    sizes = [np.prod([int(n) for n in shape.split(",")]) for shape in constants]
    # Newer versions of JAX pass the mask as an argument, and the program then has no constant.
    assert {size for size in sizes if size > 1000} <= {land.size}


ROWS = 300_000
SCANS = {
    "spans": lambda x, mask, marks: jp.span_pool(x, marks[:8], marks[8:16], "max", mask=mask),
    "offsets": lambda x, mask, marks: jp.ragged_pool(x, marks, "max", mask=mask),
    "lengths": lambda x, mask, marks: jp.lengths_to_offsets(marks),
    "pack": lambda x, mask, marks: jp.pack(x[None], mask=mask[None]),
}


@pytest.mark.parametrize("name", SCANS)
def test_no_running_sum_is_as_long_as_an_axis_that_is_split(name):
    split = jax.NamedSharding(jax.make_mesh((4,), ("r",), (AxisType.Auto,)), jax.P("r"))
    arrays = (shaped((ROWS,), dtype, split) for dtype in ("float32", "bool", "int32"))
    program = jax.jit(SCANS[name]).lower(*arrays).compile().as_text()
    windows = re.findall(r"reduce-window\(.*?size=([\dx]+)", program)
    assert max((int(n) for window in windows for n in window.split("x")), default=0) <= 4096


def test_long_running_sums():
    lengths = np.random.default_rng(0).integers(0, 9, (2, 1_200_000))
    offsets = jp.lengths_to_offsets(jnp.asarray(lengths))
    assert_same(offsets[:, 1:], lengths.cumsum(1))


@pytest.mark.parametrize("mode", ["std", "logsumexp"])
def test_the_gradient_of_many_spans_needs_a_few_copies_of_its_input(mode):
    gradient = jax.jit(jax.grad(lambda x, *marks: jp.span_pool(x, *marks, mode).sum()))
    compiled = gradient.lower(shaped((10**6, 8)), *[shaped((200_000,), "int32")] * 2).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 12 * 32e6


def test_spans_that_are_pooled_a_batch_at_a_time():
    rng = np.random.default_rng(0)
    x, starts = np.float32(rng.standard_normal((2, 300, 64))), rng.integers(0, 297, 3001)
    taps = starts[:, None] + np.arange(3)
    values, pull_back = jax.vjp(lambda x: jp.span_pool(x, starts, starts + 3, "var", axis=1), x)
    elements, gradient = np.float64(x)[:, taps], np.zeros(x.shape)
    np.add.at(gradient, (slice(None), taps), 2 / 3 * (elements - elements.mean(2, keepdims=True)))
    assert_close(values, elements.var(2))
    assert_close(pull_back(jnp.ones_like(values))[0], gradient)
