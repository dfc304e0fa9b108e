"""Random calls of the default implementation at real sizes, against the float64 oracle.

Each seed draws a grouping, modes, a mask, weights, scores, rows, a dtype and a transform. Every
fifth draws a layer of a network, since those run the most. For more seeds, set JAXPOOL_SEEDS to a
range such as `1000:4000`. JAXPOOL_ISA chooses the instruction set.
"""

import dataclasses
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import drawn_groupings, pair_oracle
from support.conformance import pick
from support.versions import enable_x64

SEEDS = [*range(70), *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(70, 150))]
# Each of these once showed a fault.
SEEDS += [5321, 5372, 5395, 7237, 7275, 7602, 12086, 20147, 21892, 71207]
if "JAXPOOL_SEEDS" in os.environ:
    SEEDS = range(*map(int, os.environ["JAXPOOL_SEEDS"].split(":")))
CHOOSING = ("max", "min", "first", "last")
WEIGHTED = ("mean", "sum", "sqrt", "std", "var", "logsumexp")
ORDERED = ("median", "quantile")
MODES = (*CHOOSING, *WEIGHTED, "lp", "prod", *ORDERED, "count", *("max", "mean", "sum") * 3, "std")
OF_LAYERS = ("max", "max", "max", "min", "mean", "sum")
DTYPES = (*["float32"] * 8, "bfloat16", "bfloat16", "float16", "float64", "int8", "uint8", "int32")
TRANSFORMS = ("eager", "jit", "jit", "vmap", "checkpoint", "jvp", "relu")
# The error of the working precision, and half a unit in the last place of a narrower result.
ROUNDING = {"float64": 1e-12, "other": 2e-5}
LAST_PLACE = {"bfloat16": 2**-8, "float16": 2**-11}
EMPTY = 7


@dataclasses.dataclass
class Call:
    grouping: drawn_groupings.Grouping
    modes: tuple[str, ...]
    transform: str
    x: np.ndarray
    arrays: dict  # any mask, weights, scores and rows
    options: dict

    def __str__(self):
        arrays = {name: array.shape for name, array in (self.arrays | self.grouping.marks).items()}
        return (
            f"{self.transform} {self.modes} of {self.x.dtype}{list(self.x.shape)} along "
            f"{self.grouping.pooled}, {self.grouping.description}, {arrays} {self.options}"
        )

    def pool(self, x, arrays):
        return self.grouping.pool(x, self.modes, empty=EMPTY, **arrays, **self.options)


def _modes(rng, grouping):
    lacking = () if grouping.of_rows else ("first", "last", "sqrt")
    lacking += ORDERED * ("spans" in grouping.description)
    known = [mode for mode in MODES if mode not in lacking]
    return tuple(dict.fromkeys(pick(rng, known) for _ in range(pick(rng, [1, 1, 1, 1, 2, 3]))))


def _shape_for_each_element(rng, grouping):
    """Mostly one entry for each row or pixel; else for each element, or shared in any way."""
    shape, pooled = grouping.shape, grouping.pooled
    form = pick(rng, ["rows", "rows", "rows", "full", "any"])
    if form == "full" and len(shape) > pooled[-1] + 2:
        return (*shape[:-1], 1)  # one for each head; the form "any" still gives full ones
    if form == "any":
        return tuple(pick(rng, [1, size, size]) for size in shape)
    has_own = [form == "full" or at in pooled or at == 0 for at in range(len(shape))]
    return tuple(size if own else 1 for size, own in zip(shape, has_own, strict=True))


def _values(rng, shape, dtype, modes):
    if "int" in dtype:
        return rng.integers(0 if dtype == "uint8" else -100, 100, shape).astype(dtype)
    if "prod" in modes:
        x = np.exp(0.003 * rng.standard_normal(shape)) * rng.choice([1, 1, 1, -1], shape)
        x[rng.random(shape) < pick(rng, [0, 0.01])] = 0
    elif rng.random() < 0.5:
        x = rng.integers(-8, 9, shape) / 4
    else:
        x = rng.standard_normal(shape) + pick(rng, [0, 0, 300] if dtype == "float32" else [0])
    if rng.random() < 0.25:
        odd = [np.nan, -np.inf, np.inf] if set(modes) <= {*CHOOSING, "sum", "mean"} else [np.nan]
        x = np.where(rng.random(shape) < pick(rng, [1e-4, 0.01]), rng.choice(odd, shape), x)
    return x.astype(jnp.dtype(dtype))


