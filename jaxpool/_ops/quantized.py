"""Average pooling of quantised bytes."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import checks, division, dtypes, masks, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.geometry import pooled_shape, resized
from jaxpool._core.sizes import surely_less
from jaxpool._core.types import CeilMode, CountPadding, Implementation, Ints, Padding, Values
from jaxpool._kernels.windows.groups import WindowGroups
from jaxpool._kernels.windows.plan import Plan
from jaxpool._primitives.steps import Runner
from jaxpool._window import limits
from jaxpool._window.spec import PoolSpec, resolve

_MAX_AREA = 2**23  # the most 8-bit values in a window for which their sum surely fits int32


def _mean(
    windows: WindowGroups,
    dtype: np.dtype,
    x: Array,
    scale: Array,
    zero: Array,
    out_scale: Array,
    out_zero: Array,
) -> Array:
    if 0 in x.shape:
        totals = jnp.zeros(pooled_shape(x.shape, windows.axes), jnp.int32)
    else:
        totals = windows.sum(x) - zero * windows.count()
    wide = dtypes.working(dtype)
    divisors = windows.divisors().astype(wide)
    if dtypes.is_inexact(dtype):
        return (totals.astype(wide) * scale.astype(wide) / divisors).astype(dtype)
    steps = totals.astype(wide) * division.exactly(scale.astype(wide), out_scale.astype(wide))
    return dtypes.cast(division.to_nearest(steps, divisors) + out_zero.astype(wide), dtype)


@compiled
def _pool_quantized(
    x: Array, mask: Array | None, *quantisation: Array, plan: Plan, dtype: np.dtype
) -> Array:
    def pool_windows(x: Array, mask: Array | None, *quantisation: Array) -> Array:
        return _mean(
            WindowGroups(Runner(plan.implementation), plan, x.ndim, mask), dtype, x, *quantisation
        )

    limits.check(plan, x.dtype)
    split = sharding.entries(x)
    return sharding.pooling(
        pool_windows, x, mask, *quantisation, pooled=plan.positions, result=split
    )


def _scale(name: str, value: object, shape: Sequence[int]) -> Array:
    scale = checks.broadcastable(name, value, shape)
    dtypes.require_real(name, scale.dtype, "quantisation")
    checks.all_positive(name, value)
    return scale


def _zero_point(name: str, value: object, shape: Sequence[int], dtype: np.dtype) -> Array:
    zero, host = checks.integer_array(name, value), checks.concrete(value)
    if host is not None and not dtypes.is_inexact(dtype):
        low, high = jnp.iinfo(dtype).min, jnp.iinfo(dtype).max
        if not all(low <= entry <= high for entry in host.ravel().tolist()):
            raise ValueError(f"`{name}` must be from {low} to {high} for {dtype}, got {value}.")
    return checks.broadcastable(name, zero, shape)


def quantized_avg_pool(
    inputs: Values,
    window_shape: Ints | None,
    strides: Ints | None = None,
    padding: Padding = "VALID",
    *,
    scale: Values,
    zero_point: Values,
    out_scale: Values | None = None,
    out_zero_point: Values | None = None,
    dtype: DTypeLike | None = None,
    count_include_pad: CountPadding = None,
    divisor: float | None = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    axes: Ints | None = None,
    mask: Values | None = None,
    implementation: Implementation = None,
) -> Array:
    """The mean of int8 or uint8 values that stand for `scale * (x - zero_point)`.

    With `mean = scale * sum(x - zero_point) / n`, summed in int32, the result is
    `round(mean / out_scale) + out_zero_point`, rounded half to even and saturated. Padding stands
    for 0. Integers have no gradient; a float result has one for `scale`. Shapes and the other
    arguments are those of `avg_pool`.

    Args:
        scale, zero_point: Scalars, or arrays that broadcast against `inputs` and are constant
            along the pooled axes. They may be traced.
        out_scale, out_zero_point: The result's. Default: the input's.
        dtype: The result's; by default the input's. A float dtype gives `mean` itself, in which
            `out_scale` and `out_zero_point` play no part.

    Examples:
        >>> x = jnp.array([130, 134, 250, 254], jnp.uint8)
        >>> quantized_avg_pool(x, 2, 2, axes=0, scale=0.5, zero_point=128, out_scale=1.0).tolist()
        [130, 190]
    """
    x = checks.array("inputs", inputs)
    if x.dtype not in (jnp.int8, jnp.uint8):
        raise TypeError(
            f"`inputs` must be int8 or uint8, got {x.dtype}. For others use `avg_pool`."
        )
    spec = PoolSpec(
        "mean",
        window_shape,
        strides,
        padding,
        count_include_pad=count_include_pad,
        divisor=divisor,
        dilation=dilation,
        ceil_mode=ceil_mode,
        axes=axes,
        implementation=implementation,
    )
    plan = resolve(spec, x.shape, mask is not None)
    if surely_less(_MAX_AREA, plan.area):
        raise ValueError(
            f"`window_shape` holds {plan.area} elements, and an int32 sum of bytes at most "
            f"{_MAX_AREA}. Use a smaller window."
        )
    result = x.dtype if dtype is None else dtypes.canonical(dtypes.named(dtype))
    shape = resized(x.shape, {axis.position: 1 for axis in plan.axes})
    pooled = _pool_quantized(
        x,
        masks.for_axes(mask, x.shape, plan.positions),
        _scale("scale", scale, shape),
        _zero_point("zero_point", zero_point, shape, x.dtype),
        _scale("out_scale", scale if out_scale is None else out_scale, shape),
        _zero_point(
            "out_zero_point",
            zero_point if out_zero_point is None else out_zero_point,
            shape,
            result,
        ),
        plan=plan,
        dtype=result,
    )
    return masks.spoiled_if_additive(pooled, mask, x.shape, plan.positions)
