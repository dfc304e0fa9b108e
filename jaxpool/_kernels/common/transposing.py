"""Makes a backward step by letting JAX transpose the linear forward step."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core import dtypes, sharding
from jaxpool._kernels.common.problem import Problem


def transposed(problem: Problem, linear: Callable[[Array], Array], cotangent: Array) -> Array:
    """The cotangent of the input of `linear`, added in at least float32."""
    wide = cotangent.astype(dtypes.accumulator(problem.dtype))
    zeros, _ = sharding.vary_together(jnp.zeros(problem.input_shape(wide.shape), wide.dtype), wide)
    return jax.vjp(linear, zeros)[1](wide)[0].astype(problem.dtype)
