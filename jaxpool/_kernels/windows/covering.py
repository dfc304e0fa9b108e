"""Ways for each input element to collect from the windows that cover it, with no scatter.

All sum `share(taps, *pooled)` over those windows. `taps` has the element's tap number along each
axis, and `pooled` are read at the window. `share` gives a tuple of arrays; those of integers must
agree wherever they are not 0.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.geometry import Axis, resized
from jaxpool._kernels.windows import taps

UNROLL_LIMIT = 16  # slices along one axis; beyond it, compile time would grow with the window

Shares: TypeAlias = tuple[Array, ...]
Share: TypeAlias = Callable[..., Shares]


def added(so_far: Shares, more: Shares) -> Shares:
    pairs = zip(so_far, more, strict=True)
    return tuple(a + b if dtypes.is_inexact(a.dtype) else a | b for a, b in pairs)


def _to_elements(values: Array, axis: Axis, offset: int) -> Array:
    """Moves each window's value to its element at `offset`, among zeros."""
    windows = taps.reaching(axis, offset)
    values = axiswise.stretch(values, axis.position, windows.start, len(windows))
    low, last = (axis.start(window) + offset for window in (windows[0], windows[-1]))
    between = axis.stride - 1 if len(windows) > 1 else 0
    return axiswise.pad(values, axis.position, low, axis.size - 1 - last, 0, between)


def by_taps(axes: Sequence[Axis], pooled: Sequence[Array], share: Share) -> Shares:
    """One padded array for each tap. A GPU fuses them all into one kernel."""
    real = [[n for n in range(a.window) if taps.reaching(a, n * a.dilation)] for a in axes]
    if not all(real):
        return by_phases(axes, pooled, share)

    def of_remaining_axes(numbers: Sequence[np.int32]) -> Shares:
        """Taps that agree on the earlier axes share their padding, which shortens compilation."""
        if len(numbers) == len(axes):
            return share(numbers, *pooled)
        axis = axes[len(numbers)]

        def term(number: int) -> Shares:
            offset = number * axis.dilation
            shares = of_remaining_axes([*numbers, np.int32(number)])
            return tuple(_to_elements(array, axis, offset) for array in shares)

        return functools.reduce(added, map(term, real[len(numbers)]))

    return of_remaining_axes([])


def by_bins(axis: Axis, pooled: Sequence[Array], share: Share) -> Shares:
    """One padded array for each bin."""

    def term(number: int, start: int, length: int) -> Shares:
        own = [axiswise.stretch(array, axis.position, number, 1) for array in pooled]
        shares = share([axiswise.positions(length, axis.position, own[0].ndim)], *own)
        shape = resized(own[0].shape, {axis.position: length})
        margins = start, axis.size - start - length
        return tuple(
            axiswise.pad(jnp.broadcast_to(s, shape), axis.position, *margins, 0) for s in shares
        )

    return functools.reduce(added, (term(n, *bin_) for n, bin_ in enumerate(axis.bins)))


def by_phases(axes: Sequence[Axis], pooled: Sequence[Array], share: Share) -> Shares:
    """Views each axis as `[block, phase]`, with a period's phases in each block.

    Element `[block, phase]` lies `back * period + phase` into window `block - back`, so the work
    follows the overlap, and not the window.
    """
    ndim = pooled[0].ndim
    blocks = [axis.out + axis.depth - 1 for axis in axes]
    phase_axes = [ndim + axis.position + 1 + index for index, axis in enumerate(axes)]
    shape = list(pooled[0].shape)
    for axis, count, at in zip(axes, blocks, phase_axes, strict=True):
        shape[at - 1 : at] = count, axis.period

    def unblocked(array: Array) -> Array:
        for at in reversed(phase_axes):
            array = lax.collapse(array, at - 1, at + 1)
        for axis in axes:
            surplus = array.shape[axis.position] - axis.low - axis.stop
            array = axiswise.pad(array, axis.position, -axis.low, -surplus, 0)
            array = axiswise.resize(array, axis.position, axis.size)
        return array

    def moved(array: Array, backs: Sequence[int | Array]) -> Array:
        for axis, count, back in zip(axes, blocks, backs, strict=True):
            margin = count - axis.out
            array = axiswise.pad(array, axis.position, margin, margin, 0)
            array = axiswise.stretch(array, axis.position, margin - back, count)
        return jnp.expand_dims(array, phase_axes)

    def term(backs: Sequence[int | Array]) -> Shares:
        numbers, is_tap = [], jnp.array(True)
        for axis, at, back in zip(axes, phase_axes, backs, strict=True):
            offset = back * axis.period + axiswise.positions(
                axis.period, at - len(shape), len(shape)
            )
            is_tap &= (offset % axis.dilation == 0) & (offset < axis.extent)
            numbers.append(offset // axis.dilation)
        shares = share(numbers, *(moved(array, backs) for array in pooled))
        return tuple(jnp.broadcast_to(jnp.where(is_tap, s, 0), shape) for s in shares)

    reached = [np.unique(np.arange(0, a.extent, a.dilation) // a.period) for a in axes]
    if max(map(len, reached)) <= UNROLL_LIMIT:
        total = functools.reduce(
            added, map(term, itertools.product(*(r.tolist() for r in reached)))
        )
    else:
        (backs,) = reached
        total, _ = lax.scan(
            lambda so_far, back: (added(so_far, term([back])), None),
            term([0]),
            jnp.asarray(backs[1:], jnp.int32),
        )
    return tuple(map(unblocked, total))
