"""Convolutions of an array that is split across devices, on the same halos as its pooling.

Each device fetches its halos, which makes the padding part of its tile, and runs an unpadded
convolution on that. XLA's own partitioning cannot keep an array split between layers unless its
sizes divide by the mesh.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import checks
from jaxpool._core.compiling import compiled
from jaxpool._core.geometry import Axis, pooled_shape, resized
from jaxpool._core.sharding import vary_together
from jaxpool._core.types import AnyMesh, Boundaries, Ints, Padding, Partition
from jaxpool._sharded import arguments, place, tiles
from jaxpool._sharded.arguments import Either, Same
from jaxpool._sharded.distribute import locate
from jaxpool._sharded.halos import pooling_halo
from jaxpool._sharded.mapping import on_blocks
from jaxpool._sharded.padded import PaddedArray, padded_data
from jaxpool._sharded.split import Split, split
from jaxpool._window.spec import PoolSpec, resolve


def _convolve_block(
    axes: Sequence[Axis], source: Split, result: Split, groups: int, x: Array, kernel: Array
) -> Array:
    halos = [pooling_halo(axis, source) for axis in axes]
    present = functools.reduce(jnp.logical_and, (place.present(halo, x.ndim) for halo in halos))
    tile, kernel = vary_together(jnp.where(present, tiles.fetch(x, halos), 0), kernel)
    rank = len(axes)
    channels_last, spatial = (0, rank + 1, *range(1, rank + 1)), range(rank)
    y = lax.conv_general_dilated(
        tile.reshape(math.prod(tile.shape[: -1 - rank]), *tile.shape[-1 - rank :]),
        kernel,
        [axis.stride for axis in axes],
        "VALID",
        rhs_dilation=[axis.dilation for axis in axes],
        dimension_numbers=lax.ConvDimensionNumbers(
            channels_last, (rank + 1, rank, *spatial), channels_last
        ),
        feature_group_count=groups,
    )
    return place.cleared(y.reshape(result.block), result)


@compiled
def _convolve(
    x: Either, kernel: Array, *, axes: tuple[Axis, ...], mesh: AnyMesh, source: Split, groups: int
) -> Either:
    result = source.resized(resized(pooled_shape(x.shape, axes), {-1: kernel.shape[-1]}))
    function = functools.partial(_convolve_block, axes, source, result, groups)
    dtype, splits = jnp.result_type(x.dtype, kernel), [source, split(kernel.shape, {}, ())]
    arrays = (array.astype(dtype) for array in (padded_data(x, source), kernel))
    data = on_blocks(function, mesh, splits, result, *arrays)
    return arguments.finish(data, result, mesh, isinstance(x, PaddedArray))


def sharded_conv(
    inputs: Same,
    kernel: ArrayLike,
    strides: Ints = 1,
    padding: Padding = "SAME",
    *,
    dilation: Ints = 1,
    feature_group_count: int = 1,
    boundary: Boundaries = None,
    mesh: AnyMesh | None = None,
    partition: Partition | None = None,
) -> Same:
    """`flax.linen.Conv`, less its bias, for an array split along any axes but the channels.

    Only halos travel, and the kernel's gradient is all-reduced. A `PaddedArray` gives another.
    `strides`, `padding`, `dilation` and `boundary` are those of `PoolSpec`, and `mesh` and
    `partition` those of `sharded_pool`.

    Args:
        inputs: `[*batch, *spatial, channels]`.
        kernel: `[*window, channels // feature_group_count, features]`, as Flax stores it.

    Examples:
        >>> mesh = jax.make_mesh((2,), ("x",))
        >>> x = jaxpool.distribute(jnp.arange(5.0)[:, None], mesh, jax.P("x"))
        >>> sharded_conv(x, jnp.ones((3, 1, 1))).unpad().tolist()
        [[1.0], [3.0], [6.0], [9.0], [7.0]]
    """
    x, weights = arguments.array("inputs", inputs), checks.array("kernel", kernel)
    groups = checks.integer("feature_group_count", feature_group_count)
    if (
        not 3 <= weights.ndim <= x.ndim + 1
        or weights.shape[-2] * groups != x.shape[-1]
        or weights.shape[-1] % groups
    ):
        raise ValueError(
            f"`kernel` of shape {weights.shape} does not fit `inputs` of shape {x.shape} with "
            f"`feature_group_count` {groups}. Pass [*window, channels per group, features]."
        )
    mesh, source = locate(x, mesh, partition)
    if source.names[-1]:
        raise ValueError(f"`partition` {source.partition} splits the channels. Give them None.")
    spec = PoolSpec(
        "sum", weights.shape[:-2], strides, padding, dilation=dilation, boundary=boundary
    )
    axes = resolve(spec, x.shape).axes
    return cast(Same, _convolve(x, weights, axes=axes, mesh=mesh, source=source, groups=groups))
