"""Tells code inside `shard_map` where its block lies in the array, and which of it is padding.

All devices run one program, so a block's position is a traced value that comes from
`lax.axis_index`. Padding therefore cannot be sliced off, and is masked instead.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.sharding import vary_over
from jaxpool._sharded.halos import Halo, overlap, owned, shifted
from jaxpool._sharded.split import Split


def manual_mesh(caller: str) -> dict[str, int]:
    """The sizes of the mesh axes that the surrounding `shard_map` has made manual."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.manual_axes:
        raise ValueError(f"`{caller}` works inside `jax.shard_map`. Outside, use `sharded_pool`.")
    return {name: mesh.shape[name] for name in mesh.manual_axes}


def number(names: tuple[str, ...]) -> int | Array:
    """Returns the index of this device's block, along an array axis that is split over the mesh
    axes `names`.
    """
    return lax.axis_index(names) if names else 0


def own(values: Sequence[int], names: tuple[str, ...]) -> int | Array:
    """Returns this device's entry of `values`, which has one for each block. It stays a Python int
    if all entries are equal.
    """
    if len(set(values)) == 1:
        return values[0]
    return jnp.array(values, jnp.int32)[number(names)]


def origin(split: Split, position: int) -> int | Array:
    """Returns the index in the full array of this block's first element, along one axis."""
    return number(split.names[position]) * split.block[position]


def among(span: range, start: int | Array, length: int, position: int, ndim: int) -> Array:
    """Which of `length` positions along an axis, numbered from `start`, lie in `span`."""
    at = axiswise.positions(length, position, ndim) + start
    return (at >= span.start) & (at < span.stop)


def present(halo: Halo, ndim: int, part: range | None = None) -> Array:
    """Returns a mask of the positions in this block's tile, or in a `part` of it, that hold an
    element or a boundary's copy of one.
    """
    part = part or range(halo.length)
    start = own(halo.starts, halo.names) + part.start
    return among(halo.present, start, len(part), halo.position, ndim)


def real(split: Split, positions: Sequence[int]) -> Array | None:
    """Returns a mask of this block's true elements along the axes at `positions`, or None if those
    axes have no padding.
    """
    found, ndim = None, len(split.shape)
    for at in positions:
        if split.shape[at] != split.padded_shape[at]:
            elements = range(split.shape[at])
            found = both(found, among(elements, origin(split, at), split.block[at], at, ndim))
    return found


def both(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first & second


def cleared(x: Array, split: Split, fill: int = 0) -> Array:
    """Returns this device's block with `fill` in its padding."""
    inside = real(split, range(-x.ndim, 0))
    return x if inside is None else jnp.where(inside, x, jnp.array(fill, x.dtype))


def everywhere(x: Array, split: Split, position: int, span: range) -> Array:
    """Gives every device the elements `span` of the full array along one axis. Each is sent by a
    `psum` to which only its owner adds anything, so the span should be short.
    """
    names, parts = split.names[position], []
    for i, elements in enumerate(owned(split.shape[position], split.shards[position])):
        if part := shifted(overlap(span, elements), -elements.start):
            values = axiswise.stretch(x, position, part.start, len(part))
            wide = values.astype(dtypes.accumulator(x.dtype))
            total = lax.psum(vary_over(jnp.where(number(names) == i, wide, 0), names), names)
            parts.append(total.astype(x.dtype))
    return jnp.concatenate(parts, position)


def filled(x: Array, split: Split) -> Array:
    """Returns the block with copies of true elements in its padding. The copies take no gradient.

    A function that is finite on the true elements is then finite on the padding too, where a 0
    might give NaN.
    """
    for at in range(-x.ndim, 0):
        if (inside := real(split, [at])) is not None:
            constant = lax.stop_gradient(x)
            first = axiswise.stretch(constant, at, 0, 1)
            # If the last device's block holds only padding, it has no true element to copy. Every
            # device then copies the first element of the whole axis.
            if not owned(split.shape[at], split.shards[at])[-1]:
                first = everywhere(constant, split, at, range(1))
            x = jnp.where(inside, x, first)
    return x
