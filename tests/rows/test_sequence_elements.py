"""`rows`, masks, weights, scores, tuples of modes and spans, against the oracle and PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.conformance import assert_close, assert_same, random_values
from support.sequence_oracle import pool_members
from support.versions import enable_x64

from jaxpool import ragged_pool, segment_pool, sequence_pool, span_pool

CHOOSING = ("max", "min", "first", "last")
WEIGHTED = ("sum", "mean", "sqrt", "logsumexp", "std", "var")
SUMMARY = ("mean", "max", "min", "std", "var", "sum")
ELEMENTS, TABLE, FEATURES = 45, 12, (2, 5)


def form_of(rng, form):
    """A function of the values and the modes, its traced guide, and each group's elements."""
    if form == "ids":
        ids = rng.choice([-1, 0, 2, 3, 3, 3, 4], ELEMENTS)
        members = [np.flatnonzero(ids == group) for group in range(4)]
        return lambda x, ids, mode, **o: segment_pool(x, ids, 4, mode, **o), ids, members
    if form == "offsets":
        offsets = np.array([2, 6, 6, 30, 43])
        return ragged_pool, offsets, list(map(np.arange, offsets[:-1], offsets[1:]))
    if form == "spans":
        bounds = np.array([[20, 2, 9, 4, 33], [30, 26, 9, 12, 42]])
        members = list(map(np.arange, *bounds))
        return lambda x, bounds, mode, **o: span_pool(x, *bounds, mode, **o), bounds, members

    def padded(x, _, mode, **options):
        return jax.tree.map(lambda y: y[None], sequence_pool(x, mode, axis=0, **options))

    return padded, 0, [np.arange(ELEMENTS)]


def check(form, modes, given, implementation=None, **options):
    """`given` says how many feature axes each array has. All that is absent holds NaN."""
    rng = np.random.default_rng(list(f"{form}{modes}{given}".encode()))
    pool, guide, members = form_of(rng, form)
    fixed, present = {}, np.zeros((ELEMENTS, 1, 1), bool)
    present[np.concatenate(members)] = True

    def shape(name):
        return (ELEMENTS, *FEATURES[: given[name]])

    def lifted(array):
        return array.reshape(array.shape + (1,) * (3 - array.ndim))

    rows = np.arange(ELEMENTS)
    if "rows" in given:
        rows = fixed["rows"] = rng.choice([-1, -5, *range(1, TABLE)], ELEMENTS)
        present &= lifted(rows >= 0)
        rows = rows.clip(0, TABLE - 1)
    if "mask" in given:
        fixed["mask"] = rng.random(shape("mask")) < 0.7
        present = present & lifted(fixed["mask"])
    x = rng.standard_normal((TABLE if "rows" in given else ELEMENTS, *FEATURES), np.float32)
    used = np.zeros(x.shape, bool)
    np.logical_or.at(used, rows, present)
    x[~used] = np.nan
    arrays = {"x": x}
    for name in {"weights", "scores"} & {*given}:
        values = np.random.default_rng(len(name)).random(shape(name), np.float32) + 0.5
        is_used = present.any(tuple(range(1 + given[name], 3)))
        arrays[name] = np.where(
            is_used.reshape(lifted(is_used).shape[: values.ndim]), values, np.nan
        )
    options.setdefault("empty", 0)
    if "scores" in arrays:
        arrays["scores"] += 100
    cotangent = rng.standard_normal((len(modes), len(members), *FEATURES), np.float32)
    indices = set(modes) <= set(CHOOSING)

    @jax.jit
    def run(arrays, guide, fixed):
        def ours(arrays, **more):
            others = {name: array for name, array in arrays.items() if name != "x"}
            more |= {**others, **fixed, **options}
            return pool(arrays["x"], guide, modes, implementation=implementation, **more)

        values, pull_back = jax.vjp(lambda arrays: jnp.stack(ours(arrays)), arrays)
        found = ours(arrays, return_indices=True) if indices else ours(arrays)
        return values, found, *pull_back(cotangent)

    def expected(arrays):
        others = {name: lifted(array) for name, array in arrays.items() if name != "x"}
        others |= {"mask": present, **options}
        pairs = [pool_members(mode, arrays["x"][rows], members, **others) for mode in modes]
        return tuple(map(np.stack, zip(*pairs, strict=True)))

    values, found, gradients = run(arrays, guide, fixed)
    wanted, winners = expected(arrays)
    assert_close(values, wanted)
    assert_close(jnp.stack([y[0] for y in found] if indices else found), wanted)
    if indices:
        assert_same(np.stack([y[1] for y in found]), winners)
    for name, array in arrays.items():
        step = 1e-6 * rng.standard_normal(array.shape)
        ahead, behind = (expected(arrays | {name: array + s})[0] for s in (step, -step))
        slope = np.vdot(ahead - behind, cotangent) / 2e-6
        assert not np.asarray(gradients[name])[np.isnan(array)].any()
        np.testing.assert_allclose(np.vdot(gradients[name], step) / 1e-6, slope, 2e-4, 2e-4)


