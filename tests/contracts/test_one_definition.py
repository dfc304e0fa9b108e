"""Inputs on which a second copy of a statistic goes wrong, and what all groupings share."""

import functools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support.conformance import assert_close, assert_same

import jaxpool as jp

sliding = np.lib.stride_tricks.sliding_window_view
RANDOM = np.random.default_rng(0)


def test_equal_scores_over_a_million_rows():
    zeros = np.zeros(10**6, np.int32)
    mean, std = jp.segment_pool(
        np.full(10**6, 300, np.float32), zeros, 1000, ("mean", "std"), scores=np.float32(zeros)
    )
    np.testing.assert_allclose(mean[0], 300, 1e-5)
    assert std[0] == 0


@pytest.mark.parametrize(
    "pool",
    [
        *(
            functools.partial(jp.window_pool, mode=m, window_shape=2)
            for m in ("std", "var", "prod")
        ),
        functools.partial(jp.window_pool, mode="lp", window_shape=2, padding=[(0, -1)]),
        functools.partial(jp.window_pool, mode="std", window_shape=3, footprint=[1, 1, 0]),
        functools.partial(jp.stochastic_pool, window_shape=2, key=None),
    ],
    ids=["std", "var", "prod", "cropped", "footprint", "stochastic"],
)
def test_a_nan_that_no_window_reads_has_no_gradient(pool):
    gradient = jax.jit(jax.grad(lambda x: pool(x, strides=2, axes=0).sum()))
    found = gradient(np.float32([1, 2, 4, 6, np.nan]))
    assert found[4] == 0
    assert np.isfinite(found).all()


@pytest.mark.parametrize("how", [None, "xla"])
def test_each_window_has_its_own_scale_of_weights(how):
    weights, x = np.exp(np.float32([-45, -45, 45, 45])), np.full(4, 5, np.float32)
    assert_close(
        jp.window_pool(x, "mean", 2, 2, axes=0, weights=weights, implementation=how), [5, 5]
    )


def test_spans_keep_the_range_of_the_other_groupings():
    np.testing.assert_allclose(
        jp.span_pool(np.float32([1e-25, 3e-25]), [0], [2], "std"), 1e-25, 1e-6
    )
    found = jp.span_pool(np.float32([1, 3]), [0], [2], "logsumexp", scores=np.float32([-1e9] * 2))
    assert_close(found, [special.logsumexp([1, 3], b=0.5)])


def test_a_weight_of_zero_has_its_derivative_in_a_logsumexp():
    def pooled(weights):
        return jp.window_pool(np.float32([1, 4, 5, 0]), "logsumexp", 3, axes=0, weights=weights)[0]

    found = jax.grad(pooled)(np.float32([1, 0, 1, 1]))[1]
    np.testing.assert_allclose(found, np.exp(4) / (np.exp(1) + np.exp(5)), 1e-5)


@pytest.mark.parametrize("how", ["reference", "xla"])
@pytest.mark.parametrize("mode", ["prod", "std", "median"])
def test_a_portable_implementation_calls_no_native_kernel(how, mode):
    def total(x):
        return jp.window_pool(x, mode, 30, 2, axes=0, implementation=how).sum()

    assert "@jaxpool_" not in jax.jit(jax.grad(total)).lower(jnp.ones(99)).as_text()


@pytest.mark.parametrize("mode", ["std", "lp", "median", "mean"])
@pytest.mark.parametrize("given", [{}, {"mask": np.arange(99) % 3 > 0}])
def test_explain_says_native_just_where_the_program_is(mode, given):
    spec, x = jp.PoolSpec(mode, (40,), axes=0), jnp.ones(99)
    program = jax.jit(functools.partial(spec, **given)).lower(x).as_text()
    assert jp.explain(spec, x.shape, **given).startswith("native") == (
        "@jaxpool_" in program and mode != "lp"  # whose only native call counts the mask
    )


