"""Pooling by attention to one query."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, checks, dtypes, masks, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.types import Implementation, IntArray, Values
from jaxpool._kernels.rows.groups import Grouping, RowGroups
from jaxpool._primitives.steps import Runner
from jaxpool._rows import arguments, padded
from jaxpool._rows.elements import Elements
from jaxpool._statistics import logsumexp


def _checked(
    x: Array, lengths: IntArray | None, mask: Values | None
) -> tuple[Array | None, Array | None]:
    given = Elements(mask=None if mask is None else masks.booleans(mask))
    return padded.lengths_of(lengths, x, x.ndim - 2, given), given.mask


def _grouping(x: Array, lengths: Array | None, mask: Array | None) -> Grouping:
    if mask is not None:
        mask = arguments.per_whole_row(mask, x.shape, x.ndim - 2, "attention weighs")
    return padded.as_rows(x, x.ndim - 2, lengths, Elements(mask=mask))[1]


def without_padding(x: Array, lengths: IntArray | None, mask: Values | None) -> Array:
    """Returns `x`, of shape `[..., T, D]`, with 0 for its padding. A NaN there would reach the
    gradient of any matrix that `x` is multiplied by.
    """
    return RowGroups.of(Runner(), x, _grouping(x, *_checked(x, lengths, mask))).zeroed(x)


@compiled
def _attend(
    x: Array, query: Array, lengths: Array | None, mask: Array | None, *, how: Implementation
) -> Array:
    dtype = dtypes.of_mean(x.dtype)
    shape = (*x.shape[:-2], x.shape[-1])

    def attend(x: Array, query: Array, grouping: Grouping) -> Array:
        if 0 in x.shape:
            return jnp.zeros(shape, dtype)
        # `x` gives both the attention's scores and the values that they weigh, so its gradient has
        # two parts. Those may nearly cancel, so both are computed in at least float32.
        wide = dtypes.working(dtype)
        heads = x.astype(wide).reshape(*x.shape[:-1], *query.shape)
        groups = RowGroups.of(Runner(how), heads, grouping)
        query = query.astype(wide) / jnp.sqrt(jnp.asarray(query.shape[-1], wide))
        each = jnp.zeros_like(axiswise.resize(heads, -3, 1), wide)
        logits = groups.dot(heads, each + lax.broadcast_to_rank(query, heads.ndim))
        pooled = groups.weighted_sum(heads, logsumexp.softmax(groups, logits)[0])
        return pooled.reshape(shape).astype(dtype)

    grouping = _grouping(x, lengths, mask)
    split = sharding.without(sharding.entries(x), [-2])
    return sharding.pooling(
        attend, x, jnp.atleast_2d(query), grouping, pooled=(-2, -1), result=split
    )


def attention_pool(
    inputs: Values,
    query: Values,
    *,
    lengths: IntArray | None = None,
    mask: Values | None = None,
    implementation: Implementation = None,
) -> Array:
    """A weighted mean of each padded sequence: `y = sum_t softmax_t(x[t] . q / sqrt(d)) * x[t]`.

    Both `inputs` and `query` get gradients, and padding reaches neither. An empty sequence gives 0.

    Args:
        inputs: `[..., T, D]`.
        query: `[D]`; or `[heads, D / heads]`, where each head weighs its own share of the features.
        lengths, mask, implementation: As for `sequence_pool`.

    Returns:
        `[..., D]`.

    Examples:
        >>> x = jnp.array([[1.0, 0.0], [3.0, 0.0], [9.0, 9.0]])
        >>> attention_pool(x, jnp.array([0.0, 1.0]), lengths=2).tolist()
        [2.0, 0.0]
    """
    x, q = checks.array("inputs", inputs), checks.array("query", query)
    if x.ndim < 2 or q.ndim not in (1, 2) or q.size != x.shape[-1]:
        raise ValueError(
            f"`query` of shape {q.shape} does not fit `inputs` of shape {x.shape}. "
            "For inputs [..., T, D], give it the shape [D] or [heads, D / heads]."
        )
    for name, array in (("inputs", x), ("query", q)):
        dtypes.require_real(name, array.dtype, "attention")
    pooled = _attend(x, q, *_checked(x, lengths, mask), how=checks.implementation(implementation))
    return masks.spoiled_if_additive(pooled, mask, x.shape, [-2], keepdims=False)
