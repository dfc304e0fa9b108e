"""Says which kernels a pooling gets, and why, by tracing it and reading the tables."""

from collections.abc import Sequence

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes, masks
from jaxpool._core.types import Values
from jaxpool._kernels.common.choice import PLATFORMS, Choice
from jaxpool._kernels.common.problem import Problem, Step
from jaxpool._primitives.steps import Runner
from jaxpool._window.groups import WindowGroups
from jaxpool._window.spec import PoolSpec, require_spec, resolve
from jaxpool._window.statistics import pool_groups

_GPUS = dict.fromkeys(("cuda", "rocm", "metal"), "gpu")


def _platform(name: str | None) -> str:
    if name is None:
        device = jax.config.values["jax_default_device"] or jax.default_backend()
        name = getattr(device, "platform", device)
        return name if name in PLATFORMS else "gpu"
    return checks.choice("platform", name, PLATFORMS, _GPUS)


def explain(
    spec: PoolSpec,
    input_shape: Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    platform: str | None = None,
    mask: Values | None = None,
    weights: Values | None = None,
) -> str:
    """Says which implementation runs `spec` forward on one device, and why.

    The first word is "native", "xla" or "reference". A statistic that takes several kernels has
    "then" between them. Nothing is compiled or computed.

    Args:
        platform: "cpu", "gpu" or "tpu", which need not be present. Default: the default device's.
        mask, weights: Those of the call, if it has any. They can change the kernel. True will do.

    Examples:
        >>> print(explain(PoolSpec("max", (2, 2), 2), (8, 32, 32, 3), "float32", platform="tpu"))
        xla: the native kernels run on CPUs, and this is for a TPU; `reduce_window` and ...
        max pooling, window 2x2, strides (2, 2): float32[8, 32, 32, 3] -> float32[8, 16, 16, 3]
    """
    shape, dtype = checks.shape("input_shape", input_shape), dtypes.canonical(dtype)
    plan, target = resolve(require_spec(spec), shape, mask is not None), _platform(platform)
    runner, choices = Runner(spec.implementation), list[Choice]()

    def recorded(step: Step, problem: Problem, *operands: Array) -> list[Array]:
        if not problem.is_incidental:
            choices.append(runner.choose(step, problem, [x.shape for x in operands], target))
        return runner(step, problem, *operands)

    def pool(x: Array) -> object:
        present = masks.for_axes(mask, shape, plan.positions)
        counts = masks.weights_for_axes(weights, shape, plan.positions)
        plan.check(dtype, weights=counts)
        return pool_groups(WindowGroups(plan, x.ndim, present, run=recorded), x, weights=counts)

    result = jax.eval_shape(pool, jax.ShapeDtypeStruct(shape, dtype))
    kernels = [f"{c.implementation}: {c.reason}; {c.kernels.description}" for c in choices]
    how = "; then ".join(dict.fromkeys(kernels)) or "xla: there are no elements to pool"
    if spec.implementation is None and any(c.implementation == "native" for c in choices):
        how += " (but portable kernels when exported, or split over automatic mesh axes)"
    return f"{how}\n{spec.describe()}: {dtype}{list(shape)} -> {result.dtype}{list(result.shape)}"
