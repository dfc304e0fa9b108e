"""Unpooling without a scatter, for indices from windows that tile their input.

Each such index lies in its own block of the result, so none collide, and each slot has just one
row to ask. Whether that holds is checked when the program runs; if not, the reference takes over.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import axiswise
from jaxpool._core.sizes import ceil_div
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.placement.problem import Placement
from jaxpool._kernels.placement.reference import ReferencePlacement


def _block(rows: int, slots: int) -> int:
    """The window that makes `rows` of `slots`: without padding if one does, else with."""
    whole = max(slots // rows, 1)
    return whole if slots // whole == rows else ceil_div(slots, rows)


def _with_axes(problem: Placement, array: Array, sizes: list[int], replaced: int = 1) -> Array:
    """`array` with axes of `sizes` in place of the `replaced` ones before the features."""
    stop = array.ndim + problem.position + 1
    return array.reshape(*array.shape[: stop - replaced], *sizes, *array.shape[stop:])


def _fitted(problem: Placement, array: Array, before: list[int], after: list[int]) -> Array:
    """Crops the flattened axes of sizes `before`, or pads them with zeros."""
    if before == after:
        return array
    array, features = _with_axes(problem, array, before), -problem.position - 1
    edges = [(0, new - old, 0) for old, new in zip(before, after, strict=True)]
    edges = [(0, 0, 0)] * (array.ndim - features - len(edges)) + edges + [(0, 0, 0)] * features
    array = lax.pad(array, jnp.zeros((), array.dtype), edges)
    return _with_axes(problem, array, [math.prod(after)], len(after))


def in_own_blocks(problem: Placement, indices: Array) -> Array:
    row, slot = axiswise.positions(problem.rows, problem.position, indices.ndim), indices
    own = jnp.ones_like(indices, bool)
    for side in reversed(problem.sides):
        # Under `jax_enable_x64`, `lax` would take Python's integers as int64.
        rows, slots, block = map(np.int32, (*side, _block(*side)))
        own &= lax.div(lax.rem(slot, slots), block) == lax.rem(row, rows)
        row, slot = lax.div(row, rows), lax.div(slot, slots)
    return (own | (indices < 0) | (indices >= problem.groups)).all()


def _named(problem: Placement, indices: Array) -> Array:
    """Whether each slot is the one its row names, on an axis of rows and one of a block by side."""
    indices = _with_axes(problem, indices, [n for rows, _ in problem.sides for n in (rows, 1)])
    slot, first = jnp.zeros((), jnp.int32), problem.position + 1 - 2 * len(problem.sides)
    for number, (rows, slots) in enumerate(problem.sides):
        at, block = first + 2 * number, _block(rows, slots)
        start = block * axiswise.positions(rows, at, indices.ndim)
        slot = slot * slots + start + axiswise.positions(block, at + 1, indices.ndim)
    return indices == slot


class PlacementInBlocks:
    description = "a comparison with each slot's number, or scatters if indices may collide"

    def kernel(self, step: Step) -> Kernel:
        def checked(problem: Placement, data: Array, indices: Array) -> Array:
            kernels = getattr(self, step), ReferencePlacement().kernel(step)
            branches = (functools.partial(kernel, problem) for kernel in kernels)
            return lax.cond(in_own_blocks(problem, indices), *branches, data, indices)

        return checked

    def total(self, problem: Placement, values: Array, indices: Array) -> Array:
        values = _with_axes(problem, values, [n for rows, _ in problem.sides for n in (rows, 1)])
        covered = [rows * _block(rows, slots) for rows, slots in problem.sides]
        placed = jnp.where(_named(problem, indices), values, 0)
        placed = _with_axes(problem, placed, [math.prod(covered)], 2 * len(covered))
        return _fitted(problem, placed, covered, [slots for _, slots in problem.sides])

    def spread(self, problem: Placement, cotangent: Array, indices: Array) -> Array:
        covered = [rows * _block(rows, slots) for rows, slots in problem.sides]
        cotangent = _fitted(problem, cotangent, [slots for _, slots in problem.sides], covered)
        named = _named(problem, indices)
        blocks = range(problem.position, problem.position - 2 * len(covered), -2)
        taken = jnp.where(named, cotangent.reshape(named.shape), 0)
        return taken.sum(tuple(blocks), cotangent.dtype).reshape(indices.shape)
