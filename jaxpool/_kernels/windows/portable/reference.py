"""Pools windows by one `lax.reduce_window`.

For a gradient, each element visits the windows that cover it, and collects its share from each.
These kernels take any geometry, symbolic sizes too. The tuned kernels inherit what they do not
improve.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._core.sizes import surely_at_most, surely_less
from jaxpool._kernels.common import extremes, long_sums
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.common.transposing import transposed
from jaxpool._kernels.windows.adapters.bins import with_bins
from jaxpool._kernels.windows.adapters.masked import with_mask
from jaxpool._kernels.windows.parts import covering, divisors, taps, winners
from jaxpool._kernels.windows.problem import Windows


class ReferenceWindows:
    description = "one `reduce_window`"

    def kernel(self, step: Step) -> Kernel:
        return with_mask(step, with_bins(step, getattr(self, step)))

    def total(self, problem: Windows, x: Array) -> Array:
        wide = x.astype(dtypes.accumulator(x.dtype))
        summed = taps.reduce_window(wide, np.zeros((), wide.dtype), lax.add, problem.axes)
        return divisors.finish_total(problem, summed)

    def spread(self, problem: Windows, cotangent: Array) -> Array:
        shares = [divisors.start_spread(problem, cotangent)]
        (gradient,) = covering.by_visits(problem.axes, shares, lambda _, share: (share,))
        return gradient.astype(problem.dtype)

    def extreme(self, problem: Windows, x: Array) -> Array:
        combine = extremes.better_of(problem.largest)
        return taps.reduce_window(x, problem.identity, combine, problem.axes)

    def extreme_and_winner(self, problem: Windows, x: Array) -> tuple[Array, Array]:
        axes = problem.axes
        coordinates = [lax.broadcasted_iota(jnp.int32, x.shape, x.ndim + a.position) for a in axes]
        combine = extremes.earliest_best(problem.largest, keys=len(axes))
        fills = (problem.identity, *[extremes.LAST] * len(axes))
        values, *found = taps.reduce_window((x, *coordinates), fills, combine, axes)
        at = divisors.output_positions(axes, x.ndim)
        tap_numbers = [
            (f - a.start(o)) // a.dilation for a, o, f in zip(axes, at, found, strict=True)
        ]
        winner = winners.pack(problem, tap_numbers)
        return values, jnp.where(found[0] == extremes.LAST, problem.no_winner, winner)

    def pick(self, problem: Windows, tangent: Array, winner: Array) -> Array:
        at = divisors.output_positions(problem.axes, winner.ndim)
        indices = winners.flat_indices(problem, winner, problem.axes, at)
        pooled, last = list(problem.sizes), range(-len(problem.axes), 0)
        # The tangent is widened, since JAX may transpose this gather into a scatter-add, which adds
        # in the gather's dtype.
        wide = tangent.astype(dtypes.accumulator(tangent.dtype))
        wide, indices = (jnp.moveaxis(array, pooled, last) for array in (wide, indices))
        flat = [lax.collapse(array, array.ndim - len(pooled)) for array in (wide, indices)]
        picked = jnp.take_along_axis(flat[0], flat[1].clip(0), -1, mode="clip")
        picked = picked.astype(tangent.dtype)
        return jnp.moveaxis(jnp.where(indices < 0, 0, picked.reshape(indices.shape)), last, pooled)

    def route(self, problem: Windows, cotangent: Array, winner: Array) -> Array:
        if surely_less(long_sums.SHORT, math.prod(axis.depth for axis in problem.axes)):
            return self.scattered(problem, cotangent, winner)

        def share(tap_numbers: list[Array], cotangent: Array, winner: Array) -> tuple[Array]:
            return (jnp.where(winner == winners.pack(problem, tap_numbers), cotangent, 0),)

        wide = cotangent.astype(dtypes.accumulator(problem.dtype))
        return covering.by_visits(problem.axes, [wide, winner], share)[0].astype(problem.dtype)

    def scattered(self, problem: Windows, cotangent: Array, winner: Array) -> Array:
        """Does `route` by a scatter, whose cost does not grow with how much the windows overlap."""
        if surely_at_most(problem.tap_count, long_sums.SHORT):
            return transposed(problem, lambda x: self.pick(problem, x, winner), cotangent)
        # One element can win in so many windows that a running total would lose digits, so the sum
        # is taken in parts.
        at = divisors.output_positions(problem.axes, winner.ndim)
        indices = winners.flat_indices(problem, winner, problem.axes, at)
        pooled, last = list(problem.sizes), range(-len(problem.axes), 0)
        wide = cotangent.astype(dtypes.accumulator(problem.dtype))
        wide, indices = (jnp.moveaxis(array, pooled, last) for array in (wide, indices))
        batch, sizes = wide.shape[: -len(pooled)], [axis.size for axis in problem.axes]
        planes = (array.reshape(math.prod(batch), -1) for array in (wide, indices))
        sums = jax.vmap(functools.partial(long_sums.total, groups=math.prod(sizes)))(*planes)
        return jnp.moveaxis(sums.reshape(*batch, *sizes), last, pooled).astype(problem.dtype)
