"""Skips a sum whose input is all zeros. Only a CPU can take that branch without waiting."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels.common.problem import Kernel, Kernels, Problem, Step


@dataclasses.dataclass(frozen=True)
class UnlessZero:
    kernels: Kernels

    @property
    def description(self) -> str:
        return self.kernels.description

    def kernel(self, step: Step) -> Kernel:
        def total(problem: Problem, x: Array, *rest: Array) -> Array:
            zeros = functools.partial(
                jnp.zeros, problem.pooled_shape(x.shape), problem.result_dtype
            )
            return lax.cond(x.any(), lambda: self.kernels.kernel(step)(problem, x, *rest), zeros)

        return total
