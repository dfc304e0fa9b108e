"""Stops XLA from fusing one pass into the next, where it would be repeated for every tap."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Operands = TypeVar("Operands")
Result = TypeVar("Result")


def in_a_branch(function: Callable[[Operands], Result], operands: Operands) -> Result:
    """XLA's CPU compiler may drop a barrier before it fuses, but never fuses into a branch."""

    def never(operands: Operands) -> Result:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, operands))

    return lax.cond(lax.optimization_barrier(jnp.array(True)), function, never, operands)


def after_a_barrier(function: Callable[[Operands], Result], operands: Operands) -> Result:
    return function(lax.optimization_barrier(operands))


def on_any_platform(function: Callable[[Operands], Result], operands: Operands) -> Result:
    """For plain JAX, which does not know where it will run."""
    return lax.platform_dependent(
        operands,
        cpu=functools.partial(in_a_branch, function),
        default=functools.partial(after_a_barrier, function),
    )
