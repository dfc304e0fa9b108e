"""The rows of boundaries, statistics, footprints and lengths, beside JAX as one would write it."""

import functools
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

import jaxpool
from benchmarks import filters
from benchmarks.accelerators.rows import Row

_CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)


def _taps(x: Array) -> list[Array]:
    height, width = (size - 2 for size in x.shape[1:3])
    return [x[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]


def _std(x: Array) -> Array:
    """The usual one, which loses its digits far from zero."""
    wide = x.astype(jnp.float32)
    mean, squares = (nn.avg_pool(values, (3, 3)) for values in (wide, wide * wide))
    return jnp.sqrt(jnp.maximum(squares - mean * mean, 1e-12)).astype(x.dtype)


def _weighted(x: Array, weights: Array) -> Array:
    total, mass = (nn.avg_pool(values, (3, 3), (2, 2)) for values in (x * weights, weights))
    return (total / mass).astype(x.dtype)


def _causal(x: Array, lengths: Array) -> Array:
    real = (jnp.arange(x.shape[1]) < lengths[:, None])[..., None]
    pooled = nn.max_pool(jnp.where(real, x, -jnp.inf), (3,), (2,), [(2, 0)])
    return jnp.where(real[:, ::2], pooled, -jnp.inf)


def statistics() -> Iterator[Row]:
    shape, pool = (64, 56, 56, 128), partial(jaxpool.window_pool, window_shape=(3, 3))
    for mode, flax, boundary in (("max", nn.max_pool, "wrap"), ("mean", nn.avg_pool, "reflect")):
        yield Row(
            f"{mode} k3 s2 with {boundary}, 64x56x56x128",
            partial(pool, mode=mode, strides=2, padding=1, boundary=boundary),
            lambda x, f=flax, b=boundary: f(filters.padded(x, b), (3, 3), (2, 2)),
            shape, winner_bytes=mode == "max",
        )  # fmt: skip
    peers = {
        "std": _std,
        "logsumexp": lambda x: jax.nn.logsumexp(jnp.stack(_taps(x)), 0),
        "prod": lambda x: functools.reduce(jnp.multiply, _taps(x)),
        "median": lambda x: jnp.median(jnp.stack(_taps(x)), 0),
    }
    for mode, peer in peers.items():
        yield Row(f"{mode} k3, 64x56x56x128", partial(pool, mode=mode), peer, shape)
    yield Row(
        "max over a cross, 64x56x56x128", partial(pool, mode="max", footprint=_CROSS),
        lambda x: functools.reduce(jnp.maximum, (_taps(x)[n] for n in np.flatnonzero(_CROSS))),
        shape, winner_bytes=1,
    )  # fmt: skip
    yield Row(
        "weighted mean k3 s2, 64x56x56x128",
        lambda x, weights: pool(x, "mean", strides=2, weights=weights), _weighted,
        shape, (jax.ShapeDtypeStruct((1, 56, 56, 1), jnp.float32),),
    )  # fmt: skip
    yield Row("blur_pool, 64x56x56x128", jaxpool.blur_pool, filters.blur, shape)
    yield Row(
        "causal max k3 s2 with lengths, 64x4000x128",
        lambda x, n: jaxpool.max_pool(x, (3,), 2, "CAUSAL", lengths=n), _causal,
        (64, 4000, 128), (jax.ShapeDtypeStruct((64,), jnp.int32),), 1,
    )  # fmt: skip
