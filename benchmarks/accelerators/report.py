"""Prints each row's estimates over its peer's, and says which rows fall behind."""

import argparse
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jax.sharding import AxisType

from benchmarks.accelerators import boxes, compilers, drawn, fractional, groups, window_rows
from benchmarks.accelerators.compilers import TARGETS, Estimate
from benchmarks.accelerators.rows import (
    Row,
    family,
    models,
    other_shapes,
    sequences,
    sharded,
    windows,
)
from benchmarks.timing import geometric_mean, print_table

GROUPS = {
    "layers": windows,
    "shapes": other_shapes,
    "statistics": window_rows.statistics,
    "sequences": sequences,
    "groups": groups.rows,
    "family": family,
    "fractional": fractional.rows,
    "boxes": lambda: (Row(*fields) for fields in boxes.rows()),
    "models": models,
    "sharded": sharded,
}
DTYPES = ("float32", "bfloat16")
_SLACK_BYTES = 4e6  # of temporaries: counts, ids and alignment


@dataclasses.dataclass(frozen=True)
class Comparison:
    ours: Estimate
    peer: Estimate
    winners: int  # bytes
    is_timed: bool  # whether compile time counts

    @property
    def ratio(self) -> float:
        return self.ours.cost / self.peer.cost

    def shortfalls(self) -> list[str]:
        ours, peer = self.ours, self.peer
        spare = ours.temporary - peer.temporary - self.winners
        found = {
            f"costs {self.ratio:.2f}x, and moves {ours.moved / peer.moved:.2f}x the bytes": (
                self.ratio > 1.1
            ),
            f"holds {spare / 1e6:.0f} MB more": spare > _SLACK_BYTES,
            f"compiles in {ours.seconds:.0f} s against {peer.seconds:.0f}": (
                self.is_timed and ours.seconds > 3 * peer.seconds + 2
            ),
            "gathers": ours.gathers and not peer.gathers,
        }
        return [what for what, holds in found.items() if holds]


def _with_backward(function: Callable) -> Callable:
    """The barrier stands for the rest of a model: nothing fuses across it."""

    def both(x: jax.Array, cotangent: jax.Array, *others: object) -> object:
        forward = jax.vjp(lambda x: function(x, *others), x)
        (y, pull_back), cotangent = jax.lax.optimization_barrier((forward, cotangent))
        return y, pull_back(cotangent)

    return both


def compare(row: Row, target: str, dtype: str, backward: bool, is_timed: bool) -> Comparison:
    devices = compilers.devices(target)
    everywhere = split = jax.sharding.SingleDeviceSharding(devices[0])
    if row.partition is not None:
        kind = AxisType.Explicit if row.explicit else AxisType.Auto
        mesh = jax.sharding.Mesh(np.array(devices), ("x",), axis_types=(kind,))
        everywhere, split = (jax.NamedSharding(mesh, spec) for spec in (jax.P(), row.partition))
    x = jax.ShapeDtypeStruct(row.shape, dtype, sharding=split)
    others = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=everywhere), row.others
    )
    functions, arguments, winners = [row.ours, row.peer], [x, *others], 0
    if backward and not row.is_step:
        y = jax.eval_shape(row.peer, *arguments)
        arguments.insert(1, jax.ShapeDtypeStruct(y.shape, y.dtype, sharding=split))
        winners = row.winner_bytes * math.prod(y.shape)
        peer = row.peer if target == "h100" else row.tpu_backward_peer or row.peer
        functions = [_with_backward(row.ours), _with_backward(peer)]
    ours, peer = (compilers.estimate(jax.jit(f).lower(*arguments), target) for f in functions)
    return Comparison(ours, peer, winners, is_timed)


def _report_group(
    group: str, rows: Sequence[Row], targets: Sequence[str], dtypes: Sequence[str], quick: bool
) -> list[str]:
    """Prints a table, and returns what falls behind."""
    table: dict[str, dict[str, str]] = {row.name: {} for row in rows}
    behind, summary = [], []
    for target, dtype in itertools.product(targets, dtypes):
        both = {}
        chosen = [row for row in rows if row.is_quick(target) or not quick]
        for row in chosen:
            if (row.partition is not None and target == "h100") or row.dtype not in (None, dtype):
                continue
            passes = {"forward": not row.is_step, "with backward": row.has_backward}
            found = {
                name: compare(row, target, dtype, name != "forward", is_timed=not quick)
                for name, applies in passes.items()
                if applies
            }
            table[row.name][f"{target} {dtype}"] = " / ".join(
                f"{c.ratio:.2f}" for c in found.values()
            )
            behind += [
                f"{row.name}, {target}, {dtype}, {name}: {', '.join(comparison.shortfalls())}"
                for name, comparison in found.items()
                if comparison.shortfalls()
            ]
            if row.has_backward:
                both[row.name] = found["with backward"]
        if both:
            mean = geometric_mean(comparison.ratio for comparison in both.values())
            summary.append(f"- {target} {dtype}: {mean:.2f}x with backward, as a geometric mean")
        small = [both[row.name].ours for row in chosen if row.window and row.window <= 5]
        if small and target == "h100":
            worst = max(ours.moved / ours.floor for ours in small)
            summary.append(
                f"  - windows up to 5 move at most {worst:.2f}x their arguments and results"
            )
    print_table(f"{group}: jaxpool over its peer, forward / with backward", table)
    print("", *summary, sep="\n", flush=True)
    return behind


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks accelerators", description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--targets", nargs="+", choices=TARGETS)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES)
    parser.add_argument("--rows", default="", metavar="TEXT", help="only rows whose name has this")
    parser.add_argument("--quick", action="store_true", help="a few rows, and no compile times")
    parser.add_argument(
        "--seed", type=int, help="compile the sweep's cases, in place of the groups"
    )
    parser.add_argument("--cases", type=int, default=100, help="how many of those")
    options = parser.parse_args(arguments)
    print(f"Compilers' estimates from jax {jax.__version__}, not timings.")
    print("The cost is cycles on the H100, and bytes accessed on a TPU.")
    targets = options.targets or (["h100", "v5e"] if options.quick else TARGETS)
    dtypes = options.dtypes or (["bfloat16"] if options.quick else DTYPES)
    chosen = {group: GROUPS[group] for group in options.groups}
    if options.seed is not None:
        chosen = {f"seed {options.seed}": partial(drawn.rows, options.seed, options.cases)}
        dtypes = options.dtypes or drawn.DTYPES
    behind = []
    for group, listed in chosen.items():
        rows = [row for row in listed() if options.rows in row.name]
        if options.quick:
            rows = [row for row in rows if any(map(row.is_quick, targets))]
        behind += _report_group(group, rows, targets, dtypes, options.quick) if rows else []
    print("\nBehind the peer:" if behind else "\nNo row is behind its peer.", *behind, sep="\n- ")
    return 1 if behind else 0
