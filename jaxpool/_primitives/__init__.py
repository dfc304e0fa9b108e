"""Differentiable pooling of a resolved problem, by whichever implementation is asked for."""

import functools
import importlib
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpool._core.geometry import whole_axis
from jaxpool._kernels import registry as table
from jaxpool._kernels.problems import Problem, Windows
from jaxpool._kernels.xla import norms
from jaxpool._primitives import custom_vjp


def _primitives() -> Any:
    return importlib.import_module("jaxpool._primitives.rules")


def _exercise_primitives() -> None:
    problem = Windows(mode="max", dtype=np.dtype(np.float32), axes=(whole_axis(-1, 1),))
    pool = functools.partial(_primitives().apply, "extreme", problem=problem, implementation="xla")
    gradient = jax.jit(jax.grad(lambda x: jax.vmap(pool)(x).sum()))
    gradient.lower(jax.ShapeDtypeStruct((1, 1), np.float32))


@functools.cache
def _breakage() -> str | None:
    """Why the primitives fail on this JAX, if they do. They rest on interfaces that may change."""
    # A new thread is outside whatever transforms and meshes the first caller is in.
    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(_exercise_primitives).exception()
    if error is None:
        return None
    reason = f"jaxpool's primitives do not work with jax {jax.__version__} ({error!r})"
    warnings.warn(
        f'{reason}. The slower "reference" implementation runs instead, without forward mode. '
        "Upgrade jaxpool.",
        RuntimeWarning,
        stacklevel=2,
    )
    return reason


def choose(problem: Problem, implementation: str | None, platform: str) -> tuple[str, str]:
    """The implementation that runs on one device of `platform`, and why."""
    if implementation == "reference":
        return implementation, "it was asked for"
    breakage = _breakage()
    obstacle = (
        breakage
        if implementation == "xla"
        else breakage or table.native_obstacle(problem, platform)
    )
    if implementation is None:
        if obstacle:
            return "reference" if breakage else "xla", obstacle
        return "native", "the native kernels cover this case"
    if obstacle:
        raise ValueError(
            f'`implementation`="{implementation}" cannot run: {obstacle}. Leave it as None.'
        )
    return implementation, "it was asked for"


def _uses_reference(problem: Problem, implementation: str | None) -> bool:
    if implementation is None:
        return _breakage() is not None
    return choose(problem, implementation, "cpu")[0] == "reference"


def pool(
    problem: Problem,
    x: Array,
    *guides: Array,
    implementation: str | None = None,
    winner: bool = False,
) -> Any:
    """The pooled values; with `winner`, for max and min, also the winners."""
    step = "extreme_and_winner" if winner else "extreme" if problem.selects else "total"
    if _uses_reference(problem, implementation):
        return custom_vjp.apply(step, x, *guides, problem=problem)
    return _primitives().apply(step, x, *guides, problem=problem, implementation=implementation)


def pick(problem: Windows, x: Array, winner: Array) -> Array:
    """The elements that `winner` names, or 0."""
    if _breakage():
        return table.kernel("pick", problem, "xla")(x, winner)
    return _primitives().apply("pick", x, winner, problem=problem, implementation=None)


def norm(problem: Windows, x: Array, p: float, implementation: str | None) -> Array:
    reference = _uses_reference(problem, implementation)
    return (custom_vjp.norm if reference else norms.norm)(problem, x, p)
