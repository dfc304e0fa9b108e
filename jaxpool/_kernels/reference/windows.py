"""Windows as one `lax.reduce_window`; gradients as a visit to each window over an element."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._core.geometry import ceil_div
from jaxpool._kernels import window_layout as layout
from jaxpool._kernels.problems import Windows
from jaxpool._kernels.window_adapters import backward_on_bins, forward_on_bins, with_mask


def _windows(problem: Windows) -> Sequence[Any]:
    """The axes, all regular: the adapters have laid out any bins."""
    return problem.axes


@forward_on_bins
def total(problem: Windows, x: Array) -> Array:
    wide = x.astype(dtypes.accumulator(x.dtype))
    summed = layout.reduce_window(wide, np.zeros((), wide.dtype), lax.add, _windows(problem))
    return layout.finish_total(problem, summed)


@with_mask
@forward_on_bins
def extreme(problem: Windows, x: Array) -> Array:
    combine = layout.better_of(problem.largest)
    return layout.reduce_window(x, problem.identity, combine, _windows(problem))


@with_mask
@forward_on_bins
def extreme_and_winner(problem: Windows, x: Array) -> tuple[Array, Array]:
    coordinates = [
        lax.broadcasted_iota(jnp.int32, x.shape, x.ndim + a.position) for a in problem.axes
    ]
    last = np.int32(np.iinfo(np.int32).max)
    combine = layout.earliest_best(problem.largest, keys=len(coordinates))
    fills = (problem.identity, *[last] * len(coordinates))
    values, *found = layout.reduce_window((x, *coordinates), fills, combine, _windows(problem))
    taps = [
        (coordinate - layout.like(axis.start(at), coordinate)) // axis.dilation
        for axis, at, coordinate in zip(
            problem.axes, layout.output_positions(problem.axes), found, strict=True
        )
    ]
    return values, jnp.where(found[0] == last, problem.no_winner, layout.pack_winner(problem, taps))


def _over_covering_windows(
    problem: Windows, pooled: Sequence[Array], share: Callable[..., Array]
) -> Array:
    """Sums `share(tap, *pooled)` over the windows that cover each input element."""
    axes = _windows(problem)
    depths = tuple(min(ceil_div(axis.extent, axis.stride), axis.out) for axis in axes)

    def term(step: Any) -> Array:
        arrays, taps, covered = list(pooled), [], layout.like(True, pooled[0])
        for axis, back in zip(axes, jnp.unravel_index(step, depths), strict=True):
            element = jnp.arange(axis.size, dtype=jnp.int32)
            window = jnp.minimum((element + axis.low) // axis.stride, axis.out - 1)
            window -= back.astype(jnp.int32)
            tap, between = jnp.divmod(element - axis.start(window), axis.dilation)
            hit = (window >= 0) & (between == 0) & (tap < axis.window) & (element < axis.stop)
            arrays = [jnp.take(array, window, axis.position, mode="clip") for array in arrays]
            taps.append(layout.like(layout.along(tap, axis.position), covered))
            covered &= layout.like(layout.along(hit, axis.position), covered)
        return jnp.where(covered, share(taps, *arrays), 0)

    return lax.fori_loop(1, math.prod(depths), lambda step, so_far: so_far + term(step), term(0))


@backward_on_bins
def spread(problem: Windows, cotangent: Array) -> Array:
    shares = [layout.start_spread(problem, cotangent)]
    return _over_covering_windows(problem, shares, lambda _, share: share).astype(problem.dtype)


@backward_on_bins
def route(problem: Windows, cotangent: Array, winner: Array) -> Array:
    def share(taps: list[Array], cotangent: Array, winner: Array) -> Array:
        return jnp.where(winner == layout.pack_winner(problem, taps), cotangent, 0)

    wide = cotangent.astype(dtypes.accumulator(problem.dtype))
    return _over_covering_windows(problem, [wide, winner], share).astype(problem.dtype)


def norm(problem: Windows, x: Array, p: float) -> Array:
    def combine(left: Array, right: Array) -> Array:
        large, small = jnp.maximum(left, right), jnp.minimum(left, right)
        ratio = jnp.where(small == large, 1, small / large)
        return large * (1 + ratio**p) ** (1 / p)

    return layout.reduce_window(jnp.abs(x), np.zeros((), x.dtype), combine, _windows(problem))


def norm_backward(problem: Windows, cotangent: Array, x: Array, norms: Array, p: float) -> Array:
    def share(_: list[Array], cotangent: Array, norms: Array) -> Array:
        ratio = layout.fraction(jnp.where(x == 0, 1, jnp.abs(x)), jnp.where(norms == 0, 1, norms))
        return jnp.where(x == 0, 0, cotangent * jnp.sign(x) * ratio ** (p - 1))

    return _over_covering_windows(problem, [cotangent, norms], share)
