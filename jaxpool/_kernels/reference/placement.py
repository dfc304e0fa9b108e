"""Unpooling. Each slot first learns which row it keeps, so no float is ever scattered."""

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels.batches import over_batch
from jaxpool._kernels.problems import Kernel, Placement, Step


def _iota(indices: Array, axis: int) -> Array:
    return lax.broadcasted_iota(jnp.int32, indices.shape, axis)


def _owners(problem: Placement, indices: Array) -> Array:
    """The last row that names each slot, or -1."""
    features = range(1, indices.ndim)
    # As batch axes of the scatter, the features can stay split across devices.
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,), tuple(features), tuple(features))
    nobody = jnp.full(problem.pooled_shape(indices.shape), -1, jnp.int32)
    return lax.scatter_max(nobody, indices[..., None], _iota(indices, 0), numbers, mode="drop")


class ReferencePlacement:
    description = "a scatter of row numbers, then a gather"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def total(self, problem: Placement, values: Array, indices: Array) -> Array:
        owners = _owners(problem, indices)
        kept = jnp.take_along_axis(values, owners.clip(0), 0, mode="clip")
        return jnp.where(owners < 0, jnp.zeros_like(kept), kept)

    def spread(self, problem: Placement, cotangent: Array, indices: Array) -> Array:
        slots = indices.clip(0, problem.groups - 1)
        owners = jnp.take_along_axis(_owners(problem, indices), slots, 0, mode="clip")
        kept = jnp.take_along_axis(cotangent, slots, 0, mode="clip")
        return jnp.where(owners == _iota(indices, 0), kept, 0)
