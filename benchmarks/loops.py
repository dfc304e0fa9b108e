"""Times the C++ loops beside their floor, and beside other checkouts, within one run.

Each checkout runs in a process of its own, with its own Python and its own build. They take turns,
so that all meet the same noise. JAXPOOL_ISA limits the instruction set of them all.
"""

import argparse
import contextlib
import dataclasses
import functools
import multiprocessing
import re
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).resolve().parents[1]
_TURNS, _TURN_SECONDS = 4, 0.02
_PAUSE_SECONDS = 0.005  # for the threads of the process before to stop spinning
_PASSES = ("forward", "with backward")


def _groups() -> dict[str, list[Any]]:
    """The cases. jaxpool is imported only here, once a process has chosen its checkout."""
    from jaxpool.check import cases
    from jaxpool.check.jobs import family, groups
    from jaxpool.check.jobs.base import Case, behind_relu
    from jaxpool.check.jobs.windows import windows

    def square(mode: str, side: int, stride: int = 1, rank: int = 2, **options: Any) -> Any:
        return windows(mode, (side,) * rank, stride, (side - 1) // 2, **options)

    def planes(mode: str, side: int, stride: int, size: int) -> Any:
        name = f"{mode} k{side} s{stride}, planes of {size}x{size}"
        shape = (8, 200_000 // size**2, size, size)
        return Case(name, square(mode, side, stride, channels_first=True), shape)

    stem, maps = (8, 112, 112, 64), (8, 28, 28, 256)
    layers, models = cases.layers(), {case.name: case for case in cases.models()}
    tiles = [case for case in layers if case.job.spec.stride == case.job.spec.window[0]]
    # Each is named by a `slower` rule of the tables. `--also native` shows what the rule gains.
    of_rules = [
        Case("masked mean of an axis", groups.padded("mean", "mask"), (64, 1024, 64)),
        Case("mean of an axis", family.whole_axes("mean", (1,)), (64, 1024, 64)),
        Case("mean k2 s2", square("mean", 2, 2), (8, 56, 56, 64)),
        Case("max k6 s6, dilation 2", windows("max", (6, 6), 6, dilation=2), (2, 188, 188, 32)),
        dataclasses.replace(
            models["Morphology: max over a disk of radius 15"], name="max over a disk"
        ),
        Case("max of short rows", family.whole_axes("max", (1,)), (50_000, 20)),
        Case("std of short rows", family.whole_axes("std", (1,)), (50_000, 5, 4)),
        Case("median k3", square("median", 3), (4, 160, 160, 3)),
        Case("sum by ids", groups.segments("sum", groups.one_for(10)), (200_000, 8)),
    ]
    return {
        "layers": layers,
        "shapes": [
            Case("max k7 s1", square("max", 7), maps),
            Case("max k9 s1", square("max", 9), maps),
            Case("mean k7 s1", square("mean", 7), maps),
            Case("3-D max k3 s1", square("max", 3, rank=3), (2, 16, 28, 28, 64)),
            Case("3-D max k3 s2", square("max", 3, 2, rank=3), (2, 16, 56, 56, 64)),
            Case("max k3 s2, 72 channels", square("max", 3, 2), (8, 112, 112, 72)),
            Case("max k3 s2, bfloat16", square("max", 3, 2), stem, "bfloat16"),
            Case("mean k3 s1, bfloat16", square("mean", 3), maps, "bfloat16"),
        ],
        "planes": [
            *(planes("max", 3, 1, size) for size in (7, 28, 128)),
            *(planes("max", 3, 2, size) for size in (14, 128)),
            planes("mean", 3, 1, 14),
            planes("mean", 2, 2, 56),
        ],
        "masks and bags": [
            Case("masked max k3 s2", square("max", 3, 2, given=("mask",)), stem),
            Case("masked max k5 s1", square("max", 5, given=("mask",)), (8, 20, 20, 512)),
            models["DLRM: embedding bag"],
        ],
        "after relu": [Case(case.name, behind_relu(case.job), case.shape) for case in tiles],
        "rules": of_rules,
        "rules after relu": [
            dataclasses.replace(case, job=behind_relu(case.job)) for case in of_rules
        ],
        "tap loop": [
            planes("max", 3, 2, 7),
            planes("max", 5, 1, 14),
            planes("max", 5, 1, 128),
            Case("max k3 s2, 3 channels", square("max", 3, 2), (8, 256, 256, 3)),
            Case("max k5 s2", square("max", 5, 2), maps),
            Case("max k3, dilation 2", square("max", 3, dilation=2), maps),
            models["Rolling max: k1000"],
            models["Dilated volume: mean k3"],
        ],
    }


def _serve(checkout: Path, pipe: Connection) -> None:
    """Answers each request for a case, a pass and a way with the milliseconds of one turn."""
    sys.path.insert(0, str(checkout))
    import jax

    import jaxpool
    from jaxpool.check.jobs.base import as_pass

    jaxpool.register_native_kernels()
    groups = _groups()
    pipe.send({name: [case.name for case in cases] for name, cases in groups.items()})

    @functools.lru_cache(1)
    def arguments(group: str, number: int) -> Any:
        return jax.jit(groups[group][number].arguments)()

    @functools.lru_cache(4)
    def program(group: str, number: int, pass_name: str, way: str) -> Callable[[], Any]:
        case, given = groups[group][number], arguments(group, number)
        if way == "floor":
            from benchmarks import floor

            function = floor.of(case, pass_name)
        else:
            options = {} if way == "default" else {"implementation": way}
            function = as_pass(functools.partial(case.job.call, **options), pass_name)
        compiled = jax.jit(function).lower(*given).compile()
        return lambda: jax.block_until_ready(compiled(*given))

    while True:
        run, calls = program(*pipe.recv()), []
        run()
        end = time.perf_counter() + _TURN_SECONDS
        while (start := time.perf_counter()) < end:
            run()
            calls.append(time.perf_counter() - start)
        pipe.send(1e3 * statistics.median_low(calls))


def _start(checkout: Path, stack: contextlib.ExitStack) -> Connection:
    if not any(checkout.glob("jaxpool/_kernels/native/libjaxpool_*")):
        sys.exit(f"{checkout} has no built kernels. Run `python hatch_build.py` there.")
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(checkout.resolve(), theirs))
    process.start()
    theirs.close()  # so that a process that fails ends the wait for its answer
    stack.callback(process.terminate)
    return ours


def _race(contenders: dict[str, tuple[Connection, str]], *request: Any) -> dict[str, float]:
    """Each contender's best turn."""
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(_TURNS):
        for name, (pipe, way) in contenders.items():
            time.sleep(_PAUSE_SECONDS)
            pipe.send((*request, way))
            turns[name].append(pipe.recv())
    return {name: min(times) for name, times in turns.items()}


def _print_group(
    group: str, names: dict[int, str], contenders: dict[str, tuple[Connection, str]]
) -> None:
    def line(title: str, cells: list[str]) -> None:
        print(f"{title:<36}" + "".join(f"{cell:>16}" for cell in cells), flush=True)

    print()
    line(group.capitalize(), list(contenders))
    rows = []
    for number, title in names.items():
        rows.append([_race(contenders, group, number, pass_name) for pass_name in _PASSES])
        line(title, [" / ".join(f"{ms[name]:.2f}" for ms in rows[-1]) for name in contenders])

    def over_default(name: str) -> str:
        ratios = ([ms[name] / ms["default"] for ms in one] for one in zip(*rows, strict=True))
        return " / ".join(f"{statistics.geometric_mean(one):.2f}" for one in ratios)

    line("Geometric mean over the default", [over_default(name) for name in contenders])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("checkouts", nargs="*", type=Path, help="other checkouts, already built")
    parser.add_argument("--only", default="", metavar="REGEX", help="of a group's or case's name")
    parser.add_argument(
        "--also", action="append", default=[], choices=["native", "xla"], help="an implementation"
    )
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        own = _start(_ROOT, stack)
        others = {path.resolve().name: _start(path, stack) for path in options.checkouts}
        groups, *_ = [pipe.recv() for pipe in (own, *others.values())]
        contenders = {way: (own, way) for way in ("default", *options.also, "floor")}
        contenders |= {f"{name}/": (pipe, "default") for name, pipe in others.items()}
        print("Milliseconds, forward / with backward")
        for group, names in groups.items():
            chosen = {
                number: name
                for number, name in enumerate(names)
                if re.search(options.only, f"{group}: {name}")
            }
            if chosen:
                _print_group(group, chosen, contenders)


if __name__ == "__main__":
    main()
