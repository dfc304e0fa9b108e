"""Stops XLA from fusing one pass into the next, which would repeat the first for every tap."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import jax2onnx, sharding
from jaxpool._core.sizes import surely_at_most

Operands = TypeVar("Operands")
Result = TypeVar("Result")


def in_a_branch(function: Callable[[Operands], Result], operands: Operands) -> Result:
    """Calls `function` inside a conditional that is always true, as a fence for a CPU.

    XLA's CPU compiler may drop a barrier before it fuses, but never fuses into a branch.
    """

    def never(operands: Operands) -> Result:
        def zeros(like: Array) -> Array:
            fresh = jnp.zeros(like.shape, like.dtype)
            return sharding.vary_together(fresh, *jax.tree.leaves(operands))[0]

        return jax.tree.map(zeros, jax.eval_shape(function, operands))

    return lax.cond(lax.optimization_barrier(jnp.array(True)), function, never, operands)


def after_a_barrier(function: Callable[[Operands], Result], operands: Operands) -> Result:
    return function(lax.optimization_barrier(operands))


@jax2onnx.exported_as(jax2onnx.unfenced)
def on_any_platform(function: Callable[[Operands], Result], operands: Operands) -> Result:
    """Calls `function` behind a fence, in code that does not know its platform yet."""
    return _by_platform(function, functools.partial(after_a_barrier, function), operands)


@jax2onnx.exported_as(jax2onnx.unfenced)
def on_a_cpu(function: Callable[[Operands], Result], operands: Operands) -> Result:
    """Calls `function` behind a fence on a CPU, and plainly elsewhere. An accelerator repeats fused
    work more cheaply than it stores the result.
    """
    return _by_platform(function, function, operands)


def _by_platform(
    function: Callable[[Operands], Result],
    elsewhere: Callable[[Operands], Result],
    operands: Operands,
) -> Result:
    arrays, tree = jax.tree.flatten(operands)
    return lax.platform_dependent(
        jax.tree.unflatten(tree, sharding.vary_together(*arrays)),
        cpu=functools.partial(in_a_branch, function),
        default=elsewhere,
    )


@jax2onnx.exported_as(lambda x: x)
def unfolded(x: Array) -> Array:
    """Hides from XLA that `x` may be a constant, such as a NumPy mask that a function closes over.

    XLA would compute whatever follows from it while compiling, with an interpreter that takes
    minutes for a long scatter, scan or window.
    """
    return x if surely_at_most(x.size, 64) else lax.optimization_barrier(x)
