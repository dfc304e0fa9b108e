"""Extremes of groups of rows on a GPU, by a scatter of integers that sort as the floats do.

A GPU has an atomic max for integers, but not for all floats. For those XLA would loop on a compare-
and-swap, which is very slow where many rows share a group.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core import dtypes, ordering
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.portable.reference import ReferenceRows
from jaxpool._kernels.rows.problem import Rows


class GpuRows(ReferenceRows):
    description = "scatters, of integer keys for a max or a min"

    def best(self, problem: Rows, x: Array, grouping: Array) -> Array:
        """Returns each group's max or min. No float has the least key, so a group that ends with
        that key is empty.
        """
        if not dtypes.is_inexact(x.dtype):
            return super().best(problem, x, grouping)
        wide = (x if problem.largest else -x).astype(dtypes.accumulator(x.dtype))
        ids = membership.ids(problem, grouping)
        keys = jax.ops.segment_max(ordering.keys(wide), ids, problem.groups, problem.by_offsets)
        values = ordering.floats(keys, wide.dtype).astype(x.dtype)
        is_empty = keys == jnp.iinfo(keys.dtype).min
        empty = 0 if problem.zeroes_empty else problem.identity
        return jnp.where(is_empty, empty, values if problem.largest else -values)

    def extreme(self, problem: Rows, x: Array, grouping: Array) -> Array:
        return (self.best if dtypes.is_inexact(x.dtype) else super().extreme)(problem, x, grouping)
