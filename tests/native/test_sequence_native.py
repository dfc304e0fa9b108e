"""The C++ for linked rows: every width of row, long groups, and calls that do not add up."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import sequence_oracle
from support.conformance import assert_close, assert_same, random_values
from support.versions import enable_x64

from jaxpool import ragged_pool, segment_pool
from jaxpool._kernels.native import library

pytestmark = pytest.mark.usefixtures("native")
extended = functools.partial(pytest.param, marks=pytest.mark.extended)


@pytest.mark.parametrize(
    ("heads", "width", "dtype"),
    [
        (1, 1, "float32"),
        (1, 3, "float32"),
        (1, 70, "float32"),
        extended(1, 13, "float32"),
        extended(3, 5, "float32"),
        extended(1, 131, "float32"),
        extended(1, 7, "float64"),
        extended(2, 19, "float64"),
        extended(2, 37, "bfloat16"),
        extended(1, 9, "float16"),
    ],
)
def test_products_with_a_sparse_matrix(heads, width, dtype):
    """Small whole numbers, so that every sum is exact. Two examples, with padding at both ends."""
    rng = np.random.default_rng(width)
    ids, rows = rng.integers(-1, [[[7]], [[6]]], (2, 2, 200))
    x, weights, cotangent = (
        rng.integers(-1, 2, (2, *shape)).astype(jnp.dtype(dtype))
        for shape in ((6, heads, width), (200, heads), (6, heads, width))
    )

    @jax.jit
    def run(x, weights, ids, rows):
        pool = functools.partial(segment_pool, segment_ids=ids, num_segments=6, rows=rows)
        y, pull_back = jax.vjp(lambda x, w: pool(x, mode="sum", weights=w), x, weights)
        return y, *pull_back(cotangent), *pool(x, mode=("sum", "max"))

    with enable_x64(dtype == "float64"):
        found = run(x, weights, ids, rows)
    to, source = (np.float64(marks[..., None] == np.arange(6)) for marks in (ids, rows))
    x, weights, cotangent = map(np.float64, (x, weights, cotangent))
    assert_same(found[0], np.einsum("beg,ber,beh,brhd->bghd", to, source, weights, x))
    assert_same(found[1], np.einsum("beg,ber,beh,bghd->brhd", to, source, weights, cotangent))
    assert_same(found[2], np.einsum("beg,ber,brhd,bghd->beh", to, source, x, cotangent))
    counts = np.einsum("beg,ber->bgr", to, source)
    assert_same(found[3], np.einsum("bgr,brhd->bghd", counts, x))
    assert_same(found[4], np.where(counts[..., None, None] > 0, x[:, None], -9).max(2))


@pytest.mark.parametrize(
    ("mode", "width"), [("mean", 3), ("max", 1), extended("min", 16), extended("sqrt", 9)]
)
def test_narrow_shuffled_rows_in_several_parts(mode, width):
    rng = np.random.default_rng(0)
    ids = np.minimum(rng.zipf(1.5, 100_000), 40) - 2
    x, cotangent = random_values(rng, (len(ids), width)), random_values(rng, (40, width))
    x[ids < 0] = x[np.flatnonzero(ids == 5)[-2:]] = np.nan

    @jax.jit
    def run(x):
        pool = functools.partial(segment_pool, segment_ids=ids, num_segments=40, mode=mode)
        return pool(x), *jax.vjp(pool, x)[1](cotangent)

    values, _, gradient = sequence_oracle.pool(mode, x, ids, 40, cotangent=cotangent)
    for found, expected in zip(run(x), (values, gradient), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("holds_identity", [False, True])
@pytest.mark.parametrize(
    ("mode", "shape", "dtype"),
    [
        ("max", (40_000, 3), "float32"),
        ("min", (5_000, 70), "float32"),
        extended("max", (70_000, 5), "float64"),
        extended("min", (70_000, 1), "float64"),
        extended("max", (300, 13), "float32"),
    ],
)
def test_extremes_of_shuffled_rows_keep_their_first_winner(mode, shape, dtype, holds_identity):
    """Ties cross the parts. A group may be empty, lie in the last part alone, or be all -inf."""
    rng = np.random.default_rng(0)
    ids, x = rng.integers(3, 30, shape[0]), rng.integers(-3, 4, shape).astype(dtype)
    ids[[-2, -1]], ids[[5, -5]] = 1, 2
    x[[9, -9], -1], ids[[9, -9]] = np.nan, 7
    if holds_identity:
        x[ids == 2] = -np.inf if mode == "max" else np.inf
    with enable_x64(dtype == "float64"):
        alone = segment_pool(x, ids, 31, mode)
        found, indices = segment_pool(x, ids, 31, mode, return_indices=True)
    values, winners = np.zeros((31, shape[1])), np.full((31, shape[1]), -1)
    for group in range(1, 30):
        own = np.flatnonzero(ids == group)
        values[group] = getattr(x[own], mode)(0)
        winners[group] = own[getattr(x[own], f"arg{mode}")(0)]
    assert_same(alone, values)
    assert_same(found, values)
    assert_same(indices, winners)


@pytest.mark.parametrize("width", [1, 20])
def test_a_million_look_ups_of_one_row_sum_accurately(width):
    rows, table = np.zeros(10**6, np.int32), jnp.full((2, width), 0.1)
    rows[0] = 1
    y, pull_back = jax.vjp(lambda x: ragged_pool(x, [0, 10**6], "sum", rows=rows), table)
    np.testing.assert_allclose(y, 1e5, rtol=2e-6)
    np.testing.assert_allclose(pull_back(table[:1])[0][0], 1e5 - 0.1, rtol=2e-6)


SIZES = {"batch": 1, "rows": 4, "elements": 3, "groups": 2, "heads": 1, "width": 1}
FLAGS = {"by_offsets": False, "gathers": True}
NAMES = ("sum", "mean", "var", "std", "max", "min", "residual", "argmax", "argmin")
X, ONES = np.arange(4, dtype=np.float32), np.ones(3, np.float32)
OPERANDS = {"x": X, "grouping": np.int32([0, 1, 1]), "indices": np.int32([1, 0, 3])}


def call(handler, operands, attributes, results=((2, "float32"),), **changes):
    operands = [changes.pop(name, array) for name, array in operands.items()]
    types = {bool: np.bool_, int: np.int64, float: np.float64, str: str}
    attributes = {"digest": library.load().digest} | SIZES | FLAGS | attributes | changes
    shapes = [jax.ShapeDtypeStruct((size,), dtype) for size, dtype in results]
    run = jax.ffi.ffi_call(library.load().target(handler), shapes)
    return np.asarray(run(*operands, **{n: types[type(v)](v) for n, v in attributes.items()})[0])


links = functools.partial(
    call, "links", OPERANDS | {"factor": ONES, "guards": ONES}, {"step": "total", "weighted": True}
)
summary = functools.partial(
    call,
    "summary",
    OPERANDS | {"weights": ONES[:0]},
    {name: name == "sum" for name in NAMES} | {"ddof": 0.0, "eps": 0.0, "weighted": False},
)


@pytest.mark.parametrize("run", [links, summary], ids=["links", "summary"])
def test_good_calls_and_wild_indices(run):
    assert_same(run(), [1, 3])
    # A sum marks a row past the end itself. For a summary, its caller does.
    past_the_end = np.nan if run is links else 0
    assert_same(run(indices=np.int32([2**31 - 1, -(2**31), 3])), [past_the_end, 3])
    assert_same(run(grouping=np.int32([2**31 - 1, -(2**31), 0])), [3, 0])
    assert_same(run(grouping=np.int32([-(2**31), 2**31 - 1, 1]), by_offsets=True), [4, 0])


@pytest.mark.parametrize(
    ("run", "change", "message"),
    [
        (links, {"rows": 5}, "do not match the input"),
        (links, {"groups": 3}, "do not match the result"),
        (links, {"heads": -1, "width": -1}, "out of range"),
        (links, {"heads": 2**30, "width": 2**30}, "out of range"),
        (links, {"elements": 4}, "rows have the wrong shape"),
        (links, {"gathers": False}, "one row per element"),
        (links, {"grouping": np.int32([0, 1])}, "ids or offsets have the wrong shape"),
        (links, {"factor": ONES[:2]}, "factor has the wrong shape"),
        (links, {"guards": ONES[:2]}, "guards have the wrong shape"),
        (links, {"factor": np.float16(ONES)}, "wrong type"),
        (links, {"x": np.int8(X)}, "unsupported element type"),
        (links, {"step": "spread"}, "do not match the input"),
        (links, {"step": "dot"}, "factor has the wrong shape"),
        (links, {"step": "dot", "weighted": False}, "does not fit the operands"),
        (links, {"step": "route"}, "unknown step"),
        (summary, {"weighted": True}, "weights have the wrong shape"),
        (summary, {"std": True}, "one result per statistic"),
        (summary, {"sum": False}, "one result per statistic"),
        (summary, {"sum": False, "argmax": True}, "wrong type"),
        (summary, {"results": [(3, "float32")]}, "do not match the result"),
    ],
)
def test_a_call(run, change, message):
    with pytest.raises(Exception, match=f"jaxpool: .*{message}"):
        run(**change)
