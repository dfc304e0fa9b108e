"""Pooling and unpooling of one device's block, inside `shard_map`.

Left to itself, XLA may gather a split axis on every device before it pools. Here each device pools
its own block in one of three ways. A window over whole axes ends in an all-reduce
(`global_blocks.py`). Windows that cross blocks need a halo exchange (`window_blocks.py`). If no
pooled axis is split, nothing is sent.
"""

from __future__ import annotations

import math
from typing import Literal, overload

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, checks, masks, sharding
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.geometry import Axis, pooled_shape
from jaxpool._core.types import Partition, Pooled, Values, WithIndices
from jaxpool._kernels.windows.groups import Tile, WindowGroups
from jaxpool._kernels.windows.plan import Plan
from jaxpool._ops import unpool as unpooling
from jaxpool._primitives.steps import Runner
from jaxpool._sharded import arguments, place, tiles
from jaxpool._sharded.global_blocks import SplitAxes
from jaxpool._sharded.halos import inner_windows, unpooling_halo
from jaxpool._sharded.plan import result_split, split_axes, tiled_axes
from jaxpool._sharded.split import Split, split_of_block
from jaxpool._sharded.window_blocks import pool_windows
from jaxpool._window import limits
from jaxpool._window.spec import PoolSpec, require_spec, resolve
from jaxpool._window.statistics import pool_groups


def _spoiled_if_negative(pooled: Pooled, mask: Array, plan: Plan, source: Split) -> Pooled:
    """Does what `masks.spoiled_if_additive` does, for a mask that is split across devices."""
    names = tuple(name for at in plan.positions for name in source.names[at])
    own = (mask < 0).any(plan.positions, keepdims=True).astype(jnp.int32)
    return masks.spoiled(lax.pmax(sharding.vary_over(own, names), names) != 0, pooled)


@compiled
def pool_one_block(
    x: Array,
    mask: Array | None,
    weights: Array | None,
    empty: Scalar | None,
    *,
    plan: Plan,
    source: Split,
    indices: bool,
) -> Array | WithIndices:
    """Pools this device's block of an array that is split as `source` says. The result's padding
    holds zeros, or -1 among indices.
    """

    def pool_tile(
        tile: Tile | None, x: Array, mask: Array | None, weights: Array | None
    ) -> Array | WithIndices:
        windows = WindowGroups(Runner(plan.implementation), plan, x.ndim, mask, tile)
        return pool_groups(windows, x, empty, indices, weights)

    limits.check(plan, x.dtype, indices, weights)
    signed, mask = mask, None if mask is None else mask.astype(bool)
    if plan.is_whole and split_axes(plan, source):
        pooled = pool_groups(SplitAxes(plan, source, x, mask), x, empty, indices, weights)
    elif tiled_axes(plan, source):
        pooled = pool_windows(pool_tile, plan, source, x, mask, weights)
    else:
        pooled = pool_tile(None, x, mask, weights)
    if signed is not None and signed.dtype != bool:
        pooled = _spoiled_if_negative(pooled, signed, plan, source)
    result = result_split(plan, source)
    if isinstance(pooled, tuple):
        return place.cleared(pooled[0], result), place.cleared(pooled[1], result, -1)
    return place.cleared(pooled, result)


def _covering(axis: Axis, target: Split, values: Array, indices: Array) -> WithIndices:
    """Fetches the values and indices of the windows along one axis that cover this block.

    Only those windows can have a winner in the block. They keep their order, since the later of two
    values with one index is the one that stays.
    """
    at, halo, inner = axis.position, unpooling_halo(axis, target), inner_windows(axis)
    source = target.resized(pooled_shape(target.shape, [axis]))
    count = place.own([len(need) for need in halo.needs], halo.names)
    needed = axiswise.positions(halo.length, at, indices.ndim) < count
    needed &= place.present(halo, indices.ndim)

    def with_ends(x: Array, middle: Array) -> Array:
        """Adds the windows that read a boundary, since their winner can lie in any block."""
        first, last = (
            [place.everywhere(x, source, at, end)] if end else []
            for end in (range(inner.start), range(inner.stop, axis.out))
        )
        return jnp.concatenate([*first, middle, *last], at)

    return (
        with_ends(values, tiles.fetch(values, [halo])),
        with_ends(indices, jnp.where(needed, tiles.fetch(indices, [halo]), -1)),
    )


