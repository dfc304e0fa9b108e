"""Moves halos between blocks, inside `shard_map`. JAX's transposes return their gradients."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import axiswise, checks, dtypes
from jaxpool._core.sharding import mesh_axes
from jaxpool._sharded.plan import Halo
from jaxpool._sharded.split import Split


def manual_mesh(caller: str) -> dict[str, int]:
    """The sizes of the mesh axes that the surrounding `shard_map` has made manual."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.manual_axes:
        raise ValueError(f"`{caller}` works inside `jax.shard_map`. Outside, use `sharded_pool`.")
    return {name: mesh.shape[name] for name in mesh.manual_axes}


def _send(x: Array, names: tuple[str, ...], pairs: Sequence[tuple[int, int]]) -> Array:
    """`lax.ppermute`, which numbers devices in the mesh's order, whatever the order of `names`."""
    mesh = jax.sharding.get_abstract_mesh()
    ordered = tuple(name for name in mesh.axis_names if name in names)
    rank = {
        place: number
        for number, place in enumerate(itertools.product(*(range(mesh.shape[n]) for n in ordered)))
    }
    ranks = [
        rank[tuple(place[names.index(name)] for name in ordered)]
        for place in itertools.product(*(range(mesh.shape[name]) for name in names))
    ]
    return lax.ppermute(x, ordered, [(ranks[source], ranks[target]) for source, target in pairs])


def _own(values: Sequence[int], names: tuple[str, ...]) -> int | Array:
    """This block's entry."""
    if len(set(values)) == 1:
        return values[0]
    return jnp.array(values, jnp.int32)[lax.axis_index(names)]


def fetch(x: Array, halo: Halo) -> Array:
    """This block's `halo.length` elements. Those that it does not need hold anything."""
    at = halo.position
    before: list[Array] = []
    after: list[Array] = []
    for distance, width, targets in halo.hops:
        edge = axiswise.stretch(x, at, halo.block - width if distance < 0 else 0, width)
        pairs = [(target + distance, target) for target in targets]
        (before if distance < 0 else after).append(_send(edge, halo.names, pairs))
    x = jnp.concatenate([*before, x, *after], at)
    left = sum(piece.shape[at] for piece in before)
    offsets = [start - i * halo.block + left for i, start in enumerate(halo.starts)]
    # A block that needs nothing may read wherever the others do.
    busy = [offset for offset, need in zip(offsets, halo.needs, strict=True) if need] or [0]
    low, high = min(busy), max(busy)
    x = axiswise.pad(x, at, -low, high + halo.length - x.shape[at], 0)
    offset = _own([min(max(offset, low), high) - low for offset in offsets], halo.names)
    return axiswise.stretch(x, at, offset, halo.length)


def _before(end: int | Array, start: int | Array, length: int, position: int, like: Array) -> Array:
    """Which of `length` elements along an axis, numbered from `start`, lie from 0 up to `end`."""
    at = axiswise.positions(length, position, like.ndim) + start
    return (at >= 0) & (at < end)


def within(halo: Halo, stop: int, like: Array) -> Array:
    """Which of the fetched elements are among the axis's first `stop`."""
    return _before(stop, _own(halo.starts, halo.names), halo.length, halo.position, like)


def needed(halo: Halo, like: Array) -> Array:
    """Which of the fetched elements this block needs, where its needs start at its start."""
    count = _own([len(need) for need in halo.needs], halo.names)
    return _before(count, 0, halo.length, halo.position, like)


def origin(split: Split, position: int) -> int | Array:
    """Where this block starts."""
    names = split.names[position]
    return lax.axis_index(names) * split.block[position] if names else 0


def real(split: Split, positions: Sequence[int], like: Array) -> Array | None:
    """Which of this block's elements are not padding along `positions`; None if all."""
    found = None
    for at in positions:
        if split.shape[at] != split.padded_shape[at]:
            found = both(
                found, _before(split.shape[at], origin(split, at), split.block[at], at, like)
            )
    return found


def both(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first & second


def cleared(x: Array, split: Split, fill: int = 0) -> Array:
    """The block with `fill` in its padding."""
    inside = real(split, range(-x.ndim, 0), x)
    return x if inside is None else jnp.where(inside, x, jnp.array(fill, x.dtype))


def halo_exchange(
    block: ArrayLike,
    axis_name: str | tuple[str, ...],
    axis: int,
    halo: int | tuple[int, int],
    *,
    fill: ArrayLike = 0,
) -> Array:
    """Inside `shard_map`: the block with its neighbours' nearest elements on both sides.

    For blocks of `n` elements, block `i` gets `array[i * n - low : (i + 1) * n + high]`. Halos
    wider than a block take several hops. Their gradients return to the blocks that own them.

    Args:
        axis_name: The mesh axis, or axes, that `axis` is split over.
        axis: The array axis.
        halo: `(low, high)`, or one width for both.
        fill: Stands beyond the ends of the full array.

    >>> mesh, rows = jax.make_mesh((2,), ("x",)), jax.P("x")
    >>> on_blocks = jax.shard_map(mesh=mesh, in_specs=rows, out_specs=rows)
    >>> widen = on_blocks(lambda block: halo_exchange(block, "x", 0, 1))
    >>> widen(jax.device_put(jnp.arange(1, 5), jax.NamedSharding(mesh, rows))).tolist()
    [0, 1, 2, 3, 2, 3, 4, 0]
    """
    x, names, manual = (
        checks.array("block", block),
        mesh_axes(axis_name),
        manual_mesh("halo_exchange"),
    )
    if not names or any(name not in manual for name in names):
        raise ValueError(
            f"`axis_name` {axis_name!r} is not manual here. Use one of {list(manual)}."
        )
    at = checks.integer("axis", axis, -x.ndim, x.ndim - 1) % x.ndim - x.ndim
    low, high = (checks.integer("halo", side, 0) for side in checks.one_per_axis("halo", halo, 2))
    size, count = x.shape[at], lax.axis_size(names)
    starts = tuple(i * size - low for i in range(count))
    needs = tuple(range(max(s, 0), min(s + low + size + high, size * count)) for s in starts)
    if size == 0:
        raise ValueError(f"`block` of shape {x.shape} is empty along `axis`={axis}. Check `axis`.")
    plan = Halo(at, names, size, low + size + high, starts, needs)
    beyond = dtypes.fill_value(checks.scalar("fill", fill), x.dtype, "fill")
    return jnp.where(within(plan, size * count, x), fetch(x, plan), beyond)
