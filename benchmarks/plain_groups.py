"""The peers for graphs, bags and statistics: each job in a few lines of JAX. Sums are float32."""

import jax
import jax.numpy as jnp
from jax import Array

STATISTICS = ("mean", "max", "min", "std")


def _sum(x: Array, ids: Array, count: int, is_sorted: bool = False) -> Array:
    return jax.ops.segment_sum(x.astype(jnp.float32), ids, count, is_sorted)


def bag(table: Array, offsets: Array, rows: Array) -> Array:
    count = len(offsets) - 1
    ids = jnp.repeat(jnp.arange(count), jnp.diff(offsets), total_repeat_length=len(rows))
    return _sum(table.astype(jnp.float32)[rows], ids, count, True).astype(table.dtype)


def convolution(nodes: Array, receivers: Array, senders: Array, weights: Array) -> Array:
    messages = nodes.astype(jnp.float32)[senders] * weights[..., None]
    return _sum(messages, receivers, len(nodes)).astype(nodes.dtype)


def softmax(scores: Array, ids: Array, count: int) -> Array:
    terms = jnp.exp(scores - jax.ops.segment_max(jax.lax.stop_gradient(scores), ids, count)[ids])
    return terms / _sum(terms, ids, count)[ids]


def graph_attention(nodes: Array, receivers: Array, senders: Array, scores: Array) -> Array:
    return convolution(nodes, receivers, senders, softmax(scores, receivers, len(nodes)))


def statistics(x: Array, ids: Array, count: int) -> Array:
    sizes = jnp.maximum(_sum(jnp.ones(len(x)), ids, count), 1)[:, None]
    mean = _sum(x, ids, count) / sizes
    std = jnp.sqrt(_sum((x - mean[ids]) ** 2, ids, count) / sizes)
    extremes = (reduce(x, ids, count) for reduce in (jax.ops.segment_max, jax.ops.segment_min))
    return jnp.stack([mean, *extremes, std]).astype(x.dtype)


def weighted_mean(x: Array, weights: Array) -> Array:
    return (jnp.einsum("btd,bt->bd", x, weights) / weights.sum(1, keepdims=True)).astype(x.dtype)


def attention(x: Array, query: Array) -> Array:
    weights = jax.nn.softmax(x @ query / x.shape[-1] ** 0.5)
    return jnp.einsum("btd,bt->bd", x, weights).astype(x.dtype)


def attentive_statistics(x: Array, scores: Array) -> Array:
    weights = jax.nn.softmax(scores, 1)
    mean = (weights * x).sum(1)
    variance = (weights * (x - mean[:, None]) ** 2).sum(1)
    return jnp.stack([mean, jnp.sqrt(variance + 1e-12)]).astype(x.dtype)


def spans(x: Array, starts: Array, ends: Array) -> Array:
    """A NaN anywhere in a sequence reaches all of its spans."""
    at = jnp.arange(x.shape[1])
    inside = ((starts[..., None] <= at) & (at < ends[..., None])).astype(x.dtype)
    return inside @ x / jnp.maximum(ends - starts, 1)[..., None].astype(x.dtype)
