"""One window over whole axes, by plain reductions.

XLA adds the terms of such a reduction as a tree, and can split it across devices. A `reduce_window`
of the same size would keep one running total, on one thread.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.windows.parts import divisors, winners
from jaxpool._kernels.windows.problem import Windows


def _sum(problem: Windows, x: Array) -> Array:
    at = tuple(x.ndim + position for position in problem.sizes)
    return lax.expand_dims(lax.reduce_sum(x.astype(dtypes.accumulator(x.dtype)), at), at)


def _where_won(problem: Windows, values: Array, winner: Array) -> Array:
    return jnp.where(
        winners.of_whole_axes(problem, winner.ndim) == winner.astype(jnp.int32), values, 0
    )


@dataclasses.dataclass(frozen=True)
class WholeAxes:
    may_drop_nan: bool  # whether XLA's own max can lose a NaN on this platform

    description = "plain reductions"

    def kernel(self, step: Step) -> Kernel:
        return getattr(self, step)

    def total(self, problem: Windows, x: Array) -> Array:
        return divisors.finish_total(problem, _sum(problem, x))

    def spread(self, problem: Windows, cotangent: Array) -> Array:
        share = divisors.start_spread(problem, cotangent).astype(problem.dtype)
        return jnp.broadcast_to(share, problem.input_shape(share.shape))

    def extreme(self, problem: Windows, x: Array, mask: Array | None = None) -> Array:
        x = x if mask is None else jnp.where(mask, x, problem.identity)
        return extremes.extreme_over(x, problem.largest, list(problem.sizes), self.may_drop_nan)

    def extreme_and_winner(
        self, problem: Windows, x: Array, mask: Array | None = None
    ) -> tuple[Array, Array]:
        numbers, at = winners.of_whole_axes(problem, x.ndim), list(problem.sizes)
        values, winner = extremes.first_extreme_over(x, numbers, mask, problem.largest, at)
        return values, winner.astype(problem.winner_dtype)

    def pick(self, problem: Windows, tangent: Array, winner: Array) -> Array:
        return _sum(problem, _where_won(problem, tangent, winner)).astype(tangent.dtype)

    def route(self, problem: Windows, cotangent: Array, winner: Array) -> Array:
        return _where_won(problem, cotangent, winner)
