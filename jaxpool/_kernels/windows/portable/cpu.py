"""Windows on a CPU without the C++ kernels, from shifted slices.

XLA's CPU compiler does not vectorise `reduce_window`, and emulates the gradient of its max at great
cost. It does vectorise elementwise operations on slices. It also fuses one pass into the next and
so repeats it for every tap, which the fences here prevent.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.sizes import ceil_div
from jaxpool._kernels.common import fences
from jaxpool._kernels.common.problem import Kernel, Results, Step
from jaxpool._kernels.windows.parts import divisors, taps, winners
from jaxpool._kernels.windows.portable import one_pass
from jaxpool._kernels.windows.portable.passes import (
    Operands,
    Pass,
    WindowsInPasses,
    is_short,
    overlap,
)
from jaxpool._kernels.windows.problem import Windows

Result = TypeVar("Result")

_CACHED_ELEMENTS = 2**20
MOST_SLICES = 16


def are_disjoint(problem: Windows) -> bool:
    """Whether the windows read each element at most once, and no padding."""
    is_plain = problem.is_uniform and not (problem.is_whole or overlap(problem.axes))
    return is_plain and not any(axis.is_padded for axis in problem.axes)


def are_small_and_disjoint(problem: Windows) -> bool:
    """Whether the windows do not overlap, and are best read in one pass of a few slices."""
    return are_disjoint(problem) and problem.area <= MOST_SLICES


def are_few_strided_taps(problem: Windows) -> bool:
    is_plain = problem.is_uniform and not any(axis.is_padded for axis in problem.axes)
    return is_plain and problem.area <= 9 and problem.axes[-1].stride > 1


def _total_of_slices(problem: Windows, x: Array) -> Array:
    slices = taps.each(x.astype(dtypes.accumulator(x.dtype)), problem.axes, 0)
    return divisors.finish_total(problem, functools.reduce(lax.add, slices))


def _extreme_of_slices(problem: Windows, axes: Pass, x: Array) -> Array:
    combine = lax.max if problem.largest else lax.min
    return functools.reduce(combine, taps.each(x, axes, problem.identity))


def _sample_by_sample(kernel: Kernel, problem: Windows, data: Array, *rest: Array) -> Results:
    """Loops over the batch, so that what lies between the passes stays in the cache."""
    run = functools.partial(kernel, problem)
    batch, larger = data.shape[0], max(data.size, math.prod(problem.input_shape(data.shape)))
    overlaps = any(axis.window * axis.out > axis.size for axis in problem.axes)
    has_batch = problem.axes[0].position > -data.ndim and all(len(a) == batch for a in rest)
    if not (has_batch and overlaps) or batch == 1 or larger <= 2 * _CACHED_ELEMENTS:
        return run(data, *rest)
    most = max(_CACHED_ELEMENTS * batch // larger, 1)
    size = max(n for n in range(1, most + 1) if batch % n == 0)
    pieces = [array.reshape(-1, size, *array.shape[1:]) for array in (data, *rest)]
    return jax.tree.map(lambda r: lax.collapse(r, 0, 2), lax.map(lambda p: run(*p), pieces))


@dataclasses.dataclass(frozen=True)
class CpuWindows(WindowsInPasses):
    # Whether the arrays are on one device. Only then is a large batch pooled in a loop over its
    # pieces. For such a loop, XLA would first gather a batch that is split across devices.
    is_local: bool

    description = "shifted slices, axis by axis"
    single_pass_area = 8

    def kernel(self, step: Step) -> Kernel:
        kernel = super().kernel(step)

        def run(problem: Windows, *operands: Array) -> Results:
            if step is not Step.SPREAD and one_pass.suits(problem):
                return kernel(problem, *operands)
            return _sample_by_sample(kernel, problem, *operands)

        loops = self.is_local and step in (Step.EXTREME_AND_WINNER, Step.SPREAD, Step.ROUTE)
        return run if loops else kernel

    def fence(self, function: Callable[[Operands], Result], operands: Operands) -> Result:
        return fences.in_a_branch(function, operands)

    def passes(self, problem: Windows) -> list[Pass]:
        return [problem.axes] if are_small_and_disjoint(problem) else super().passes(problem)

    def total(self, problem: Windows, x: Array) -> Array:
        return (_total_of_slices if are_small_and_disjoint(problem) else super().total)(problem, x)

    def extreme_along(self, problem: Windows, axes: Pass, x: Array) -> Array:
        if is_short(axes) and not all(axis.is_whole for axis in axes):
            return _extreme_of_slices(problem, axes, x)
        return super().extreme_along(problem, axes, x)

    def extreme_and_winner(self, problem: Windows, x: Array) -> tuple[Array, Array]:
        """Finds the max of small windows, and then the first tap that equals it. The padding is
        written out first, since inside the loop it would prevent vectorisation.
        """
        if not one_pass.suits(problem):
            return super().extreme_and_winner(problem, x)

        def slices(padded: Array) -> list[Array]:
            found = [padded]
            for axis in problem.axes:
                offsets = range(0, axis.extent, axis.dilation)
                found = [taps.from_padded(array, axis, at) for array in found for at in offsets]
            return found

        def first_equal(arrays: tuple[Array, Array]) -> Array:
            return one_pass.first_equal(problem, slices(arrays[0]), arrays[1])

        def both(padded: Array) -> tuple[Array, Array]:
            best = functools.reduce(lax.max if problem.largest else lax.min, slices(padded))
            winner = self.fence(first_equal, (padded, best))
            return best, winners.without_padding(problem, best, winner)

        for axis in problem.axes:
            x = taps.padded(x, axis, problem.identity)
        return self.fence(both, x)

    def route(self, problem: Windows, cotangent: Array, winner: Array) -> Array:
        """Computes the gradient of a max. For small overlapping windows, the cotangent and the
        winners are padded so that every tap is a plain slice, and `one_pass` adds those slices.
        """
        if not one_pass.suits(problem):
            return super().route(problem, cotangent, winner)
        arrays, margins = [cotangent.astype(dtypes.accumulator(problem.dtype)), winner], []
        for axis in problem.axes:
            low = max(ceil_div(axis.extent - 1 - axis.low, axis.stride), 0)
            reached = ceil_div(axis.size, axis.stride) + ceil_div(axis.low, axis.stride)
            high = max(reached - axis.out, 0)
            arrays = [axiswise.pad(array, axis.position, low, high, 0) for array in arrays]
            margins.append(low)
        return self.fence(lambda padded: one_pass.interleaved(problem, margins, *padded), arrays)
