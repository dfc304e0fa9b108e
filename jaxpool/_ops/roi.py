"""Pooling over regions of interest."""

import dataclasses
import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, dtypes, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import surely_at_most
from jaxpool._core.types import Implementation, IntArray, Ints, Values
from jaxpool._kernels.problems import Regions, Sampling
from jaxpool._primitives import steps

MAX_SAMPLING_RATIO = 1024
# Each mode of `roi_align`, as a kernel's mode and sampling.
_ALIGN_MODES: dict[str, tuple[Reduction, Sampling]] = {
    "mean": (Reduction.MEAN, "points"),
    "max": (Reduction.MAX, "corners"),
    "max_sample": (Reduction.MAX, "points"),
}


@dataclasses.dataclass(frozen=True)
class Binning:
    """The arguments that do not depend on the arrays."""

    bins: tuple[int, int]
    scale: float
    mode: Reduction = Reduction.MAX
    sampling: Sampling = "pixels"
    ratio: int = 0
    aligned: bool = False


def pool_binning(output_shape: object, spatial_scale: object) -> Binning:
    height, width = checks.integers("output_shape", output_shape, 2)
    return Binning((height, width), checks.positive("spatial_scale", spatial_scale))


def align_binning(
    output_shape: object,
    spatial_scale: object,
    sampling_ratio: object,
    aligned: object,
    mode: object,
) -> Binning:
    reduction, sampling = _ALIGN_MODES[checks.choice("mode", mode, _ALIGN_MODES)]
    # torchvision writes -1 for adaptive sampling.
    ratio = max(checks.integer("sampling_ratio", sampling_ratio, -1, MAX_SAMPLING_RATIO), 0)
    return dataclasses.replace(
        pool_binning(output_shape, spatial_scale),
        mode=reduction, sampling=sampling, ratio=ratio, aligned=checks.flag("aligned", aligned),
    )  # fmt: skip


def _pool_boxes(
    binning: Binning, implementation: Implementation, x: Array, boxes: Array, images: Array | None
) -> Array:
    dtype = x.dtype if binning.sampling == "pixels" else dtypes.of_mean(x.dtype)
    shape = (*boxes.shape[:-1], *binning.bins, x.shape[-1])
    checks.growth("output_shape", x.shape, shape)
    if 0 in x.shape or 0 in shape:
        return jnp.zeros(shape, dtype)
    x = x.astype(dtypes.carrier(dtype))
    x = x[:, None] if boxes.ndim == 3 else x  # each image is a batch of its own
    problem = Regions(
        mode=binning.mode, dtype=x.dtype, maps=(x.shape[-4], x.shape[-3], x.shape[-2]),
        boxes=boxes.shape[-2], bins=binning.bins, sampling=binning.sampling, ratio=binning.ratio,
        aligned=binning.aligned,
    )  # fmt: skip
    checks.indexable("`inputs`", math.prod(problem.maps))
    checks.indexable("One map's sampling grid", 4 * math.prod(map(problem.most, problem.maps[1:])))
    corners = lax.stop_gradient(boxes).astype(dtypes.working(dtype)) * binning.scale
    images = jnp.zeros(boxes.shape[:-1], jnp.int32) if images is None else images
    return steps.pool(problem, implementation, x, corners, images).astype(dtype)


@compiled
def _pool(
    x: Array, boxes: Array, images: Array | None, *, binning: Binning, how: Implementation
) -> Array:
    image_split, *_, channel_split = sharding.entries(x)
    box_split = sharding.entries(boxes)[-2]
    kept = (image_split, channel_split) if boxes.ndim == 3 else (channel_split,)
    taken = {name for entry in kept for name in sharding.mesh_axes(entry)}
    box_split = box_split if taken.isdisjoint(sharding.mesh_axes(box_split)) else None
    pool = functools.partial(_pool_boxes, binning, how)
    return sharding.automatically(
        pool, x, boxes, images, result=(*kept[:-1], box_split, None, None, channel_split)
    )


def _images(batch_indices: object, x: Array, boxes: Array) -> Array | None:
    if batch_indices is None:
        if boxes.ndim == 2 and x.shape[0] != 1:
            raise ValueError(
                f"`inputs` holds {x.shape[0]} images. Say which one each box is on with "
                "`batch_indices`, or give `boxes` the shape [images, boxes, 4]."
            )
        return None
    if boxes.ndim == 3:
        raise ValueError("`batch_indices` needs `boxes` of shape [boxes, 4]. Flatten `boxes`.")
    images, host = (
        checks.integer_array("batch_indices", batch_indices),
        checks.concrete(batch_indices),
    )
    checks.same_shape("batch_indices", images.shape, "`boxes[:, 0]`", boxes.shape[:1])
    if host is not None and host.size and surely_at_most(x.shape[0], int(host.max())):
        raise ValueError(
            f"`batch_indices` holds {host.max()}, and `inputs` has {x.shape[0]} images. "
            "Mark boxes that are padding with -1."
        )
    return images


