"""The windows over an array as `Groups`, with their masks, divisors and indices."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import dtypes, jax2onnx, products
from jaxpool._core.geometry import Axis
from jaxpool._core.groups import Groups, Reduction, only_where, with_derivative_where
from jaxpool._core.merging import Merge, Partial
from jaxpool._core.products import Scaled
from jaxpool._core.settings import Settings
from jaxpool._core.sizes import surely_at_most
from jaxpool._core.types import WithIndices
from jaxpool._kernels.common.problem import Run, Step
from jaxpool._kernels.common.shortcuts import Shortcut, Wanted, taken
from jaxpool._kernels.windows.adapters.masked import spanning
from jaxpool._kernels.windows.parts import divisors, winners
from jaxpool._kernels.windows.parts.integer_mean import exact_mean
from jaxpool._kernels.windows.plan import Plan
from jaxpool._kernels.windows.problem import Windows
from jaxpool._kernels.windows.statistics.exponentials import ExponentialSums, logsumexp_of
from jaxpool._kernels.windows.statistics.moments import WindowMoments
from jaxpool._kernels.windows.statistics.quantiles import LARGEST_NETWORK, WindowQuantiles, quantile
from jaxpool._kernels.windows.statistics.summary import WindowFold, WindowSummary
from jaxpool._statistics.quantile import which as which_quantile

Summary = TypeVar("Summary", bound=WindowSummary)


@dataclasses.dataclass(frozen=True)
class Tile:
    """Describes an array that is one device's part of a larger one, together with its halos."""

    axes: tuple[Axis, ...]  # the windows over this part
    origins: Sequence[int | Array]  # where the part's first outputs lie in the whole result
    inside: Array | None  # which of the part's positions hold elements of the whole array


