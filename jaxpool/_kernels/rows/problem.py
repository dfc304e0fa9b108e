"""Pooling over groups of rows, and unpooling."""

import dataclasses

import numpy as np

from jaxpool._core import dtypes
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common.problem import Problem


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowProblem(Problem):
    """Turns `[..., rows, *features]` into `[..., groups, *features]`."""

    rows: int
    groups: int
    position: int  # of the rows

    @property
    def sizes(self) -> dict[int, tuple[int, int]]:
        return {self.position: (self.rows, self.groups)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Segments(RowProblem):
    """Max, min, sum, mean, sqrt, first or last over groups of rows.

    The grouping is int32: offsets `[..., groups + 1]` if `by_offsets`, else ids `[..., rows]`.
    A winner is a row number. An empty group gives 0 and the winner -1.
    """

    by_offsets: bool
    is_sorted: bool = False  # the ids, padding aside
    zeroes_empty: bool = True  # if not, `extreme` may leave the identity, which saves counting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spans(RowProblem):
    """Sums of floats over runs of rows that may overlap, in work that follows `rows * groups`.

    The grouping is the starts and the ends, both int32 `[..., groups]`.
    """

    mode: Reduction = Reduction.SUM

    @property
    def result_dtype(self) -> np.dtype:
        return dtypes.accumulator(self.dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement(RowProblem):
    """Unpooling. The grouping names a group for each element, which keeps the last it gets."""

    mode: Reduction = Reduction.LAST
    # The axes that the rows and the groups were flattened from, as pairs of their sizes, if static.
    sides: tuple[tuple[int, int], ...] = ()
