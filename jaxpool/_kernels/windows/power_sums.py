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
        high, low = lax.max(left[0], right[0]), lax.min(left[0], right[0])
        return high, _merged(right[0] > left[0], (low / high) ** p, left[1], right[1])

    # A division may multiply by the reciprocal, which for these is a normal number too.
    tiny = np.array(jnp.finfo(x.dtype).tiny, x.dtype)
    quarters = lax.clamp(tiny, x / 4, np.reciprocal(tiny))
    peak, total = lax.reduce((quarters, ones), (tiny, np.zeros_like(tiny)), combine, axes)
    return 4 * lax.expand_dims(peak, axes), lax.expand_dims(total, axes)


def _by_logarithms(x: Array, ones: Array, p: float | Array, axes: Sequence[int]) -> Partial:
    """A combiner cannot see a traced `p`, so it carries `p * log(peak)`.

    The peak comes back from that to rounding: with a third operand, a GPU's compiler stores all.
    """

    def combine(left: Partial, right: Partial) -> Partial:
        decay = jnp.exp(-jnp.abs(left[0] - right[0]))
        return lax.max(left[0], right[0]), _merged(right[0] > left[0], decay, left[1], right[1])

    largest, p = jnp.finfo(x.dtype).max, jnp.minimum(p, _AS_MAX)
    far = np.array(largest / 2, x.dtype)  # stands for infinity, so that differences are numbers
    levels, nothing = (p * jnp.log(x)).clip(-far, far), (np.negative(far), np.zeros_like(far))
    level, total = (
        lax.expand_dims(a, axes) for a in lax.reduce((levels, ones), nothing, combine, axes)
    )
    return jnp.where(level == far, jnp.inf, jnp.minimum(jnp.exp(level / p), largest)), total


def scale_and_sum(
    x: Array, p: float | Array, mask: Array | None, positions: Sequence[int]
) -> tuple[Array, Array]:
    """The peak's `norm_scale`, and `sum((x / scale)^p)`, with the pooled axes kept at size 1.

    `x` is positive where `mask` is true. A `p` of type int takes no logarithms.
    """
    # JAX cannot differentiate a reduction with a constant operand. XLA drops this selection.
    axes, ones = [x.ndim + at for at in positions], jnp.where(True, 1, x)
    if mask is not None:
        x, ones = jnp.where(mask, x, 0), jnp.where(mask, ones, 0)
    peak, total = (
        _by_products(x, ones, p, axes) if isinstance(p, int) else _by_logarithms(x, ones, p, axes)
    )
    return scaling.norm_scale(peak), total * jnp.where(peak < jnp.inf, 1, peak)
