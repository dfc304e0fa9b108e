"""Statistics of windows that are more than a sum or an extreme."""

import dataclasses
from typing import Any

from jax import Array

from jaxpool._core.groups import Reduction
from jaxpool._core.merging import Merge, Partial
from jaxpool._kernels.common.problem import Run, Step
from jaxpool._kernels.windows.parts import stages
from jaxpool._kernels.windows.problem import Windows
from jaxpool._statistics import product


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowSummary(Windows):
    """The base of the problems that compute a statistic of windows by one `summary` step. Their
    input is float32 or float64.
    """

    mode: Reduction = Reduction.SUM

    @property
    def first_step(self) -> Step:
        return Step.SUMMARY

    def windows(self, mode: Reduction) -> Windows:
        """The same windows, for a plain reduction of the statistic's terms."""
        return Windows(
            mode=mode, dtype=self.dtype, axes=self.axes, footprint=self.footprint, pools_terms=True
        )

    def sum(self, run: Run, terms: Array) -> Array:
        return self.windows(Reduction.SUM).pool(run, terms)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowFold(WindowSummary):
    """The problem of joining the elements of each window in stages. It takes the arrays of the
    elements' `Partial`, and gives those of the windows'.

    Without a `merge` it is the product of its one operand, which has 1 for absent elements.
    """

    merge: Merge | None = None
    layout: Any = None  # the tree structure of the elements' `Partial`

    def is_plain(self, step: Step) -> bool:
        return True


def in_stages(problem: WindowFold, *arrays: Array) -> Array | Partial:
    if problem.merge:
        return stages.merged(problem, problem.merge, problem.layout.unflatten(arrays))
    fold = stages.Fold(lambda parts, _: product.multiplied(parts), product.NO_FACTORS)
    return product.value_of(stages.folded(problem, fold, product.factors(*arrays)))
