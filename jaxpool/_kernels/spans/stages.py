"""Spans, which may overlap, as three stages of groups that do not.

The spans' starts and ends cut the axis into pieces. A block is a run of 1, 2, 4, ... pieces that
starts at a multiple of its length, and a span is made of at most two blocks of each length. The
stages pool elements into pieces, pieces into blocks, and blocks into spans. So each element is read
once, and no running sums are subtracted, which would lose digits.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise
from jaxpool._kernels.common.problem import Kernel, Run, Step
from jaxpool._kernels.rows import look_ups
from jaxpool._kernels.rows.groups import Grouping
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.spans.problem import Spans


@dataclasses.dataclass(frozen=True)
class AtWinners:
    """The kernels for the derivatives of a max or a min of spans. They need only the winners, and
    so serve every forward kernel.
    """

    run: Run

    description = "a gather, or a scatter of one number for each span"

    def kernel(self, step: Step) -> Kernel:
        return getattr(self, step)

    def pick(self, problem: Spans, tangent: Array, winner: Array) -> Array:
        picked = jnp.take_along_axis(tangent, winner.clip(0), problem.position, mode="clip")
        return jnp.where(winner < 0, 0, picked)

    def route(self, problem: Spans, cotangent: Array, winner: Array) -> Array:
        return look_ups.added_at(self.run, problem, cotangent, winner)


class Stage(NamedTuple):
    grouping: Grouping
    # for each element, which result of the previous stage it is, or -1 for padding
    rows: Array | None


def _blocks_of_spans(first: Array, stop: Array, levels: Sequence[int]) -> Array:
    """The blocks that make up the pieces from `first` to `stop`, in order: `[..., spans, slots]`.

    `levels` holds the number of blocks of each size.
    """
    level = axiswise.positions(len(levels), -1, first.ndim + 1)
    before = axiswise.along(np.cumsum([0, *levels[:-1]], dtype=np.int32), -1, level.ndim)
    # A block on level `k` has `2^k` pieces. After the next line, `first` to `stop` are the blocks
    # of each level that lie wholly in the span. Blocks `2n` and `2n + 1` together make a block of
    # the next level, which covers them. So the span takes only a block whose partner is outside it:
    # its first if `first` is odd, and its last if `stop` is odd.
    first, stop = -(-first[..., None] >> level), stop[..., None] >> level
    rising = jnp.where((first % 2 == 1) & (first < stop), before + first, -1)
    falling = jnp.where((stop % 2 == 1) & (first < stop), before + stop - 1, -1)
    return jnp.concatenate([rising, jnp.flip(falling, -1)], -1)


def _runs(counts: Sequence[int], sizes: Sequence[int], batch: tuple[int, ...]) -> Grouping:
    """Returns a grouping of consecutive elements, in which `counts[k]` groups have `sizes[k]`
    elements each.
    """
    starts, done = [], 0
    for count, size in zip(counts, sizes, strict=True):
        starts.append(done + size * lax.iota(jnp.int32, count))
        done += count * size
    offsets = axiswise.pad(jnp.concatenate(starts), -1, 0, 1, done)
    return Grouping(jnp.broadcast_to(offsets, (*batch, len(offsets))), sum(counts), by_offsets=True)


def are_named(run: Run, numbers: Array, count: int) -> Array:
    """Returns whether each integer below `count` occurs along the last axis of `numbers`."""
    problem = Grouping(numbers, count).problem(numbers.shape[-1], is_incidental=True)
    return problem.pool(run, jnp.ones_like(numbers), numbers) > 0


def stages(run: Run, starts: Array, ends: Array) -> tuple[Stage, Stage, Stage]:
    """Returns the groupings of the three stages: elements into pieces, pieces into blocks, and
    blocks into spans.
    """
    batch, spans = starts.shape[:-1], starts.shape[-1]
    cuts, pieces = jnp.concatenate([starts, ends], -1), 2 * spans - 1
    order = jnp.argsort(cuts, -1, stable=True)
    first, stop = jnp.split(jnp.argsort(order, -1).astype(jnp.int32), 2, -1)
    levels = [pieces >> level for level in range(pieces.bit_length())]
    slots = _blocks_of_spans(first, stop, levels)
    blocks, sizes = lax.collapse(slots, len(batch)), [1 << level for level in range(len(levels))]
    # The pieces of a block that no span uses are marked as padding, so that a NaN in them reaches
    # no gradient.
    used = jnp.split(are_named(run, blocks, sum(levels)), np.cumsum(levels[:-1], dtype=int), -1)
    used = [jnp.repeat(flags, size, -1) for flags, size in zip(used, sizes, strict=True)]
    numbered = [jnp.where(u, axiswise.positions(u.shape[-1], -1, u.ndim), -1) for u in used]
    return (
        Stage(Grouping(jnp.sort(cuts, -1), pieces, by_offsets=True), None),
        Stage(_runs(levels, sizes, batch), jnp.concatenate(numbered, -1)),
        Stage(_runs([spans], [slots.shape[-1]], batch), blocks),
    )


@dataclasses.dataclass(frozen=True)
class SpansInStages:
    run: Run

    description = "three stages of sums"

    def kernel(self, step: Step) -> Kernel:
        return getattr(self, step)

    def _sums(self, problem: Spans, *bounds: Array) -> list[tuple[Rows, list[Array]]]:
        """Each stage's problem, and its operands after the data."""
        found, rows = [], problem.rows
        for grouping, members in stages(self.run, *bounds):
            marks = [grouping.array] if members is None else [grouping.array, members]
            sums = grouping.problem(rows, dtype=problem.result_dtype, position=problem.position)
            if members is not None:
                sums = dataclasses.replace(sums, gathers=True, elements=members.shape[-1])
            found.append((sums, marks))
            rows = grouping.groups
        return found

    def total(self, problem: Spans, x: Array, *bounds: Array) -> Array:
        x = x.astype(problem.result_dtype)
        for sums, marks in self._sums(problem, *bounds):
            x = sums.pool(self.run, x, *marks)
        return x

    def spread(self, problem: Spans, cotangent: Array, *bounds: Array) -> Array:
        for sums, marks in reversed(self._sums(problem, *bounds)):
            (cotangent,) = self.run(Step.SPREAD, sums, cotangent, *marks)
        return cotangent.astype(problem.dtype)
