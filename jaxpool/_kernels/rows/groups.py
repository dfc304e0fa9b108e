"""Groups of rows as `Groups`. Packed sequences, segments and look-ups all become this one form."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import axiswise, dtypes, scaling, sharding
from jaxpool._core.groups import Groups, Reduction, only_where
from jaxpool._core.products import Scaled
from jaxpool._core.settings import DEFAULTS, Settings
from jaxpool._core.types import WithIndices
from jaxpool._kernels.common.problem import Run, Step
from jaxpool._kernels.common.shortcuts import Shortcut, Wanted, taken
from jaxpool._kernels.rows import look_ups, membership
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.rows.statistics.products import RowProducts
from jaxpool._kernels.rows.statistics.summary import RESULTS, STATISTICS, RowSummary

SUMS = (Reduction.SUM, Reduction.MEAN, Reduction.SQRT)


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
        **more: Any,
    ) -> Rows:
        return Rows(
            mode=mode,
            dtype=np.dtype(dtype),
            rows=rows,
            elements=rows,
            groups=self.groups,
            position=position,
            by_offsets=self.by_offsets,
            is_sorted=self.is_sorted,
            **more,
        )


def is_per_element(array: Array, rank: int) -> bool:
    """Whether `array` has one entry for each element, which all of that element's features share.

    `rank` is the number of axes before the features.
    """
    return all(size == 1 for size in array.shape[rank:])


def divided(reduction: Reduction, total: Array, groups: Groups) -> Array:
    """Turns the groups' sums into the result of `reduction`: as they are, over the count, or over
    its square root.
    """
    if reduction is Reduction.SUM:
        return total
    count = scaling.nonzero(groups.count()).astype(total.dtype)
    return total / (count if reduction is Reduction.MEAN else jnp.sqrt(count))


@dataclasses.dataclass(frozen=True, eq=False)
class RowGroups(Groups):
    """The groups of arrays `[..., rows, *features]`. If the rows are looked up in a table, the sums
    and summaries read them there, without storing a gathered copy.

    Attributes:
        size: The number of elements.
        rows: If there is a table, each element's row in it, or a negative number if it is absent.
        mask: Any mask that did not become padding in the ids or the rows, at the values' rank.
    """

    run: Run
    grouping: Grouping
    ndim: int
    size: int
    rows: Array | None = None
    mask: Array | None = None

    @staticmethod
    def of(
        run: Run, x: Array, grouping: Grouping, rows: Array | None = None, mask: Array | None = None
    ) -> "RowGroups":
        """Builds the groups. A mask of whole elements is folded into the rows or the ids, as -1.

        Any `rows` have the grouping's rank, and any `mask` that of `x`.
        """
        marks, length = grouping.array, x.shape[grouping.array.ndim - 1]
        if mask is not None and is_per_element(mask, marks.ndim):
            if rows is not None:
                rows, mask = jnp.where(mask.reshape(rows.shape), rows, -1), None
            elif not grouping.by_offsets:
                ids, mask = jnp.where(mask.reshape(marks.shape), marks, -1), None
                grouping = dataclasses.replace(grouping, array=ids)
        return RowGroups(
            run, grouping, x.ndim, length if rows is None else rows.shape[-1], rows, mask
        )

    @property
    def position(self) -> int:
        return self.grouping.array.ndim - 1 - self.ndim

    @property
    def unmasked(self) -> "RowGroups":
        return dataclasses.replace(self, rows=None, mask=None)

    def elements(self) -> "RowGroups":
        if self.rows is None:
            return self
        present = axiswise.with_trailing_axes(self.rows >= 0, self.ndim)
        mask = present if self.mask is None else present & self.mask
        return RowGroups.of(self.run, present, self.grouping, None, mask)

    def values(self, x: Array) -> Array:
        return x if self.rows is None else look_ups.looked_up(self.run, x, self.rows, self.position)

    def _problem(self, reduction: Reduction, dtype: DTypeLike, **more: Any) -> Rows:
        kernel_dtype = dtypes.for_kernels(dtype)
        return self.grouping.problem(self.size, reduction, kernel_dtype, self.position, **more)

    def _pool(self, reduction: Reduction, x: Array, **more: Any) -> Array:
        """Reduces all the elements of each group, without applying the mask."""
        problem = self._problem(reduction, x.dtype, **more)
        return problem.pool(self.run, x.astype(problem.dtype), self.grouping.array)

    def reduce(self, reduction: Reduction, x: Array) -> Array:
        if reduction in (Reduction.MEAN, Reduction.SQRT):
            x = x.astype(dtypes.of_mean(x.dtype))
        if self.rows is None and self.mask is None:
            return self._pool(reduction, x)
        if reduction not in SUMS:
            if (by_ids := self._without_offsets()) is not self:
                return by_ids.reduce(reduction, x)
            if self.rows is None:
                return self.select(reduction, x)[0]
            return self.elements().reduce(reduction, self.values(x))
        if self.mask is None:
            total = self._linked(Step.TOTAL, x)
        elif dtypes.is_inexact(x.dtype):
            weights = self.mask.astype(jnp.finfo(dtypes.working(x.dtype)).dtype)
            total = self.weighted_sum(x, self.zeroed(weights))
        else:
            total = self._pool(Reduction.SUM, self.zeroed(self.values(x)))
        return divided(reduction, total, self)

    def _without_offsets(self) -> "RowGroups":
        """Turns offsets and a mask of whole rows into ids, with -1 for the masked rows. That spares
        a masked copy of the values. Any other groups are returned as they are.
        """
        marks = self.grouping.array
        is_masked = self.mask is not None and is_per_element(self.mask, marks.ndim)
        if not (is_masked and self.grouping.by_offsets and self.rows is None):
            return self
        groups = self.grouping.groups
        numbers = jnp.zeros_like(axiswise.resize(marks, -1, groups))
        numbers += axiswise.positions(groups, -1, marks.ndim) + 1
        problem = self.grouping.problem(self.size, is_incidental=True)
        ids = self.run(Step.SPREAD, problem, numbers, marks)[0] - 1
        return RowGroups.of(
            self.run, cast(Array, self.mask), Grouping(ids, groups), None, self.mask
        )

    def _extreme(self, reduction: Reduction, x: Array) -> Array:
        """Takes a max or a min that leaves the identity, such as -inf, in an empty group. The
        kernel then has no need to count each group's rows.
        """
        if self.rows is not None:
            return self.elements()._extreme(reduction, self.values(x))
        if (by_ids := self._without_offsets()) is not self:
            return by_ids._extreme(reduction, x)
        if self.mask is not None:
            x = jnp.where(self.mask, x, dtypes.identity(x.dtype, reduction is Reduction.MAX))
        return self._pool(reduction, x, zeroes_empty=False)

    def max(self, x: Array) -> Array:
        return self._extreme(Reduction.MAX, x)

    def min(self, x: Array) -> Array:
        return self._extreme(Reduction.MIN, x)

    def select(self, reduction: Reduction, x: Array) -> WithIndices:
        if self.rows is not None:
            return self.elements().select(reduction, self.values(x))
        if (by_ids := self._without_offsets()) is not self:
            return by_ids.select(reduction, x)
        problem, marks = self._problem(reduction, x.dtype), self.grouping.array
        x, is_extreme = x.astype(problem.dtype), problem.first_step is Step.EXTREME
        if self.mask is None and is_extreme:
            values, winner = self.run(Step.EXTREME_AND_WINNER, problem, x, marks)
            return values, winner
        zeros = jnp.zeros_like(axiswise.resize(x, self.position, problem.groups), jnp.int32)
        end = zeros + self._end(reduction is Reduction.LAST)
        if self.mask is None:
            return self._pool(reduction, x), end
        (at_end,) = self.run(Step.PICK, self._problem(Reduction.MAX, x.dtype), x, end, marks)
        if not is_extreme:
            return at_end, end
        # Masked elements are replaced by the identity, such as -inf. So one can win only if every
        # element of its group equals the identity. The group's first present element, `end`, should
        # then win instead.
        best, found = self.unmasked.select(reduction, jnp.where(self.mask, x, problem.identity))
        is_tie = best == problem.identity
        return jnp.where(is_tie, at_end, best), jnp.where(is_tie, end, found)

    def product(self, factors: Scaled) -> Scaled:
        mantissa, exponent = factors
        if self.mask is not None:
            mantissa = jnp.where(self.mask, mantissa, 1)
            exponent = jnp.where(self.mask, exponent, 0)
        problem = RowProducts(**self._links(mantissa))
        return Scaled(*self.run(Step.SUMMARY, problem, mantissa, self.grouping.array, exponent))

    def _of_integers(self, reduction: Reduction, numbers: Array) -> Array:
        """Reduces an integer for each element. Adding zeros like the grouping gives `numbers` the
        grouping's batch axes, and its split across devices.
        """
        zeros = jnp.zeros_like(axiswise.resize(self.grouping.array, -1, self.size))
        numbers += axiswise.with_trailing_axes(zeros, self.ndim)
        return self._pool(reduction, numbers, is_incidental=True)

    def _end(self, last: bool) -> Array:
        """Returns the number of each group's first or last present element, or -1 if it has
        none.
        """
        at = axiswise.positions(self.size, self.position, self.ndim)
        if self.mask is None:
            return self._of_integers(Reduction.LAST if last else Reduction.FIRST, at + 1) - 1
        rank = jnp.where(self.mask, at + 1 if last else self.size - at, 0)
        best = self._of_integers(Reduction.MAX, rank)
        return jnp.where(best == 0, -1, best - 1 if last else self.size - best)

    def count(self) -> Array:
        if self.rows is not None or self.mask is not None:
            ones = self.zeroed(jnp.ones((1,) * self.ndim, dtypes.for_counting(self.size)))
            return self._pool(Reduction.SUM, ones, is_incidental=True)
        if self.grouping.by_offsets or self.grouping.groups == 1:
            counts = membership.counts(self.grouping.problem(self.size), self.grouping.array)
            return axiswise.with_trailing_axes(counts, self.ndim)
        return self._of_integers(Reduction.SUM, jnp.ones((), jnp.int32))

    def expand(self, pooled: Array) -> Array:
        if self.grouping.groups == 1:
            return pooled
        problem = self._problem(Reduction.SUM, pooled.dtype, is_incidental=True)
        return self.run(Step.SPREAD, problem, pooled, self.grouping.array)[0]

    def read_by(self, chosen: Array, x: Array) -> Array:
        readers = self.expand(chosen.astype(jnp.float32))
        if self.rows is not None:
            table = look_ups.sums_by_row(
                x.shape[self.position], self.rows, readers.dtype, self.position
            )
            readers = table.pool(self.run, self.zeroed(readers), self.rows)
        return readers > 0

    def zeroed(self, x: Array) -> Array:
        present = membership.present(self.grouping.problem(self.size), self.grouping.array)
        present = present if self.rows is None else present & (self.rows >= 0)
        present = axiswise.with_trailing_axes(present, self.ndim)
        present = present if self.mask is None else present & self.mask
        return only_where(present, x, jnp.zeros((), x.dtype))

    def own_softmax(self, logits: Array) -> Sequence[Array] | None:
        found = taken(SHORTCUTS, self, Wanted(["softmax"], logits, None, DEFAULTS))
        return [found["softmax"], found["mass"]] if found else None

    def shortcuts(
        self,
        names: Sequence[str],
        x: Array,
        weights: Array | None,
        settings: Settings,
        indices: bool,
    ) -> dict[str, Array]:
        return taken(SHORTCUTS, self, Wanted(names, x, weights, settings, indices))

    def _suits_softmax(self, wanted: Wanted) -> bool:
        return "softmax" in wanted.names and self.grouping.groups != 1 and self.mask is None

    def _softmax(self, wanted: Wanted) -> dict[str, Array]:
        problem = self._problem(Reduction.SUM, wanted.x.dtype)
        shares, mass = self.run(Step.SOFTMAX, problem, wanted.x, self.grouping.array)
        return {"softmax": shares, "mass": mass}

    def _weights_for(self, wanted: Wanted) -> Array | None:
        """Returns the weights for a summary, or None. A mask that could not become padding in the
        ids or the rows is passed as weights of 0 and 1.
        """
        if wanted.weights is None and self.mask is None:
            return None
        return self.zeroed(jnp.ones((), jnp.float32) if wanted.weights is None else wanted.weights)

    def _suits_summary(self, wanted: Wanted) -> bool:
        x, names = wanted.x, set(wanted.names) & set(STATISTICS)
        if not (dtypes.is_inexact(x.dtype) and dtypes.working(x.dtype) == np.float32):
            return False
        has_variance = bool(names & {"var", "std"})
        if wanted.weights is not None or self.mask is not None:
            return has_variance and self._kernels_take(x, cast(Array, self._weights_for(wanted)))
        gathers_extreme = self.rows is not None and bool(names & {"max", "min"})
        return len(names) > 1 or has_variance or gathers_extreme

    def _summary(self, wanted: Wanted) -> dict[str, Array]:
        x, names, weights = wanted.x, set(wanted.names) & set(STATISTICS), self._weights_for(wanted)
        factors, count = [], self.count().astype(jnp.float32)
        if weights is not None:
            names &= {"mean", "var", "std"}
            factors = [scaling.flushed(self._by_heads(x, weights))]
            count = self.unmasked.sum(factors[0])
        names |= {f"arg{name}" for name in names if wanted.indices}
        problem = RowSummary(
            **self._links(x),
            is_weighted=weights is not None,
            wanted=tuple(name for name in RESULTS if name in names),
            ddof=wanted.settings.ddof,
            eps=wanted.settings.eps,
        )
        operands = x.astype(problem.dtype), *self._marks, *factors, count
        return dict(zip(problem.wanted, self.run(Step.SUMMARY, problem, *operands), strict=True))

    def _splits_features(self, x: Array) -> bool:
        return any(sharding.entries(x)[x.ndim + self.position + 1 :])

    def _kernels_take(self, x: Array, weights: Array) -> bool:
        """Whether the kernels can apply `weights` themselves. Each weight must be shared along the
        last feature axis, and the features must not be split across devices.
        """
        differ_along_last = self.position < -1 and weights.shape[-1] != 1
        return not (self._splits_features(x) or differ_along_last)

    def _by_heads(self, x: Array, weights: Array) -> Array:
        """Broadcasts the weights to the kernels' layout, with one for each element and head. They
        get the sizes of `x` up to the last axis along which they differ.
        """
        heads = max([self.position, *(a for a in range(self.position, 0) if weights.shape[a] != 1)])
        shape = [
            x.shape[at] if at <= heads and at != self.position else weights.shape[at]
            for at in range(-x.ndim, 0)
        ]
        return jnp.broadcast_to(weights.astype(dtypes.working(x.dtype)), shape)

    def weighted_sum(self, x: Array, weights: Array) -> Array:
        if not self._kernels_take(x, weights):
            return Groups.weighted_sum(self.unmasked, self.values(x), weights)
        x = x.astype(dtypes.of_mean(x.dtype))
        along = {at: weights.shape[at] for at in range(self.position + 1, 0) if x.shape[at] == 1}
        x = jnp.broadcast_to(x, [along.get(at, x.shape[at]) for at in range(-x.ndim, 0)])
        weights = self._by_heads(x, weights)
        # The weights are passed a second time as the guards, which are not differentiated.
        return self._linked(Step.TOTAL, x, weights, weights)

    def dot(self, x: Array, pooled: Array) -> Array:
        """The dot product of each row with its group's row of `pooled`, along the last axis.

        That axis is kept, at size 1.
        """
        if self._splits_features(x):
            products = self.zeroed(x.astype(pooled.dtype)) * self.expand(pooled)
            return products.sum(-1, keepdims=True)
        guards = self.zeroed(jnp.ones_like(axiswise.resize(x, -1, 1), pooled.dtype))
        return self._linked(Step.DOT, x, pooled, guards)

    def _linked(self, step: Step, x: Array, *factors: Array) -> Array:
        problem = Rows(**self._links(x), is_weighted=bool(factors))
        return self.run(step, problem, x.astype(problem.dtype), *self._marks, *factors)[0]

    @property
    def _marks(self) -> list[Array]:
        return [self.grouping.array] if self.rows is None else [self.grouping.array, self.rows]

    def _links(self, x: Array) -> dict[str, Any]:
        """Returns the fields of a `Rows` problem that sums these groups' elements, reading them
        from the rows of `x`.
        """
        problem = self._problem(Reduction.SUM, x.dtype, gathers=self.rows is not None)
        names = (
            "mode",
            "dtype",
            "elements",
            "groups",
            "position",
            "by_offsets",
            "is_sorted",
            "gathers",
        )
        return {name: getattr(problem, name) for name in names} | {"rows": x.shape[self.position]}


SHORTCUTS = (
    Shortcut(
        Rows,
        Step.SOFTMAX,
        RowGroups._suits_softmax,
        "a softmax over many groups can often skip its search for their peaks",
        RowGroups._softmax,
    ),
    Shortcut(
        RowSummary,
        Step.SUMMARY,
        RowGroups._suits_summary,
        "one pass can serve several statistics, a variance, or the extreme of gathered rows",
        RowGroups._summary,
    ),
)
