"""Reads windows: as one slice for each tap, or through `lax.reduce_window`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import axiswise
from jaxpool._core.geometry import Axis, pooled_shape
from jaxpool._core.sizes import ceil_div, larger

Operands = TypeVar("Operands")


def padded(x: Array, axis: Axis, fill: ArrayLike) -> Array:
    """Pads or crops `x` along `axis`, so that it runs from the first window's start to the last
    one's end.
    """
    x = axiswise.resize(x, axis.position, axis.stop)
    return axiswise.pad(x, axis.position, axis.low, axis.reach - axis.stop, fill)


def inside_padding(axis: Axis) -> Axis:
    """Returns the same windows as they lie on the result of `padded`, where they need no
    padding.
    """
    return dataclasses.replace(axis, size=axis.reach + axis.low, low=0, high=0)


def from_padded(x: Array, axis: Axis, offset: int | Array) -> Array:
    """Reads the element at `offset` in every window, from the result of `padded`."""
    if axis.is_symbolic:
        at = lax.iota(jnp.int32, axis.out) * axis.stride + offset
        return jnp.take(x, at, axis.position, mode="clip")
    if isinstance(offset, int):
        return axiswise.every(x, axis.position, offset, axis.out, axis.stride)
    span = axiswise.stretch(x, axis.position, offset, (axis.out - 1) * axis.stride + 1)
    return lax.slice_in_dim(span, 0, None, axis.stride, x.ndim + axis.position)


def at_number(x: Array, axes: Sequence[Axis], number: Array) -> tuple[Array, list[Array]]:
    """Reads the tap with a traced row-major `number` in every window, from `x` as `padded` left it.

    It also gives the tap's number along each axis.
    """
    digits: list[Array] = []
    for axis in reversed(axes):
        number, digit = jnp.divmod(number, jnp.asarray(axis.window, jnp.int32))
        x = from_padded(x, axis, digit * axis.dilation)
        digits.insert(0, digit)
    return x, digits


def reaching(axis: Axis, offset: int) -> range:
    """Returns the range of windows in which the tap at `offset` reads an element, and not
    padding.
    """
    first, stop = (ceil_div(edge + axis.low - offset, axis.stride) for edge in (0, axis.stop))
    return range(max(first, 0), min(stop, axis.out))


def one(x: Array, axis: Axis, offset: int, fill: ArrayLike) -> Array:
    """The tap at `offset` in every window, with `fill` where that lies in the padding."""
    if axis.is_symbolic or reaching(axis, offset):
        return from_padded(padded(x, axis, fill), axis, offset)
    # This tap is padding in every window. It is built as a constant, since a slice of nothing but
    # padding can abort XLA's partitioner.
    return jnp.full(pooled_shape(x.shape, [axis]), fill, x.dtype)


def each(x: Array, axes: Sequence[Axis], fill: ArrayLike) -> list[Array]:
    """One slice of `x` for each tap, in row-major order."""
    slices = [x]
    for axis in axes:
        offsets = range(0, axis.extent, axis.dilation)
        slices = [one(outer, axis, offset, fill) for outer in slices for offset in offsets]
    return slices


def padding_of(axis: Axis) -> tuple[int, int]:
    """The padding to give `lax.reduce_window`, so that it makes all the windows of `axis`."""
    if axis.is_symbolic:
        return axis.low, axis.high + axis.period - 1
    return axis.low, max(axis.reach - axis.size, 0)


def reduce_window(
    operands: Operands, fills: object, combine: Callable[..., object], axes: Sequence[Axis]
) -> Operands:
    """One `lax.reduce_window` over `axes`, on an array or a tuple of arrays."""
    ndim = jax.tree.leaves(operands)[0].ndim
    window, strides, dilation, padding = [1] * ndim, [1] * ndim, [1] * ndim, [(0, 0)] * ndim
    for axis in axes:
        at = axis.position
        window[at], strides[at], dilation[at] = axis.window, axis.stride, axis.dilation
        crops = larger(axis.low, 0) != axis.low or axis.stop != axis.size
        # XLA's partitioner can abort on a `reduce_window` that has negative padding, or padding
        # around a single window. In both cases the array is padded or cropped beforehand instead.
        if crops or axis.out == 1:
            operands = jax.tree.map(lambda x, fill, a=axis: padded(x, a, fill), operands, fills)
        else:
            padding[at] = padding_of(axis)
    pooled = lax.reduce_window(operands, fills, combine, window, strides, padding, None, dilation)
    for axis in axes:
        pooled = jax.tree.map(lambda y, a=axis: axiswise.resize(y, a.position, a.out), pooled)
    return pooled
