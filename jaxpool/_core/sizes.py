"""Arithmetic on sizes, which may be symbolic under `jax.export`, or one for each sequence."""

from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import compat

Integers = TypeVar("Integers", int, np.ndarray, Array)


def is_symbolic(*sizes: object) -> bool:
    return any(
        type(size) is not int and jax.export.is_symbolic_dim(cast(int, size)) for size in sizes
    )


def surely_less(left: int, right: int) -> bool:
    """Whether `left < right` is certain. It is False if the answer depends on a symbolic size."""
    try:
        return left < right
    except compat.Inconclusive:
        return False


def surely_at_most(left: int, right: int) -> bool:
    return surely_less(left, right + 1)


def larger(left: Integers, right: Integers | int) -> Integers:
    if isinstance(left, (np.ndarray, Array)):
        return (np if isinstance(left, np.ndarray) else jnp).maximum(left, right)
    return jax.core.max_dim(left, right) if is_symbolic(left, right) else max(left, right)


def smaller(left: Integers, right: Integers | int) -> Integers:
    if isinstance(left, (np.ndarray, Array)):
        return (np if isinstance(left, np.ndarray) else jnp).minimum(left, right)
    return jax.core.min_dim(left, right) if is_symbolic(left, right) else min(left, right)


def ceil_div(numerator: Integers, denominator: int) -> Integers:
    if is_symbolic(numerator):
        # JAX finds tighter bounds on a symbolic size for this form. Numbers and arrays use the
        # negations below, since this form's addition could overflow int32.
        return (numerator + denominator - 1) // denominator
    return -(-numerator // denominator)
