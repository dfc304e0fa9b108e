"""Says which kernels a `PoolSpec` gets, and why, by tracing it and reading the tables."""

from collections.abc import Sequence

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes, masks
from jaxpool._core.types import Values
from jaxpool._kernels.common.choice import Choice
from jaxpool._kernels.common.problem import Problem, Step
from jaxpool._kernels.windows.groups import WindowGroups
from jaxpool._primitives.steps import Runner
from jaxpool._window import limits
from jaxpool._window.spec import PoolSpec, resolve
from jaxpool._window.statistics import pool_groups

UNLESS_SPLIT = "but portable kernels when exported, or split over automatic mesh axes"


def of_spec(
    spec: PoolSpec,
    input_shape: Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    platform: str,
    mask: Values | None = None,
    weights: Values | None = None,
) -> str:
    shape, dtype = checks.shape("input_shape", input_shape), dtypes.canonical(dtype)
    plan = resolve(spec, shape, mask is not None)
    runner, choices = Runner(spec.implementation), list[Choice]()

    def recorded(step: Step, problem: Problem, *operands: Array) -> list[Array]:
        if not problem.is_incidental:
            choices.append(runner.choose(step, problem, [x.shape for x in operands], platform))
        return runner(step, problem, *operands)

    def pool_by_spec(x: Array) -> object:
        present = masks.for_axes(mask, shape, plan.positions)
        counts = masks.weights_for_axes(weights, shape, plan.positions)
        limits.check(plan, dtype, weights=counts)
        return pool_groups(WindowGroups(recorded, plan, x.ndim, present), x, weights=counts)

    result = jax.eval_shape(pool_by_spec, jax.ShapeDtypeStruct(shape, dtype))
    kernels = [str(choice) for choice in choices]
    how = "; then ".join(dict.fromkeys(kernels)) or "xla: there are no elements to pool"
    if runner.implementation is None and any(c.implementation == "native" for c in choices):
        how += f" ({UNLESS_SPLIT})"
    return f"{how}\n{spec.describe()}: {dtype}{list(shape)} -> {result.dtype}{list(result.shape)}"
