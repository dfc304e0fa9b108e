"""Windows with a footprint or a binomial filter, from one shifted slice for each tap.

`lax.reduce_window` can neither skip taps nor weigh them. The gradients are JAX's own transposes of
the slices.
"""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import dtypes, sharding
from jaxpool._core.geometry import resized
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.common.transposing import transposed
from jaxpool._kernels.windows.adapters.masked import with_mask
from jaxpool._kernels.windows.parts import listed, winners
from jaxpool._kernels.windows.parts.listed import Tap
from jaxpool._kernels.windows.problem import Windows


def binomial_weights(window: int, dtype: np.dtype) -> np.ndarray:
    """A row of Pascal's triangle, scaled to add up to 1."""
    return np.array([math.comb(window - 1, n) / 2 ** (window - 1) for n in range(window)], dtype)


def _winner_of(problem: Windows, tap: Tap) -> Array:
    """The winner that a window has if `tap` wins it."""
    return winners.pack(problem, [jnp.asarray(digit, jnp.int32) for digit in tap.digits])


class ListedTaps:
    description = "one slice for each tap"

    def kernel(self, step: Step) -> Kernel:
        return with_mask(step, getattr(self, step))

    def wide_total(self, problem: Windows, x: Array) -> Array:
        """Sums the windows in the dtype of `x`, which the caller has widened. A filter's weight for
        a tap is the product of one binomial weight for each axis.
        """

        def term(tap: Tap) -> Array:
            if not problem.binomial:
                return tap.values[0]
            rows = (jnp.asarray(binomial_weights(axis.window, x.dtype)) for axis in problem.axes)
            return tap.values[0] * math.prod(r[n] for r, n in zip(rows, tap.digits, strict=True))

        return listed.total(problem, [x], [0], term)

    def total(self, problem: Windows, x: Array) -> Array:
        wide = x.astype(dtypes.accumulator(x.dtype))
        return self.wide_total(problem, wide).astype(problem.result_dtype)

    def spread(self, problem: Windows, cotangent: Array) -> Array:
        return transposed(problem, functools.partial(self.wide_total, problem), cotangent)

    def extreme(self, problem: Windows, x: Array) -> Array:
        better = functools.partial(
            functools.reduce, jnp.maximum if problem.largest else jnp.minimum
        )
        return listed.fold(problem, [x], [problem.identity], lambda tap: tap.values[0], better)

    def extreme_and_winner(self, problem: Windows, x: Array) -> tuple[Array, Array]:
        """Walks the taps in row-major order, keeping the best value so far and its winner.

        Padding reads as the identity, such as -inf, which a real element may equal. So an array of
        True, padded with False, is sliced beside `x`. It tells the two apart, and the first real
        element then replaces any padding before it.
        """

        def lift(tap: Tap) -> tuple[Array, Array]:
            value, is_element = tap.values
            winner = jnp.where(is_element, _winner_of(problem, tap), problem.no_winner)
            return value, sharding.vary_together(jnp.broadcast_to(winner, value.shape), value)[0]

        def combine(candidates: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
            best, winner = candidates[0]
            for value, code in candidates[1:]:
                wins = extremes.beats(problem.largest, value, best) | (winner == problem.no_winner)
                best, winner = jnp.where(wins, value, best), jnp.where(wins, code, winner)
            return best, winner

        plane = resized([1] * x.ndim, {axis.position: axis.size for axis in problem.axes})
        arrays = x, jnp.ones(plane, bool)
        return listed.fold(problem, arrays, [problem.identity, False], lift, combine)

    def pick(self, problem: Windows, tangent: Array, winner: Array) -> Array:
        """Reads `tangent` at the winners, as a sum in which every other tap adds 0."""

        def term(tap: Tap) -> Array:
            return jnp.where(winner == _winner_of(problem, tap), tap.values[0], 0)

        return listed.total(problem, [tangent], [0], term)

    def route(self, problem: Windows, cotangent: Array, winner: Array) -> Array:
        return transposed(problem, lambda x: self.pick(problem, x, winner), cotangent)
