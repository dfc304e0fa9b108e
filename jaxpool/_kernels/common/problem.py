"""What all problems share: their steps, and how kernels offer them."""

import abc
import dataclasses
import enum
from collections.abc import Callable
from typing import ClassVar, Protocol, TypeAlias, runtime_checkable

import numpy as np
from jax import Array

from jaxpool._core import dtypes, geometry
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape


class Step(enum.StrEnum):
    """Each is a function of `(problem, *operands)`. `grouping` is what the problem describes."""

    TOTAL = "total"  # (x, *grouping): a linear reduction
    SPREAD = "spread"  # (cotangent, *grouping): its transpose
    EXTREME = "extreme"  # (x, *grouping): max or min
    EXTREME_AND_WINNER = "extreme_and_winner"  # the same, and which element won
    PICK = "pick"  # (tangent, winner, *grouping): reads a tangent at the winners
    ROUTE = "route"  # (cotangent, winner, *grouping): its transpose
    NORM = "norm"  # (x): an Lp norm; or a variance or its root, which has no rule for derivatives
    NORM_TANGENT = "norm_tangent"  # (tangent, x, norms): its derivative
    NORM_GRADIENT = "norm_gradient"  # (cotangent, x, norms): the transpose of that
    DOT = "dot"  # (x, *grouping, cotangent, guards): the transpose of `total` for its weights
    SUMMARY = "summary"  # (x, *grouping, counts): several statistics
    SOFTMAX = "softmax"  # (x, *grouping): within each group; and its sum there, 1 or 0

    @property
    def is_backward(self) -> bool:
        """Whether it turns an array of the result's shape into one of the input's."""
        return self in (Step.SPREAD, Step.ROUTE, Step.NORM_GRADIENT)


Results: TypeAlias = Array | tuple[Array, ...]
Kernel: TypeAlias = Callable[..., Results]


class Kernels(Protocol):
    """One way to do every step of some problems."""

    @property
    def description(self) -> str: ...

    def kernel(self, step: Step) -> Kernel: ...


@runtime_checkable
class Rerouting(Protocol):
    """Kernels that would rather find the winners again than read them."""

    def route_from_input(self, problem: "Problem") -> Kernel | None:
        """A function of `(problem, cotangent, x, *grouping)`, if there is one for `problem`."""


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
        return (
            Step.NORM if self.mode in (Reduction.LP, Reduction.VAR, Reduction.STD) else Step.TOTAL
        )

    @property
    def largest(self) -> bool:
        return self.mode is Reduction.MAX

    @property
    def identity(self) -> np.ndarray:
        return dtypes.identity(self.dtype, self.largest)

    @property
    def result_dtype(self) -> np.dtype:
        sums_integers = self.mode is Reduction.SUM and not dtypes.is_inexact(self.dtype)
        return dtypes.accumulator(self.dtype) if sums_integers else self.dtype

    @property
    def winner_dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    def pooled_shape(self, input_shape: Shape) -> Shape:
        return geometry.resized(input_shape, {at: out for at, (_, out) in self.sizes.items()})

    def input_shape(self, pooled_shape: Shape) -> Shape:
        return geometry.resized(pooled_shape, {at: size for at, (size, _) in self.sizes.items()})

    def input_shapes(self, pooled_shape: Shape) -> list[Shape]:
        """Of all that a backward step gives. Only boxes can have several inputs."""
        return [self.input_shape(pooled_shape)]
