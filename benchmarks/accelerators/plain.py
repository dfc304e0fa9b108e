"""The peers: each job as one would write it in a line or two of JAX."""

import math

import jax
import jax.numpy as jnp
from jax import Array


def segments(x: Array, ids: Array, count: int, mode: str, is_sorted: bool = False) -> Array:
    """Sums are taken in float32: in bfloat16, those of `jax.ops` stop growing at 256 ones."""
    if mode == "max":
        return jax.ops.segment_max(x, ids, count, is_sorted)
    total = jax.ops.segment_sum(x.astype(jnp.float32), ids, count, is_sorted)
    if mode == "mean":
        total /= jnp.maximum(jax.ops.segment_sum(jnp.ones(len(x)), ids, count, is_sorted), 1)[
            :, None
        ]
    return total.astype(x.dtype)


def ragged(x: Array, offsets: Array, mode: str) -> Array:
    count = len(offsets) - 1
    ids = jnp.repeat(jnp.arange(count), jnp.diff(offsets), total_repeat_length=len(x))
    return segments(x, ids, count, mode, is_sorted=True)


def padded(x: Array, lengths: Array, mode: str) -> Array:
    mask = (jnp.arange(x.shape[1]) < lengths[:, None])[..., None]
    if mode == "max":
        return jnp.where(mask, x, -jnp.inf).max(1)
    return (jnp.where(mask, x, 0).sum(1) / jnp.maximum(lengths, 1)[:, None]).astype(x.dtype)


def adaptive(x: Array, bins: int, mode: str) -> Array:
    for axis in (1, 2):
        size = x.shape[axis]
        edges = [(o * size // bins, math.ceil((o + 1) * size / bins)) for o in range(bins)]
        parts = [getattr(jax.lax.slice_in_dim(x, *edge, axis=axis), mode)(axis) for edge in edges]
        x = jnp.stack(parts, axis)
    return x


def gem(x: Array, p: int | Array = 3) -> Array:
    return ((jnp.maximum(x, 1e-6) ** p).mean((1, 2)) ** (1 / p)).astype(x.dtype)


def unpool(values: Array, indices: Array, size: int) -> Array:
    batch, *_, channels = values.shape
    values, indices = (array.reshape(batch, -1, channels) for array in (values, indices))
    zeros = jnp.zeros((batch, size * size, channels), values.dtype)
    placed = jnp.put_along_axis(zeros, indices, values, 1, inplace=False)
    return placed.reshape(batch, size, size, channels)
