"""Anti-aliased downsampling."""

from __future__ import annotations

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxpool._core import checks, dtypes, masks, scaling
from jaxpool._core.compiling import compiled
from jaxpool._core.geometry import resized
from jaxpool._core.types import Boundaries, Implementation, Ints, Values
from jaxpool._kernels.windows.plan import Plan
from jaxpool._window import execute
from jaxpool._window.spec import PoolSpec, resolve

MAX_SIDE = 64


def blur_spec(
    window_shape: Ints,
    strides: Ints,
    boundary: Boundaries,
    axes: Ints | None,
    implementation: Implementation,
) -> PoolSpec:
    entries = checks.sizes_per_axis("window_shape", window_shape, checks.axes(axes))
    sides = [checks.integer("window_shape", side, 1, MAX_SIDE) for side in entries]
    padding = [((side - 1) // 2, side // 2) for side in sides]
    return PoolSpec(
        "sum", sides, strides, padding, axes=axes, boundary=boundary, implementation=implementation
    )


@compiled
def _blur_with_mask(x: Array, mask: Array, *, plan: Plan) -> Array:
    wide = dataclasses.replace(plan, dtype=dtypes.working(x.dtype).name)
    spanning = resized(mask.shape, {at: x.shape[at] for at in plan.positions})
    weight = execute.pool_by_plan(wide, jnp.broadcast_to(mask, spanning))
    return (execute.pool_by_plan(wide, x, mask) / scaling.nonzero(weight)).astype(plan.dtype)


def blur_pool(
    inputs: Values,
    window_shape: Ints = (3, 3),
    strides: Ints = 2,
    *,
    boundary: Boundaries = "reflect",
    axes: Ints | None = None,
    implementation: Implementation = None,
    mask: Values | None = None,
) -> Array:
    """Blurs with a binomial filter, then subsamples (Zhang, 2019).

    Along each axis, `y[o] = sum_j C(k - 1, j) / 2^(k - 1) * x[o * stride - (k - 1) // 2 + j]`.
    After a `max_pool` of stride 1, this makes that paper's anti-aliased max pooling.

    Args:
        inputs: `[..., *spatial, channels]`, unless `axes` says otherwise. Integers give float32.
        window_shape: The filter's size `k` along each axis, up to 64.
        boundary: As for `max_pool`; None pads with zeros.
        mask: As for `max_pool`. The filter's weights are scaled to add up to 1 over the elements
            that are present, and a result with none is 0.

    Returns:
        `[..., *ceil(spatial / strides), channels]`.

    Examples:
        >>> blur_pool(jnp.array([0.0, 4.0, 0.0, 8.0, 0.0]), 3, axes=0).tolist()
        [2.0, 3.0, 4.0]
    """
    x = checks.array("inputs", inputs)
    plan = resolve(blur_spec(window_shape, strides, boundary, axes, implementation), x.shape)
    result = dtypes.of_mean(x.dtype).name
    plan = dataclasses.replace(plan, binomial=True, dtype=result)
    present = masks.for_axes(mask, x.shape, plan.positions)
    if present is None:
        return execute.pool_by_plan(plan, x)
    return masks.spoiled_if_additive(
        _blur_with_mask(x, present, plan=plan), mask, x.shape, plan.positions
    )
