"""Inside `shard_map`: where this block lies in its array, and which of it is padding."""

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
    """Of this block, along an axis that is split over `names`."""
    return lax.axis_index(names) if names else 0


def own(values: Sequence[int], names: tuple[str, ...]) -> int | Array:
    """This block's entry."""
    if len(set(values)) == 1:
        return values[0]
    return jnp.array(values, jnp.int32)[number(names)]


def origin(split: Split, position: int) -> int | Array:
    """Where this block starts."""
    return number(split.names[position]) * split.block[position]


def among(span: range, start: int | Array, length: int, position: int, ndim: int) -> Array:
    """Which of `length` positions along an axis, numbered from `start`, lie in `span`."""
    at = axiswise.positions(length, position, ndim) + start
    return (at >= span.start) & (at < span.stop)


def present(halo: Halo, ndim: int, part: range | None = None) -> Array:
    """Which positions of this block's tile, or of a `part` of it, hold something."""
    part = part or range(halo.length)
    start = own(halo.starts, halo.names) + part.start
    return among(halo.present, start, len(part), halo.position, ndim)


def real(split: Split, positions: Sequence[int]) -> Array | None:
    """Which of this block's elements are not padding along `positions`; None if all."""
    found, ndim = None, len(split.shape)
    for at in positions:
        if split.shape[at] != split.padded_shape[at]:
            elements = range(split.shape[at])
            found = both(found, among(elements, origin(split, at), split.block[at], at, ndim))
    return found


def both(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first & second


def cleared(x: Array, split: Split, fill: int = 0) -> Array:
    """The block with `fill` in its padding."""
    inside = real(split, range(-x.ndim, 0))
    return x if inside is None else jnp.where(inside, x, jnp.array(fill, x.dtype))


def everywhere(x: Array, split: Split, position: int, span: range) -> Array:
    """A few elements along an axis, on all the blocks of that axis."""
    names, parts = split.names[position], []
    for i, elements in enumerate(owned(split.shape[position], split.shards[position])):
        if part := shifted(overlap(span, elements), -elements.start):
            values = axiswise.stretch(x, position, part.start, len(part))
            wide = values.astype(dtypes.accumulator(x.dtype))
            total = lax.psum(vary_over(jnp.where(number(names) == i, wide, 0), names), names)
            parts.append(total.astype(x.dtype))
    return jnp.concatenate(parts, position)


def filled(x: Array, split: Split) -> Array:
    """The block with copies of true elements in its padding, which take no gradient.

    Whatever is finite on the true elements then is on the padding, where 0 might give NaN.
    """
    for at in range(-x.ndim, 0):
        if (inside := real(split, [at])) is not None:
            constant = lax.stop_gradient(x)
            first = axiswise.stretch(constant, at, 0, 1)
            if not owned(split.shape[at], split.shards[at])[-1]:  # a block of nothing but padding
                first = everywhere(constant, split, at, range(1))
            x = jnp.where(inside, x, first)
    return x