class WindowGroups(Groups):
    """The windows of a plan, over arrays of rank `ndim`."""

    def __init__(
        self, run: Run, plan: Plan, ndim: int, mask: Array | None, tile: Tile | None = None
    ) -> None:
        self.run, self.plan, self.mask, self.is_tile = run, plan, mask, tile is not None
        # `array_axes` are the windows over the whole array, and `axes` those over what is pooled
        # here, which may be a tile. Winners are turned into indices with the former, even in a
        # tile.
        self.array_axes = plan.axes
        if not (tile or plan.footprint or plan.binomial):
            self.array_axes = tuple(axis.trimmed for axis in plan.axes)
        self.axes = tile.axes if tile else self.array_axes
        self.at = divisors.output_positions(self.axes, ndim)
        self.present = mask
        if tile:
            self.at = [at + origin for at, origin in zip(self.at, tile.origins, strict=True)]
            if tile.inside is not None:
                self.present = tile.inside if mask is None else mask & tile.inside

    def problem(self, reduction: Reduction, dtype: np.dtype) -> Windows:
        problem = self.plan.problem(
            reduction, dtype, self.mask is None and self.axes == self.plan.axes and not self.is_tile
        )
        return dataclasses.replace(problem, axes=self.axes)

    def pooled(self, problem: Windows, x: Array) -> Array:
        x = x.astype(problem.dtype)
        if self.present is not None and problem.mode in (Reduction.MAX, Reduction.MIN):
            return problem.pool(self.run, x, self.present)
        if self.present is not None:
            problem = dataclasses.replace(problem, pools_terms=True)
        return problem.pool(self.run, self.zeroed(x))

    def sum(self, x: Array) -> Array:
        problem = self.problem(Reduction.SUM, x.dtype)
        return self.pooled(dataclasses.replace(problem, pools_terms=True), x)

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        problem = self.problem(reduction, x.dtype)
        match reduction:
            case Reduction.MAX | Reduction.MIN | Reduction.SUM:
                return self.pooled(problem, x)
            case Reduction.MEAN:
                return self._mean(problem, x)
            case Reduction.SQRT:
                return self.pooled(problem, x) / jnp.sqrt(self.divisors().astype(problem.dtype))
        raise NotImplementedError(f"Windows have no {reduction}")

    def weighted_sum(self, x: Array, weights: Array) -> Array:
        # The weights are 0 for what is masked, so the sum need not apply the mask again.
        unmasked = copy.copy(self)
        unmasked.present = None
        return Groups.weighted_sum(unmasked, self._without_absent_changes(x), weights)

    def select(self, reduction: Reduction, x: Array) -> WithIndices:
        problem = self.problem(reduction, x.dtype)
        mask = [] if self.present is None else [self.present]
        values, winner = self.run(Step.EXTREME_AND_WINNER, problem, x.astype(problem.dtype), *mask)
        return values, self.indices(problem, winner)

    def product(self, factors: Scaled) -> Scaled:
        """The product of whole axes. Windows that overlap multiply in stages instead."""
        if self.present is not None:
            factors = Scaled(
                jnp.where(self.present, factors.mantissa, 1), self.zeroed(factors.exponent)
            )
        return products.over_axes(factors, self.plan.positions)

    def indices(self, problem: Windows, winner: Array) -> Array:
        return winners.flat_indices(problem, winner, self.array_axes, self.at)

    def _mean(self, problem: Windows, x: Array) -> Array:
        if problem.mode is Reduction.MEAN:
            return self.pooled(problem, x)
        result = self.plan.mean_dtype(x.dtype)
        if dtypes.is_inexact(x.dtype) or dtypes.is_inexact(result):
            totals = self.pooled(problem, x)
            totals = totals.astype(dtypes.widened(totals.dtype, dtypes.working(result)))
            return totals / self.divisors().astype(totals.dtype)
        bound = int(max(self.plan.area, self.plan.divisor or 0))
        return exact_mean(self.sum, x.astype(problem.dtype), self.divisors(), bound, result)

    def _taps(self, for_mean: bool = False) -> Array:
        if self.plan.footprint:
            return divisors.footprint_counts(self.plan.axes, self.at, self.plan.footprint, for_mean)
        return divisors.counts(self.plan.axes, self.at, for_mean)

    def count(self) -> Array:
        if self.mask is None or self.present is None:
            return self._taps()
        # The count is the sum of the mask. For windows the mask is passed as uint8, for which the
        # C++ has kernels. For whole axes it is passed as int32, which XLA adds in its own loops.
        problem = self.problem(Reduction.SUM, np.dtype(np.uint8 if self.overlap else np.int32))
        problem = dataclasses.replace(problem, is_incidental=True)
        return self.pooled(problem, spanning(self.present, problem))

    def divisors(self) -> Array:
        """What a mean divides by."""
        if self.plan.divisor is not None:
            return jnp.asarray(self.plan.divisor)
        counted = self._taps(for_mean=True)
        if self.mask is not None:
            counted = counted - self._taps() + self.count()
        return jnp.maximum(counted, 1)

    def zeroed(self, x: Array) -> Array:
        return x if self.present is None else only_where(self.present, x, jnp.zeros((), x.dtype))

    @jax2onnx.exported_as(lambda _, x: x)  # jax2onnx exports no derivatives
    def only_read(self, x: Array) -> Array:
        """Returns `x` with no derivative at the elements that no window reads. A NaN in one of them
        would otherwise meet a cotangent of 0, and give a gradient of NaN.
        """
        if not dtypes.is_inexact(x.dtype) or (
            self.plan.footprint is None and all(axis.reads_all for axis in self.axes)
        ):
            return x
        return with_derivative_where(x, self._in_windows(jnp.ones((), bool), x.ndim))

    def read_by(self, chosen: Array, x: Array) -> Array:
        return self._in_windows(chosen, x.ndim) if self.overlap else chosen

    def _in_windows(self, chosen: Array, ndim: int) -> Array:
        """Whether each element lies in any of the windows that `chosen` marks."""
        problem = self.problem(Reduction.SUM, np.dtype(np.float32))
        problem = dataclasses.replace(problem, is_incidental=True)
        marks = lax.broadcast_to_rank(chosen, ndim).astype(problem.dtype)
        marks = jnp.broadcast_to(marks, problem.pooled_shape(marks.shape))
        return self.run(Step.SPREAD, problem, marks)[0] > 0

    @property
    def overlap(self) -> bool:
        return not self.plan.is_whole

    def expand(self, pooled: Array) -> Array:
        return super().expand(pooled) if self.overlap else pooled

    def _summary(self, kind: type[Summary], like: Array, **fields: Any) -> Summary:
        axes = tuple(dataclasses.replace(axis, include_pad=False) for axis in self.axes)
        return kind(axes=axes, footprint=self.plan.footprint, dtype=like.dtype, **fields)

    def in_stages(self, merge: Merge, elements: Partial) -> Partial:
        mass, weight_unit = jax.tree.map(self.zeroed, (elements.mass, elements.weight_unit))
        arrays, layout = jax.tree.flatten(elements._replace(mass=mass, weight_unit=weight_unit))
        problem = self._summary(WindowFold, arrays[0], merge=merge, layout=layout)
        found = self.run(Step.SUMMARY, problem, *arrays)
        # The results have the operands' structure, except in `sums`. There an element has one
        # array, its value, and a window has one for each of the statistic's sums. So the number of
        # sums is 1 more than the number of extra results.
        count = len(found) - len(arrays) + 1
        return jax.tree.unflatten(
            jax.tree.structure(elements._replace(sums=elements.sums * count)), found
        )

    def shortcuts(
        self,
        names: Sequence[str],
        x: Array,
        weights: Array | None,
        settings: Settings,
        indices: bool,
    ) -> dict[str, Array]:
        if jnp.iscomplexobj(x):
            return {}
        x = x.astype(dtypes.working(x.dtype))
        found: dict[str, Array] = {}
        for name in names:
            found |= taken(SHORTCUTS, self, Wanted([name], x, weights, settings))
        return found

    def _present(self, like: Array) -> Array:
        return jnp.ones((1,) * like.ndim, bool) if self.present is None else self.present

    def _suits_quantile(self, wanted: Wanted) -> bool:
        is_quantile = which_quantile(wanted.names[0], wanted.settings) is not None
        return is_quantile and (self.overlap or surely_at_most(self.plan.area, LARGEST_NETWORK))

    def _quantile(self, wanted: Wanted) -> dict[str, Array]:
        (name,), x = wanted.names, wanted.x
        is_full = self.present is None and not any(a.extended.is_padded for a in self.axes)
        q = which_quantile(name, wanted.settings)
        problem = self._summary(WindowQuantiles, x, q=q, has_counts=not is_full)
        count = [] if is_full else [lax.broadcast_to_rank(self.count(), x.ndim)]
        return {name: quantile(self.run, problem, x, self._present(x), *count)}

    def _product(self, wanted: Wanted) -> dict[str, Array]:
        factors = only_where(self._present(wanted.x), wanted.x, 1)
        return {"prod": self._summary(WindowFold, factors).pool(self.run, factors)}

    def _logsumexp(self, wanted: Wanted) -> dict[str, Array]:
        problem = self._summary(ExponentialSums, wanted.x)
        x, counted = self._without_absent_changes(wanted.x), self._counted(problem, wanted.weights)
        return {"logsumexp": logsumexp_of(self.run, problem, x, *counted)}

    def _suits_moments(self, wanted: Wanted) -> bool:
        (name,), is_weighted = wanted.names, wanted.weights is not None
        return name in ("var", "std") or (name == "mean" and is_weighted and self.overlap)

    def _moments(self, wanted: Wanted) -> dict[str, Array]:
        (name,), x, settings = wanted.names, wanted.x, wanted.settings
        problem = self._summary(WindowMoments, x, name=name, ddof=settings.ddof, eps=settings.eps)
        x = x if self.overlap else self._without_absent_changes(x)
        return {name: problem.pool(self.run, x, *self._counted(problem, wanted.weights))}

    def _without_absent_changes(self, x: Array) -> Array:
        """Returns `x` with no derivative at absent elements, for a kernel that gets them as weights
        of 0. Their gradient would be 0 times their group's, which is NaN if that one is.
        """
        return x if self.present is None else with_derivative_where(x, self.present)

    def _counted(self, problem: Windows, weights: Array | None) -> list[Array]:
        """Returns the weights or the mask as a list of one operand, or an empty list if there is
        neither.
        """
        if weights is not None:
            return [self.zeroed(weights)]
        return [] if self.present is None else [spanning(self.present, problem, bool)]

    def may_be_empty(self) -> bool:
        plan = self.plan
        axes = (a.extended.is_padded if plan.footprint else a.may_be_empty for a in plan.axes)
        return self.mask is not None or any(axes)


SHORTCUTS = (
    Shortcut(
        WindowQuantiles,
        Step.SUMMARY,
        WindowGroups._suits_quantile,
        "windows that overlap or are small find a quantile among their taps",
        WindowGroups._quantile,
    ),
    Shortcut(
        WindowFold,
        Step.SUMMARY,
        lambda groups, wanted: "prod" in wanted.names and groups.overlap,
        "windows that overlap multiply in stages",
        WindowGroups._product,
    ),
    Shortcut(
        ExponentialSums,
        Step.SUMMARY,
        lambda groups, wanted: "logsumexp" in wanted.names and not groups.overlap,
        "a logsumexp of whole axes can find its peak and its sum together",
        WindowGroups._logsumexp,
    ),
    Shortcut(
        WindowMoments,
        Step.SUMMARY,
        WindowGroups._suits_moments,
        "a variance, or a weighted mean of windows, can find all its sums together",
        WindowGroups._moments,
    ),
)
