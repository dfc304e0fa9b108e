"""Adaptive bins, on top of kernels that know only regular windows.

Bins differ in length by an element, and may overlap by one. So each is gathered into a stretch as
long as the longest, and those stretches are windows that do not overlap. A slice for each bin would
make the program grow with their number.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.geometry import Axis, Positions
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common.problem import Kernel, Results, Step
from jaxpool._kernels.windows.parts import divisors
from jaxpool._kernels.windows.problem import Windows


def _end_to_end(problem: Windows) -> Windows:
    """Returns the problem of regular windows that is left once each bin is copied into a stretch as
    long as the longest.
    """
    axes = tuple(
        Axis(a.position, a.out * a.window, a.out, a.window, a.window) if a.adaptive else a
        for a in problem.axes
    )
    mode = Reduction.SUM if problem.mode is Reduction.MEAN else problem.mode
    return dataclasses.replace(problem, axes=axes, mode=mode)


def _take_or_zero(
    x: Array, indices: Array | np.ndarray, keep: Array | np.ndarray, at: int
) -> Array:
    taken = jnp.take(x, indices.astype(np.int32).ravel(), at, mode="clip")
    return jnp.where(axiswise.along(keep.ravel(), at, x.ndim), taken, 0)


def _bin_taps(axis: Axis, bins: Positions, taps: Positions) -> tuple[Positions, Positions]:
    lengths = axis.count(bins[:, None])
    return axis.start(bins[:, None]) + taps[None].clip(None, lengths - 1), taps[None] < lengths


def _copy_bins(x: Array, axis: Axis, repeat_last: bool) -> Array:
    """Copies each bin into a stretch as long as the longest. A short bin is filled up with zeros,
    or with `repeat_last` with its last element, whose copies cannot win a tie.
    """
    if axis.is_symbolic:
        indices, real = _bin_taps(
            axis, lax.iota(jnp.int32, axis.out), lax.iota(jnp.int32, axis.window)
        )
        return _take_or_zero(x, indices, real | repeat_last, axis.position)
    known, is_real = _bin_taps(axis, np.arange(axis.out), np.arange(axis.window))
    return _take_or_zero(x, known, is_real | repeat_last, axis.position)


def _add_copies(copies: Array, axis: Axis) -> Array:
    """The transpose of `_copy_bins`. Each element gathers its copies, so no float is scattered."""
    if axis.is_symbolic:
        zeros = axiswise.resize(jnp.zeros_like(copies), axis.position, axis.size)
        return jax.vjp(lambda x: _copy_bins(x, axis, False), zeros)[1](copies)[0]
    elements, starts = np.arange(axis.size)[:, None], axis.start(np.arange(axis.out))
    first = np.searchsorted(starts + axis.count(np.arange(axis.out)), elements, side="right")
    stop = np.searchsorted(starts, elements, side="right")
    covering = first + np.arange((stop - first).max())
    keep, covering = covering < stop, np.minimum(covering, stop - 1)
    slots = covering * axis.window + elements - starts[covering]
    if slots.shape[1] <= 4:
        columns = zip(slots.T, keep.T, strict=True)
        return jax.tree.reduce(jnp.add, [_take_or_zero(copies, *c, axis.position) for c in columns])
    taken = _take_or_zero(copies, slots, keep, axis.position)
    at = taken.ndim + axis.position
    return taken.reshape(*taken.shape[:at], *slots.shape, *taken.shape[at + 1 :]).sum(at + 1)


def with_bins(step: Step, kernel: Kernel, own_limit: int = 0) -> Kernel:
    """Wraps `kernel` so that it takes adaptive bins. If no axis has more than `own_limit` bins, the
    kernel gets them unchanged.
    """

    def adapted(problem: Windows, data: Array, *rest: Array) -> Results:
        bins, regular = [axis for axis in problem.axes if axis.adaptive], _end_to_end(problem)
        if all(axis.out <= own_limit for axis in bins) or step is Step.PICK:
            return kernel(problem, data, *rest)
        wide = dataclasses.replace(regular, dtype=dtypes.accumulator(problem.dtype))
        if step.is_backward:
            copies = jnp.asarray(kernel(wide, divisors.start_spread(problem, data), *rest))
            return functools.reduce(_add_copies, bins, copies).astype(problem.dtype)
        for axis in bins:
            data = _copy_bins(data, axis, repeat_last=step is not Step.TOTAL)
        if step is Step.TOTAL:
            return divisors.finish_total(
                problem, jnp.asarray(kernel(wide, data.astype(wide.dtype)))
            )
        return kernel(regular, data)

    return adapted
