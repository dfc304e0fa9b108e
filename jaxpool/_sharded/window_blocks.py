"""Pools windows that cross the blocks of a split array, inside `shard_map`.

The obvious way joins a block and its halos into one tile, which copies the whole block. Instead the
block is pooled where it lies, as if it had no neighbours. Only the outputs near its edges are then
wrong, and they are computed again from thin tiles. The whole tile is built only where those borders
are wide or differ between blocks, or for weights or a statistic that is a formula.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import jax
from jax import Array, lax

from jaxpool._core.geometry import Axis
from jaxpool._core.groups import Reduction
from jaxpool._core.types import WithIndices
from jaxpool._kernels.windows.groups import Tile
from jaxpool._kernels.windows.plan import Plan
from jaxpool._sharded import place, tiles
from jaxpool._sharded.halos import Halo, borders, overlap, pooling_halo, shifted, span_of
from jaxpool._sharded.plan import result_split, tiled_axes
from jaxpool._sharded.split import Split

Pooled: TypeAlias = Array | WithIndices
# Pools a tile, given the input, the mask and the weights on it.
Pool: TypeAlias = Callable[[Tile, Array, Array | None, Array | None], Pooled]

# All blocks of the result have one size, so a device may compute spare windows, whose results are
# dropped. With these reductions, such a window adds nothing to the gradient even if it holds NaN,
# so its elements need no mask.
_SELF_CONTAINED = (Reduction.MAX, Reduction.MIN, Reduction.SUM, Reduction.MEAN)
# A block's borders are the outputs whose windows reach into a halo. If they read more than this
# share of the block, one copy of the whole tile is cheaper than computing them a second time.
_MAX_BORDER_SHARE = 0.5


def _thin_borders(axes: Sequence[Axis], source: Split) -> dict[int, list[range]] | None:
    """Returns the outputs along each axis that need a halo, or None if it is better to pool the
    whole tile at once.
    """
    found, share = {}, 0.0
    for axis in axes:
        if (parts := borders(axis, source)) is None:
            return None
        found[axis.position] = parts
        share += sum(len(span_of(axis, part)) for part in parts) / source.block[axis.position]
    return found if share <= _MAX_BORDER_SHARE else None


def _in_place(axis: Axis, block: int, outputs: int) -> Axis:
    """Returns the geometry of a block's windows with plain padding in place of its halos."""
    high = max(span_of(axis, range(outputs)).stop - block, 0)
    return dataclasses.replace(axis, size=block, out=outputs, high=high, boundary=None)


def _tile(
    plan: Plan, source: Split, halos: Sequence[Halo], outputs: Mapping[int, range], careful: bool
) -> tuple[Tile, tiles.Box]:
    """Describes the windows for some of a block's `outputs`, and the part of its tile they read.

    `halos` are those that have been exchanged so far. If `careful`, elements that only dropped
    windows read are masked too, so that their NaN reaches no gradient.
    """
    result, of_axis = result_split(plan, source), {halo.position: halo for halo in halos}
    axes, inside, box = [], None, {}
    origins: list[int | Array] = []
    for axis in plan.axes:
        at = axis.position
        if axis not in tiled_axes(plan, source):
            axes.append(axis)
            origins.append(0)
            continue
        part = outputs.get(at, range(result.block[at]))
        origins.append(place.origin(result, at) + part.start)
        if (halo := of_axis.get(at)) is None:
            axes.append(_in_place(axis, source.block[at], len(part)))
            continue
        box[at] = shifted(span_of(axis, part), axis.low)
        axes.append(Axis(at, len(box[at]), len(part), axis.window, axis.stride, axis.dilation))
        read = range(min(-axis.low, 0), axis.reach)
        has_spare_windows = result.shape[at] != result.padded_shape[at]
        if (careful and has_spare_windows) or overlap(read, halo.present) != read:
            halo = dataclasses.replace(halo, present=overlap(read, halo.present))
            inside = place.both(inside, place.present(halo, len(source.shape), box[at]))
    return Tile(tuple(axes), origins, inside), box


def pool_windows(
    pool: Pool, plan: Plan, source: Split, x: Array, mask: Array | None, weights: Array | None
) -> Pooled:
    """Returns this device's block of the result. Any padding in that block holds arbitrary
    values.
    """
    careful = plan.mode.method not in _SELF_CONTAINED or weights is not None
    operands = jax.tree.map(lambda a: tiles.Widened.of(a, source.block), (x, mask, weights))
    halos: list[Halo] = []

    def pooled(outputs: Mapping[int, range]) -> Pooled:
        tile, box = _tile(plan, source, halos, outputs, careful)
        return pool(tile, *jax.tree.map(lambda operand: operand.read(box), operands))

    axes = tiled_axes(plan, source)
    thin = None if careful else _thin_borders(axes, source)
    result = None if thin is None else pooled({})
    # The borders of a later axis are pooled with the halos of the earlier axes too, so they also
    # correct the outputs in the corners.
    for axis in axes:
        halos.append(pooling_halo(axis, source))
        operands = jax.tree.map(lambda operand: operand.along(halos[-1]), operands)
        for border in thin[axis.position] if thin else ():
            replace = functools.partial(
                lax.dynamic_update_slice_in_dim,
                start_index=border.start,
                axis=x.ndim + axis.position,
            )
            result = jax.tree.map(replace, result, pooled({axis.position: border}))
    return pooled({}) if result is None else result
