"""Describes groups of rows, and unpooling, to the C++ kernels."""

import functools
import math

import numpy as np
from jax import Array

from jaxpool._core.types import Shape
from jaxpool._kernels.native import calls
from jaxpool._kernels.native.calls import Attributes, integers
from jaxpool._kernels.problems import Kernel, Results, RowProblem, Segments, Step


def obstacle(problem: RowProblem) -> str | None:
    """Why the native kernels cannot run `problem`, if they cannot."""
    covered = calls.FLOATS if isinstance(problem, Segments) else calls.FLOATS + calls.BYTES
    return calls.dtype_obstacle(problem, covered)


def kernel(step: Step) -> Kernel | None:
    return functools.partial(_call, step) if step in calls.STEPS else None


def _call(step: Step, problem: RowProblem, data: Array, *rest: Array) -> Results:
    handler = "segments" if isinstance(problem, Segments) else "placement"
    attributes = _attributes(problem, calls.input_shape(step, problem, data))
    return calls.call(handler, attributes, step, problem, data, *rest)


def _attributes(problem: RowProblem, shape: Shape) -> Attributes:
    at = len(shape) + problem.position
    batch, features = math.prod(shape[:at]), math.prod(shape[at + 1 :])
    attributes = integers(batch=batch, rows=problem.rows, groups=problem.groups, features=features)
    if isinstance(problem, Segments):
        attributes["by_offsets"] = np.bool_(problem.by_offsets)
    return attributes
