"""The shapes on which XLA's own code beats the native kernels, as the benchmarks' sweep found."""

import math
from collections.abc import Sequence

from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Problem, Step
from jaxpool._kernels.rows.problem import Segments
from jaxpool._kernels.rows.summary import Links
from jaxpool._kernels.windows.problem import Windows


def reason(step: Step, problem: Problem, shapes: Sequence[Shape]) -> str | None:
    """`shapes` are those of the step's operands."""
    inner = math.prod(shapes[0][len(shapes[0]) + max(problem.sizes) + 1 :])
    match problem:
        case Windows(is_whole=True):
            return _whole_axes(step, problem, inner)
        case Windows() if inner < 8:
            return _narrow_windows(step, problem, inner, has_mask=len(shapes) > 1)
        case Segments() | Links(gathers=False):
            return _groups(step, problem, inner)
    return None


def _whole_axes(step: Step, problem: Windows, inner: int) -> str | None:
    has_few_channels = 1 < inner <= 16 and problem.area >= 64
    if step is Step.TOTAL and problem.dtype.itemsize >= 4 and not has_few_channels:
        return "XLA's own sum of whole axes is as fast, and fuses with its input"
    return "the pooled axes are shorter than a vector" if problem.area * inner <= 16 else None


def _narrow_windows(step: Step, problem: Windows, inner: int, has_mask: bool) -> str | None:
    *outer, axis = problem.axes
    is_long = not outer and axis.window > 64 and axis.depth <= 2 * axis.dilation
    if is_long and axis.dilation > 1 and step in (Step.TOTAL, Step.EXTREME):
        return "the taps lie too far apart for the native kernels' vectors"
    if problem.area <= 27 and step in (Step.TOTAL, Step.EXTREME, Step.SPREAD):
        if step is Step.EXTREME and has_mask:
            return "XLA applies the mask as it reads, and the native kernels would need a copy"
        if outer and axis.size * inner < (128 if problem.dtype.itemsize == 1 else 12):
            return "the rows are too short for the native kernels' vectors"
    return None


def _groups(step: Step, problem: Segments | Links, inner: int) -> str | None:
    is_lone, by_ids = problem.groups == 1, not problem.by_offsets
    if is_lone and problem.rows * inner <= (256 if by_ids else 32):
        return "each sequence is too small to pay for a native loop"
    if isinstance(problem, Links):
        is_fused = problem.is_weighted and not is_lone and inner <= 4
        return "XLA fuses the weights of such short rows into its scatter" if is_fused else None
    selects = step in (Step.EXTREME, Step.EXTREME_AND_WINNER, Step.ROUTE)
    if is_lone and inner <= (2 if by_ids and selects else 1):
        return "XLA's vectors lie along a sequence of such short rows"
    if by_ids and step is Step.EXTREME and inner <= 4 and problem.rows < 2 * problem.groups:
        return "the groups are too small to pay for the native kernels' counts"
    return None
