"""The reference kernels under `jax.custom_vjp`: reverse mode only, on JAX's stable API alone."""

import functools
from typing import Any

import jax
from jax import Array

from jaxpool._core.sharding import vary_together
from jaxpool._kernels import registry as table
from jaxpool._kernels.problems import Problem, Windows
from jaxpool._kernels.reference import windows


def _run(step: str, problem: Problem, *operands: Array) -> Any:
    return table.kernel(step, problem, "reference")(*operands)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _pool(step: str, problem: Problem, x: Array, guides: list[Array]) -> Any:
    return _run(step, problem, x, *guides)


def _pool_forward(step: str, problem: Problem, x: Array, guides: list[Array]) -> Any:
    if step == "total":
        return _pool(step, problem, x, guides), guides
    if step == "extreme":
        values, winner = _pool("extreme_and_winner", problem, x, guides)
    else:
        values, winner = _pool(step, problem, x, guides)
    saved = [winner, *guides] if problem.routes_with_guides else [winner]
    return values if step == "extreme" else (values, winner), saved


def _pool_backward(step: str, problem: Problem, saved: list[Array], cotangent: Any) -> Any:
    cotangent = cotangent[0] if step == "extreme_and_winner" else cotangent
    return _run("spread" if step == "total" else "route", problem, cotangent, *saved), None


_pool.defvjp(_pool_forward, _pool_backward)


def apply(step: str, *operands: Array, problem: Problem) -> Any:
    x, *guides = vary_together(*operands)
    return _pool(step, problem, x, guides)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 2))
def norm(problem: Windows, x: Array, p: float) -> Array:
    return windows.norm(problem, x, p)


def _norm_forward(problem: Windows, x: Array, p: float) -> Any:
    norms = norm(problem, x, p)
    return norms, (x, norms)


def _norm_backward(problem: Windows, p: float, saved: tuple[Array, Array], cotangent: Array) -> Any:
    return (windows.norm_backward(problem, cotangent, saved[0], saved[1], p),)


norm.defvjp(_norm_forward, _norm_backward)