QUICK = [
    ("offsets", ("sum", "mean"), {"rows": 0, "weights": 0}),
    ("ids", ("sum", "std"), {"rows": 0, "scores": 1}),
    ("ids", SUMMARY, {"rows": 0}),
    ("padded", ("mean", "max"), {"mask": 2}),
    ("spans", ("mean", "max"), {}),
]


@pytest.mark.parametrize(("form", "modes", "given"), QUICK, ids=str)
def test_the_common_jobs(form, modes, given):
    check(form, modes, given)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("form", "modes", "given", "implementation"),
    [
        (*QUICK[0], "reference"),
        (*QUICK[1], "xla"),
        (*QUICK[2], "xla:gpu"),
        ("padded", SUMMARY, {}, "xla"),
        ("padded", ("mean", "std"), {"mask": 0}, "xla:gpu"),
        ("offsets", ("max", "std"), {"rows": 0, "mask": 0}, "xla"),
        ("offsets", CHOOSING, {"mask": 1}, None),
        ("offsets", ("max", "min"), {"rows": 0}, None),
        ("offsets", ("sqrt", "logsumexp", "prod"), {"rows": 0, "mask": 1}, None),
        ("ids", ("max", "last"), {"rows": 0, "mask": 2}, "reference"),
        ("ids", WEIGHTED, {"mask": 2, "weights": 1, "scores": 0}, None),
        ("padded", ("mean", "std"), {"rows": 0, "mask": 0, "scores": 2}, None),
        ("spans", ("mean", "sqrt", "std"), {}, "xla:gpu"),
        ("spans", CHOOSING, {"mask": 1}, None),
        ("spans", ("sqrt", "var"), {"rows": 0}, "reference"),
        ("spans", WEIGHTED, {"weights": 0, "scores": 1}, None),
    ],
    ids=str,
)
def test_arguments_compose(form, modes, given, implementation):
    check(form, modes, given, implementation, empty=-3)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("form", "given", "implementation"),
    [("offsets", {}, None), ("ids", {}, "xla"), ("offsets", {"weights": 0}, None)],
    ids=str,
)
def test_ddof_and_eps(form, given, implementation):
    check(form, ("var", "std"), given, implementation, ddof=5, eps=0.25, empty=7)


