"""Helpers for arrays on a mesh: how they are split, and how to run code that explicit axes
refuse.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias, TypeVar

import jax
from jax import Array
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from jaxpool._core import compat

# What a `PartitionSpec` says of one array axis.
Entry: TypeAlias = str | tuple[str, ...] | None
Result = TypeVar("Result")


def mesh_axes(entry: Entry) -> tuple[str, ...]:
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def padded_spec(spec: PartitionSpec, ndim: int) -> tuple[Entry, ...]:
    return (*spec, *[None] * ndim)[:ndim]


def entries(x: Array) -> tuple[Entry, ...]:
    """The explicit mesh axes that split each axis of `x`."""
    return padded_spec(jax.typeof(x).sharding.spec, x.ndim)


def without(split: Sequence[Entry], positions: Collection[int]) -> tuple[Entry, ...]:
    """Returns `split` without the axes at `positions`, which are counted from the end."""
    return tuple(entry for at, entry in enumerate(split, -len(split)) if at not in positions)


def _explicit_mesh(arrays: object) -> AbstractMesh | None:
    own = (jax.typeof(array).sharding.mesh for array in jax.tree.leaves(arrays))
    return next((m for m in (jax.sharding.get_abstract_mesh(), *own) if m.explicit_axes), None)


def automatically(
    function: Callable[..., Result],
    *arrays: object,
    result: tuple[Entry, ...] | Sequence[tuple[Entry, ...]],
) -> Result:
    """Calls `function` with the explicit mesh axes made automatic, since they refuse most indexing.

    `result` says how to split the results: a tuple applies to all of them, and a list has an entry
    for each. An axis whose size does not divide by its mesh axes is left unsplit.
    """
    if (mesh := _explicit_mesh(arrays)) is None:
        return function(*arrays)
    automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))

    def placed(x: Array, split: Sequence[Entry]) -> Array:
        dividing = (
            entry if size % math.prod(mesh.shape[name] for name in mesh_axes(entry)) == 0 else None
            for entry, size in zip(split, x.shape, strict=True)
        )
        return jax.sharding.reshard(x, NamedSharding(mesh, PartitionSpec(*dividing)))

    def run(*arrays: object) -> Result:
        with jax.sharding.use_abstract_mesh(automatic):
            found, tree = jax.tree.flatten(function(*jax.sharding.reshard(arrays, PartitionSpec())))
        splits = [result] * len(found) if isinstance(result, tuple) else result
        return jax.tree.unflatten(tree, list(map(placed, found, splits)))

    # `run` works on a copy of the mesh whose axes are automatic. Inside `shard_map`, where some
    # axes are manual, JAX cannot save values from that other mesh for the backward pass. The
    # checkpoint has them computed again instead.
    return (jax.checkpoint(run) if mesh.manual_axes else run)(*arrays)


def pooling(
    function: Callable[..., Result],
    x: Array,
    *rest: object,
    pooled: Collection[int],
    result: Sequence[Entry],
) -> Result:
    """Calls `function`, which pools the axes at `pooled` of `x` into arrays split as `result`.

    Where every device can pool what it holds, explicit axes stay explicit, which lets the
    kernels run on each device's block.
    """
    split = entries(x)
    own = {name for entry in split for name in mesh_axes(entry)}
    others = {n for a in jax.tree.leaves(rest) for entry in entries(a) for n in mesh_axes(entry)}
    if others <= own and not any(split[at] for at in pooled) and 0 not in x.shape:
        return function(x, *rest)
    return automatically(function, x, *rest, result=tuple(result))


def vary_over(x: Array, names: Collection[str]) -> Array:
    """Inside `shard_map`, marks `x` as varying over the mesh axes `names` too."""
    missing = sorted(set(names) - compat.varying_axes(x))
    return compat.mark_varying(x, missing) if missing else x


def vary_together(*arrays: Array) -> list[Array]:
    union = frozenset[str]().union(*map(compat.varying_axes, arrays))
    return [vary_over(array, union) for array in arrays]
