"""A scatter-add whose running totals stay short, however the rows are shared among the groups.

A scatter keeps one running total for each group, and its error grows with its length: ten million
rows near 300 in one group would average 274. So a large group, such as a graph's hub, gets spare
totals among which its rows are spread, and those are added to it afterwards.

To count every group's rows would take another scatter. Instead one row in every `_PART` rows is
sampled, and its group gets a spare total. So a group has about one spare total for every `_PART` of
its rows.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, dtypes, jax2onnx
from jaxpool._core.sizes import is_symbolic, surely_at_most

SHORT = 1024  # A running total of this many terms is still accurate.
_PART = 256  # A large group gets one spare total for about this many rows.
_BLOCK = 64  # This many spare totals of one group are added at a time, by a plain reduction.
# Knuth's hash multiplier. A hash chooses the sampled rows, so that no regular pattern in the ids
# can bias the choice.
_GOLDEN = 2654435761


# jax2onnx cannot divide a symbolic number of rows, so under it every sum is one scatter.
@jax2onnx.exported_as(lambda _: True)
def _is_short(rows: int) -> bool:
    return surely_at_most(rows, SHORT)


def total(values: Array, ids: Array, groups: int, are_sorted: bool = False) -> Array:
    """`jax.ops.segment_sum` for one example. Ids out of range are padding."""
    if not dtypes.is_inexact(values.dtype) or _is_short(ids.shape[0]):
        return jax.ops.segment_sum(values, ids, groups, are_sorted)
    ids = jnp.where((ids >= 0) & (ids < groups), ids, -1)
    spare, owners = _spares_by_place(ids) if are_sorted else _spares_by_sample(ids, groups)
    totals, spares = _scattered(values, ids, spare, groups, owners.shape[0])
    return _with_spares_added(totals, owners, spares)


def _hashed(numbers: Array) -> Array:
    """24 well-mixed bits for each of some numbers."""
    mixed = numbers.astype(jnp.uint32) * jnp.uint32(_GOLDEN)
    return ((mixed ^ mixed >> 15) * jnp.uint32(_GOLDEN) >> 8).astype(jnp.int32)


def _spares_by_place(ids: Array) -> tuple[Array, Array]:
    """Assigns spare totals for sorted ids. It returns each row's spare total, and each spare
    total's group, both with -1 for none.

    Each stretch of `_PART` rows has one spare total, for the last group in it. Any other group ends
    within the stretch, and so adds few rows to its own total.
    """
    (rows,), room = ids.shape, ids.shape[0] // _PART + 1
    parts = axiswise.pad(ids, -1, 0, room * _PART - rows, -1).reshape(room, _PART)
    owners = parts.max(1, keepdims=True)
    spare = jnp.where((parts == owners) & (owners >= 0), axiswise.positions(room, -2, 2), -1)
    return axiswise.resize(spare.ravel(), -1, rows), owners[:, 0]


def _spares_by_sample(ids: Array, groups: int) -> tuple[Array, Array]:
    """Does what `_spares_by_place` does, for ids in any order. A group gets a spare total for each
    of its rows that is sampled, and those totals lie side by side.
    """
    (rows,), room = ids.shape, ids.shape[0] // _PART + 1
    places = lax.iota(jnp.int32, room)
    sampled = places * _PART + _hashed(places) % _PART
    owners = lax.sort(jnp.take(ids, sampled, mode="fill", fill_value=-1), is_stable=False)
    # One scatter finds both the first and the last spare total of each group, since the max of the
    # negated places gives the first.
    ends = jax.ops.segment_max(jnp.stack([-places, places], -1), owners, groups)
    own = jnp.take(ends, ids.clip(0), 0, mode="clip")
    first, last = -own[:, 0], own[:, 1]
    has_spares = (ids >= 0) & (last >= 0)
    part = lax.rem(_hashed(lax.iota(jnp.int32, rows)), jnp.where(has_spares, last - first + 1, 1))
    return jnp.where(has_spares, first + part, -1), owners


def _scattered(
    values: Array, ids: Array, spare: Array, groups: int, room: int
) -> tuple[Array, Array]:
    """Adds each row to its spare total or else to its group, and returns both sets of totals."""
    # The barriers keep XLA from working out which total a row goes to again for each of its
    # features.
    if not surely_at_most(4 * groups, ids.shape[0]):
        # There are fewer than four rows for each group, so the totals are a large array. A second
        # scatter for the spare totals then costs less than slicing one joint result in two.
        own, spare = lax.optimization_barrier((jnp.where(spare < 0, ids, -1), spare))
        return jax.ops.segment_sum(values, own, groups), jax.ops.segment_sum(values, spare, room)
    slots = lax.optimization_barrier(jnp.where(spare < 0, ids, groups + spare))
    both = jax.ops.segment_sum(values, slots, groups + room)
    return lax.slice_in_dim(both, 0, groups), lax.slice_in_dim(both, groups, None)


def _added(totals: Array, ids: Array, values: Array) -> Array:
    return totals.at[ids].add(values, mode="drop", wrap_negative_indices=False)


def _with_spares_added(totals: Array, owners: Array, spares: Array) -> Array:
    """Adds each spare total to its group. If there are very many, those of one group are first
    summed in blocks, so that this scatter's running totals stay short too.
    """
    # Each round leaves one sum for every `_BLOCK` spare totals. Even 2^31 rows have only 2^23 spare
    # totals, which two rounds bring down to about 2,000.
    for _ in range(2):
        if surely_at_most(owners.shape[0], SHORT):
            break
        count = owners.shape[0] // _BLOCK + 1
        blocks = axiswise.resize(spares, -spares.ndim, count * _BLOCK)
        sums = blocks.reshape(count, _BLOCK, *spares.shape[1:]).sum(1)
        ids = axiswise.pad(owners, -1, 0, count * _BLOCK - owners.shape[0], -1)
        ids = ids.reshape(count, _BLOCK)
        is_of_one_group = (ids[:, 0] == ids[:, -1]) & (ids[:, 0] >= 0)
        left_over = jnp.where(is_of_one_group[:, None], -1, ids).ravel()
        of_blocks = jnp.where(is_of_one_group, ids[:, 0], -1)
        if not is_symbolic(count) and count <= SHORT:
            # This is the last round, so one scatter adds both the blocks' sums and the spare totals
            # that are left over.
            both = jnp.concatenate([blocks, sums])
            return _added(totals, jnp.concatenate([left_over, of_blocks]), both)
        totals, owners, spares = _added(totals, left_over, blocks), of_blocks, sums
    return _added(totals, owners, spares)
