"""Applies a plan's mode to its windows."""

import math

import jax.numpy as jnp
from jax import Array

from jaxpool._core import dtypes
from jaxpool._core.compiling import Constant, Scalar
from jaxpool._core.geometry import pooled_shape, resized
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Pooled
from jaxpool._kernels.windows.groups import WindowGroups
from jaxpool._kernels.windows.plan import Plan
from jaxpool._statistics import pooling


def default_empty(plan: Plan) -> Constant:
    return Constant({"max": -math.inf, "min": math.inf}.get(plan.mode.name, plan.mode.empty))


def pool_groups(
    groups: WindowGroups,
    x: Array,
    empty: Scalar | None = None,
    indices: bool = False,
    weights: Array | None = None,
) -> Pooled:
    """Pools `x` over `groups` in their plan's mode, and fills the empty windows."""
    plan, mode = groups.plan, groups.plan.mode
    dtype = plan.result_dtype(x.dtype, weights is not None)
    fill = default_empty(plan) if empty is None else empty
    if 0 in x.shape:
        return pooling.pool_nothing(pooled_shape(x.shape, groups.axes), dtype, fill, indices)
    # A kernel already gives an empty window the default for the dtype that it works in, such as
    # -inf for a max, so `empty` can usually stay None. The value must be given explicitly if
    # `min_count` rejects further windows, or if the kernel's dtype is not the result's.
    if plan.settings.min_count > 1 or (mode.selects and dtypes.for_kernels(x.dtype) != dtype):
        empty = fill
    x = x.astype(plan.operand_dtype(x.dtype, weights is not None))
    if weights is not None:
        spanning = resized(weights.shape, {at: x.shape[at] for at in plan.positions})
        weights = groups.only_read(jnp.broadcast_to(weights, spanning))
    if weights is not None or not isinstance(mode.method, Reduction):
        x = groups.only_read(x)
    pooler = pooling.Pooler(groups, x, [mode], plan.settings, indices, weights)
    if weights is not None and plan.divisor and mode.method is Reduction.MEAN:
        return pooler.finish(mode, pooler.counted.sum(pooler.x) / plan.divisor, dtype, empty)
    return pooler.pool(mode, dtype, empty)
