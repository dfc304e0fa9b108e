"""Runs steps under JAX's transforms: as primitives, under `custom_vjp`, or as plain JAX."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
from jax import Array

from jaxpool._core import checks, compat, jax2onnx
from jaxpool._core.types import Implementation, Shape
from jaxpool._kernels import tables
from jaxpool._kernels.common.choice import Choice, Target
from jaxpool._kernels.common.problem import Problem, Step
from jaxpool._primitives import custom_vjp, primitives

Result = TypeVar("Result")


@functools.cache
def _program_wide() -> Implementation:
    """The default that JAXPOOL_IMPLEMENTATION sets. It is read once, as JAX caches its traces."""
    variable = "JAXPOOL_IMPLEMENTATION"
    if not (value := os.environ.get(variable, "").strip()):
        return None
    name = checks.implementation(value, variable)
    # "native" is treated as no choice. Asking for it raises wherever the C++ cannot run, which a
    # program-wide default must not do.
    return None if name == "native" else name


@dataclasses.dataclass(frozen=True)
class Runner:
    """The `Run` that the public functions use."""

    implementation: Implementation = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "implementation", self.implementation or _program_wide())

    def __call__(self, step: Step, problem: Problem, *operands: Array) -> list[Array]:
        if jax2onnx.is_tracing():
            return tables.Kernels(None, Target("onnx"))(step, problem, *operands)
        if self._needs_reference():
            return custom_vjp.run(step, problem, *operands)
        if problem.is_plain(step):
            return tables.Kernels(self.implementation, Target(None), self)(step, problem, *operands)
        # The C++ runs only on CPUs. If it could not run this step even there, `choose` raises now,
        # and not later when the step is lowered.
        if self.implementation == "native":
            self.choose(step, problem, [operand.shape for operand in operands], "cpu")
        return primitives.bind(self.implementation, (), step, problem, *operands)

    def choose(
        self, step: Step, problem: Problem, shapes: Sequence[Shape], platform: str
    ) -> Choice:
        """What would run on one device of `platform`."""
        if not self._needs_reference():
            kernels = tables.Kernels(self.implementation, Target(platform))
            return kernels.choose(step, problem, shapes)
        choice = custom_vjp.KERNELS.choose(step, problem, shapes)
        return choice if self.implementation else choice._replace(reason=str(_breakage()))

    def _needs_reference(self) -> bool:
        if self.implementation == "reference":
            return True
        if self.implementation and (breakage := _breakage()):
            raise ValueError(
                f'`implementation`="{self.implementation}" cannot run: {breakage}. '
                "Leave it as None."
            )
        return _breakage() is not None


@jax2onnx.exported_as(lambda formula: formula)
def saving_only_pooled(formula: Callable[[Array], Result]) -> Callable[[Array], Result]:
    """Wraps `formula` so that its backward pass saves only its argument and the results of its
    poolings, and computes everything else again.
    """
    # The saved primitives are matched by name, so a JAX that renames one only costs some
    # recomputation.
    kept = {"custom_vjp_call", *(primitives.name_of(s) for s in Step if not s.is_backward)}
    return jax.checkpoint(
        formula, prevent_cse=False, policy=lambda made, *_, **__: str(made) in kept
    )


@functools.cache
def _breakage() -> str | None:
    """Why the primitives fail on this JAX, if they do."""
    if (error := compat.failure_of(primitives.probe)) is None:
        return None
    reason = f"jaxpool's primitives do not work with jax {jax.__version__} ({error!r})"
    warnings.warn(
        f'{reason}. The slower "reference" implementation runs instead, without forward mode. '
        "Upgrade jaxpool.",
        RuntimeWarning,
        stacklevel=2,
    )
    return reason
