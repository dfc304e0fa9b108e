"""Writes and reads the winners of windows.

A winner is the number of the winning tap within its window, with a bit field for each axis. It fits
a byte where an index into the input would take four, and it is all that a max keeps for its
gradient.
"""

import functools
import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise
from jaxpool._core.geometry import Axis
from jaxpool._kernels.windows.parts import divisors
from jaxpool._kernels.windows.problem import Windows


def pack(problem: Windows, taps: Sequence[Array]) -> Array:
    digits = (tap * place for tap, place in zip(taps, problem.places, strict=True))
    return functools.reduce(operator.add, digits).astype(problem.winner_dtype)


def unpack(problem: Windows, winner: Array) -> list[Array]:
    """Splits winners into their tap numbers along each axis. The result is arbitrary where a window
    has no winner.
    """
    rest, taps = winner.astype(jnp.uint32), []
    for place in problem.places:
        divisor = jnp.asarray(place).astype(jnp.uint32)
        taps.append(lax.div(rest, divisor).astype(jnp.int32))
        rest = lax.rem(rest, divisor)
    return taps


def of_whole_axes(problem: Windows, ndim: int) -> Array:
    """Returns, for each element, the winner that would name it in one window over whole axes."""
    digits = (
        axiswise.positions(axis.size, axis.position, ndim) * place
        for axis, place in zip(problem.axes, problem.places, strict=True)
    )
    return sum(digits, jnp.zeros((), jnp.int32))


def flat_indices(
    problem: Windows, winner: Array, axes: Sequence[Axis], at: Sequence[Array]
) -> Array:
    """Turns winners into row-major indices over `axes`, or -1. `at` has the windows' positions."""
    flat = jnp.zeros((), jnp.int32)
    for axis, position, tap in zip(axes, at, unpack(problem, winner), strict=True):
        flat = flat * axis.size + axis.source(axis.start(position) + tap * axis.dilation)
    return jnp.where(winner == problem.no_winner, -1, flat)


def without_padding(problem: Windows, values: Array, winner: Array) -> Array:
    """Moves a winner that lies in the padding to the window's first element.

    Padding holds the identity, such as -inf, so it can only have won a tie among all the taps.
    """
    if not any(axis.is_padded for axis in problem.axes):
        return winner
    at = divisors.output_positions(problem.axes, winner.ndim)
    first = pack(problem, [a.taps_before(o, 0) for a, o in zip(problem.axes, at, strict=True)])
    if any(axis.may_be_empty for axis in problem.axes):
        first = jnp.where(divisors.counts(problem.axes, at) > 0, first, problem.no_winner)
    return jnp.where(values == problem.identity, first, winner)
