"""Applies modes to groups of rows."""

from collections.abc import Callable
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import axiswise, checks, dtypes, formulas, sharding
from jaxpool._core.compiling import Scalar
from jaxpool._core.geometry import resized
from jaxpool._core.groups import Groups, Reduction, only_where
from jaxpool._core.sizes import surely_less
from jaxpool._core.types import Implementation
from jaxpool._kernels.rows.groups import Grouping, RowGroups
from jaxpool._kernels.rows.summary import STATISTICS
from jaxpool._primitives import steps
from jaxpool._sequence.gathered import GatheredGroups, arrange, taken
from jaxpool._sequence.options import Elements, Options, Pooled, Results, result_dtype
from jaxpool._sequence.options import options as chosen_options
from jaxpool._statistics import pooling
from jaxpool._statistics.table import Mode


def operand(mode: Mode, x: Array, dtype: np.dtype, is_weighted: bool) -> np.dtype:
    """What `x` becomes before it is pooled into `dtype`."""
    is_natural = dtype == mode.result_dtype(x.dtype, is_weighted)
    if mode.selects or (is_natural and dtypes.is_inexact(dtype)):
        return x.dtype
    is_sum = mode.method is Reduction.SUM and not is_weighted
    return dtypes.widened(x.dtype, dtype if is_sum else dtypes.working(dtype))


def _summary(groups: Groups, x: Array, options: Options) -> dict[str, Array]:
    """The statistics that one pass over `x` gives, where that beats taking each by itself."""
    rows = None
    if isinstance(groups, GatheredGroups) and groups.mask is None:
        rows = groups.rows
    elif not isinstance(groups, RowGroups):
        return {}
    wanted = tuple(name for name in STATISTICS if any(m.name == name for m in options.modes))
    alone = ("var", "std") if rows is None else ("var", "std", "max", "min")
    wide = dtypes.widened(x.dtype, options.dtype or x.dtype)
    if not (
        (len(wanted) > 1 or any(name in alone for name in wanted))
        and dtypes.is_inexact(x.dtype)
        and dtypes.working(wide) == np.float32
        and steps.has_primitives(options.implementation)
    ):
        return {}
    return (groups.groups if isinstance(groups, GatheredGroups) else groups).summary(
        x, rows, groups.count(), statistics=wanted, with_winners=options.indices,
        ddof=options.ddof, eps=options.eps,
    )  # fmt: skip


def _pool(
    x: Array, grouping: Grouping, given: Elements, empty: Scalar | None, options: Options,
    results: list[np.dtype],
) -> list[Pooled]:  # fmt: skip
    groups = arrange(x, grouping, given.rows, given.mask, options.implementation)
    known = {} if given.is_weighted else _summary(groups, x, options)
    poolers: dict[np.dtype, pooling.Pooler] = {}

    def pool(mode: Mode, dtype: np.dtype) -> Pooled:
        wide = operand(mode, x, dtype, given.is_weighted)
        # These paths accumulate in the working dtype anyway, and a cast would copy the values.
        widens = given.is_weighted or given.rows is not None
        if widens and dtypes.is_inexact(x.dtype) and wide == dtypes.working(x.dtype):
            wide = x.dtype
        if wide not in poolers:
            poolers[wide] = pooling.Pooler(
                groups, x.astype(wide), given.weights, given.scores, options.ddof, options.eps
            )
        if mode.name not in known:
            return poolers[wide].pool(mode, dtype, empty, options.indices)
        values = poolers[wide].finish(mode, known[mode.name], dtype, empty)
        return (values, known[f"arg{mode.name}"]) if options.indices else values

    return list(map(pool, options.modes, results))