@pytest.mark.parametrize("implementation", [None, "xla"])
def test_a_summary_of_special_values(implementation):
    x = jnp.float32([3e38, -3e38, 1e-30, 3e-30, 1, np.nan, np.nan, -np.inf, -np.inf, 0.1, 0.1, 0.1])

    @jax.jit
    def run(x):
        pool = functools.partial(ragged_pool, x, [0, 2, 4, 7, 9, 12], implementation=implementation)
        return pool(("std", "max", "min")), pool(("max", "min"), return_indices=True)

    (std, *extremes), chosen = run(x)
    np.testing.assert_allclose(std[:4], [3e38, 1e-30, np.nan, np.nan], rtol=1e-6)
    assert std[4] < 1e-8
    for value, (same, index), winners in zip(
        extremes, chosen, ([0, 3, 5, 7, 9], [1, 2, 5, 7, 9]), strict=True
    ):
        assert_same(index, winners)
        assert_same(value, x[index])
        assert_same(same, x[index])


@pytest.mark.parametrize("implementation", [None, "xla"])
def test_the_deviation_of_a_lone_group_whose_sum_overflows(implementation):
    x = jnp.float32([[3e38, -3e38], [2e38, -1e38]])
    for weights in (None, [1.0, 1.0]):
        found = sequence_pool(x, "std", weights=weights, implementation=implementation)
        np.testing.assert_allclose(found, [5e37, 1e38], rtol=1e-6)


def test_a_masked_element_does_not_win_against_minus_infinity():
    x, mask = jnp.full((3, 2), -np.inf), np.array([[0, 1], [1, 0], [1, 0]])
    pool = functools.partial(sequence_pool, mode="max", axis=0, mask=mask, return_indices=True)
    _, pull_back, found = jax.vjp(pool, x, has_aux=True)
    assert_same(found, [1, 0])
    assert_same(pull_back(jnp.ones(2))[0], [[0, 1], [1, 0], [0, 0]])


def test_a_weight_of_zero_hides_nan_and_keeps_its_gradient():
    table, weights = jnp.float32([[2], [np.nan], [5]]), jnp.float32([1, 0, 0])

    def total(weights):
        return ragged_pool(table, [0, 3], "sum", rows=[0, 1, 2], weights=weights).sum()

    assert total(weights) == 2
    assert_same(jax.grad(total)(weights), [2, 0, 5])
    assert_same(jax.jacfwd(total)(weights), [2, 0, 5])


def test_padded_look_ups_share_their_table():
    table, rows = jnp.float32([[1], [2], [4]]), np.array([[2, 0, 2], [-1, 1, 0], [0, 0, 0]])
    values, found = sequence_pool(table, "max", rows=rows, lengths=[2, 3, 0], return_indices=True)
    assert (values.tolist(), found.tolist()) == ([[4], [2], [0]], [[0], [1], [-1]])


@pytest.mark.extended
def test_look_ups_keep_the_split_of_the_batch_and_of_the_features():
    mesh = jax.make_mesh((2, 2), ("a", "b"), (jax.sharding.AxisType.Explicit,) * 2)
    table, rows = np.arange(12.0).reshape(3, 4), np.int32([[0, 2], [1, 1]])
    with jax.set_mesh(mesh):
        x, at = jax.device_put(table, jax.P(None, "b")), jax.device_put(rows, jax.P("a"))
        y, pull_back = jax.vjp(lambda x: sequence_pool(x, "sum", rows=at), x)
        assert y.sharding.spec == jax.P("a", "b")
        assert_same(y, table[rows].sum(1))
        assert_same(pull_back(jnp.ones_like(y))[0], np.tile([[1], [2], [1]], 4))


def test_one_mask_and_one_weight_for_the_whole_batch():
    x = np.arange(18, dtype=np.float32).reshape(2, 3, 3)
    found = sequence_pool(x, "sum", mask=[1, 0, 1], weights=[2.0, 1.0, 3.0])
    assert_same(found, 2 * x[:, 0] + 3 * x[:, 2])


@pytest.mark.extended
@pytest.mark.parametrize("dtype", ["int8", "bool", "bfloat16", "complex64"])
def test_dtypes_of_gathered_rows(dtype):
    table, rows = np.array([[100], [1]]).astype(jnp.dtype(dtype)), np.zeros(640, int)
    value = table[0, 0].item()
    total, mean = ragged_pool(table, [0, 640], ("sum", "mean"), rows=rows)
    assert (total.item(), mean.item()) == (640 * value, value)
    assert total.dtype == (dtype if dtype in ("bfloat16", "complex64") else "int32")


