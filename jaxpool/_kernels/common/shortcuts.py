"""The choice that comes before the tables of kernels: which problem computes a statistic.

Every statistic can be computed by its formula, from the sums and extremes of its groups. For some,
a family has a problem of its own, whose kernels need fewer passes. The family lists those beside
its groups, as a table of shortcuts. The first that applies is taken, and `explain` says why.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax import Array

from jaxpool._core.settings import Settings
from jaxpool._kernels.common.problem import Problem, Step


class Wanted(NamedTuple):
    """What a shortcut's condition may look at, besides the groups."""

    names: Sequence[str]  # the names of the wanted modes
    x: Array
    weights: Array | None
    settings: Settings
    indices: bool = False


class Shortcut(NamedTuple):
    problem: type[Problem]
    step: Step
    # Whether the shortcut can be taken. Both this and `compute` are called with `(groups, wanted)`.
    applies: Callable[[Any, Wanted], object]
    reason: str
    compute: Callable[[Any, Wanted], dict[str, Array]]


def taken(table: Sequence[Shortcut], groups: object, wanted: Wanted) -> dict[str, Array]:
    """Runs the first shortcut of `table` that applies, and returns its statistics by name."""
    for shortcut in table:
        if shortcut.applies(groups, wanted):
            return shortcut.compute(groups, wanted)
    return {}
