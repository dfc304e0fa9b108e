"""Derivative rules for weighted rows, whose steps are linear in two operands, and for summaries."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import scaling
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.rows.summary import Summary
from jaxpool._primitives.call import Bind, Call, Jvp, Tangents

# Of the input, the weights and the pooled array: which are a step's data, factor and result.
_ROLES = {Step.TOTAL: "xwp", Step.SPREAD: "pwx", Step.DOT: "xpw"}


def bilinear_jvp(
    bind: Bind, step: Step, primals: Sequence[Array], tangents: Tangents, call: Call
) -> Jvp:
    from jax.interpreters import ad

    own, kept = call.split(primals)
    linear = call
    # On an automatic mesh, a gradient that is a broadcast takes its split from the input.
    if step is Step.TOTAL and not kept and jax.typeof(own[0]).sharding.mesh.auto_axes:
        linear, kept = dataclasses.replace(call, kept_inputs=1), [lax.stop_gradient(own[0])]
    (result,), terms = bind(step, call, *primals), list[Array]()
    for at in (0, len(own) - 2):
        if not isinstance(tangents[at], ad.Zero):
            terms += bind(step, linear, *own[:at], tangents[at], *own[at + 1 :], *kept)
    return [result], [sum(terms[1:], terms[0]) if terms else jnp.zeros_like(result)]


def bilinear_transpose(
    bind: Bind, step: Step, cotangent: Array, operands: Sequence[Array], call: Call
) -> Tangents:
    from jax.interpreters import ad

    (data, *marks, factor, guards), kept = call.split(operands)
    known = dict(zip(_ROLES[step], (data, factor, cotangent), strict=True))
    at, wanted = (0, 0) if ad.is_undefined_primal(data) else (1 + len(marks), 1)
    other = next(other for other, roles in _ROLES.items() if roles[2] == _ROLES[step][wanted])
    first, second = (known[role] for role in _ROLES[other][:2])
    (result,) = bind(other, call, first, *marks, second, guards, *kept)
    return [result if place == at else None for place in range(len(operands))]


def summary_jvp(
    bind: Bind, step: Step, primals: Sequence[Array], tangents: Tangents, call: Call
) -> Jvp:
    from jax.interpreters import ad

    asked, (x, *marks, count) = cast(Summary, call.problem), primals
    change, statistics = ad.instantiate_zeros(tangents[0]), asked.statistics
    if (deviates := bool({"var", "std"} & {*statistics})) and "mean" not in statistics:
        place = int("sum" in statistics)
        statistics = (*statistics[:place], "mean", *statistics[place:])
    problem = dataclasses.replace(asked, statistics=statistics, with_winners=True)
    results = bind(step, dataclasses.replace(call, problem=problem), *primals)
    found = dict(zip(problem.results, results, strict=True))
    changes: dict[str, Array] = {
        name: _picked(bind, call, change, found[f"arg{name}"], marks)
        for name in ("max", "min")
        if name in statistics
    }
    if {"sum", "mean"} & {*statistics}:
        changes["sum"] = _total(bind, call, change, marks)
        changes["mean"] = changes["sum"] / scaling.nonzero(count)
    if deviates:
        # The sum of `(x - mean) * change`, in a form that gathers nothing.
        moment = _total(bind, call, _finite_product(x, change), marks)
        freedom = count - asked.ddof
        share = jnp.where(freedom > 0, 1 / scaling.nonzero(freedom), 0)
        half = (moment - found["mean"] * changes["sum"]) * share
        changes["var"] = 2 * half
        if (std := found.get("std")) is not None:
            changes["std"] = jnp.where(std == 0, 0, half / scaling.nonzero(std))
    return [found[name] for name in asked.results], [
        changes[name] if name in changes else ad.Zero(jax.typeof(found[name]).to_tangent_aval())
        for name in asked.results
    ]


# So that the backward pass keeps `x`, and no copy of it.
@functools.partial(jax.checkpoint, prevent_cse=False)
def _finite_product(x: Array, change: Array) -> Array:
    """Padding may hold NaN."""
    return jnp.where(jnp.isfinite(x), x, 0).astype(jnp.float32) * change.astype(jnp.float32)


def _linear(
    bind: Bind, step: Step, call: Call, mode: Reduction, data: Array, *rest: Array
) -> Array:
    """A step over a summary's elements, in float32."""
    links = dataclasses.replace(cast(Summary, call.problem).links(), dtype=data.dtype)
    problem = links if links.gathers else links.segments(mode)
    return bind(step, Call(problem, call.implementation), data.astype(problem.dtype), *rest)[0]


def _total(bind: Bind, call: Call, values: Array, marks: Sequence[Array]) -> Array:
    return _linear(bind, Step.TOTAL, call, Reduction.SUM, values, *marks)


def _picked(bind: Bind, call: Call, values: Array, winner: Array, marks: Sequence[Array]) -> Array:
    return _linear(bind, Step.PICK, call, Reduction.MAX, values, winner, *marks)
