"""The checks of a window pooling that need its input: dtypes, and the limits on sizes."""

import math

import numpy as np
from jax import Array

from jaxpool._core import checks, dtypes
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import is_symbolic, surely_less
from jaxpool._kernels.windows.plan import Plan
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over

_MAX_QUANTILE_TAPS = 2**16


def check(plan: Plan, dtype: np.dtype, indices: bool = False, weights: Array | None = None) -> None:
    """Refuses what the arguments allow one by one, but not together or not on this input."""
    result = plan.result_dtype(dtype)
    options.check_dtypes(plan.mode, dtype, result)
    options.check_weights(plan.mode, weights)
    options.check_indices(plan.mode, Over.WINDOWS, indices)
    if plan.is_quantile and not plan.is_whole and surely_less(_MAX_QUANTILE_TAPS, plan.area):
        raise ValueError(
            f"`window_shape` holds {plan.area} elements, and a {plan.mode.name}'s at most "
            f"{_MAX_QUANTILE_TAPS}. Use a smaller window."
        )
    if plan.mode.method is Reduction.MEAN and not dtypes.is_inexact(result):
        if is_symbolic(plan.area):
            raise TypeError("A mean with an integer `dtype` needs pooled axes of static size.")
        if plan.divisor:
            rounded = int(plan.divisor) if plan.divisor % 1 == 0 else plan.divisor
            checks.integer("divisor", rounded, 1, checks.MAX_WINDOW)
    if indices:
        plane = math.prod(axis.size for axis in plan.axes)
        checks.indexable("With `return_indices`, one plane of `inputs`", plane)
    for axis in plan.axes:
        for count in (axis.size * (2 if axis.boundary else 1), axis.reach):
            checks.indexable(f"Axis {axis.position} of `inputs`", count)
    if surely_less(checks.MAX_WINDOW, plan.area):
        sizes = tuple(axis.window for axis in plan.axes)
        what = (
            f"The pooled `axes`, of sizes {sizes}, are"
            if plan.is_whole
            else f"`window_shape` {sizes} is"
        )
        raise ValueError(
            f"{what} too large: at most {checks.MAX_WINDOW} elements pool into one. "
            "Pool in two steps."
        )
