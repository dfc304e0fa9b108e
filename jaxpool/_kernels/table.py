"""Chooses the kernel for a step of a problem."""

import functools
from collections.abc import Callable
from typing import Any

from jaxpool._kernels.native import calls as native
from jaxpool._kernels.problems import Problem, Windows
from jaxpool._kernels.reference import windows as reference_windows
from jaxpool._kernels.window_adapters import with_mask
from jaxpool._kernels.xla.windows import WindowKernels

_REFERENCE: dict[type, Any] = {Windows: reference_windows}
# A CPU is short of arithmetic, and gains from passes per axis. An accelerator is short of
# bandwidth, and gains from writing nothing between the input and the result.
_XLA_ON_CPU: dict[type, Any] = {**_REFERENCE, Windows: WindowKernels(single_pass_area=4)}
_XLA_ELSEWHERE: dict[type, Any] = {**_XLA_ON_CPU, Windows: WindowKernels(single_pass_area=27)}


def native_obstacle(problem: Problem, platform: str) -> str | None:
    if platform != "cpu":
        return f"the native kernels run on CPUs, and this is {platform}"
    return native.obstacle(problem)


def kernel(step: str, problem: Problem, implementation: str, platform: str = "cpu") -> Callable:
    """The function of `(data, *rest)` that does `step`."""
    if implementation == "native" and step in native.STEPS:
        function: Callable = functools.partial(native.call, step)
        if isinstance(problem, Windows) and step.startswith("extreme"):
            function = with_mask(function)
    else:
        tuned = _XLA_ON_CPU if platform == "cpu" else _XLA_ELSEWHERE
        kernels = _REFERENCE if implementation == "reference" else tuned
        function = getattr(kernels[type(problem)], step)
    return functools.partial(function, problem)
