"""Where a GPU departs from the other platforms' kernels for segments."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import surely_less
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.lone import LoneSegment, present_rows
from jaxpool._kernels.rows.problem import Segments
from jaxpool._kernels.rows.reference import ReferenceSegments, per_row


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
        """In the cheaper of two ways to leave 0 in the empty groups."""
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


class GpuLoneSegment(LoneSegment):
    def together(
        self, problem: Segments, grouping: Array, *parts: tuple[Reduction, Array]
    ) -> list[Array]:
        """As one reduction, since XLA does not always fuse two of them."""
        present = present_rows(problem, grouping, parts[0][1])
        fills = [np.array(-np.inf if mode is Reduction.MAX else 0, x.dtype) for mode, x in parts]
        steps = [lax.max if mode is Reduction.MAX else lax.add for mode, _ in parts]

        def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
            return [step(a, b) for step, a, b in zip(steps, left, right, strict=True)]

        arrays = [jnp.where(present, x, fill) for (_, x), fill in zip(parts, fills, strict=True)]
        return [result[None] for result in lax.reduce(arrays, fills, combine, [0])]