def _regions(
    inputs: Values, boxes: Values, batch_indices: object, binning: Binning, implementation: object
) -> Array:
    x, boxes = checks.array("inputs", inputs), checks.array("boxes", boxes)
    if x.ndim != 4:
        raise ValueError(
            f"`inputs` has shape {x.shape}. Give it [images, height, width, channels]."
        )
    if boxes.ndim < 2 or boxes.shape[-1] != 4 or boxes.shape[:-2] not in ((), x.shape[:1]):
        raise ValueError(
            f"`boxes` has shape {boxes.shape}. Give it [boxes, 4] or [{x.shape[0]}, boxes, 4], as "
            "x1, y1, x2, y2; a leading column of image numbers goes in `batch_indices`."
        )
    for name, array in (("inputs", x), ("boxes", boxes)):
        dtypes.require_real(name, array.dtype, "pooling over boxes")
    return _pool(
        x,
        boxes,
        _images(batch_indices, x, boxes),
        binning=binning,
        how=checks.implementation(implementation),
    )


def roi_pool(
    inputs: Values,
    boxes: Values,
    output_shape: Ints,
    *,
    batch_indices: IntArray | None = None,
    spatial_scale: float = 1.0,
    implementation: Implementation = None,
) -> Array:
    """The max over the bins of each box, as in Fast R-CNN (Girshick, 2015).

    Scaled corners round half away from zero, and both ends count. Of a box's `n` pixels, bin `o`
    of `m` takes `floor(o * n / m)` to `ceil((o + 1) * n / m)`; a bin outside the image gives 0.
    Each bin's winner takes its gradient, and boxes get none.

    Args:
        inputs: `[images, height, width, channels]`.
        boxes: `[boxes, 4]` or `[images, boxes, 4]`, as x1, y1, x2, y2. They may be traced.
            Where the batch is split across devices, use the second form: it sends nothing.
        output_shape: The bins along the height and the width, or one int for both.
        batch_indices: `[boxes]`: each box's image. Padding gives zeros: a negative index, a
            traced one that is too large, or a box that is not finite.
        spatial_scale: Turns the boxes' coordinates into those of `inputs`.
        implementation: "xla" or "reference"; there are no native kernels for boxes.

    Returns:
        `[*boxes.shape[:-1], *output_shape, channels]`.

    >>> x = jnp.arange(16).reshape(1, 4, 4, 1)
    >>> roi_pool(x, jnp.array([[0, 0, 3, 3]]), 2).squeeze().tolist()
    [[5, 7], [13, 15]]
    """
    return _regions(
        inputs, boxes, batch_indices, pool_binning(output_shape, spatial_scale), implementation
    )


def roi_align(
    inputs: Values,
    boxes: Values,
    output_shape: Ints,
    *,
    batch_indices: IntArray | None = None,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 2,
    aligned: bool = True,
    mode: str = "mean",
    implementation: Implementation = None,
) -> Array:
    """Pools bilinear samples on a grid in each bin of each box, as in Mask R-CNN (He et al., 2017).

    `y[bin] = mean(bilinear(x, point) for point in bin)`, where a point over a pixel outside the
    image gives 0. The gradient goes to each point's four pixels by their weights; boxes get none.
    Shapes and the other arguments are those of `roi_pool`.

    Two defaults differ from torchvision's, which are `sampling_ratio=-1` and `aligned=False`.

    Args:
        sampling_ratio: Points per bin and axis. 0 or -1 adapts it to each box: `ceil(bin size)`.
        aligned: Pixel centres lie at 0.5. False is the original: at 0, and boxes span at least 1.
        mode: "mean"; "max_sample", the largest sample; or "max", which is ONNX's: the largest of
            the samples' weighted corners, `max(w * x)`.

    >>> x = jnp.arange(16.0).reshape(1, 4, 4, 1)
    >>> roi_align(x, jnp.array([[0, 0, 4, 4]]), 2).squeeze().tolist()
    [[2.5, 4.5], [10.5, 12.5]]
    """
    binning = align_binning(output_shape, spatial_scale, sampling_ratio, aligned, mode)
    return _regions(inputs, boxes, batch_indices, binning, implementation)
