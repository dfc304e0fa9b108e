"""The gradient of windows, as a sum that each input element collects from the windows over it.

The obvious way scatters each window's cotangent to its elements. A scatter is slow on a CPU, and on
a GPU it adds in an order that varies. So each function here loops over the input's elements
instead, and each element reads from the windows that cover it.

All of them sum `share(taps, *pooled)` over an element's windows. `taps` has the element's tap
number along each axis, and `pooled` are arrays of the result's shape, read at that window. The
caller's `share` returns a tuple of arrays: what that window gives the element. Integer arrays among
them are passed on and not added, so all the windows that give an element an integer other than 0
must give it the same one.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.geometry import Axis, resized
from jaxpool._core.sizes import larger, smaller, surely_at_most

# the most slices along one axis that are written out; more go in a loop, to bound compile time
UNROLL_LIMIT = 16

Shares: TypeAlias = tuple[Array, ...]
Share: TypeAlias = Callable[..., Shares]


def added(so_far: Shares, more: Shares) -> Shares:
    pairs = zip(so_far, more, strict=True)
    return tuple(a + b if dtypes.is_inexact(a.dtype) else a | b for a, b in pairs)


def _visits(axis: Axis) -> int:
    """Returns how many windows to try for each element. That is the number that can overlap there,
    or the number of taps if that is fewer.
    """
    most = smaller(axis.depth, axis.window)
    return most if axis.is_symbolic else min(most, axis.out)


def _covering(axis: Axis, visit: int | Array) -> tuple[Array, Array, Array]:
    """Returns, for each element, the window that visit number `visit` tries, the element's tap in
    that window, and whether the window really reads the element.
    """
    # For a short axis NumPy computes these indices while tracing, so that a GPU launches no kernels
    # to compute them.
    is_listed = isinstance(visit, int) and surely_at_most(axis.size, 1024)
    element: Any = (
        np.arange(axis.size, dtype=np.int32) if is_listed else lax.iota(jnp.int32, axis.size)
    )
    by_tap = axis.dilation > 1 and _visits(axis) == axis.window
    if by_tap:
        window = (element + axis.low - visit * axis.dilation) // axis.stride
    else:
        window = ((element + axis.low) // axis.stride).clip(None, axis.out - 1) - visit
    tap, between = divmod(element - axis.start(window), axis.dilation)
    hit = (window >= 0) & (window < axis.out) & (between == 0) & (tap < axis.window)
    hit &= element < axis.stop
    return window, tap, hit & (tap == visit) if by_tap else hit


def by_visits(
    axes: Sequence[Axis], pooled: Sequence[Array], share: Share, unroll: bool = False
) -> Shares:
    """Each element gathers from every window that may cover it, and drops what does not.

    The gathers are unconditional, so that none has to wait for a test or a branch.
    """
    ndim = pooled[0].ndim

    def term(number: int | Array) -> Shares:
        arrays, tap_numbers, covered = list(pooled), [], jnp.array(True)
        for axis in axes:
            visits = larger(_visits(axis), 1)
            number, visit = divmod(number, visits if unroll else jnp.asarray(visits, jnp.int32))
            window, tap, hit = _covering(axis, visit)
            window = window.clip(0, axis.out - 1)
            arrays = [jnp.take(array, window, axis.position, mode="clip") for array in arrays]
            tap_numbers.append(axiswise.along(tap, axis.position, ndim))
            covered &= axiswise.along(hit, axis.position, ndim)
        return tuple(jnp.where(covered, own, 0) for own in share(tap_numbers, *arrays))

    count = math.prod(map(_visits, axes))
    if unroll:
        return functools.reduce(added, map(term, range(count)))
    return lax.fori_loop(
        1, count, lambda n, so_far: added(so_far, term(jnp.int32(n))), term(jnp.int32(0))
    )


def by_bins(axis: Axis, pooled: Sequence[Array], share: Share) -> Shares:
    """Collects the shares of a few adaptive bins, by padding each to the whole axis and adding
    them.
    """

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
    """Collects by shifted slices, with each axis cut into blocks of one stride.

    An element's phase is its place within its block. Element `[block, phase]` lies `back * stride +
    phase` into window `block - back`. One slice for each `back` serves all phases at once, so the
    work follows how much the windows overlap, and not their size.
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
