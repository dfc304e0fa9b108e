"""Pooling over the bins of boxes."""

import dataclasses
from typing import Literal, TypeAlias

from jaxpool._kernels.problems.base import Problem

Sampling: TypeAlias = Literal["pixels", "points", "corners"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regions(Problem):
    """Max or mean in the bins of boxes: `[..., *maps, C]` to `[..., boxes, *bins, C]`.

    The grouping is the boxes `[..., boxes, 4]`, in pixels of the maps, and each one's image.
    A bin samples whole "pixels"; interpolated "points"; or each point's four weighted "corners".
    """

    maps: tuple[int, int, int]  # images, height, width
    boxes: int
    bins: tuple[int, int]
    sampling: Sampling
    ratio: int = 0  # points per bin and axis; 0: about one per pixel
    aligned: bool = False

    @property
    def sizes(self) -> dict[int, tuple[int, int]]:
        return dict(enumerate(zip(self.maps, (self.boxes, *self.bins), strict=True), -4))

    def most(self, size: int) -> int:
        """A bound on a bin's samples along an axis of `size`. They lie over half a pixel apart."""
        return self.ratio or 2 * size + 8
