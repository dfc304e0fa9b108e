"""Broadcasting, padding and slicing along one axis, counted from the end."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import jax2onnx
from jaxpool._core.sizes import is_symbolic

_pad = jax2onnx.exported_as(jax2onnx.pad)(lax.pad)


def along(vector: ArrayLike, position: int, ndim: int) -> Array:
    """Reshapes a vector or a scalar to rank `ndim`, so that it runs along the axis at
    `position`.
    """
    vector = jnp.atleast_1d(vector)
    return lax.expand_dims(vector, [axis for axis in range(ndim) if axis != ndim + position])


def positions(count: int, position: int, ndim: int) -> Array:
    return along(lax.iota(jnp.int32, count), position, ndim)


def with_trailing_axes(x: Array, ndim: int) -> Array:
    return lax.expand_dims(x, range(x.ndim, ndim))


def pad(x: Array, position: int, low: int, high: int, fill: ArrayLike, between: int = 0) -> Array:
    """Pads one axis with `fill`, or crops it where `low` or `high` is negative.

    `between` puts that many copies of `fill` between elements, and cannot be combined with
    cropping.
    """
    config = [(0, 0, 0)] * x.ndim
    config[position] = (low, high, between)
    if not is_symbolic(low, high, x.shape[position]):
        if low == high == between == 0:
            return x
        if -min(low, 0) - min(high, 0) >= x.shape[position]:
            shape = list(x.shape)
            shape[position] += low + high
            return jnp.full(shape, fill, x.dtype)
        if min(low, high) < 0:
            # A negative `lax.pad` can abort XLA's partitioner, so the cropping is done by a slice.
            stop = x.shape[position] + min(high, 0)
            x = lax.slice_in_dim(x, max(-low, 0), stop, axis=x.ndim + position)
            return pad(x, position, max(low, 0), max(high, 0), fill)
    return _pad(x, jnp.asarray(fill, x.dtype), config)


def resize(x: Array, position: int, size: int) -> Array:
    """Crops the end of the axis, or pads it with zeros."""
    return x if size == x.shape[position] else pad(x, position, 0, size - x.shape[position], 0)


@jax2onnx.exported_as(jax2onnx.every)
def every(x: Array, position: int, start: int, count: int, step: int = 1) -> Array:
    """Slices `count` elements that lie `step` apart along one axis, from `start` on."""
    return lax.slice_in_dim(x, start, start + (count - 1) * step + 1, step, x.ndim + position)


def stretch(x: Array, position: int, start: int | Array, size: int) -> Array:
    """Slices `size` consecutive elements along one axis, from a `start` that may be traced."""
    if isinstance(start, int):
        return lax.slice_in_dim(x, start, start + size, axis=x.ndim + position)
    return lax.dynamic_slice_in_dim(x, start, size, x.ndim + position)
