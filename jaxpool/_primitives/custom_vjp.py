"""The reference kernels under `jax.custom_vjp`: reverse mode only, on JAX's stable API alone."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from jaxpool._core import sharding
from jaxpool._kernels import tables
from jaxpool._kernels.common.choice import Target
from jaxpool._kernels.common.problem import Problem, Step


def run(step: Step, problem: Problem, *operands: Array) -> list[Array]:
    """Runs a step on the reference kernels. If it has no backward rule, JAX differentiates its
    kernel, using the rules of any steps that the kernel calls.
    """
    operands = tuple(sharding.vary_together(*operands))
    if problem.has_backward(step):
        return _with_backward(step, problem, *operands)
    return _kernel(step, problem, *operands)


def _kernel(step: Step, problem: Problem, *operands: Array) -> list[Array]:
    kernel = functools.partial(KERNELS, step, problem)
    if problem.is_plain(step):
        return kernel(*operands)
    return sharding.automatically(kernel, *operands, result=sharding.entries(operands[0]))


KERNELS = tables.Kernels("reference", Target(None, is_local=False), run)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _with_backward(step: Step, problem: Problem, *operands: Array) -> list[Array]:
    return _kernel(step, problem, *operands)


def _forward(step: Step, problem: Problem, *primals: CustomVJPPrimal) -> tuple[list[Array], Any]:
    operands, vary = [p.value for p in primals], [p.perturbed for p in primals]
    results, saved = problem.forward(step, _with_backward, operands, vary)
    return results, (saved, [None] * len(operands))


def _backward(
    step: Step, problem: Problem, residuals: Any, cotangents: Sequence[Any]
) -> tuple[Array | None, ...]:
    (saved, nothing), cotangent = residuals, cotangents[0]
    if isinstance(cotangent, SymbolicZero):
        return tuple(nothing)
    gradients = problem.backward(step, _kernel, saved, cotangent)
    return *gradients, *nothing[len(gradients) :]


_with_backward.defvjp(_forward, _backward, symbolic_zeros=True)
