"""Groups whose elements are rows of a table. Sums and summaries never store those rows."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core import axiswise, dtypes, sharding
from jaxpool._core.groups import Groups, Reduction
from jaxpool._core.types import Implementation, WithIndices
from jaxpool._kernels.rows.groups import Grouping, RowGroups, divided
from jaxpool._sequence.masked import MaskedGroups


def taken(x: Array, rows: Array, position: int) -> Array:
    """`x[rows]` along one axis, with any row for padding. Its gradient adds in at least float32."""

    def take(x: Array, rows: Array) -> Array:
        at = axiswise.with_trailing_axes(rows.clip(0), x.ndim)
        return jnp.take_along_axis(x, at, position, mode="clip")

    def take_wide(x: Array, rows: Array) -> Array:
        return take(x.astype(dtypes.accumulator(x.dtype)), rows).astype(x.dtype)

    # Only the derivative is widened, since that would copy the whole table.
    narrow = jax.custom_jvp(take)
    narrow.defjvps(lambda change, _, x, rows: take_wide(change, rows), None)
    is_narrow = dtypes.is_inexact(x.dtype) and x.dtype.itemsize < 4
    return sharding.automatically(
        narrow if is_narrow else take, x, rows, result=sharding.entries(x)
    )


class GatheredGroups(Groups):
    """Element i is row `rows[i]`. `present` leaves out the padding, and all that is masked."""

    def __init__(
        self, groups: RowGroups, rows: Array, present: Groups, mask: Array | None = None
    ) -> None:
        self.groups, self.rows, self.present = groups, rows, present
        self.mask = mask  # what `rows` cannot say, as it differs between features

    def elements(self) -> Groups:
        return self.present

    def values(self, x: Array) -> Array:
        return taken(x, self.rows, self.groups.position)

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        if reduction not in (Reduction.SUM, Reduction.MEAN, Reduction.SQRT):
            return self.present.reduce(reduction, self.values(x))
        if reduction is not Reduction.SUM:
            x = x.astype(dtypes.of_mean(x.dtype))
        if self.mask is None:
            return divided(reduction, self.groups.linked_sum(x, self.rows), self)
        if not dtypes.is_inexact(x.dtype):
            return self.present.sum(self.values(x))
        weights = self.present.zeroed(self.mask.astype(jnp.finfo(dtypes.working(x.dtype)).dtype))
        return divided(reduction, self.weighted_sum(x, weights), self)

    def select(self, reduction: Reduction, x: Array) -> WithIndices:
        return self.present.select(reduction, self.values(x))

    def weighted_sum(self, x: Array, weights: Array) -> Array:
        if self.groups.can_link(x, weights):
            return self.groups.linked_sum(x, self.rows, weights)
        return self.present.weighted_sum(self.values(x), weights)

    def count(self) -> Array:
        if self.mask is not None:
            return self.present.count()
        is_row = axiswise.with_trailing_axes(self.rows >= 0, self.groups.ndim)
        return self.groups.sum(is_row.astype(dtypes.canonical(float)))

    def zeroed(self, x: Array) -> Array:
        return self.present.zeroed(x)

    def expand(self, pooled: Array) -> Array:
        return self.present.expand(pooled)


def _only(groups: RowGroups, present: Array) -> RowGroups | MaskedGroups:
    """Where `present` is one for each element, ids can say the same."""
    marks = groups.grouping.array
    if groups.grouping.by_offsets or not is_per_element(present, marks.ndim):
        return MaskedGroups(groups, present)
    ids = jnp.where(present.reshape(marks.shape), marks, -1)
    grouping = dataclasses.replace(groups.grouping, array=ids)
    return RowGroups(grouping, present, groups.implementation)


def is_per_element(array: Array, rank: int) -> bool:
    return all(size == 1 for size in array.shape[rank:])


def arrange(
    x: Array, grouping: Grouping, rows: Array | None, mask: Array | None, how: Implementation
) -> RowGroups | MaskedGroups | GatheredGroups:
    """The groups of `x`. Any `rows` have the grouping's rank, and any `mask` that of `x`."""
    if rows is None:
        groups = RowGroups(grouping, x, how)
        return groups if mask is None else _only(groups, mask)
    is_row = (rows >= 0) & (rows < x.shape[rows.ndim - 1])
    if mask is not None and is_per_element(mask, rows.ndim):
        is_row, mask = is_row & mask.reshape(rows.shape), None
    present = axiswise.with_trailing_axes(is_row, x.ndim)
    groups = RowGroups(grouping, present, how)
    elements = _only(groups, present if mask is None else present & mask)
    return GatheredGroups(groups, jnp.where(is_row, rows, -1), elements, mask)
