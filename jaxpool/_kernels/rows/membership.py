"""Which rows are in which segment, from the offsets or ids of a `Segments` problem."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, compat
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import surely_at_most
from jaxpool._kernels.rows.problem import Segments


def _each(function: Callable[[Array], Array], grouping: Array) -> Array:
    for _ in range(grouping.ndim - 1):
        function = jax.vmap(function)
    return function(grouping)


def clamped(offsets: Array, rows: int) -> Array:
    """Offsets that never fall and stay within the rows, whatever they were."""
    # jax2onnx takes running maxima of floats alone.
    carrier = jnp.float32 if compat.exporting_to_onnx() and surely_at_most(rows, 2**24) else None
    clipped = jnp.asarray(offsets.clip(0, rows), carrier)
    return lax.cummax(clipped, offsets.ndim - 1).astype(offsets.dtype)


def present(problem: Segments, grouping: Array) -> Array:
    """Whether each row is in a group, `[..., rows]`."""
    if not problem.by_offsets:
        return (grouping >= 0) & (grouping < problem.groups)
    rows = axiswise.positions(problem.rows, -1, grouping.ndim)
    first = lax.slice_in_dim(grouping, 0, 1, axis=grouping.ndim - 1)
    return (rows >= first) & (rows < grouping.max(-1, keepdims=True))


def ids(problem: Segments, grouping: Array) -> Array:
    """Each row's group, `[..., rows]`, or one out of range. From offsets they never fall."""
    if not problem.by_offsets:
        return grouping

    def of_offsets(offsets: Array) -> Array:
        if surely_at_most(problem.groups, 4):
            passed = offsets[:, None] <= lax.iota(jnp.int32, problem.rows)[None]
            return passed.sum(0, dtype=jnp.int32) - 1
        starts = jax.ops.segment_sum(jnp.ones_like(offsets), offsets, problem.rows, True)
        return starts.cumsum(dtype=jnp.int32) - 1

    return _each(of_offsets, clamped(grouping, problem.rows))


def counts(problem: Segments, grouping: Array) -> Array:
    """Each group's number of rows, `[..., groups]`."""
    if problem.by_offsets:
        return jnp.diff(clamped(grouping, problem.rows))
    if problem.groups == 1:
        return (grouping == 0).sum(-1, keepdims=True, dtype=jnp.int32)
    return _each(lambda i: jax.ops.segment_sum(jnp.ones_like(i), i, problem.groups), grouping)


def end_rows(problem: Segments, grouping: Array) -> Array:
    """Each group's first row, or its last in mode "last"; -1 if it has none. `[..., groups]`."""
    last = problem.mode is Reduction.LAST
    if problem.by_offsets:
        bounds = clamped(grouping, problem.rows)
        begin, end = bounds[..., :-1], bounds[..., 1:]
        return jnp.where(begin < end, end - 1 if last else begin, -1)

    def of_ids(ids: Array) -> Array:
        rows = lax.iota(jnp.int32, problem.rows)
        if problem.groups == 1:
            rows = jnp.where(ids == 0, rows, -1 if last else problem.rows)
            return (jnp.max if last else jnp.min)(rows, keepdims=True)
        return (jax.ops.segment_max if last else jax.ops.segment_min)(rows, ids, problem.groups)

    found = _each(of_ids, grouping)
    return jnp.where((found < 0) | (found >= problem.rows), -1, found)
