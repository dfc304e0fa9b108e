"""Describes windows to the C++ kernels."""

import functools
import itertools
import math
from typing import Any

import numpy as np
from jax import Array

from jaxpool._core.geometry import Axis
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape
from jaxpool._kernels.masked import with_mask
from jaxpool._kernels.native import calls
from jaxpool._kernels.native.calls import Attributes, integers
from jaxpool._kernels.problems import Kernel, Results, Step, Windows


def obstacle(problem: Windows) -> str | None:
    """Why the native kernels cannot run `problem`, if they cannot."""
    if problem.has_boundary or not problem.is_uniform:
        return "there is no native kernel for boundaries, footprints and filters"
    if problem.mode in (Reduction.LP, Reduction.DRAWN, Reduction.VAR, Reduction.STD):
        return f"there is no native kernel for {problem.mode} pooling"
    if len(_span(problem)) > 3:
        return "the native kernels pool up to 3 axes, counting any gap between them as one"
    if not problem.has_bit_fields:
        return "the native kernels cannot number the taps of this window"
    return calls.dtype_obstacle(problem, calls.FLOATS + calls.BYTES)


def kernel(step: Step) -> Kernel | None:
    return with_mask(step, functools.partial(_call, step)) if step in calls.STEPS else None


def _call(step: Step, problem: Windows, data: Array, *rest: Array) -> Results:
    attributes = _attributes(problem, calls.input_shape(step, problem, data))
    return calls.call("windows", attributes, step, problem, data, *rest)


def _span(problem: Windows) -> list[Axis | slice]:
    """The axes that do something, and the runs of other axes between them."""
    active = [axis for axis in problem.axes if not axis.is_identity] or [problem.axes[-1]]
    span: list[Axis | slice] = [active[0]]
    for before, axis in itertools.pairwise(active):
        if axis.position > before.position + 1:
            span.append(slice(before.position + 1, axis.position))
        span.append(axis)
    return span


def _fields(axis: Axis, shift: int = 0, field: int = 0) -> Attributes:
    """What `ReadAxis` in src/handlers/windows.h reads."""
    count_begin, count_end = axis.counted_range
    return {
        **integers(size=axis.size, out=axis.out, window=axis.window),
        **integers(stride=axis.period, dilation=axis.dilation, low=axis.low, stop=axis.stop),
        **integers(count_begin=count_begin, count_end=count_end, shift=shift, field=field),
        "adaptive": np.bool_(axis.adaptive),
    }


def _unpooled(size: int) -> Attributes:
    return _fields(Axis(0, size, size, 1))


def _attributes(problem: Windows, shape: Shape) -> Attributes:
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
        **integers(batch=batch, channels=channels),
        **dict(zip(("depth", "height", "width"), axes, strict=True)),
        "divisor": np.float64(problem.divisor or 0),
    }
