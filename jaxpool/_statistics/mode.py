"""What jaxpool knows of one statistic."""

import dataclasses
import enum
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jax import Array

from jaxpool._core import dtypes
from jaxpool._core.groups import Reduction

# A function `(groups, x, **parameters) -> values` that computes a statistic. `x` holds floats of at
# least 32 bits, with 0 for absent elements. The result for an empty group is replaced afterwards,
# but must have finite derivatives.
Formula: TypeAlias = Callable[..., Array]


class Over(enum.Flag):
    """What a mode can pool."""

    WINDOWS = enum.auto()
    BINS = enum.auto()  # the bins of adaptive and pyramid pooling
    AXES = enum.auto()  # whole axes, on one device or many
    ROWS = enum.auto()  # padded sequences, ragged ones and segments
    SPANS = enum.auto()
    GROUPINGS = WINDOWS | AXES | ROWS | SPANS


@dataclasses.dataclass(frozen=True)
class Mode:
    """A statistic: one of the kernels' reductions, or a formula that is made of them."""

    name: str
    method: Reduction | Formula
    over: Over = Over.GROUPINGS
    parameters: tuple[str, ...] = ()  # the fields of `Settings` that the formula takes
    empty: float = 0  # the default result of a group with no element
    takes_weights: bool = False
    takes_complex: bool = False
    counts: bool = False  # the result is int32, whatever the elements are
    # The advice in the error that is raised when weights are given to a mode that takes none.
    instead_of_weights: str = "To skip the elements of weight 0, pass `mask=weights != 0`."

    @property
    def selects(self) -> bool:
        """Whether the result is one of the elements, and so has an index."""
        return self.method in (Reduction.MAX, Reduction.MIN, Reduction.FIRST, Reduction.LAST)

    def result_dtype(self, dtype: np.dtype, weighted: bool = False) -> np.dtype:
        if self.selects:
            return dtype
        if self.counts:
            return np.dtype(np.int32)
        sums = self.method is Reduction.SUM and not weighted
        return dtypes.of_sum(dtype) if sums else dtypes.of_mean(dtype)
