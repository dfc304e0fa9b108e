"""Programs beside the timed cases that `benchmarks.h100` holds to tighter limits of their own."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from jaxpool.check.jobs import family
from jaxpool.check.jobs.base import Case
from jaxpool.check.jobs.groups import one_for, ragged, segments
from jaxpool.check.jobs.windows import windows

Facts = dict[str, float]


class Target(NamedTuple):
    case: Case
    pass_name: str
    limits: Callable[[Facts], Facts]  # from the plain way's facts


def _near_the_plain_way(plain: Facts) -> Facts:
    return {"moved MB": 1.7 * plain["moved MB"], "kernels": 12}


_MESSAGES = segments("sum", one_for(1), given=("rows",), reads=10)
_BAGS = ragged("sum", one_for(25), given=("rows",), reads=2)
# At this shape XLA is apt to cut the sorting network, and store every tap between its parts.
_PHOTOGRAPHS = 8, 640, 480, 3
_PHOTOGRAPHS_MB = 29.5
_MEDIAN = dataclasses.replace(windows("median", (7, 7), 1, "SAME"), plain=None)

_HEAD, _HEAD_MB = (512, 14, 14, 1024), 411

TARGETS = [
    # A tenth of one read is spare, for the results and their centres.
    Target(
        Case("Global std, read twice", family.whole_axes("std"), _HEAD),
        "forward",
        lambda _: {"moved MB": 2.1 * _HEAD_MB},
    ),
    Target(Case("A graph's messages", _MESSAGES, (320_000, 64)), "forward", _near_the_plain_way),
    Target(Case("Bags", _BAGS, (1_600_000, 64)), "forward", _near_the_plain_way),
    *(
        Target(
            Case(f"Photographs, {name}: median k7", _MEDIAN, _PHOTOGRAPHS),
            name,
            lambda _: {"temporary MB": 4 * _PHOTOGRAPHS_MB},
        )
        for name in ("forward", "with backward")
    ),
]
