"""What all pooling over boxes shares: the checks of its arrays, and the way to its kernels."""

import functools
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core import axiswise, checks, dtypes, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import surely_at_most
from jaxpool._core.types import Implementation
from jaxpool._kernels.boxes.problem import Boxes
from jaxpool._ops import box_bins
from jaxpool._ops.box_bins import Binning
from jaxpool._primitives.steps import Runner

# For error messages: the names of the pooled axes and of a box's coordinates, by rank.
_LAYOUTS = {
    1: ("length", "x1, x2"),
    2: ("height, width", "x1, y1, x2, y2"),
    3: ("depth, height, width", "x1, y1, z1, x2, y2, z2"),
}


@jax.custom_jvp
def _spoiled(pooled: Array, is_stray: Array) -> Array:
    return jnp.where(is_stray, dtypes.missing(pooled.dtype), pooled)


_spoiled.defjvps(lambda change, *_: change, None)


def _pool_on_levels(
    binning: Binning, how: Implementation, levels: list[Array], boxes: Array, images: Array | None
) -> Array:
    """Places the boxes on their levels, and runs the kernel. `images` says which image each box is
    on, unless there is only one or the boxes come for each image.
    """
    x, bins, rank = levels[0], binning.bins, len(binning.bins)
    dtype = x.dtype if binning.sampling == "pixels" else dtypes.of_mean(x.dtype)
    channels = x.shape[-1] // math.prod(bins) if binning.position_sensitive else x.shape[-1]
    shape = (*boxes.shape[:-1], *bins, channels)
    checks.growth("output_shape", x.shape, shape)
    if 0 in x.shape or 0 in shape:
        return jnp.zeros(shape, dtype)
    levels = [level.astype(dtypes.for_kernels(dtype)) for level in levels]
    # Boxes of rank 3 come as a list for each image. The images' axis is then a batch axis for the
    # kernel, and each entry of that batch has a single image.
    if boxes.ndim == 3:
        levels = [level[:, None] for level in levels]
    is_stray = None if images is None else images >= x.shape[0]
    images = jnp.zeros(boxes.shape[:-1], jnp.int32) if images is None else images
    corners = boxes.astype(dtypes.working(dtype))
    spans, maps = box_bins.place(binning, corners, images, levels[0].shape[-2 - rank])
    problem = Boxes(
        mode=binning.mode,
        dtype=levels[0].dtype,
        images=levels[0].shape[-2 - rank],
        levels=tuple(level.shape[-1 - rank : -1] for level in levels),
        boxes=maps.shape[-1],
        bins=bins,
        sampling=binning.sampling,
        ratio=binning.ratio,
        position_sensitive=binning.position_sensitive,
    )
    pixels = problem.images * sum(map(math.prod, problem.levels))
    checks.indexable("`inputs`", pixels * problem.channel_groups)
    if binning.sampling != "pixels":
        corner_bits = rank * (binning.mode is Reduction.MAX)
        samples = math.prod(map(problem.most, range(rank)))
        checks.indexable("One map's sampling grid", 2**corner_bits * samples)
    pooled = problem.pool(Runner(how), *levels, spans, maps).astype(dtype)
    if is_stray is None:
        return pooled
    # A box whose image does not exist gets NaN. The kernels already pass it no derivative, so
    # `_spoiled` leaves tangents as they are, which spares the gradient a pass.
    return _spoiled(pooled, axiswise.with_trailing_axes(is_stray, pooled.ndim))


@compiled
def _pool_boxes(
    levels: list[Array],
    boxes: Array,
    images: Array | None,
    *,
    binning: Binning,
    how: Implementation,
) -> Array:
    """Pools boxes with the result split across devices as the images, the boxes and the channels
    are.
    """
    image_split, *_, channel_split = sharding.entries(levels[0])
    box_split = sharding.entries(boxes)[-2]
    kept = (image_split, channel_split) if boxes.ndim == 3 else (channel_split,)
    taken = {name for entry in kept for name in sharding.mesh_axes(entry)}
    box_split = box_split if taken.isdisjoint(sharding.mesh_axes(box_split)) else None
    result = (*kept[:-1], box_split, *[None] * len(binning.bins), channel_split)
    pool = functools.partial(_pool_on_levels, binning, how)
    return sharding.automatically(pool, levels, boxes, images, result=result)


