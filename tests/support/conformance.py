"""Random window problems, and the one check that every implementation must pass on them."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from support import oracle

PORTABLE = ["reference", "xla:cpu", "xla:gpu", "xla:tpu"]
FUNCTIONS = {
    "max": jaxpool.max_pool,
    "min": jaxpool.min_pool,
    "mean": jaxpool.avg_pool,
    "sum": jaxpool.sum_pool,
    "lp": jaxpool.lp_pool,
}
# Half a unit in the last place for the narrow floats, which round once; summing error for the rest.
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-11 + 1e-5, "bfloat16": 2**-8 + 1e-5}


def assert_close(actual, expected):
    tolerance = TOLERANCE.get(str(actual.dtype), 0)
    assert actual.shape == np.shape(expected)
    floor = 10 * min(tolerance, 1e-5)
    np.testing.assert_allclose(np.asarray(actual, np.float64), expected, rtol=tolerance, atol=floor)


def assert_same(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(np.asarray(actual, np.float64), np.asarray(expected, np.float64))


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_values(rng, shape, dtype="float32", special=False):
    """Few distinct values, so that ties are common."""
    dtype = jnp.dtype(dtype)
    if dtype == bool:
        return rng.random(shape) < 0.3
    if dtype.kind in "iu":
        limits = np.iinfo(dtype if dtype.itemsize < 4 else np.int16)
        return rng.choice(
            [*rng.integers(limits.min, limits.max, 6), limits.min, limits.max], shape
        ).astype(dtype)
    values = rng.integers(-6, 7, shape) / 4
    if special:
        odd = rng.choice([np.nan, np.inf, -np.inf, -np.inf, np.inf], shape)
        values = np.where(rng.random(shape) < pick(rng, [0.05, 0.9]), odd, values)
    return values.astype(dtype)


def random_geometry(rng, rank, longest=9):
    """Sizes of the pooled axes, and keyword arguments that fit them."""
    window = [int(rng.integers(1, 6 if rank < 3 else 4)) for _ in range(rank)]
    dilation = [pick(rng, [1, 1, 1, 2, 3]) for _ in range(rank)]
    pairs = [tuple(pick(rng, [-1, 0, 0, 1, 1, 2, 4]) for _ in range(2)) for _ in range(rank)]
    padding = pick(rng, ["VALID", "SAME", "SAME_LOWER", pairs, pairs, pairs])
    sizes = []
    for k, d, pair in zip(window, dilation, pairs, strict=True):
        least = (k - 1) * d + 1 - (sum(pair) if padding is pairs else 0)
        sizes.append(
            max(least, 1 - sum(min(side, 0) for side in pair)) + int(rng.integers(longest))
        )
    return sizes, {
        "window_shape": tuple(window),
        "strides": tuple(pick(rng, [1, 1, 2, 2, 3, 4]) for _ in range(rank)),
        "padding": padding,
        "dilation": tuple(dilation),
        "ceil_mode": pick(rng, [False, False, True, "keep"]),
    }


def random_problem(rng, mode, dtype="float32", rank=None):
    rank = rank or pick(rng, [1, 2, 2, 2, 3])
    sizes, options = random_geometry(rng, rank, longest=[40, 9, 4, 2][rank - 1])
    batch = pick(rng, [(), (1,), (3,), (2, 5)])
    if rng.random() < 0.3:
        shape, options["axes"] = (*batch, pick(rng, [1, 7]), *sizes), tuple(range(-rank, 0))
    else:
        shape = (*batch, *sizes, pick(rng, [1, 3, 4, 8, 19, 37, 70]))
    if mode == "mean":
        options["count_include_pad"] = pick(
            rng, [True, False, tuple(map(bool, rng.integers(0, 2, rank)))]
        )
        options["divisor"] = pick(rng, [None, None, None, 3])
    if mode == "lp":
        options["p"] = pick(rng, [1, 2, 2, 3, 1.5, 0.5])
    if rng.random() < 0.3:
        options["mask"] = rng.random([pick(rng, [1, n, n]) for n in shape]) < pick(rng, [0.3, 0.8])
    if rng.random() < 0.3:
        options["empty"] = 1
    return random_values(rng, shape, dtype, special=mode != "lp" and rng.random() < 0.4), options


def check(mode, x, implementation=None, pool=None, **options):
    """Holds values, indices and gradient to the oracle. `pool` replaces the public function."""
    selects, floating = mode in ("max", "min"), jnp.issubdtype(x.dtype, jnp.floating)

    def run(x, **more):
        if pool:
            return pool(x, **more)
        return FUNCTIONS[mode](x, implementation=implementation, **options, **more)

    @jax.jit
    def everything(x, cotangent):
        found = {"values": run(x)}
        if selects:
            found["indexed"], found["indices"] = run(x, return_indices=True)
        if floating:
            found["traced"], pull_back = jax.vjp(run, x)
            (found["gradient"],) = pull_back(cotangent)
        return found

    shape = jax.eval_shape(run, x).shape
    cotangent = random_values(np.random.default_rng(0), shape, x.dtype if floating else "float32")
    values, indices, gradient = oracle.pool(mode, x, cotangent=cotangent, **options)
    found = everything(x, cotangent)
    for name in found.keys() & {"values", "indexed", "traced"}:
        (assert_same if selects else assert_close)(found[name], values)
        assert found[name].dtype == x.dtype or not (selects or floating)
    if selects:
        assert found["indices"].dtype == np.int32
        assert_same(found["indices"], indices)
    if floating:
        assert found["gradient"].dtype == x.dtype
        assert_close(found["gradient"], gradient)
