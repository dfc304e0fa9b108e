"""The winners of small overlapping windows, and their gradient, each in one loop on a CPU.

A reduction of values together with their places would be the obvious way, but XLA does not
vectorise one. So the max comes first, and its winner is the first tap that equals it. In the
backward pass, the elements of one phase (position modulo the stride) lie under the same taps. So
the gradient of each phase is a sum of a few slices of the cotangent.
"""

import itertools
import math
import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise
from jaxpool._core.geometry import resized
from jaxpool._core.sizes import ceil_div
from jaxpool._kernels.windows.parts import taps
from jaxpool._kernels.windows.portable.passes import is_short, overlap
from jaxpool._kernels.windows.problem import Windows


def suits(problem: Windows) -> bool:
    """Whether these windows are small and overlap, so that a slice for each tap is cheapest."""
    axes, phases = problem.axes, math.prod(axis.stride for axis in problem.axes)
    is_small = max(problem.area, phases) <= (27 if phases > 1 else 16)
    # Every tap must read an element in some window, since a slice of nothing but padding can abort
    # XLA's partitioner.
    reach = (taps.reaching(a, at) for a in axes for at in range(0, a.extent, a.dilation))
    return is_small and is_short(axes) and overlap(axes) and all(reach)


def _tap_winners(problem: Windows) -> list[tuple[tuple[int, ...], int]]:
    """Each tap's number along each axis, and the winner that names it."""
    every = itertools.product(*(range(axis.window) for axis in problem.axes))
    return [(tap, sum(map(operator.mul, tap, problem.places))) for tap in every]


def first_equal(problem: Windows, slices: Sequence[Array], best: Array) -> Array:
    """The winner that names the first of `slices` to equal `best`.

    It is chosen in int32, since XLA does not vectorise a choice between bytes.
    """
    *codes, last = (code for _, code in _tap_winners(problem))
    winner = jnp.full(best.shape, last, jnp.int32)
    for values, code in reversed(list(zip(slices, codes, strict=False))):
        winner = jnp.where((values == best) | (values != values), code, winner)
    return winner.astype(problem.winner_dtype)


def interleaved(problem: Windows, margins: Sequence[int], cotangent: Array, winner: Array) -> Array:
    """Computes the gradient for each phase of the strides, and interleaves the results. An
    element's phase is its position modulo the stride. The operands come padded by `margins`.
    """
    axes, ndim = problem.axes, cotangent.ndim
    blocks = {axis.position: ceil_div(axis.size, axis.stride) for axis in axes}

    def of_phase(phase: Sequence[int]) -> Array:
        total = jnp.zeros(resized(cotangent.shape, blocks), cotangent.dtype)
        for tap, code in _tap_winners(problem):
            arrays = [cotangent, winner]
            for axis, margin, own, number in zip(axes, margins, phase, tap, strict=True):
                window, rest = divmod(own + axis.low - number * axis.dilation, axis.stride)
                if rest:
                    break
                place = axis.position, margin + window, blocks[axis.position]
                arrays = [axiswise.stretch(array, *place) for array in arrays]
            else:
                total += jnp.where(arrays[1] == code, arrays[0], 0)
        return total

    def stacked(phase: tuple[int, ...]) -> Array:
        if len(phase) == len(axes):
            return of_phase(phase)
        axis = axes[len(phase)]
        phases = [stacked((*phase, number)) for number in range(axis.stride)]
        return jnp.stack(phases, ndim + axis.position + 1)

    gradient = stacked(())
    for axis in axes:
        gradient = lax.collapse(gradient, ndim + axis.position, ndim + axis.position + 2)
    for axis in axes:
        gradient = axiswise.resize(gradient, axis.position, axis.size)
    return gradient.astype(problem.dtype)