def arrays(named: Mapping[str, object], boxes: object) -> tuple[list[Array], Array, int]:
    """Checks the feature maps and the boxes, and returns them with the number of pooled axes.
    `named` holds each map under the name that an error should call it by.
    """
    levels, boxes = [checks.array(*pair) for pair in named.items()], checks.array("boxes", boxes)
    first, rank = levels[0], levels[0].ndim - 2
    if boxes.ndim in (2, 3) and boxes.shape[-1] in [2 * known for known in _LAYOUTS]:
        rank = boxes.shape[-1] // 2
    rank = rank if rank in _LAYOUTS else 2
    axes, corners = _LAYOUTS[rank]
    for name, x in zip(named, levels, strict=True):
        dtypes.require_real(name, x.dtype, "pooling over boxes")
        if x.ndim != rank + 2:
            raise ValueError(
                f"`{name}` has shape {x.shape}. For boxes of {corners}, give it "
                f"[images, {axes}, channels]."
            )
        if (x.shape[0], x.shape[-1], x.dtype) != (first.shape[0], first.shape[-1], first.dtype):
            raise ValueError(
                f"`{name}` is {x.dtype}{list(x.shape)}, and the first level is "
                f"{first.dtype}{list(first.shape)}. Give all the same images, channels and dtype."
            )
        if len(levels) > 1 and 0 in x.shape[1:-1]:
            raise ValueError(f"`{name}` has shape {x.shape}, and so no pixels. Leave it out.")
    if (
        boxes.ndim < 2
        or boxes.shape[-1] != 2 * rank
        or boxes.shape[:-2] not in ((), first.shape[:1])
    ):
        raise ValueError(
            f"`boxes` has shape {boxes.shape}. Give it [boxes, {2 * rank}] or "
            f"[{first.shape[0]}, boxes, {2 * rank}], as {corners}; a leading column of image "
            "numbers goes in `batch_indices`."
        )
    dtypes.require_real("boxes", boxes.dtype, "pooling over boxes")
    return levels, boxes, rank


def _images(batch_indices: object, name: str, count: int, boxes: Array) -> Array | None:
    width = boxes.shape[-1]
    if batch_indices is None:
        if boxes.ndim == 2 and count != 1:
            raise ValueError(
                f"`{name}` holds {count} images. Say which one each box is on with "
                f"`batch_indices`, or give `boxes` the shape [images, boxes, {width}]."
            )
        return None
    if boxes.ndim == 3:
        raise ValueError(
            f"`batch_indices` needs `boxes` of shape [boxes, {width}]. Flatten `boxes`."
        )
    images = checks.integer_array("batch_indices", batch_indices)
    checks.same_shape("batch_indices", images.shape, "`boxes[:, 0]`", boxes.shape[:1])
    host = checks.concrete(batch_indices)
    if host is not None and host.size and surely_at_most(count, int(host.max())):
        raise ValueError(
            f"`batch_indices` holds {host.max()}, and `{name}` has {count} images. "
            "Mark boxes that are padding with -1."
        )
    return images


def pool_boxes(
    name: str,
    levels: Sequence[Array],
    boxes: Array,
    batch_indices: object,
    binning: Binning,
    implementation: object,
) -> Array:
    """Pools what `arrays` has checked. `name` is the argument that the levels came from."""
    count, channels, bins = levels[0].shape[0], levels[0].shape[-1], math.prod(binning.bins)
    if binning.position_sensitive and channels % bins != 0:
        raise ValueError(
            f"`position_sensitive` gives each of the {bins} bins channels of its own, and `{name}` "
            f"has {channels}. Give it a multiple of {bins}."
        )
    images = _images(batch_indices, name, count, boxes)
    how = checks.implementation(implementation)
    return _pool_boxes(list(levels), boxes, images, binning=binning, how=how)
