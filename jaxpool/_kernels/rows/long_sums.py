"""A scatter-add whose running totals stay short, however the rows are shared among the groups.

A scatter keeps one running total for each group, and its error grows with its length: ten million
rows near 300 in one group would average 274. So a large group, such as a graph's hub, gets spare
totals among which its rows are spread, and those are added to it afterwards.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.sizes import surely_at_most
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows

_SHORT = 1024  # no group can be large among so few rows
_PART = 256  # the rows for each total of a large group
_LEVELS = 3  # of spare totals, which are enough for 2^31 rows
_GOLDEN = 2654435761  # its multiples keep time with no pattern in the ids


def total(problem: Rows, values: Array, grouping: Array) -> Array:
    """The sums of one example's groups."""
    ids = membership.ids(problem, grouping)
    if not dtypes.is_inexact(values.dtype) or surely_at_most(problem.elements, _SHORT):
        return jax.ops.segment_sum(values, ids, problem.groups, problem.by_offsets)
    return _in_parts(values, ids, membership.counts(problem, grouping), _LEVELS)


def _in_parts(values: Array, ids: Array, counts: Array, levels: int) -> Array:
    (rows,), (groups,) = ids.shape, counts.shape
    # A group of n rows has n // _PART spare totals, which lie after the groups' own.
    spares, room = counts // _PART, rows // _PART + 1
    ends = spares.cumsum(dtype=jnp.int32)
    own_spares, own_end = (jnp.take(array, ids, mode="clip") for array in (spares, ends))
    scattered = (lax.iota(jnp.uint32, rows) * jnp.uint32(_GOLDEN) >> 8).astype(jnp.int32)
    part = lax.rem(scattered, own_spares + 1)
    slots = jnp.where(part == 0, ids, groups + own_end - part)
    # The barrier keeps XLA from working out a row's slot again for each of its features.
    slots = lax.optimization_barrier(jnp.where((ids >= 0) & (ids < groups), slots, -1))
    totals = jax.ops.segment_sum(values, slots, groups + room)
    # Spare totals that nobody uses are 0, and have an owner out of range.
    owners = jax.ops.segment_sum(jnp.ones_like(ends), ends, room).cumsum(dtype=jnp.int32)
    spare_totals = lax.slice_in_dim(totals, groups, None)
    own = axiswise.resize(totals, -values.ndim, groups)
    if levels == 1 or surely_at_most(room, 2 * _PART):
        return own.at[owners].add(spare_totals, mode="drop")
    return own + _in_parts(spare_totals, owners, spares, levels - 1)
