"""Windows as one `lax.reduce_window`; gradients as a visit to each window over an element.

These take any geometry, symbolic sizes too. The tuned kernels inherit what they do not improve.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.geometry import Axis
from jaxpool._core.sizes import larger, smaller
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.windows import divisors, taps, winners
from jaxpool._kernels.windows.bins import with_bins
from jaxpool._kernels.windows.masked import with_mask
from jaxpool._kernels.windows.problem import Windows


def _visits(axis: Axis) -> int:
    """How many windows to try for each element: those that span it, or one for each tap."""
    most = smaller(axis.depth, axis.window)
    return most if axis.is_symbolic else min(most, axis.out)


def _covering(axis: Axis, visit: Array) -> tuple[Array, Array, Array]:
    """For each element: a window to visit, its tap there, and whether that really reads it."""
    element = lax.iota(jnp.int32, axis.size)
    by_tap = axis.dilation > 1 and _visits(axis) == axis.window
    if by_tap:
        window = (element + axis.low - visit * axis.dilation) // axis.stride
    else:
        window = jnp.minimum((element + axis.low) // axis.stride, axis.out - 1) - visit
    tap, between = jnp.divmod(element - axis.start(window), axis.dilation)
    hit = (window >= 0) & (window < axis.out) & (between == 0) & (tap < axis.window)
    hit &= element < axis.stop
    return window, tap, hit & (tap == visit) if by_tap else hit


def _over_covering_windows(
    axes: Sequence[Axis], pooled: Sequence[Array], share: Callable[..., Array]
) -> Array:
    """Sums `share(taps, *pooled)` over the windows that cover each input element."""
    ndim = pooled[0].ndim

    def term(number: int | Array) -> Array:
        arrays, tap_numbers, covered = list(pooled), [], jnp.array(True)
        number = jnp.asarray(number, jnp.int32)
        for axis in axes:
            number, visit = jnp.divmod(number, jnp.asarray(larger(_visits(axis), 1), jnp.int32))
            window, tap, hit = _covering(axis, visit)
            window = window.clip(0, axis.out - 1)
            arrays = [jnp.take(array, window, axis.position, mode="clip") for array in arrays]
            tap_numbers.append(axiswise.along(tap, axis.position, ndim))
            covered &= axiswise.along(hit, axis.position, ndim)
        return jnp.where(covered, share(tap_numbers, *arrays), 0)

    count = math.prod(map(_visits, axes))
    return lax.fori_loop(1, count, lambda number, so_far: so_far + term(number), term(0))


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
        gradient = _over_covering_windows(problem.axes, shares, lambda _, share: share)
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
        # Where JAX transposes this gather itself, it adds in the gather's dtype.
        wide = tangent.astype(dtypes.accumulator(tangent.dtype))
        wide, indices = (jnp.moveaxis(array, pooled, last) for array in (wide, indices))
        flat = [lax.collapse(array, array.ndim - len(pooled)) for array in (wide, indices)]
        picked = jnp.take_along_axis(flat[0], flat[1].clip(0), -1, mode="clip").astype(
            tangent.dtype
        )
        return jnp.moveaxis(jnp.where(indices < 0, 0, picked.reshape(indices.shape)), last, pooled)

    def route(self, problem: Windows, cotangent: Array, winner: Array) -> Array:
        def share(tap_numbers: list[Array], cotangent: Array, winner: Array) -> Array:
            return jnp.where(winner == winners.pack(problem, tap_numbers), cotangent, 0)

        wide = cotangent.astype(dtypes.accumulator(problem.dtype))
        return _over_covering_windows(problem.axes, [wide, winner], share).astype(problem.dtype)