def checked(
    pool: Callable[..., list[Pooled]], x: Array, position: int, count: int, given: Elements,
    options: Options,
) -> Callable[..., Results]:  # fmt: skip
    """`pool`, for `count` groups of the rows at `position`, with its checks and its empty case."""
    results = [result_dtype(mode, x.dtype, given, options) for mode in options.modes]
    shape, gathered = resized(x.shape, {position: count}), given.shape(x, x.ndim + position)
    checks.indexable("The sequence axis", x.shape[position])
    checks.indexable("`rows`", gathered[position])
    checks.growth("num_segments", gathered, shape)

    def pooled(x: Array, marks: object, given: Elements, empty: Scalar | None) -> list[Pooled]:
        if 0 in (*x.shape, *gathered, *shape):
            return [
                pooling.pool_nothing(shape, dtype, pooling.or_default(mode, empty), options.indices)
                for mode, dtype in zip(options.modes, results, strict=True)
            ]

        def formula(x: Array) -> list[Pooled]:
            table, own = _narrowed(x, position, given, options, results)
            return pool(table, marks, own, empty, options, results)

        if not given.is_weighted and all(isinstance(m.method, Reduction) for m in options.modes):
            return formula(x)
        return steps.saving_only_pooled(options.implementation, formula)(x)

    def run(x: Array, marks: object, given: Elements, empty: Scalar | None) -> Results:
        found = pooled(x, marks, given, empty)
        if given.rows is None or 0 in (*gathered, *shape):
            return options.packed(found)
        strays = _strays(x, position, given)
        counting = chosen_options("sum", implementation=options.implementation)
        (count,) = pool(strays, marks, Elements(), None, counting, [strays.dtype])
        return options.packed([_spoiled(cast(Array, count) != 0, one) for one in found])

    return run


def _narrowed(
    x: Array, position: int, given: Elements, options: Options, results: list[np.dtype]
) -> tuple[Array, Elements]:
    """Only the rows that are read, where the whole table would otherwise be converted."""
    if given.rows is None or not surely_less(given.rows.shape[-1], x.shape[position]):
        return x, given
    is_read_in_place = x.dtype.itemsize > 1 and all(
        dtypes.is_inexact(x.dtype) and dtypes.working(dtype) == dtypes.working(x.dtype)
        for dtype in results
    )
    if is_read_in_place:
        return x, given
    numbers = axiswise.positions(given.rows.shape[-1], -1, given.rows.ndim)
    is_row = (given.rows >= 0) & (given.rows < x.shape[position])
    return taken(x, given.rows, position), given._replace(rows=jnp.where(is_row, numbers, -1))


def _strays(x: Array, position: int, given: Elements) -> Array:
    """1 for each element that is present and whose row lies past the table's end, else 0."""
    strays = axiswise.with_trailing_axes(cast(Array, given.rows) >= x.shape[position], x.ndim)
    for array in (given.mask, given.weights):
        strays &= True if array is None else array.astype(bool)
    if given.scores is not None:
        strays &= ~jnp.isneginf(given.scores)
    return strays.astype(jnp.float32)


def _spoiled(has_stray: Array, pooled: Pooled) -> Pooled:
    if isinstance(pooled, tuple):
        return cast(Array, _spoiled(has_stray, pooled[0])), jnp.where(has_stray, -1, pooled[1])
    return only_where(~has_stray, pooled, dtypes.missing(pooled.dtype))


def pool(
    x: Array, grouping: Grouping, given: Elements, empty: Scalar | None, options: Options
) -> Results:
    """Pools the elements, which lie along the grouping's last axis. `given` is fitted."""
    position = grouping.array.ndim - 1 - x.ndim
    run = checked(_pool, x, position, grouping.groups, given, options)
    split = list(sharding.entries(x))
    split[position] = None
    return sharding.pooling(run, x, grouping, given, empty, pooled=[position], result=split)


def softmax(logits: Array, grouping: Grouping, implementation: Implementation) -> Array:
    dtype = dtypes.of_mean(logits.dtype)

    def run(x: Array, grouping: Grouping) -> Array:
        if 0 in x.shape or grouping.groups == 0:
            return jnp.zeros(x.shape, dtype)
        groups = RowGroups(grouping, x, implementation)
        return formulas.softmax(groups, x.astype(dtypes.working(dtype))).astype(dtype)

    rows = grouping.array.ndim - 1 - logits.ndim
    return sharding.pooling(run, logits, grouping, pooled=[rows], result=sharding.entries(logits))
