"""The `Groups` interface for spans of rows, which may overlap.

Each statistic goes through three stages of groups that do not overlap, which `stages.py` describes.
So spans reuse the kernels of rows.
"""

import copy
import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core import axiswise, dtypes, merging
from jaxpool._core.groups import Groups, Reduction
from jaxpool._core.merging import Merge, Partial
from jaxpool._core.products import Scaled
from jaxpool._core.types import WithIndices
from jaxpool._kernels.common.problem import Kernel, Run, Step
from jaxpool._kernels.rows.groups import SUMS, RowGroups, divided
from jaxpool._kernels.spans import stages
from jaxpool._kernels.spans.problem import Spans


@dataclasses.dataclass(frozen=True)
class _GroupedParts:
    """The parts of one stage. `example` holds them all, along the axis that `groups` pools."""

    groups: Groups
    example: Partial

    def sum(self, term: Callable[[Partial], Array]) -> Array:
        return self.groups.sum(term(self.example))

    def max(self, term: Callable[[Partial], Array]) -> Array:
        return self.groups.max(term(self.example))

    def expand(self, pooled: Array) -> Array:
        return self.groups.expand(pooled)


class SpanGroups(Groups):
    """The spans between `bounds`, which are their starts and ends.

    `stages` holds the three `RowGroups` that lead from elements to spans. `covered` marks the
    elements that lie in some span, and `counted` is each span's number of present elements.
    """

    def __init__(
        self,
        run: Run,
        x: Array,
        bounds: tuple[Array, Array],
        rows: Array | None,
        mask: Array | None,
    ) -> None:
        self.run, self.position = run, bounds[0].ndim - 1 - x.ndim
        self.is_plain = rows is None and mask is None
        size = x.shape[self.position] if rows is None else rows.shape[-1]
        starts = bounds[0].clip(0, size)
        self.bounds = starts, jnp.maximum(bounds[1].clip(0, size), starts)
        pieces, blocks, _ = layout = stages.stages(run, *self.bounds)
        self.stages = [RowGroups.of(run, x, pieces.grouping, rows, mask)]
        is_used = stages.are_named(run, blocks.rows, pieces.grouping.groups)  # type: ignore[arg-type]
        is_used = axiswise.with_trailing_axes(is_used, x.ndim).astype(jnp.float32)
        self.covered = self.stages[0].expand(is_used) != 0
        self.counted = self.stages[0].count().astype(dtypes.for_counting(size))
        for stage in layout[1:]:
            # The later stages join pieces of the axis into blocks, and blocks into spans. A piece
            # or a block with no present element is masked, since the 0 that it holds could win a
            # max or a min.
            every = RowGroups.of(run, self.counted, *stage)
            self.stages.append(
                RowGroups.of(run, self.counted, *stage, every.values(self.counted) != 0)
            )
            self.counted = every.sum(self.counted)

    @property
    def overlap(self) -> bool:
        return True

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        if reduction in (Reduction.MEAN, Reduction.SQRT):
            x = x.astype(dtypes.of_mean(x.dtype))
        if self._has_kernel(reduction):
            problem = self._problem(Reduction.SUM if reduction in SUMS else reduction, x)
            pooled = problem.pool(self.run, x.astype(problem.dtype), *self.bounds)
        elif reduction in SUMS:
            pooled = self._later_sums(self.stages[0].sum(x))
        else:
            pooled = self.reduce_in_stages(reduction, x)
        return divided(reduction, pooled, self) if reduction in SUMS else pooled

    def max(self, x: Array) -> Array:
        return self._or_identity(Reduction.MAX, x)

    def min(self, x: Array) -> Array:
        return self._or_identity(Reduction.MIN, x)

    def _or_identity(self, reduction: Reduction, x: Array) -> Array:
        found = self.reduce(reduction, x)
        loser = dtypes.identity(found.dtype, reduction is Reduction.MAX)
        return jnp.where(self.count() == 0, loser, found)

    def _has_kernel(self, reduction: Reduction) -> bool:
        return self.is_plain and reduction not in (Reduction.FIRST, Reduction.LAST)

    def _problem(self, reduction: Reduction, x: Array) -> Spans:
        return Spans(
            mode=reduction,
            dtype=dtypes.for_kernels(x.dtype),
            rows=x.shape[self.position],
            groups=self.bounds[0].shape[-1],
            position=self.position,
        )

    def reduce_in_stages(self, reduction: Reduction, x: Array) -> Array:
        for stage in self.stages:
            x = stage.reduce(reduction, x)
        return x

    def _later_sums(self, pieces: Array) -> Array:
        for stage in self.stages[1:]:
            pieces = stage.sum(pieces)
        return pieces

    def weighted_sum(self, x: Array, weights: Array) -> Array:
        return self._later_sums(self.stages[0].weighted_sum(x, weights))

    def select(self, reduction: Reduction, x: Array) -> WithIndices:
        if not self._has_kernel(reduction):
            return self.select_in_stages(reduction, x)
        problem = self._problem(reduction, x)
        x, found = self.run(Step.EXTREME_AND_WINNER, problem, x.astype(problem.dtype), *self.bounds)
        return x, found

    def select_in_stages(self, reduction: Reduction, x: Array) -> WithIndices:
        x, found = self.stages[0].select(reduction, x)
        for stage in self.stages[1:]:
            x, winner = stage.select(reduction, x)
            found = jnp.take_along_axis(
                stage.values(found), winner.clip(0), self.position, mode="clip"
            )
            found = jnp.where(winner < 0, -1, found)
        return x, found

    def product(self, factors: Scaled) -> Scaled:
        for stage in self.stages:
            factors = stage.elements().product(Scaled(*map(stage.values, factors)))
        return factors

    def in_stages(self, merge: Merge, elements: Partial) -> Partial:
        parts = elements.only_kept(self.zeroed)
        for number, stage in enumerate(self.stages):
            if number:
                parts = jax.tree.map(stage.values, parts).only_kept(stage.zeroed)
            # The stage's mask is not needed here. What it hides was made absent above, and a merge
            # leaves such a part out.
            parts = merging.joined(merge, _GroupedParts(stage.unmasked, parts), number == 0)
        return parts

    def count(self) -> Array:
        if not self.is_plain:
            return self.counted
        lengths = (self.bounds[1] - self.bounds[0]).astype(self.counted.dtype)
        return axiswise.with_trailing_axes(lengths, self.counted.ndim)

    def read_by(self, chosen: Array, x: Array) -> Array:
        # This walks back through the stages. Each reads the results of the one before it, which
        # have the length of that stage's count.
        inputs = [x, *(stage.count() for stage in self.stages[:-1])]
        for stage, own in zip(self.stages[::-1], inputs[::-1], strict=True):
            chosen = stage.read_by(chosen, own)
        return chosen

    def zeroed(self, x: Array) -> Array:
        return self.stages[0].zeroed(jnp.where(self.covered, x, 0))

    def values(self, x: Array) -> Array:
        return self.stages[0].values(x)

    def elements(self) -> "SpanGroups":
        same = copy.copy(self)
        same.stages = [self.stages[0].elements(), *self.stages[1:]]
        return same


@dataclasses.dataclass(frozen=True)
class ExtremesInStages:
    run: Run

    description = "three stages of extremes"

    def kernel(self, step: Step) -> Kernel:
        def pool_spans(problem: Spans, x: Array, starts: Array, ends: Array) -> Array | WithIndices:
            groups = SpanGroups(self.run, x, (starts, ends), None, None)
            if step is Step.EXTREME:
                return groups.reduce_in_stages(problem.mode, x)
            return groups.select_in_stages(problem.mode, x)

        return pool_spans
