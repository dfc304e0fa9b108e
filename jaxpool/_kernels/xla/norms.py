"""Lp norms, one axis at a time: the norm of norms is the norm."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core.geometry import WindowAxis, ceil_div
from jaxpool._kernels import window_layout as layout
from jaxpool._kernels.problems import Windows
from jaxpool._kernels.xla.windows import UNROLL_LIMIT


def power(base: Array, exponent: float) -> Array:
    """`base ** exponent`, with every derivative 0 where `base` is 0."""
    whole = int(exponent) if exponent == int(exponent) else exponent
    safe = jnp.where(base == 0, 1, base)
    return jnp.where(base == 0, 0, jnp.sqrt(safe) if exponent == 0.5 else safe**whole)


def _norm_along(magnitudes: Array, axis: WindowAxis, p: float) -> Array:
    # Dividing by each window's peak keeps the powers in range. The result does not depend on it.
    zero = np.zeros((), magnitudes.dtype)
    peak = layout.reduce_window(lax.stop_gradient(magnitudes), zero, lax.max, [axis])
    scale = jnp.where((peak > 0) & jnp.isfinite(peak), peak, 1)

    at, depth = magnitudes.ndim + axis.position, ceil_div(axis.extent, axis.stride)
    whole = layout.padded(magnitudes, axis, 0, beyond=depth * axis.stride - axis.extent)
    blocks = whole.reshape(
        *whole.shape[:at], axis.out + depth - 1, axis.stride, *whole.shape[at + 1 :]
    )
    divisor = jnp.expand_dims(scale, at + 1)

    def term(ahead: Any) -> Array:
        offset = ahead * axis.stride + jnp.arange(axis.stride, dtype=jnp.int32)
        is_tap = (offset % axis.dilation == 0) & (offset < axis.extent)
        block = layout.shifted(blocks, axis.position - 1, ahead, axis.out)
        block = jnp.where(layout.like(layout.along(is_tap, axis.position), block), block, 0)
        return power(layout.fraction(block, divisor), p).sum(at + 1)

    if depth <= UNROLL_LIMIT:
        total = functools.reduce(jnp.add, map(term, range(depth)))
    else:
        step = jax.checkpoint(lambda total, ahead: (total + term(ahead), None))
        total, _ = lax.scan(step, term(0), np.arange(1, depth, dtype=np.int32))
    return scale * power(total, 1 / p)


def norm(problem: Windows, x: Array, p: float) -> Array:
    """Differentiable as written; only `x` is saved for the backward pass."""

    @jax.checkpoint
    def over_axes(x: Array) -> Array:
        axes: Any = problem.axes
        return functools.reduce(functools.partial(_norm_along, p=p), axes, jnp.abs(x))

    return over_axes(x)
