"""What XLA's GPU and TPU compilers say of a program."""

import dataclasses
import functools
import math
import re
import time
from collections.abc import Iterator
from pathlib import Path

import jax
from jax.experimental import topologies

TARGETS = ("h100", "v5e", "v6e")
_FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier")
_H100_BYTES_PER_CYCLE = 3352.32 / 1.98


@dataclasses.dataclass(frozen=True)
class Estimate:
    cost: float  # cycles on the H100, and bytes accessed on a TPU
    moved: float  # bytes
    floor: int  # the bytes of the arguments and results
    temporary: int
    seconds: float  # of CPU time, to compile
    gathers: bool  # whether a device fetches all of an array


@functools.cache
def devices(target: str) -> list[jax.Device]:
    if target == "h100":
        card = Path(__file__).with_name("h100.txtpb").read_text()
        found = topologies.get_topology_desc("", "cuda", target_config=card, topology="1x1x1")
        return found.devices
    return topologies.get_topology_desc(f"{target}:2x2", "tpu").devices


def _bytes(types: str) -> int:
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", types)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sizes)))
        for bits, sizes in arrays
    )


def _cycles(attributes: str, moved: int) -> float:
    """A tiled kernel is listed under two models, of which either can overcharge it many times."""
    listed = re.findall(r'end_to_end_cycles":"?([\d.e+]+)[^}]*"name":"(?!sol")', attributes)
    # Both leave out library calls, sorts and some scatters, which cost their bytes.
    return min(map(float, listed), default=moved / _H100_BYTES_PER_CYCLE)


def _gpu_kernels(program: str, name: str) -> Iterator[tuple[float, int]]:
    """The cycles and bytes of each launch in a computation. An unbounded loop counts once."""
    body = re.search(rf"^(?:ENTRY )?{re.escape(name)} .*?\n(.*?)^}}", program, re.M | re.S)
    types = {}
    for line in body[1].splitlines():
        result, kind, operation, rest = re.search(
            r"(%\S+) = (.*?) ([a-z][\w-]*)\((.*)", line
        ).groups()
        types[result] = kind
        if operation == "while":
            trips = re.search(r'known_trip_count":{"n":"(\d+)', rest)
            inner = list(_gpu_kernels(program, re.search(r"body=(%[\w.-]+)", rest)[1]))
            yield from inner * (int(trips[1]) if trips else 1)
        elif operation == "conditional":  # the true branch, which is the usual case
            true = r"(?:true_computation=|branch_computations={[^}]*, )(%[\w.-]+)"
            yield from _gpu_kernels(program, re.search(true, rest)[1])
        elif operation not in _FREE:
            operands = set(re.findall(r"%[\w.-]+", rest.partition(")")[0]))
            moved = _bytes(kind) + sum(_bytes(types[operand]) for operand in operands)
            yield _cycles(rest, moved), moved


def estimate(lowered: jax.stages.Lowered, target: str) -> Estimate:
    start = time.process_time()
    compiled = lowered.compile(
        {"xla_gpu_collect_cost_model_stats": True} if target == "h100" else None
    )
    seconds = time.process_time() - start
    program, memory = compiled.as_text(), compiled.memory_analysis()
    floor = memory.argument_size_in_bytes + memory.output_size_in_bytes
    if target == "h100":
        kernels = list(_gpu_kernels(program, re.search(r"^ENTRY (\S+)", program, re.M)[1]))
        cost, moved = map(sum, zip(*kernels, strict=True))
    else:
        # The count leaves out some scatters, and no program moves less than its floor.
        cost = moved = max(compiled.cost_analysis()["bytes accessed"], floor)
    return Estimate(cost, moved, floor, memory.temp_size_in_bytes, seconds, "all-gather" in program)
