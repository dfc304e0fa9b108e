"""Unpooling. Each slot first learns which row it keeps, so no float is ever scattered."""

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels.problems import Placement
from jaxpool._kernels.segment_layout import over_batch


def _iota(indices: Array, axis: int) -> Array:
    return lax.broadcasted_iota(jnp.int32, indices.shape, axis)


def _owners(problem: Placement, indices: Array) -> Array:
    """The last row that names each slot, or -1."""
    nobody = jnp.full((problem.groups, indices.shape[1]), -1, jnp.int32)
    at = nobody.at[indices, _iota(indices, 1)]
    return at.max(_iota(indices, 0), mode="drop", wrap_negative_indices=False)


@over_batch
def total(problem: Placement, values: Array, indices: Array) -> Array:
    owners = _owners(problem, indices)
    kept = jnp.take_along_axis(values, owners, 0, mode="clip")
    return jnp.where(owners < 0, jnp.zeros_like(kept), kept)


@over_batch
def spread(problem: Placement, cotangent: Array, indices: Array) -> Array:
    slots = indices.clip(0, problem.groups - 1)
    stays = jnp.take_along_axis(_owners(problem, indices), slots, 0) == _iota(indices, 0)
    return jnp.where(stays, jnp.take_along_axis(cotangent, slots, 0), 0)
