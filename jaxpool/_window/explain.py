"""Says which implementation a pooling gets, and why."""

from collections.abc import Sequence

import jax
from jax.typing import DTypeLike

from jaxpool import _primitives as autodiff
from jaxpool._core import checks, dtypes
from jaxpool._kernels.native import library
from jaxpool._window.execute import check
from jaxpool._window.spec import PoolSpec, require_spec, resolve


def explain(spec: PoolSpec, input_shape: Sequence[int], dtype: DTypeLike = "float32") -> str:
    """Says which implementation runs `spec` on the default device, and why.

    The first word is "native", "xla" or "reference". Nothing is compiled or computed.

    >>> print(explain(PoolSpec("lp", (2, 2), 2), (8, 32, 32, 3), "float32"))
    xla: ...
    lp pooling, window 2x2, strides (2, 2): float32[8, 32, 32, 3] -> float32[8, 16, 16, 3]
    """
    shape = checks.shape("input_shape", input_shape)
    dtype = dtypes.canonical(dtype)
    reduction = resolve(require_spec(spec), shape)
    check(reduction, shape, dtype)
    device = jax.config.values["jax_default_device"] or jax.default_backend()
    platform = getattr(device, "platform", device)
    name, reason = autodiff.choose(reduction.problem(dtype), spec.implementation, platform)
    if name == "native":
        reason += f", with {library.load().instruction_set} instructions"
        if spec.implementation is None:
            reason += " (but portable ones when exported, or split outside `shard_map`)"
    result = f"{reduction.result_dtype(dtype)}{list(spec.output_shape(shape))}"
    return f"{name}: {reason}\n{spec.describe()}: {dtype}{list(shape)} -> {result}"
