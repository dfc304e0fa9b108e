"""`halo_exchange`: a block with its neighbours' nearest elements, for a stencil of one's own."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks, dtypes
from jaxpool._core.compiling import Scalar, compiled
from jaxpool._core.geometry import Axis
from jaxpool._core.sharding import Entry, mesh_axes
from jaxpool._core.types import Boundaries, Boundary, Ints
from jaxpool._sharded import place, tiles
from jaxpool._sharded.halos import Halo, pooling_halo
from jaxpool._sharded.split import split_of_block
from jaxpool._window import arguments


def _names(entry: object, manual: Sequence[str]) -> tuple[str, ...]:
    names = mesh_axes(cast(Entry, tuple(entry) if isinstance(entry, list) else entry))
    if any(name not in manual for name in names):
        raise ValueError(f"`axis_name` {entry!r} is not manual here. Use one of {list(manual)}.")
    return names


@compiled
def _widened(x: Array, fill: Scalar, *, halos: tuple[Halo, ...]) -> Array:
    present = functools.reduce(jnp.logical_and, (place.present(h, x.ndim) for h in halos))
    return jnp.where(present, tiles.fetch(x, halos), dtypes.fill_value(fill, x.dtype, "fill"))


def halo_exchange(
    block: ArrayLike,
    axis_name: Entry | Sequence[Entry],
    axis: Ints,
    halo: int | Sequence[int | tuple[int, int]],
    *,
    fill: ArrayLike = 0,
    boundary: Boundaries = None,
    shape: Sequence[int] | None = None,
) -> Array:
    """Inside `shard_map`: the block with its neighbours' nearest elements on both sides.

    For blocks of `n` elements, block `i` gets `array[i * n - low : (i + 1) * n + high]`. Halos
    wider than a block take several hops. Their gradients return to the blocks that own them.

    Args:
        axis_name: The mesh axis, or axes, that `axis` is split over; None if it is not split.
        axis: The array axis. With a sequence of axes the corners come too, and `axis_name` has an
            entry for each, as `halo` and `boundary` may.
        halo: `(low, high)`, or one width for both.
        fill: Stands beyond the ends of the full array, where there is no `boundary`.
        boundary: "wrap", "reflect", "symmetric" or "edge", as in `numpy.pad`.
        shape: The full array's true shape, if its blocks end in padding.

    Examples:
        >>> mesh, rows = jax.make_mesh((2,), ("x",)), jax.P("x")
        >>> on_blocks = jax.shard_map(mesh=mesh, in_specs=rows, out_specs=rows)
        >>> widen = on_blocks(lambda block: halo_exchange(block, "x", 0, 1, boundary="wrap"))
        >>> widen(jax.device_put(jnp.arange(1, 5), jax.NamedSharding(mesh, rows))).tolist()
        [4, 1, 2, 3, 2, 3, 4, 1]
    """
    x, manual = checks.array("block", block), place.manual_mesh("halo_exchange")
    several = checks.is_sequence(axis)
    named = cast(Sequence[object], axis if several else [axis])
    axes = [checks.integer("axis", at, -x.ndim, x.ndim - 1) % x.ndim - x.ndim for at in named]
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"`axis` {axis!r} must name at least one axis, and each only once.")
    if any(x.shape[at] == 0 for at in axes):
        raise ValueError(f"`block` of shape {x.shape} is empty along `axis`={axis}. Check `axis`.")
    entries, widths, boundaries = (
        checks.one_per_axis(name, value if several else [value], len(axes))
        for name, value in (("axis_name", axis_name), ("halo", halo), ("boundary", boundary))
    )
    names = {at: _names(entry, list(manual)) for at, entry in zip(axes, entries, strict=True)}
    used = [name for entry in names.values() for name in entry]
    if len(set(used)) < len(used):
        raise ValueError(f"`axis_name` {axis_name!r} repeats a mesh axis. Give each axis its own.")
    partition = [names.get(at) for at in range(-x.ndim, 0)]
    source = split_of_block(x.shape, manual, partition, shape, axes)

    halos = []
    for at, width, kind in zip(axes, widths, boundaries, strict=True):
        low, high = (checks.integer("halo", n, 0) for n in checks.one_per_axis("halo", width, 2))
        stencil = Axis(
            at,
            source.shape[at],
            source.padded_shape[at],
            low + 1 + high,
            low=low,
            high=high,
            boundary=cast(Boundary | None, arguments.boundary(kind, 1, None)),
        )
        halos.append(pooling_halo(stencil, source))
    return _widened(x, checks.scalar("fill", fill), halos=tuple(halos))
