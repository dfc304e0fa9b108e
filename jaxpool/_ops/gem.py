"""The generalised mean."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, dtypes, masks, scaling, sharding
from jaxpool._core.compiling import Constant, Scalar, compiled
from jaxpool._core.geometry import pooled_shape
from jaxpool._core.types import Implementation, Ints, Values
from jaxpool._kernels.windows.groups import WindowGroups
from jaxpool._kernels.windows.plan import Plan
from jaxpool._kernels.windows.statistics.power_sums import PowerSums
from jaxpool._ops.global_pool import plan_whole_axes
from jaxpool._primitives.steps import Runner
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over
from jaxpool._window import limits

_MAX_PRODUCT = 16  # a whole `p` up to this is computed by repeated multiplication


def _exponent(p: Scalar) -> float | Array:
    if not isinstance(p, Constant):
        return p
    return int(p.value) if p.value % 1 == 0 and p.value <= _MAX_PRODUCT else float(p.value)


def _scale_and_sum(groups: WindowGroups, eps: float, x: Array, p: Scalar) -> list[Array]:
    """Returns a scale for each group, and the sum of `(x / scale)^p`, which cannot overflow."""
    exponent = _exponent(p)
    whole = exponent if isinstance(exponent, int) else None
    operands = [x, jnp.ones((1,) * x.ndim, bool) if groups.mask is None else groups.mask]
    if not whole:
        operands.append(lax.broadcast_to_rank(jnp.asarray(exponent, x.dtype), x.ndim))
    problem = PowerSums(axes=groups.axes, dtype=x.dtype, floor=eps, p=whole)
    return groups.run(problem.first_step, problem, *operands)


@compiled
def _generalised_mean(
    x: Array, p: Scalar, mask: Array | None, *, eps: float, plan: Plan, keepdims: bool
) -> Array:
    limits.check(plan, x.dtype)
    wide, dtype = dtypes.working(x.dtype), dtypes.of_mean(x.dtype)

    def pool_axes(x: Array, p: Scalar, mask: Array | None) -> Array:
        if 0 in x.shape:
            return jnp.zeros(pooled_shape(x.shape, plan.axes), dtype)
        if not isinstance(p, Constant):
            x, p = sharding.vary_together(x, jnp.expand_dims(p.astype(wide), plan.positions))
        groups = WindowGroups(Runner(plan.implementation), plan, x.ndim, mask)
        scale, total = _scale_and_sum(groups, eps, groups.zeroed(x.astype(wide)), p)
        mean = jnp.where(groups.count() == 0, 0, total / groups.divisors().astype(wide))
        root = scaling.nonzero(mean) ** (1 / _exponent(p))
        return jnp.where(mean == 0, 0, scale * root).astype(dtype)

    values = sharding.pooling(
        pool_axes, x, p, mask, pooled=plan.positions, result=sharding.entries(x)
    )
    return values if keepdims else lax.squeeze(values, plan.positions)


def gem_pool(
    inputs: Values,
    p: Values = 3.0,
    *,
    eps: float = 1e-6,
    axes: Ints | None = None,
    mask: Values | None = None,
    keepdims: bool = False,
    implementation: Implementation = None,
) -> Array:
    """The generalised mean over whole axes: `y = mean(max(x, eps)^p)^(1/p)`.

    It is the mean at `p=1`, and nears the max as `p` grows (Radenović, Tolias and Chum, 2018).
    An element above `eps` has the gradient `(x / y)^(p - 1) / n`. No power overflows, in any dtype.
    Shapes and the other arguments are those of `global_pool`; where all is masked the result is 0.

    Args:
        p: Positive: a scalar, or one per channel. It may be traced, and has a gradient.

    Examples:
        >>> gem_pool(jnp.full((1, 4, 4, 1), 50, jnp.float16)).tolist()
        [[50.0]]
    """
    x = checks.array("inputs", inputs)
    dtypes.require_real("inputs", x.dtype, "GeM pooling")
    chosen = options.checked(Over.AXES, "mean", implementation=implementation)
    (plan,) = plan_whole_axes(chosen, x.shape, axes)
    exponent: Scalar
    if type(p) in (int, float):
        exponent = checks.scalar("p", p)
    else:
        kept = [size for at, size in enumerate(x.shape, -x.ndim) if at not in plan.positions]
        exponent = checks.broadcastable("p", p, kept)
        dtypes.require_real("p", exponent.dtype, "GeM pooling")
    checks.all_positive("p", p)
    present = masks.for_axes(mask, x.shape, plan.positions)
    floor, keeps = checks.positive("eps", eps), checks.flag("keepdims", keepdims)
    pooled = _generalised_mean(x, exponent, present, eps=floor, plan=plan, keepdims=keeps)
    return masks.spoiled_if_additive(pooled, mask, x.shape, plan.positions, keeps)