def test_several_results_all_get_the_dtype():
    x = jnp.array([1, 1 + 2**-7], jnp.bfloat16)
    mean, peak = ragged_pool(x, [0, 2], ("mean", "max"), dtype="float32")
    assert (mean.dtype, peak.dtype) == ("float32", "float32")
    assert (mean.item(), peak.item()) == (1 + 2**-8, 1 + 2**-7)


@pytest.mark.extended
def test_second_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    ids, rows = np.array([1, 0, 1, 1, 0, -1, 0]), np.array([0, 1, 2, 3, 3, 0, 2])

    def loss(flat):
        x, scores = flat[:8].reshape(4, 2), flat[8:]
        pooled = segment_pool(x, ids, 2, "sum", rows=rows, scores=scores)
        return jnp.sin(pooled + sum(segment_pool(x, ids, 2, ("std", "max"), rows=rows))).sum()

    at, step = rng.standard_normal((2, 15))
    with enable_x64():
        gradient = jax.jit(jax.grad(loss))
        expected = (gradient(at + 1e-6 * step) - gradient(at - 1e-6 * step)) / 2e-6
    found = jax.jit(jax.hessian(loss))(np.float32(at)) @ np.float32(step)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("by_offsets", [False, True])
def test_vmap_does_not_copy_a_shared_table(native, by_offsets):
    rng = np.random.default_rng(0)
    table, rows = random_values(rng, (4000, 4)), rng.integers(0, 4000, (16, 6))
    offsets, ids = np.tile([1, 3, 5], (16, 1)), np.tile([-1, 0, 0, 1, 1, -1], (16, 1))

    def pool(table, rows, guide):
        ours = ragged_pool if by_offsets else functools.partial(segment_pool, num_segments=2)
        total = ours(table, guide, mode="sum", rows=rows)
        return total, *ours(table, guide, mode="max", rows=rows, return_indices=True)

    arguments = table, rows, offsets if by_offsets else ids
    program = jax.jit(jax.vmap(pool, (None, 0, 0))).lower(*arguments).compile()
    assert program.memory_analysis().temp_size_in_bytes < table.nbytes
    pairs = table[rows[:, 1:5]].reshape(16, 2, 2, 4)
    expected = pairs.sum(2), pairs.max(2), pairs.argmax(2) + np.array([[1], [3]])
    for found, wanted in zip(program(*arguments), expected, strict=True):
        assert_close(found, wanted)


@pytest.mark.parametrize(
    ("modes", "gathers", "weighted"),
    [(("mean",), True, True), (("mean", "max", "std"), True, False), (("mean",), False, True)],
    ids=str,
)
def test_neither_gathered_nor_weighted_rows_are_stored(native, modes, gathers, weighted):
    count, features = 20_000, 64

    def loss(x, weights, ids, rows):
        more = {"rows": rows if gathers else None, "weights": weights if weighted else None}
        return sum((y**2).sum() for y in segment_pool(x, ids, 50, modes, **more))

    x, marks = jnp.ones((100 if gathers else count, features)), jnp.zeros(count, jnp.int32)
    program = jax.jit(jax.grad(loss, (0, 1))).lower(x, jnp.ones(count), marks, marks).compile()
    assert program.memory_analysis().temp_size_in_bytes < count * features * 4 / 5


@pytest.mark.extended
def test_many_traced_spans_in_a_batch():
    rng = np.random.default_rng(0)
    x, (starts, ends) = random_values(rng, (2, 50, 3)), rng.integers(-9, 60, (2, 2, 70))
    found = jax.jit(functools.partial(span_pool, mode="sum"))(x, starts, ends)
    inside = (starts[..., None] <= np.arange(50)) & (np.arange(50) < ends[..., None])
    assert_close(found, inside @ np.float64(x))


