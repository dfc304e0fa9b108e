"""Spans, which may overlap, as three stages of groups that do not.

The spans' ends cut the elements into pieces. Aligned runs of 1, 2, 4, ... pieces are blocks, and a
span is at most two blocks of each size. So each element is read once, and nothing is subtracted.
An accelerator sums a few spans by a matrix product instead.
"""

import copy
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.groups import Groups, Reduction
from jaxpool._core.types import Implementation, WithIndices
from jaxpool._kernels import tables as registry
from jaxpool._kernels.rows.groups import Grouping, RowGroups, divided
from jaxpool._kernels.rows.problem import Spans
from jaxpool._primitives import steps
from jaxpool._sequence.gathered import arrange
from jaxpool._sequence.options import Elements


def _blocks_of_spans(first: Array, stop: Array, levels: Sequence[int]) -> Array:
    """The blocks that make up the pieces from `first` to `stop`, in order: `[..., spans, slots]`.

    `levels` holds the number of blocks of each size.
    """
    level = axiswise.positions(len(levels), -1, first.ndim + 1)
    before = axiswise.along(np.cumsum([0, *levels[:-1]], dtype=np.int32), -1, level.ndim)
    # The whole blocks of each size within a span. One at an odd end has no partner to join.
    first, stop = -(-first[..., None] >> level), stop[..., None] >> level
    rising = jnp.where((first % 2 == 1) & (first < stop), before + first, -1)
    falling = jnp.where((stop % 2 == 1) & (first < stop), before + stop - 1, -1)
    return jnp.concatenate([rising, jnp.flip(falling, -1)], -1)


def _runs(counts: Sequence[int], sizes: Sequence[int], batch: tuple[int, ...]) -> Grouping:
    """Groups end to end: `counts[k]` of them have `sizes[k]` elements each."""
    starts, done = [], 0
    for count, size in zip(counts, sizes, strict=True):
        starts.append(done + size * lax.iota(jnp.int32, count))
        done += count * size
    offsets = axiswise.pad(jnp.concatenate(starts), -1, 0, 1, done)
    return Grouping(jnp.broadcast_to(offsets, (*batch, len(offsets))), sum(counts), by_offsets=True)


def _are_named(numbers: Array, count: int) -> Array:
    """Whether each of `count` numbers is among `numbers`, along the last axis."""
    return RowGroups(Grouping(numbers, count), numbers, None).count() > 0


class SpanGroups(Groups):
    """`starts` and `ends` lie within the elements, and no span ends before it starts."""

    def __init__(
        self, x: Array, starts: Array, ends: Array, given: Elements, how: Implementation
    ) -> None:
        batch, spans = starts.shape[:-1], starts.shape[-1]
        self.position, pieces = len(batch) - x.ndim, 2 * spans - 1
        self.bounds, self.implementation = (starts, ends), how
        self.is_plain = given.rows is None and given.mask is None
        cuts = jnp.concatenate([starts, ends], -1)
        order = jnp.argsort(cuts, -1, stable=True)
        first, stop = jnp.split(jnp.argsort(order, -1).astype(jnp.int32), 2, -1)
        levels = [pieces >> level for level in range(pieces.bit_length())]
        slots = _blocks_of_spans(first, stop, levels)
        blocks = lax.collapse(slots, len(batch))
        sizes = [1 << level for level in range(len(levels))]
        # What no span uses is padding, whose NaN must reach no gradient.
        used = jnp.split(_are_named(blocks, sum(levels)), np.cumsum(levels[:-1], dtype=int), -1)
        used = [jnp.repeat(flags, size, -1) for flags, size in zip(used, sizes, strict=True)]
        numbered = [jnp.where(u, axiswise.positions(u.shape[-1], -1, u.ndim), -1) for u in used]
        members = jnp.concatenate(numbered, -1)
        covered = axiswise.with_trailing_axes(_are_named(members, pieces), x.ndim)

        by_cuts = Grouping(jnp.sort(cuts, -1), pieces, by_offsets=True)
        self.stages: list[Groups] = [arrange(x, by_cuts, given.rows, given.mask, how)]
        self.covered = self.stages[0].expand(covered.astype(jnp.float32)) != 0
        self.counts = [self.stages[0].count().astype(dtypes.canonical(float))]
        by_block, by_span = _runs(levels, sizes, batch), _runs([spans], [slots.shape[-1]], batch)
        for grouping, rows in ((by_block, members), (by_span, blocks)):
            # Empty pieces and blocks are left out, lest their 0 win.
            count = self.counts[-1]
            every = arrange(count, grouping, rows, None, how)
            self.stages.append(arrange(count, grouping, rows, every.values(count) != 0, how))
            self.counts.append(every.sum(count))

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        if reduction not in (Reduction.SUM, Reduction.MEAN, Reduction.SQRT):
            for stage in self.stages:
                x = stage.reduce(reduction, x)
            return x
        if reduction is not Reduction.SUM:
            x = x.astype(dtypes.of_mean(x.dtype))
        problem = Spans(
            dtype=x.dtype, rows=x.shape[self.position], groups=self.bounds[0].shape[-1],
            position=self.position,
        )  # fmt: skip
        features = math.prod(x.shape[x.ndim + self.position + 1 :])
        if not (self.is_plain and registry.prefers_product(problem, features)):
            return divided(reduction, self._sum_in_stages(x), self)
        total = registry.by_platform(
            self.implementation, x, cpu=self._sum_in_stages,
            accelerator=lambda x: steps.pool(problem, self.implementation, x, *self.bounds),
        )  # fmt: skip
        return divided(reduction, total, self)

    def _sum_in_stages(self, x: Array) -> Array:
        if dtypes.is_inexact(x.dtype):
            x = x.astype(dtypes.working(x.dtype))
        for stage in self.stages:
            x = stage.sum(x)
        return x

    def select(self, reduction: Reduction, x: Array) -> WithIndices:
        x, found = self.stages[0].select(reduction, x)
        for stage in self.stages[1:]:
            x, winner = stage.select(reduction, x)
            found = jnp.take_along_axis(
                stage.values(found), winner.clip(0), self.position, mode="clip"
            )
            found = jnp.where(winner < 0, -1, found)
        return x, found

    def count(self) -> Array:
        if not self.is_plain:
            return self.counts[-1]
        lengths = (self.bounds[1] - self.bounds[0]).astype(self.counts[-1].dtype)
        return axiswise.with_trailing_axes(lengths, self.counts[-1].ndim)

    def zeroed(self, x: Array) -> Array:
        return self.stages[0].zeroed(jnp.where(self.covered, x, 0))

    def values(self, x: Array) -> Array:
        return self.stages[0].values(x)

    def elements(self) -> "SpanGroups":
        same = copy.copy(self)
        same.stages = [self.stages[0].elements(), *self.stages[1:]]
        return same
