"""Windows in passes over groups of axes, from shifted slices.

A pass for each axis costs the sum of the window's sides, not their product. A single pass over all
axes, on the other hand, writes no intermediate array. With several passes the last axis goes first,
so that the first of tied elements in row-major order still wins.
"""

import abc
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.geometry import Axis
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.windows.adapters.bins import with_bins
from jaxpool._kernels.windows.adapters.masked import with_mask
from jaxpool._kernels.windows.parts import covering, divisors, stages, taps, winners
from jaxpool._kernels.windows.parts.covering import UNROLL_LIMIT, Share, Shares
from jaxpool._kernels.windows.portable import long_sides
from jaxpool._kernels.windows.portable.reference import ReferenceWindows
from jaxpool._kernels.windows.problem import Windows

Pass: TypeAlias = Sequence[Axis]
Operands = TypeVar("Operands")


def is_short(axes: Pass) -> bool:
    return all(axis.window <= UNROLL_LIMIT and not axis.adaptive for axis in axes)


def overlap(axes: Pass) -> bool:
    return any(axis.adaptive or axis.depth > 1 for axis in axes)


def reduce(
    operands: Operands, fills: object, combine: Callable[..., object], axes: Pass
) -> Operands:
    """Reduces the windows of one pass. Whole axes and bins get plain reductions, which XLA runs in
    parallel as a tree, and other windows get `reduce_window`.
    """
    at = [jax.tree.leaves(operands)[0].ndim + axis.position for axis in axes]

    def at_once(part: Operands) -> Operands:
        return jax.tree.map(lambda r: jnp.expand_dims(r, at), lax.reduce(part, fills, combine, at))

    def of_bin(start: int, length: int) -> Operands:
        return at_once(
            jax.tree.map(lambda x: axiswise.stretch(x, axes[0].position, start, length), operands)
        )

    if axes[0].adaptive:
        bins = itertools.starmap(of_bin, axes[0].bins)
        return jax.tree.map(lambda *parts: lax.concatenate(parts, at[0]), *bins)
    if all(axis.is_whole for axis in axes):
        return at_once(operands)
    return taps.reduce_window(operands, fills, combine, axes)


