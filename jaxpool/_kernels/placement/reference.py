"""Unpooling. Each slot first learns which row it keeps, so no two values ever collide."""

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.placement.problem import Placement


def _dimensions(indices: Array) -> lax.ScatterDimensionNumbers:
    """As batch axes of the scatter, the features can stay split across devices."""
    features = tuple(range(1, indices.ndim))
    return lax.ScatterDimensionNumbers((), (0,), (0,), features, features)


def _at_slots(problem: Placement, array: Array, indices: Array) -> Array:
    return jnp.take_along_axis(array, indices.clip(0, problem.groups - 1), 0, mode="clip")


def _stays(problem: Placement, indices: Array) -> Array:
    """Whether each row is the last to name its slot."""
    rows = lax.broadcasted_iota(jnp.int32, indices.shape, 0)
    nobody = jnp.full(problem.pooled_shape(indices.shape), -1, jnp.int32)
    owners = lax.scatter_max(nobody, indices[..., None], rows, _dimensions(indices), mode="drop")
    return _at_slots(problem, owners, indices) == rows


class ReferencePlacement:
    description = "a scatter of row numbers, then one of values"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def total(self, problem: Placement, values: Array, indices: Array) -> Array:
        slots = jnp.where(_stays(problem, indices), indices, -1)[..., None]
        zeros = jnp.zeros(problem.pooled_shape(values.shape), values.dtype)
        return lax.scatter(zeros, slots, values, _dimensions(indices), mode="drop")

    def spread(self, problem: Placement, cotangent: Array, indices: Array) -> Array:
        return jnp.where(_stays(problem, indices), _at_slots(problem, cotangent, indices), 0)
