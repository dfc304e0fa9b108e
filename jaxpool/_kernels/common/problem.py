"""What all problems share: their steps, their derivatives, and how kernels offer them.

Each tangent is a linear step whose transpose is another, so both modes of differentiation work.
"""

import abc
import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, TypeAlias, runtime_checkable

import numpy as np
from jax import Array

from jaxpool._core import dtypes, geometry
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape


class Step(enum.StrEnum):
    """The operations on a problem. Each is a function of `(problem, *operands)`.

    `grouping` stands for the arrays that say which elements belong together, such as ids or a mask.
    Each problem describes its own.
    """

    TOTAL = "total"  # (x, *grouping): a linear reduction
    SPREAD = "spread"  # (cotangent, *grouping): its transpose
    EXTREME = "extreme"  # (x, *grouping): max or min
    EXTREME_AND_WINNER = "extreme_and_winner"  # the same, and which element won
    PICK = "pick"  # (tangent, winner, *grouping): reads a tangent at the winners
    ROUTE = "route"  # (cotangent, winner, *grouping): its transpose
    DOT = "dot"  # (x, *grouping, cotangent, guards): the transpose of `total` for its weights
    SOFTMAX = "softmax"  # (x, *grouping): the softmax in each group, and each group's sum of it
    SUMMARY = "summary"  # (x, ...): statistics that have a kernel of their own
    CENTRED_TOTAL = "centred_total"  # (tangent, *grouping, x, ...): the tangent of a variance
    CENTRED_SPREAD = "centred_spread"  # (cotangent, *grouping, x, ...): its transpose

    @property
    def is_backward(self) -> bool:
        """Whether it turns an array of the result's shape into one of the input's."""
        return self in (Step.SPREAD, Step.ROUTE, Step.CENTRED_SPREAD)


_IN_WORDS = {
    Step.EXTREME_AND_WINNER: "{}, with winners",
    Step.SOFTMAX: "softmax over the {}",
    Step.DOT: "gradient by the weights of the {}",
    **dict.fromkeys((Step.SPREAD, Step.ROUTE, Step.CENTRED_SPREAD), "gradient of the {}"),
    **dict.fromkeys((Step.PICK, Step.CENTRED_TOTAL), "tangent of the {}"),
}
_PAIRS = (
    (Step.TOTAL, Step.SPREAD),
    (Step.PICK, Step.ROUTE),
    (Step.CENTRED_TOTAL, Step.CENTRED_SPREAD),
)
TRANSPOSES = dict(_PAIRS) | {second: first for first, second in _PAIRS}

Results: TypeAlias = Array | tuple[Array, ...]
Kernel: TypeAlias = Callable[..., Results]
# A function `(step, problem, *operands) -> results` that runs a step. It knows which implementation
# was asked for, and makes the step work under JAX's transforms.
Run: TypeAlias = Callable[..., list[Array]]
# Tangents or cotangents, with None for those that are zero.
Changes: TypeAlias = Sequence[Any]
Jvp: TypeAlias = tuple[Sequence[Array], Changes]


class Kernels(Protocol):
    """One way to do every step of some problems."""

    @property
    def description(self) -> str: ...

    def kernel(self, step: Step) -> Kernel: ...


@dataclasses.dataclass(frozen=True)
class OneKernel:
    """The `Kernels` of a problem that has one step."""

    description: str
    function: Callable[..., Any]

    def kernel(self, step: Step) -> Kernel:
        return self.function


