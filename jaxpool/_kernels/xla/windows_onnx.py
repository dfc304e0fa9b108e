"""Windows for jax2onnx, from the few primitives that it turns into nodes that runtimes have."""

import functools
from collections.abc import Callable

from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._kernels import divisors, taps
from jaxpool._kernels.problems import Windows
from jaxpool._kernels.xla.windows import Operands, Pass, WindowsInPasses


class OnnxWindows(WindowsInPasses):
    description = "shifted slices"
    single_pass_area = 0

    def fence(self, function: Callable[[Operands], Operands], operands: Operands) -> Operands:
        return function(operands)

    def total(self, problem: Windows, x: Array) -> Array:
        x = x.astype(dtypes.accumulator(x.dtype))
        for axis in problem.axes:
            x = functools.reduce(lax.add, taps.each(x, [axis], 0))
        return divisors.finish_total(problem, x)

    def extreme_along(self, problem: Windows, axes: Pass, x: Array) -> Array:
        combine = lax.max if problem.largest else lax.min
        return functools.reduce(combine, taps.each(x, axes, problem.identity))
