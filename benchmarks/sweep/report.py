"""Times the default beside "xla", Flax, plain JAX and PyTorch, and prints the worst rows."""

import argparse
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import peers
from benchmarks.sweep.cases import Case, draw
from benchmarks.timing import (
    Contender,
    geometric_mean,
    glance,
    print_table,
    race,
    require_agreement,
    with_backward,
)

LEAST_MS, MOST_BEHIND = 0.1, 1.25
_TOLERANCE = {"bfloat16": 6e-2, "float16": 1e-2}


def _compiled(function: Callable[..., Any], arguments: Sequence[Any]) -> Contender:
    run = jax.jit(function).lower(*arguments).compile()
    return lambda: jax.block_until_ready(run(*arguments))


def _contenders(case: Case) -> dict[str, dict[str, Contender]]:
    """For each pass. They agree on the values; on ties, their gradients need not."""
    rng, floating = np.random.default_rng(0), case.dtype != "uint8"
    x = jnp.asarray(
        (rng.random(case.shape, np.float32) * (1 if floating else 255)).astype(
            jnp.dtype(case.dtype)
        )
    )
    others = [jnp.asarray(array) for array in case.others]
    functions = {"jaxpool": case.ours, **case.plain}
    if case.has_xla:
        functions["xla"] = partial(case.ours, implementation="xla")
    result = jax.eval_shape(case.ours, x, *others)
    cotangent = jnp.asarray(np.ones(result.shape, result.dtype))
    with ThreadPoolExecutor() as compilers:
        jobs = {
            (title, name): compilers.submit(_compiled, wrap(function), arguments)
            for title, wrap, arguments in (
                ("forward", lambda function: function, (x, *others)),
                ("with backward", with_backward, (x, cotangent, *others)),
            )[: 1 + floating]
            for name, function in functions.items()
            if title == "forward" or name not in case.forward_only
        }
    passes: dict[str, dict[str, Contender]] = {}
    for (title, name), job in jobs.items():
        passes.setdefault(title, {})[name] = job.result()
    expected = passes["forward"]["jaxpool"]()
    for name, run in passes["forward"].items():
        require_agreement(
            f"{case.label}, {name}", run(), expected, _TOLERANCE.get(case.dtype, 5e-3)
        )
    if case.torch and peers.load("torch"):
        tensors = [peers.tensor(a.astype(int) if a.dtype.kind == "i" else a) for a in case.others]
        views = (case.torch_view(peers.tensor(array)) for array in (x, cotangent))
        runs = peers.torch_contenders(lambda x: case.torch(x, *tensors), *views)
        for title, run in zip(passes, runs, strict=True):
            passes[title]["PyTorch"] = run
    return passes


def _ratio(times: dict[str, float]) -> float:
    return times["jaxpool"] / min(time for name, time in times.items() if name != "jaxpool")


def _is_behind(times: dict[str, float]) -> bool:
    return times["jaxpool"] > LEAST_MS and _ratio(times) > MOST_BEHIND


def _measure(contenders: dict[str, Contender]) -> dict[str, float]:
    """A glance at each; where the default is not well ahead, a full race with those near it."""
    times = {name: glance(run) for name, run in contenders.items()}
    if times["jaxpool"] > LEAST_MS / 2 and _ratio(times) > 0.9:
        near = {name: contenders[name] for name, t in times.items() if t < 1.5 * times["jaxpool"]}
        times |= race(near, turns=3)
    return times


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=300, help="how many")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="just these cases")
    options = parser.parse_args(arguments)
    warnings.filterwarnings("ignore", "index_reduce")
    rows, unrivalled = {}, 0
    for number in options.only or range(options.cases):
        case = draw(options.seed, number)
        if not (case.plain or case.has_xla):
            unrivalled += 1
            continue
        for title, contenders in _contenders(case).items():
            times = rows[f"{number}: {case.label}, {title}"] = _measure(contenders)
            if _is_behind(times):
                shown = ", ".join(f"{name} {time:.3g}" for name, time in times.items())
                print(f"{number}: {case.label}, {title}: {_ratio(times):.2f}x;", shown, flush=True)
        jax.clear_caches()
    timed = {
        label: times for label, times in rows.items() if options.only or times["jaxpool"] > LEAST_MS
    }
    behind = sum(map(_is_behind, timed.values()))
    worst = sorted(timed, key=lambda label: -_ratio(timed[label]))[
        : len(timed) if options.only else max(behind, 10)
    ]
    table = {label: timed[label] | {"ratio": _ratio(timed[label])} for label in worst}
    print_table("The worst rows, ms", table, ["jaxpool", "xla", "Flax", "JAX", "PyTorch", "ratio"])
    print(
        f"\nSeed {options.seed}: {behind} of {len(timed)} rows above {LEAST_MS} ms take over "
        f"{MOST_BEHIND}x the best of the others' time. The geometric mean is "
        f"{geometric_mean(map(_ratio, timed.values())):.2f}x. In {unrivalled} more cases, the "
        "others would take too long to time."
    )
    return 1 if behind else 0
