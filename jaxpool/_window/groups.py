"""The windows over an array as `Groups`, with their masks, divisors and indices."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import dtypes
from jaxpool._core.geometry import Axis
from jaxpool._core.groups import Groups, Reduction, only_where
from jaxpool._core.types import WithIndices
from jaxpool._kernels.windows import divisors, winners
from jaxpool._kernels.windows.masked import spanning
from jaxpool._kernels.windows.problem import Windows
from jaxpool._primitives import steps
from jaxpool._window.integer_mean import exact_mean
from jaxpool._window.plan import Plan


@dataclasses.dataclass(frozen=True)
class Tile:
    """Says that an array is one device's piece of a larger one, with its borders already there."""

    axes: tuple[Axis, ...]  # of the piece
    origins: Sequence[int | Array]  # where its first outputs lie in the larger result
    inside: Array | None  # which of its elements are in the larger array


class WindowGroups(Groups):
    """The windows of a plan, over arrays of rank `ndim`."""

    def __init__(self, plan: Plan, ndim: int, mask: Array | None, tile: Tile | None = None) -> None:
        self.plan, self.mask, self.is_tile = plan, mask, tile is not None
        self.axes = tile.axes if tile else plan.axes
        self.at = divisors.output_positions(self.axes, ndim)
        self.present = mask
        if tile:
            self.at = [at + origin for at, origin in zip(self.at, tile.origins, strict=True)]
            if tile.inside is not None:
                self.present = tile.inside if mask is None else mask & tile.inside

    def problem(self, reduction: Reduction, dtype: np.dtype) -> Windows:
        problem = self.plan.problem(reduction, dtype, self.mask is None and not self.is_tile)
        return dataclasses.replace(problem, axes=self.axes)

    def run(self, problem: Windows, x: Array) -> Array:
        x = x.astype(problem.dtype)
        if self.present is not None and problem.mode in (Reduction.MAX, Reduction.MIN):
            return steps.pool(problem, self.plan.implementation, x, self.present)
        return steps.pool(problem, self.plan.implementation, self.zeroed(x))

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        problem = self.problem(reduction, x.dtype)
        match reduction:
            case Reduction.MAX | Reduction.MIN | Reduction.SUM:
                return self.run(problem, x)
            case Reduction.MEAN:
                return self._mean(problem, x)
            case Reduction.SQRT:
                return self.run(problem, x) / jnp.sqrt(self.divisors().astype(problem.dtype))
            case Reduction.LP:
                x = self.zeroed(x.astype(problem.dtype))
                # `abs` has the derivative 1 at 0.
                return self.run(problem, x if problem.mode is reduction else x * jnp.sign(x))
        raise NotImplementedError(f"Windows have no {reduction}")

    def select(self, reduction: Reduction, x: Array) -> WithIndices:
        problem = self.problem(reduction, x.dtype)
        mask = [] if self.present is None else [self.present]
        values, winner = steps.pool_with_winners(
            problem, self.plan.implementation, x.astype(problem.dtype), *mask
        )
        return values, self.indices(problem, winner)

    def indices(self, problem: Windows, winner: Array) -> Array:
        return winners.flat_indices(problem, winner, self.plan.axes, self.at)

    def _mean(self, problem: Windows, x: Array) -> Array:
        if problem.mode is Reduction.MEAN:
            return self.run(problem, x)
        result = self.plan.mean_dtype(x.dtype)
        if dtypes.is_inexact(x.dtype) or dtypes.is_inexact(result):
            totals = self.run(problem, x)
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
        problem = self.problem(Reduction.SUM, np.dtype(np.uint8))
        return self.run(problem, spanning(self.present, problem))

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

    def expand(self, pooled: Array) -> Array:
        return pooled if self.plan.is_whole else super().expand(pooled)

    def may_be_empty(self) -> bool:
        plan = self.plan
        axes = (a.extended.is_padded if plan.footprint else a.may_be_empty for a in plan.axes)
        return self.mask is not None or any(axes)