@runtime_checkable
class Rerouting(Protocol):
    """Kernels whose gradient of a max finds the winners again from the input, as a TPU's does, in
    place of reading the saved winners.
    """

    def route_from_input(self, problem: "Problem") -> Kernel | None:
        """Returns the gradient as a function of `(problem, cotangent, x, *grouping)`, or None if
        these kernels have none for `problem`.
        """


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem(abc.ABC):
    mode: Reduction
    dtype: np.dtype  # the input's dtype
    # An incidental step, such as a count, is a helper to the pooling that was asked for. It runs on
    # any kernel, even if "native" was asked for.
    is_incidental: bool = False

    # Whether `pick` and `route` take the grouping too. If not, the winners alone are enough.
    routes_by_grouping: ClassVar[bool] = True

    @property
    @abc.abstractmethod
    def sizes(self) -> dict[int, tuple[int, int]]:
        """Each pooled axis's position, with its size in the input and in the result.

        The other axes pass through: they keep their size, and how they are split across devices.
        """

    @property
    def subject(self) -> str:
        """What is computed, and of what, in the words of `explain`."""
        return f"{self.mode} of {type(self).__name__.lower()}"

    def describe(self, step: Step) -> str:
        return _IN_WORDS.get(step, "{}").format(self.subject)

    @property
    def first_step(self) -> Step:
        return Step.EXTREME if self.mode in (Reduction.MAX, Reduction.MIN) else Step.TOTAL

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

    def pool(self, run: Run, *operands: Array) -> Array:
        """Runs the problem's forward step, and returns the pooled values."""
        return run(self.first_step, self, *operands)[0]

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        """The shape and dtype of each result of a step, for operands of `shapes`."""
        if step.is_backward:
            return [(self.input_shape(shapes[0]), self.dtype)]
        dtypes = [self.result_dtype] + [self.winner_dtype] * (step is Step.EXTREME_AND_WINNER)
        return [(self.pooled_shape(shapes[0]), dtype) for dtype in dtypes]

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        """Returns a step's results and their tangents. `changes` are the operands' tangents, and
        `linear` runs the steps that are applied to those.
        """
        if step not in (Step.EXTREME, Step.EXTREME_AND_WINNER):
            return run(step, self, *primals), linear(step, self, changes[0], *primals[1:])
        values, winner = run(Step.EXTREME_AND_WINNER, self, *primals)
        (change,) = linear(Step.PICK, self, changes[0], winner, *self._for_routing(primals))
        return ([values], [change]) if step is Step.EXTREME else ([values, winner], [change, None])

    def transposed(
        self, step: Step, run: Run, cotangents: Sequence[Array], operands: Changes
    ) -> Changes:
        """Returns the cotangents of a linear step's operands. In `operands`, those that the step is
        linear in are None.
        """
        found = run(TRANSPOSES[step], self, cotangents[0], *operands[1:])
        return [*found, *[None] * (len(operands) - 1)]

    def _for_routing(self, operands: Sequence[Array]) -> Sequence[Array]:
        return operands[1:] if self.routes_by_grouping else ()

    @property
    def gradient_is_a_broadcast(self) -> bool:
        """Whether the gradient is only a broadcast of the cotangent.

        XLA can then learn how to split it across devices from nothing but the forward input.
        """
        return False

    def is_plain(self, step: Step) -> bool:
        """Whether a step is plain JAX on every platform. JAX then differentiates it, and it needs
        no primitive.
        """
        return False

    def has_backward(self, step: Step) -> bool:
        """Whether `forward` and `backward`, the two rules for `jax.custom_vjp`, cover this step."""
        return step in (Step.TOTAL, Step.SPREAD, Step.EXTREME, Step.EXTREME_AND_WINNER)

    def forward(
        self, step: Step, run: Run, operands: Sequence[Array], vary: Sequence[bool]
    ) -> tuple[list[Array], Any]:
        """Runs a step for `custom_vjp`, and returns its results and what `backward` needs. `vary`
        says which operands are differentiated.
        """
        if step in TRANSPOSES:
            return run(step, self, *operands), operands[1:]
        results = run(Step.EXTREME_AND_WINNER, self, *operands)
        saved = results[1], *self._for_routing(operands)
        return results[:1] if step is Step.EXTREME else results, saved

    def backward(self, step: Step, run: Run, saved: Any, cotangent: Array) -> Changes:
        """Returns the gradients of the first operands, from what `forward` saved. The rest get
        none.
        """
        return run(TRANSPOSES.get(step, Step.ROUTE), self, cotangent, *saved)