@dataclasses.dataclass(frozen=True)
class WindowsInPasses(ReferenceWindows, abc.ABC):
    """The base of the kernels that are tuned for a CPU, a GPU and a TPU. Each subclass says how to
    group the axes into passes, and how to fence one pass from the next.
    """

    may_drop_nan: bool  # whether XLA's own max can lose a NaN on this platform

    single_pass_area: ClassVar[int]  # windows with more taps than this take a pass for each axis
    shares_parts: ClassVar[bool] = True  # whether long windows share partial results, in stages
    # up to this many bins along an axis are sliced one by one, and more are gathered
    sliced_bins: ClassVar[int] = 0

    def kernel(self, step: Step) -> Kernel:
        return with_mask(step, with_bins(step, getattr(self, step), self.sliced_bins))

    @abc.abstractmethod
    def fence(self, function: Callable[[Operands], Operands], operands: Operands) -> Operands:
        """Calls a pass so that XLA cannot fuse the previous one into it, once for every tap."""

    def collect(self, axes: Pass, pooled: Sequence[Array], share: Share) -> Shares:
        if axes[0].adaptive:
            return covering.by_bins(axes[0], pooled, share)
        return covering.by_phases(axes, pooled, share)

    def reduce(
        self, operands: Operands, fills: object, combine: Callable[..., object], axes: Pass
    ) -> Operands:
        if not self._is_staged(axes):
            return reduce(operands, fills, combine, axes)
        fold = stages.Fold(lambda parts, _: functools.reduce(combine, parts), fills)
        return stages.along(fold, axes[0], operands)

    def _is_staged(self, axes: Pass) -> bool:
        """Whether each element lies in so many windows that they should share partial results, in
        stages.
        """
        axis = axes[0]
        sharers = axis.window * axis.out // axis.size
        return self.shares_parts and not axis.adaptive and sharers > UNROLL_LIMIT

    def passes(self, problem: Windows) -> list[Pass]:
        """Groups the axes into passes, in the array's order: one for a small window, else one
        each.
        """
        if problem.area <= self.single_pass_area and is_short(problem.axes):
            return [problem.axes]
        return [[axis] for axis in problem.axes]

    def through(
        self, passes: Sequence[Pass], run: Callable[[Pass, Operands], Operands], operands: Operands
    ) -> Operands:
        operands = run(passes[0], operands)
        for axes in passes[1:]:
            operands = self.fence(functools.partial(run, axes), operands)
        return operands

    def total(self, problem: Windows, x: Array) -> Array:
        x = x.astype(dtypes.accumulator(x.dtype))
        for axes in self.passes(problem):
            x = self.reduce(x, np.zeros((), x.dtype), lax.add, axes)
        return divisors.finish_total(problem, x)

    def spread(self, problem: Windows, cotangent: Array) -> Array:
        shares = divisors.start_spread(problem, cotangent)
        return self.through(self.passes(problem), self.spread_along, shares).astype(problem.dtype)

    def spread_along(self, axes: Pass, shares: Array) -> Array:
        if not self._is_staged(axes):
            return self.collect(axes, [shares], lambda _, share: (share,))[0]
        # The gradient of a window sum is a window sum too, over the cotangents with `stride - 1`
        # zeros between them. So it can be taken in stages as well.
        (axis,), zero = axes, np.zeros((), shares.dtype)
        at, margin = axis.position, axis.extent - 1
        spaced = axiswise.pad(shares, at, margin, margin, 0, axis.stride - 1)
        back = Axis(at, spaced.shape[at], axis.reach + axis.low, axis.window, 1, axis.dilation)
        sums = self.reduce(spaced, zero, lax.add, [back])
        read = axiswise.pad(sums, at, -axis.low, axis.stop - axis.reach, 0)
        return axiswise.resize(read, at, axis.size)

    def extreme(self, problem: Windows, x: Array) -> Array:
        return self.through(self.passes(problem), functools.partial(self.extreme_along, problem), x)

    def extreme_along(self, problem: Windows, axes: Pass, x: Array) -> Array:
        if all(axis.is_whole for axis in axes):
            at = [axis.position for axis in axes]
            return extremes.extreme_over(x, problem.largest, at, self.may_drop_nan)
        own = lax.max if problem.largest else lax.min
        combine = extremes.better_of(problem.largest) if self.may_drop_nan else own
        return self.reduce(x, problem.identity, combine, axes)

    def extreme_and_winner(self, problem: Windows, x: Array) -> tuple[Array, Array]:
        start: Shares = (x,)
        run = functools.partial(self.best_along, problem)
        values, winner = self.through(self.passes(problem)[::-1], run, start)
        return values, winners.without_padding(problem, values, winner)

    def best_along(self, problem: Windows, axes: Pass, operands: Shares) -> Shares:
        """Runs one pass of a max with winners. `operands` are the values, and after the first pass
        also their winners along the axes that are already pooled.
        """
        return (_best_of_slices if is_short(axes) else self._best_of_long)(problem, axes, *operands)

    def _best_of_long(
        self, problem: Windows, axes: Pass, x: Array, inner: Array | None = None
    ) -> Shares:
        """Finds the max and its winner along one axis whose window is too long to slice tap by tap.
        It reduces each value together with its coordinate, and with its winner `inner` from earlier
        passes.
        """
        (axis,) = axes
        inner = jnp.zeros(x.shape, problem.winner_dtype) if inner is None else inner
        coordinate = lax.broadcasted_iota(jnp.int32, x.shape, x.ndim + axis.position)
        fills = (problem.identity, extremes.LAST, np.zeros((), inner.dtype))
        combine = extremes.earliest_best(problem.largest, keys=1)
        best, found, inner = self.reduce((x, coordinate, inner), fills, combine, axes)
        (at,) = divisors.output_positions(axes, x.ndim)
        tap = ((found - axis.start(at)) // axis.dilation).clip(0, axis.window - 1)
        return best, (tap << problem.shift(axis)).astype(inner.dtype) | inner

    def route(self, problem: Windows, cotangent: Array, winner: Array) -> Array:
        passes = self.passes(problem)
        if problem.mode is Reduction.DRAWN:
            # Randomly drawn winners cannot be routed one axis at a time. That works for a max,
            # since two windows that choose the same row, over the same columns, also choose the
            # same element of it. Two draws need not.
            if math.prod(axis.depth for axis in problem.axes) > UNROLL_LIMIT:
                return self.scattered(problem, cotangent, winner)
            passes = [problem.axes]
        start: Shares = (cotangent.astype(dtypes.accumulator(problem.dtype)), winner)
        run = functools.partial(self.route_along, problem)
        return self.through(passes, run, start)[0].astype(problem.dtype)

    def route_along(self, problem: Windows, axes: Pass, operands: Shares) -> Shares:
        if problem.mode is not Reduction.DRAWN and (split := long_sides.split(axes[0])):
            of_parts = split.route(problem, operands)
            return self.fence(functools.partial(self.route_along, problem, [split.part]), of_parts)
        return self.collect(axes, operands, functools.partial(_if_won, problem, axes))


def _best_of_slices(problem: Windows, axes: Pass, x: Array, inner: Array | None = None) -> Shares:
    """Finds the max and its winner from one slice for each tap. `inner` holds the winners of
    earlier passes, whose bits are joined with this tap's.
    """
    fields = [[tap << problem.shift(axis) for tap in range(axis.window)] for axis in axes]
    codes = [jnp.array(sum(tap), problem.winner_dtype) for tap in itertools.product(*fields)]
    if inner is not None:
        codes = [tap | code for tap, code in zip(taps.each(inner, axes, 0), codes, strict=True)]
    slices = taps.each(x, axes, problem.identity)
    return extremes.first_best(problem.largest, zip(slices, codes, strict=True))


def _if_won(
    problem: Windows, axes: Pass, numbers: Sequence[Array], cotangent: Array, winner: Array
) -> Shares:
    """Returns a window's cotangent if its winner is at the taps `numbers` of this pass, and else 0.

    If passes remain, it also returns the winner's taps along their axes. All the windows that chose
    this position agree on those.
    """
    lowest = problem.shift(axes[-1])
    code = sum(n << problem.shift(a) - lowest for a, n in zip(axes, numbers, strict=True))
    won = winner >> lowest == jnp.asarray(code).astype(winner.dtype)
    share = jnp.where(won, cotangent, 0)
    if axes[-1].position == problem.axes[-1].position:
        return (share,)
    return share, jnp.where(won, winner & ((1 << lowest) - 1), 0)
