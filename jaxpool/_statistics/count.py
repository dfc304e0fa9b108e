"""The number of elements that are present: a node's degree, or the readings in a window."""

import jax.numpy as jnp
from jax import Array

from jaxpool._core.groups import Groups
from jaxpool._statistics.mode import Mode


def _count(groups: Groups, x: Array) -> Array:
    # The sum is there only for its shape and its split across devices. XLA never computes it.
    return jnp.zeros_like(groups.sum(x), jnp.int32) + groups.count().astype(jnp.int32)


COUNT = Mode(
    "count",
    _count,
    counts=True,
    instead_of_weights='For the total weight, pool the weights themselves with "sum".',
)
