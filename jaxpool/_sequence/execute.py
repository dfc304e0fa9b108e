"""Applies modes to groups of rows."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import checks, dtypes, formulas, pooling, sharding
from jaxpool._core.compiling import Constant, Scalar
from jaxpool._core.geometry import resized
from jaxpool._core.groups import Groups, Reduction
from jaxpool._core.modes import Mode
from jaxpool._core.types import Implementation
from jaxpool._kernels.problems.links import STATISTICS
from jaxpool._primitives import steps
from jaxpool._sequence.gathered import GatheredGroups, arrange
from jaxpool._sequence.options import Elements, Options, Pooled, Results, result_dtype
from jaxpool._sequence.row_groups import Grouping, RowGroups


def operand(mode: Mode, x: Array, dtype: np.dtype, is_weighted: bool) -> np.dtype:
    """What `x` becomes before it is pooled into `dtype`."""
    if mode.selects or dtype == mode.result_dtype(x.dtype, is_weighted):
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
    x: Array, grouping: Grouping, given: Elements, empty: Scalar, options: Options,
    results: list[np.dtype],
) -> list[Pooled]:  # fmt: skip
    groups = arrange(x, grouping, given.rows, given.mask, options.implementation)
    known = {} if given.is_weighted else _summary(groups, x, options)
    fill = None if isinstance(empty, Constant) and empty.value == 0 else empty  # as kernels leave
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
            return poolers[wide].pool(mode, dtype, fill, options.indices)
        values = poolers[wide].finish(mode, known[mode.name], dtype, fill)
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

    def run(x: Array, marks: object, given: Elements, empty: Scalar) -> Results:
        if 0 in (*x.shape, *gathered, *shape):
            nothing = (pooling.pool_nothing(shape, d, empty, options.indices) for d in results)
            return options.packed(list(nothing))

        def formula(x: Array) -> list[Pooled]:
            return pool(x, marks, given, empty, options, results)

        if not given.is_weighted and all(isinstance(m.method, Reduction) for m in options.modes):
            return options.packed(formula(x))
        return options.packed(steps.saving_only_pooled(options.implementation, formula)(x))

    return run


def pool(x: Array, grouping: Grouping, given: Elements, empty: Scalar, options: Options) -> Results:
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
