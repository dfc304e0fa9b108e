"""Groups of rows as `Groups`: the one meaning behind the padded, packed and segmented forms."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import axiswise, dtypes
from jaxpool._core.groups import Groups, Reduction
from jaxpool._core.types import Implementation, WithIndices
from jaxpool._kernels import membership
from jaxpool._kernels.problems import Segments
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

    def _problem(self, reduction: Reduction, dtype: DTypeLike) -> Segments:
        divides = reduction in (Reduction.MEAN, Reduction.SQRT)
        carrier = dtypes.carrier(dtypes.of_mean(dtype) if divides else dtype)
        return self.grouping.problem(self.rows, reduction, carrier, self.position)

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        problem = self._problem(reduction, x.dtype)
        return steps.pool(
            problem, self.implementation, x.astype(problem.dtype), self.grouping.array
        )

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
        how = self.implementation if self.implementation == "reference" else None
        pooled = steps.pool(self.grouping.problem(self.rows, reduction), how, per_row, marks)
        return axiswise.with_trailing_axes(pooled, self.ndim)

    def expand(self, pooled: Array) -> Array:
        if self.grouping.groups == 1:
            return pooled
        problem = self._problem(Reduction.SUM, pooled.dtype)
        return steps.spread(problem, self.implementation, pooled, self.grouping.array)

    def zeroed(self, x: Array) -> Array:
        present = membership.present(self.grouping.problem(self.rows), self.grouping.array)
        return jnp.where(axiswise.with_trailing_axes(present, self.ndim), x, 0)
