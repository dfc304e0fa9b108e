"""Masks for a max or a min of windows, on top of kernels that know none.

Masked elements become the identity, such as -inf. That alone would let one of them win against a
real -inf, so a window whose result is the identity takes its first present element as the winner.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._core.geometry import resized
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common.problem import Kernel, Results, Step
from jaxpool._kernels.windows.problem import Windows


def spanning(mask: Array, problem: Windows, dtype: DTypeLike = np.uint8) -> Array:
    """Returns `mask` broadcast to the full size of the pooled axes, and of no others."""
    sizes = {axis.position: axis.size for axis in problem.axes}
    return jnp.broadcast_to(mask, resized(mask.shape, sizes)).astype(dtype)


def with_mask(step: Step, kernel: Kernel, where: Callable[..., Array] = jnp.where) -> Kernel:
    def masked(problem: Windows, x: Array, mask: Array | None = None) -> Results:
        if mask is None:
            return kernel(problem, x)
        result = kernel(problem, where(mask, x, problem.identity))
        if step is Step.EXTREME:
            return result
        # Masked elements hold the identity, so one can win only if the whole window equals that.
        # The first present element should then win instead.
        values, winner = result

        def mended() -> Array:
            presence = dataclasses.replace(problem, mode=Reduction.MAX, dtype=np.dtype(np.uint8))
            present, first = kernel(presence, spanning(mask, problem))
            first = jnp.where(present > 0, first, problem.no_winner)
            return jnp.where(values == problem.identity, first, winner)

        if not problem.is_whole:
            return values, mended()
        # Whole axes have so few results that testing them costs less than pooling the mask.
        return values, lax.cond((values == problem.identity).any(), mended, lambda: winner)

    return masked if step in (Step.EXTREME, Step.EXTREME_AND_WINNER) else kernel
