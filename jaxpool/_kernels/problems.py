"""What kernels are asked to do. Problems are hashable, and count axes from the end."""

import dataclasses
import functools
import math
from typing import ClassVar

import numpy as np

from jaxpool._core import dtypes, geometry

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    mode: str
    dtype: np.dtype  # of the input

    # Whether `route` needs the guides, or the winners say all.
    routes_with_guides: ClassVar[bool] = False

    @property
    def selects(self) -> bool:
        return self.mode in ("max", "min")

    @property
    def largest(self) -> bool:
        return self.mode == "max"

    @property
    def identity(self) -> np.ndarray:
        return dtypes.identity(self.dtype, self.largest)

    @property
    def result_dtype(self) -> np.dtype:
        return dtypes.of_sum(self.dtype) if self.mode == "sum" else self.dtype

    @property
    def winner_dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    def pooled_shape(self, input_shape: Shape) -> Shape:
        raise NotImplementedError

    def input_shape(self, pooled_shape: Shape) -> Shape:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Windows(Problem):
    """Max, min, sum or mean over windows. Max and min take an optional mask as their guide.

    A mean divides by `divisor` if there is one, and otherwise by each window's count. A mean of
    integers keeps their dtype, rounding half to even.

    A winner is the winning tap's number along each axis, packed into bit fields with the first
    axis highest, so that winners compare in row-major order. In mode "drawn", which has only
    `pick` and `route`, the caller chooses the winners.
    """

    axes: tuple[geometry.Axis, ...]
    include_pad: tuple[bool, ...] = ()
    divisor: float | None = None

    @property
    def area(self) -> int:
        return math.prod(axis.window for axis in self.axes)

    @functools.cached_property
    def shifts(self) -> tuple[int, ...]:
        widths = [(axis.window - 1).bit_length() for axis in self.axes]
        return tuple(sum(widths[index + 1 :]) for index in range(len(widths)))

    @property
    def winner_bound(self) -> int:
        """One more value than the first axis needs, so that `no_winner` names none of its taps."""
        return (self.axes[0].window + 1) << self.shifts[0]

    @property
    def winner_dtype(self) -> np.dtype:
        bound = self.winner_bound
        return np.dtype(np.uint8 if bound <= 2**8 else np.uint16 if bound <= 2**16 else np.int32)

    @property
    def no_winner(self) -> np.ndarray:
        """All bits set."""
        return ~np.zeros((), self.winner_dtype)

    def pooled_shape(self, input_shape: Shape) -> Shape:
        return geometry.pooled_shape(input_shape, self.axes)

    def input_shape(self, pooled_shape: Shape) -> Shape:
        return geometry.resized(pooled_shape, {axis.position: axis.size for axis in self.axes})


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowProblem(Problem):
    """Turns `[..., rows, features]` into `[..., groups, features]`."""

    rows: int
    groups: int

    def pooled_shape(self, input_shape: Shape) -> Shape:
        return geometry.resized(input_shape, {-2: self.groups})

    def input_shape(self, pooled_shape: Shape) -> Shape:
        return geometry.resized(pooled_shape, {-2: self.rows})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Segments(RowProblem):
    """Max, min, sum, mean, sqrt, first or last over groups of rows.

    The guide is int32: offsets `[..., groups + 1]` if `by_offsets`, else ids `[..., rows]`.
    A winner is a row number. An empty group gives 0 and the winner -1.
    """

    by_offsets: bool
    is_sorted: bool = False  # the ids, padding aside

    routes_with_guides = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement(RowProblem):
    """Unpooling. The guide names a group for each element, and a group keeps the last it gets."""

    mode: str = "last"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regions(Problem):
    """Max or mean in the bins of boxes: `[..., *maps, C]` to `[..., boxes, *bins, C]`.

    The guides are the boxes `[..., boxes, 4]`, in pixels of the maps, and each one's image.
    A bin samples whole "pixels"; interpolated "points"; or each point's four weighted "corners".
    """

    maps: tuple[int, int, int]  # images, height, width
    boxes: int
    bins: tuple[int, int]
    sampling: str
    ratio: int = 0  # points per bin and axis; 0: about one per pixel
    aligned: bool = False

    routes_with_guides = True

    def most(self, size: int) -> int:
        """A bound on a bin's samples along an axis of `size`. They lie over half a pixel apart."""
        return self.ratio or 2 * size + 8

    def pooled_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-4], self.boxes, *self.bins, input_shape[-1])

    def input_shape(self, pooled_shape: Shape) -> Shape:
        return (*pooled_shape[:-4], *self.maps, pooled_shape[-1])
