"""The peers for boxes, as one would write them in JAX. Each takes one image."""

import itertools
import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import Array

Corner = tuple[tuple[Array, ...], Array]


def _corners(boxes: Array, sizes: Sequence[int | Array], bins: int) -> Iterator[Corner]:
    """The coordinates and weight of each corner of two samples for each bin and axis."""
    rank, steps = len(sizes), (jnp.arange(2 * bins) + 0.5) / (2 * bins)
    axes = []
    for axis, size in enumerate(sizes):
        begin, end = boxes[:, rank - 1 - axis, None], boxes[:, -1 - axis, None]
        at = jnp.clip(begin - 0.5 + steps * (end - begin), 0, size - 1)
        low = at.astype(jnp.int32)
        taps = [(low, 1 - (at - low)), (jnp.minimum(low + 1, size - 1), at - low)]
        others = [other + 1 for other in range(rank) if other != axis]
        axes.append([[jnp.expand_dims(part, others) for part in tap] for tap in taps])
    for taps in itertools.product(*axes):
        at, weights = zip(*taps, strict=True)
        yield at, math.prod(weights)[..., None]


def _mean_of_bins(samples: Array, like: Array) -> Array:
    pairs = [size for length in samples.shape[1:-1] for size in (length // 2, 2)]
    by_bin = samples.reshape(len(samples), *pairs, -1)
    return by_bin.mean(range(2, by_bin.ndim - 1, 2)).astype(like.dtype)


def align(x: Array, boxes: Array, bins: int) -> Array:
    wide = x[0].astype(jnp.float32)
    return _mean_of_bins(sum(wide[at] * w for at, w in _corners(boxes, x.shape[1:-1], bins)), x)


def position_sensitive(x: Array, boxes: Array, bins: int) -> Array:
    wide = x[0].astype(jnp.float32).reshape(*x.shape[1:3], -1, bins, bins)
    own = jnp.arange(2 * bins) // 2
    corners = _corners(boxes, x.shape[1:3], bins)
    return _mean_of_bins(sum(wide[*at, :, own[:, None], own] * w for at, w in corners), x)


def multiscale(levels: Sequence[Array], boxes: Array, bins: int) -> Array:
    """Strides from 4 up, in one table of pixels."""
    side = jnp.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
    level = jnp.clip(jnp.floor(2 + jnp.log2(side / 224)), 0, len(levels) - 1).astype(jnp.int32)
    tables = [x.reshape(-1, x.shape[-1]).astype(jnp.float32) for x in levels]
    first = jnp.array([0, *itertools.accumulate(map(len, tables))])[level, None, None]
    height, width = jnp.array([x.shape[1:3] for x in levels])[level].T[..., None]
    pixels, scaled = jnp.concatenate(tables), boxes / (4 << level)[:, None]
    samples = sum(
        pixels[first + y * width[..., None] + x] * weight
        for (y, x), weight in _corners(scaled, (height, width), bins)
    )
    return _mean_of_bins(samples, levels[0])


def pool(x: Array, boxes: Array, bins: int) -> Array:
    def mask(begin: Array, end: Array, size: int) -> Array:
        edges = jnp.arange(bins + 1)[:, None] * jnp.maximum(end - begin + 1, 1) / bins
        at = jnp.arange(size) - begin
        return (at >= jnp.floor(edges[:-1])) & (at < jnp.ceil(edges[1:]))

    def one(box: Array) -> Array:
        down, across = mask(box[1], box[3], x.shape[1]), mask(box[0], box[2], x.shape[2])
        rows = jnp.where(across[:, :, None], x[0, :, None], -jnp.inf).max(2)
        best = jnp.where(down[:, :, None, None], rows, -jnp.inf).max(1)
        return jnp.where(best == -jnp.inf, 0, best)

    return jax.vmap(one)(jnp.round(boxes))
