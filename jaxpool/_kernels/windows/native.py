"""Describes windows to the C++ kernels."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np
from jax import Array

from jaxpool._core.geometry import Axis
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Kernel, Results, Step
from jaxpool._kernels.native import calls
from jaxpool._kernels.native.calls import Attributes, integers
from jaxpool._kernels.windows.masked import with_mask
from jaxpool._kernels.windows.problem import Windows

_VARIANCES = (Reduction.VAR, Reduction.STD)
_LARGEST_FOOTPRINT = 1024  # each pixel at a border lists all its taps
# Tiles read a boundary in place. Where it is wider, a padded copy is cheaper, as it can slide.
_WIDEST_BOUNDARY = 12


def obstacle(problem: Windows) -> str | None:
    """Why the native kernels cannot run `problem`, if they cannot."""
    if problem.mode in (Reduction.LP, Reduction.DRAWN):
        return f"there is no native kernel for {problem.mode} pooling"
    if problem.mode in _VARIANCES and (problem.footprint or problem.weighted):
        return "the native variance takes no mask, weights or footprint"
    if problem.footprint and problem.area > _LARGEST_FOOTPRINT:
        return f"the native kernels take footprints of up to {_LARGEST_FOOTPRINT} entries"
    if len(_span(problem)) > 3:
        return "the native kernels pool up to 3 axes, counting any gap between them as one"
    if not problem.has_bit_fields:
        return "the native kernels cannot number the taps of this window"
    covered = ["float32"] if problem.mode in _VARIANCES else calls.FLOATS + calls.BYTES
    return calls.dtype_obstacle(problem, covered)


def wants_padded_copy(problem: Windows) -> bool:
    return any(a.boundary and max(a.low, a.high) > _WIDEST_BOUNDARY for a in problem.axes)


def kernel(step: Step) -> Kernel | None:
    if step is Step.NORM:
        return functools.partial(call, Step.TOTAL)
    return with_mask(step, functools.partial(call, step)) if step in calls.STEPS else None


def call(step: Step, problem: Windows, data: Array, *rest: Array) -> Results:
    attributes = _attributes(problem, calls.input_shape(step, problem, data))
    if problem.mode in _VARIANCES:
        problem = dataclasses.replace(problem, mode=Reduction.MEAN)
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


def _fields(axis: Axis, shift: int = 0, field: int = 0, binomial: bool = False) -> Attributes:
    """What `ReadAxis` in src/handlers/windows.h reads."""
    count_begin, count_end = axis.counted_range
    return {
        **integers(size=axis.size, out=axis.out, window=axis.window),
        **integers(stride=axis.period, dilation=axis.dilation, low=axis.low, stop=axis.stop),
        **integers(count_begin=count_begin, count_end=count_end, shift=shift, field=field),
        "adaptive": np.bool_(axis.adaptive),
        "binomial": np.bool_(binomial),
        "boundary": axis.boundary or "none",
    }


def _unpooled(size: int) -> Attributes:
    return _fields(Axis(0, size, size, 1))


def _footprint(problem: Windows) -> str:
    read = frozenset(problem.footprint or ())
    return "".join("01"[number in read] for number in range(problem.area)) if read else ""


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
        axes.append(_fields(axis, shift, (1 << above) - (1 << shift), problem.binomial))
        above = shift
    batch = math.prod(shape[: span[0].position])
    channels = math.prod(shape[len(shape) + span[-1].position + 1 :])
    return {
        **integers(batch=batch, channels=channels),
        **dict(zip(("depth", "height", "width"), axes, strict=True)),
        "divisor": np.float64(problem.divisor or 0),
        "footprint": _footprint(problem),
        "moment": str(problem.mode) if problem.mode in _VARIANCES else "none",
    }
