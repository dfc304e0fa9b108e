"""The problem of unpooling, which puts each value at its index."""

import dataclasses

from jaxpool._core.groups import Reduction
from jaxpool._kernels.rows.problem import RowProblem


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement(RowProblem):
    """The problem of unpooling. Its grouping is an index for each value, which names a slot of the
    result. If several values name one slot, the last stays.
    """

    mode: Reduction = Reduction.LAST
