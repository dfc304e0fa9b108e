"""Applies modes to groups of rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import axiswise, checks, dtypes, sharding
from jaxpool._core.compiling import Scalar
from jaxpool._core.geometry import resized
from jaxpool._core.groups import Groups, Reduction, only_where
from jaxpool._core.sizes import surely_less
from jaxpool._core.types import Implementation, Pooled, Results
from jaxpool._kernels.common.problem import Problem, Run, Step
from jaxpool._kernels.rows import look_ups
from jaxpool._kernels.rows.groups import SUMS, Grouping, RowGroups
from jaxpool._kernels.windows.groups import WindowGroups
from jaxpool._primitives import steps
from jaxpool._rows.elements import Elements
from jaxpool._statistics import logsumexp, options, pooling
from jaxpool._statistics.mode import Mode
from jaxpool._statistics.options import Options

# A function `(run, x, marks, rows, mask) -> groups` that builds the `Groups`. `marks` says which
# elements belong together, as offsets, ids or the ends of spans do.
Arrange = Callable[..., Groups]


def _result_dtype(mode: Mode, dtype: np.dtype, given: Elements, chosen: Options) -> np.dtype:
    """Returns the dtype of a mode's result, after checking that the mode takes these arguments."""
    result = mode.result_dtype(dtype, given.is_weighted) if chosen.dtype is None else chosen.dtype
    options.check_dtypes(mode, dtype, result)
    options.check_weights(mode, given.weights)
    options.check_weights(mode, given.scores, "scores")
    if given.scores is not None and chosen.settings.ddof:
        raise ValueError(
            "`ddof` is taken from the total weight, which `scores` make 1. Leave it out."
        )
    return result


def _operand(mode: Mode, dtype: np.dtype, result: np.dtype, given: Elements) -> np.dtype:
    """Returns the dtype that values of `dtype` are cast to before they are pooled into `result`."""
    is_natural = result == mode.result_dtype(dtype, given.is_weighted)
    if mode.selects or (is_natural and dtypes.is_inexact(result)):
        return dtype
    is_sum = mode.method is Reduction.SUM and not given.is_weighted
    wide = dtypes.widened(dtype, result if is_sum else dtypes.working(result))
    # Weighted and gathered sums are added in the working dtype anyway, so a cast would only copy
    # the values.
    widens = given.is_weighted or given.rows is not None
    return dtype if widens and dtypes.is_inexact(dtype) and wide == dtypes.working(dtype) else wide


def _narrowed(
    run: Run, x: Array, position: int, given: Elements, results: list[np.dtype]
) -> tuple[Array, Elements]:
    """Looks the rows up first if the table would need a cast and is larger than what is read of it.
    Otherwise the table and the elements are returned unchanged.
    """
    if given.rows is None or not surely_less(given.rows.shape[-1], x.shape[position]):
        return x, given
    is_float = dtypes.is_inexact(x.dtype) and x.dtype.itemsize > 1
    if is_float and all(dtypes.working(dtype) == dtypes.working(x.dtype) for dtype in results):
        return x, given
    numbers = axiswise.positions(given.rows.shape[-1], -1, given.rows.ndim)
    values = look_ups.looked_up(run, x, given.rows, position)
    return values, given._replace(rows=jnp.where(given.rows >= 0, numbers, -1))


def _pool_in_each_mode(
    groups: Groups,
    x: Array,
    given: Elements,
    empty: Scalar | None,
    chosen: Options,
    results: list[np.dtype],
) -> list[Pooled]:
    """Returns a result for each of the chosen modes. Modes that read `x` in the same dtype, and
    agree on which groups are empty, share one `Pooler`, and so its passes.
    """
    pairs = list(zip(chosen.modes, results, strict=True))
    kinds = [
        (_operand(mode, x.dtype, result, given), pooling.loses_freedom(mode, chosen.settings))
        for mode, result in pairs
    ]
    poolers = {
        kind: pooling.Pooler(
            groups,
            x.astype(kind[0]),
            [mode for mode, own in zip(chosen.modes, kinds, strict=True) if own == kind],
            chosen.settings,
            chosen.indices,
            given.weights,
            given.scores,
        )
        for kind in dict.fromkeys(kinds)
    }

    def fill(mode: Mode) -> Scalar | None:
        """Returns the value for empty groups. A max or min of a whole axis needs the default
        spelled out, since its kernels leave an infinity where those of rows leave 0.
        """
        is_needed = mode.selects and isinstance(groups, WindowGroups)
        return pooling.or_default(mode, empty) if is_needed else empty

    return [
        poolers[own].pool(mode, result, fill(mode))
        for own, (mode, result) in zip(kinds, pairs, strict=True)
    ]


