"""A masked copy for the C++ kernels, made without the branches that slow `jnp.where` on a CPU."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def blended(mask: Array, x: Array, fill: ArrayLike) -> Array:
    """`jnp.where(mask, x, fill)` by bitwise operations, so it has no derivative.

    Along a short last axis XLA compiles `jnp.where` to a branch, which an uneven mask makes slow.
    """
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return jnp.where(mask, x, fill)
    bits = jnp.dtype(f"int{8 * x.dtype.itemsize}")
    # The barrier hides that these are all ones or all zeros, or the branch would come back.
    kept = lax.optimization_barrier(-mask.astype(jnp.int8)).astype(bits)
    own, other = (lax.bitcast_convert_type(jnp.asarray(a, x.dtype), bits) for a in (x, fill))
    return lax.bitcast_convert_type(own & kept | other & ~kept, x.dtype)
