"""Checks jaxpool's results on this machine's device, and times it beside the other ways."""

import argparse
import contextlib
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax

from jaxpool.check import arithmetic, cases, machine, report, right, speed
from jaxpool.check.jobs import sharded
from jaxpool.check.jobs.base import Case
from jaxpool.check.journal import Journal, Row, summary

_FINISHED = ("ok", "wrong", "crashed")
# What is kept back from `--seconds` for writing the report and leaving.
_CLOSING_SECONDS = 1


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number above 0")
    return int(text)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        message = f"{text!r} is no regular expression ({error}); put a backslash before a symbol"
        raise argparse.ArgumentTypeError(message) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m jaxpool.check", description=__doc__)
    add = parser.add_argument
    add("--seconds", type=_positive, default=540, metavar="N", help="stop by then (default: 540)")
    add("--out", type=Path, default="jaxpool-check", metavar="DIR", help="where results are kept")
    add("--only", type=pattern, default="", metavar="PATTERN", help="the rows whose names match")
    add("--alternatives", action="store_true", help=f"also time {', '.join(speed.ALTERNATIVES)}")
    add("--scale", type=_positive, metavar="N", help="multiply the batches (default: by memory)")
    return parser


def _checked(case: Case) -> Row:
    return {"faults": right.faults(case)}


def _timed(case: Case, alternatives: Sequence[str]) -> Row:
    passes = speed.measure(case, alternatives)
    return {"faults": speed.faults(passes), "shape": case.shape, "passes": passes}


def _rows(scale: int, alternatives: Sequence[str]) -> dict[str, Callable[[], Row]]:
    """Returns the rows of the report, each with the function that runs it. Among the checks of
    results, and among the timings, the most important come first.
    """
    common, risks, sizes = cases.every_function(), cases.risks(), cases.real_sizes()
    across_devices = sharded.cases() if jax.local_device_count() > 1 else ()
    small = [*common[:8], *risks[:5], *sizes[:4], *across_devices]
    small += [*common[8:], *risks[5:], *sizes[4:]]
    large = cases.models()
    # Models on accelerators usually run in bfloat16, so that is timed too.
    if jax.default_backend() != "cpu":
        floats = [case for case in large if case.dtype == "float32"]
        large += [replace(case, name=f"{case.name}, bfloat16", dtype="bfloat16") for case in floats]
    return {f"right: {case.name}": partial(_checked, case) for case in small} | {
        f"speed: {case.name}": partial(_timed, case.scaled(scale), alternatives) for case in large
    }


def _outcome(work: Callable[[], Row]) -> Row:
    try:
        # The plain ways and the peers rely on JAX's default promotion.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            row = work()
    except Exception as error:
        return {"status": "crashed", "faults": [summary(error)], "trace": traceback.format_exc()}
    return {"status": "wrong" if row["faults"] else "ok", **row}


def _work_through(rows: dict[str, Callable[[], Row]], journal: Journal) -> None:
    """Runs the unfinished rows. Checks of results and timings get equal time, so that even a short
    run has some of both.
    """
    pending = [name for name in rows if journal.status(name) not in _FINISHED]
    # A row that an earlier run ran out of time on goes last, so that it cannot hold up the others
    # again.
    pending.sort(key=lambda name: journal.status(name) == "cut short")
    spent = {"right": 0.0, "speed": 0.0}
    while pending:
        name = min(pending, key=lambda name: spent[name.partition(":")[0]])
        pending.remove(name)
        if not journal.append(name, status="started"):
            return
        start = time.monotonic()
        outcome = _outcome(rows[name])
        seconds = time.monotonic() - start
        spent[name.partition(":")[0]] += seconds
        if journal.append(name, **outcome, seconds=seconds):
            progress = f"[{len(rows) - len(pending)}/{len(rows)}]"
            print(f"{progress} {name}: {outcome['status']}, {seconds:.1f} s", file=sys.stderr)


def main(arguments: Sequence[str], startup_seconds: float = 0) -> int:
    """Returns the exit status. If time runs out, the last row may still be running in a thread."""
    start, parser = time.monotonic() - startup_seconds, _parser()
    options = parser.parse_args(arguments)
    scale = options.scale or machine.scale()
    alternatives = speed.ALTERNATIVES * options.alternatives
    every_row = _rows(scale, alternatives)
    rows = {name: work for name, work in every_row.items() if options.only.search(name)}
    if not rows:
        parser.error("\n  ".join(["--only matches none of these rows:", *every_row]))
    setup = machine.describe() | {"scale": scale, "alternatives": alternatives}
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        journal = Journal(options.out / "results.jsonl", setup)
    except OSError as error:
        parser.error(f"--out must be a folder that you can write to: {error}")
    if "machine" not in journal.rows:
        measured = {"copy_gb_s": machine.copy_speed(scale), "errors": arithmetic.errors()}
        journal.append("machine", **setup, **measured)
    if done := sum(journal.status(name) in _FINISHED for name in rows):
        print(f"{done} of {len(rows)} rows are already in {options.out}.", file=sys.stderr)

    # Nothing can interrupt a compilation, so the rows run in a thread that can be left behind.
    worker = threading.Thread(target=_work_through, args=(rows, journal), daemon=True)
    worker.start()
    with contextlib.suppress(KeyboardInterrupt):
        worker.join(start + options.seconds - _CLOSING_SECONDS - time.monotonic())
    journal.close()

    results = [journal.rows.get(name, {"name": name, "status": None}) for name in rows]
    text = report.markdown(journal.rows["machine"], results)
    (options.out / "report.md").write_text(text)
    print(text, flush=True)
    if any(row["status"] not in _FINISHED for row in results):
        print("Run the same command again to go on from here.", file=sys.stderr)
    return int(any(row["status"] in ("wrong", "crashed") for row in results))
