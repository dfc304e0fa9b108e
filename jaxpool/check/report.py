"""The Markdown report."""

import collections
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from jaxpool.check.journal import Row

_BACKWARD = "with backward", "step"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def number(value: float | None) -> str:
    """Formats a ratio: without decimals from 10 up, with one from 1 up, and otherwise with two."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 9.95 else f"{value:.{1 if value >= 0.995 else 2}f}"


def _ratio(contenders: dict[str, Any], rival: str) -> float | None:
    ms = contenders.get(rival, {}).get("ms")
    return ms and ms / contenders["jaxpool"]["ms"]


def _cell(row: Row, rival: str) -> str:
    passes = row["passes"].values()
    if not any(rival in contenders for contenders in passes):
        return ""
    is_inexact = any(not contenders.get(rival, {}).get("agrees", True) for contenders in passes)
    return " / ".join(number(_ratio(contenders, rival)) for contenders in passes) + "*" * is_inexact


def _line(row: Row, columns: Sequence[str], rest: Sequence[str]) -> list[str]:
    passes = list(row["passes"].values())
    pair = passes[-1]["jaxpool"], passes[-1].get("plain", {})
    costs = ([number(one.get(cost)) for one in pair] for cost in ("temporary_mb", "compile_s"))
    return [
        f"{row['name'].removeprefix('speed: ')}, {'x'.join(map(str, row['shape']))}",
        " / ".join(f"{contenders['jaxpool']['ms']:.3g}" for contenders in passes),
        *(_cell(row, rival) for rival in columns),
        "; ".join(f"{rival} {_cell(row, rival)}" for rival in rest if _cell(row, rival)),
        *map(" : ".join, costs),
    ]


def _mean(rows: Sequence[Row], rival: str, *names: str) -> str:
    passes = (row["passes"][name] for row in rows for name in names if name in row["passes"])
    ratios = [ratio for contenders in passes if (ratio := _ratio(contenders, rival))]
    wins = f"wins {sum(ratio < 1 / 1.1 for ratio in ratios)} of {len(ratios)}"
    return f"{statistics.geometric_mean(ratios):.2f}; {wins}" if ratios else "-"


def timings(rows: Sequence[Row]) -> str:
    """Formats the rows that were timed as Markdown: a table of means, and one of every case."""
    each = ({rival: 1 for one in row["passes"].values() for rival in one} for row in rows)
    counts = collections.Counter(rival for rivals in each for rival in rivals)
    rivals = [rival for rival, _ in counts.most_common() if rival not in ("jaxpool", "judge")]
    columns = [rival for rival in rivals if counts[rival] > len(rows) / 4]
    rest = [rival for rival in rivals if rival not in columns]
    header = ["Case", "jaxpool, ms", *columns, "Others", "Temporary MB", "Compile, s"]
    means = ([r, _mean(rows, r, "forward"), _mean(rows, r, *_BACKWARD)] for r in rivals)
    failures = {
        f"- {row['name']}: {rival} could not run ({facts['failed']})": None
        for row in rows
        for contenders in row["passes"].values()
        for rival, facts in contenders.items()
        if "failed" in facts
    }
    parts = [
        "Each figure is a time over jaxpool's, so above 1 jaxpool is faster. These are geometric "
        "means. The other wins a case if it is over a tenth faster.",
        table(["Beside", "Forward", "With backward"], means),
        "Pairs are forward / with backward, and jaxpool : the plain way. A star marks an inexact "
        "result. A case with no plain way is not compared at this size.",
        table(header, (_line(row, columns, rest) for row in rows)),
        "\n".join(failures),
    ]
    return "\n\n".join(filter(None, parts))


def _tally(rows: Sequence[Row]) -> str:
    counts = collections.Counter(row["status"] for row in rows)
    words = {"ok": "passed", "wrong": "**wrong**", "crashed": "**crashed**"}
    parts = [f"{counts.pop(status)} {word}" for status, word in words.items() if status in counts]
    parts += [f"{counts.total()} not run"] * bool(counts)
    faults = [f"- {row['name']}: {fault}" for row in rows for fault in row.get("faults", ())[:2]]
    return "\n".join([f"Of {len(rows)} cases: {', '.join(parts)}.", *[""] * bool(faults), *faults])


def markdown(machine: Row, rows: Sequence[Row]) -> str:
    right, speed = ([r for r in rows if r["name"].startswith(kind)] for kind in ("right", "speed"))
    errors = ", ".join(f"{name} {error:.1e}" for name, error in machine["errors"].items())
    facts = [
        f"- Device: {machine['device']}, which copies {machine['copy_gb_s']:.0f} GB/s; "
        f"cases at scale {machine['scale']}",
        f"- Its own relative errors in float32: {errors}",
        f"- Host: {machine['host']}",
        f"- Versions: {', '.join(map(' '.join, machine['versions'].items()))}",
        f"- Kernels: {machine['kernels']}",
        *[f"- XLA_FLAGS: `{machine['XLA_FLAGS']}`"] * bool(machine["XLA_FLAGS"]),
    ]
    parts = ["# jaxpool's check", "\n".join(facts)]
    parts += ["## Right?", _tally(right)] if right else []
    parts += ["## Faster?", _tally(speed)] if speed else []
    if timed := [row for row in speed if "passes" in row]:
        parts.append(timings(timed))
    return "\n\n".join(parts) + "\n"
