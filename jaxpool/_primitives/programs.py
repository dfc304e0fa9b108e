"""Finds jaxpool's calls in a traced program, and the steps that each is made of."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import jax

from jaxpool._core.compiling import PREFIX
from jaxpool._kernels.common.problem import Step
from jaxpool._primitives import primitives
from jaxpool._primitives.call import Call

if TYPE_CHECKING:
    from jax.core import ShapedArray
    from jax.extend.core import Jaxpr, JaxprEqn


class TracedStep(NamedTuple):
    step: Step
    call: Call
    operands: Sequence["ShapedArray"]
    results: Sequence["ShapedArray"]


class TracedCall(NamedTuple):
    name: str
    scope: str  # such as the path of the Linen module that made the call
    operands: Sequence["ShapedArray"]
    results: Sequence["ShapedArray"]
    steps: Sequence[TracedStep]
    # whether it ran the "reference" implementation, whose steps are not primitives and so are
    # missing from `steps`
    uses_reference: bool


def _nested(equation: "JaxprEqn") -> Iterator["Jaxpr"]:
    """The bodies of a loop, a branch or a call."""
    for value in jax.tree.leaves(equation.params):
        if hasattr(value, "eqns"):
            yield cast("Jaxpr", getattr(value, "jaxpr", value))


def _all_within(equation: "JaxprEqn") -> Iterator["JaxprEqn"]:
    yield equation
    for body in _nested(equation):
        for inner in body.eqns:
            yield from _all_within(inner)


def _types(variables: Sequence[object]) -> list["ShapedArray"]:
    return [cast("ShapedArray", getattr(variable, "aval", None)) for variable in variables]


def _traced_call(equation: "JaxprEqn", name: str, scope: str) -> TracedCall:
    inside, steps = list(_all_within(equation)), {primitives.name_of(step): step for step in Step}
    found = [
        TracedStep(steps[e.primitive.name], e.params["call"], _types(e.invars), _types(e.outvars))
        for e in inside
        if e.primitive.name in steps
    ]
    uses_reference = any(e.primitive.name.startswith("custom_vjp") for e in inside)
    operands, results = _types(equation.invars), _types(equation.outvars)
    return TracedCall(name.removeprefix(PREFIX), scope, operands, results, found, uses_reference)


def _calls(program: "Jaxpr", scope: str) -> Iterator[TracedCall]:
    for equation in program.eqns:
        name = str(equation.params.get("name", equation.primitive.name))
        own = "/".join(filter(None, (scope, str(equation.source_info.name_stack))))
        if name.startswith(PREFIX):
            yield _traced_call(equation, name, own)
        else:
            for body in _nested(equation):
                yield from _calls(body, own)


def calls_in(program: "Jaxpr") -> list[TracedCall]:
    """Returns jaxpool's calls in `program`, in the order that they run. A call that no result
    depends on is left out, since XLA would drop it.
    """
    from jax.interpreters import partial_eval

    needed, _ = partial_eval.dce_jaxpr(program, [True] * len(program.outvars))
    return list(_calls(needed, ""))
