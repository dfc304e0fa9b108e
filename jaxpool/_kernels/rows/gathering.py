"""Gathered and weighted rows as JAX's own gather and product, around the plain rows' kernels."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core.groups import Reduction, guarded
from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.rows.reference import ReferenceRows, per_row


def _is_row(problem: Rows, rows: Array) -> Array:
    return (rows >= 0) & (rows < problem.rows)


def _gathered(problem: Rows, x: Array, rows: Array | None) -> Array:
    """Each element's row; any row for padding."""
    if rows is not None:
        at = x.at[rows.clip(0, problem.rows - 1)]
        x = at.get(mode="promise_in_bounds", wrap_negative_indices=False)
    return x.astype(problem.result_dtype)


def _present(problem: Rows, grouping: Array, rows: Array | None, like: Array) -> Array:
    present = membership.present(problem.plain(), grouping)
    return per_row(present if rows is None else present & _is_row(problem, rows), like)


def _weighted(values: Array, weights: Array, guards: Array) -> Array:
    return guarded(values, guards) * weights


def _into_rows(problem: Rows, values: Array, rows: Array | None) -> Array:
    """The transpose of the gather."""
    if rows is not None:
        by_row = Rows(
            mode=Reduction.SUM, dtype=values.dtype, rows=problem.elements, groups=problem.rows,
            elements=problem.elements, position=problem.position, by_offsets=False,
        )  # fmt: skip
        values = ReferenceRows().sum(by_row, values, rows)
    return values.astype(problem.dtype)


@dataclasses.dataclass(frozen=True)
class Gathering:
    plain: ReferenceRows
    scatters_scalars: bool = False  # which is slow on accelerators, and which XLA cannot split

    description = "a gather and `segment_sum`"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def total(self, problem: Rows, x: Array, grouping: Array, *rest: Array) -> Array:
        rows, factors = problem.split(rest)
        values = _gathered(problem, x, rows)
        if factors:
            values = _weighted(values, *factors)
        elif rows is not None:
            values = jnp.where(per_row(_is_row(problem, rows), values), values, 0)
        return self.plain.sum(problem.plain(), values, grouping)

    def spread(self, problem: Rows, pooled: Array, grouping: Array, *rest: Array) -> Array:
        rows, factors = problem.split(rest)
        values = self.plain.of_rows(problem.plain(), pooled, grouping)
        if factors:
            return _into_rows(problem, _weighted(values, *factors), rows)
        present = _present(problem, grouping, None, values)
        return _into_rows(problem, jnp.where(present, values, 0), rows)

    def dot(self, problem: Rows, x: Array, grouping: Array, *rest: Array) -> Array:
        rows, (pooled, guards) = problem.split(rest)
        others = self.plain.of_rows(problem.plain(), pooled, grouping)
        products = guarded(_gathered(problem, x, rows), guards) * guarded(others, guards)
        shared = tuple(axis for axis in range(1, x.ndim) if guards.shape[axis] == 1)
        dots = products.sum(shared, keepdims=True)
        return jnp.where(_present(problem, grouping, rows, dots), dots, 0)

    def pick(
        self, problem: Rows, tangent: Array, winner: Array, grouping: Array, rows: Array
    ) -> Array:
        at = jnp.take(rows, winner.clip(0), mode="clip").clip(0)
        picked = jnp.take_along_axis(tangent, at, 0, mode="clip").astype(problem.result_dtype)
        return jnp.where(winner < 0, 0, picked)

    def route(
        self, problem: Rows, cotangent: Array, winner: Array, grouping: Array, rows: Array
    ) -> Array:
        if not self.scatters_scalars:
            routed = self.plain.route(problem.plain(), cotangent, winner, grouping)
            return _into_rows(problem, routed, rows)
        at = jnp.take(rows, winner.clip(0), mode="clip").clip(0, problem.rows - 1)
        features = (lax.broadcasted_iota(jnp.int32, at.shape, axis) for axis in range(1, at.ndim))
        zeros = jnp.zeros(problem.input_shape(at.shape), cotangent.dtype)
        routed = zeros.at[(at, *features)].add(jnp.where(winner < 0, 0, cotangent))
        return routed.astype(problem.dtype)

    def _halves(self, problem: Rows, grouping: Array, *rest: Array) -> Array:
        """Half of each element's distance from its group's mean; 0 for padding."""
        rows, (x, means) = problem.split(rest)
        halves = (
            _gathered(problem, x, rows) / 2
            - self.plain.of_rows(problem.plain(), means, grouping) / 2
        )
        return jnp.where(_present(problem, grouping, rows, halves), halves, 0)

    def centred_total(self, problem: Rows, tangent: Array, grouping: Array, *rest: Array) -> Array:
        rows, _ = problem.split(rest)
        terms = _gathered(problem, tangent, rows) * self._halves(problem, grouping, *rest)
        present = _present(problem, grouping, rows, terms)
        return self.plain.sum(problem.plain(), jnp.where(present, terms, 0), grouping)

    def centred_spread(self, problem: Rows, pooled: Array, grouping: Array, *rest: Array) -> Array:
        rows, _ = problem.split(rest)
        shares = self.plain.of_rows(problem.plain(), pooled, grouping)
        shares = jnp.where(_present(problem, grouping, rows, shares), shares, 0)
        return _into_rows(problem, shares * self._halves(problem, grouping, *rest), rows)
