"""Pooling over spans of rows, which may overlap."""

import dataclasses

import numpy as np

from jaxpool._core import dtypes
from jaxpool._core.groups import Reduction
from jaxpool._kernels.rows.problem import RowProblem


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spans(RowProblem):
    """Sums over runs of rows, in the dtype that they are added in; or their max or min.

    The grouping is the starts and the ends, both int32 `[..., groups]`. They lie within the rows,
    and no span ends before it starts. An empty span gives 0 and the winner -1.
    """

    routes_by_grouping = False

    @property
    def result_dtype(self) -> np.dtype:
        return dtypes.accumulator(self.dtype) if self.mode is Reduction.SUM else self.dtype
