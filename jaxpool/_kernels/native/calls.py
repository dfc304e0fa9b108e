"""Describes problems in the C++ kernels' fixed layouts, and calls them."""

import itertools
import math
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from jaxpool._core.geometry import Axis
from jaxpool._core.types import Shape
from jaxpool._kernels.native import library
from jaxpool._kernels.problems import Placement, Problem, RowProblem, Segments, Windows

# In the order of the enums in src/jobs.h.
STEPS = ("total", "spread", "extreme", "extreme_and_winner", "route")
_MODES = ("max", "min", "sum", "mean", "sqrt", "first", "last")

_FLOATS = ("float32", "float64", "bfloat16", "float16")
_BYTES = ("int8", "uint8")


def obstacle(problem: Problem) -> str | None:
    """Why the native kernels cannot run `problem`, if they cannot."""
    if not isinstance(problem, (Windows, Segments, Placement)) or problem.mode not in _MODES:
        return f"there is no native kernel for {problem.mode} pooling"
    covered = _FLOATS if isinstance(problem, Segments) else _FLOATS + _BYTES
    if problem.dtype.name not in covered:
        return f"the native kernels take {', '.join(covered)}, not {problem.dtype}"
    if isinstance(problem, Windows) and len(_span(problem)) > 3:
        return "the native kernels pool up to 3 axes, counting any gap between them as one"
    if isinstance(problem, Windows) and not problem.has_bit_fields:
        return "the native kernels cannot number the taps of this window"
    return library.load().failure


def _span(problem: Windows) -> list[Axis | slice]:
    """The axes that do something, and the runs of other axes between them."""
    active = [axis for axis in problem.axes if not axis.is_identity] or [problem.axes[-1]]
    span: list[Axis | slice] = [active[0]]
    for before, axis in itertools.pairwise(active):
        if axis.position > before.position + 1:
            span.append(slice(before.position + 1, axis.position))
        span.append(axis)
    return span


def _fields(axis: Axis, shift: int = 0, field: int = 0) -> list[int]:
    """A `struct Axis` of src/jobs.h."""
    if axis.adaptive:
        return [axis.size, axis.out, axis.window, 1, 1, 0, axis.size, 0, axis.size, shift, field, 1]
    sizes = [axis.size, axis.out, axis.window, axis.period, axis.dilation, axis.low, axis.stop]
    return [*sizes, *axis.counted_range, shift, field, 0]


def _window_attributes(problem: Windows, shape: Shape) -> dict[str, Any]:
    span: list[Any] = _span(problem)
    rows = [_fields(Axis(0, 1, 1, 1))] * (3 - len(span))
    above = min(8 * problem.winner_dtype.itemsize, 31)
    for axis in span:
        if isinstance(axis, slice):
            rows.append(_fields(Axis(0, *[math.prod(shape[axis])] * 2, 1)))  # type: ignore[call-arg]
            continue
        index = problem.axes.index(axis)
        shift = problem.shifts[index]
        rows.append(_fields(axis, shift, (1 << above) - (1 << shift)))
        above = shift
    batch = math.prod(shape[: span[0].position])
    channels = math.prod(shape[len(shape) + span[-1].position + 1 :])
    return {
        "view": np.array([batch, channels], np.int64),
        "axes": np.array(rows, np.int64).ravel(),
        "divisor": np.float64(problem.divisor or 0),
    }


def call(step: str, problem: Problem, data: Array, *rest: Array) -> Any:
    backward = step in ("spread", "route")
    shape = problem.input_shape(data.shape) if backward else data.shape
    if isinstance(problem, RowProblem):
        handler = "segments" if isinstance(problem, Segments) else "placement"
        view = [
            math.prod(shape[: problem.position]),
            problem.rows,
            problem.groups,
            math.prod(shape[len(shape) + problem.position + 1 :]),
        ]
        attributes: dict[str, Any] = {"view": np.array(view, np.int64)}
        if isinstance(problem, Segments):
            attributes["by_offsets"] = problem.by_offsets
    else:
        handler, attributes = "windows", _window_attributes(cast(Windows, problem), shape)

    dtypes = [problem.dtype if backward else problem.result_dtype]
    dtypes += [problem.winner_dtype] * (step == "extreme_and_winner")
    target = shape if backward else problem.pooled_shape(shape)
    results = jax.ffi.ffi_call(
        library.load().target(handler), [jax.ShapeDtypeStruct(target, dtype) for dtype in dtypes]
    )(
        data,
        *rest,
        step=np.int64(STEPS.index(step)),
        mode=np.int64(_MODES.index(problem.mode)),
        **attributes,
    )
    return tuple(results) if len(results) > 1 else results[0]
