"""Unpooling: puts each value at its index, and of several at one index keeps the last.

With one plain scatter, which of them stays would depend on the device. So a first scatter finds,
for each position of the result, the highest position in the input that points to it. Only the
values at those positions are then scattered.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.placement.problem import Placement


def _dimensions(indices: Array) -> lax.ScatterDimensionNumbers:
    """Makes the features batch axes of the scatter, so that they can stay split across devices."""
    features = tuple(range(1, indices.ndim))
    return lax.ScatterDimensionNumbers((), (0,), (0,), features, features)


def _owners(problem: Placement, indices: Array) -> Array:
    """For each slot, the last row that names it, or -1."""
    rows = lax.broadcasted_iota(jnp.int32, indices.shape, 0)
    nobody = jnp.full(problem.pooled_shape(indices.shape), -1, jnp.int32)
    return lax.scatter_max(nobody, indices[..., None], rows, _dimensions(indices), mode="drop")


class ReferencePlacement:
    description = "a scatter of row numbers, then one of values"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def total(self, problem: Placement, values: Array, indices: Array) -> Array:
        """Scatters the values that stay.

        The barrier makes XLA finish with the array of owners before it allocates the result, so
        that the result can reuse that memory.
        """
        at = indices.clip(0, problem.groups - 1)
        rows = lax.broadcasted_iota(jnp.int32, indices.shape, 0)
        stays = jnp.take_along_axis(_owners(problem, indices), at, 0, mode="clip") == rows
        zero, stays = lax.optimization_barrier((jnp.zeros((), values.dtype), stays))
        zeros = jnp.broadcast_to(zero, problem.pooled_shape(values.shape))
        slots = jnp.where(stays, indices, -1)[..., None]
        return lax.scatter(zeros, slots, values, _dimensions(indices), mode="drop")

    def spread(self, problem: Placement, cotangent: Array, indices: Array) -> Array:
        owners, zeros = _owners(problem, indices), jnp.zeros(indices.shape, cotangent.dtype)
        return lax.scatter(zeros, owners[..., None], cotangent, _dimensions(indices), mode="drop")
