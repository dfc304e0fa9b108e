"""Layers that pool boxes."""

import dataclasses
from dataclasses import KW_ONLY

from jax import Array
from jax.typing import ArrayLike

from jaxpool._core.checks import IntArray, Ints
from jaxpool._layers.base import Layer
from jaxpool._ops import roi as regions


@dataclasses.dataclass(eq=False, repr=False)
class RoIPool(Layer):
    """`jaxpool.roi_pool` as a layer. Call it as `layer(inputs, boxes, batch_indices=None)`."""

    output_shape: Ints
    _: KW_ONLY
    spatial_scale: float = 1.0

    _function = staticmethod(regions.roi_pool)

    def _check(self) -> None:
        regions.pool_binning(self.output_shape, self.spatial_scale)

    def __call__(
        self, inputs: ArrayLike, boxes: ArrayLike, batch_indices: IntArray | None = None
    ) -> Array:
        return self._run(inputs, boxes, batch_indices=batch_indices)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class RoIAlign(RoIPool):
    """`jaxpool.roi_align` as a layer. Call it as `layer(inputs, boxes, batch_indices=None)`."""

    sampling_ratio: int = 2
    aligned: bool = True
    mode: str = "mean"

    _function = staticmethod(regions.roi_align)

    def _check(self) -> None:
        regions.align_binning(**self._arguments(regions.align_binning))
