"""Applies a mode to groups: the dtypes, the weights, and what empty groups get."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import dtypes
from jaxpool._core.compiling import Scalar
from jaxpool._core.groups import Groups, Reduction, Weighted
from jaxpool._core.modes import Mode
from jaxpool._core.types import WithIndices


def pool(
    mode: Mode,
    groups: Groups,
    x: Array,
    dtype: np.dtype,
    empty: Scalar | None = None,
    indices: bool = False,
    weights: Array | None = None,
) -> Array | WithIndices:
    """Pools `x` into `dtype`. Without `empty`, a reduction leaves its own value in empty groups."""
    fill = None if empty is None else dtypes.fill_value(empty, dtype)
    method, found, counted = mode.method, None, groups
    if isinstance(method, Reduction) and weights is None:
        if indices:
            values, found = groups.select(method, x)
        else:
            values = groups.reduce(method, x)
    else:
        x = x.astype(dtypes.working(x.dtype))
        if weights is not None:
            counted = Weighted(groups, weights.astype(jnp.finfo(x.dtype).dtype))
        x = counted.zeroed(x)
        values = counted.reduce(method, x) if isinstance(method, Reduction) else method(counted, x)
        fill = np.zeros((), dtype) if fill is None else fill
        # Weights that cancel still have a sum.
        counted = groups if method is Reduction.SUM else counted
    values = dtypes.cast(values, dtype)
    if fill is not None and counted.may_be_empty():
        values = jnp.where(counted.count() != 0, values, fill)
    return values if found is None else (values, found)


def pool_nothing(
    shape: tuple[int, ...], dtype: np.dtype, empty: Scalar, indices: bool
) -> Array | WithIndices:
    """The result where there is no element, or no group."""
    values = jnp.full(shape, dtypes.fill_value(empty, dtype), dtype)
    return (values, jnp.full(shape, -1, jnp.int32)) if indices else values
