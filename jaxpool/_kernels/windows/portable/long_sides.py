"""Finds the winners of a long window from those of a few shorter windows, called its parts.

To compare every tap would take time in proportion to the window. With the parts split again in
turn, it takes the logarithm. The parts may overlap, and each lies wholly within the window. So if a
window's winner lies in a part, it is that part's own winner too. The cotangents of all such windows
can therefore be added up for the part, and then passed on to its winner together. Nothing is
scattered.
"""

import dataclasses
import functools
import math

import jax.numpy as jnp
from jax import Array

from jaxpool._core import axiswise
from jaxpool._core.geometry import Axis
from jaxpool._core.sizes import ceil_div
from jaxpool._kernels.common import extremes
from jaxpool._kernels.windows.parts.covering import UNROLL_LIMIT, Shares, added
from jaxpool._kernels.windows.problem import Windows

_MOST_PARTS = 8


@dataclasses.dataclass(frozen=True)
class Split:
    whole: Axis
    part: Axis  # the shorter windows, which have the same stride as the whole ones
    firsts: tuple[int, ...]  # the tap of the whole window at which each part starts

    def _ahead(self, first: int) -> int:
        """Returns how many positions ahead lies the short window that starts at the tap `first`."""
        return first * self.whole.dilation // self.whole.stride

    def best(self, problem: Windows, of_parts: Shares) -> Shares:
        """Joins the values and winners of the parts into those of the whole windows."""
        axis, shift = self.whole, problem.shift(self.whole)

        def candidate(first: int) -> tuple[Array, Array]:
            place = axis.position, self._ahead(first), axis.out
            values, winner = (axiswise.stretch(array, *place) for array in of_parts)
            return values, winner + jnp.asarray(first << shift, winner.dtype)

        return extremes.first_best(problem.largest, map(candidate, self.firsts))

    def route(self, problem: Windows, of_whole: Shares) -> Shares:
        """Sends each whole window's cotangent and winner back to the part that holds the winner."""
        (cotangent, winner), shift = of_whole, problem.shift(self.whole)

        def term(first: int, stop: int) -> Shares:
            low, high = (jnp.asarray(tap << shift, winner.dtype) for tap in (first, stop))
            won, ahead = (winner >= low) & (winner < high), self._ahead(first)
            margins = ahead, self.part.out - self.whole.out - ahead
            return tuple(
                axiswise.pad(jnp.where(won, array, 0), self.whole.position, *margins, 0)
                for array in (cotangent, winner - low)
            )

        terms = map(term, self.firsts, (*self.firsts[1:], self.whole.window))
        return functools.reduce(added, terms)


def split(axis: Axis) -> Split | None:
    """Splits the windows of `axis` into parts, or returns None if too few overlap for that to
    pay.
    """
    # The shorter windows are computed only at the positions where a whole window starts, which are
    # a stride apart. Taps are a dilation apart, so every `unit`-th tap lies on such a position, and
    # a part can start only at one of those.
    unit = axis.stride // math.gcd(axis.stride, axis.dilation)
    units, rest = divmod(axis.window, unit)
    if axis.adaptive or axis.out == 1 or units <= UNROLL_LIMIT:
        return None
    length = ceil_div(units, min(ceil_div(units, _MOST_PARTS), _MOST_PARTS))
    firsts = (*range(0, (units - length) * unit, length * unit), (units - length) * unit)
    more = firsts[-1] * axis.dilation // axis.stride
    part = dataclasses.replace(axis, window=length * unit + rest, out=axis.out + more)
    return Split(axis, part, firsts)
