"""The reference kernels under `jax.custom_vjp`: reverse mode only, on JAX's stable API alone."""

import functools
from collections.abc import Sequence

import jax
from jax import Array

from jaxpool._core import sharding
from jaxpool._kernels import tables as registry
from jaxpool._kernels.common.problem import Problem, Results, Step

_BACKWARD = {
    Step.TOTAL: Step.SPREAD,
    Step.SPREAD: Step.TOTAL,
    Step.EXTREME: Step.ROUTE,
    Step.EXTREME_AND_WINNER: Step.ROUTE,
    Step.PICK: Step.ROUTE,
    Step.NORM: Step.NORM_GRADIENT,
}


def _run(step: Step, problem: Problem, *operands: Array) -> Results:
    def run(*arrays: Array) -> Results:
        # The platform is not known yet, and what is right on a CPU is right anywhere.
        return registry.run(step, problem, "reference", registry.Target("cpu", False), arrays)

    return sharding.automatically(run, *operands, result=sharding.entries(operands[0]))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _pool(step: Step, problem: Problem, x: Array, grouping: Sequence[Array]) -> Results:
    return _run(step, problem, x, *grouping)


def _forward(
    step: Step, problem: Problem, x: Array, grouping: Sequence[Array]
) -> tuple[Results, Sequence[Results]]:
    if problem.first_step is not Step.EXTREME:
        values = _pool(step, problem, x, grouping)
        return values, (x, values) if step is Step.NORM else grouping
    values, winner = _pool(Step.EXTREME_AND_WINNER, problem, x, grouping)
    saved = (winner, *grouping) if problem.routes_by_grouping else (winner,)
    return values if step is Step.EXTREME else (values, winner), saved


def _backward(
    step: Step, problem: Problem, saved: Sequence[Array], cotangents: Results
) -> tuple[Results, None]:
    cotangent = cotangents[0] if isinstance(cotangents, tuple) else cotangents
    return _run(_BACKWARD[step], problem, cotangent, *saved), None


_pool.defvjp(_forward, _backward)


def apply(step: Step, problem: Problem, x: Array, *grouping: Array) -> Results:
    return _pool(step, problem, x, grouping)
