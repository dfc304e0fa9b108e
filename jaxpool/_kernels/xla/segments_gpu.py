"""Segments' extremes on a GPU, with the cheaper of two ways to leave 0 in the empty ones."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._core.sizes import surely_less
from jaxpool._kernels import membership
from jaxpool._kernels.problems import Segments
from jaxpool._kernels.reference.segments import ReferenceSegments, per_row


def _flipped(bits: Array) -> Array:
    """Between a float's bits and an integer that is ordered as the float is."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _by_keys(problem: Segments, x: Array, ids: Array) -> Array:
    """Among integers there is a value below that of -inf, which marks the empty groups."""
    wide = (x if problem.largest else -x).astype(dtypes.accumulator(x.dtype))
    limits = jnp.iinfo(f"int{8 * wide.dtype.itemsize}")
    keys = jnp.where(x != x, limits.max, _flipped(lax.bitcast_convert_type(wide, limits.dtype)))
    best = jax.ops.segment_max(keys, ids, problem.groups)
    values = lax.bitcast_convert_type(_flipped(best), wide.dtype).astype(x.dtype)
    return jnp.where(best == limits.min, 0, values if problem.largest else -values)


class GpuSegments(ReferenceSegments):
    def extreme(self, problem: Segments, x: Array, grouping: Array) -> Array:
        if not problem.zeroes_empty:
            return self.best(problem, x, grouping)
        # Counting scatters a number for each row, and the keys take a pass over the result.
        results = problem.groups * math.prod(x.shape[1:])
        counts_cost_more = not problem.by_offsets and surely_less(2 * results, problem.rows)
        if counts_cost_more and dtypes.is_inexact(x.dtype):
            return _by_keys(problem, x, grouping)
        start = jnp.where(membership.counts(problem, grouping) > 0, problem.identity, 0)
        start = jnp.broadcast_to(per_row(start, x), problem.pooled_shape(x.shape))
        at = start.at[membership.ids(problem, grouping)]
        return (at.max if problem.largest else at.min)(
            x, mode="drop", indices_are_sorted=problem.by_offsets, wrap_negative_indices=False
        )
