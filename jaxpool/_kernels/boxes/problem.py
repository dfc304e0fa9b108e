"""Pooling over the bins of boxes."""

import dataclasses
import functools
import math
from typing import Literal, TypeAlias

from jaxpool._core.sizes import larger
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Problem

Sampling: TypeAlias = Literal["pixels", "points", "corners"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regions(Problem):
    """Max or mean in the bins of boxes: `[..., images, *level, C]` to `[..., boxes, *bins, C]`.

    A forward step takes an array for each level, and a backward step gives one for each.
    The grouping is spans and maps. Spans `[..., boxes, 2 * rank]` hold where the first bin starts
    along each axis, then the bins' widths, in pixels. A box's map is `level * images + image`, or
    -1 for padding.

    A bin samples whole "pixels"; interpolated "points"; or each point's weighted "corners".
    """

    images: int
    levels: tuple[Shape, ...]  # each one's size; "pixels" take only one
    boxes: int
    bins: Shape
    sampling: Sampling
    ratio: int = 0  # points per bin and axis; 0: about one per pixel
    position_sensitive: bool = False  # bin `b` of `n` reads the input's channels `b::n`
    differentiable_spans: bool = False
    slopes: tuple[int, ...] = ()  # the columns of the spans that the weights are differentiated by

    @property
    def rank(self) -> int:
        return len(self.bins)

    @property
    def channel_groups(self) -> int:
        return math.prod(self.bins) if self.position_sensitive else 1

    @property
    def sizes(self) -> dict[int, tuple[int, int]]:
        pairs = zip((self.images, *self.levels[0]), (self.boxes, *self.bins), strict=True)
        return dict(enumerate(pairs, -2 - self.rank))

    def pooled_shape(self, input_shape: Shape) -> Shape:
        return (*super().pooled_shape(input_shape)[:-1], input_shape[-1] // self.channel_groups)

    def input_shapes(self, pooled_shape: Shape) -> list[Shape]:
        batch, channels = pooled_shape[: -2 - self.rank], pooled_shape[-1] * self.channel_groups
        return [(*batch, self.images, *level, channels) for level in self.levels]

    def most(self, axis: int) -> int:
        """A bound on a bin's samples along `axis`. They lie over half a pixel apart."""
        return self.ratio or 2 * functools.reduce(larger, (size[axis] for size in self.levels)) + 8

    def derivatives(self) -> dict[int, "Regions"]:
        """For each column of the spans, the problem whose linear steps are the derivatives by it.

        Weights are piecewise linear along each axis, so no axis has a second derivative.
        """
        taken = {column % self.rank for column in self.slopes}
        return {
            column: dataclasses.replace(self, slopes=tuple(sorted((*self.slopes, column))))
            for column in range(2 * self.rank)
            if self.differentiable_spans and column % self.rank not in taken
        }
