"""Layers that pool boxes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np
from jax import Array

from jaxpool._core import checks
from jaxpool._core.types import Implementation, IntArray, Ints, Values
from jaxpool._layers.base import Layer
from jaxpool._ops import box_bins, roi
from jaxpool._ops.roi import Scale


def _likely_rank(*per_axis: object) -> int:
    """Guesses the number of pooled axes before any boxes are seen: the length of the first argument
    that has an entry for each axis, or else 2.
    """
    return next((len(value) for value in per_axis if checks.is_sequence(value) and len(value)), 2)


@dataclasses.dataclass(eq=False, repr=False)
class RoIPool(Layer):
    """The arguments of `jaxpool.roi_pool`."""

    output_shape: Ints
    _: KW_ONLY
    spatial_scale: Scale = 1.0
    implementation: Implementation = None

    _function = staticmethod(roi.roi_pool)

    def _levels(self) -> tuple[box_bins.Level, ...]:
        rank = _likely_rank(self.output_shape, self.spatial_scale)
        return box_bins.one_level(rank, self.spatial_scale)

    def _check(self) -> None:
        box_bins.pool_binning(self._levels(), self.output_shape)

    def __call__(
        self, inputs: Values, boxes: Values, batch_indices: IntArray | None = None
    ) -> Array:
        return self._run(inputs, boxes, batch_indices=batch_indices)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class RoIAlign(RoIPool):
    """The arguments of `jaxpool.roi_align`."""

    sampling_ratio: int = 2
    aligned: bool = True
    mode: str = "mean"
    position_sensitive: bool = False
    differentiable_boxes: bool = True

    _function = staticmethod(roi.roi_align)

    def _check(self) -> None:
        box_bins.align_binning(self._levels(), **self._arguments(box_bins.align_binning))


@dataclasses.dataclass(eq=False, repr=False)
class MultiScaleRoIAlign(Layer):
    """The arguments of `jaxpool.multiscale_roi_align`."""

    output_shape: Ints
    _: KW_ONLY
    spatial_scales: Sequence[Scale] | np.ndarray
    canonical_size: float = 224
    canonical_level: int = 4
    sampling_ratio: int = 2
    aligned: bool = True
    mode: str = "mean"
    position_sensitive: bool = False
    differentiable_boxes: bool = True
    implementation: Implementation = None

    _function = staticmethod(roi.multiscale_roi_align)

    def _check(self) -> None:
        scales = self.spatial_scales if checks.is_sequence(self.spatial_scales) else ()
        rank = _likely_rank(self.output_shape, *scales)
        levels = box_bins.pyramid(rank, **self._arguments(box_bins.pyramid))
        box_bins.align_binning(levels, **self._arguments(box_bins.align_binning))

    def __call__(
        self, features: Sequence[Values], boxes: Values, batch_indices: IntArray | None = None
    ) -> Array:
        return self._run(features, boxes, batch_indices=batch_indices)
