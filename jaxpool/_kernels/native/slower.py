"""The shapes on which XLA's own code beats the native kernels, as the benchmarks' sweep found."""

import math

from jaxpool._core.types import Shape
from jaxpool._kernels.problems import Problem, Segments, Step, Windows
from jaxpool._kernels.problems.links import Links


def reason(step: Step, problem: Problem, shape: Shape) -> str | None:
    """`shape` is that of the input, or of the result."""
    inner = math.prod(shape[len(shape) + max(problem.sizes) + 1 :])
    match problem:
        case Windows(is_whole=True) if step is Step.TOTAL and problem.dtype.itemsize >= 4:
            return "XLA's own sum of whole axes is as fast, and fuses with its input"
        case Windows(is_whole=True) if problem.area * inner <= 16:
            return "the pooled axes are shorter than a vector"
        case Windows(axes=[axis]) if step is Step.EXTREME and axis.dilation > 1 and inner < 8:
            if axis.window > 64 and axis.depth <= 2 * axis.dilation:
                return "the taps lie too far apart for the native kernels' vectors"
        case Windows() if step in (Step.TOTAL, Step.EXTREME, Step.SPREAD) and problem.area <= 27:
            vector = 128 if problem.dtype.itemsize == 1 else 12
            if inner < 8 and problem.axes[-1].size * inner < vector and len(problem.axes) > 1:
                return "the rows are too short for the native kernels' vectors"
        case Segments(groups=1) | Links(groups=1, gathers=False) if problem.rows * inner <= 256:
            return "each sequence is too small to pay for a native loop"
        case Links(is_weighted=True, gathers=False, groups=groups) if groups > 1 and inner <= 4:
            return "XLA fuses the weights of such short rows into its scatter"
    return None
