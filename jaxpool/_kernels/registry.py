"""Chooses the kernel for a step of a problem."""

import functools
from collections.abc import Callable
from typing import Any

from jaxpool._kernels.native import calls as native
from jaxpool._kernels.problems import Placement, Problem, Regions, Segments, Windows
from jaxpool._kernels.reference import placement
from jaxpool._kernels.reference import windows as reference_windows
from jaxpool._kernels.reference.segments import SegmentKernels, scattering
from jaxpool._kernels.window_adapters import with_mask
from jaxpool._kernels.xla import scheduling, segments
from jaxpool._kernels.xla.regions import RegionKernels
from jaxpool._kernels.xla.windows import WindowKernels

_REFERENCE: dict[type, Any] = {
    Windows: reference_windows,
    Segments: SegmentKernels(scattering),
    Placement: placement,
    Regions: RegionKernels(2**16),
}
# A CPU is short of arithmetic, and gains from passes per axis. An accelerator is short of
# bandwidth, and gains from writing nothing between the input and the result.
_XLA_ON_CPU: dict[type, Any] = {
    **_REFERENCE,
    Windows: WindowKernels(8, scheduling.behind_branch),
    Segments: SegmentKernels(segments.dense_if_padded),
}
_XLA_ELSEWHERE: dict[type, Any] = {
    **_REFERENCE,
    Windows: WindowKernels(27, scheduling.behind_barrier),
    Segments: SegmentKernels(segments.without_atomics),
    Regions: RegionKernels(2**23),
}


def native_obstacle(problem: Problem, platform: str) -> str | None:
    if platform != "cpu":
        return f"the native kernels run on CPUs, and this is {platform}"
    return native.obstacle(problem)


def kernel(
    step: str, problem: Problem, implementation: str, platform: str = "cpu", whole: bool = False
) -> Callable:
    """The function of `(data, *rest)` that does `step`. `whole`: XLA will not partition it."""
    if implementation == "native" and step in native.STEPS:
        function: Callable = functools.partial(native.call, step)
        if isinstance(problem, Windows) and step.startswith("extreme"):
            function = with_mask(function)
    else:
        tuned = _XLA_ON_CPU if platform == "cpu" else _XLA_ELSEWHERE
        kernels = _REFERENCE if implementation == "reference" else tuned
        function = getattr(kernels[type(problem)], step)
        slices = isinstance(problem, Windows) and step in ("extreme_and_winner", "spread", "route")
        if slices and platform == "cpu" and whole:
            function = scheduling.sample_by_sample(function)
    return functools.partial(function, problem)
