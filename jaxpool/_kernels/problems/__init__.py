"""What kernels are asked to do: a step of a problem. Problems count axes from the end."""

from jaxpool._kernels.problems.base import Kernel, Kernels, Problem, Rerouting, Results, Step
from jaxpool._kernels.problems.regions import Regions, Sampling
from jaxpool._kernels.problems.rows import Placement, RowProblem, Segments, Spans
from jaxpool._kernels.problems.windows import Windows

__all__ = [
    "Kernel",
    "Kernels",
    "Placement",
    "Problem",
    "Regions",
    "Rerouting",
    "Results",
    "RowProblem",
    "Sampling",
    "Segments",
    "Spans",
    "Step",
    "Windows",
]
