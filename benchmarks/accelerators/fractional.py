"""Fractional max pooling, beside a gather of each tap along each axis."""

from collections.abc import Iterator
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array

import jaxpool
from benchmarks.accelerators.rows import Row


def plain(x: Array, samples: Array, window: int, out: int) -> Array:
    """Gradients are added in float32."""
    dtype, x = x.dtype, x.astype(jnp.float32)
    for axis, u in ((2, samples[..., 0]), (1, samples[..., 1])):
        spare, u = x.shape[axis] - window, u[:, None, None]
        at = jnp.arange(out).reshape(-1, *[1] * (3 - axis))
        step = spare / (out - 1)
        starts = jnp.where(at == out - 1, spare, ((at + u) * step) // 1 - (u * step) // 1)
        taps = (jnp.take_along_axis(x, starts.astype(int) + tap, axis) for tap in range(window))
        x = reduce(jnp.maximum, taps)
    return x.astype(dtype)


def rows() -> Iterator[Row]:
    for shape, window, out in (((32, 36, 36, 64), 2, 25), ((16, 56, 56, 64), 3, 28)):
        yield Row(
            f"fractional max k{window}, {'x'.join(map(str, shape))} to {out}x{out}",
            lambda x, u, k=window, m=out: jaxpool.fractional_max_pool(x, (k, k), m, samples=u),
            partial(plain, window=window, out=out),
            shape, (jax.ShapeDtypeStruct((shape[0], shape[-1], 2), jnp.float32),), 4,
        )  # fmt: skip
