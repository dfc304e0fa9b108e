"""Derivative rules. Each tangent is a linear step whose transpose is another, in both modes."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import scaling
from jaxpool._kernels import tables as registry
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.rows.problem import Segments
from jaxpool._kernels.rows.summary import Links
from jaxpool._kernels.windows.problem import Windows
from jaxpool._primitives import link_derivatives
from jaxpool._primitives.call import Bind, Call, Jvp, Tangents

if TYPE_CHECKING:
    from jax.extend.core import Primitive

_PAIRS = (
    (Step.TOTAL, Step.SPREAD),
    (Step.PICK, Step.ROUTE),
    (Step.NORM_TANGENT, Step.NORM_GRADIENT),
)
TRANSPOSES = dict(_PAIRS) | {second: first for first, second in _PAIRS}


def _dense(tangent: object) -> Array:
    from jax.interpreters import ad

    return ad.instantiate_zeros(tangent)


def _is_bilinear(call: Call) -> bool:
    return isinstance(call.problem, Links) and call.problem.is_weighted


def _keeping_inputs(call: Call, x: Array, *grouping: Array) -> tuple[Call, list[Array]]:
    """Adds the forward operands to a tangent's, where the backward pass may use them.

    A TPU finds the winners again from them. On an automatic mesh, a gradient that is a broadcast
    has nothing else to take its split from. Under `jit`, what goes unused is not stored.
    """
    problem = call.problem
    selects = problem.first_step is Step.EXTREME
    broadcasts = isinstance(problem, Segments) or (
        selects and isinstance(problem, Windows) and problem.is_whole
    )
    if (broadcasts and jax.typeof(x).sharding.mesh.auto_axes) or (
        selects and registry.may_route_from_input(problem, call.implementation)
    ):
        inputs = [lax.stop_gradient(x), *grouping]
        return dataclasses.replace(call, kept_inputs=len(inputs)), inputs
    return call, []


def _linear_jvp(
    bind: Bind, step: Step, primals: Sequence[Array], tangents: Tangents, call: Call
) -> Jvp:
    if _is_bilinear(call):
        return link_derivatives.bilinear_jvp(bind, step, primals, tangents, call)
    linear, inputs = call, list[Array]()
    if step is Step.TOTAL and not call.kept_inputs:
        linear, inputs = _keeping_inputs(call, *primals)
    return bind(step, call, *primals), bind(
        step, linear, _dense(tangents[0]), *primals[1:], *inputs
    )


def _extreme_jvp(
    bind: Bind, step: Step, primals: Sequence[Array], tangents: Tangents, call: Call
) -> Jvp:
    from jax.interpreters import ad

    values, winner = bind(Step.EXTREME_AND_WINNER, call, *primals)
    grouping = primals[1:] if call.problem.routes_by_grouping else ()
    linear, inputs = _keeping_inputs(call, *primals)
    (tangent,) = bind(Step.PICK, linear, _dense(tangents[0]), winner, *grouping, *inputs)
    if step is Step.EXTREME:
        return [values], [tangent]
    return [values, winner], [tangent, ad.Zero(jax.typeof(winner).to_tangent_aval())]


def _norm_jvp(
    bind: Bind, step: Step, primals: Sequence[Array], tangents: Tangents, call: Call
) -> Jvp:
    norms = bind(step, call, *primals)
    return norms, bind(Step.NORM_TANGENT, call, _dense(tangents[0]), *primals, *norms)


def _slopes_jvp(
    bind: Bind, step: Step, primals: Sequence[Array], tangents: Tangents, call: Call
) -> Jvp:
    """Each slope `s = (|x| / norm)^(p - 1)` changes by `(p - 1) * s * (dx / x - dnorm / norm)`."""
    from jax.interpreters import ad

    data, x, norms = primals
    (result,) = bind(step, call, *primals)
    change = _dense(tangents[0])
    if all(isinstance(tangent, ad.Zero) for tangent in tangents[1:]):
        return [result], bind(step, call, change, x, norms)
    exponent = cast(Windows, call.problem).p - 1
    by_x, by_norm = (
        jnp.where(value == 0, 0, sign * exponent * _dense(tangent) / scaling.nonzero(value))
        for sign, value, tangent in zip((1, -1), primals[1:], tangents[1:], strict=True)
    )
    before, after = (by_norm, by_x) if step.is_backward else (by_x, by_norm)
    return [result], [bind(step, call, change + data * before, x, norms)[0] + result * after]


def _softmax_jvp(
    bind: Bind, step: Step, primals: Sequence[Array], tangents: Tangents, call: Call
) -> Jvp:
    from jax.interpreters import ad

    (shares, mass), grouping = bind(step, call, *primals), primals[1]
    # Padding has no share, and a NaN in its tangent or cotangent must reach nothing.
    weighted = jnp.where(shares == 0, 0, shares * _dense(tangents[0]))
    (means,) = bind(Step.SPREAD, call, *bind(Step.TOTAL, call, weighted, grouping), grouping)
    change = jnp.where(shares == 0, 0, weighted - shares * means)
    return [shares, mass], [change, ad.Zero(jax.typeof(mass).to_tangent_aval())]


def _transpose(
    bind: Bind, step: Step, cotangents: Tangents, *operands: Array, call: Call
) -> Tangents:
    cotangent, rest = _dense(cotangents[0]), operands[1:]
    if _is_bilinear(call):
        return link_derivatives.bilinear_transpose(bind, step, cotangent, operands, call)
    return [*bind(TRANSPOSES[step], call, cotangent, *rest), *[None] * len(rest)]


_JVPS = {
    **dict.fromkeys((Step.TOTAL, Step.SPREAD, Step.PICK, Step.ROUTE, Step.DOT), _linear_jvp),
    **dict.fromkeys((Step.EXTREME, Step.EXTREME_AND_WINNER), _extreme_jvp),
    **dict.fromkeys((Step.NORM_TANGENT, Step.NORM_GRADIENT), _slopes_jvp),
    Step.NORM: _norm_jvp,
    Step.SOFTMAX: _softmax_jvp,
    Step.SUMMARY: link_derivatives.summary_jvp,
}


def register(primitive: "Primitive", step: Step, bind: Bind) -> None:
    from jax.interpreters import ad

    ad.primitive_jvps[primitive] = functools.partial(_JVPS[step], bind, step)
    if step in TRANSPOSES or step is Step.DOT:
        ad.primitive_transposes[primitive] = functools.partial(_transpose, bind, step)
