"""Groups of rows as `Groups`: the one meaning behind the padded, packed and segmented forms."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import axiswise, dtypes, scaling, sharding
from jaxpool._core.groups import Groups, Reduction, only_where
from jaxpool._core.types import Implementation, WithIndices
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Segments
from jaxpool._kernels.rows.summary import Links, Summary
from jaxpool._primitives import steps


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["array"],
    meta_fields=["groups", "by_offsets", "is_sorted"],
)
@dataclasses.dataclass(frozen=True)
class Grouping:
    """Which rows belong together: `groups + 1` offsets, or one id for each row."""

    array: Array
    groups: int
    by_offsets: bool = False
    is_sorted: bool = False

    def problem(
        self,
        rows: int,
        mode: Reduction = Reduction.SUM,
        dtype: DTypeLike = np.int32,
        position: int = -1,
    ) -> Segments:
        return Segments(
            mode=mode, dtype=np.dtype(dtype), rows=rows, groups=self.groups, position=position,
            by_offsets=self.by_offsets, is_sorted=self.is_sorted,
        )  # fmt: skip


class RowGroups(Groups):
    """The groups of the rows of arrays `[..., rows, *features]` of the rank of `like`."""

    def __init__(self, grouping: Grouping, like: Array, implementation: Implementation) -> None:
        self.grouping, self.implementation, self.ndim = grouping, implementation, like.ndim
        self.position = grouping.array.ndim - 1 - like.ndim
        self.rows = like.shape[self.position]

    @property
    def implementation_for_integers(self) -> Implementation:
        return self.implementation if self.implementation == "reference" else None

    def _problem(self, reduction: Reduction, dtype: DTypeLike) -> Segments:
        divides = reduction in (Reduction.MEAN, Reduction.SQRT)
        carrier = dtypes.carrier(dtypes.of_mean(dtype) if divides else dtype)
        return self.grouping.problem(self.rows, reduction, carrier, self.position)

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        problem = self._problem(reduction, x.dtype)
        return steps.pool(
            problem, self.implementation, x.astype(problem.dtype), self.grouping.array
        )

    def max(self, x: Array) -> Array:
        problem = dataclasses.replace(self._problem(Reduction.MAX, x.dtype), zeroes_empty=False)
        return steps.pool(problem, self.implementation, x, self.grouping.array)

    def select(self, reduction: Reduction, x: Array) -> WithIndices:
        problem = self._problem(reduction, x.dtype)
        if reduction in (Reduction.MAX, Reduction.MIN):
            return steps.pool_with_winners(
                problem, self.implementation, x.astype(problem.dtype), self.grouping.array
            )
        values = self.reduce(reduction, x)
        numbers = self._of_integers(
            reduction, axiswise.positions(self.rows, -1, self.grouping.array.ndim) + 1
        )
        return values, jnp.zeros_like(values, jnp.int32) + numbers - 1

    def count(self) -> Array:
        if self.grouping.by_offsets or self.grouping.groups == 1:
            counts = membership.counts(self.grouping.problem(self.rows), self.grouping.array)
            return axiswise.with_trailing_axes(counts, self.ndim)
        return self._of_integers(Reduction.SUM, jnp.ones((), jnp.int32))

    def _of_integers(self, reduction: Reduction, per_row: Array) -> Array:
        """As a step, the scatter that this takes is split like the grouping."""
        marks = self.grouping.array
        per_row = jnp.zeros_like(axiswise.resize(marks, -1, self.rows)) + per_row
        how = self.implementation_for_integers
        pooled = steps.pool(self.grouping.problem(self.rows, reduction), how, per_row, marks)
        return axiswise.with_trailing_axes(pooled, self.ndim)

    def expand(self, pooled: Array) -> Array:
        if self.grouping.groups == 1:
            return pooled
        problem = self._problem(Reduction.SUM, pooled.dtype)
        return steps.spread(problem, self.implementation, pooled, self.grouping.array)

    def zeroed(self, x: Array) -> Array:
        present = membership.present(self.grouping.problem(self.rows), self.grouping.array)
        return only_where(axiswise.with_trailing_axes(present, self.ndim), x, 0)

    def own_softmax(self, logits: Array) -> tuple[Array, Array] | None:
        if self.grouping.groups == 1 or not steps.has_primitives(self.implementation):
            return None
        problem = self._problem(Reduction.SUM, logits.dtype)
        return steps.softmax(problem, self.implementation, logits, self.grouping.array)

    def weighted_sum(self, x: Array, weights: Array) -> Array:
        if self.can_link(x, weights):
            return self.linked_sum(x, None, weights)
        return super().weighted_sum(x, weights)

    def can_link(self, x: Array, weights: Array) -> bool:
        """Whether each weight serves a stretch of features, all of which lie on one device."""
        features = slice(x.ndim + self.position + 1, None)
        if any(sharding.entries(x)[features]):
            return False
        return all(size == 1 for size in weights.shape[features][-1:])

    def linked_sum(self, x: Array, rows: Array | None, weights: Array | None = None) -> Array:
        """The sum of `weights * x[rows]`, which is not stored. It is in the accumulator's dtype."""
        factors = []
        if weights is not None:
            x = x.astype(dtypes.of_mean(x.dtype))
            heads = max(
                [self.position, *(a for a in range(self.position, 0) if weights.shape[a] != 1)]
            )
            shape = [
                x.shape[at] if at <= heads and at != self.position else weights.shape[at]
                for at in range(-x.ndim, 0)
            ]
            weights = jnp.broadcast_to(weights.astype(dtypes.working(x.dtype)), shape)
            factors = [weights, weights]  # as guards, they have no derivative
        return self._link(Step.TOTAL, x, rows, *factors)

    def dot(self, x: Array, pooled: Array) -> Array:
        """Along the last axis, which is kept: each row with its group's row of `pooled`."""
        is_split = any(sharding.entries(x)[x.ndim + self.position + 1 :])
        if is_split:
            return (self.zeroed(x.astype(pooled.dtype)) * self.expand(pooled)).sum(
                -1, keepdims=True
            )
        guards = self.zeroed(jnp.ones_like(axiswise.resize(x, -1, 1), pooled.dtype))
        return self._link(Step.DOT, x, None, pooled, guards)

    def summary(
        self, x: Array, rows: Array | None, count: Array, **wanted: Any
    ) -> dict[str, Array]:
        problem = Summary(**self._links(x, rows), **wanted)
        operands = x.astype(problem.dtype), *self._marks(rows), count.astype(jnp.float32)
        return steps.summarise(problem, self.implementation, *operands)

    def _link(self, step: Step, x: Array, rows: Array | None, *factors: Array) -> Array:
        problem = Links(**self._links(x, rows), is_weighted=bool(factors))
        operands = x.astype(problem.dtype), *self._marks(rows), *factors
        return steps.link(step, problem, self.implementation, *operands)

    def _marks(self, rows: Array | None) -> list[Array]:
        return [self.grouping.array] if rows is None else [self.grouping.array, rows]

    def _links(self, x: Array, rows: Array | None) -> dict[str, Any]:
        grouping = self.grouping
        return {
            "dtype": dtypes.carrier(x.dtype), "rows": x.shape[self.position],
            "position": self.position, "elements": self.rows, "groups": grouping.groups,
            "by_offsets": grouping.by_offsets, "is_sorted": grouping.is_sorted,
            "gathers": rows is not None,
        }  # fmt: skip


def divided(reduction: Reduction, total: Array, groups: Groups) -> Array:
    """A sum as the sum, mean or "sqrt" of `groups`."""
    if reduction is Reduction.SUM:
        return total
    count = scaling.nonzero(groups.count()).astype(total.dtype)
    return total / (count if reduction is Reduction.MEAN else jnp.sqrt(count))
