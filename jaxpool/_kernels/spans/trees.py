"""Pools spans from a tree of blocks of rows. The forward pass needs no sort and no scatter.

The lowest level holds the rows. Each block of a higher level is the reduction of `_RADIX`
neighbouring blocks of the level below. A span takes the blocks that lie wholly in it, and in no
larger such block: fewer than `_RADIX` at each of its ends, on each level.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.common.transposing import transposed
from jaxpool._kernels.spans.problem import Spans

_RADIX = 8
# A function `(state, present) -> state` that reduces axis 1 of each array in the pytree `state`.
# `present` marks the entries along that axis that count, or is None if all do.
Reduce = Callable[[Any, Array | None], Any]


def _slots(starts: Array, ends: Array, size: int) -> tuple[Array, Array]:
    """Returns the blocks of `size` rows that each span takes, as `[spans, slots]`, and a mask of
    the slots that are in use.
    """
    first, stop = -(-starts[:, None] // size), ends[:, None] // size
    inner_first, inner_stop = -(-first // _RADIX) * _RADIX, stop // _RADIX * _RADIX
    steps = lax.iota(jnp.int32, _RADIX - 1)[None]
    rising, falling = first + steps, inner_stop + steps
    counts = rising < jnp.minimum(stop, inner_first), (falling >= inner_first) & (falling < stop)
    return jnp.concatenate([rising, falling], 1), jnp.concatenate(counts, 1)


def _folded(rows: int, state: Any, bounds: Sequence[Array], reduce: Reduce) -> Any:
    """Reduces each span of one example. `state` is a tree of arrays `[rows, *features]`."""

    def in_blocks(x: Array) -> Array:
        return x[: len(x) // _RADIX * _RADIX].reshape(-1, _RADIX, *x.shape[1:])

    def of_level(size: int, level: Any) -> Any:
        at, counts = _slots(bounds[0], bounds[1], size)
        # An unused slot points past the end, so that the gradient's scatter drops it.
        at = jnp.where(counts, at, rows)
        read = jax.tree.map(lambda x: jnp.take(x, at, 0, mode="fill", fill_value=0), level)
        return reduce(read, axiswise.with_trailing_axes(counts, jax.tree.leaves(read)[0].ndim))

    found, size = [of_level(1, state)], _RADIX
    while size <= rows:
        state = reduce(jax.tree.map(in_blocks, state), None)
        found.append(of_level(size, state))
        size *= _RADIX
    return reduce(jax.tree.map(lambda *parts: jnp.stack(parts, 1), *found), None)


class SpansInTrees:
    description = "a tree of blocks, and gathers from its levels"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def total(self, problem: Spans, x: Array, *bounds: Array) -> Array:
        return _folded(problem.rows, x, bounds, lambda x, _: x.sum(1, problem.result_dtype))

    def spread(self, problem: Spans, cotangent: Array, *bounds: Array) -> Array:
        return transposed(problem, lambda x: self.total(problem, x, *bounds), cotangent)

    def extreme(self, problem: Spans, x: Array, starts: Array, ends: Array) -> Array:
        def reduce(x: Array, counts: Array | None) -> Array:
            x = x if counts is None else jnp.where(counts, x, problem.identity)
            return lax.reduce(x, problem.identity, extremes.better_of(problem.largest), [1])

        best = _folded(problem.rows, x, (starts, ends), reduce)
        return jnp.where(axiswise.with_trailing_axes(starts < ends, x.ndim), best, 0)

    def extreme_and_winner(self, problem: Spans, x: Array, *bounds: Array) -> tuple[Array, Array]:
        def reduce(state: tuple[Array, Array], counts: Array | None) -> tuple[Array, Array]:
            present = state[1] >= 0 if counts is None else counts
            found = extremes.first_extreme_over(*state, present, problem.largest, [1])
            return found[0][:, 0], found[1][:, 0]

        numbers = lax.broadcasted_iota(jnp.int32, x.shape, 0)
        best, winner = _folded(problem.rows, (x, numbers), bounds, reduce)
        return jnp.where(winner < 0, 0, best), winner
