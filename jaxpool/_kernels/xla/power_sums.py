"""Sums of powers relative to their peak, in one pass: each partial sum carries its own peak."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import scaling

Partial = Sequence[Array]
_AS_MAX = 1e30  # a larger `p` gives the same result, and could overflow


def _merged(leads: Array, decay: Array, left: Array, right: Array) -> Array:
    """The sum with the lower peak shrinks by `decay`. `leads` says that this is the left one."""
    return lax.select(leads, right, left) + lax.select(leads, left, right) * decay


def _by_products(x: Array, ones: Array, p: int, axes: Sequence[int]) -> Partial:
    def combine(left: Partial, right: Partial) -> Partial:
        leads = right[0] > left[0]
        high, low = lax.select(leads, right[0], left[0]), lax.select(leads, left[0], right[0])
        ratio = jnp.where(low == high, 1, scaling.fraction(low, scaling.nonzero(high)))
        return high, _merged(leads, ratio**p, left[1], right[1])

    zero = np.zeros((), x.dtype)
    return [lax.expand_dims(a, axes) for a in lax.reduce((x, ones), (zero, zero), combine, axes)]


def _by_logarithms(x: Array, ones: Array, p: float | Array, axes: Sequence[int]) -> Partial:
    """A combiner cannot see a traced `p`, so it carries `p * log(peak)`.

    The peak comes back from that to rounding: with a third operand, a GPU's compiler stores all.
    """

    def combine(left: Partial, right: Partial) -> Partial:
        leads = right[0] > left[0]
        decay = jnp.exp(jnp.where(left[0] == right[0], 0, -jnp.abs(left[0] - right[0])))
        return lax.select(leads, right[0], left[0]), _merged(leads, decay, left[1], right[1])

    p, lowest = jnp.minimum(p, _AS_MAX), np.array(-np.inf, x.dtype)
    levels = jnp.where(ones == 0, lowest, p * jnp.log(jnp.where(ones == 0, 1, x)))
    level, total = lax.reduce((levels, ones), (lowest, np.zeros((), x.dtype)), combine, axes)
    level = lax.expand_dims(level, axes)
    peak = jnp.minimum(jnp.exp(level / p), jnp.finfo(x.dtype).max)
    return jnp.where(level == jnp.inf, level, peak), lax.expand_dims(total, axes)


def scale_and_sum(
    x: Array, p: float | Array, mask: Array | None, positions: Sequence[int]
) -> tuple[Array, Array]:
    """The peak's `norm_scale`, and `sum((x / scale)^p)`, with the pooled axes kept at size 1.

    `x` is positive where `mask` is true. A `p` of type int takes no logarithms.
    """
    # JAX cannot differentiate a reduction with a constant operand, so this one has NaN from `x`.
    axes, ones = [x.ndim + at for at in positions], jnp.where(x == x, 1, x)
    if mask is not None:
        x, ones = jnp.where(mask, x, 0), jnp.where(mask, ones, 0)
    peak, total = (
        _by_products(x, ones, p, axes) if isinstance(p, int) else _by_logarithms(x, ones, p, axes)
    )
    return scaling.norm_scale(peak), total * jnp.where(peak < jnp.inf, 1, peak)
