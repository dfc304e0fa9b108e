"""Unpooling."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import checks, dtypes, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.geometry import resized
from jaxpool._core.sizes import is_symbolic
from jaxpool._core.types import Implementation, IntArray, Ints, Shape, Values
from jaxpool._kernels.placement.problem import Placement
from jaxpool._primitives.steps import Runner


def check(shape: Shape, indices_shape: Shape, output_shape: object, axes: object) -> dict[int, int]:
    """Checks the arguments of an unpooling, and returns each pooled axis's position and new
    size.
    """
    checks.same_shape("indices", indices_shape, "`values`", shape)
    sizes = checks.output_sizes("output_shape", output_shape, axes, shape, checks.MAX_INDEX)
    checks.growth("output_shape", shape, resized(shape, sizes))
    checks.indexable("`output_shape`", math.prod(sizes.values()))
    return sizes


@compiled
def unpool(
    x: Array, indices: Array, *, sizes: tuple[tuple[int, int], ...], implementation: Implementation
) -> Array:
    shape, pooled = resized(x.shape, dict(sizes)), [at for at, _ in sizes]
    first = x.ndim + pooled[0]
    together = range(first, first + len(pooled))
    rows, slots = (math.prod(of[at] for at in pooled) for of in (x.shape, shape))
    checks.indexable("One plane of `values`", rows)
    problem = Placement(
        dtype=dtypes.for_kernels(x.dtype),
        rows=rows,
        groups=slots,
        position=together.stop - x.ndim - 1,
    )

    def unpool(*arrays: Array) -> Array:
        if 0 in x.shape or 0 in shape:
            return jnp.zeros(shape, x.dtype)
        values, indices = (
            lax.collapse(jnp.moveaxis(array, pooled, together), first, together.stop)
            for array in arrays
        )
        placed = problem.pool(Runner(implementation), values.astype(problem.dtype), indices)
        placed = placed.reshape(*shape[:first], *dict(sizes).values(), *placed.shape[first + 1 :])
        return jnp.moveaxis(placed, together, pooled).astype(x.dtype)

    return sharding.pooling(unpool, x, indices, pooled=pooled, result=sharding.entries(x))


def max_unpool(
    values: Values,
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

    Examples:
        >>> x = jnp.array([1, 3, 4, 2])
        >>> values, indices = jaxpool.max_pool(x, 2, 2, axes=0, return_indices=True)
        >>> max_unpool(values, indices, 4, axes=0).tolist()
        [0, 3, 4, 0]
    """
    x, found = checks.array("values", values), checks.integer_array("indices", indices)
    sizes = check(x.shape, found.shape, output_shape, axes)
    host, slots = checks.concrete(indices), math.prod(sizes.values())
    if (
        host is not None
        and host.size
        and not is_symbolic(slots)
        and not -1 <= host.min() <= host.max() < slots
    ):
        raise ValueError(
            f"`indices` run from {host.min()} to {host.max()}, and `output_shape` {output_shape} "
            f"holds -1 to {slots - 1}. Pass the sizes that the pooled axes had before pooling."
        )
    how = checks.implementation(implementation)
    return unpool(x, found, sizes=tuple(sizes.items()), implementation=how)
