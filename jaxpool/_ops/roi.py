"""Pooling over regions of interest."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool import _primitives as autodiff
from jaxpool._core import checks, dtypes
from jaxpool._core.checks import IntArray, Ints
from jaxpool._core.sharding import staged
from jaxpool._kernels.problems import Regions

MAX_SAMPLING_RATIO = 1024
# Each mode of `roi_align`, as a kernel's mode and sampling.
_ALIGN_MODES = {
    "mean": ("mean", "points"),
    "max": ("max", "corners"),
    "max_sample": ("max", "points"),
}


@dataclasses.dataclass(frozen=True)
class Binning:
    """The arguments that do not depend on the arrays."""

    bins: Any
    scale: float
    mode: str = "max"
    sampling: str = "pixels"
    ratio: int = 0
    aligned: bool = False


def pool_binning(output_shape: Any, spatial_scale: Any) -> Binning:
    bins = checks.integers("output_shape", output_shape, 2)
    return Binning(bins, checks.positive("spatial_scale", spatial_scale))


def align_binning(
    output_shape: Any, spatial_scale: Any, sampling_ratio: Any, aligned: Any, mode: Any
) -> Binning:
    mode, sampling = _ALIGN_MODES[checks.choice("mode", mode, _ALIGN_MODES)]
    # torchvision writes -1 for adaptive sampling.
    ratio = max(checks.integer("sampling_ratio", sampling_ratio, -1, MAX_SAMPLING_RATIO), 0)
    return dataclasses.replace(
        pool_binning(output_shape, spatial_scale),
        mode=mode, sampling=sampling, ratio=ratio, aligned=checks.flag("aligned", aligned),
    )  # fmt: skip


@staged
def _pool(x: Array, boxes: Array, images: Array, *, binning: Binning) -> Array:
    dtype = x.dtype if binning.sampling == "pixels" else dtypes.of_mean(x.dtype)
    shape = (*boxes.shape[:-1], *binning.bins, x.shape[-1])
    checks.growth("output_shape", x.shape, shape)
    if 0 in x.shape or 0 in shape:
        return jnp.zeros(shape, dtype)
    x = x.astype(np.uint8 if dtype == bool else dtype)
    x = x[:, None] if boxes.ndim == 3 else x  # each image is a batch of its own
    problem = Regions(
        mode=binning.mode, dtype=x.dtype, maps=(x.shape[-4], x.shape[-3], x.shape[-2]),
        boxes=boxes.shape[-2], bins=binning.bins, sampling=binning.sampling, ratio=binning.ratio,
        aligned=binning.aligned,
    )  # fmt: skip
    checks.indexable("`inputs`", math.prod(problem.maps))
    checks.indexable("One map's sampling grid", 4 * math.prod(map(problem.most, problem.maps[1:])))
    corners = lax.stop_gradient(boxes).astype(dtypes.working(dtype)) * binning.scale
    return autodiff.pool(problem, x, corners, images).astype(dtype)


def _images(batch_indices: Any, x: Array, boxes: Array) -> Array:
    if batch_indices is None:
        if boxes.ndim == 2 and len(x) != 1:
            raise ValueError(
                f"`inputs` holds {len(x)} images. Say which one each box is on with "
                "`batch_indices`, or give `boxes` the shape [images, boxes, 4]."
            )
        return jnp.zeros(boxes.shape[:-1], jnp.int32)
    if boxes.ndim == 3:
        raise ValueError("`batch_indices` needs `boxes` of shape [boxes, 4]. Flatten `boxes`.")
    images, host = (
        checks.integer_array("batch_indices", batch_indices),
        checks.concrete(batch_indices),
    )
    checks.same_shape("batch_indices", images.shape, "`boxes[:, 0]`", boxes.shape[:1])
    if host is not None and host.size and host.max() >= len(x):
        raise ValueError(
            f"`batch_indices` holds {host.max()}, and `inputs` has {len(x)} images. "
            "Mark boxes that are padding with -1."
        )
    return images


def _regions(inputs: Any, boxes: Any, batch_indices: Any, binning: Binning) -> Array:
    x, boxes = checks.array("inputs", inputs), checks.array("boxes", boxes)
    if x.ndim != 4:
        raise ValueError(
            f"`inputs` has shape {x.shape}. Give it [images, height, width, channels]."
        )
    if boxes.ndim < 2 or boxes.shape[-1] != 4 or boxes.shape[:-2] not in ((), x.shape[:1]):
        raise ValueError(
            f"`boxes` has shape {boxes.shape}. Give it [boxes, 4] or [{len(x)}, boxes, 4], as "
            "x1, y1, x2, y2; a leading column of image numbers goes in `batch_indices`."
        )
    for name, array in (("inputs", x), ("boxes", boxes)):
        dtypes.require_real(name, array.dtype, "pooling over boxes")
    return _pool(x, boxes, _images(batch_indices, x, boxes), binning=binning)


def roi_pool(
    inputs: ArrayLike,
    boxes: ArrayLike,
    output_shape: Ints,
    *,
    batch_indices: IntArray | None = None,
    spatial_scale: float = 1.0,
) -> Array:
    """The max over the bins of each box, as in Fast R-CNN (Girshick, 2015).

    Scaled corners round half away from zero, and both ends count. Of a box's `n` pixels, bin `o`
    of `m` takes `floor(o * n / m)` to `ceil((o + 1) * n / m)`; a bin outside the image gives 0.
    Each bin's winner takes its gradient, and boxes get none.

    Args:
        inputs: `[images, height, width, channels]`.
        boxes: `[boxes, 4]` or `[images, boxes, 4]`, as x1, y1, x2, y2. They may be traced.
        output_shape: The bins along the height and the width, or one int for both.
        batch_indices: `[boxes]`: each box's image. Padding gives zeros: a negative index, a
            traced one that is too large, or a box that is not finite.
        spatial_scale: Turns the boxes' coordinates into those of `inputs`.

    Returns:
        `[*boxes.shape[:-1], *output_shape, channels]`.

    >>> x = jnp.arange(16).reshape(1, 4, 4, 1)
    >>> roi_pool(x, jnp.array([[0, 0, 3, 3]]), 2).squeeze().tolist()
    [[5, 7], [13, 15]]
    """
    return _regions(inputs, boxes, batch_indices, pool_binning(output_shape, spatial_scale))


def roi_align(
    inputs: ArrayLike,
    boxes: ArrayLike,
    output_shape: Ints,
    *,
    batch_indices: IntArray | None = None,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 2,
    aligned: bool = True,
    mode: str = "mean",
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
    return _regions(inputs, boxes, batch_indices, binning)
