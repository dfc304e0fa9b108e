"""Layers that pool boxes."""

import dataclasses
from dataclasses import KW_ONLY

from jax import Array

from jaxpool._core.types import Implementation, IntArray, Ints, Values
from jaxpool._layers.base import Layer
from jaxpool._ops import roi


@dataclasses.dataclass(eq=False, repr=False)
class RoIPool(Layer):
    """The arguments of `jaxpool.roi_pool`."""

    output_shape: Ints
    _: KW_ONLY
    spatial_scale: float = 1.0
    implementation: Implementation = None

    _function = staticmethod(roi.roi_pool)

    def _check(self) -> None:
        roi.pool_binning(self.output_shape, self.spatial_scale)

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

    _function = staticmethod(roi.roi_align)

    def _check(self) -> None:
        roi.align_binning(**self._arguments(roi.align_binning))
