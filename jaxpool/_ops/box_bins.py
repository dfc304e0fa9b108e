"""Turns the corners of boxes into what the kernels take: each box's feature map, and its bins."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, division
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape
from jaxpool._kernels.boxes.problem import Sampling

MAX_SAMPLING_RATIO = 1024
MAX_LEVELS = 16
# Each mode of `roi_align`, as a kernel's mode and sampling.
_ALIGN_MODES: dict[str, tuple[Reduction, Sampling]] = {
    "mean": (Reduction.MEAN, "points"),
    "max": (Reduction.MAX, "corners"),
    "max_sample": (Reduction.MAX, "points"),
}
# In a pyramid, a box goes to the coarsest level whose least size it reaches. Those sizes are
# lowered by this many octaves (factors of 2), so that rounding cannot send a box of exactly
# `canonical_size` to a finer level.
_LEVEL_SLACK = 1e-6


class Level(NamedTuple):
    scales: tuple[float, ...]  # from the boxes' coordinates to the level's, for each axis
    least_volume: float = 0  # the volume, before scaling, of the smallest box on this level


@dataclasses.dataclass(frozen=True)
class Binning:
    """The checked, static arguments of a pooling over boxes."""

    bins: Shape
    levels: tuple[Level, ...]
    mode: Reduction = Reduction.MAX
    sampling: Sampling = "pixels"
    ratio: int = 0
    aligned: bool = False
    position_sensitive: bool = False
    differentiable_boxes: bool = False


def _scales(name: str, value: object, rank: int) -> tuple[float, ...]:
    return tuple(checks.positive(name, entry) for entry in checks.one_per_axis(name, value, rank))


def one_level(rank: int, spatial_scale: object) -> tuple[Level, ...]:
    return (Level(_scales("spatial_scale", spatial_scale, rank)),)


def pyramid(
    rank: int, spatial_scales: object, canonical_size: object, canonical_level: object
) -> tuple[Level, ...]:
    """Checks the scales of a feature pyramid, and returns its levels. The level of scale `2^-k`
    takes boxes whose side is at least `canonical_size * 2^(k - canonical_level)`.
    """
    checks.require_static("spatial_scales", spatial_scales)
    if not checks.is_sequence(spatial_scales) or not 0 < len(spatial_scales) <= MAX_LEVELS:
        raise ValueError(
            f"`spatial_scales`={spatial_scales!r} must list a scale for each of 1 to {MAX_LEVELS} "
            "levels, such as (1/4, 1/8, 1/16, 1/32)."
        )
    scales = [_scales("spatial_scales", entry, rank) for entry in spatial_scales]
    if any(math.prod(fine) <= math.prod(coarse) for fine, coarse in itertools.pairwise(scales)):
        raise ValueError(
            f"`spatial_scales`={spatial_scales!r} must fall from level to level. Put the finest "
            "level first, and write 1/4 for a stride of 4."
        )
    octaves = checks.integer("canonical_level", canonical_level, -32, 32) + _LEVEL_SLACK
    side = checks.positive("canonical_size", canonical_size) / 2**octaves
    return tuple(Level(own, math.prod(side / scale for scale in own)) for own in scales)


def pool_binning(levels: tuple[Level, ...], output_shape: object) -> Binning:
    return Binning(checks.integers("output_shape", output_shape, len(levels[0].scales)), levels)


def align_binning(
    levels: tuple[Level, ...],
    output_shape: object,
    sampling_ratio: object,
    aligned: object,
    mode: object,
    position_sensitive: object,
    differentiable_boxes: object,
) -> Binning:
    reduction, sampling = _ALIGN_MODES[checks.choice("mode", mode, _ALIGN_MODES)]
    # torchvision writes -1 for adaptive sampling.
    ratio = max(checks.integer("sampling_ratio", sampling_ratio, -1, MAX_SAMPLING_RATIO), 0)
    return dataclasses.replace(
        pool_binning(levels, output_shape),
        mode=reduction,
        sampling=sampling,
        ratio=ratio,
        aligned=checks.flag("aligned", aligned),
        position_sensitive=checks.flag("position_sensitive", position_sensitive),
        differentiable_boxes=checks.flag("differentiable_boxes", differentiable_boxes),
    )


def _level_numbers(levels: Sequence[Level], lows: list[Array], highs: list[Array]) -> Array:
    volume = functools.reduce(operator.mul, map(operator.sub, highs, lows))
    reached = ((volume >= level.least_volume).astype(jnp.int32) for level in levels[1:])
    return sum(reached, jnp.zeros_like(volume, jnp.int32))


def _span(binning: Binning, begin: Array, end: Array, bins: int) -> tuple[Array, Array]:
    """Where the first bin starts along one axis, and the bins' width."""
    # For `roi_pool`, the box's edges are rounded to whole pixels, and its length is divided by the
    # number of bins in float32, as in Fast R-CNN. Both end pixels belong to the box, hence the
    # `+ 1`.
    if binning.sampling == "pixels":
        first, last = (lax.round(edge).astype(jnp.float32) for edge in (begin, end))
        width = division.exactly(jnp.maximum(last - first + 1, 1), bins)
        return first.astype(begin.dtype), width.astype(begin.dtype)
    length = end - begin
    length = length if binning.aligned else jnp.where(length < 1, 1, length)
    return begin - 0.5 * binning.aligned, division.exactly(length, bins)


def place(binning: Binning, boxes: Array, images: Array, count: int) -> tuple[Array, Array]:
    """Returns the two arrays that describe boxes to a `Boxes` problem with `count` images: where
    each box's bins start and how wide they are, and which map it lies on.
    """
    rank = len(binning.bins)
    boxes = boxes if binning.differentiable_boxes else lax.stop_gradient(boxes)
    columns = list(jnp.unstack(boxes, axis=-1))
    lows, highs = columns[:rank][::-1], columns[rank:][::-1]  # a box lists the last axis first
    level = _level_numbers(binning.levels, lows, highs)
    edges, real = [], (images >= 0) & (images < count)
    for axis, own in enumerate(zip(lows, highs, strict=True)):
        scales = (jnp.full_like(own[0], entry.scales[axis]) for entry in binning.levels)
        scale = lax.select_n(level, *scales)
        edges.append([edge * scale for edge in own])
        real &= (jnp.abs(edges[-1][0]) < 2.0**60) & (jnp.abs(edges[-1][1]) < 2.0**60)
    spans = [
        _span(binning, jnp.where(real, begin, 0), jnp.where(real, end, 0), bins)
        for (begin, end), bins in zip(edges, binning.bins, strict=True)
    ]
    starts, widths = zip(*spans, strict=True)
    return jnp.stack([*starts, *widths], -1), jnp.where(real, level * count + images, -1)
