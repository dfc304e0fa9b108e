"""Interleaved timing, and the tables that report it."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

Contender = Callable[[], Any]
ROUNDS = 5
WARM_UP_SECONDS = 0.015
SECONDS_PER_TURN = 0.025


def jitted(function: Callable, *arguments: Any) -> Contender:
    compiled = jax.jit(function)
    return lambda: jax.block_until_ready(compiled(*arguments))


def with_backward(function: Callable) -> Callable:
    """`(x, cotangent) -> (y, gradient)`. Both are results, so XLA can drop neither."""

    def both(x: Any, cotangent: Any, *rest: Any) -> Any:
        y, pull_back = jax.vjp(lambda x: function(x, *rest), x)
        return y, *pull_back(cotangent)

    return both


def _turn(run: Contender) -> float:
    """The median time of a call. A contender may bring a `clock` that counts just its kernel."""
    clock = getattr(run, "clock", time.perf_counter)
    time.sleep(0.03)  # lets the previous library's threads stop spinning
    deadline = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < deadline:
        run()
    # On a shared host, a mean would mostly count the time that the host gave to others.
    deadline, times = time.perf_counter() + SECONDS_PER_TURN, []
    while time.perf_counter() < deadline:
        start = clock()
        run()
        times.append(clock() - start)
    return 1e3 * statistics.median_low(times)


def glance(run: Contender) -> float:
    """Milliseconds for the best of a few calls: enough to tell who is far ahead."""
    times: list[float] = []
    while sum(times) < 0.01 or (len(times) < 3 and sum(times) < 0.1):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def race(contenders: Mapping[str, Contender | None], turns: int = ROUNDS) -> dict[str, float]:
    """Milliseconds per call in each one's best turn. Taking turns, all see the same machine."""
    present = {name: run for name, run in contenders.items() if run}
    rounds = [{name: _turn(run) for name, run in present.items()} for _ in range(turns)]
    return {name: min(times[name] for times in rounds) for name in present}


def require_agreement(label: str, found: Any, expected: Any, tolerance: float) -> None:
    found, expected = (np.asarray(array, np.float32) for array in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=label)


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs)) if logs else math.nan


def print_table(
    title: str, rows: Mapping[str, Mapping[str, Any]], columns: Sequence[str] = ()
) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
        return "-" if value is None else str(value)

    columns = columns or list(dict.fromkeys(name for row in rows.values() for name in row))
    print(f"\n| {title} | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(cell(row.get(column)) for column in columns)} |", flush=True)


def print_ratio(label: str, rows: Mapping[str, Mapping[str, float]], slow: str, fast: str) -> None:
    ratios = {
        name: row[slow] / row[fast] for name, row in rows.items() if slow in row and fast in row
    }
    if not ratios:
        print(f"- {label}: missing")
        return
    low, high = min(ratios, key=ratios.get), max(ratios, key=ratios.get)
    print(
        f"- {label}: {geometric_mean(ratios.values()):.2f}x "
        f"(from {ratios[low]:.2f}x on {low} to {ratios[high]:.2f}x on {high})"
    )
