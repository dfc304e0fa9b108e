"""Pools groups of rows: the one meaning behind the padded, packed and segmented forms."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool import _primitives as autodiff
from jaxpool._core import checks, dtypes
from jaxpool._core import modes as statistics
from jaxpool._core.sharding import staged
from jaxpool._kernels import segment_layout as layout
from jaxpool._kernels.problems import Segments

MODES = ("mean", "sum", "sqrt", "max", "min", "first", "last", "logsumexp", "std")
_CHOOSING = ("max", "min", "first", "last")


@dataclasses.dataclass(frozen=True)
class Grouping:
    """How to read a guide: as `groups + 1` offsets, or as one id per row."""

    groups: int
    by_offsets: bool = False
    is_sorted: bool = False
    implementation: str | None = None

    def problem(self, mode: str, rows: int, dtype: Any = np.int32) -> Segments:
        return Segments(
            mode=mode, dtype=np.dtype(dtype), rows=rows, groups=self.groups,
            by_offsets=self.by_offsets, is_sorted=self.is_sorted,
        )  # fmt: skip


class Rows:
    """The groups of `[..., rows, features]` arrays, as `statistics.Groups`."""

    def __init__(self, grouping: Grouping, guide: Array, like: Array) -> None:
        self.grouping, self.guide, self.like = grouping, guide, like
        self.layout = grouping.problem("sum", like.shape[-2])

    def pool(self, mode: str, x: Array, winner: bool = False) -> Any:
        problem = self.grouping.problem(mode, x.shape[-2], x.dtype)
        implementation = self.grouping.implementation
        return autodiff.pool(problem, x, self.guide, implementation=implementation, winner=winner)

    def total(self, x: Array) -> Array:
        return self.pool("sum", x)

    def peak(self, x: Array) -> Array:
        return self.pool("max", x)

    def count(self) -> Array:
        return layout.counts(self.layout, self.guide)[..., None]

    def expand(self, pooled: Array) -> Array:
        # The sum's own backward pass, whose derivative is in turn the sum and not a scatter.
        return jax.vjp(self.total, jnp.zeros_like(self.like, pooled.dtype))[1](pooled)[0]

    def zeroed(self, x: Array) -> Array:
        return jnp.where(layout.ids(self.layout, self.guide)[..., None] < self.layout.groups, x, 0)


def result_dtype(mode: str, dtype: np.dtype, weighted: bool) -> np.dtype:
    if mode in _CHOOSING:
        return dtype
    return dtypes.of_sum(dtype) if mode == "sum" and not weighted else dtypes.of_mean(dtype)


def _as_rows(x: Array, guide: Array) -> Array:
    checks.indexable("The sequence axis", x.shape[guide.ndim - 1])
    return x.reshape(*x.shape[: guide.ndim], math.prod(x.shape[guide.ndim :]))


def _pool_rows(
    rows: Rows, mode: str, x: Array, weights: Array | None, empty: Any, indices: bool
) -> tuple[Array, Any]:
    dtype, found = result_dtype(mode, x.dtype, weights is not None), None
    if weights is not None or mode in ("logsumexp", "std"):
        wide = dtypes.working(dtype)
        weights = None if weights is None else weights.astype(wide)[..., None]
        values, defined = statistics.statistic(mode, rows, x.astype(wide), weights)
        return jnp.where(defined, values.astype(dtype), 0 if empty is None else empty), None

    x = x.astype(dtype if mode in ("mean", "sqrt") else np.uint8 if x.dtype == bool else x.dtype)
    if indices and mode in ("max", "min"):
        values, found = rows.pool(mode, x, winner=True)
    else:
        values = rows.pool(mode, x)
    if indices and mode in ("first", "last"):
        ends = layout.end_rows(dataclasses.replace(rows.layout, mode=mode), rows.guide)
        found = jnp.broadcast_to(ends[..., None], values.shape)
    values = values.astype(dtype)
    return values if empty is None else jnp.where(rows.count() > 0, values, empty), found


@staged
def _pool(
    x: Array, guide: Array, weights: Any, empty: Any,
    *, grouping: Grouping, mode: str, indices: bool, squeeze: bool,
) -> Any:  # fmt: skip
    groups = () if squeeze else (grouping.groups,)
    shape = (*x.shape[: guide.ndim - 1], *groups, *x.shape[guide.ndim :])
    checks.growth("num_segments", x.shape, shape)
    if 0 in x.shape or 0 in shape:
        dtype = result_dtype(mode, x.dtype, weights is not None)
        values = jnp.full(shape, 0 if empty is None else empty, dtype)
        return (values, jnp.full(shape, -1, jnp.int32)) if indices else values
    x = _as_rows(x, guide)
    values, found = _pool_rows(Rows(grouping, guide, x), mode, x, weights, empty, indices)
    return (values.reshape(shape), found.reshape(shape)) if indices else values.reshape(shape)


def check_mode(mode: Any, indices: Any) -> tuple[str, bool]:
    mode, indices = checks.choice("mode", mode, MODES), checks.flag("return_indices", indices)
    if indices and mode not in _CHOOSING:
        raise ValueError(
            f"`return_indices` needs mode {', '.join(_CHOOSING)}, not {mode}. Leave it out."
        )
    return mode, indices


def pool(
    x: Array, guide: Array, grouping: Grouping, mode: Any, weights: Array | None, empty: Any,
    indices: Any, squeeze: bool = False,
) -> Any:  # fmt: skip
    """Pools axis `guide.ndim - 1` of `x`. `squeeze` drops the axis of a lone group."""
    mode, indices = check_mode(mode, indices)
    if weights is not None:
        dtypes.require_real("weights", weights.dtype, "weighting")
        if mode in _CHOOSING:
            raise ValueError(
                f"`weights` apply to the modes {', '.join(statistics.MODES)}, not {mode}. "
                "Leave them out, or multiply the values by them."
            )
    if mode in ("max", "min", "logsumexp", "std"):
        dtypes.require_real("inputs", x.dtype, f"{mode} pooling")
    if type(empty) in (int, float) and empty == 0:
        empty = None  # what the kernels leave there
    else:
        empty = dtypes.fill_value(empty, result_dtype(mode, x.dtype, weights is not None))
    static: Any = {"grouping": grouping, "mode": mode, "indices": indices, "squeeze": squeeze}
    return _pool(x, guide, weights, empty, **static)


@staged
def softmax(logits: Array, ids: Array, *, grouping: Grouping) -> Array:
    dtype = dtypes.of_mean(logits.dtype)
    if 0 in logits.shape or grouping.groups == 0:
        return jnp.zeros(logits.shape, dtype)
    x = _as_rows(logits, ids).astype(dtypes.working(dtype))
    return statistics.softmax(Rows(grouping, ids, x), x).astype(dtype).reshape(logits.shape)
