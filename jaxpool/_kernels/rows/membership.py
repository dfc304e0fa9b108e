"""Which elements are in which group, from the offsets or ids of a problem."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, jax2onnx, scans
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import surely_at_most
from jaxpool._kernels.common import fences
from jaxpool._kernels.rows.problem import Rows


def _each(function: Callable[[Array], Array], grouping: Array) -> Array:
    for _ in range(grouping.ndim - 1):
        function = jax.vmap(function)
    return function(grouping)


@jax2onnx.exported_as(jax2onnx.running_max)
def _running_max(x: Array, largest: int) -> Array:
    return scans.running_max(x)


def clamped(offsets: Array, elements: int) -> Array:
    """Makes any offsets valid: each is clamped to the elements, and raised to the one before it."""
    return _running_max(fences.unfolded(offsets).clip(0, elements), elements)


def _edges(problem: Rows, offsets: Array) -> tuple[Array, Array]:
    """Where each group begins and ends."""
    bounds = clamped(offsets, problem.elements)
    begins = axiswise.every(bounds, -1, 0, problem.groups)
    ends = axiswise.every(bounds, -1, 1, problem.groups)
    return begins, ends


def present(problem: Rows, grouping: Array) -> Array:
    """Whether each row is in a group, `[..., rows]`."""
    if not problem.by_offsets:
        return (grouping >= 0) & (grouping < problem.groups)
    rows = axiswise.positions(problem.elements, -1, grouping.ndim)
    first = axiswise.every(grouping, -1, 0, 1)
    return (rows >= first) & (rows < grouping.max(-1, keepdims=True))


def ids(problem: Rows, grouping: Array) -> Array:
    """Returns each row's group as `[..., rows]`. Padding gets an id out of range. Ids that are made
    from offsets are sorted.
    """
    if not problem.by_offsets:
        return fences.unfolded(grouping)

    def of_offsets(offsets: Array) -> Array:
        # A row's group is the number of offsets at or before it, less 1. For a few groups each row
        # is compared with every offset. For more, this counts the offsets that fall on each row,
        # and takes the running sum of those counts.
        if surely_at_most(problem.groups, 4):
            passed = offsets[:, None] <= lax.iota(jnp.int32, problem.elements)[None]
            return passed.sum(0, dtype=jnp.int32) - 1
        starts = jax.ops.segment_sum(jnp.ones_like(offsets), offsets, problem.elements, True)
        # Without the barrier in `unfolded`, XLA would repeat this running sum for every feature of
        # every row.
        return fences.unfolded(scans.running_sum(starts) - 1)

    return _each(of_offsets, clamped(grouping, problem.elements))


def counts(problem: Rows, grouping: Array) -> Array:
    """Each group's number of rows, `[..., groups]`."""
    if problem.by_offsets:
        begin, end = _edges(problem, grouping)
        return end - begin
    if problem.groups == 1:
        return (grouping == 0).sum(-1, keepdims=True, dtype=jnp.int32)
    each = ids(problem, grouping)
    return _each(lambda i: jax.ops.segment_sum(jnp.ones_like(i), i, problem.groups), each)


def end_rows(problem: Rows, grouping: Array) -> Array:
    """Each group's first row, or its last in mode "last"; -1 if it has none. `[..., groups]`."""
    last = problem.mode is Reduction.LAST
    if problem.by_offsets:
        begin, end = _edges(problem, grouping)
        return jnp.where(begin < end, end - 1 if last else begin, -1)

    def of_ids(ids: Array) -> Array:
        rows = lax.iota(jnp.int32, problem.elements)
        if problem.groups == 1:
            rows = jnp.where(ids == 0, rows, -1 if last else problem.elements)
            return (jnp.max if last else jnp.min)(rows, keepdims=True)
        return (jax.ops.segment_max if last else jax.ops.segment_min)(rows, ids, problem.groups)

    found = _each(of_ids, grouping)
    return jnp.where((found < 0) | (found >= problem.elements), -1, found)
