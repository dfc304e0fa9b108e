"""Pools windows and bins over padded sequences, as if each sequence were alone.

A mask is not enough, since "SAME" padding, a boundary and adaptive bins all depend on a sequence's
own length. So each sequence is first gathered into a new layout, in which all share one set of
plain windows, and those are pooled with a mask. A place is a position in that layout.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, checks, dtypes, geometry
from jaxpool._core.compiling import Scalar
from jaxpool._core.geometry import Axis, Sliding
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import ceil_div
from jaxpool._core.types import Boundary, Shape, WithIndices
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.windows.groups import WindowGroups
from jaxpool._kernels.windows.parts import taps
from jaxpool._kernels.windows.plan import Plan
from jaxpool._primitives.steps import Runner
from jaxpool._window.statistics import default_empty, pool_groups


def require_one_axis(count: int) -> None:
    if count != 1:
        raise ValueError(
            f"`lengths` needs one pooled axis, and there are {count}. For more, pass a `mask`."
        )


def checked_lengths(value: object, plan: Plan, shape: Shape) -> Array:
    """Checks `lengths` against inputs of `shape`, and gives it their rank."""
    require_one_axis(len(plan.axes))
    (axis,) = plan.axes
    lengths, batch = checks.lengths(value, axis.size), shape[: axis.position]
    if lengths.ndim > len(batch) or not checks.broadcasts(lengths.shape, batch[: lengths.ndim]):
        raise ValueError(
            f"`lengths` has shape {lengths.shape}, and `inputs` has {batch} before the pooled "
            "axis. Give it those axes, or the first of them."
        )
    return axiswise.with_trailing_axes(lengths, len(shape))


def output_lengths(sliding: Sliding, lengths: Array, boundary: Boundary | None) -> Array:
    """Returns each sequence's number of windows. It is 0 for one that is too short to be pooled
    alone.
    """
    cropped = sum(min(side, 0) for side in sliding.fixed_padding or ())
    fits = lengths + cropped >= (1 if boundary else lengths.clip(max=1))
    return jnp.where(fits, sliding.count(lengths).clip(0), 0)


class _Layout(NamedTuple):
    axis: Axis  # the windows that all sequences share in this layout
    source: Callable[[Array], Array]  # maps places to the elements that they hold
    is_shifted: bool  # whether each sequence needs its own shift, and so a gather
    is_element: Array
    is_counted: Array  # which places count in a mean's divisor
    outputs: Array  # how many results each sequence has


def _windows(axis: Axis, sliding: Sliding, boundary: Boundary | None, lengths: Array) -> _Layout:
    """Lays sequences out for sliding windows, with each one's own padding and boundary written
    out.
    """
    (low, high), outputs = sliding.padding_for(lengths), output_lengths(sliding, lengths, boundary)
    size = (axis.out - 1) * axis.stride + axis.extent
    places = axiswise.positions(size, axis.position, lengths.ndim)
    positions = places - low
    reach = jnp.where(outputs > 0, (outputs - 1) * axis.stride + axis.extent, 0)
    padded = (positions < lengths + high) & (places < reach)
    is_element = padded if boundary else padded & (positions >= 0) & (positions < lengths)
    return _Layout(
        Axis(axis.position, size, axis.out, axis.window, axis.stride, axis.dilation),
        lambda places: geometry.source(boundary, places - low, lengths.clip(1)),
        bool(boundary) or not (sliding.fixed_padding or axis.stride == 1),
        is_element,
        padded if axis.include_pad else is_element,
        outputs,
    )


def _bins(axis: Axis, lengths: Array) -> _Layout:
    """Lays sequences out for adaptive bins, with each bin at the start of a window as long as the
    longest.
    """
    checks.integer("output_shape", axis.out, 1, geometry.MAX_COMPUTED_BINS)
    window = axis.size if axis.out == 1 else ceil_div(axis.size, axis.out) + 1

    def edge(places: Array, later: int = 0) -> Array:
        return geometry.bin_edge(
            places // window + later, lengths, axis.out, later * (axis.out - 1)
        )

    def source(places: Array) -> Array:
        return edge(places) + places % window

    places = axiswise.positions(axis.out * window, axis.position, lengths.ndim)
    is_element = source(places) < edge(places, later=1)
    plain = Axis(axis.position, axis.out * window, axis.out, window, window if axis.out > 1 else 1)
    outputs = jnp.where(lengths > 0, axis.out, 0)
    return _Layout(plain, source, axis.out > 1, is_element, is_element, outputs)


def _gathered(plan: Plan, array: Array, positions: Array) -> Array:
    """Gathers `array` at `positions`. It is written as the transpose of a sum by ids, so that the
    gradient is that sum, which keeps its digits.
    """
    (at,) = plan.positions
    batch = jnp.broadcast_shapes(array.shape[:at], positions.shape[:at])
    ids = jnp.broadcast_to(lax.squeeze(positions, range(at + 1, 0)), (*batch, positions.shape[at]))
    suits_kernels = dtypes.is_inexact(array.dtype) and array.dtype.itemsize > 1
    dtype = array.dtype if suits_kernels else dtypes.accumulator(array.dtype)
    sums = Rows(
        mode=Reduction.SUM,
        dtype=dtype,
        position=at,
        by_offsets=False,
        rows=positions.shape[at],
        elements=positions.shape[at],
        groups=array.shape[at],
        is_incidental=True,
    )
    rows = jnp.broadcast_to(array, (*batch, *array.shape[at:])).astype(sums.dtype)
    return Runner(plan.implementation)(Step.SPREAD, sums, rows, ids)[0].astype(array.dtype)


def pool_each_sequence(
    plan: Plan,
    indices: bool,
    x: Array,
    mask: Array | None,
    empty: Scalar | None,
    weights: Array | None,
    lengths: Array,
) -> Array | WithIndices:
    (axis,), lengths = plan.axes, lengths.clip(0, plan.axes[0].size)
    at = axis.position
    layout = (
        _windows(axis, plan.sliding, plan.boundary, lengths)
        if plan.sliding
        else _bins(axis, lengths)
    )

    def laid_out(array: Array) -> Array:
        if array.shape[at] == 1:
            return array
        if not layout.is_shifted:
            return taps.padded(array, axis, 0)
        places = axiswise.positions(layout.axis.size, at, x.ndim)
        return _gathered(plan, array, layout.source(places).clip(0, axis.size - 1))

    present = layout.is_element if mask is None else layout.is_element & laid_out(mask)
    x = jnp.broadcast_to(laid_out(x), geometry.resized(x.shape, {at: layout.axis.size}))
    plain = dataclasses.replace(plan, axes=(layout.axis,))
    windows = WindowGroups(Runner(plan.implementation), plain, x.ndim, present)
    exists = axiswise.positions(axis.out, at, x.ndim) < layout.outputs
    if plan.mode.method is Reduction.MEAN and weights is None:
        # Padding that a mean counts is turned into present elements of value 0.
        exists &= windows.count() >= plan.settings.min_count
        x, padding = windows.zeroed(x), layout.is_counted & ~layout.is_element
        windows = WindowGroups(Runner(plan.implementation), plain, x.ndim, present | padding)
    pooled = pool_groups(windows, x, empty, indices, None if weights is None else laid_out(weights))
    values = pooled[0] if isinstance(pooled, tuple) else pooled
    fill = dtypes.fill_value(default_empty(plan) if empty is None else empty, values.dtype)
    values = jnp.where(exists, values, fill)
    if not isinstance(pooled, tuple):
        return values
    return values, jnp.where(exists & (pooled[1] >= 0), layout.source(pooled[1]), -1)