def _spoiled(has_stray: Array, pooled: Pooled) -> Pooled:
    if isinstance(pooled, tuple):
        return cast(Array, _spoiled(has_stray, pooled[0])), jnp.where(has_stray, -1, pooled[1])
    return only_where(~has_stray, pooled, dtypes.missing(pooled.dtype))


def _sums_show_strays(x: Array, results: list[np.dtype], chosen: Options) -> bool:
    """Whether a row past the table's end makes its group NaN without a separate search, as it does
    in a single sum of floats.
    """
    are_floats = all(
        dtypes.is_inexact(dtype) and dtype.itemsize > 1 for dtype in (x.dtype, *results)
    )
    has_plain_counts = chosen.settings.min_count == 1
    return are_floats and has_plain_counts and len(results) == 1 and chosen.modes[0].method in SUMS


def checked(
    arrange: Arrange, x: Array, position: int, count: int, given: Elements, chosen: Options
) -> Callable[..., Results]:
    """Checks the arguments, and returns a function that pools the rows at `position` into `count`
    groups.
    """
    results = [_result_dtype(mode, x.dtype, given, chosen) for mode in chosen.modes]
    shape, gathered = resized(x.shape, {position: count}), given.shape(x, x.ndim + position)
    checks.indexable("The sequence axis", x.shape[position])
    checks.indexable("`rows`", gathered[position])
    checks.growth("num_segments", gathered, shape)
    runner = steps.Runner(chosen.implementation)

    def pooled(x: Array, marks: Any, given: Elements, empty: Scalar | None) -> list[Pooled]:
        if 0 in (*x.shape, *gathered, *shape):
            return [
                pooling.pool_nothing(shape, dtype, pooling.or_default(mode, empty), chosen.indices)
                for mode, dtype in zip(chosen.modes, results, strict=True)
            ]

        def formula(x: Array) -> list[Pooled]:
            table, own = _narrowed(runner, x, position, given, results)
            groups = arrange(runner, table, marks, own.rows, own.mask)
            return _pool_in_each_mode(groups, table, own, empty, chosen, results)

        if not given.is_weighted and all(isinstance(m.method, Reduction) for m in chosen.modes):
            return formula(x)
        return steps.saving_only_pooled(formula)(x)

    def looking_for_faults(step: Step, problem: Problem, *operands: Array) -> list[Array]:
        problem = dataclasses.replace(problem, is_incidental=True)
        return runner(step, problem, *operands)

    def run(x: Array, marks: Any, given: Elements, empty: Scalar | None) -> Results:
        found = pooled(x, marks, given, empty)
        if given.rows is None or 0 in (*gathered, *shape):
            return chosen.packed(found)
        if 0 not in x.shape and _sums_show_strays(x, results, chosen):
            return chosen.packed(found)
        strays = given.strays(given.rows, x, position).astype(jnp.float32)
        has_stray = arrange(looking_for_faults, strays, marks, None, None).sum(strays) != 0
        return chosen.packed([_spoiled(has_stray, one) for one in found])

    return run


def pool_rows(
    x: Array, grouping: Grouping, given: Elements, empty: Scalar | None, chosen: Options
) -> Results:
    """Pools the elements, which lie along the grouping's last axis. `given` must have been through
    `Elements.fitted`.
    """
    position = grouping.array.ndim - 1 - x.ndim
    run = checked(RowGroups.of, x, position, grouping.groups, given, chosen)
    split = list(sharding.entries(x))
    split[position] = None
    return sharding.pooling(run, x, grouping, given, empty, pooled=[position], result=split)


def softmax(logits: Array, grouping: Grouping, mask: Array | None, how: Implementation) -> Array:
    dtype = dtypes.of_mean(logits.dtype)

    def run(x: Array, grouping: Grouping, mask: Array | None) -> Array:
        if 0 in x.shape or grouping.groups == 0:
            return jnp.zeros(x.shape, dtype)
        groups = RowGroups.of(steps.Runner(how), x, grouping, None, mask)
        return logsumexp.softmax(groups, x.astype(dtypes.working(dtype)))[0].astype(dtype)

    rows, split = grouping.array.ndim - 1 - logits.ndim, sharding.entries(logits)
    return sharding.pooling(run, logits, grouping, mask, pooled=[rows], result=split)
