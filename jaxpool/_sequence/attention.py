"""Pooling by attention to one query."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks, dtypes
from jaxpool._core.checks import IntArray
from jaxpool._core.modes import softmax
from jaxpool._core.sharding import staged
from jaxpool._sequence import execute as rows
from jaxpool._sequence.execute import Grouping, Rows
from jaxpool._sequence.functions import padded_guide


@staged
def _attend(x: Array, query: Array, guide: Array, *, grouping: Grouping) -> Array:
    dtype = dtypes.of_mean(x.dtype)
    if 0 in x.shape:
        return jnp.zeros((*x.shape[:-2], x.shape[-1]), dtype)
    wide = Rows(grouping, guide, x).zeroed(x.astype(dtypes.working(dtype)))
    heads = wide.reshape(*x.shape[:-1], *query.shape)
    logits = (heads * jnp.broadcast_to(query.astype(wide.dtype), heads.shape)).sum(-1)
    logits /= math.sqrt(query.shape[-1])
    weights = softmax(Rows(grouping, guide, logits), logits)
    weighted = (heads * weights[..., None]).reshape(x.shape)
    return rows.pool(weighted, guide, grouping, "sum", None, 0, False, squeeze=True).astype(dtype)


def attention_pool(
    inputs: ArrayLike,
    query: ArrayLike,
    *,
    lengths: IntArray | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """A weighted mean of each padded sequence: `y = sum_t softmax_t(x[t] . q / sqrt(d)) * x[t]`.

    Both `inputs` and `query` get gradients, and padding reaches neither. An empty sequence gives 0.

    Args:
        inputs: `[..., T, D]`.
        query: `[D]`; or `[heads, D / heads]`, where each head weighs its own share of the features.
        lengths, mask: As for `sequence_pool`.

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
    x, guide, _ = padded_guide(x, -2, lengths, mask, None)
    return _attend(x, jnp.atleast_2d(q), guide, grouping=Grouping(1, by_offsets=mask is None))
