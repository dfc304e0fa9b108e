"""Several statistics of groups of rows in one pass, and their derivatives."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jax import Array

from jaxpool._core import scaling
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Changes, Jvp, Run, Step
from jaxpool._kernels.rows.problem import Rows
from jaxpool._statistics import variance

STATISTICS = ("sum", "mean", "var", "std", "max", "min")
# In the order of a summary's results. A residual is what the rounding of the mean left out.
RESULTS = (*STATISTICS, "residual", "argmax", "argmin")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowSummary(Rows):
    """Statistics of floats of up to 32 bits, in float32. The last operand is each group's size.

    An empty group gives 0 and the winner -1.
    """

    mode: Reduction = Reduction.SUM
    widens: bool = True
    is_one_of_several: bool = True
    wanted: tuple[str, ...]  # in the order of RESULTS
    ddof: float = 0
    eps: float = 0

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        kinds = (self.winner_dtype if "arg" in name else self.result_dtype for name in self.wanted)
        return [(self.pooled_shape(shapes[0]), dtype) for dtype in kinds]

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        (x, *marks, count), change, needed = primals, changes[0], set(self.wanted)
        if deviates := needed & {"var", "std"}:
            needed |= {"mean", "residual"}
        extremes = [name for name in ("max", "min") if name in needed]
        needed |= {f"arg{name}" for name in extremes}
        more = dataclasses.replace(self, wanted=tuple(n for n in RESULTS if n in needed))
        found = dict(zip(more.wanted, run(step, more, *primals), strict=True))
        sums = Rows(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Rows)})
        # Rows that lie in order have quicker kernels than those of a table.
        plain = sums if self.gathers else sums.plain()
        own = change if self.gathers else change.astype(plain.dtype)
        picking = plain if self.gathers else sums.plain(Reduction.MAX)
        tangents: dict[str, Array] = {
            name: linear(Step.PICK, picking, own, found[f"arg{name}"], *marks)[0]
            for name in extremes
        }
        if needed & {"sum", "mean"}:
            tangents["sum"] = plain.pool(linear, own, *marks)
            tangents["mean"] = tangents["sum"] / scaling.nonzero(count)
        if deviates:
            (centred,) = linear(Step.CENTRED_TOTAL, sums, change, *marks, x, found["mean"])
            centred -= found["residual"] / 2 * tangents["sum"]
            for name in deviates:
                std = found[name] if name == "std" else None
                tangents[name] = variance.tangent(centred, count, self.ddof, std)
        return [found[name] for name in self.wanted], [tangents.get(n) for n in self.wanted]
