"""Lets a kernel that is written for one example take any number of batch axes."""

import functools

import jax
from jax import Array

from jaxpool._kernels.common.problem import Kernel, Problem, Results


def over_batch(kernel: Kernel) -> Kernel:
    """Maps `kernel` over the axes before the pooled ones, which every operand has."""

    def mapped(problem: Problem, data: Array, *rest: Array) -> Results:
        run: Kernel = functools.partial(kernel, problem)
        for _ in range(data.ndim + min(problem.sizes)):
            run = jax.vmap(run)
        return run(data, *rest)

    return mapped
