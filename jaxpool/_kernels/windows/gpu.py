"""Windows on a GPU, which is short of bandwidth: small ones write nothing but their result."""

import functools
from collections.abc import Callable, Sequence

import jax
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core.geometry import area
from jaxpool._kernels.common import fences
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.windows import covering, divisors, long_sides, taps
from jaxpool._kernels.windows.bins import with_bins
from jaxpool._kernels.windows.covering import Share, Shares
from jaxpool._kernels.windows.passes import (
    Operands,
    Pass,
    WindowsInPasses,
    can_transpose,
    is_short,
    overlap,
    transposed_sum,
)
from jaxpool._kernels.windows.problem import Windows
from jaxpool._kernels.windows.reference import ReferenceWindows

_FEW_BINS = 6  # along an axis; with more, a term for each bin costs more than gathers


def _are_tiles(problem: Windows) -> bool:
    """Without overlap, more passes would save no reads. Huge windows need them for parallelism."""
    return problem.area <= 1024 and not overlap(problem.axes)


def _are_long_blocks(axes: Pass) -> bool:
    axis, *others = axes
    return not (others or axis.adaptive) and axis.window == axis.extent == axis.period >= 64


class GpuWindows(WindowsInPasses):
    description = "one fused kernel for windows that are small or do not overlap, else passes"
    single_pass_area = 27

    def kernel(self, step: Step) -> Kernel:
        """XLA fuses the gather of bins into their reduction. A sum's gradient needs none."""
        if step is Step.SPREAD:
            return with_bins(step, self.spread, _FEW_BINS)
        return super().kernel(step)

    def fence(self, function: Callable[[Operands], Operands], operands: Operands) -> Operands:
        return fences.after_a_barrier(function, operands)

    def reduce(
        self, operands: Operands, fills: object, combine: Callable[..., object], axes: Pass
    ) -> Operands:
        """`reduce_window` gives a window one thread, and a plain reduction gives it many."""
        if not _are_long_blocks(axes):
            return super().reduce(operands, fills, combine, axes)
        (axis,) = axes
        at = jax.tree.leaves(operands)[0].ndim + axis.position

        def in_blocks(x: Array, fill: ArrayLike) -> Array:
            x = taps.padded(x, axis, fill)
            return x.reshape(*x.shape[:at], axis.out, axis.window, *x.shape[at + 1 :])

        return lax.reduce(jax.tree.map(in_blocks, operands, fills), fills, combine, [at + 1])

    def passes(self, problem: Windows) -> list[Pass]:
        return [problem.axes] if _are_tiles(problem) else super().passes(problem)

    def extreme_and_winner(self, problem: Windows, x: Array) -> tuple[Array, Array]:
        unrolls = problem.area <= self.single_pass_area and is_short(problem.axes)
        if _are_tiles(problem) and not (unrolls or _are_long_blocks(problem.axes)):
            return ReferenceWindows().extreme_and_winner(problem, x)
        return super().extreme_and_winner(problem, x)

    def best_along(self, problem: Windows, axes: Pass, operands: Shares) -> Shares:
        if split := long_sides.split(axes[0]):
            of_parts = self.best_along(problem, [split.part], operands)
            return self.fence(functools.partial(split.best, problem), of_parts)
        return super().best_along(problem, axes, operands)

    def route_along(self, problem: Windows, axes: Pass, operands: Shares) -> Shares:
        if split := long_sides.split(axes[0]):
            of_parts = split.route(problem, operands)
            return self.fence(functools.partial(self.route_along, problem, [split.part]), of_parts)
        return super().route_along(problem, axes, operands)

    def spread(self, problem: Windows, cotangent: Array) -> Array:
        if not any(axis.adaptive for axis in problem.axes):
            return super().spread(problem, cotangent)
        shares = divisors.start_spread(problem, cotangent)
        for axis in problem.axes:  # with no fence, they become one kernel
            shares = self.spread_along([axis], shares)
        return shares.astype(problem.dtype)

    def spread_along(self, axes: Pass, shares: Array) -> Array:
        if max(axis.depth for axis in axes) > covering.UNROLL_LIMIT and can_transpose(axes):
            return transposed_sum(axes, shares)
        return super().spread_along(axes, shares)

    def collect(self, axes: Pass, pooled: Sequence[Array], share: Share) -> Shares:
        # Without strides, phases are plain shifts, which cost less but are slower to compile.
        are_shifts = area(axes) <= 16 and all(a.stride == a.dilation == 1 for a in axes)
        if overlap(axes) and is_short(axes) and not are_shifts:
            return covering.by_taps(axes, pooled, share)
        return super().collect(axes, pooled, share)
