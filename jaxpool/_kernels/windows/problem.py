"""Pooling over windows and bins."""

import dataclasses
import functools
import math
from typing import Self

import numpy as np

from jaxpool._core import geometry
from jaxpool._core.geometry import Axis, Footprint
from jaxpool._core.sizes import is_symbolic
from jaxpool._kernels.common.problem import Problem, Step


@dataclasses.dataclass(frozen=True, kw_only=True)
class Windows(Problem):
    """Max, min, sum or mean over windows. Max and min may have a mask as grouping.

    A mean divides by `divisor` if there is one, and otherwise by each window's count. A mean of
    integers keeps their dtype, rounding half to even.

    A winner has one digit for each axis, the number of the winning tap. The first axis has the
    highest, so that winners compare in row-major order.
    """

    axes: tuple[Axis, ...]
    divisor: float | None = None
    footprint: Footprint | None = None  # the taps that are read, if not all; a mean cannot have one
    binomial: bool = False  # a sum's taps have binomial weights, which add up to 1
    # Whether the input is computed from the caller's array, as a masked or weighted term is. The
    # table then prefers kernels that XLA can fuse with that work.
    pools_terms: bool = False

    routes_by_grouping = False

    def __post_init__(self) -> None:
        # A single window's stride means nothing, and XLA's partitioner misreads any but 1.
        axes = (dataclasses.replace(a, stride=1) if a.out == 1 else a for a in self.axes)
        object.__setattr__(self, "axes", tuple(axes))

    @property
    def sizes(self) -> dict[int, tuple[int, int]]:
        return {axis.position: (axis.size, axis.out) for axis in self.axes}

    @property
    def statistic(self) -> str:
        return str(self.mode)

    @property
    def subject(self) -> str:
        kind = "bins of up to" if any(axis.adaptive for axis in self.axes) else "windows"
        sides = "x".join(str(axis.window) for axis in self.axes)
        return f"{self.statistic} of {'whole axes' if self.is_whole else kind} {sides}"

    @property
    def area(self) -> int:
        return geometry.area(self.axes)

    @property
    def tap_count(self) -> int:
        return len(self.footprint) if self.footprint else self.area

    @property
    def is_whole(self) -> bool:
        return geometry.are_whole(self.axes) and self.is_uniform

    @property
    def is_uniform(self) -> bool:
        """Whether all of a window's taps count, and count alike."""
        return self.footprint is None and not self.binomial

    @property
    def gradient_is_a_broadcast(self) -> bool:
        return self.is_whole and (self.first_step is Step.EXTREME or self.pools_terms)

    @property
    def has_boundary(self) -> bool:
        return any(axis.boundary for axis in self.axes)

    @property
    def extended(self) -> Self:
        return dataclasses.replace(self, axes=tuple(axis.extended for axis in self.axes))

    @functools.cached_property
    def has_bit_fields(self) -> bool:
        """Whether a winner's digits are bit fields, as they are wherever those fit."""
        windows = [axis.window for axis in self.axes]
        if is_symbolic(*windows):
            return False
        return (windows[0] + 1) << sum((w - 1).bit_length() for w in windows[1:]) <= 2**31

    @functools.cached_property
    def places(self) -> tuple[int, ...]:
        """For each axis, the amount by which a winner grows when its tap moves on by one."""
        bases = [
            1 << (axis.window - 1).bit_length() if self.has_bit_fields else axis.window
            for axis in self.axes
        ]
        return tuple(math.prod(bases[index + 1 :]) for index in range(len(bases)))

    @property
    def shifts(self) -> tuple[int, ...]:
        return tuple(place.bit_length() - 1 for place in self.places)

    def shift(self, axis: Axis) -> int:
        """Returns the lowest bit of the field in a winner that holds the tap along `axis`."""
        return self.shifts[list(self.sizes).index(axis.position)]

    @property
    def winner_dtype(self) -> np.dtype:
        # The first axis gets room for one more tap than it has, so that `no_winner` differs from
        # every real winner.
        bound = (self.axes[0].window + 1) * self.places[0] if self.has_bit_fields else 2**31
        return np.dtype(np.uint8 if bound <= 2**8 else np.uint16 if bound <= 2**16 else np.int32)

    @property
    def no_winner(self) -> np.ndarray:
        """The winner of a window that has no element. It has all bits set."""
        return np.asarray(~np.zeros((), self.winner_dtype))
