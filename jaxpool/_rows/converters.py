"""Conversions between lengths, masks, offsets and segment ids."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise, checks, scans, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.types import IntArray
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.groups import Grouping, RowGroups
from jaxpool._primitives.steps import Runner
from jaxpool._rows import arguments


def running_total(lengths: Array) -> Array:
    """Returns 0 and then the running sums of `lengths`. A sum that would overflow, and every later
    one, is the largest int32.
    """
    sums = scans.running_sum(lengths.clip(0))
    # Each length fits int32, so the first sum that overflows wraps round to a negative number.
    # `~sums` is at least 0 exactly where a sum is negative, so its running max is at least 0 from
    # that sum on.
    wrapped = scans.running_max(~sums) >= 0
    return axiswise.pad(jnp.where(wrapped, checks.MAX_INDEX, sums), -1, 1, 0, 0)


@compiled
def _offsets(lengths: Array) -> Array:
    lengths = jnp.atleast_1d(lengths)
    split = (*sharding.entries(lengths)[:-1], None)
    return sharding.automatically(running_total, lengths, result=split)


def _along_last_axis(function: Callable[[Grouping], Array], grouping: Grouping) -> Array:
    split = (*sharding.entries(grouping.array)[:-1], None)
    return sharding.automatically(function, grouping, result=split)


@compiled
def _counts(grouping: Grouping) -> Array:
    def count(grouping: Grouping) -> Array:
        if grouping.by_offsets:
            return membership.counts(grouping.problem(checks.MAX_INDEX), grouping.array)
        return RowGroups.of(Runner(), grouping.array, grouping).count()

    return _along_last_axis(count, grouping)


@compiled
def _ids(grouping: Grouping, *, rows: int) -> Array:
    def ids(grouping: Grouping) -> Array:
        batch, count = grouping.array.shape[:-1], grouping.groups
        if count == 0:
            return jnp.full((*batch, rows), -1, jnp.int32)
        numbers = lax.broadcasted_iota(jnp.int32, (*batch, count), len(batch)) + 1
        return Runner()(Step.SPREAD, grouping.problem(rows), numbers, grouping.array)[0] - 1

    return _along_last_axis(ids, grouping)


@compiled
def mask_of(lengths: Array, *, size: int, side: str) -> Array:
    positions = axiswise.positions(size, -1, lengths.ndim + 1)
    return (size - 1 - positions if side == "left" else positions) < lengths[..., None]


def _by_offsets(offsets: Array) -> Grouping:
    return Grouping(offsets, offsets.shape[-1] - 1, by_offsets=True)


def _ids_of(offsets: Array, total: int | None, ends: np.ndarray | None) -> Array:
    rows = arguments.room("total", total, ends)
    checks.growth("total", offsets.shape, (*offsets.shape[:-1], rows))
    return _ids(_by_offsets(offsets), rows=rows)


def _totals(lengths: np.ndarray | None) -> np.ndarray | None:
    if lengths is None:
        return None
    totals = np.atleast_1d(lengths).sum(-1, np.int64)
    checks.indexable("The packed batch", int(totals.max(initial=0)))
    return totals


def _lengths_of(ids: Array, count: int) -> Array:
    checks.growth("num_segments", ids.shape, (*ids.shape[:-1], count))
    return _counts(Grouping(ids, count))


def lengths_to_offsets(lengths: IntArray) -> Array:
    """`[..., n]` to `[..., n + 1]`: 0, then the running total.

    Examples:
        >>> lengths_to_offsets([2, 0, 3]).tolist()
        [0, 2, 2, 5]
    """
    sizes, host = arguments.lengths(lengths)
    _totals(host)
    return _offsets(sizes)


def offsets_to_lengths(offsets: IntArray) -> Array:
    """`[..., n + 1]` to `[..., n]`: the differences.

    Examples:
        >>> offsets_to_lengths([0, 2, 2, 5]).tolist()
        [2, 0, 3]
    """
    return _counts(_by_offsets(arguments.offsets(offsets).array))


def lengths_to_mask(
    lengths: IntArray, max_length: int | None = None, *, side: str = "right"
) -> Array:
    """`[...]` to bool `[..., max_length]`, padded on `side`. Traced lengths need `max_length`.

    Examples:
        >>> lengths_to_mask([1, 2], side="left").tolist()
        [[False, True], [True, True]]
    """
    sizes, host = arguments.lengths(lengths)
    size = arguments.room("max_length", max_length, host)
    checks.growth("max_length", sizes.shape, (*sizes.shape, size))
    return mask_of(sizes, size=size, side=checks.choice("side", side, ("right", "left")))


def offsets_to_segment_ids(offsets: IntArray, total: int | None = None) -> Array:
    """`[..., n + 1]` to `[..., total]`, with -1 outside the offsets. Traced ones need `total`.

    Examples:
        >>> offsets_to_segment_ids([0, 2, 2, 3], 4).tolist()
        [0, 0, 2, -1]
    """
    bounds, host = arguments.offsets(offsets)
    return _ids_of(bounds, total, host)


def lengths_to_segment_ids(lengths: IntArray, total: int | None = None) -> Array:
    """`[..., n]` to `[..., total]`, with -1 for rows left over. Traced lengths need `total`.

    Examples:
        >>> lengths_to_segment_ids([2, 0, 1]).tolist()
        [0, 0, 2]
    """
    sizes, host = arguments.lengths(lengths)
    return _ids_of(_offsets(sizes), total, _totals(host))


def segment_ids_to_lengths(segment_ids: IntArray, num_segments: int) -> Array:
    """`[..., rows]` to `[..., num_segments]`: each id's number of rows. Negative ids are padding.

    Examples:
        >>> segment_ids_to_lengths([2, 0, -1, 0], 3).tolist()
        [2, 0, 1]
    """
    count = arguments.count("num_segments", num_segments)
    return _lengths_of(arguments.segment_ids(segment_ids, count).array, count)


def segment_ids_to_offsets(segment_ids: IntArray, num_segments: int) -> Array:
    """`[..., rows]` to `[..., num_segments + 1]`, for sorted ids with any padding at the end.

    Examples:
        >>> segment_ids_to_offsets([0, 0, 2, -1], 3).tolist()
        [0, 2, 2, 3]
    """
    count = arguments.count("num_segments", num_segments)
    ids, host = arguments.segment_ids(segment_ids, count)
    if host is not None:
        before, after = host[..., :-1], host[..., 1:]
        if ((after >= 0) & ((before < 0) | (after < before))).any():
            raise ValueError(
                "`segment_ids` must be sorted, with padding last, for offsets to describe them. "
                "Sort the rows by id, or use `segment_pool`."
            )
    return _offsets(_lengths_of(ids, count))
