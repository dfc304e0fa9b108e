"""Unpooling."""

import dataclasses

from jaxpool._core.groups import Reduction
from jaxpool._kernels.rows.problem import RowProblem


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement(RowProblem):
    """The grouping names a group for each element, which keeps the last it gets."""

    mode: Reduction = Reduction.LAST
    # The axes that the rows and the groups were flattened from, as pairs of their sizes, if static.
    sides: tuple[tuple[int, int], ...] = ()
