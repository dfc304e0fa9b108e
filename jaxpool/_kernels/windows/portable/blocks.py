"""Whole axes on a CPU, reduced a few elements at a time, with no temporary copy of the input.

XLA's CPU compiler hands a plain reduction to a library. That library can fuse a product or a relu
into the reduction, but no `where`, so a masked input would first be written out whole. XLA's own
loops fuse with anything, but are vectorised only if the reduced axis is short enough to unroll.

So the first step joins blocks of 13 elements, by an operation that is written so that XLA does not
hand it to the library. The mask, the weights, a statistic's terms and whatever made the input all
fuse into that loop. Its results are small, and a plain reduction finishes them.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._kernels.common import extremes, fences
from jaxpool._kernels.windows.parts import divisors, winners
from jaxpool._kernels.windows.portable.whole_axes import WholeAxes
from jaxpool._kernels.windows.problem import Windows

Join = Callable[[Array, Array], Array]

LONGEST_BLOCK = 16  # LLVM unrolls no loop that is longer than this.
# The number of positions along the reduced axis in one block. With more, the block's weights no
# longer fit in the registers. With fewer, the blocks' results and the weights together take more
# than a tenth of the input's memory.
_BLOCK = 13
_RUN = 64  # The fewest consecutive elements for which a vectorised loop pays.
FEWEST_TO_VECTORISE = _BLOCK * _RUN


def _plus(left: Array, right: Array) -> Array:
    """`left + right`, in a form that XLA does not hand to its library."""
    return left - -right


def _blocks_along(x: Array, axis: int, length: int, join: Join, start: np.ndarray) -> Array:
    """Joins `length` elements at a time along `axis`, whose size it divides."""
    count, inner = x.shape[axis] // length, math.prod(x.shape[axis + 1 :])
    # The loop is vectorised over the numbers that lie between two positions of a block. There are
    # `inner` of them, which may be fewer than `_RUN`. So `apart` blocks are interleaved: each takes
    # every `apart`-th position, which leaves `apart * inner` consecutive numbers to vectorise over.
    apart = min(n for n in _divisors(count) if n * inner >= _RUN or n == count)
    blocks = x.reshape(*x.shape[:axis], count // apart, length, apart, *x.shape[axis + 1 :])
    return lax.collapse(lax.reduce(blocks, start, join, [axis + 1]), axis, axis + 2)


def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return small + [number // n for n in small]


def _in_blocks(problem: Windows, x: Array, join: Join, start: np.ndarray) -> list[Array]:
    """Reduces blocks along one long pooled axis. It returns the results of the full blocks, and
    then those of any shorter block at the end.
    """
    axis = x.ndim + max(problem.axes, key=lambda axis: min(axis.size, _BLOCK)).position
    size = x.shape[axis]
    length = size if size <= LONGEST_BLOCK else _BLOCK
    whole = size - size % length
    parts = [_blocks_along(lax.slice_in_dim(x, 0, whole, axis=axis), axis, length, join, start)]
    if whole < size:
        rest = lax.slice_in_dim(x, whole, size, axis=axis)
        parts.append(_blocks_along(rest, axis, size - whole, join, start))
    return parts


@dataclasses.dataclass(frozen=True)
class AxesInBlocks(WholeAxes):
    description = "blocks of a few elements, fused with their input"

    def total(self, problem: Windows, x: Array) -> Array:
        x = x.astype(dtypes.accumulator(x.dtype))
        parts = _in_blocks(problem, x, _plus, np.zeros((), x.dtype))
        sums = (part.sum(tuple(problem.sizes), x.dtype, keepdims=True) for part in parts)
        return divisors.finish_total(problem, functools.reduce(lax.add, sums))

    def _best(self, problem: Windows, x: Array, largest: bool) -> Array:
        join, axes = extremes.better_of(largest), list(problem.sizes)
        parts = _in_blocks(problem, x, join, dtypes.identity(x.dtype, largest))
        found = (extremes.extreme_over(part, largest, axes, self.may_drop_nan) for part in parts)
        return functools.reduce(join, found)

    def extreme(self, problem: Windows, x: Array, mask: Array | None = None) -> Array:
        x = x if mask is None else jnp.where(mask, x, problem.identity)
        return self._best(problem, x, problem.largest)

    def extreme_and_winner(
        self, problem: Windows, x: Array, mask: Array | None = None
    ) -> tuple[Array, Array]:
        """Finds the max, and then its first place in a second pass. XLA does not vectorise a
        reduction of values together with their places.
        """
        best = self.extreme(problem, x, mask)
        numbers = winners.of_whole_axes(problem, x.ndim)
        numbers = numbers if mask is None else jnp.where(mask, numbers, extremes.LAST)
        ties = jnp.where((x == best) | (x != x), numbers, extremes.LAST)
        first = self._best(problem, ties, largest=False)
        winner = jnp.where(first == extremes.LAST, -1, first).astype(problem.winner_dtype)
        # Without this fence, XLA would compute the winner again for each element of the gradient.
        return fences.in_a_branch(lambda same: same, (best, winner))
