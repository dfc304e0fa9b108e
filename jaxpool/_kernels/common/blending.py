"""A masked copy for the C++ kernels, made without the branches that slow `jnp.where` on a CPU."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def blended(mask: Array, x: Array, fill: ArrayLike) -> Array:
    """Computes `jnp.where(mask, x, fill)` by bitwise operations, and so without a derivative.

    Along a short last axis XLA compiles `jnp.where` to a branch, which an uneven mask makes slow.
    """
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return jnp.where(mask, x, fill)
    bits = jnp.dtype(f"int{8 * x.dtype.itemsize}")
    # Negating a mask's 1 sets all its bits, so each entry of `kept` is all ones or all zeros. The
    # barrier hides that from the compiler, which would otherwise turn the bitwise operations back
    # into a branch.
    kept = lax.optimization_barrier(-mask.astype(jnp.int8)).astype(bits)
    own, other = (lax.bitcast_convert_type(jnp.asarray(a, x.dtype), bits) for a in (x, fill))
    return lax.bitcast_convert_type(own & kept | other & ~kept, x.dtype)
