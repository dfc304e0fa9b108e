"""Statistics of windows that are more than a sum or an extreme, and their portable kernels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpool._core import merging
from jaxpool._core.groups import Reduction, Settings
from jaxpool._core.merging import Merge
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Changes, Jvp, Kernel, Run, Step
from jaxpool._kernels.windows import stages
from jaxpool._kernels.windows.problem import Windows
from jaxpool._statistics import product, variance


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowSummary(Windows):
    """Its one step is `summary`, of floats in the working dtype.

    | `name` | Operands | Results |
    | --- | --- | --- |
    | "merge" | The arrays of the elements' `Partial` | Those of the windows' |
    | "var", "std" | `x`, and the windows' counts | The statistic, where no mask or weight applies |
    | "prod" | `x`, with 1 for absent elements | The product |
    | "median" | `x`, which elements are present, and any counts | The median |
    | "powers" | Positive `x`, a mask, and `p` unless it is an int | A scale and a sum, for GeM |
    """

    mode: Reduction = Reduction.SUM
    name: str
    settings: Settings = dataclasses.field(default_factory=Settings)
    merge: Merge | None = None
    layout: Any = None  # of the elements' `Partial`, as a tree

    @property
    def first_step(self) -> Step:
        return Step.SUMMARY

    def windows(self, mode: Reduction) -> Windows:
        """The same windows, for a plain reduction."""
        return Windows(mode=mode, dtype=self.dtype, axes=self.axes, footprint=self.footprint)

    def is_plain(self, step: Step) -> bool:
        return self.name in ("merge", "prod", "median")

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        return super().results(step, shapes) * (2 if self.name == "powers" else 1)

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        """Of a variance. It needs each stage's centres, which the native kernel does not have."""
        (x, count), (change, _) = primals, changes
        result, change = jax.jvp(lambda x: _deviation(self, x, count), (x,), (change,))
        return [result], [change]


def _merged(problem: WindowSummary, *arrays: Array) -> merging.Partial:
    return stages.merged(problem, problem.merge, problem.layout.unflatten(arrays))  # type: ignore[arg-type]


def _deviation(problem: WindowSummary, x: Array, _: Array) -> Array:
    whole = stages.merged(problem, variance.MOMENTS, merging.elements(variance.MOMENTS, x))
    ddof, eps = problem.settings.ddof, problem.settings.eps
    return variance.finished(merging.totals(whole), problem.name == "std", ddof, eps)


def _product(problem: WindowSummary, x: Array) -> Array:
    fold = stages.Fold(lambda parts, _: product.multiplied(parts), product.NO_FACTORS)
    return product.value_of(stages.folded(problem, fold, product.factors(x)))


class InStages:
    description = "shifted slices, joined in stages"

    def kernel(self, step: Step) -> Kernel:
        def run(problem: WindowSummary, *operands: Array) -> Any:
            own: Any = {"merge": _merged, "prod": _product}.get(problem.name, _deviation)
            return own(problem, *operands)

        return run
