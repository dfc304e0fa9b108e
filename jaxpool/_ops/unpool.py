"""Unpooling."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool import _primitives as autodiff
from jaxpool._core import checks
from jaxpool._core.checks import Implementation, IntArray, Ints
from jaxpool._core.geometry import resized
from jaxpool._core.sharding import staged
from jaxpool._kernels.problems import Placement
from jaxpool._ops.arguments import output_sizes


def check(
    shape: tuple[int, ...], indices_shape: tuple[int, ...], output_shape: Any, axes: Any
) -> dict[int, int]:
    """Each pooled axis's position and new size."""
    checks.same_shape("indices", indices_shape, "`values`", shape)
    sizes = output_sizes("output_shape", output_shape, axes, shape, checks.MAX_INDEX)
    checks.growth("output_shape", shape, resized(shape, sizes))
    checks.indexable("`output_shape`", math.prod(sizes.values()))
    return sizes


@staged
def place(
    x: Array, indices: Array, *, sizes: tuple[tuple[int, int], ...], implementation: str | None
) -> Array:
    shape = resized(x.shape, dict(sizes))
    if 0 in x.shape or 0 in shape:
        return jnp.zeros(shape, x.dtype)
    pooled = [x.ndim + at for at, _ in sizes]
    together = range(pooled[0], pooled[0] + len(pooled))
    moved = [jnp.moveaxis(array, pooled, together) for array in (x, indices)]
    before, after = moved[0].shape[: together.start], moved[0].shape[together.stop :]
    rows, slots = math.prod(x.shape[at] for at in pooled), math.prod(shape[at] for at in pooled)
    checks.indexable("One plane of `values`", rows)
    values, indices = (array.reshape(*before, rows, math.prod(after)) for array in moved)
    dtype = np.dtype(np.uint8) if x.dtype == bool else x.dtype
    problem = Placement(dtype=dtype, rows=rows, groups=slots)
    placed = autodiff.pool(problem, values.astype(dtype), indices, implementation=implementation)
    placed = placed.reshape(*before, *(shape[at] for at in pooled), *after)
    return jnp.moveaxis(placed, together, pooled).astype(x.dtype)


def max_unpool(
    values: ArrayLike,
    indices: IntArray,
    output_shape: Ints,
    *,
    axes: Ints | None = None,
    implementation: Implementation = None,
) -> Array:
    """Puts pooled values back where they came from, among zeros: `y[indices[o]] = values[o]`.

    Where indices collide, the later value stays, and it alone gets the gradient `cotangent[index]`.

    Args:
        values: `[..., *pooled, channels]`, unless `axes` says otherwise.
        indices: From `max_pool(..., return_indices=True)`. -1 writes nothing, and nor does a
            traced index that is out of range.
        output_shape: The sizes that the pooled axes had before pooling.

    Returns:
        `[..., *output_shape, channels]`.

    >>> x = jnp.array([1, 3, 4, 2])
    >>> values, indices = jaxpool.max_pool(x, 2, 2, axes=0, return_indices=True)
    >>> max_unpool(values, indices, 4, axes=0).tolist()
    [0, 3, 4, 0]
    """
    x, found = checks.array("values", values), checks.integer_array("indices", indices)
    sizes = check(x.shape, found.shape, output_shape, axes)
    host, slots = checks.concrete(indices), math.prod(sizes.values())
    if host is not None and host.size and not -1 <= host.min() <= host.max() < slots:
        raise ValueError(
            f"`indices` run from {host.min()} to {host.max()}, and `output_shape` {output_shape} "
            f"holds -1 to {slots - 1}. Pass the sizes that the pooled axes had before pooling."
        )
    how = checks.implementation(implementation)
    return place(x, found, sizes=tuple(sizes.items()), implementation=how)
