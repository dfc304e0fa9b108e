"""Pooling by attention to one query."""

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, dtypes, formulas, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.types import Implementation, IntArray, Values
from jaxpool._sequence import padded
from jaxpool._sequence.row_groups import Grouping, RowGroups


@compiled
def _attend(
    x: Array, query: Array, lengths: Array | None, mask: Array | None, *, how: Implementation
) -> Array:
    dtype = dtypes.of_mean(x.dtype)
    shape = (*x.shape[:-2], x.shape[-1])

    def attend(x: Array, query: Array, grouping: Grouping) -> Array:
        if 0 in x.shape:
            return jnp.zeros(shape, dtype)
        heads = x.astype(dtypes.working(dtype)).reshape(*x.shape[:-1], *query.shape)
        groups = RowGroups(grouping, heads, how)
        heads = groups.zeroed(heads)
        logits = (heads * lax.broadcast_to_rank(query.astype(heads.dtype), heads.ndim)).sum(
            -1, keepdims=True
        )
        weights = formulas.softmax(
            groups, logits / jnp.sqrt(jnp.asarray(query.shape[-1], heads.dtype))
        )
        return groups.sum(heads * weights).reshape(shape).astype(dtype)

    x, grouping, _ = padded.as_rows(x, x.ndim - 2, lengths, mask, None)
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
    _, sizes, present = padded.check(x, -2, lengths, mask)
    return _attend(x, q, sizes, present, how=checks.implementation(implementation))
