"""The same groups in every grouping, and every mode, option and implementation against one oracle.

Each column of the input is another kind of data, so that one compiled program meets them all.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jaxpool as jp

GROUPS, SIZE = 5, 12  # a window of 12 takes two stages
_random = np.random.default_rng(0)
_noise = _random.standard_normal(GROUPS * SIZE)
COLUMNS = {
    "ordinary": _noise,
    "ties and zeros": _random.integers(-2, 3, GROUPS * SIZE),
    "equal": np.full(GROUPS * SIZE, 0.1),
    "equal and large": np.full(GROUPS * SIZE, 1.7e9),
    "near 300": 300 + 0.01 * _noise,
    "near 1.7e9": 1.7e9 + 1000 * _noise,
    "tiny": 1e-25 * _noise,
    "huge": 1e25 * _noise,
}
X = np.float32(np.stack(list(COLUMNS.values()), -1))
# The groups have 12, 7, 2, 1 and 0 elements.
_PRESENT = [range(SIZE), [0, 2, 3, 6, 7, 9, 11], [4, 10], [5], []]
MASK = np.concatenate([np.isin(range(SIZE), present) for present in _PRESENT])
# Each group has a scale of its own, and some weights are 0.
WEIGHTS = np.float32(
    _random.integers(0, 4, MASK.size) * np.repeat(np.exp([0, -45, 45, 1, 0]), SIZE)
)
# The first group's scores all lie far down.
SCORES = np.float32(_random.integers(-2, 3, MASK.size) - np.repeat([1e6, 0, 50, 0, 0], SIZE))
COTANGENT = np.float32(_random.integers(1, 5, (GROUPS, len(COLUMNS))))
DIRECTION = np.float32(_random.standard_normal(X.shape))
STARTS, IDS = SIZE * np.arange(GROUPS), np.repeat(np.arange(GROUPS), SIZE)

Q = 0.3
WEIGHTED = ("mean", "sum", "logsumexp", "std", "var")
MODES = ("max", "min", *WEIGHTED, "lp", "prod", "median", "quantile")


def oracle(mode, x, w, p=2, ddof=0, eps=0, q=None):
    """One group's value, and its slopes by the elements and by the weights. None if it is empty."""
    mass, first = w.sum(), lambda value: np.eye(len(x))[np.argmax(x == value)]
    if mode != "sum" and mass <= (ddof if mode in ("std", "var") else 0):
        return None
    match mode:
        case "max" | "min":
            return getattr(np, mode)(x), first(getattr(np, mode)(x)), None
        case "median":
            low, high = np.sort(x)[[(len(x) - 1) // 2, len(x) // 2]]
            return np.median(x), (first(low) + first(high)) / 2, None
        case "quantile":
            low, high = (np.quantile(x, q, method=side) for side in ("lower", "higher"))
            share = q * (len(x) - 1) % 1
            return np.quantile(x, q), (1 - share) * first(low) + share * first(high), None
        case "count":
            return len(x), 0 * x, None
        case "lp":
            value = np.linalg.norm(x, p)
            return value, np.sign(x) * (abs(x) / (value or 1)) ** (p - 1), None
        case "prod":
            return x.prod(), np.array([np.delete(x, n).prod() for n in range(len(x))]), None
        case "sum":
            return w @ x, w, x
        case "logsumexp":
            terms = np.exp(np.minimum(x - x[w != 0].max(), 700))
            return np.log(w @ terms) + x[w != 0].max(), w * terms / (w @ terms), terms / (w @ terms)
    centred = (x - x[w != 0][0]) - w @ (x - x[w != 0][0]) / mass
    if mode == "mean":
        return w @ x / mass, w / mass, centred / mass
    plain = w @ centred**2 / (mass - ddof)
    slopes = 2 * w * centred / (mass - ddof), (centred**2 - plain) / (mass - ddof)
    if mode == "var":
        return plain + eps, *slopes
    root = np.sqrt(plain + eps)
    return root, *(slope / (2 * root) if root else 0 * slope for slope in slopes)


def expected(mode, x, mask=True, weights=1.0, scores=None, min_count=1, empty=None, **numbers):
    """Values, indices, and the gradients by `x` and by the weights, in float64."""
    x, mask = np.float64(x), np.broadcast_to(mask, len(x))
    weights = np.broadcast_to(np.float64(weights), len(x))
    values, indices = np.full(COTANGENT.shape, np.float64(empty)), np.full(COTANGENT.shape, -1)
    by_x, by_weights = np.zeros(x.shape), np.zeros(x.shape)
    for group, column in np.ndindex(values.shape):
        own = np.flatnonzero((group == IDS) & mask)
        if len(own) < min_count:
            continue
        shares = np.ones(len(own))
        if scores is not None:
            shares = np.exp(scores[own].astype(float) - scores[own].max())
            shares /= shares.sum()
        with np.errstate(all="ignore"):
            found = oracle(mode, x[own, column], weights[own] * shares, **numbers)
        if found is not None:
            values[group, column], slopes, weight_slopes = found
            indices[group, column] = own[np.argmax(slopes)] - STARTS[group]
            by_x[own, column] = slopes * COTANGENT[group, column]
            if weight_slopes is not None:
                by_weights[own, column] = weight_slopes * shares * COTANGENT[group, column]
    return values, indices, by_x, by_weights


def _each_array(function, options):
    return {k: function(v) if k in ("mask", "weights", "scores") else v for k, v in options.items()}


def _local(results, options, origins):
    """Indices count from each group's first element."""
    if not options.get("return_indices"):
        return results
    return [(y, jnp.where(at < 0, -1, at - origins[:, None])) for y, at in results]


def windows(x, modes, **options):
    return _local(jp.window_pool(x, modes, SIZE, SIZE, axes=0, **options), options, STARTS)


def sliding_windows(x, modes, **options):
    results = jp.window_pool(x, modes, SIZE, 1, "CAUSAL", axes=0, **options)
    return _local(jax.tree.map(lambda y: y[SIZE - 1 :: SIZE], results), options, STARTS)


def _batched(pool):
    def run(x, modes, **options):
        def split(array):
            return array.reshape(GROUPS, SIZE, *array.shape[1:])

        return pool(split(x), modes, **_each_array(split, options))

    return run


def sharded(x, modes, **options):
    mesh = jax.make_mesh((5,), ("t",), (AxisType.Auto,))
    return jp.sharded_global_pool(x, modes, mesh=mesh, partition=P(None, "t"), **options)


def ragged(x, modes, **options):
    return _local(jp.ragged_pool(x, [*STARTS, len(x)], modes, **options), options, STARTS)


def segments(x, modes, **options):
    """The groups' elements take turns, and are gathered from the table `x`."""
    order = np.arange(len(x)).reshape(GROUPS, SIZE).T.ravel()
    options = _each_array(lambda array: array[order], options)
    results = jp.segment_pool(x, IDS[order], GROUPS, modes, rows=order, **options)
    if options.get("return_indices"):
        return [(y, jnp.where(at < 0, -1, at // GROUPS)) for y, at in results]
    return results


def spans(x, modes, **options):
    """Two more spans cut the groups into pieces."""
    results = jp.span_pool(x, [*STARTS, 3, 22], [*(STARTS + SIZE), 6, 29], modes, **options)
    return _local(jax.tree.map(lambda y: y[:GROUPS], results), options, STARTS)


GROUPINGS = {
    "windows": windows,
    "sliding windows": sliding_windows,
    "global": _batched(jp.global_pool),
    "sharded": _batched(sharded),
    "sequence": _batched(jp.sequence_pool),
    "ragged": ragged,
    "segments": segments,
    "spans": spans,
}
OF_ROWS = ("sequence", "ragged", "segments", "spans")
# Other implementations compile to the same programs as these, as far as statistics go.
IMPLEMENTATIONS = {
    "windows": [None, "reference", "xla:tpu"],
    "sliding windows": [None, "xla:cpu", "xla:gpu"],
    "global": [None, "reference"],
    "sharded": [None],
    "sequence": [None, "xla"],
    "ragged": [None, "reference"],
    "segments": [None, "reference", "xla:gpu"],
    "spans": [None, "xla:gpu"],
}
each_implementation = pytest.mark.parametrize(
    ("grouping", "how"),
    [
        pytest.param(name, how, marks=[pytest.mark.extended] * bool(how))
        for name, hows in IMPLEMENTATIONS.items()
        for how in hows
    ],
)
each_grouping = pytest.mark.parametrize("grouping", GROUPINGS)


def faults(found, wanted, what, floor=0):
    """Errors beyond rounding, relative to `floor` or the largest of their group and column.

    What float32 cannot hold is left out: the variance of huge numbers, say.
    """
    found, wanted = (np.float64(a).reshape(GROUPS, -1, len(COLUMNS)) for a in (found, wanted))
    size = np.maximum(abs(wanted).max(1), floor)
    fits = (size < 1e36) & ((size > 1e-30) | (size == 0))
    errors = abs(found - wanted).max(1)
    return [
        f"{what} of {list(COLUMNS)[column]!r} in group {group}: "
        f"off by {errors[group, column]:.2g} in {size[group, column]:.2g}"
        for group, column in np.argwhere(~(errors <= 2e-5 * size) & fits)
    ]


def check(grouping, modes, x=X, how=None, numbers=None, **options):
    numbers, pool, wrong = numbers or {}, GROUPINGS[grouping], []
    for mode in modes:
        own = {k: v for k, v in numbers.items() if mode in ("lp" if k == "p" else "std var")}
        own |= {"q": Q} if mode == "quantile" else {}

        @jax.jit
        def everything(x, weights, mode=mode, own=own):
            def run(x, weights):
                given = options if weights is None else options | {"weights": weights}
                return pool(x, (mode,), implementation=how, empty=7, **own, **given)[0]

            traced, pull_back = jax.vjp(run, x, weights)
            return run(x, weights), traced, *pull_back(COTANGENT)

        weights = options.get("weights")
        each = None if weights is None else np.broadcast_to(weights[:, None], x.shape)
        plain, traced, by_x, by_weights = everything(x, each)
        values, _, wanted_x, wanted_weights = expected(mode, x, empty=7, **own, **options)
        for found in (plain, traced):  # a logarithm's error is the relative one of its argument
            wrong += faults(found, values, mode, floor=mode == "logsumexp")
        # Where a result does not fit, its derivatives need not.
        fits = np.repeat((abs(values) < 1e36) & ((abs(values) > 1e-30) | (values == 0)), SIZE, 0)
        wrong += faults(np.where(fits, by_x, 0), wanted_x * fits, f"the gradient of {mode}")
        if weights is not None:
            # This gradient is a difference of terms near 1 / mass, in the columns of that scale.
            fits[:, 2:], mass = False, np.bincount(IDS, weights * MASK)[:, None]
            floor = 0 if mode == "sum" else 1 / np.where(mass, mass, np.inf)
            both = (np.where(fits, gradient, 0) for gradient in (by_weights, wanted_weights))
            wrong += faults(*both, f"{mode} by its weights", floor)
    assert not wrong, "; ".join(dict.fromkeys(wrong))


def distinct(modes, grouping, how):
    """The modes that the grouping has, less those whose program another case has."""
    same = ()
    if "windows" in grouping and how:  # whose stages are plain JAX
        same = ("lp", "logsumexp", "prod", *("std", "var") * (how in ("xla:gpu", "xla:tpu")))
    if grouping == "spans":
        same = ("median", "quantile")
    elif how:
        same = (*same, "median")  # which is a quantile
    return [mode for mode in modes if mode not in same]


@each_implementation
def test_every_mode_with_a_mask(grouping, how):
    poisoned = np.where(MASK[:, None], X, np.nan)
    check(grouping, distinct(MODES, grouping, how), poisoned, how, mask=MASK)


@each_implementation
def test_every_weighted_mode(grouping, how):
    check(grouping, distinct(WEIGHTED, grouping, how), how=how, mask=MASK, weights=WEIGHTS)


@each_grouping
def test_the_kernels_that_take_no_mask(grouping):
    check(grouping, ["std", "var"])
    check(grouping, ["std", "lp"], numbers={"ddof": 1, "eps": 1e-3, "p": 3})


@each_grouping
def test_the_count_is_int32_and_ignores_the_values(grouping):
    pool, poisoned = GROUPINGS[grouping], np.full_like(X, np.nan)
    for options in ({}, {"mask": MASK}, {"mask": MASK, "min_count": 2, "empty": -1}):
        found, _ = pool(poisoned, ("count", "mean"), **options)
        assert found.dtype == np.int32
        np.testing.assert_array_equal(found, expected("count", X, **{"empty": 0} | options)[0])
    with pytest.raises(ValueError, match=r"`weights` apply to.*not count"):
        pool(X, ("count",), weights=WEIGHTS)


@pytest.mark.parametrize("q", [0, 0.07, 1 / 3, 0.9, 1])
def test_rolling_quantiles_agree_with_pandas(q, require_peer):
    require_peer("pandas")
    import pandas as pd

    x = np.where(_random.random(300) < 0.2, np.nan, _random.standard_normal(300)).astype("float32")
    for window in (5, 60):
        options = {"mask": x == x, "min_count": 2, "empty": np.nan, "q": q, "axes": 0}
        found = jp.window_pool(x, "quantile", window, 1, "CAUSAL", **options)
        wanted = pd.Series(x).rolling(window, min_periods=2).quantile(q)
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("grouping", OF_ROWS)
def test_scores(grouping):
    check(grouping, WEIGHTED, mask=MASK, scores=SCORES)


@each_grouping
def test_a_tuple_of_modes_with_every_option(grouping):
    modes, numbers = ("max", "mean", "var", "lp"), {"ddof": 2, "eps": 0.5, "p": 1.5}
    found = GROUPINGS[grouping](X, modes, mask=MASK, min_count=2, empty=7, **numbers)
    for mode, values in zip(modes, found, strict=True):
        assert not faults(values, expected(mode, X, MASK, min_count=2, empty=7, **numbers)[0], mode)
    narrow = GROUPINGS[grouping](X, ("min", "logsumexp"), dtype="bfloat16")
    assert [values.dtype for values in narrow] == [jnp.bfloat16] * 2


@each_grouping
def test_too_few_elements_give_no_index_and_no_gradient(grouping):
    options = {"mask": MASK, "min_count": 3, "empty": 7}
    found = GROUPINGS[grouping](X, ("max", "min"), return_indices=True, **options)
    for mode, (values, indices) in zip(("max", "min"), found, strict=True):
        wanted = expected(mode, X, **options)
        np.testing.assert_array_equal(values, wanted[0])
        np.testing.assert_array_equal(indices, wanted[1])
    # A weight of 0 still counts as an element, and a large one does not count as several.
    check(grouping, ["sum"], mask=MASK, weights=WEIGHTS, min_count=3)


@pytest.mark.parametrize(
    ("grouping", "how"), [*((name, None) for name in GROUPINGS), ("ragged", "reference")]
)
def test_second_derivatives(grouping, how):
    """Beside central differences of the oracle's gradient, on the columns with a scale of 1."""
    step, options = 1e-6, {"mask": MASK if grouping != "windows" else None}
    mask = True if options["mask"] is None else MASK
    for mode, columns in {"var": 3, "logsumexp": 3, "prod": 3, "std": 1, "lp": 1}.items():

        def total(x, mode=mode):
            (values,) = GROUPINGS[grouping](x, (mode,), mask=options["mask"], implementation=how)
            return (jnp.where(jnp.isfinite(values), values, 0) * COTANGENT).sum()

        x = np.where(np.arange(len(COLUMNS)) < 3, X, np.float32(1))
        if how == "reference":
            second = jax.grad(lambda x: (jax.grad(total)(x) * DIRECTION).sum())
        else:
            second = functools.partial(lambda x: jax.jvp(jax.grad(total), (x,), (DIRECTION,))[1])
        above, below = (
            expected(mode, x + h * np.float64(DIRECTION), mask)[2] for h in (step, -step)
        )
        found, wanted = jax.jit(second)(x)[:, :columns], (above - below)[:, :columns] / (2 * step)
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4, err_msg=mode)


GIANT = 2**20 + 3
GIANT_GROUPINGS = {
    "window": lambda x, modes, **k: jp.window_pool(x, modes, GIANT - 3, 7, axes=0, **k),
    "global": lambda x, modes, **k: jp.global_pool(x[:-3], modes, axes=0, keepdims=True, **k),
    "sequence": lambda x, modes, **k: jp.sequence_pool(x[None], modes, lengths=[GIANT - 3], **k),
    "ragged": lambda x, modes, **k: jp.ragged_pool(x, [0, *[GIANT - 3] * 20000], modes, **k),
    "segment": lambda x, modes, **k: jp.segment_pool(
        x, np.maximum(np.arange(GIANT) - GIANT + 4, 0), 20000, modes, **k
    ),
    "span": lambda x, modes, **k: jp.span_pool(
        x, np.zeros(600, int), [GIANT - 3, *range(599)], modes, **k
    ),
}


@pytest.mark.parametrize("how", [None, "xla:gpu"])
@pytest.mark.parametrize("grouping", GIANT_GROUPINGS)
def test_one_giant_group(grouping, how):
    x = np.float32(np.stack([np.full(GIANT, 300), _random.normal(300, 1, GIANT)], -1))
    wide, pool = (
        np.float64(x[:-3]),
        functools.partial(GIANT_GROUPINGS[grouping], implementation=how),
    )
    found = [y[0] for y in jax.jit(lambda x: pool(x, ("mean", "sum", "std")))(x)]
    np.testing.assert_allclose(found, [wide.mean(0), wide.sum(0), wide.std(0)], rtol=2e-5)
