"""Groups of rows by `jax.ops.segment_sum` and its kin; gradients as a look-up by each row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core import dtypes
from jaxpool._kernels import segment_layout as layout
from jaxpool._kernels.problems import Segments

# `(problem, operation, values [rows, features], ids) -> [groups, features]`
Reducer = Callable[[Segments, str, Array, Array], Array]


def scattering(problem: Segments, operation: str, values: Array, ids: Array) -> Array:
    return getattr(jax.ops, f"segment_{operation}")(values, ids, problem.groups)


def _rows_of(pooled: Array, ids: Array) -> Array:
    """Each row's group's value; anything for padding."""
    return pooled if len(pooled) == 1 else jnp.take(pooled, ids, 0, mode="clip")


def _divided(problem: Segments, values: Array, guide: Array) -> Array:
    if problem.mode not in ("mean", "sqrt"):
        return values
    count = jnp.maximum(layout.counts(problem, guide), 1).astype(values.dtype)[:, None]
    return values / (count if problem.mode == "mean" else jnp.sqrt(count))


def _row_numbers(problem: Segments) -> Array:
    return jnp.arange(problem.rows, dtype=jnp.int32)[:, None]


class SegmentKernels:
    """The kernels, on top of one way to reduce rows by their ids."""

    def __init__(self, reduce: Reducer) -> None:
        self.reduce = reduce
        for step in ("total", "spread", "extreme", "extreme_and_winner", "pick", "route"):
            setattr(self, step, layout.over_batch(getattr(self, f"_{step}")))

    def _total(self, problem: Segments, x: Array, guide: Array) -> Array:
        if problem.mode in ("first", "last"):
            rows = layout.end_rows(problem, guide)
            taken = jnp.take(x, rows, 0, mode="clip")
            return jnp.where(rows[:, None] < 0, jnp.zeros_like(taken), taken)
        wide = x.astype(dtypes.accumulator(x.dtype))
        total = self.reduce(problem, "sum", wide, layout.ids(problem, guide))
        return _divided(problem, total, guide).astype(problem.result_dtype)

    def _spread(self, problem: Segments, cotangent: Array, guide: Array) -> Array:
        if problem.mode in ("first", "last"):
            return self._route(problem, cotangent, layout.end_rows(problem, guide)[:, None], guide)
        ids = layout.ids(problem, guide)
        shares = _divided(problem, cotangent.astype(dtypes.accumulator(problem.dtype)), guide)
        shares = _rows_of(shares.astype(problem.dtype), ids)
        return jnp.where(ids[:, None] < problem.groups, shares, 0)

    def _extreme(self, problem: Segments, x: Array, guide: Array) -> Array:
        best = self.reduce(problem, problem.mode, x, layout.ids(problem, guide))
        return jnp.where(layout.counts(problem, guide)[:, None] > 0, best, 0)

    def _extreme_and_winner(self, problem: Segments, x: Array, guide: Array) -> tuple[Array, Array]:
        ids, best = layout.ids(problem, guide), self._extreme(problem, x, guide)
        ties = (x == _rows_of(best, ids)) | (x != x)
        first = self.reduce(
            problem, "min", jnp.where(ties, _row_numbers(problem), problem.rows), ids
        )
        return best, jnp.where(first < problem.rows, first, -1)

    def _pick(self, problem: Segments, tangent: Array, winner: Array, guide: Array) -> Array:
        return jnp.where(winner < 0, 0, jnp.take_along_axis(tangent, winner, 0, mode="clip"))

    def _route(self, problem: Segments, cotangent: Array, winner: Array, guide: Array) -> Array:
        ids = layout.ids(problem, guide)
        return jnp.where(
            _rows_of(winner, ids) == _row_numbers(problem), _rows_of(cotangent, ids), 0
        )
