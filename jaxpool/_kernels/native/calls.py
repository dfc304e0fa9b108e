"""Reshapes problems into the C++ kernels' fixed layouts, and calls them."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._geometry import Axis, BinAxis, WindowAxis
from jaxpool._kernels.native import library
from jaxpool._kernels.problems import Placement, Problem, Segments, Shape, Windows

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


def _fields(axis: Axis, include_pad: bool = False, shift: int = 0, field: int = 0) -> list[int]:
    """A `struct Axis` of src/jobs.h."""
    if isinstance(axis, BinAxis):
        return [axis.size, axis.out, axis.window, 1, 1, 0, axis.size, 0, axis.size, shift, field, 1]
    sizes = [axis.size, axis.out, axis.window, axis.stride, axis.dilation, axis.low, axis.stop]
    return [*sizes, *axis.counted_range(include_pad), shift, field, 0]


def _window_layout(problem: Windows, shape: Shape) -> tuple[Shape, Shape, dict[str, Any]]:
    span: list[Any] = _span(problem)
    rows = [_fields(WindowAxis(0, 1, 1, 1))] * (3 - len(span))
    above = min(8 * problem.winner_dtype.itemsize, 31)
    for axis in span:
        if isinstance(axis, slice):
            rows.append(_fields(WindowAxis(0, *[math.prod(shape[axis])] * 2, 1)))  # type: ignore[call-arg]
            continue
        index = problem.axes.index(axis)
        shift = problem.shifts[index]
        include_pad = bool(problem.include_pad) and problem.include_pad[index]
        rows.append(_fields(axis, include_pad, shift, (1 << above) - (1 << shift)))
        above = shift
    batch = math.prod(shape[: span[0].position])
    channels = math.prod(shape[len(shape) + span[-1].position + 1 :])
    input_shape, pooled_shape = ((batch, *(row[i] for row in rows), channels) for i in (0, 1))
    attributes = {"axes": np.int64(rows).ravel(), "divisor": np.float64(problem.divisor or 0)}  # type: ignore[arg-type]
    return input_shape, pooled_shape, attributes


def call(step: str, problem: Problem, data: Array, *rest: Array) -> Any:
    backward = step in ("spread", "route")
    shape = problem.input_shape(data.shape) if backward else data.shape
    result_shape = shape if backward else problem.pooled_shape(shape)
    winner, guides = (rest[:1], rest[1:]) if step == "route" else ((), rest)
    if isinstance(problem, Windows):
        handler, (flat_input, flat_pooled, attributes) = "windows", _window_layout(problem, shape)
    else:
        flat_input = (math.prod(shape[:-2]), *shape[-2:])
        flat_pooled = problem.pooled_shape(flat_input)
        if isinstance(problem, Segments):
            handler, attributes = "segments", {"by_offsets": problem.by_offsets}
            guide_shape: Shape = (flat_input[0], guides[0].shape[-1])
        else:
            handler, attributes, guide_shape = "placement", {}, flat_input
        guides = (guides[0].reshape(guide_shape),)

    source, target = (flat_pooled, flat_input) if backward else (flat_input, flat_pooled)
    dtypes = [problem.dtype if backward else problem.result_dtype]
    dtypes += [problem.winner_dtype] * (step == "extreme_and_winner")
    results = jax.ffi.ffi_call(
        library.load().target(handler), [jax.ShapeDtypeStruct(target, dtype) for dtype in dtypes]
    )(
        *(array.reshape(source) for array in (data, *winner)),
        *guides,
        step=np.int64(STEPS.index(step)),
        mode=np.int64(_MODES.index(problem.mode)),
        **attributes,
    )
    shaped = tuple(map(functools.partial(jnp.reshape, shape=result_shape), results))
    return shaped if len(shaped) > 1 else shaped[0]
