"""Ways to reduce rows by their ids that beat a scatter, or give the same bits on every run."""

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._kernels.problems import Segments
from jaxpool._kernels.reference.segments import scattering
from jaxpool._kernels.window_layout import extreme_over


def dense_if_padded(problem: Segments, operation: str, values: Array, ids: Array) -> Array:
    if problem.groups > 1:
        return scattering(problem, operation, values, ids)
    if operation == "sum":
        return jnp.where(ids[:, None] == 0, values, 0).sum(0, values.dtype, keepdims=True)
    identity = dtypes.identity(values.dtype, operation == "max")
    present = jnp.where(ids[:, None] == 0, values, identity)
    return extreme_over(present, operation == "max", [0])


def without_atomics(problem: Segments, operation: str, values: Array, ids: Array) -> Array:
    """A GPU scatters with atomics, whose order changes a float sum. A scan's order is fixed."""
    if problem.groups == 1 or operation != "sum" or not dtypes.is_inexact(values.dtype):
        return dense_if_padded(problem, operation, values, ids)
    values = jnp.where(ids[:, None] < problem.groups, values, 0)
    if problem.by_offsets or problem.is_sorted:
        ids = lax.cummax(jnp.where(ids < problem.groups, ids, 0))  # padding joins a neighbour
    else:
        order = jnp.argsort(ids, stable=True)
        ids, values = ids[order], values[order]

    def add(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return right[0], jnp.where(left[0] == right[0], left[1] + right[1], right[1])

    _, running = lax.associative_scan(add, (ids[:, None], values))
    groups = jnp.arange(problem.groups, dtype=jnp.int32)
    last = jnp.maximum(jnp.searchsorted(ids, groups, side="right") - 1, 0)
    return jnp.where((ids[last] == groups)[:, None], running[last], 0)
