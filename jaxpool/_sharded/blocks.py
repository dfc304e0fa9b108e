"""Pooling and unpooling of one device's block, inside `shard_map`."""

import math
from typing import Literal, overload

import jax.numpy as jnp
from jax import Array

from jaxpool._core import checks, masks
from jaxpool._core.compiling import Scalar
from jaxpool._core.geometry import Axis
from jaxpool._core.types import Partition, Values, WithIndices
from jaxpool._ops.unpool import place
from jaxpool._sharded import exchange
from jaxpool._sharded.global_blocks import SplitAxes
from jaxpool._sharded.plan import pooling_halo, result_split, split_axes, unpooling_halo
from jaxpool._sharded.split import Split, split
from jaxpool._window.execute import Tile, WindowGroups, pool_groups
from jaxpool._window.plan import Plan
from jaxpool._window.spec import PoolSpec, require_spec, resolve


def _with_halos(
    plan: Plan, source: Split, x: Array, mask: Array | None
) -> tuple[WindowGroups, Array]:
    result, inside = result_split(plan, source), None
    local = {axis.position: axis for axis in plan.axes}
    for axis in split_axes(plan, source):
        at, halo = axis.position, pooling_halo(axis, source)
        x = exchange.fetch(x, halo)
        if mask is not None and (mask.shape[at] > 1 or source.block[at] == 1):
            mask = exchange.fetch(mask, halo)
        if axis.is_padded or result.shape[at] != result.padded_shape[at]:
            inside = exchange.both(inside, exchange.within(halo, axis.stop, x))
        local[at] = Axis(at, halo.length, result.block[at], axis.window, axis.stride, axis.dilation)
    origins = [exchange.origin(result, at) for at in local]
    return WindowGroups(plan, x.ndim, mask, Tile(tuple(local.values()), origins, inside)), x


def pool(
    plan: Plan, source: Split, x: Array, mask: Array | None, empty: Scalar | None, indices: bool
) -> Array | WithIndices:
    plan.check(x.dtype, indices)
    if not split_axes(plan, source):
        groups = WindowGroups(plan, x.ndim, mask)
    elif plan.is_whole:
        groups = SplitAxes(plan, source, x, mask)
    else:
        groups, x = _with_halos(plan, source, x, mask)
    pooled, result = pool_groups(groups, x, empty, indices), result_split(plan, source)
    if isinstance(pooled, tuple):
        return exchange.cleared(pooled[0], result), exchange.cleared(pooled[1], result, -1)
    return exchange.cleared(pooled, result)


def unpool(plan: Plan, target: Split, values: Array, indices: Array) -> Array:
    for axis in split_axes(plan, target):
        halo = unpooling_halo(axis, target)
        values, indices = exchange.fetch(values, halo), exchange.fetch(indices, halo)
        indices = jnp.where(exchange.needed(halo, indices), indices, -1)
    sizes = [axis.size for axis in plan.axes]
    local = jnp.zeros((), jnp.int32)
    here = indices >= 0
    for axis, coordinate in zip(plan.axes, jnp.unravel_index(indices, sizes), strict=True):
        block = target.block[axis.position]
        coordinate -= exchange.origin(target, axis.position)
        here &= (coordinate >= 0) & (coordinate < block)
        local = local * block + coordinate
    here &= indices < math.prod(sizes)
    blocks = tuple((axis.position, target.block[axis.position]) for axis in plan.axes)
    local = jnp.where(here, local, -1).astype(jnp.int32)
    placed = place(values, local, sizes=blocks, implementation=plan.implementation)
    return exchange.cleared(placed, target)


@overload
def pool_block(
    block: Values, spec: PoolSpec, partition: Partition, *, shape: tuple[int, ...] | None = ...,
    mask: Values | None = ..., return_indices: Literal[False] = ...,
) -> Array: ...  # fmt: skip
@overload
def pool_block(
    block: Values, spec: PoolSpec, partition: Partition, *, shape: tuple[int, ...] | None = ...,
    mask: Values | None = ..., return_indices: Literal[True],
) -> WithIndices: ...  # fmt: skip
@overload
def pool_block(
    block: Values, spec: PoolSpec, partition: Partition, *, shape: tuple[int, ...] | None = ...,
    mask: Values | None = ..., return_indices: bool,
) -> Array | WithIndices: ...  # fmt: skip
def pool_block(
    block: Values,
    spec: PoolSpec,
    partition: Partition,
    *,
    shape: tuple[int, ...] | None = None,
    mask: Values | None = None,
    return_indices: bool = False,
) -> Array | WithIndices:
    """Inside `shard_map`: this device's block of `spec(array)`, with the halos exchanged for you.

    Along an axis split `n` ways the result has `ceil(pooled size / n)` elements, with zeros past
    the true end. Values, indices and gradients are those of `sharded_pool`.

    Args:
        partition: How the full array is split, as in `shard_map`'s `in_specs`.
        shape: The full array's true shape, if its blocks end in padding.
        mask: Broadcasts against `block`.

    >>> mesh, spec = jax.make_mesh((2,), ("x",)), PoolSpec("max", 3, 1, "SAME", axes=0)
    >>> rows = jax.P("x")
    >>> on_blocks = jax.shard_map(mesh=mesh, in_specs=rows, out_specs=rows)
    >>> pool = on_blocks(lambda block: pool_block(block, spec, rows))
    >>> pool(jax.device_put(jnp.arange(4), jax.NamedSharding(mesh, rows))).tolist()
    [1, 2, 3, 3]
    """
    x = checks.array("block", block)
    source = split(x.shape, exchange.manual_mesh("pool_block"), partition)
    full = [size * count for size, count in zip(x.shape, source.shards, strict=True)]
    source = source.resized(full if shape is None else checks.shape("shape", shape))
    if len(source.shape) != x.ndim or source.block != x.shape:
        raise ValueError(
            f"`shape` {shape} does not split into blocks of {x.shape}. "
            "Each block must hold `ceil(size / devices)` elements along each axis."
        )
    plan = resolve(require_spec(spec), source.shape)
    indices = checks.flag("return_indices", return_indices)
    empty = None if spec.empty is None else checks.scalar("empty", spec.empty)
    return pool(plan, source, x, masks.for_axes(mask, x.shape, plan.positions), empty, indices)
