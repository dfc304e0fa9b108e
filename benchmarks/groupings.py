"""Times the same groups through each function that can express them, beside the plain formula.

Each example of a batch is one group. `global_pool`, `sequence_pool` and a window that covers the
axis name it as a whole axis, and `ragged_pool` and `segment_pool` by offsets and by sorted ids.
"""

import argparse
import functools
import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxpool
from jaxpool.check.timing import race

# The values' shape, and the pooled axis.
LAYOUTS = {
    "wide": ((64, 1024, 64), 1),
    "short": ((1024, 30, 128), 1),
    "narrow": ((64, 20_000, 3), 1),
    "first": ((32, 64, 2000), 2),
}
CALLS = {
    "mean": ("mask", "weights", "scores"),
    "sum": ("mask", "weights"),
    "max": ("mask",),
    "std": ("mask", "weights", "scores"),
    "logsumexp": ("mask", "weights"),
}
OF_AXES, OF_ROWS = ("global", "sequence", "window"), ("offsets", "ids")
Pool = Callable[[Array, Array], Array]


class Case(NamedTuple):
    layout: str
    mode: str
    given: str
    after_relu: bool
    backward: bool

    def __str__(self) -> str:
        words = [f"{self.layout} {self.mode}, {self.given}"]
        return ", ".join(words + ["relu"] * self.after_relu + ["backward"] * self.backward)


def formula(mode: str, given: str, axis: int, x: Array, each: Array) -> Array:
    """As people write it. A mask multiplies, which is quickest, and lets a masked NaN through."""
    if mode == "max":
        return jnp.where(each, x, -jnp.inf).max(axis)
    if mode == "logsumexp":
        return jax.nn.logsumexp(x, axis, **{"where" if given == "mask" else "b": each})
    weights = jax.nn.softmax(each, axis) if given == "scores" else each.astype(x.dtype)
    total = (x * weights).sum(axis, keepdims=True)
    if mode == "sum":
        return total.squeeze(axis)
    mass = weights.sum(axis, keepdims=True)
    if mode == "mean":
        return (total / mass).squeeze(axis)
    return jnp.sqrt((weights * (x - total / mass) ** 2).sum(axis) / mass.squeeze(axis))


def functions(case: Case) -> dict[str, Pool]:
    (shape, axis), mode, given = LAYOUTS[case.layout], case.mode, case.given
    batch, length = shape[0], shape[axis]

    def packed(pool: Callable[..., Array], *marks: Any, **options: Any) -> Pool:
        return lambda x, each: pool(
            x.reshape(batch * length, -1), *marks, mode, **{given: each.ravel()}, **options
        )

    found: dict[str, Pool] = {
        "formula": functools.partial(formula, mode, given, axis),
        "bare": lambda x, _: jaxpool.global_pool(x, mode, axes=axis),
        "sequence": lambda x, each: jaxpool.sequence_pool(x, mode, axis=axis, **{given: each}),
    }
    if given != "scores":
        found["global"] = lambda x, each: jaxpool.global_pool(x, mode, axes=axis, **{given: each})
        found["window"] = lambda x, each: jaxpool.window_pool(
            x, mode, length, axes=axis, **{given: each}
        ).squeeze(axis)
    if axis == 1:
        ids = jnp.repeat(jnp.arange(batch), length)
        found["offsets"] = packed(jaxpool.ragged_pool, length * jnp.arange(batch + 1))
        found["ids"] = packed(jaxpool.segment_pool, ids, batch, indices_are_sorted=True)
    return found


def arrays(case: Case) -> tuple[Array, Array]:
    (shape, axis), random = LAYOUTS[case.layout], np.random.default_rng(0)
    each = random.random([n if at in (0, axis) else 1 for at, n in enumerate(shape)], np.float32)
    x = random.standard_normal(shape, np.float32)
    return jnp.asarray(x), jnp.asarray(each < 0.8 if case.given == "mask" else each)


def program(case: Case, pool: Pool) -> Callable[..., Any]:
    def forward(x: Array, each: Array) -> Array:
        return pool(jax.nn.relu(x) if case.after_relu else x, each)

    def both(x: Array, each: Array) -> tuple[Array, Array]:
        pooled, pull_back = jax.vjp(lambda x: forward(x, each), x)
        return pooled, pull_back(pooled)[0]

    return jax.jit(both if case.backward else forward)


def measure(case: Case, only: list[str] | None) -> dict[str, float]:
    """Milliseconds for each function, once it is seen to agree with the formula."""
    given, runs, wanted = arrays(case), {}, None
    for name, pool in functions(case).items():
        if only and name not in ("formula", *only):
            continue
        compiled = program(case, pool)
        runs[name] = lambda compiled=compiled: jax.block_until_ready(compiled(*given))
        found = jax.tree.leaves(runs[name]())[0]
        wanted = found if wanted is None else wanted
        if name != "bare":
            np.testing.assert_allclose(found, wanted, 1e-3, 1e-2, err_msg=f"{name}: {case}")
    times = race(runs.values())
    return {name: times[run] for name, run in runs.items()}


def cases(words: list[str]) -> Iterator[Case]:
    calls = [(mode, given) for mode, kinds in CALLS.items() for given in kinds]
    for layout, call, *flags in itertools.product(LAYOUTS, calls, (False, True), (False, True)):
        case = Case(layout, *call, *flags)
        own = str(case).replace(",", "").split()
        if all(word[1:] not in own if word[0] == "!" else word in own for word in words):
            yield case


def ratios(times: dict[str, float]) -> dict[str, float]:
    of_axes, of_rows = ([times[n] for n in names if n in times] for names in (OF_AXES, OF_ROWS))
    found = {}
    if of_axes:
        found["whole axes over the formula"] = statistics.geometric_mean(of_axes) / times["formula"]
        found["the slowest whole axis over the fastest"] = max(of_axes) / min(of_axes)
    if of_axes and of_rows:
        found["offsets or ids over whole axes"] = max(of_rows) / min(of_axes)
    if of_axes and "bare" in times:
        found["whole axes over those with no mask or weights"] = min(of_axes) / times["bare"]
    if of_axes or of_rows:
        every = statistics.geometric_mean(of_axes + of_rows)
        found["all functions over the formula"] = every / times["formula"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.groupings", description=__doc__)
    parser.add_argument("words", nargs="*", help="that a case's name has; or lacks, as in !relu")
    parser.add_argument("--only", nargs="+", choices=("bare", *OF_AXES, *OF_ROWS))
    options = parser.parse_args()
    columns, summary = ("formula", "bare", *OF_AXES, *OF_ROWS), dict[str, list[Any]]()
    print(f"| Milliseconds | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for case in cases(options.words):
        times = measure(case, options.only)
        cells = (f"{times[name]:.2f}" if name in times else "" for name in columns)
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
        for name, ratio in ratios(times).items():
            summary.setdefault(name, []).append((ratio, str(case)))
        jax.clear_caches()
    print("\n| Ratio | Geometric mean | Worst | Above 1.25 |\n| --- | --- | --- | --- |")
    for name, pairs in summary.items():
        values, (worst, where) = [ratio for ratio, _ in pairs], max(pairs)
        above = f"{sum(ratio > 1.25 for ratio in values)} of {len(values)}"
        print(
            f"| {name} | {statistics.geometric_mean(values):.2f} | {worst:.2f}: {where} | {above} |"
        )


if __name__ == "__main__":
    main()
