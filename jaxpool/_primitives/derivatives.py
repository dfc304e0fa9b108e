"""Hands JAX's derivative rules on to the problems, which see None for a symbolic zero."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array, lax

from jaxpool._kernels import tables
from jaxpool._kernels.common.problem import Changes, Step
from jaxpool._primitives.call import Bind, Call


def _inputs_to_keep(step: Step, call: Call, operands: Sequence[Array]) -> list[Array]:
    """Returns the forward operands to pass on to the backward step, which may use them.

    A TPU finds the winners again from them. On an automatic mesh, a gradient that is only a
    broadcast learns from them how to be split. Under `jit`, those that turn out unused are not
    stored.
    """
    if step not in (Step.TOTAL, Step.EXTREME, Step.EXTREME_AND_WINNER):
        return []
    if tables.may_route_from_input(call.problem, call.implementation):
        return [lax.stop_gradient(operand) for operand in operands]
    if call.problem.gradient_is_a_broadcast and jax.typeof(operands[0]).sharding.mesh.auto_axes:
        return [lax.stop_gradient(operands[0])]
    return []


def jvp(
    bind: Bind, step: Step, primals: Sequence[Array], tangents: Sequence[Any], call: Call
) -> tuple[Sequence[Array], list[object]]:
    """The JVP rule of every step. It hands the work to `Problem.tangent`, and passes the kept
    inputs on to the linear steps.
    """
    from jax.interpreters import ad

    own, kept = call.split(primals)
    changes = [None if isinstance(t, ad.Zero) else t for t in call.split(tangents)[0]]
    run = functools.partial(bind, call.implementation, kept)
    if all(change is None for change in changes):
        results: Sequence[Array] = run(step, call.problem, *own)
        found: Changes = [None] * len(results)
    else:
        linear = functools.partial(
            bind, call.implementation, kept or _inputs_to_keep(step, call, own)
        )
        results, found = call.problem.tangent(step, run, linear, own, changes)
    return results, [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if change is None else change
        for result, change in zip(results, found, strict=True)
    ]


def transpose(
    bind: Bind, step: Step, cotangents: Sequence[Any], *operands: Any, call: Call
) -> Changes:
    """The transpose rule of every linear step. It hands the work to `Problem.transposed`."""
    from jax.interpreters import ad

    own, kept = call.split(operands)
    known = [None if ad.is_undefined_primal(operand) else operand for operand in own]
    run = functools.partial(bind, call.implementation, kept)
    found = call.problem.transposed(step, run, [*map(ad.instantiate_zeros, cotangents)], known)
    pairs = zip(found, known, strict=True)
    return [*(change if given is None else None for change, given in pairs), *[None] * len(kept)]
