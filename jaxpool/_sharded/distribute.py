"""Finds out how an array is split across devices, and splits an array of any size."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from jaxpool._core import checks
from jaxpool._core.types import AnyMesh, Partition, Values
from jaxpool._sharded import mapping
from jaxpool._sharded.padded import PaddedArray, padded_data
from jaxpool._sharded.split import Split, split


def locate(
    x: Array | np.ndarray | PaddedArray, mesh: object, partition: object
) -> tuple[AnyMesh, Split]:
    """Returns the mesh and the split of `x`. A `mesh` or `partition` overrides the array's own."""
    own: NamedSharding | None = None
    if isinstance(x, Array):
        found = jax.typeof(x).sharding if checks.is_traced(x) else x.sharding
        own = found if isinstance(found, NamedSharding) and not found.mesh.empty else None
    if mesh is None and isinstance(x, PaddedArray):
        mesh = x.mesh
    elif mesh is None:
        mesh = own.mesh if own else jax.sharding.get_abstract_mesh()
    if not isinstance(mesh, (Mesh, AbstractMesh)):
        raise TypeError(f"`mesh` must be a mesh from `jax.make_mesh`, got {mesh!r}.")
    if mesh.empty:
        raise ValueError(
            "`inputs` is on no mesh, and none is set. Pass `mesh` and `partition`, "
            "or place `inputs` with `jax.device_put(inputs, NamedSharding(mesh, partition))`."
        )
    if mesh.manual_axes:
        raise ValueError("The `mesh` is already manual. Inside `shard_map`, use `pool_block`.")
    if partition is None and isinstance(x, PaddedArray):
        partition = x.partition
    elif partition is None:
        if own is None or (checks.is_traced(x) and own.mesh.auto_axes and not any(own.spec)):
            raise ValueError(
                "How `inputs` is split is not known here: a traced array on an automatic mesh, or "
                'one on no mesh, does not say. Pass `partition`, such as jax.P(None, "x").'
            )
        partition = own.spec
    return mesh, split(x.shape, mesh.shape, partition)


def distribute(inputs: Values, mesh: AnyMesh, partition: Partition) -> PaddedArray:
    """Splits an array of any size over `mesh`, as `partition` says, padding its ends with zeros.

    Of a NumPy array or memory map, each device reads only its own block, so no device ever holds
    all of it. For a JAX array the gradient is the cotangent without its padding.

    Examples:
        >>> mesh = jax.make_mesh((8,), ("x",))
        >>> distribute(jnp.ones((1, 155, 24)), mesh, jax.P(None, "x")).data.shape
        (1, 160, 24)
    """
    x = inputs if isinstance(inputs, np.ndarray) else checks.array("inputs", inputs)
    mesh, how = locate(x, mesh, partition)
    if not (isinstance(x, np.ndarray) and isinstance(mesh, Mesh)):
        return PaddedArray(mapping.cleared(padded_data(jnp.asarray(x), how), how, mesh), how, mesh)

    def block(index: tuple[slice, ...] | None) -> np.ndarray:
        part = x[index or ()]
        return np.pad(part, [(0, full - n) for full, n in zip(how.block, part.shape, strict=True)])

    placement = NamedSharding(mesh, how.partition)
    return PaddedArray(jax.make_array_from_callback(how.padded_shape, placement, block), how, mesh)
