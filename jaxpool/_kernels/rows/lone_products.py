"""Masked and weighted sums of short padded sequences on a CPU, as a product of matrices."""

import math
from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core.groups import guarded
from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.rows.reference import divided

MOST_ROWS = 128  # a product keeps a running total, whose error grows with its length


def total(problem: Rows, x: Array, grouping: Array, *factors: Array) -> Array:
    """0 times NaN or infinity is NaN, so an absent row can spoil the product.

    If any sum is not finite, the product is taken again with such rows set to 0.
    """
    lead, shape = x.shape[: grouping.ndim], problem.pooled_shape(x.shape)
    x = x.reshape(*lead, math.prod(x.shape[grouping.ndim :])).astype(jnp.float32)
    present = membership.present(problem, grouping)
    weights, guards = (a.reshape(lead).astype(x.dtype) for a in factors or (present, present))

    def product(x: Array, weights: Array) -> Array:
        return jnp.einsum("...tf,...t->...f", x, weights, precision="highest").reshape(shape)

    def second_try() -> Array:
        return product(guarded(x, guards[..., None]), weights)

    # A guard of 0 hides huge values too, which show only beside a weight that is not 0.
    first = jnp.where((guards == 0) & (weights != 0), jnp.nan, weights) if factors else weights
    sums = product(x, first)
    sums = lax.cond(jnp.isfinite(sums).all(), lambda: sums, second_try)
    return cast(Array, over_batch(divided)(problem, sums, grouping)).astype(problem.result_dtype)