def draw(seed):
    rng = np.random.default_rng(seed)
    is_layer = seed % 5 == 4
    grouping = drawn_groupings.draw(rng, drawn_groupings.layers if is_layer else None)
    modes = (pick(rng, OF_LAYERS),) if is_layer else _modes(rng, grouping)
    dtype, shape = pick(rng, DTYPES), list(grouping.shape)
    if "prod" in modes and "int" in dtype:
        dtype = "float32"  # Products of such integers overflow at once.
    arrays, options, axis = {}, {}, grouping.pooled[0]
    if rng.random() < 0.45 and "lengths" not in grouping.marks:
        arrays["mask"] = rng.random(_shape_for_each_element(rng, grouping)) < pick(rng, [0.2, 0.9])
    if set(modes) <= set(WEIGHTED) and rng.random() < 0.6:
        for name in pick(
            rng, [["weights"]] * 3 + [["scores"], ["weights", "scores"]] * grouping.of_rows
        ):
            own = _shape_for_each_element(rng, grouping)
            arrays[name] = np.float32(rng.integers(0, 9, own) / 4)
    if grouping.of_rows and rng.random() < 0.3:
        shape[axis] = pick(rng, [1, 5, 300, 5000])
        arrays["rows"] = rng.integers(pick(rng, [0, -1]), shape[axis], grouping.shape[axis])
    x = _values(rng, shape, dtype, modes)
    if "mask" in arrays and "rows" not in arrays and "float" in dtype:
        x = np.where(arrays["mask"], x, np.asarray(pick(rng, [np.nan, np.inf, 1]), x.dtype))
    if {"std", "var"} & set(modes) and rng.random() < 0.3:
        options |= {"eps": 0.01} if "scores" in arrays else {"ddof": 1}
    if "lp" in modes:
        options["p"] = pick(rng, [1, 2, 2, 3, 1.5])
    if "quantile" in modes:
        options["q"] = pick(rng, [0, 0.125, 0.25, 0.75, 0.875, 1])
    if "count" in modes and "int" not in dtype:
        options["dtype"] = dtype  # so that it has a cotangent like the other modes
    if rng.random() < 0.1:
        options["min_count"] = 3
    if set(modes) <= set(CHOOSING) and rng.random() < 0.4:
        options["return_indices"] = True
    return Call(grouping, modes, pick(rng, TRANSFORMS), x, arrays, options)


def _transformed(call):
    """`call.pool` under its transform, which changes no result."""
    if call.transform == "vmap":

        def twice(x, arrays):
            both = jax.vmap(call.pool, (0, None))(jnp.stack([jnp.ones_like(x), x]), arrays)
            return jax.tree.map(lambda y: y[1], both)

        return twice
    # XLA may fuse the pooling with what comes before it. A byte cannot hold the bound below.
    if call.transform == "relu" and call.x.dtype.itemsize > 1:
        return lambda x, arrays: call.pool(
            jnp.where(x < -1000, x * (x < 0).astype(x.dtype), x), arrays
        )
    return jax.checkpoint(call.pool) if call.transform == "checkpoint" else call.pool


def _run(call, cotangents, direction):
    """The results; and for floats those under differentiation, with a tangent or the gradients."""
    pool = _transformed(call)

    def everything(x, arrays, cotangents, direction):
        def values(x, weights):
            results = pool(x, arrays if weights is None else arrays | {"weights": weights})
            return [y[0] if isinstance(y, tuple) else y for y in results]

        found, weights = {"results": pool(x, arrays)}, arrays.get("weights")
        if not jnp.issubdtype(x.dtype, jnp.floating):
            return found
        if call.transform == "jvp":
            traced, found["tangents"] = jax.jvp(lambda x: values(x, weights), (x,), (direction,))
        else:
            traced, pull_back = jax.vjp(values, x, weights)
            found["by x"], found["by weights"] = pull_back(cotangents)
        return found | {"traced": traced}

    run = everything if call.transform == "eager" else jax.jit(everything)
    with enable_x64(call.x.dtype == np.float64):
        return jax.device_get(run(call.x, call.arrays | call.grouping.marks, cotangents, direction))


def _require_close(found, wanted, size, what, is_open=False, roundings=1):
    name = str(found.dtype)
    with np.errstate(all="ignore"):
        rounded = np.asarray(wanted).astype(found.dtype).astype(np.float64)
        allowed = ROUNDING.get(name, ROUNDING["other"]) * size
        allowed = (
            allowed + LAST_PLACE.get(name, 0) * (size if roundings > 1 else abs(wanted)) * roundings
        )
        allowed = allowed + (2**-24 * roundings if name == "float16" else 1e-37)
        found = np.asarray(found).astype(np.float64)
        agrees = (abs(found - wanted) <= allowed) | (found == rounded) | is_open
    agrees |= np.isnan(found) & np.isnan(wanted)
    assert found.shape == wanted.shape, what
    if not agrees.all():
        at = tuple(np.argwhere(~agrees)[0].tolist())
        pytest.fail(
            f"{what}: {(~agrees).sum()} of {agrees.size} differ; {found[at]!r} at {at} should be "
            f"{wanted[at]!r}",
            pytrace=False,
        )


