"""Pooling over regions of interest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jax import Array

from jaxpool._core.types import Implementation, IntArray, Ints, Values
from jaxpool._ops import box_bins, box_pooling

Scale: TypeAlias = float | Sequence[float] | np.ndarray  # for all axes, or for each


def roi_pool(
    inputs: Values,
    boxes: Values,
    output_shape: Ints,
    *,
    batch_indices: IntArray | None = None,
    spatial_scale: Scale = 1.0,
    implementation: Implementation = None,
) -> Array:
    """The max over the bins of each box, as in Fast R-CNN (Girshick, 2015).

    Scaled corners round half away from zero, and both ends count. Of a box's `n` pixels, bin `o`
    of `m` takes `floor(o * n / m)` to `ceil((o + 1) * n / m)`; a bin outside the image gives 0.
    Each bin's winner takes its gradient, and boxes get none.

    Args:
        inputs: `[images, height, width, channels]`, or with one or three pooled axes.
        boxes: `[boxes, 4]` or `[images, boxes, 4]`, as x1, y1, x2, y2. They may be traced.
            Where the batch is split across devices, use the second form: it sends nothing.
            A box lists the last axis first: x1, x2 in 1-D, and x1, y1, z1, x2, y2, z2 in 3-D.
        output_shape: The bins along each pooled axis, in the array's order, or one int for all.
        batch_indices: `[boxes]`: each box's image. Padding gives zeros: a negative index, or a
            box that is not finite. A traced index past the last image gives NaN, as in `jnp.take`.
        spatial_scale: Turns the boxes' coordinates into those of `inputs`. One for each axis
            follows the array's order, as `output_shape` does: z, y, x.
        implementation: "native", "xla" or "reference". None picks the fastest.

    Returns:
        `[*boxes.shape[:-1], *output_shape, channels]`.

    Examples:
        >>> x = jnp.arange(16).reshape(1, 4, 4, 1)
        >>> roi_pool(x, jnp.array([[0, 0, 3, 3]]), 2).squeeze().tolist()
        [[5, 7], [13, 15]]
    """
    levels, boxes, rank = box_pooling.arrays({"inputs": inputs}, boxes)
    binning = box_bins.pool_binning(box_bins.one_level(rank, spatial_scale), output_shape)
    return box_pooling.pool_boxes("inputs", levels, boxes, batch_indices, binning, implementation)


def roi_align(
    inputs: Values,
    boxes: Values,
    output_shape: Ints,
    *,
    batch_indices: IntArray | None = None,
    spatial_scale: Scale = 1.0,
    sampling_ratio: int = 2,
    aligned: bool = True,
    mode: str = "mean",
    position_sensitive: bool = False,
    differentiable_boxes: bool = True,
    implementation: Implementation = None,
) -> Array:
    """Pools bilinear samples on a grid in each bin of each box, as in Mask R-CNN (He et al., 2017).

    `y[bin] = mean(bilinear(x, point) for point in bin)`, where a point over a pixel outside the
    image gives 0. The gradient goes to each point's pixels by their weights. Samples are linear in
    1-D and trilinear in 3-D. Shapes and the other arguments are those of `roi_pool`.

    For torchvision's defaults, pass `sampling_ratio=-1, aligned=False, differentiable_boxes=False`.

    Args:
        sampling_ratio: Points per bin and axis. 0 or -1 adapts it to each box: `ceil(bin size)`.
        aligned: Pixel centres lie at 0.5. False is the original: at 0, and boxes span at least 1.
        mode: "mean"; "max_sample", the largest sample; or "max", which is ONNX's: the largest of
            the samples' weighted corners, `max(w * x)`. Only "mean" has native kernels.
        position_sensitive: Each bin has its own channels, as in R-FCN (Dai et al., 2016) and
            torchvision's `ps_roi_align`: of `n` bins, number `b` reads `inputs[..., b::n]`.
        differentiable_boxes: Whether the boxes have derivatives, as their points move over the map.
            False makes them constants, as torchvision does. Boxes that are not differentiated
            cost nothing either way.

    Examples:
        >>> x = jnp.arange(16.0).reshape(1, 4, 4, 1)
        >>> roi_align(x, jnp.array([[0, 0, 4, 4]]), 2).squeeze().tolist()
        [[2.5, 4.5], [10.5, 12.5]]
        >>> total = lambda boxes: roi_align(x, boxes, 1).sum()
        >>> jax.grad(total)(jnp.array([[1.0, 1.0, 3.0, 3.0]])).tolist()
        [[0.5, 2.0, 0.5, 2.0]]
    """
    levels, boxes, rank = box_pooling.arrays({"inputs": inputs}, boxes)
    binning = box_bins.align_binning(
        box_bins.one_level(rank, spatial_scale),
        output_shape,
        sampling_ratio,
        aligned,
        mode,
        position_sensitive,
        differentiable_boxes,
    )
    return box_pooling.pool_boxes("inputs", levels, boxes, batch_indices, binning, implementation)


def multiscale_roi_align(
    features: Sequence[Values],
    boxes: Values,
    output_shape: Ints,
    *,
    spatial_scales: Sequence[Scale] | np.ndarray,
    canonical_size: float = 224,
    canonical_level: int = 4,
    batch_indices: IntArray | None = None,
    sampling_ratio: int = 2,
    aligned: bool = True,
    mode: str = "mean",
    position_sensitive: bool = False,
    differentiable_boxes: bool = True,
    implementation: Implementation = None,
) -> Array:
    """`roi_align` on the level of a feature pyramid that suits each box (Lin et al., 2017).

    A level of scale `2^-k` is level `k`. A box goes to the coarsest level that is at most
    `canonical_level + log2(sqrt(area) / canonical_size)`, or else to the finest. In 1-D its length
    stands for `sqrt(area)`, and in 3-D the cube root of its volume. Each box is pooled only once.

    torchvision's `MultiScaleRoIAlign` is this with `aligned=False`. The other arguments are those
    of `roi_align`.

    Args:
        features: Up to 16 levels, finest first, with the same images, channels and dtype.
        boxes: In the image's coordinates.
        spatial_scales: Each level's `spatial_scale`, which is 1 over its stride. With one for each
            axis, their geometric mean gives `k`.
        canonical_size: The side of the smallest box that goes to `canonical_level`.

    Examples:
        >>> features = [jnp.full((1, 512 // step, 512 // step, 1), step) for step in (8, 16)]
        >>> boxes = jnp.array([[0, 0, 100, 100], [0, 0, 224, 224]])
        >>> pooled = multiscale_roi_align(features, boxes, 1, spatial_scales=(1 / 8, 1 / 16))
        >>> pooled.ravel().tolist()
        [8.0, 16.0]
    """
    if not isinstance(features, (list, tuple)):
        raise TypeError(
            f"`features` must be a list of levels, finest first, got {type(features).__name__}. "
            "For a dict pass `list(features.values())`, and for one level use `roi_align`."
        )
    if not features:
        raise ValueError("`features` is empty. Give it at least one level.")
    named = {f"features[{at}]": level for at, level in enumerate(features)}
    levels, boxes, rank = box_pooling.arrays(named, boxes)
    pyramid = box_bins.pyramid(rank, spatial_scales, canonical_size, canonical_level)
    if len(pyramid) != len(levels):
        raise ValueError(
            f"`spatial_scales` has {len(pyramid)} entries for {len(levels)} levels of `features`. "
            "Give one for each."
        )
    binning = box_bins.align_binning(
        pyramid,
        output_shape,
        sampling_ratio,
        aligned,
        mode,
        position_sensitive,
        differentiable_boxes,
    )
    return box_pooling.pool_boxes("features", levels, boxes, batch_indices, binning, implementation)
