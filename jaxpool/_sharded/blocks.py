"""Pooling and unpooling of one device's block, inside `shard_map`."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks, dtypes
from jaxpool._core.geometry import WindowAxis
from jaxpool._ops.unpool import place
from jaxpool._sharded import exchange, plan
from jaxpool._sharded.global_blocks import SpreadAxes
from jaxpool._sharded.split import Split, split
from jaxpool._window.execute import LaidWindows, Reduction, Tile, check, reduce_laid
from jaxpool._window.spec import PoolSpec, require_spec, resolve


def _with_halos(
    reduction: Reduction, source: Split, x: Array, mask: Array | None
) -> tuple[LaidWindows, Array]:
    result, inside = plan.result_split(reduction, source), None
    local = {axis.position: axis for axis in reduction.axes}
    for axis in plan.split_axes(reduction, source):
        at, halo = axis.position, plan.pooling_halo(axis, source)
        x = exchange.fetch(x, halo)
        if mask is not None and (mask.shape[at] > 1 or source.block[at] == 1):
            mask = exchange.fetch(mask, halo)
        if axis.is_padded or result.shape[at] != result.padded_shape[at]:
            inside = exchange.both(inside, exchange.within(halo, axis.stop, x))
        local[at] = WindowAxis(
            at, halo.length, result.block[at], axis.window, axis.stride, axis.dilation
        )
    origins = [exchange.origin(result, at) for at in local]
    return LaidWindows(reduction, mask, Tile(tuple(local.values()), origins, inside)), x


def pool(
    reduction: Reduction, source: Split, x: Array, mask: Array | None, empty: Any, indices: bool
) -> Any:
    check(reduction, source.shape, x.dtype, indices)
    if empty is not None:
        empty = dtypes.fill_value(empty, reduction.result_dtype(x.dtype))
    if not plan.split_axes(reduction, source):
        pooled = reduce_laid(LaidWindows(reduction, mask, None), x, empty, indices)
    elif plan.is_global(reduction):
        positions = tuple(axis.position for axis in reduction.axes)
        groups = SpreadAxes(x, source, positions, mask, reduction.implementation)
        pooled = groups.reduce(reduction, x, empty, indices)
    else:
        pooled = reduce_laid(*_with_halos(reduction, source, x, mask), empty, indices)
    result = plan.result_split(reduction, source)
    if indices:
        return exchange.cleared(pooled[0], result), exchange.cleared(pooled[1], result, -1)
    return exchange.cleared(pooled, result)


def unpool(reduction: Reduction, target: Split, values: Array, indices: Array) -> Array:
    for axis in plan.split_axes(reduction, target):
        halo = plan.unpooling_halo(axis, target)
        values, indices = exchange.fetch(values, halo), exchange.fetch(indices, halo)
        indices = jnp.where(exchange.needed(halo, indices), indices, -1)
    sizes = [axis.size for axis in reduction.axes]
    local: Any = 0
    here = indices >= 0
    for axis, coordinate in zip(reduction.axes, jnp.unravel_index(indices, sizes), strict=True):
        block = target.block[axis.position]
        coordinate -= exchange.origin(target, axis.position)
        here &= (coordinate >= 0) & (coordinate < block)
        local = local * block + coordinate
    here &= indices < math.prod(sizes)
    blocks = tuple((axis.position, target.block[axis.position]) for axis in reduction.axes)
    local = jnp.where(here, local, -1).astype(jnp.int32)
    placed = place(values, local, sizes=blocks, implementation=reduction.implementation)
    return exchange.cleared(placed, target)


def pool_block(
    block: ArrayLike,
    spec: PoolSpec,
    partition: Any,
    *,
    shape: tuple[int, ...] | None = None,
    mask: ArrayLike | None = None,
    return_indices: bool = False,
) -> Any:
    """Inside `shard_map`: this device's block of `spec(whole)`, with the halos exchanged for you.

    Along an axis split `n` ways the result has `ceil(pooled size / n)` elements, with zeros past
    the true end. Values, indices and gradients are those of `sharded_pool`.

    Args:
        partition: How the whole array is split, as in `shard_map`'s `in_specs`.
        shape: The whole array's true shape, if its blocks end in padding.
        mask: Broadcasts against `block`.

    >>> mesh, spec = jax.make_mesh((2,), ("x",)), PoolSpec("max", 3, 1, "SAME", axes=0)
    >>> rows = jax.P("x")
    >>> pool = jax.shard_map(lambda b: pool_block(b, spec, rows), mesh=mesh, out_specs=rows)
    >>> pool(jax.device_put(jnp.arange(4), jax.NamedSharding(mesh, rows))).tolist()
    [1, 2, 3, 3]
    """
    x = checks.array("block", block)
    source = split(x.shape, exchange.manual_mesh("pool_block"), partition)
    whole = [size * count for size, count in zip(x.shape, source.shards, strict=True)]
    source = source.resized(whole if shape is None else checks.shape("shape", shape))
    if len(source.shape) != x.ndim or source.block != x.shape:
        raise ValueError(
            f"`shape` {shape} does not split into blocks of {x.shape}. "
            "Each block must hold `ceil(size / devices)` elements along each axis."
        )
    reduction = resolve(require_spec(spec), source.shape)
    indices = checks.flag("return_indices", return_indices)
    return pool(reduction, source, x, checks.mask(mask, x.shape), spec.empty, indices)