class Oracle:
    def __init__(self, call):
        self.call, self.grouping = call, call.grouping
        self.rows, self.axis = call.arrays.get("rows"), call.grouping.pooled[0]
        present = np.broadcast_to(call.arrays.get("mask", True), self.grouping.shape)
        if self.rows is not None:
            present = present & (self.rows >= 0).reshape(-1, *[1] * (present.ndim - self.axis - 1))
        given = {n: self.flat(call.arrays[n]) for n in ("weights", "scores") if n in call.arrays}
        numbers = {
            name: value
            for name, value in call.options.items()
            if name not in ("return_indices", "dtype")
        }
        operands = self.grouping.pairs, self.gathered(call.x), self.grouping.flat(present)
        self.modes = [
            pair_oracle.expected(mode, *operands, **given, **numbers) for mode in call.modes
        ]

    def flat(self, array):
        return self.grouping.flat(
            np.broadcast_to(np.asarray(array).astype(np.float64), self.grouping.shape)
        )

    def gathered(self, table):
        return self.flat(table if self.rows is None else table.take(self.rows.clip(0), self.axis))

    def result(self, array):
        return self.grouping.shaped(array, self.grouping.result)

    def indices(self, winner):
        elements = np.prod([self.grouping.shape[at] for at in self.grouping.pooled])
        return self.result(np.append(self.grouping.pairs.element % elements, -1)[winner])

    def tangent(self, slopes, direction):
        pairs = self.grouping.pairs
        terms = slopes * self.gathered(direction)[pairs.element]
        return self.result(pair_oracle.reduced(np.add, terms, pairs.group, pairs.groups, 0.0))

    def gradient(self, field, cotangents):
        """For each element. It is NaN, and so left open, where a group's result is not finite."""
        pairs, terms = self.grouping.pairs, 0
        for own, cotangent in zip(self.modes, cotangents, strict=True):
            is_open = ~np.isfinite(own.values) & ~own.is_empty & (own.winner is None)
            shares = np.where(is_open, np.nan, self.grouping.flat(cotangent.astype(np.float64)))
            with np.errstate(invalid="ignore"):
                terms = terms + getattr(own, field) * shares[pairs.group]
        elements = np.prod([self.grouping.shape[at] for at in self.grouping.grouped])
        summed = pair_oracle.reduced(np.add, terms, pairs.element, elements, 0.0)
        return self.grouping.shaped(summed, self.grouping.shape)

    def into_table(self, gradient):
        if self.rows is None:
            return gradient
        own, size = (
            np.moveaxis(gradient, self.axis, 0)[self.rows >= 0],
            self.call.x.shape[self.axis],
        )
        summed = pair_oracle.reduced(np.add, own, self.rows[self.rows >= 0], size, 0.0)
        return np.moveaxis(summed, 0, self.axis)


def _check_values(call, oracle, found):
    for number, (mode, own) in enumerate(zip(call.modes, oracle.modes, strict=True)):
        result = found["results"][number]
        if isinstance(result, tuple):
            result, indices = result
            np.testing.assert_array_equal(indices, oracle.indices(own.winner), f"indices of {call}")
        wanted = oracle.result(np.where(own.is_empty, EMPTY, own.values))
        size = oracle.result(np.where(own.is_empty, 0, own.size))
        _require_close(result, wanted, size, f"{mode} in {call}")
        if "traced" in found:
            _require_close(
                found["traced"][number], wanted, size, f"differentiated {mode} in {call}"
            )


def _check_gradients(call, oracle, found, cotangents):
    sizes = [abs(cotangent) for cotangent in cotangents]
    wanted = oracle.into_table(oracle.gradient("slopes", cotangents))
    size = oracle.into_table(oracle.gradient("slope_size", sizes))
    # A narrow gradient is rounded for each mode, and where the modes' are added.
    roundings = 2 * len(call.modes)
    _require_close(found["by x"], wanted, size, f"gradient of {call}", np.isnan(wanted), roundings)
    if "weights" in call.arrays:
        shared = tuple(at for at, n in enumerate(call.arrays["weights"].shape) if n == 1)
        wanted = oracle.gradient("weight_slopes", cotangents).sum(shared, keepdims=True)
        size = oracle.gradient("weight_slope_size", sizes).sum(shared, keepdims=True)
        what = f"gradient by the weights of {call}"
        _require_close(found["by weights"], wanted, size, what, ~np.isfinite(wanted))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_default_agrees_with_the_oracle(seed):
    call, rng = draw(seed), np.random.default_rng(seed)
    oracle, dtype = Oracle(call), call.x.dtype
    cotangents = [rng.integers(-4, 5, call.grouping.result).astype(dtype) for _ in call.modes]
    direction = rng.integers(-4, 5, call.x.shape).astype(dtype)
    found = _run(call, cotangents, direction)
    _check_values(call, oracle, found)
    if "by x" in found:
        _check_gradients(call, oracle, found, cotangents)
    for own, tangent in zip(oracle.modes, found.get("tangents", ()), strict=False):
        wanted = oracle.tangent(own.slopes, direction)
        size = oracle.tangent(own.slope_size, abs(direction))
        is_open = oracle.result(~np.isfinite(own.values) & (own.winner is None) & ~own.is_empty)
        _require_close(tangent, wanted, size, f"tangent of {call}", is_open, 2)
    if seed % 50 == 49:
        jax.clear_caches()  # A long run would otherwise keep every program that it compiled.
