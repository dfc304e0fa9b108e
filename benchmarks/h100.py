"""Compiles each case for an H100, with no device, and holds the program's facts to limits."""

import argparse
import collections
import math
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from benchmarks.h100_exceptions import EXCEPTIONS
from benchmarks.h100_targets import TARGETS, Facts, Target
from jaxpool.check import cases, command, report
from jaxpool.check.jobs.base import Case, Function, as_pass

SCALE = 16
_NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier")
_INSTRUCTION = re.compile(r"(%\S+) = (.*?) ([a-z][\w-]*)\((.*)")
# Only the plain way's kernels and memory are read, and LLVM changes neither.
_HASTILY = {"xla_backend_optimization_level": 0, "xla_dump_to": ""}


def _megabytes(types: str) -> float:
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", types)
    sizes = (int(bits or 8) * math.prod(map(int, re.findall(r"\d+", n))) for bits, n in arrays)
    return sum(sizes) / 8e6


def launches(program: str, name: str) -> collections.Counter:
    """Counts a computation's kernels, the MB of their operands, and its loops of unknown length.

    Such a loop counts as one trip. Of a conditional, the last branch counts: the usual case.
    """
    body = re.findall(rf"^(?:ENTRY )?{re.escape(name)} .*?\n(.*?)^}}", program, re.M | re.S)[0]
    types, found = {}, collections.Counter()
    for result, types[result], operation, rest in _INSTRUCTION.findall(body):
        if operation == "while":
            trips = re.findall(r'known_trip_count":{"n":"(\d+)', rest)
            inner = launches(program, re.findall(r"body=(%[\w.-]+)", rest)[0])
            found.update({fact: n * int(trips[0] if trips else 1) for fact, n in inner.items()})
            found["open loops"] += not trips
        elif operation == "conditional":
            last = r"(?:true_computation=|branch_computations={[^}]*, )(%[\w.-]+)"
            found += launches(program, re.findall(last, rest)[0])
        elif operation not in _NO_KERNEL:
            arrays = [*{result, *re.findall(r"%[\w.-]+", rest.partition(")")[0])}]
            if result.startswith("%wrapped_slice"):
                # A kernel that only slices reads no more of its operand than it writes.
                arrays = [result, result]
            found.update({"kernels": 1, "moved MB": sum(_megabytes(types[one]) for one in arrays)})
    return found


def facts_of(function: Function, arguments: Any, **options: Any) -> Facts:
    with tempfile.TemporaryDirectory() as dump:
        # No fact depends on what becomes of the PTX, so its assembler need not optimise.
        options |= {"xla_dump_emitter_re": "ptx", "xla_gpu_disable_gpuasm_optimizations": True}
        start = time.process_time()
        compiled = jax.jit(function).lower(*arguments).compile({"xla_dump_to": dump} | options)
        seconds = time.process_time() - start
        ptx = "".join(file.read_text() for file in Path(dump).glob("*.ptx"))
    program, memory = compiled.as_text(), compiled.memory_analysis()
    counted = launches(program, re.findall(r"^ENTRY (\S+)", program, re.M)[0])
    return {fact: counted[fact] for fact in ("kernels", "moved MB", "open loops")} | {
        "temporary MB": memory.temp_size_in_bytes / 1e6,
        "compare-and-swap": ptx.count(".cas."),
        "compile s": seconds,
    }


def limits(case: Case, plain: Facts) -> Facts:
    """The most of each fact that passes. `plain` is empty where there is no plain way."""
    x, y, _ = jax.eval_shape(case.arguments)
    own = (x.size * x.dtype.itemsize + y.size * y.dtype.itemsize) / 1e6
    # Winners are saved for the backward pass, and a little is for counts, ids and alignment.
    temporary = plain.get("temporary MB", math.inf) + 4e-6 * y.size * case.job.has_winners
    slack = max(0.02 * own, 4)
    return {
        "kernels": max(2 * plain.get("kernels", 0), 25),
        "moved MB": 1.1 * plain.get("moved MB", math.inf),
        "temporary MB": min(temporary, math.inf if case.job.is_step else 16 * own) + slack,
        "open loops": 0,
        "compare-and-swap": 0,
        "compile s": 3 * plain.get("compile s", 1) + 6,
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.h100", description=__doc__)
    parser.add_argument("--only", type=command.pattern, default="", metavar="PATTERN")
    parser.add_argument("--forward", action="store_true", help="without the backward pass")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    card = Path(__file__).with_suffix(".txtpb").read_text()
    topology = topologies.get_topology_desc("", "cuda", target_config=card, topology="1x1x1")
    placed = jax.sharding.make_single_device_sharding(*topology.devices)
    timed = [case.scaled(SCALE) for case in cases.models()]
    every = [
        Target(case, case.passes[0 if options.forward else -1], partial(limits, case))
        for case in timed
    ]
    chosen = [target for target in every + TARGETS if options.only.search(target.case.name)]
    if not chosen:
        parser.error("--only matches no case; `jaxpool/check/cases.py` has their names")
    lines, failures = [], []
    for case, pass_name, limits_from in chosen:
        abstract = jax.eval_shape(case.arguments)
        arguments = jax.tree.map(lambda array: array.update(sharding=placed), abstract)
        ours, plain = facts_of(as_pass(case.job.call, pass_name), arguments), {}
        if case.job.plain:
            plain = facts_of(as_pass(case.job.plain, pass_name), arguments, **_HASTILY)
            del plain["compare-and-swap"]
        listed = (own for start, (own, _) in EXCEPTIONS.items() if case.name.startswith(start))
        most, ceilings = limits_from(plain), next(listed, {})
        over = [fact for fact in most if ours[fact] > most[fact]]
        failures += [
            f"- {case.name}: {fact} is {ours[fact]:.4g}, over {ceiling:.4g}"
            for fact in over
            if ours[fact] > (ceiling := ceilings.get(fact, most[fact]))
        ]
        pairs = (" : ".join(f"{n[fact]:.0f}" for n in (ours, plain) if fact in n) for fact in ours)
        lines.append([case.name, *pairs, ", ".join(over), ", ".join(ceilings.keys() - over)])
    print(f"Facts of programs compiled by jax {jax.__version__}, as jaxpool : the plain way.\n")
    print(report.table(["Case", *ours, "Over its limit", "Excused without need"], lines))
    print(
        "", *failures or ["Every fact is within its limit, or its exception's ceiling."], sep="\n"
    )
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
