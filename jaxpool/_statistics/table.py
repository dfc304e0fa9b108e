"""The table of modes. Each statistic is written once, for every kind of group."""

import dataclasses
import enum
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import checks, dtypes, formulas
from jaxpool._core.formulas import Formula
from jaxpool._core.groups import Reduction


class Over(enum.Flag):
    """What a mode can pool. A formula that calls `expand` cannot pool windows, which overlap."""

    WINDOWS = enum.auto()
    BINS = enum.auto()  # of a pyramid
    AXES = enum.auto()  # whole ones, on one device or many
    ROWS = enum.auto()  # of sequences and segments
    DISJOINT = AXES | ROWS
    ALL = WINDOWS | BINS | AXES | ROWS


@dataclasses.dataclass(frozen=True)
class Mode:
    name: str
    method: Reduction | Formula
    over: Over
    takes_complex: bool = False
    takes_weights: bool = False
    empty: float = 0  # the default result of a group with no element
    merges: bool = False  # over windows, it takes its form in `_window/statistics.py`

    @property
    def selects(self) -> bool:
        """Whether the result is one of the elements, and so has an index."""
        return self.method in (Reduction.MAX, Reduction.MIN, Reduction.FIRST, Reduction.LAST)

    def result_dtype(self, dtype: np.dtype, weighted: bool = False) -> np.dtype:
        if self.selects:
            return dtype
        sums = self.method is Reduction.SUM and not weighted
        return dtypes.of_sum(dtype) if sums else dtypes.of_mean(dtype)


_SUMS = {"takes_complex": True, "takes_weights": True}
_MERGED = Over.DISJOINT | Over.WINDOWS
MODES = (
    Mode("max", Reduction.MAX, Over.ALL),
    Mode("min", Reduction.MIN, Over.ALL),
    Mode("mean", Reduction.MEAN, Over.ALL, **_SUMS),
    Mode("sum", Reduction.SUM, Over.ALL, **_SUMS),
    Mode("lp", Reduction.LP, Over.WINDOWS),
    Mode("sqrt", Reduction.SQRT, Over.DISJOINT, **_SUMS),
    Mode("first", Reduction.FIRST, Over.ROWS, takes_complex=True),
    Mode("last", Reduction.LAST, Over.ROWS, takes_complex=True),
    Mode(
        "logsumexp", formulas.logsumexp, _MERGED, takes_weights=True, empty=-math.inf, merges=True
    ),
    Mode("std", formulas.std, _MERGED, takes_weights=True, merges=True),
    Mode("var", formulas.variance, _MERGED, takes_weights=True, merges=True),
    Mode("prod", formulas.product, _MERGED, empty=1, merges=True),
    Mode("median", Reduction.MEDIAN, Over.WINDOWS),
)


def available(over: Over) -> dict[str, Mode]:
    return {mode.name: mode for mode in MODES if over in mode.over}


def named(name: object, over: Over) -> Mode:
    """The `mode` argument."""
    known = available(over)
    return known[checks.choice("mode", name, known)]


def check_indices(mode: Mode, over: Over, return_indices: object) -> bool:
    indices = checks.flag("return_indices", return_indices)
    if indices and not mode.selects:
        names = " or ".join(name for name, other in available(over).items() if other.selects)
        raise ValueError(f"`return_indices` needs {names} pooling, not {mode.name}. Leave it out.")
    return indices


def check_dtypes(mode: Mode, dtype: np.dtype, result: np.dtype, weights: Array | None) -> None:
    if not (mode.takes_complex and jnp.issubdtype(result, jnp.complexfloating)):
        dtypes.require_real("inputs", dtype, f"this {mode.name} pooling")
    if mode.selects and result != dtype:
        raise ValueError(
            f"`dtype` does not apply to {mode.name}. Leave it out, and cast the result."
        )
    if weights is not None:
        dtypes.require_real("weights", weights.dtype, "weighting")
        if not mode.takes_weights:
            names = ", ".join(other.name for other in MODES if other.takes_weights)
            raise ValueError(
                f"`weights` apply to the modes {names}, not {mode.name}. "
                "Leave them out, or multiply the values by them."
            )
