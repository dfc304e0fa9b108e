"""Array forms of a `Segments` guide, shared by the portable kernels and their callers."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels.problems import Segments


def over_batch(function: Callable, own_axes: int = 2) -> Callable:
    """Maps `function(problem, first, *rest)` over all but the last `own_axes` axes of `first`."""

    def mapped(problem: Any, first: Array, *rest: Array) -> Any:
        run = functools.partial(function, problem)
        for _ in range(first.ndim - own_axes):
            run = jax.vmap(run)
        return run(first, *rest)

    return mapped


def clamped(offsets: Array, rows: int) -> Array:
    """Offsets that never fall and stay within the rows, whatever they were."""
    return lax.cummax(offsets.clip(0, rows), offsets.ndim - 1)


def ids(problem: Segments, guide: Array) -> Array:
    """Each row's group, `[..., rows]`. Padding gets `problem.groups`."""
    if problem.by_offsets:
        guide = over_batch(_ids_of_offsets, 1)(problem, clamped(guide, problem.rows))
    return jnp.where((guide < 0) | (guide > problem.groups), problem.groups, guide)


def _ids_of_offsets(problem: Segments, offsets: Array) -> Array:
    if problem.groups <= 4:
        rows = jnp.arange(problem.rows, dtype=jnp.int32)
        return (offsets[:, None] <= rows[None]).sum(0, dtype=jnp.int32) - 1
    return jnp.zeros(problem.rows, jnp.int32).at[offsets].add(1, mode="drop").cumsum() - 1


def counts(problem: Segments, guide: Array) -> Array:
    """Each group's number of rows, `[..., groups]`."""
    if problem.by_offsets:
        return jnp.diff(clamped(guide, problem.rows))
    if problem.groups == 1:
        return (guide == 0).sum(-1, keepdims=True, dtype=jnp.int32)
    return over_batch(lambda p, i: jax.ops.segment_sum(jnp.ones_like(i), i, p.groups), 1)(
        problem, ids(problem, guide)
    )


def end_rows(problem: Segments, guide: Array) -> Array:
    """Each group's first row, or its last in mode "last"; -1 if it has none. `[..., groups]`."""
    last = problem.mode == "last"
    if problem.by_offsets:
        bounds = clamped(guide, problem.rows)
        begin, end = bounds[..., :-1], bounds[..., 1:]
        return jnp.where(begin < end, end - 1 if last else begin, -1)
    rows = lax.broadcasted_iota(jnp.int32, guide.shape, guide.ndim - 1)
    if problem.groups == 1:
        absent = -1 if last else problem.rows
        found = (jnp.max if last else jnp.min)(jnp.where(guide == 0, rows, absent), -1)[..., None]
    else:
        reduce = jax.ops.segment_max if last else jax.ops.segment_min
        found = over_batch(lambda p, r, i: reduce(r, i, p.groups), 1)(
            problem, rows, ids(problem, guide)
        )
    return jnp.where((found < 0) | (found >= problem.rows), -1, found)
