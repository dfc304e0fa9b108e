"""Several statistics of groups of rows as one problem, and their derivatives.

By their formulas, a mean, a `std`, a max and a min would read the rows six times, and would store a
copy of rows that are looked up in a table. The C++ reads them once. JAX cannot differentiate that
kernel, so the tangents are written out here.
"""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import axiswise, scaling
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Changes, Jvp, Run, Step
from jaxpool._kernels.rows import look_ups, membership
from jaxpool._kernels.rows.problem import Rows
from jaxpool._statistics import variance_tangents

STATISTICS = ("sum", "mean", "var", "std", "max", "min")
# All that a summary can give, in the order of its results. The centre is the mean from which a
# variance measures its deviations, and is finite even where the sum overflows. The residual is the
# exact mean less the centre, which is rounded to a float.
RESULTS = (*STATISTICS, "centre", "residual", "argmax", "argmin")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowSummary(Rows):
    """The problem of several statistics at once, computed in float32 from floats of up to 32 bits.

    The operands are, in order: `x`; the grouping; if the problem `gathers`, each element's row; if
    it is weighted, the weights; and each group's size or total weight. With weights, only "var" and
    "std" can be wanted, and "mean" beside them. An empty group gives 0 and the winner -1.
    """

    mode: Reduction = Reduction.SUM
    widens: bool = True
    is_one_of_several: bool = True
    wanted: tuple[str, ...]  # the names of the results, in the order of RESULTS
    ddof: float = 0
    eps: float = 0

    @property
    def statistic(self) -> str:
        return " and ".join(name for name in self.wanted if name in STATISTICS)

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        kinds = (self.winner_dtype if "arg" in name else self.result_dtype for name in self.wanted)
        return [(self.pooled_shape(shapes[0]), dtype) for dtype in kinds]

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        needed = set(self.wanted)
        if needed & {"var", "std"}:
            needed |= {"centre", "residual"}
        needed |= {f"arg{name}" for name in ("max", "min") if name in needed}
        more = dataclasses.replace(self, wanted=tuple(n for n in RESULTS if n in needed), eps=0)
        found = dict(zip(more.wanted, run(step, more, *primals), strict=True))
        of_step = self._weighted_tangents if self.is_weighted else self._tangents
        tangents = of_step(linear, found, primals, changes)
        tangents["centre"] = tangents.get("mean")
        if "centre" in found:
            found |= self._deviations(found, primals[-1]).spreads
        return [found[name] for name in self.wanted], [tangents.get(n) for n in self.wanted]

    def _deviations(self, found: dict[str, Array], count: Array) -> variance_tangents.Found:
        bare: dict[str, Array] = {name: found[name] for name in ("var", "std") if name in found}
        return variance_tangents.Found(
            bare, found["centre"], found["residual"], count, self.ddof, self.eps
        )

    def _tangents(
        self, run: Run, found: dict[str, Array], primals: Sequence[Array], changes: Changes
    ) -> dict[str, Array | None]:
        """Returns the tangents of unweighted statistics. Each is a step of a kernel, so that the
        rows which are looked up in a table are never stored.
        """
        (x, *marks, count), change = primals, changes[0]
        sums = Rows(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Rows)})
        # If the rows are not looked up in a table, the tangents use `sums.plain()`, a problem of
        # ordinary unweighted rows, since its kernels are faster.
        plain = sums if self.gathers else sums.plain()
        own = change if self.gathers else change.astype(plain.dtype)
        picking = plain if self.gathers else sums.plain(Reduction.MAX)
        tangents: dict[str, Array | None] = {
            name: run(Step.PICK, picking, own, found[f"arg{name}"], *marks)[0]
            for name in ("max", "min")
            if name in found
        }
        if found.keys() & {"sum", "mean", "centre"}:
            tangents["sum"] = total = plain.pool(run, own, *marks)
            tangents["mean"] = total / scaling.nonzero(count)
        if "centre" in found:
            spread = self._deviations(found, count)
            (centred,) = run(
                Step.CENTRED_TOTAL, sums, change, *marks, x, spread.centre, spread.scale
            )
            # `centred` is the sum of `change * (x - centre) / 2 * scale`, where the half keeps the
            # difference from overflowing. The exact mean is `centre + residual`, so the residual's
            # part is taken off, halved and scaled in the same way.
            centred -= spread.residual / 2 * spread.scale * total
            tangents |= spread.changes(centred, count, self.ddof)
        return tangents

    def _weighted_tangents(
        self, run: Run, found: dict[str, Array], primals: Sequence[Array], changes: Changes
    ) -> dict[str, Array | None]:
        (x, grouping, *rest), plain = primals, self.plain()
        rows, (weights, count) = self.split(rest)
        present = axiswise.with_trailing_axes(membership.present(plain, grouping), x.ndim)

        def of_elements(array: Array) -> Array:
            array = array if rows is None else look_ups.looked_up(run, array, rows, self.position)
            return array.astype(plain.dtype)

        groups = variance_tangents.Reducing(
            lambda terms: plain.pool(run, terms, grouping),
            lambda pooled: run(Step.SPREAD, plain, pooled, grouping)[0],
        )
        of_x = None if changes[0] is None else of_elements(changes[0])
        of_weights = None if changes[-2] is None else jnp.where(present, changes[-2], 0)
        spread = self._deviations(found, count)
        return dict(
            variance_tangents.tangents(groups, spread, of_elements(x), weights, of_x, of_weights)
        )
