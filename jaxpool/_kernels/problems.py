"""What kernels are asked to do: a step of a problem. Problems count axes from the end."""

import abc
import dataclasses
import enum
import functools
import math
from collections.abc import Callable
from typing import ClassVar, Literal, Protocol, TypeAlias

import numpy as np
from jax import Array

from jaxpool._core import dtypes, geometry
from jaxpool._core.geometry import Axis
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import is_symbolic
from jaxpool._core.types import Shape


class Step(enum.StrEnum):
    """Each is a function of `(problem, *operands)`. `grouping` is what the problem describes."""

    TOTAL = "total"  # (x, *grouping): a linear reduction
    SPREAD = "spread"  # (cotangent, *grouping): its transpose
    EXTREME = "extreme"  # (x, *grouping): max or min
    EXTREME_AND_WINNER = "extreme_and_winner"  # the same, and which element won
    PICK = "pick"  # (tangent, winner, *grouping): reads a tangent at the winners
    ROUTE = "route"  # (cotangent, winner, *grouping): its transpose
    NORM = "norm"  # (x): an Lp norm
    NORM_TANGENT = "norm_tangent"  # (tangent, x, norms): its derivative
    NORM_GRADIENT = "norm_gradient"  # (cotangent, x, norms): the transpose of that

    @property
    def is_backward(self) -> bool:
        """Whether it turns an array of the result's shape into one of the input's."""
        return self in (Step.SPREAD, Step.ROUTE, Step.NORM_GRADIENT)


Results: TypeAlias = Array | tuple[Array, Array]
Kernel: TypeAlias = Callable[..., Results]


class Kernels(Protocol):
    """One way to do every step of some problems."""

    @property
    def description(self) -> str: ...

    def kernel(self, step: Step) -> Kernel: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem(abc.ABC):
    mode: Reduction
    dtype: np.dtype  # of the input

    # Whether `pick` and `route` need the grouping, or the winners say all.
    routes_by_grouping: ClassVar[bool] = True

    @property
    @abc.abstractmethod
    def sizes(self) -> dict[int, tuple[int, int]]:
        """Each pooled axis's position, with its size in the input and in the result.

        The other axes pass through: they keep their size, and how they are split across devices.
        """

    @property
    def first_step(self) -> Step:
        if self.mode in (Reduction.MAX, Reduction.MIN):
            return Step.EXTREME
        return Step.NORM if self.mode is Reduction.LP else Step.TOTAL

    @property
    def largest(self) -> bool:
        return self.mode is Reduction.MAX

    @property
    def identity(self) -> np.ndarray:
        return dtypes.identity(self.dtype, self.largest)

    @property
    def result_dtype(self) -> np.dtype:
        return dtypes.of_sum(self.dtype) if self.mode is Reduction.SUM else self.dtype

    @property
    def winner_dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    def pooled_shape(self, input_shape: Shape) -> Shape:
        return geometry.resized(input_shape, {at: out for at, (_, out) in self.sizes.items()})

    def input_shape(self, pooled_shape: Shape) -> Shape:
        return geometry.resized(pooled_shape, {at: size for at, (size, _) in self.sizes.items()})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Windows(Problem):
    """Max, min, sum, mean or Lp over windows. Max and min take an optional mask as their grouping.

    A mean divides by `divisor` if there is one, and otherwise by each window's count. A mean of
    integers keeps their dtype, rounding half to even.

    A winner has one digit for each axis, the number of the winning tap. The first axis has the
    highest, so that winners compare in row-major order.
    """

    axes: tuple[Axis, ...]
    divisor: float | None = None
    p: float = 2

    routes_by_grouping = False

    def __post_init__(self) -> None:
        # A lone window's stride means nothing, and XLA's partitioner misreads any but 1.
        axes = (dataclasses.replace(a, stride=1) if a.out == 1 else a for a in self.axes)
        object.__setattr__(self, "axes", tuple(axes))

    @property
    def sizes(self) -> dict[int, tuple[int, int]]:
        return {axis.position: (axis.size, axis.out) for axis in self.axes}

    @property
    def area(self) -> int:
        return math.prod(axis.window for axis in self.axes)

    @property
    def is_whole(self) -> bool:
        return all(axis.is_whole for axis in self.axes)

    @functools.cached_property
    def has_bit_fields(self) -> bool:
        """Whether a winner's digits are bit fields, as they are wherever those fit."""
        windows = [axis.window for axis in self.axes]
        if is_symbolic(*windows):
            return False
        return (windows[0] + 1) << sum((w - 1).bit_length() for w in windows[1:]) <= 2**31

    @functools.cached_property
    def places(self) -> tuple[int, ...]:
        """What one tap along each axis adds to a winner."""
        bases = [
            1 << (axis.window - 1).bit_length() if self.has_bit_fields else axis.window
            for axis in self.axes
        ]
        return tuple(math.prod(bases[index + 1 :]) for index in range(len(bases)))

    @property
    def shifts(self) -> tuple[int, ...]:
        return tuple(place.bit_length() - 1 for place in self.places)

    @property
    def winner_dtype(self) -> np.dtype:
        # One more value than the first axis needs, so that `no_winner` names none of its taps.
        bound = (self.axes[0].window + 1) * self.places[0] if self.has_bit_fields else 2**31
        return np.dtype(np.uint8 if bound <= 2**8 else np.uint16 if bound <= 2**16 else np.int32)

    @property
    def no_winner(self) -> np.ndarray:
        """All bits set."""
        return np.asarray(~np.zeros((), self.winner_dtype))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowProblem(Problem):
    """Turns `[..., rows, *features]` into `[..., groups, *features]`."""

    rows: int
    groups: int
    position: int  # of the rows

    @property
    def sizes(self) -> dict[int, tuple[int, int]]:
        return {self.position: (self.rows, self.groups)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Segments(RowProblem):
    """Max, min, sum, mean, sqrt, first or last over groups of rows.

    The grouping is int32: offsets `[..., groups + 1]` if `by_offsets`, else ids `[..., rows]`.
    A winner is a row number. An empty group gives 0 and the winner -1.
    """

    by_offsets: bool
    is_sorted: bool = False  # the ids, padding aside


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement(RowProblem):
    """Unpooling. The grouping names a group for each element, which keeps the last it gets."""

    mode: Reduction = Reduction.LAST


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
