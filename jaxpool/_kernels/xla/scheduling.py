"""Ways to steer what XLA fuses, and how much it holds in memory at once."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels.problems import Windows

_CACHED_ELEMENTS = 2**20


def behind_barrier(function: Callable, *arrays: Any) -> Any:
    return function(*lax.optimization_barrier(arrays))


def behind_branch(function: Callable, *arrays: Any) -> Any:
    """XLA's CPU compiler may drop a barrier before it fuses, but never fuses into a branch."""

    def never(*arrays: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))

    return lax.cond(lax.optimization_barrier(jnp.array(True)), function, never, *arrays)


def sample_by_sample(kernel: Callable) -> Callable:
    """Loops over the batch, so that what lies between the passes stays in a CPU's cache."""

    def looped(problem: Windows, data: Array, *rest: Array) -> Any:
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

    return looped
