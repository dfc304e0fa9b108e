"""Says which implementation a pooling gets, and why."""

from collections.abc import Sequence

import jax
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.groups import Reduction
from jaxpool._kernels import tables as registry
from jaxpool._kernels.windows.listed_taps import ListedTaps
from jaxpool._primitives import steps
from jaxpool._window.spec import PoolSpec, require_spec, resolve

_GPUS = dict.fromkeys(("cuda", "rocm", "metal"), "gpu")


def explain(
    spec: PoolSpec,
    input_shape: Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    platform: str | None = None,
) -> str:
    """Says which implementation runs `spec` on one device, and why.

    The first word is "native", "xla" or "reference". Nothing is compiled or computed.

    Args:
        platform: "cpu", "gpu" or "tpu", which need not be present. Default: the default device's.

    >>> print(explain(PoolSpec("max", (2, 2), 2), (8, 32, 32, 3), "float32", platform="tpu"))
    xla: the native kernels run on CPUs, and this is for a TPU; `reduce_window` and select-and-...
    max pooling, window 2x2, strides (2, 2): float32[8, 32, 32, 3] -> float32[8, 16, 16, 3]
    """
    shape, dtype = checks.shape("input_shape", input_shape), dtypes.canonical(dtype)
    plan = resolve(require_spec(spec), shape)
    plan.check(dtype)
    if platform is None:
        device = jax.config.values["jax_default_device"] or jax.default_backend()
        platform = getattr(device, "platform", device)
        platform = platform if platform in registry.PLATFORMS else "gpu"
    target = registry.Target(checks.choice("platform", platform, registry.PLATFORMS, _GPUS))
    # A formula is made of sums.
    own = plan.mode.method if isinstance(plan.mode.method, Reduction) else Reduction.SUM
    reduction = Reduction(plan.mode.name) if plan.is_variance else own
    problem = plan.problem(reduction, plan.operand_dtype(dtype))
    choice = steps.choose(problem, spec.implementation, target, (problem.first_step, [shape]))
    if plan.is_sliced and not plan.is_variance:
        choice = registry.Choice("xla", ListedTaps(), "this statistic is plain JAX everywhere")
    how = choice.kernels.description
    if choice.implementation == "native" and spec.implementation is None:
        how += " (but portable kernels when exported, or split over automatic mesh axes)"
    result = f"{plan.result_dtype(dtype)}{list(spec.output_shape(shape))}"
    return (
        f"{choice.implementation}: {choice.reason}; {how}\n"
        f"{spec.describe()}: {dtype}{list(shape)} -> {result}"
    )
