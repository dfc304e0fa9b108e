"""Times seeded cases far from the usual layers, to find where the default is the slow choice."""

import argparse
import dataclasses
import math
import statistics
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jaxpool.check import report, speed
from jaxpool.check.jobs import family, groups
from jaxpool.check.jobs.base import Case, behind_relu
from jaxpool.check.jobs.windows import windows

LEAST_MS, MOST_BEHIND = 0.1, 1.25
# A peer that reads more taps than this is minutes behind, so such a case is left out.
_MOST_TAPS = 1e8
_CHANNELS = (1, 1, 2, 3, 4, 8, 16, 24, 64, 100, 256, 2048)
_DTYPES = ("float32",) * 5 + ("bfloat16", "float16", "uint8")


def _pick(rng: Generator, options: Sequence[Any]) -> Any:
    return options[rng.integers(len(options))]


def _log_uniform(rng: Generator, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _image(rng: Generator, rank: int, least: int = 2, first: float = 0) -> tuple[Any, bool]:
    """A shape of 10^5 to 4 * 10^6 elements, whose channels come first with the chance `first`."""
    total = _log_uniform(rng, 1e5, 4e6)
    channels = _pick(rng, [c for c in _CHANNELS if c == 1 or c * least**rank <= total])
    side = _log_uniform(rng, least, max((total / channels) ** (1 / rank), least))
    batch, sides = max(total // (channels * side**rank), 1), [side] * rank
    is_first = rng.random() < first
    return ((batch, channels, *sides) if is_first else (batch, *sides, channels)), is_first


def _windows(rng: Generator) -> Case | None:
    rank, mode = _pick(rng, [1, 1, 2, 2, 2, 3]), _pick(rng, ["max", "mean"] * 3 + ["std", "median"])
    sides = [2, 3, _log_uniform(rng, 2, [10_000, 64, 9][rank - 1])]
    side = _pick(rng, sides + [_log_uniform(rng, 16, 10_000)] * (rank == 1))
    stride = _pick(rng, [1, 1, 2, side, side, max(side // 2, 1)])
    dilation = _pick(rng, [1] * 5 + [2 if rank > 1 or side > 8 else _log_uniform(rng, 2, 1000)])
    pad = _pick(rng, [0, side // 2])
    shape, first = _image(rng, rank, 2 * ((side - 1) * dilation + 1), 0.35)
    dtype, extra = _pick(rng, _DTYPES), rng.random()
    given = ("mask",) if extra < 0.12 else ("weights",) * (extra < 0.2 and mode == "mean")
    if mode == "median" and (given or side**rank > 27):  # for which there is no plain way
        return None
    dtype = dtype if mode in ("max", "mean") else "float32"
    options = {"given": given, "channels_first": first, "dilation": dilation}
    job = windows(mode, (side,) * rank, stride, pad, **options)
    words = [f"{mode} k{side} s{stride} p{pad} d{dilation}", *given, *["channels first"] * first]
    is_feasible = math.prod(shape) * (side / stride) ** rank < _MOST_TAPS
    return Case(", ".join(words), job, shape, dtype) if is_feasible else None


def _whole_axes(rng: Generator) -> Case:
    rank, mode = _pick(rng, [1, 2, 2]), _pick(rng, ["max", "mean", "std", "logsumexp"])
    dtype = _pick(rng, _DTYPES if mode in ("max", "mean") else _DTYPES[:-1])
    shape, first = _image(rng, rank, first=0.4)
    axes = tuple(range(1 + first, 1 + first + rank))
    return Case(f"global {mode} over {axes}", family.whole_axes(mode, axes), shape, dtype)


def _padded(rng: Generator) -> Case:
    mode, dtype = _pick(rng, ["max", "mean", "mean"]), _pick(rng, _DTYPES[:-1])
    shape, _ = _image(rng, 1)
    kind = _pick(rng, ["lengths", "mask"] + ["weights"] * (mode == "mean"))
    return Case(f"padded {mode}, {kind}", groups.padded(mode, kind), shape, dtype)


def _segments(rng: Generator) -> Case:
    mode, dtype = _pick(rng, ["max", "mean", "sum", "sum"]), _pick(rng, _DTYPES[:-1])
    width = _pick(rng, _CHANNELS)
    rows = _log_uniform(rng, 1e5, 4e6) // width
    count, order = _log_uniform(rng, 1, rows), _pick(rng, ["sorted", "shuffled", "hubs"])
    given = ("weights",) * (mode == "sum" and rng.random() < 0.4)
    job = groups.segments(mode, lambda _: count, order, given=given)
    words = [f"segment {mode} into {count}", order, *given]
    return Case(", ".join(words), job, (rows, width), dtype)


def draw(seed: int, number: int) -> Case | None:
    rng = np.random.default_rng([seed, number])
    case = _pick(rng, (_windows,) * 6 + (_whole_axes, _padded, _segments, _segments))(rng)
    if case and number % 2:  # as in a model, where XLA can fuse this into its own pooling
        case = dataclasses.replace(case, name=f"{case.name}, after relu", job=behind_relu(case.job))
    return case and dataclasses.replace(case, name=f"{number}: {case.name}, {case.dtype}")


def _lag(contenders: dict[str, Any]) -> float:
    """jaxpool's time over that of the best other."""
    others = (facts.get("ms", math.inf) for name, facts in contenders.items() if name != "jaxpool")
    return contenders["jaxpool"]["ms"] / min(others)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=200, help="how many")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="just these cases")
    options = parser.parse_args()
    shown, lags, faults = [], [], []
    for case in filter(None, (draw(options.seed, n) for n in options.only or range(options.cases))):
        passes = speed.measure(case, ["xla"])
        faults += [f"- {case.name}: {fault}" for fault in speed.faults(passes)]
        own = [_lag(one) for one in passes.values() if one["jaxpool"]["ms"] > LEAST_MS]
        print(case.name, *(f"{lag:.2f}" for lag in own), file=sys.stderr)
        lags += own
        if options.only or max(own, default=0) > MOST_BEHIND:
            shown.append({"name": case.name, "shape": case.shape, "passes": passes})
        jax.clear_caches()
    behind = sum(lag > MOST_BEHIND for lag in lags)
    print(report.timings(shown), *faults, sep="\n")
    print(
        f"\nSeed {options.seed}: {behind} of {len(lags)} rows above {LEAST_MS} ms take over "
        f"{MOST_BEHIND} times the best other's time. The worst takes {max(lags, default=1):.2f} "
        f"times, and the geometric mean is {statistics.geometric_mean(lags or [1]):.2f}."
    )
    return int(bool(behind or faults))


if __name__ == "__main__":
    sys.exit(main())