@pytest.mark.parametrize("how", [None, "xla"])
@pytest.mark.parametrize("shape", [(4, 1000, 37), (4, 37, 1001), (1, 300_000, 1)])
def test_a_large_max_of_whole_axes_keeps_a_nan(how, shape):
    """XLA hands such reductions to a library, and some of its versions lose it."""
    axis = int(np.argmax(shape))
    pool = jax.jit(lambda x: jp.global_pool(x, ("max", "min"), axes=axis, implementation=how))
    for at in (0, 777, -1):
        x = RANDOM.standard_normal(shape, np.float32)
        x.flat[at] = np.nan
        jax.tree.map(assert_same, pool(x), (x.max(axis), x.min(axis)))


@pytest.mark.parametrize("shape", [(4, 1000, 37), (4, 37, 1001), (1, 300_000, 1)])
def test_a_large_logsumexp_keeps_a_nan_that_its_peak_may_lose(shape):
    axis = int(np.argmax(shape))
    pool = jax.jit(lambda x: jp.global_pool(x, "logsumexp", axes=axis))
    for at, odd in ((0, np.nan), (777, np.nan), (-1, np.nan), (5, np.inf)):
        x = RANDOM.standard_normal(shape, np.float32)
        x.flat[at] = odd
        assert_close(pool(x), np.log(np.exp(np.float64(x)).sum(axis)))


@pytest.mark.parametrize("given", ["mask", "weights"])
@pytest.mark.parametrize("features", [1, 3, 40])
def test_what_a_short_sequence_leaves_out_changes_no_bit(given, features):
    x, present = RANDOM.standard_normal((5, 40, features), np.float32), RANDOM.random((5, 40)) < 0.6
    each = present if given == "mask" else np.float32(present * RANDOM.random((5, 40)))
    pool = functools.partial(jp.sequence_pool, mode="mean", **{given: each})
    clean = pool(x)
    assert_close(clean, np.einsum("btf,bt->bf", np.float64(x), each) / each.sum(1, keepdims=True))
    for odd in (np.nan, -np.inf, 3e38):
        assert_same(pool(np.where(present[..., None], x, np.float32(odd))), clean)
    x[0, present[0].argmax(), 0] = np.inf
    assert_same(pool(x), clean.at[0, 0].set(np.inf))


@pytest.mark.parametrize("how", [None, "xla"])
def test_one_short_group_that_is_no_single_product(how):
    """Its rows are gathered, or its heads have weights of their own."""
    x, present = RANDOM.standard_normal((2, 40, 2, 3), np.float32), RANDOM.random((2, 40)) < 0.6
    weights = RANDOM.random((2, 40, 2, 1), np.float32)
    found = jp.sequence_pool(x, "sum", axis=1, mask=present, weights=weights, implementation=how)
    assert_close(found, (np.float64(x) * weights * present[..., None, None]).sum(1))
    rows, ids = RANDOM.integers(0, 40, 30), np.int32(RANDOM.random(30) < 0.6) - 1
    found = jp.segment_pool(x[0], ids, 1, "sum", rows=rows, implementation=how)
    assert_close(found, np.float64(x[0])[rows[ids == 0]].sum(0, keepdims=True))


def test_a_rolling_mean_and_std_with_gaps():
    x = RANDOM.standard_normal(200, np.float32)
    x[RANDOM.random(200) < 0.3] = np.nan
    found = jp.window_pool(
        x, ("mean", "std"), 30, 1, "CAUSAL", axes=0, mask=~np.isnan(x), min_count=20, empty=np.nan
    )
    windows = np.ma.masked_invalid(sliding(np.r_[[np.nan] * 29, x], 30))
    for values, expected in zip(found, (windows.mean(1), windows.std(1)), strict=True):
        assert_close(values, np.where(windows.count(1) >= 20, expected, np.nan))


def test_rows_along_another_axis():
    field, ends = RANDOM.standard_normal((2, 9, 3, 4), np.float32), [0, 2, 7, 9]
    expected = np.stack([part.mean(1) for part in np.split(field, ends[1:-1], 1)], 1)
    assert_close(jp.segment_pool(field, np.repeat(range(3), np.diff(ends)), 3, axis=1), expected)
    assert_close(jp.ragged_pool(field, ends, axis=1), expected)
    assert_close(jp.span_pool(field, ends[:-1], ends[1:], axis=1), expected)


