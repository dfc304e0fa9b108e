"""The static parameters of a step's primitive: its problem and its implementation."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from jax import Array

from jaxpool._core.types import Implementation
from jaxpool._kernels.common.problem import Problem

Operand = TypeVar("Operand")


@dataclasses.dataclass(frozen=True)
class Call:
    problem: Problem
    implementation: Implementation
    # how many of the last operands are inputs that were kept from the forward step
    kept_inputs: int = 0

    def split(self, operands: Sequence[Operand]) -> tuple[Sequence[Operand], Sequence[Operand]]:
        """Splits `operands` into the step's own, and the inputs that were kept from the forward
        step.
        """
        own = len(operands) - self.kept_inputs
        return operands[:own], operands[own:]


# The function that binds a step's primitive: `(implementation, kept inputs, step, problem,
# *operands) -> results`.
Bind: TypeAlias = Callable[..., list[Array]]
