"""Upsampling of an array that is split across devices.

Each device fetches the few input elements under its block of the result, and repeats or
interpolates them. `jax.image.resize` would take the padding at the end of a split axis for data.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, checks, dtypes
from jaxpool._core.compiling import compiled
from jaxpool._core.geometry import Axis, resized
from jaxpool._core.sizes import ceil_div
from jaxpool._core.types import AnyMesh, Ints, Partition
from jaxpool._sharded import arguments, place, tiles
from jaxpool._sharded.arguments import Either, Same
from jaxpool._sharded.distribute import locate
from jaxpool._sharded.halos import Halo, owned, reading
from jaxpool._sharded.mapping import on_blocks
from jaxpool._sharded.padded import PaddedArray, padded_data
from jaxpool._sharded.split import Split


class _Scale(NamedTuple):
    position: int
    factor: int
    size: int  # the axis's size after upsampling


def _halo(scale: _Scale, source: Split, margin: int) -> Halo:
    """Plans the exchange that brings each block of the result the input elements under it, and
    `margin` more on both sides.
    """
    at, factor = scale.position, scale.factor
    blocks = owned(scale.size, source.shards[at])
    length = max(ceil_div(own.start % factor + len(blocks[0]), factor) for own in blocks)
    spans = [
        range(own.start // factor - margin, ceil_div(own.stop, factor) + margin if own else -margin)
        for own in blocks
    ]
    size = source.shape[at]
    axis = Axis(at, size, size, 1 + 2 * margin, low=margin, high=margin, boundary="edge")
    return reading(axis, source, length + 2 * margin, spans)


def _phases(x: Array, scale: _Scale, linear: bool) -> list[Array]:
    """Each element becomes `factor` results. This returns an array of every element's first result,
    one of every element's second, and so on.
    """
    at, factor = scale.position, scale.factor
    if not linear:
        return [x] * factor
    before, own, after = (axiswise.stretch(x, at, i, x.shape[at] - 2) for i in range(3))
    offsets = ((phase + 0.5) / factor - 0.5 for phase in range(factor))
    return [
        (1 - abs(offset)) * own + abs(offset) * (before if offset < 0 else after) if offset else own
        for offset in offsets
    ]


def _upsample_block(
    scales: Sequence[_Scale], source: Split, result: Split, linear: bool, block: Array
) -> Array:
    halos = [_halo(scale, source, int(linear)) for scale in scales]
    x = tiles.fetch(block, halos)
    x = x.astype(dtypes.working(x.dtype)) if linear else x
    for scale in scales:
        at, start = x.ndim + scale.position, place.origin(result, scale.position)
        x = lax.collapse(jnp.stack(_phases(x, scale, linear), at + 1), at, at + 2)
        aligned = result.block[at] % scale.factor == 0
        x = axiswise.stretch(
            x, scale.position, 0 if aligned else start % scale.factor, result.block[at]
        )
    return place.cleared(x.astype(dtypes.of_mean(block.dtype)) if linear else x, result)


@compiled
def _upsample(
    x: Either, *, scales: tuple[_Scale, ...], mesh: AnyMesh, source: Split, linear: bool
) -> Either:
    result = source.resized(resized(x.shape, {scale.position: scale.size for scale in scales}))
    function = functools.partial(_upsample_block, scales, source, result, linear)
    data = on_blocks(function, mesh, [source], result, padded_data(x, source))
    return arguments.finish(data, result, mesh, isinstance(x, PaddedArray))


def sharded_upsample(
    inputs: Same,
    factors: Ints,
    output_shape: Ints | None = None,
    *,
    method: Literal["nearest", "linear"] = "nearest",
    axes: Ints | None = None,
    mesh: AnyMesh | None = None,
    partition: Partition | None = None,
) -> Same:
    """`jax.image.resize` by whole factors, for an array split across devices.

    Only halos travel. A `PaddedArray` gives another. `mesh` and `partition` are those of
    `sharded_pool`.

    Args:
        factors: One for each of `axes`, which default to those before the last.
        output_shape: Sizes to crop the ends of `axes` to, as after pooling an odd size with
            `ceil_mode`.

    Examples:
        >>> x = jaxpool.distribute(jnp.array([1, 2, 3]), jax.make_mesh((2,), ("x",)), jax.P("x"))
        >>> sharded_upsample(x, 2, 5, axes=0).unpad().tolist()
        [1, 1, 2, 2, 3]
    """
    x, named = arguments.array("inputs", inputs), checks.axes(axes)
    entries = checks.sizes_per_axis("factors", factors, named)
    rank = len(entries)
    scales = []
    for at, factor, size in zip(
        checks.positions(named, rank, x.shape),
        checks.integers("factors", entries, rank),
        checks.one_per_axis("output_shape", output_shape, rank),
        strict=True,
    ):
        most = x.shape[at] * factor
        size = most if size is None else size
        if checks.integer("output_shape", size, 1, checks.MAX_INDEX) > most:
            raise ValueError(
                f"`output_shape` asks for {size} elements along axis {at}, which has {most} after "
                "upsampling. Pool with `ceil_mode=True`, so that odd sizes round up."
            )
        scales.append(_Scale(at, factor, int(cast(int, size))))
    checks.growth("factors", x.shape, resized(x.shape, {s.position: s.size for s in scales}))
    linear = checks.choice("method", method, ("nearest", "linear")) == "linear"
    mesh, source = locate(x, mesh, partition)
    return cast(Same, _upsample(x, scales=tuple(scales), mesh=mesh, source=source, linear=linear))
