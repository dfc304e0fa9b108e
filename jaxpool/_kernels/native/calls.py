"""Calls the C++ kernels. A problem reaches them as attributes, which they read by name."""

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import jax
import numpy as np
from jax import Array

from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Problem, Results, Step
from jaxpool._kernels.native import library

Attributes: TypeAlias = dict[str, Any]

# Steps that write or read winners have other operands, and so handlers of their own.
_HANDLER_SUFFIXES = {
    Step.TOTAL: "",
    Step.SPREAD: "",
    Step.EXTREME: "",
    Step.EXTREME_AND_WINNER: "_winners",
    Step.ROUTE: "_route",
}
STEPS = tuple(_HANDLER_SUFFIXES)

FLOATS = ("float32", "float64", "bfloat16", "float16")
BYTES = ("int8", "uint8")


def dtype_obstacle(problem: Problem, covered: Sequence[str]) -> str | None:
    if problem.dtype.name in covered:
        return None
    return f"the native kernels take {', '.join(covered)}, not {problem.dtype}"


def integers(**values: int) -> Attributes:
    return {name: np.int64(value) for name, value in values.items()}


def input_shape(step: Step, problem: Problem, data: Array) -> Shape:
    return problem.input_shape(data.shape) if step.is_backward else data.shape


def call(
    handler: str, attributes: Attributes, step: Step, problem: Problem, data: Array, *rest: Array
) -> Results:
    """Runs a step. `rest` holds any winners, then any ids, offsets or indices."""
    backward, shape = step.is_backward, input_shape(step, problem, data)
    dtypes = [problem.dtype if backward else problem.result_dtype]
    dtypes += [problem.winner_dtype] * (step is Step.EXTREME_AND_WINNER)
    targets = problem.input_shapes(data.shape) if backward else [problem.pooled_shape(shape)]
    kernels = library.load()
    run = jax.ffi.ffi_call(
        kernels.target(handler + _HANDLER_SUFFIXES[step]),
        [jax.ShapeDtypeStruct(target, dtype) for target in targets for dtype in dtypes],
    )
    results = run(
        data, *rest, digest=kernels.digest, step=str(step), mode=str(problem.mode), **attributes
    )
    return cast(Results, tuple(results)) if len(results) > 1 else results[0]
