"""Gathered and weighted rows as JAX's own gather and product, around the kernels for segments."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import formulas, scaling
from jaxpool._core.groups import Reduction, guarded
from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Segments
from jaxpool._kernels.rows.reference import ReferenceSegments, per_row
from jaxpool._kernels.rows.summary import Links, Summary


def _is_row(problem: Links, rows: Array) -> Array:
    return (rows >= 0) & (rows < problem.rows)


def _gathered(problem: Links, x: Array, rows: Array | None) -> Array:
    """Each element's row; any row for padding."""
    if rows is not None:
        at = x.at[rows.clip(0, problem.rows - 1)]
        x = at.get(mode="promise_in_bounds", wrap_negative_indices=False)
    return x.astype(problem.result_dtype)


def _present(problem: Links, grouping: Array, rows: Array | None, like: Array) -> Array:
    present = membership.present(problem.segments(), grouping)
    return per_row(present if rows is None else present & _is_row(problem, rows), like)


def _weighted(values: Array, weights: Array, guards: Array) -> Array:
    return guarded(values, guards) * weights


def _into_rows(problem: Links, values: Array, rows: Array | None) -> Array:
    """The transpose of the gather."""
    if rows is not None:
        by_row = Segments(
            mode=Reduction.SUM, dtype=values.dtype, rows=problem.elements, groups=problem.rows,
            position=problem.position, by_offsets=False,
        )  # fmt: skip
        values = ReferenceSegments().sum(by_row, values, rows)
    return values.astype(problem.dtype)


@dataclasses.dataclass(frozen=True)
class ReferenceLinks:
    segments: ReferenceSegments
    scatters_scalars: bool = False  # which is slow on accelerators, and which XLA cannot split

    description = "a gather and `segment_sum`"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def total(self, problem: Links, x: Array, grouping: Array, *rest: Array) -> Array:
        rows, factors = problem.split(rest)
        values = _gathered(problem, x, rows)
        if factors:
            values = _weighted(values, *factors)
        elif rows is not None:
            values = jnp.where(per_row(_is_row(problem, rows), values), values, 0)
        return self.segments.sum(problem.segments(), values, grouping)

    def spread(self, problem: Links, pooled: Array, grouping: Array, *rest: Array) -> Array:
        rows, factors = problem.split(rest)
        values = self.segments.of_rows(problem.segments(), pooled, grouping)
        if factors:
            return _into_rows(problem, _weighted(values, *factors), rows)
        present = _present(problem, grouping, None, values)
        return _into_rows(problem, jnp.where(present, values, 0), rows)

    def dot(self, problem: Links, x: Array, grouping: Array, *rest: Array) -> Array:
        rows, (pooled, guards) = problem.split(rest)
        others = self.segments.of_rows(problem.segments(), pooled, grouping)
        products = guarded(_gathered(problem, x, rows), guards) * guarded(others, guards)
        shared = tuple(axis for axis in range(1, x.ndim) if guards.shape[axis] == 1)
        dots = products.sum(shared, keepdims=True)
        return jnp.where(_present(problem, grouping, rows, dots), dots, 0)

    def pick(
        self, problem: Links, tangent: Array, winner: Array, grouping: Array, rows: Array
    ) -> Array:
        at = jnp.take(rows, winner.clip(0), mode="clip").clip(0)
        picked = jnp.take_along_axis(tangent, at, 0, mode="clip").astype(problem.result_dtype)
        return jnp.where(winner < 0, 0, picked)

    def route(
        self, problem: Links, cotangent: Array, winner: Array, grouping: Array, rows: Array
    ) -> Array:
        if not self.scatters_scalars:
            routed = self.segments.route(problem.segments(), cotangent, winner, grouping)
            return _into_rows(problem, routed, rows)
        at = jnp.take(rows, winner.clip(0), mode="clip").clip(0, problem.rows - 1)
        features = (lax.broadcasted_iota(jnp.int32, at.shape, axis) for axis in range(1, at.ndim))
        zeros = jnp.zeros(problem.input_shape(at.shape), cotangent.dtype)
        routed = zeros.at[(at, *features)].add(jnp.where(winner < 0, 0, cotangent))
        return routed.astype(problem.dtype)

    def summary(
        self, problem: Summary, x: Array, grouping: Array, *rest: Array
    ) -> tuple[Array, ...]:
        rows, (count,) = problem.split(rest)
        values, wanted = _gathered(problem, x, rows), set(problem.statistics)
        if rows is not None:
            ids = membership.ids(problem.segments(), grouping)
            grouping = jnp.where(_is_row(problem, rows), ids, -1)
            problem = dataclasses.replace(problem, by_offsets=False)
        found: dict[str, Array] = {}
        for mode in (mode for mode in (Reduction.MAX, Reduction.MIN) if mode in wanted):
            arguments = problem.segments(mode), values, grouping
            if problem.with_winners:
                found[mode], found[f"arg{mode}"] = self.segments.extreme_and_winner(*arguments)
            else:
                found[mode] = jnp.where(count > 0, self.segments.best(*arguments), 0)
        if wanted & {"var", "std"}:
            found |= self._moments(problem, values, grouping, count, found)
        elif wanted & {"sum", "mean"}:
            found["sum"] = self.segments.sum(problem.segments(), values, grouping)
            found["mean"] = found["sum"] / scaling.nonzero(count)
        return tuple(found[name] for name in problem.results)

    def _moments(
        self, problem: Summary, x: Array, grouping: Array, count: Array, found: dict[str, Array]
    ) -> dict[str, Array]:
        together = functools.partial(self.segments.together, problem.segments(), grouping)

        def total(values: Array) -> Array:
            return self.segments.sum(problem.segments(), values, grouping)

        def expand(pooled: Array) -> Array:
            return self.segments.of_rows(problem.segments(), pooled, grouping)

        size, unit = scaling.nonzero(count), jnp.ones((), x.dtype)
        if "std" in problem.statistics:
            peak, sums = together((Reduction.MAX, jnp.abs(x)), (Reduction.SUM, x))
            if "max" in found and "min" in found:
                peak = jnp.maximum(found["max"], -found["min"])
            unit = formulas.unit_for_squares(peak)
        scale = 1 / unit  # XLA would merge two divisions into a product that overflows
        scaled = x * expand(scale) if unit.ndim else x
        if unit.ndim and problem.groups == 1:
            # The sum shared the peak's pass. Where it overflows, the next pass corrects a guess.
            fits = jnp.isfinite(sums) | ~jnp.isfinite(peak)
            centre = jnp.where(fits, sums / size, jnp.sign(jnp.nan_to_num(sums)) * peak) * scale
            off = scaled - centre
            error, squares = together((Reduction.SUM, off), (Reduction.SUM, off**2))
            error = jnp.where(fits, 0, error)
        else:
            sums = total(scaled)
            centre, error, sums = sums / size, jnp.zeros((), x.dtype), sums * unit
            squares = total((scaled - expand(centre)) ** 2)
        squares -= error * (error / size)
        freedom = count - problem.ddof
        variance = jnp.where(squares < 0, 0, squares) / jnp.where(freedom > 0, freedom, 1)
        return {
            "sum": sums,
            "mean": (centre + error / size) * unit,
            "var": jnp.where(freedom > 0, variance * unit * unit + problem.eps, 0),
            "std": jnp.where(freedom > 0, formulas.root(variance, unit, problem.eps), 0),
        }
