"""Describes problems to the C++ kernels, in attributes that they read by name, and calls them."""

import itertools
import math
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from jaxpool._core.geometry import Axis
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape
from jaxpool._kernels.native import library
from jaxpool._kernels.problems import (
    Placement,
    Problem,
    Results,
    RowProblem,
    Segments,
    Step,
    Windows,
)

# Steps that write or read winners have other operands, and so handlers of their own.
_HANDLER_SUFFIXES = {
    Step.TOTAL: "",
    Step.SPREAD: "",
    Step.EXTREME: "",
    Step.EXTREME_AND_WINNER: "_winners",
    Step.ROUTE: "_route",
}
STEPS = tuple(_HANDLER_SUFFIXES)
_MODES = frozenset(Reduction) - {Reduction.LP, Reduction.DRAWN}

_FLOATS = ("float32", "float64", "bfloat16", "float16")
_BYTES = ("int8", "uint8")


def obstacle(problem: Problem) -> str | None:
    """Why the native kernels cannot run `problem`, if they cannot."""
    if not isinstance(problem, (Windows, Segments, Placement)):
        return "there is no native kernel for boxes"
    if problem.mode not in _MODES:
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


def _fields(axis: Axis, shift: int = 0, field: int = 0) -> dict[str, np.generic]:
    """What `ReadAxis` in src/handlers.cc reads."""
    count_begin, count_end = axis.counted_range
    return {
        **_integers(size=axis.size, out=axis.out, window=axis.window),
        **_integers(stride=axis.period, dilation=axis.dilation, low=axis.low, stop=axis.stop),
        **_integers(count_begin=count_begin, count_end=count_end, shift=shift, field=field),
        "adaptive": np.bool_(axis.adaptive),
    }


def _integers(**values: int) -> dict[str, np.generic]:
    return {name: np.int64(value) for name, value in values.items()}


def _unpooled(size: int) -> dict[str, np.generic]:
    return _fields(Axis(0, size, size, 1))


def _window_attributes(problem: Windows, shape: Shape) -> dict[str, Any]:
    span: list[Any] = _span(problem)
    axes = [_unpooled(1)] * (3 - len(span))
    above = min(8 * problem.winner_dtype.itemsize, 31)
    for axis in span:
        if isinstance(axis, slice):
            axes.append(_unpooled(math.prod(shape[axis])))
            continue
        index = problem.axes.index(axis)
        shift = problem.shifts[index]
        axes.append(_fields(axis, shift, (1 << above) - (1 << shift)))
        above = shift
    batch = math.prod(shape[: span[0].position])
    channels = math.prod(shape[len(shape) + span[-1].position + 1 :])
    return {
        **_integers(batch=batch, channels=channels),
        **dict(zip(("depth", "height", "width"), axes, strict=True)),
        "divisor": np.float64(problem.divisor or 0),
    }


def _row_attributes(problem: RowProblem, shape: Shape) -> dict[str, Any]:
    at = len(shape) + problem.position
    batch, features = math.prod(shape[:at]), math.prod(shape[at + 1 :])
    attributes = _integers(batch=batch, rows=problem.rows, groups=problem.groups, features=features)
    if isinstance(problem, Segments):
        attributes["by_offsets"] = np.bool_(problem.by_offsets)
    return attributes


def call(step: Step, problem: Problem, data: Array, *rest: Array) -> Results:
    """Runs a step. `rest` holds any winners, then any ids, offsets or indices."""
    backward = step.is_backward
    shape = problem.input_shape(data.shape) if backward else data.shape
    if isinstance(problem, RowProblem):
        handler = "segments" if isinstance(problem, Segments) else "placement"
        attributes = _row_attributes(problem, shape)
    else:
        handler, attributes = "windows", _window_attributes(cast(Windows, problem), shape)

    dtypes = [problem.dtype if backward else problem.result_dtype]
    dtypes += [problem.winner_dtype] * (step is Step.EXTREME_AND_WINNER)
    target = shape if backward else problem.pooled_shape(shape)
    kernels = library.load()
    run = jax.ffi.ffi_call(
        kernels.target(handler + _HANDLER_SUFFIXES[step]),
        [jax.ShapeDtypeStruct(target, dtype) for dtype in dtypes],
    )
    results = run(
        data, *rest, digest=kernels.digest, step=str(step), mode=str(problem.mode), **attributes
    )
    return (results[0], results[1]) if len(results) > 1 else results[0]
