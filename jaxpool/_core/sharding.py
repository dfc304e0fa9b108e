"""Compiles each public computation once, and lets it run on explicitly sharded arrays."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax import Array, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def mesh_axes(entry: Any) -> tuple[str, ...]:
    """The mesh axes in one entry of a `PartitionSpec`."""
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def _split_like(source: Any, result: Array, mesh: Any) -> NamedSharding:
    """Splits a result as its source was, wherever the sizes allow."""
    entries = [*source.sharding.spec, *[None] * source.ndim][: source.ndim]
    if source.ndim != result.ndim:
        entries = [*entries[:1], *[None] * result.ndim][: result.ndim]
    fits = (
        entry if size % math.prod(mesh.shape[name] for name in mesh_axes(entry)) == 0 else None
        for entry, size in zip(entries, result.shape, strict=True)
    )
    return NamedSharding(mesh, PartitionSpec(*fits))


def staged(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`jax.jit` with the keyword-only arguments static, and explicit mesh axes made automatic.

    Explicit axes refuse most slicing and padding, so XLA's partitioner gets the computation, and
    the results are split as the first argument was.
    """

    @functools.wraps(function)
    def body(*arrays: Any, **static: Any) -> Any:
        types = [jax.typeof(array) for array in jax.tree.leaves(arrays)]
        meshes = [jax.sharding.get_abstract_mesh(), *(aval.sharding.mesh for aval in types)]
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return function(*arrays, **static)
        automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
        with jax.sharding.use_abstract_mesh(automatic):
            results = function(*jax.sharding.reshard(arrays, PartitionSpec()), **static)
        return jax.tree.map(
            lambda r: jax.sharding.reshard(r, _split_like(types[0], r, mesh)), results
        )

    parameters = inspect.signature(function).parameters.values()
    return jax.jit(body, static_argnames=[p.name for p in parameters if p.kind is p.KEYWORD_ONLY])


def vary_together(*arrays: Array) -> list[Array]:
    """Inside `shard_map`, marks each array as varying over every mesh axis that any does."""
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    union = frozenset().union(*varying)
    return [
        lax.pcast(array, tuple(sorted(union - own)), to="varying") if own != union else array
        for array, own in zip(arrays, varying, strict=True)
    ]
