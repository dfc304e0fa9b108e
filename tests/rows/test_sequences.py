"""Sequence pooling against its oracle, Paddle's recorded outputs and PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import recorded, sequence_oracle
from support.conformance import assert_close, assert_same, pick, random_values
from support.versions import enable_x64

from jaxpool import attention_pool, ragged_pool, segment_pool, segment_softmax, sequence_pool

CHOOSING = ["max", "min", "first", "last"]
WEIGHTED = ["mean", "sum", "sqrt", "logsumexp", "std", "var"]


def evaluate(pool, x, cotangent, indices, *traced):
    @jax.jit
    def run(x, *traced):
        y, pull_back = jax.vjp(lambda x: pool(x, *traced), x)
        found = pool(x, *traced, return_indices=True)[1] if indices else None
        return pool(x, *traced), y, found, *pull_back(jnp.asarray(cotangent, y.dtype))

    return run(x, *traced)


def check(rng, form, mode, implementation, dtype="float32", weighted=False):
    """Two batch rows, with NaN in all of the padding."""
    rows, count = pick(rng, [9, 70, 600]), 1 if form in ("mask", "lengths") else pick(rng, [3, 8])
    features = pick(rng, [(), (3,), (2, 5), (37,)])
    if form in ("ids", "mask"):
        guide = ids = rng.integers(-1, count, (2, rows))
        ids[0, ids[0] == 0] = -1
    else:
        offsets = np.sort(rng.integers(0, rows, (2, count + 1)))
        offsets[:, 0] = offsets[0, 1] = 0
        ids = np.stack([np.searchsorted(o, range(rows), "right") - 1 for o in offsets])
        ids[ids == count] = -1
        guide = {"offsets": offsets, "lengths": offsets[:, 1], "sorted": ids}[form]
    x = random_values(rng, (2, rows, *features), dtype, special=mode in CHOOSING)
    x[ids < 0] = np.nan
    weights = np.where(ids < 0, np.nan, rng.integers(1, 9, ids.shape) / 4) if weighted else None
    empty = pick(rng, [0, 0, -3])
    options = {"mode": mode, "weights": weights, "empty": empty, "implementation": implementation}
    pool = {
        "ids": functools.partial(segment_pool, num_segments=count),
        "sorted": functools.partial(segment_pool, num_segments=count, indices_are_sorted=True),
        "offsets": ragged_pool,
        "mask": lambda x, ids, **o: sequence_pool(x, mask=ids == 0, axis=1, **o),
        "lengths": lambda x, lengths, **o: sequence_pool(x, lengths=lengths, axis=1, **o),
    }[form]
    shape = (2, *([count] if count > 1 else []), *features)
    cotangent = random_values(rng, shape)
    found = evaluate(functools.partial(pool, **options), x, cotangent, mode in CHOOSING, guide)
    expected = [
        sequence_oracle.pool(
            mode,
            x[b].reshape(rows, -1),
            ids[b],
            count,
            weights[b] if weighted else None,
            empty,
            cotangent[b].reshape(count, -1),
        )
        for b in range(2)
    ]
    values, indices, gradient = map(np.stack, zip(*expected, strict=True))
    for result in found[:2]:
        assert result.dtype == x.dtype
        (assert_same if mode in CHOOSING else assert_close)(result, values.reshape(shape))
    if mode in CHOOSING:
        assert_same(found[2], indices.reshape(shape))
    assert_close(found[3], gradient.reshape(x.shape))


@pytest.mark.parametrize("mode", [*CHOOSING, "mean", "sum", "sqrt", "std"])
@pytest.mark.parametrize(
    ("form", "implementation"),
    [
        *((form, None) for form in ("ids", "lengths", "offsets", "mask")),
        ("ids", "reference"),
        ("offsets", "xla"),
        ("lengths", "xla"),
        ("mask", "reference"),
    ],
)
def test_every_kernel_in_every_form(form, implementation, mode):
    check(np.random.default_rng(list((form + mode).encode())), form, mode, implementation)


@pytest.mark.parametrize("mode", WEIGHTED)
@pytest.mark.parametrize(("form", "implementation"), [("offsets", None), ("mask", "reference")])
def test_weights(form, implementation, mode):
    check(np.random.default_rng(len(mode)), form, mode, implementation, weighted=True)


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_float_dtypes(implementation, dtype, mode):
    with enable_x64(dtype == "float64"):
        check(np.random.default_rng(len(dtype)), "ids", mode, implementation, dtype)


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize("form", ["ids", "sorted", "offsets", "mask"])
@pytest.mark.parametrize("formulation", ["xla:gpu", "xla:tpu"])
def test_accelerator_formulations(formulation, form, mode):
    check(np.random.default_rng(len(form)), form, mode, formulation)


@pytest.mark.parametrize("mode", WEIGHTED)
def test_gradient_of_weights_matches_finite_differences(mode):
    rng = np.random.default_rng(0)
    with enable_x64():
        x, w, v = rng.standard_normal((6, 2)), rng.random(6) + 0.5, rng.standard_normal(6)
        x[5] = np.nan
        loss = jax.jit(
            lambda w: jnp.sin(ragged_pool(x, [0, 3, 3, 5], mode, weights=w, empty=0)).sum()
        )
        expected = (loss(w + 1e-6 * v) - loss(w - 1e-6 * v)) / 2e-6
        np.testing.assert_allclose(np.vdot(jax.grad(loss)(w), v), expected, rtol=1e-6)


def test_weightless_rows_and_groups():
    x, w = jnp.float32([1, 1000, np.nan, -np.inf, 2, 3]), jnp.float32([1, 0, 0, 0, 0, 0])
    for mode in ("mean", "logsumexp"):
        assert_same(ragged_pool(x, [0, 4, 6], mode, weights=w, empty=-1), [1, -1])


@pytest.mark.parametrize("case", recorded.cases("paddle"), ids=lambda c: c["config"]["pooltype"])
def test_paddle_in_all_three_forms(case):
    mode, empty = case["config"]["pooltype"], case["config"]["pad_value"]
    x, offsets = np.float32(case["input"]), np.array(case["lod"][-1])
    lengths, count = np.diff(offsets), len(offsets) - 1
    rows = np.minimum(offsets[:-1, None] + np.arange(lengths.max()), len(x) - 1)
    ids = np.repeat(range(count), lengths)
    forms = [
        (lambda x, **o: ragged_pool(x, offsets, mode, empty=empty, **o), 0),
        (lambda x, **o: segment_pool(x, ids, count, mode, empty=empty, **o), 0),
        (
            lambda x, **o: sequence_pool(x[rows], mode, lengths=lengths, empty=empty, **o),
            rows[:, :1],
        ),
    ]
    for pool, start in forms:
        values, _, found, gradient = evaluate(pool, x, np.ones((count, 2)), "max_index" in case)
        assert_close(values, case["output"])
        assert_close(gradient, case["gradient_of_sum"])
        if "max_index" in case:
            assert_same(np.where(found < 0, -1, found + start), case["max_index"])


@pytest.mark.parametrize("mode", ["max", "min", "mean", "sum"])
def test_pytorch_segment_reduce(torch, mode):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 40, 30)
    x = torch.tensor(rng.standard_normal((lengths.sum(), 20), np.float32), requires_grad=True)
    y = torch.segment_reduce(x, mode, lengths=torch.tensor(lengths))
    y.sum().backward()
    pool = functools.partial(ragged_pool, offsets=[0, *lengths.cumsum()], mode=mode)
    values, _, _, gradient = evaluate(pool, x.detach().numpy(), np.ones(y.shape), False)
    assert_close(values, y.detach().numpy())
    assert_close(gradient, x.grad.numpy())


def test_pitfalls(implementation):
    padded = functools.partial(sequence_pool, axis=0, implementation=implementation)
    segments = functools.partial(segment_pool, implementation=implementation)
    total = segments(jnp.ones(1000, jnp.bfloat16), np.zeros(1000, int), 2, "sum")
    assert (total.dtype, total.tolist()) == (jnp.bfloat16, [1000, 0])
    assert padded(jnp.float32([9, 5, 7]), "first", mask=[0, 1, 1]) == 5
    assert padded(jnp.float32([9, 5, 7]), "last", mask=[0, 1, 1]) == 7
    assert padded(jnp.float32([1, 2, np.nan]), mask=[1, 1, 0]) == 1.5
    assert_same(jax.grad(lambda x: segments(x, [0, 0], 1, "max").sum())(jnp.full(2, 7.0)), [1, 0])
    assert_same(segments(jnp.float32([-1, -2, 5]), [0, 0, 2], 3, "max"), [-1, 0, 5])
    assert_same(segments(jnp.float32([2, 100, 4]), [0, -1, 0], 2), [3, 0])


@pytest.mark.parametrize(
    ("dtype", "mode", "expected", "result"),
    [
        ("uint8", "sum", [400, 0, 1], "uint32"),
        ("uint8", "mean", [200, 0, 1], "float32"),
        ("uint8", "min", [200, 0, 1], "uint8"),
        ("int32", "last", [200, 0, 1], "int32"),
        ("bool", "max", [1, 0, 1], "bool"),
        ("bool", "sum", [2, 0, 1], "int32"),
        ("bool", "first", [1, 0, 1], "bool"),
        ("uint8", "std", [0, 0, 0], "float32"),
    ],
)
def test_integers_and_booleans(dtype, mode, expected, result):
    y = ragged_pool(np.array([200, 200, 1], dtype), [0, 2, 2, 3], mode)
    assert (y.dtype, y.tolist()) == (result, expected)


def test_logsumexp_of_large_and_infinite_values():
    x = jnp.float32([1000, 1000, -np.inf, -np.inf, 0, -np.inf])
    y, pull_back = jax.vjp(lambda x: ragged_pool(x, [0, 2, 4, 6], "logsumexp"), x)
    assert_close(y, [1000 + np.log(2), -np.inf, 0])
    assert_same(pull_back(jnp.ones(3))[0], [0.5, 0.5, 0, 0, 1, 0])


def test_softmax(implementation):
    rng = np.random.default_rng(0)
    x, ids = rng.standard_normal((40, 3), np.float32) + 500, rng.integers(-1, 4, 40)
    x[ids < 0] = np.nan
    cotangent = rng.standard_normal(x.shape, np.float32)
    y, pull_back = jax.vjp(lambda x: segment_softmax(x, ids, 5, implementation=implementation), x)
    expected = sequence_oracle.pool("logsumexp", x, ids, 5)[2]
    dots = sequence_oracle.pool("sum", expected * cotangent, ids, 5)[0]
    assert_close(y, expected)
    assert_close(pull_back(cotangent)[0], expected * (cotangent - dots[ids]))


def test_attention():
    rng = np.random.default_rng(0)
    x, query = rng.standard_normal((3, 5, 6)), rng.standard_normal((2, 3))
    mask = np.array([[0, 1, 1, 0, 1], [0] * 5, [1] * 5], bool)
    weights = np.exp(np.einsum("bthd,hd->bth", x.reshape(3, 5, 2, 3), query) / 3**0.5)
    weights = np.repeat(weights * mask[..., None], 3, -1)
    x_with_nan = np.where(mask[..., None], x, np.nan)
    y, pull_back = jax.vjp(functools.partial(attention_pool, mask=mask), x_with_nan, query)
    assert_close(y, (weights * x).sum(1) / np.maximum(weights.sum(1), 1e-30))
    assert all(np.isfinite(gradient).all() for gradient in pull_back(y))


def test_time_major():
    x, lengths = random_values(np.random.default_rng(0), (5, 3, 2)), np.array([5, 0, 2])
    expected = [x[:5, 0].max(0), [0, 0], x[:2, 2].max(0)]
    assert_same(sequence_pool(x, "max", lengths=lengths, axis=0), expected)
    assert_same(sequence_pool(x, "MAX", mask=np.arange(5)[:, None] < lengths, axis=0), expected)


def test_nested_levels():
    sentences = ragged_pool(jnp.float32([1, 3, 2, 4, 6, 5, 1]), [0, 2, 5, 7], "Average")
    assert_same(ragged_pool(sentences, [0, 2, 3], "sum"), [6, 3])


def test_offsets_need_not_start_at_zero(implementation):
    pool = functools.partial(ragged_pool, jnp.arange(8.0), implementation=implementation)
    assert pool([1, 4, 7]).tolist() == jax.jit(pool)(np.int32([1, 4, 7])).tolist() == [2, 5]


def test_no_rows_and_no_groups(implementation):
    y, found = ragged_pool(
        jnp.ones((0, 2)), [0, 0], "max", empty=7, return_indices=True, implementation=implementation
    )
    assert (y.tolist(), found.tolist()) == ([[7, 7]], [[-1, -1]])
    assert ragged_pool(jnp.ones((3, 2)), [0], implementation=implementation).shape == (0, 2)


def test_traced_bad_guides_do_what_is_documented(implementation):
    x, options = jnp.float32([1, 2, 4, 8]), {"mode": "sum", "implementation": implementation}

    @jax.jit
    def sums(x, offsets, ids, lengths):
        padded = sequence_pool(jnp.stack([x, x]), lengths=lengths, axis=1, **options)
        return ragged_pool(x, offsets, **options), segment_pool(x, ids, 2, **options), padded

    guides = (
        np.int32([1, 3, -5, 2**31 - 1]),
        np.int32([2**31 - 1, 1, -(2**31), 2]),
        np.int32([-3, 99]),
    )
    assert [y.tolist() for y in sums(x, *guides)] == [[6, 0, 8], [0, 2], [0, 15]]
    assert_same(jax.grad(lambda x: sum(y.sum() for y in sums(x, *guides)))(x), [1, 3, 2, 2])


def test_a_new_batch_does_not_compile_again(caplog):
    x = jnp.ones((7, 3))
    for offsets, compiles in (([0, 2, 7], True), ([0, 5, 6], False)):
        caplog.clear()
        with jax.log_compiles():
            ragged_pool(x, np.array(offsets), "max", empty=2.5)
        assert ("Compiling" in caplog.text) == compiles


@pytest.mark.parametrize("mode", ["mean", "sum", "sqrt", *CHOOSING])
def test_backward_keeps_only_offsets_and_winners(implementation, mode):
    pool = functools.partial(ragged_pool, mode=mode, implementation=implementation)
    _, pull_back = jax.vjp(lambda x: pool(x, [0, 2, 50]), jnp.ones((50, 8)))
    saved = {(leaf.shape, str(leaf.dtype)) for leaf in jax.tree.leaves(pull_back)}
    assert saved - {((2, 8), "int32")} == {((3,), "int32")}


def test_packed_input_is_never_padded(implementation):
    def loss(x, offsets):
        return ragged_pool(x, offsets, "max", implementation=implementation).sum()

    x, offsets = jnp.ones((4000, 16)), jnp.zeros(2001, jnp.int32)
    memory = jax.jit(jax.grad(loss)).lower(x, offsets).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 6 * x.nbytes


@pytest.mark.parametrize("mode", ["max", "min"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_gpu_tells_an_empty_segment_from_an_infinite_one(mode, dtype):
    groups = [[-np.inf], [np.inf], [], [-2, -3], [1, np.nan, -1], [-np.nan, 2], [0.5, -4], []]
    ids = [number for number, group in enumerate(groups) for _ in group] + [-1, -9]
    x = jnp.array([value for group in groups for value in group] + [np.nan] * 2, dtype)
    found = segment_pool(x, np.int32(ids), 8, mode, implementation="xla:gpu")
    assert found.dtype == dtype
    assert_same(found, [getattr(np, mode)(group or 0) for group in groups])
