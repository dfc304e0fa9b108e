"""A scatter-add whose running totals stay short, however the rows are shared among the groups.

A scatter keeps one running total for each group, and its error grows with its length: ten million
rows near 300 in one group would average 274. So a large group, such as a graph's hub, gets spare
totals among which its rows are spread, and those are added to it afterwards.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, dtypes, jax2onnx
from jaxpool._core.sizes import surely_at_most
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows

_SHORT = 1024  # no group can be large among so few rows
_PART = 256  # the rows for each total of a large group
_LEVELS = 2  # of further spare totals, which are enough for 2^31 rows
_GOLDEN = 2654435761  # its multiples keep time with no pattern in the ids


@jax2onnx.exported_as(lambda _: True)  # which cannot divide a symbolic number of rows
def _is_short(rows: int) -> bool:
    return surely_at_most(rows, _SHORT)


def total(problem: Rows, values: Array, grouping: Array) -> Array:
    """The sums of one example's groups."""
    ids = membership.ids(problem, grouping)
    if not dtypes.is_inexact(values.dtype) or _is_short(problem.elements):
        return jax.ops.segment_sum(values, ids, problem.groups, problem.by_offsets)
    ids = jnp.where((ids >= 0) & (ids < problem.groups), ids, -1)
    if problem.by_offsets:
        spare, owners = _by_place(ids)
    else:
        spare, owners = _by_count(ids, membership.counts(problem, grouping))
    totals, spares = _scattered(values, ids, spare, problem.groups, owners.shape[0])
    for _ in range(_LEVELS):
        if surely_at_most(owners.shape[0], 4 * _PART):
            break
        # Each group's spare totals lie side by side, however its rows did.
        ids, (spare, owners) = owners, _by_place(owners)
        totals = _added(totals, jnp.where(spare < 0, ids, -1), spares)
        spares = jax.ops.segment_sum(spares, spare, owners.shape[0])
    return _added(totals, owners, spares)


def _by_place(ids: Array) -> tuple[Array, Array]:
    """For ids in order: each row's spare total or -1, and each spare total's group or -1.

    Every `_PART` rows have one, for the last group among them. Any other group ends there.
    """
    (rows,), room = ids.shape, ids.shape[0] // _PART + 1
    parts = axiswise.pad(ids, -1, 0, room * _PART - rows, -1).reshape(room, _PART)
    owners = parts.max(1, keepdims=True)
    spare = jnp.where((parts == owners) & (owners >= 0), axiswise.positions(room, -2, 2), -1)
    return axiswise.resize(spare.ravel(), -1, rows), owners[:, 0]


def _by_count(ids: Array, counts: Array) -> tuple[Array, Array]:
    """The same for ids in any order. A group of n rows has `n // _PART` spare totals."""
    (rows,), spares = ids.shape, counts // _PART
    ends = spares.cumsum(dtype=jnp.int32)
    own_spares, own_end = (jnp.take(array, ids.clip(0), mode="clip") for array in (spares, ends))
    scattered = (lax.iota(jnp.uint32, rows) * jnp.uint32(_GOLDEN) >> 8).astype(jnp.int32)
    part = lax.rem(scattered, own_spares + 1)
    spare = jnp.where((part == 0) | (ids < 0), -1, own_end - part)
    return spare, jax.ops.segment_max(ids, spare, rows // _PART + 1).clip(-1)


def _added(totals: Array, ids: Array, values: Array) -> Array:
    return totals.at[ids].add(values, mode="drop", wrap_negative_indices=False)


def _scattered(
    values: Array, ids: Array, spare: Array, groups: int, room: int
) -> tuple[Array, Array]:
    """The groups' own totals, and the spare ones."""
    # The barriers keep XLA from working out a row's slot again for each of its features.
    if not surely_at_most(4 * groups, ids.shape[0]):  # where cutting them apart would cost more
        own, spare = lax.optimization_barrier((jnp.where(spare < 0, ids, -1), spare))
        return jax.ops.segment_sum(values, own, groups), jax.ops.segment_sum(values, spare, room)
    slots = lax.optimization_barrier(jnp.where(spare < 0, ids, groups + spare))
    both = jax.ops.segment_sum(values, slots, groups + room)
    return lax.slice_in_dim(both, 0, groups), lax.slice_in_dim(both, groups, None)
