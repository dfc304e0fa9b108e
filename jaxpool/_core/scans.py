"""Running sums and maxima along the last axis, in time that follows its length.

XLA writes a running sum as a `reduce-window` whose window is the whole axis, and later turns that
into a tree. Where it has split the axis across devices it no longer recognises the pattern, and the
time grows with the square of the length: 20 s for 300,000 elements. So a long axis is cut into
blocks here. Each block is scanned by itself, and then gets the result of the blocks before it.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import axiswise, jax2onnx
from jaxpool._core.sizes import ceil_div, is_symbolic

_BLOCK = 256
_LONGEST_PLAIN_SCAN = 4096


def _in_blocks(
    x: Array,
    scan: Callable[[Array, int], Array],
    join: Callable[[Array, Array], Array],
    identity: ArrayLike,
) -> Array:
    *batch, size = x.shape
    if is_symbolic(size) or size <= _LONGEST_PLAIN_SCAN or jax2onnx.is_tracing():
        return scan(x, x.ndim - 1)
    count = ceil_div(size, _BLOCK)
    blocks = axiswise.pad(x, -1, 0, count * _BLOCK - size, identity).reshape(*batch, count, _BLOCK)
    within = scan(blocks, blocks.ndim - 1)
    up_to_each_end = _in_blocks(within[..., -1], scan, join, identity)
    before = axiswise.pad(up_to_each_end, -1, 1, -1, identity)
    return axiswise.resize(lax.collapse(join(within, before[..., None]), len(batch)), -1, size)


def running_sum(x: Array) -> Array:
    """Returns the running sum of integers or booleans along the last axis, as int32."""
    return _in_blocks(x.astype(jnp.int32), lax.cumsum, jnp.add, 0)


def running_max(x: Array) -> Array:
    """Returns the running max of integers along the last axis."""
    return _in_blocks(x, lax.cummax, jnp.maximum, np.iinfo(x.dtype).min)