def test_each_cloud_has_its_own_neighbourhoods():
    points, nearest = (
        RANDOM.standard_normal((2, 9, 3), np.float32),
        RANDOM.integers(0, 9, (2, 4, 5)),
    )
    expected = points[np.arange(2)[:, None, None], nearest].max(2)
    assert_same(jp.sequence_pool(points, "max", rows=nearest), expected)


def test_the_rest_of_the_family_takes_a_mask():
    x, mask = np.float32([1, np.nan, 2, 6]), np.array([1, 0, 1, 1], bool)
    shares = jp.segment_softmax(x, [0, 0, 0, 1], 2, mask=mask)
    assert_close(shares, np.insert([*special.softmax([1, 2]), 1], 1, 0))
    assert_close(jp.pyramid_pool(x, (1, 2), "mean", axes=0, mask=mask), [3, 1, 4])
    assert_close(jp.blur_pool(x, 3, boundary=None, axes=0, mask=mask), [1, (2 * 2 + 6) / 3])


_USES_THE_NEW_MODE = """
import functools, jax, numpy as np, jaxpool as jp
jax.config.update("jax_num_cpu_devices", 2)
mesh = jax.make_mesh((2,), ("t",), (jax.sharding.AxisType.Auto,))
split = {"mesh": mesh, "partition": jax.P(None, "t")}
mode = "geometric_mean"

def batched(pool):
    def run(x, **given):
        return pool(x.reshape(2, 3, 1), **{name: a.reshape(2, 3) for name, a in given.items()})
    return run

pools = [
    jp.nnx.WindowPool(mode, (4,), 3, [(0, 1)]),
    batched(functools.partial(jp.global_pool, mode=mode)),
    batched(jp.nnx.SequencePool(mode)),
    batched(functools.partial(jp.sharded_global_pool, mode=mode, **split)),
    lambda x, **given: jp.ragged_pool(x, [0, 3, 6], mode, **given),
    lambda x, **given: jp.segment_pool(x, [0, 0, 0, 1, 1, 1], 2, mode, **given),
    lambda x, **given: jp.span_pool(x, [0, 3], [3, 6], mode, **given),
]
# The absent elements hold 0, whose logarithm is -inf. The last window has padding too.
x, mask = np.float32([[2], [8], [0], [0], [1], [16]]), np.array([1, 1, 0, 0, 1, 1], bool)
for given, shares, expected in (
    ({"mask": mask}, [1 / 2, 1 / 2, 0, 0, 1 / 2, 1 / 2], [4, 4]),
    ({"weights": np.float32([1, 1, 0, 0, 1, 3])}, [1 / 2, 1 / 2, 0, 0, 1 / 4, 3 / 4], [4, 8]),
):
    for pool in pools:
        values, pull_back = jax.vjp(lambda x: pool(x, **given).ravel(), x)
        np.testing.assert_allclose(values, expected, 1e-5)
        slopes = np.repeat(expected, 3) * shares / np.maximum(x[:, 0], 1)
        np.testing.assert_allclose(pull_back(np.ones(2, "f"))[0][:, 0], slopes, 1e-5)
found = jp.sharded_pool(x[None] + 1, jp.PoolSpec(mode, (2,), 2), **split)
np.testing.assert_allclose(found.ravel(), np.sqrt([27, 1, 34]), 1e-5)
print(len(pools))
"""


def test_the_manuals_recipe_adds_a_statistic_to_every_grouping(tmp_path):
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    (recipe,) = re.findall(r"```python\n(# jaxpool/_statistics/geometric.py.*?)```", page, re.S)
    folder = shutil.copytree(Path(jp.__file__).parent, tmp_path / "jaxpool") / "_statistics"
    (folder / "geometric.py").write_text(recipe)
    table = (folder / "table.py").read_text().replace("import count,", "import geometric, count,")
    listed = table.replace("MODES = (\n", "MODES = (\n    geometric.GEOMETRIC_MEAN,\n")
    (folder / "table.py").write_text(listed)
    command = [sys.executable, "-c", _USES_THE_NEW_MODE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "7\n", done.stderr