@pytest.mark.parametrize("how", [None, "xla:gpu"])
@pytest.mark.parametrize(("mode", "rows"), [("max", 600), ("min", 64), ("sum", 600), ("max", 5)])
def test_spans_of_every_length_with_ties_and_their_gradient(how, mode, rows):
    rng = np.random.default_rng(0)
    x, cotangent = random_values(rng, (rows, 3), special=mode != "sum"), random_values(rng, (90, 3))
    starts = np.r_[0, 0, rng.integers(0, rows, 88)]
    ends = np.minimum(starts + np.r_[rows, 0, np.int32(rows ** rng.random(88))], rows)
    values, gradient = np.zeros((90, 3)), np.zeros(x.shape)
    for span, (start, end) in enumerate(zip(starts, ends, strict=True)):
        if mode == "sum":
            values[span] = x[start:end].sum(0)
            gradient[start:end] += cotangent[span]
        elif start < end:
            winners = start + getattr(np, f"arg{mode}")(x[start:end], 0), range(3)
            values[span] = x[winners]
            gradient[winners] += cotangent[span]

    @jax.jit
    def run(x):
        pool = functools.partial(span_pool, starts=starts, ends=ends, mode=mode, implementation=how)
        traced, pull_back = jax.vjp(pool, x)
        return pool(x), traced, *pull_back(cotangent)

    jax.tree.map(assert_close, run(x), (values, values, gradient))


@pytest.mark.parametrize(
    ("dtype", "odd"), [("float32", 1.0), ("float32", np.nan), ("bfloat16", np.inf)]
)
@pytest.mark.parametrize("how", ["xla:gpu", "xla:tpu"])
def test_spans_on_a_gpu_or_tpu_keep_odd_values_to_themselves(how, dtype, odd):
    rng = np.random.default_rng(0)
    x, cotangent = (random_values(rng, (2, rows, 3, 2), dtype) for rows in (30, 5))
    x[0, 4, 1, 0], x[1, 29], cotangent[1, 2, 0, 1] = odd, odd, -odd
    starts, ends = np.array([[0, 3, 9, 9, 5], [2, 2, 20, -4, 8]]), np.array([[5, 30, 9, 4, 6]] * 2)
    ends[1] = 12, 3, 28, 7, 29
    inside = (starts[..., None] <= np.arange(30)) & (np.arange(30) < ends[..., None])

    @jax.jit
    def run(x, starts, ends):
        pool = jax.vmap(functools.partial(span_pool, mode="sum", implementation=how))
        values, pull_back = jax.vjp(lambda x: pool(x, starts, ends), x)
        return values, *pull_back(cotangent)

    assert ("dot_general" in run.lower(x, starts, ends).as_text()) == (how == "xla:tpu")
    values, gradient = run(x, starts, ends)
    assert values.dtype == gradient.dtype == x.dtype
    inside = inside[..., None, None]
    assert_close(values, np.where(inside, np.float64(x)[:, None], 0).sum(2))
    assert_close(gradient, np.where(inside, np.float64(cotangent)[:, :, None], 0).sum(1))


