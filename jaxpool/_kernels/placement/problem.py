"""Unpooling."""

import dataclasses

from jaxpool._core.groups import Reduction
from jaxpool._kernels.rows.problem import RowProblem


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement(RowProblem):
    """The grouping names a group for each element, which keeps the last it gets."""

    mode: Reduction = Reduction.LAST
