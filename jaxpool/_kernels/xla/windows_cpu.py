"""Windows on a CPU, which is short of arithmetic, and the workarounds that its compiler needs."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels import taps
from jaxpool._kernels.problems import Kernel, Results, Step, Windows
from jaxpool._kernels.xla.windows import Operands, Pass, WindowsInPasses, is_short

_CACHED_ELEMENTS = 2**20


def _sample_by_sample(kernel: Kernel, problem: Windows, data: Array, *rest: Array) -> Results:
    """Loops over the batch, so that what lies between the passes stays in the cache."""
    run = functools.partial(kernel, problem)
    batch, larger = data.shape[0], max(data.size, math.prod(problem.input_shape(data.shape)))
    overlaps = any(axis.window * axis.out > axis.size for axis in problem.axes)
    has_batch = problem.axes[0].position > -data.ndim and all(len(a) == batch for a in rest)
    if not (has_batch and overlaps) or batch == 1 or larger <= 2 * _CACHED_ELEMENTS:
        return run(data, *rest)
    most = max(_CACHED_ELEMENTS * batch // larger, 1)
    size = max(n for n in range(1, most + 1) if batch % n == 0)
    pieces = [array.reshape(-1, size, *array.shape[1:]) for array in (data, *rest)]
    return jax.tree.map(lambda r: lax.collapse(r, 0, 2), lax.map(lambda p: run(*p), pieces))


@dataclasses.dataclass(frozen=True)
class CpuWindows(WindowsInPasses):
    is_local: bool  # a loop over a batch that XLA splits would gather it

    description = "shifted slices, axis by axis"
    single_pass_area = 8

    def kernel(self, step: Step) -> Kernel:
        kernel = super().kernel(step)
        loops = self.is_local and step in (Step.EXTREME_AND_WINNER, Step.SPREAD, Step.ROUTE)
        return functools.partial(_sample_by_sample, kernel) if loops else kernel

    def fence(self, function: Callable[[Operands], Operands], operands: Operands) -> Operands:
        """XLA's CPU compiler may drop a barrier before it fuses, but never fuses into a branch."""

        def never(operands: Operands) -> Operands:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, operands))

        return lax.cond(lax.optimization_barrier(jnp.array(True)), function, never, operands)

    def extreme_along(self, problem: Windows, axes: Pass, x: Array) -> Array:
        if is_short(axes) and not all(axis.is_whole for axis in axes):
            combine = lax.max if problem.largest else lax.min
            return functools.reduce(combine, taps.each(x, axes, problem.identity))
        return super().extreme_along(problem, axes, x)
