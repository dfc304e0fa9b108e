"""Interleaved timing."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

# A call that returns only when the device has finished. It may bring a `clock` of its own.
Run = Callable[[], Any]

_TURNS, _TURN_SECONDS = 5, 0.02
# A contender that has taken this long in all sits out the remaining turns.
_MOST_SECONDS = 0.3


def race(runs: Iterable[Run], pause: float = 0) -> dict[Run, float]:
    """Milliseconds for the median call of each one's best turn. In turns, all meet the same noise.

    `pause` comes before each turn, to let the threads of the library before it stop spinning.
    """
    spent = dict.fromkeys(runs, 0.0)
    medians: dict[Run, list[float]] = {run: [] for run in spent}
    for _ in range(_TURNS):
        for run in (run for run in medians if spent[run] < _MOST_SECONDS):
            time.sleep(pause)
            clock, start, calls = getattr(run, "clock", time.perf_counter), time.perf_counter(), []
            while time.perf_counter() < start + _TURN_SECONDS:
                before = clock()
                run()
                calls.append(clock() - before)
            spent[run] += time.perf_counter() - start
            medians[run].append(statistics.median_low(calls))
    return {run: 1e3 * min(turns) for run, turns in medians.items()}
