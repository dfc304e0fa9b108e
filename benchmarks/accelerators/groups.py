"""Gathered, weighted and scored rows, several statistics and spans, beside plain JAX."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp

import jaxpool
from benchmarks import plain_groups as plain
from benchmarks.accelerators.rows import Row


def _ints(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def graphs() -> Iterator[Row]:
    nodes, edges = 20_000, 200_000
    links = _ints(edges), _ints(edges)
    pool = partial(jaxpool.segment_pool, num_segments=nodes)
    yield Row(
        f"bag, {edges} x 64 into 4096",
        lambda x, offsets, rows: jaxpool.ragged_pool(x, offsets, "sum", rows=rows), plain.bag,
        (nodes, 64), (_ints(4097), _ints(edges)),
    )  # fmt: skip
    yield Row(
        f"GCN, {edges} edges x 64",
        lambda x, to, rows, w: pool(x, to, mode="sum", rows=rows, weights=w), plain.convolution,
        (nodes, 64), (*links, _floats(edges)),
    )  # fmt: skip
    yield Row(
        f"GAT, {edges} edges x 8 x 16",
        lambda x, to, rows, s: pool(x, to, rows=rows, scores=s), plain.graph_attention,
        (nodes, 8, 16), (*links, _floats(edges, 8)),
    )  # fmt: skip
    yield Row(
        f"four statistics, {edges} x 64 into {nodes}",
        lambda x, ids: jnp.stack(pool(x, ids, mode=plain.STATISTICS)),
        partial(plain.statistics, count=nodes), (edges, 64), links[:1], winner_bytes=2,
    )  # fmt: skip


def padded() -> Iterator[Row]:
    shape = (64, 512, 768)
    yield Row(
        "weighted mean, 64x512x768",
        lambda x, w: jaxpool.sequence_pool(x, weights=w), plain.weighted_mean,
        shape, (_floats(*shape[:2]),),
    )  # fmt: skip
    yield Row(
        "attention, 64x512x768", jaxpool.attention_pool, plain.attention, shape, (_floats(768),)
    )
    yield Row(
        "mean and std, 64x512x768",
        lambda x: jnp.stack(jaxpool.sequence_pool(x, ("mean", "std"))),
        lambda x: jnp.stack([x.mean(1), x.std(1)]), shape,
    )  # fmt: skip
    yield Row(
        "attentive statistics, 64x512x768",
        lambda x, s: jnp.stack(jaxpool.sequence_pool(x, ("mean", "std"), scores=s, eps=1e-12)),
        plain.attentive_statistics, shape, (_floats(*shape[:2], 1),),
    )  # fmt: skip
    yield Row("32 spans, 64x512x768", jaxpool.span_pool, plain.spans, shape, (_ints(64, 32),) * 2)


def rows() -> Iterator[Row]:
    yield from graphs()
    yield from padded()
