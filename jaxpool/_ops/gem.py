"""The generalised mean."""

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, dtypes, masks, scaling, sharding
from jaxpool._core.compiling import Constant, Scalar, compiled
from jaxpool._core.geometry import pooled_shape
from jaxpool._core.types import Implementation, Ints, Values
from jaxpool._ops.global_pool import plan_whole_axes
from jaxpool._window.execute import WindowGroups
from jaxpool._window.plan import Plan


@compiled
def _gem(
    x: Array, p: Scalar, mask: Array | None, *, eps: float, plan: Plan, keepdims: bool
) -> Array:
    plan.check(x.dtype)
    wide, dtype = dtypes.working(x.dtype), dtypes.of_mean(x.dtype)

    def pool(x: Array, p: Scalar, mask: Array | None) -> Array:
        if 0 in x.shape:
            return jnp.zeros(pooled_shape(x.shape, plan.axes), dtype)
        groups = WindowGroups(plan, x.ndim, mask)
        exponent = (
            p.value if isinstance(p, Constant) else jnp.expand_dims(p.astype(wide), plan.positions)
        )
        floored = groups.zeroed(x.astype(wide))
        floored = jnp.where(floored < eps, eps, floored)
        # Relative to the peak, on which the result does not depend, no power can overflow.
        scale = scaling.norm_scale(groups.max(lax.stop_gradient(floored)))
        mean = groups.mean(jnp.exp(exponent * groups.zeroed(jnp.log(floored) - jnp.log(scale))))
        return jnp.where(mean == 0, 0, scale * scaling.nonzero(mean) ** (1 / exponent)).astype(
            dtype
        )

    values = sharding.pooling(pool, x, p, mask, pooled=plan.positions, result=sharding.entries(x))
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

    >>> gem_pool(jnp.full((1, 4, 4, 1), 50, jnp.float16)).tolist()
    [[50.0]]
    """
    x = checks.array("inputs", inputs)
    dtypes.require_real("inputs", x.dtype, "GeM pooling")
    plan = plan_whole_axes("mean", x.shape, axes, implementation)
    exponent: Scalar
    if type(p) in (int, float):
        exponent = checks.scalar("p", p)
    else:
        kept = [size for at, size in enumerate(x.shape, -x.ndim) if at not in plan.positions]
        exponent = checks.broadcastable("p", p, kept)
        dtypes.require_real("p", exponent.dtype, "GeM pooling")
    checks.all_positive("p", p)
    return _gem(
        x, exponent, masks.for_axes(mask, x.shape, plan.positions), eps=checks.positive("eps", eps),
        plan=plan, keepdims=checks.flag("keepdims", keepdims),
    )  # fmt: skip