def unpool(plan: Plan, target: Split, values: Array, indices: Array) -> Array:
    """Unpools into this device's block. It fetches the windows that cover the block, turns their
    indices into positions within it, and drops those that lie elsewhere.
    """
    for axis in split_axes(plan, target):
        values, indices = _covering(axis, target, values, indices)
    sizes = [axis.size for axis in plan.axes]
    local = jnp.zeros((), jnp.int32)
    here = indices >= 0
    for axis, coordinate in zip(plan.axes, jnp.unravel_index(indices, sizes), strict=True):
        block = target.block[axis.position]
        coordinate -= place.origin(target, axis.position)
        here &= (coordinate >= 0) & (coordinate < block)
        local = local * block + coordinate
    here &= indices < math.prod(sizes)
    blocks = tuple((axis.position, target.block[axis.position]) for axis in plan.axes)
    local = jnp.where(here, local, -1).astype(jnp.int32)
    placed = unpooling.unpool(values, local, sizes=blocks, implementation=plan.implementation)
    return place.cleared(placed, target)


@overload
def pool_block(
    block: Values,
    spec: PoolSpec,
    partition: Partition,
    *,
    shape: tuple[int, ...] | None = ...,
    mask: Values | None = ...,
    weights: Values | None = ...,
    return_indices: Literal[False] = ...,
) -> Array: ...
@overload
def pool_block(
    block: Values,
    spec: PoolSpec,
    partition: Partition,
    *,
    shape: tuple[int, ...] | None = ...,
    mask: Values | None = ...,
    weights: Values | None = ...,
    return_indices: Literal[True],
) -> WithIndices: ...
@overload
def pool_block(
    block: Values,
    spec: PoolSpec,
    partition: Partition,
    *,
    shape: tuple[int, ...] | None = ...,
    mask: Values | None = ...,
    weights: Values | None = ...,
    return_indices: bool,
) -> Array | WithIndices: ...
def pool_block(
    block: Values,
    spec: PoolSpec,
    partition: Partition,
    *,
    shape: tuple[int, ...] | None = None,
    mask: Values | None = None,
    weights: Values | None = None,
    return_indices: bool = False,
) -> Array | WithIndices:
    """Inside `shard_map`: this device's block of `spec(array)`, with the halos exchanged for you.

    Along an axis split `n` ways the result has `ceil(pooled size / n)` elements, with zeros past
    the true end. Values, indices and gradients are those of `sharded_pool`.

    Args:
        partition: How the full array is split, as in `shard_map`'s `in_specs`.
        shape: The full array's true shape, if its blocks end in padding.
        mask, weights: This device's parts, which fit `block` as they do `inputs` in `window_pool`.

    Examples:
        >>> mesh, spec = jax.make_mesh((2,), ("x",)), PoolSpec("max", 3, 1, "SAME", axes=0)
        >>> rows = jax.P("x")
        >>> on_blocks = jax.shard_map(mesh=mesh, in_specs=rows, out_specs=rows)
        >>> pool = on_blocks(lambda block: pool_block(block, spec, rows))
        >>> pool(jax.device_put(jnp.arange(4), jax.NamedSharding(mesh, rows))).tolist()
        [1, 2, 3, 3]
    """
    x = checks.array("block", block)
    manual = place.manual_mesh("pool_block")
    source = split_of_block(x.shape, manual, partition, shape, range(-x.ndim, 0))
    plan = resolve(require_spec(spec), source.shape, mask is not None)
    indices = checks.flag("return_indices", return_indices)
    empty = checks.empty(spec.empty)
    present = arguments.mask_array(mask, x.shape, plan)
    counts = masks.weights_for_axes(weights, x.shape, plan.positions)
    return pool_one_block(x, present, counts, empty, plan=plan, source=source, indices=indices)