X = jnp.ones((4, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ragged_pool(X, [0, 2], rows=[0, 4]), "`rows` holds 4, and the values have 4"),
        (lambda: ragged_pool(X, [0, 3], rows=[0, 1]), "`offsets` reach 3, past the end of the 2"),
        (lambda: ragged_pool(X, [0, 1], rows=[0.0]), "`rows` must hold integers"),
        (lambda: ragged_pool(X, [0, 1], rows=[[0]]), r"`rows` has shape \(1, 1\)"),
        (lambda: segment_pool(X, [0, 0], 1, rows=[0]), r"`segment_ids` has shape \(2,\).*`rows`"),
        (lambda: ragged_pool(X, [0, 1], rows=[0], weights=X), r"`weights` of shape.*\(1,\)"),
        (lambda: ragged_pool(X, [0, 4], scores=np.ones((4, 3))), r"`scores` of shape \(4, 3\)"),
        (lambda: ragged_pool(X, [0, 4], ("mean", "max"), scores=X), "`scores` apply.*not max"),
        (lambda: ragged_pool(X, [0, 4], "std", scores=X, ddof=1), "`ddof`.*`scores`"),
        (lambda: ragged_pool(X, [0, 4], "mean", eps=1e-5), "`eps` applies to std and var"),
        (lambda: ragged_pool(X, [0, 4], "std", ddof=-1), "`ddof` must be 0 or more, and finite"),
        (lambda: ragged_pool(X, [0, 4], ()), "`mode` is empty"),
        (lambda: ragged_pool(X, [0, 4], ("max", "std"), return_indices=True), "not std"),
        (lambda: span_pool(X, [0], [5]), "`ends` reach 5, past the end of the 4 rows"),
        (lambda: span_pool(X, [-1], [2]), "`starts` must not be negative"),
        (lambda: span_pool(X, [3], [2]), "from 3 to 2"),
        (lambda: span_pool(X, [0, 1], [2]), r"`ends` has shape \(1,\)"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.extended
def test_one_span():
    assert span_pool(jnp.arange(4.0), [1], [3]).tolist() == [1.5]


def test_no_elements_no_table_and_no_spans():
    none = np.zeros(0, int)
    assert ragged_pool(X, [0, 0], rows=none, empty=7).tolist() == [[7, 7]]
    assert ragged_pool(X[:0], [0, 1], rows=[-1], empty=7).tolist() == [[7, 7]]
    assert span_pool(X, none, none).shape == (0, 2)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_pytorch_embedding_bag(torch, mode):
    rng = np.random.default_rng(0)
    offsets = np.r_[0, rng.integers(0, 40, 30).cumsum()]
    rows, weights = rng.integers(0, 50, offsets[-1]), rng.random(offsets[-1], np.float32)
    arrays = [rng.standard_normal((50, 70), np.float32), weights][: 2 if mode == "sum" else 1]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = torch.nn.functional.embedding_bag(
        torch.tensor(rows),
        tensors[0],
        torch.tensor(offsets),
        mode=mode,
        padding_idx=0,
        per_sample_weights=tensors[1] if mode == "sum" else None,
        include_last_offset=True,
    )
    cotangent = rng.standard_normal(y.shape, np.float32)
    y.backward(torch.tensor(cotangent))

    def bag(table, weights=None):
        return ragged_pool(table, offsets, mode, rows=np.where(rows, rows, -1), weights=weights)

    values, pull_back = jax.vjp(bag, *arrays)
    assert_close(values, y.detach().numpy())
    for gradient, tensor in zip(pull_back(cotangent), tensors, strict=True):
        assert_close(gradient, tensor.grad.numpy())


def test_pytorch_scatter_reduce(torch):
    rng = np.random.default_rng(0)
    nodes, ids = rng.standard_normal((300, 20), np.float32), rng.integers(0, 30, 300)
    rows, x = rng.permutation(300), torch.tensor(nodes, requires_grad=True)
    index, zeros = torch.tensor(ids)[:, None].expand(-1, 20), torch.zeros(31, 20)
    names = ("sum", "mean", "amax", "amin")
    y = torch.stack([zeros.scatter_reduce(0, index, x[rows], n, include_self=False) for n in names])
    y.sum().backward()
    pool = functools.partial(segment_pool, mode=("sum", "mean", "max", "min"), rows=rows)
    values, pull_back = jax.vjp(lambda x: jnp.stack(pool(x, ids, 31)), nodes)
    assert_close(values, y.detach().numpy())
    assert_close(pull_back(jnp.ones(y.shape))[0], x.grad.numpy())
