"""Pooling of whole axes: global pooling and the generalised mean."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import checks, dtypes
from jaxpool._core import modes as statistics
from jaxpool._core.checks import Implementation, Ints
from jaxpool._core.geometry import resized, whole_axis
from jaxpool._core.sharding import staged
from jaxpool._ops.arguments import require_positive, whole_axes
from jaxpool._window.execute import Reduction, reduce

MODES = ("mean", "sum", "sqrt", "max", "min", "logsumexp", "std")


class WholeAxes:
    """The axes at `positions` of arrays of `shape`, as `statistics.Groups`."""

    def __init__(
        self,
        shape: tuple[int, ...],
        positions: tuple[int, ...],
        mask: Array | None,
        implementation: str | None,
    ) -> None:
        self.shape, self.positions = shape, positions
        self.mask, self.implementation = mask, implementation

    def pool(self, mode: str, x: Array, empty: Any = None, indices: bool = False) -> Any:
        axes = tuple(whole_axis(at, self.shape[at]) for at in self.positions)
        reduction = Reduction(mode, axes, implementation=self.implementation)
        return reduce(reduction, x, self.mask, empty, indices)

    def total(self, x: Array) -> Array:
        return self.pool("sum", x)

    def peak(self, x: Array) -> Array:
        return self.pool("max", x)

    def count(self) -> Array:
        mask = jnp.ones((1,) * len(self.shape), bool) if self.mask is None else self.mask
        spanning = resized(mask.shape, {at: self.shape[at] for at in self.positions})
        return jnp.broadcast_to(mask, spanning).sum(self.positions, jnp.int32, keepdims=True)

    def expand(self, pooled: Array) -> Array:
        return pooled

    def zeroed(self, x: Array) -> Array:
        return x if self.mask is None else jnp.where(self.mask, x, 0)


def pool(mode: str, groups: WholeAxes, x: Array, empty: Any) -> Array:
    if mode in ("mean", "sum", "max", "min"):
        return groups.pool(mode, x, empty)
    values, defined = statistics.statistic(mode, groups, x.astype(dtypes.working(x.dtype)))
    return jnp.where(defined, values, 0 if empty is None else empty).astype(dtypes.of_mean(x.dtype))


def check(mode: Any, dtype: Any, empty: Any) -> tuple[str, Any]:
    mode = checks.choice("mode", mode, MODES)
    if mode not in ("mean", "sum", "sqrt"):
        dtypes.require_real("inputs", dtype, f"{mode} pooling")
    if empty is not None:
        empty = dtypes.fill_value(empty, Reduction(mode, ()).result_dtype(dtype))
    return mode, empty


@staged
def _global(
    x: Array, mask: Any, empty: Any, *, mode: str, positions: Any, keepdims: bool, how: Any
) -> Array:
    values = pool(mode, WholeAxes(x.shape, positions, mask, how), x, empty)
    return values if keepdims else values.squeeze(positions)


def global_pool(
    inputs: ArrayLike,
    mode: str = "mean",
    *,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    keepdims: bool = False,
    empty: ArrayLike | None = None,
    implementation: Implementation = None,
) -> Array:
    """Pools whole axes: `y[n, c] = pool(x[n, ..., c])`.

    Args:
        inputs: `[batch, *spatial, channels]`, unless `axes` says otherwise.
        mode: "mean", "sum", "sqrt", "max", "min", "logsumexp" or "std", with the formulas and
            gradients of `sequence_pool`.
        mask: Broadcasts against `inputs`. Elements where it is false are absent.
        keepdims: Keep the pooled axes, at size 1.
        empty: The result where all is masked. Default: the identity for max and min, else 0.

    Returns:
        `[batch, channels]`.

    >>> global_pool(jnp.arange(8.0).reshape(1, 2, 2, 2), "max").tolist()
    [[6.0, 7.0]]
    """
    x = checks.array("inputs", inputs)
    mode, empty = check(mode, x.dtype, empty)
    return _global(
        x, checks.mask(mask, x.shape), empty, mode=mode, positions=whole_axes(axes, x.shape),
        keepdims=checks.flag("keepdims", keepdims), how=checks.implementation(implementation),
    )  # fmt: skip


@staged
def _gem(x: Array, p: Array, mask: Any, *, eps: float, positions: Any, keepdims: bool) -> Array:
    groups, wide = WholeAxes(x.shape, positions, mask, None), dtypes.working(x.dtype)
    p = jnp.expand_dims(p.astype(wide), positions)
    floored = groups.zeroed(x.astype(wide))
    floored = jnp.where(floored < eps, eps, floored)
    # Relative to the peak, on which the result does not depend, no power can overflow.
    peak = groups.peak(lax.stop_gradient(floored))
    scale = jnp.where(jnp.isfinite(peak), peak, 1)
    powers = jnp.exp(p * groups.zeroed(jnp.log(floored) - jnp.log(scale)))
    values = scale * groups.pool("mean", powers, empty=1) ** (1 / p)
    values = jnp.where(groups.count() > 0, values, 0).astype(dtypes.of_mean(x.dtype))
    return values if keepdims else values.squeeze(positions)


def gem_pool(
    inputs: ArrayLike,
    p: ArrayLike = 3.0,
    *,
    eps: float = 1e-6,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    keepdims: bool = False,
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
    positions = whole_axes(axes, x.shape)
    kept = [size for axis, size in enumerate(x.shape) if axis - x.ndim not in positions]
    exponent = checks.broadcastable("p", p, kept)
    dtypes.require_real("p", exponent.dtype, "GeM pooling")
    require_positive("p", p)
    return _gem(
        x, exponent, checks.mask(mask, x.shape), eps=checks.positive("eps", eps),
        positions=positions, keepdims=checks.flag("keepdims", keepdims),
    )  # fmt: skip
