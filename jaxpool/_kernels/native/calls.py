"""Calls the C++ kernels. A problem reaches them as attributes, which they read by name."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import jax
import numpy as np
from jax import Array

from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Kernel, Problem, Results, Step
from jaxpool._kernels.native import library

Attributes: TypeAlias = dict[str, Any]

# What each step adds to the name of its C++ handler. Steps that write or read winners have other
# operands, and so handlers of their own.
_HANDLER_SUFFIXES = {
    Step.TOTAL: "",
    Step.SPREAD: "",
    Step.EXTREME: "",
    Step.EXTREME_AND_WINNER: "_winners",
    Step.ROUTE: "_route",
}

FLOATS = ("float32", "float64", "bfloat16", "float16")
BYTES = ("int8", "uint8")


@dataclasses.dataclass(frozen=True)
class Native:
    """Kernels that are one function of `(step, problem, *operands)`."""

    function: Callable[..., Results]

    @property
    def description(self) -> str:
        return f"C++ with {library.load().instruction_set} instructions"

    def kernel(self, step: Step) -> Kernel:
        return functools.partial(self.function, step)


def integers(**values: int) -> Attributes:
    return {name: np.int64(value) for name, value in values.items()}


def input_shape(step: Step, problem: Problem, data: Array) -> Shape:
    return problem.input_shape(data.shape) if step.is_backward else data.shape


def call(
    handler: str, attributes: Attributes, step: Step, problem: Problem, data: Array, *rest: Array
) -> Results:
    """Runs a step. `rest` holds any winners, then any ids, offsets or indices."""
    kernels = library.load()
    run = jax.ffi.ffi_call(
        kernels.target(handler + _HANDLER_SUFFIXES[step]),
        [jax.ShapeDtypeStruct(*result) for result in problem.results(step, [data.shape])],
    )
    results = run(
        data, *rest, digest=kernels.digest, step=str(step), mode=str(problem.mode), **attributes
    )
    return cast(Results, tuple(results)) if len(results) > 1 else results[0]
