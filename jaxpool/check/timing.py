"""Interleaved timing."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

# A call that returns only when the device has finished. It may bring a `clock` of its own.
Run = Callable[[], Any]

_TURNS, _TURN_SECONDS = 5, 0.02
# A contender that has run for this many seconds in all is left out of the remaining turns.
_MOST_SECONDS = 0.3
# Waiting for the device takes tens of microseconds. So several calls are queued before each wait:
# enough to take the first number's seconds, but no more calls than the second number.
_SECONDS_FOR_A_WAIT, _MOST_CALLS_FOR_A_WAIT = 0.004, 256


@dataclasses.dataclass(frozen=True, eq=False)
class Queued:
    """A `Run` on an accelerator, whose queue takes the next call while one is still running.

    Many calls there are shorter than a wait for the device. Timed one by one, they would all seem
    to take the same time.
    """

    start: Callable[[], Any]
    wait: Callable[[Any], Any]  # gives back the result of `start`, once it is ready

    def __call__(self, calls: int = 1) -> Any:
        for _ in range(calls - 1):
            self.start()
        return self.wait(self.start())


def _seconds_for_one(run: Run, calls: int) -> float:
    clock = getattr(run, "clock", time.perf_counter)
    before = clock()
    if isinstance(run, Queued):
        run(calls)
    else:
        run()
    return (clock() - before) / calls


def _calls_for_a_wait(run: Run) -> int:
    calls = 1
    while (
        isinstance(run, Queued)
        and calls < _MOST_CALLS_FOR_A_WAIT
        and calls * _seconds_for_one(run, calls) < _SECONDS_FOR_A_WAIT
    ):
        calls *= 2
    return calls


def race(runs: Iterable[Run], pause: float = 0) -> dict[Run, float]:
    """Times the `runs` in turns, so that all meet the same noise. For each, it returns the
    milliseconds of the median call in its best turn.

    `pause` comes before each turn, to let the threads of the library before it stop spinning.
    """
    spent = dict.fromkeys(runs, 0.0)
    together = {run: _calls_for_a_wait(run) for run in spent}
    medians: dict[Run, list[float]] = {run: [] for run in spent}
    for _ in range(_TURNS):
        for run in (run for run in medians if spent[run] < _MOST_SECONDS):
            time.sleep(pause)
            start, calls = time.perf_counter(), []
            while time.perf_counter() < start + _TURN_SECONDS:
                calls.append(_seconds_for_one(run, together[run]))
            spent[run] += time.perf_counter() - start
            medians[run].append(statistics.median_low(calls))
    return {run: 1e3 * min(turns) for run, turns in medians.items()}
