"""Runs functions on the blocks of a padded array, and pads or crops such an array.

These are called outside `shard_map`. They hide the difference between automatic and explicit
meshes, on which an array must already be split as `shard_map` expects it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from jaxpool._core import axiswise, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.types import AnyMesh
from jaxpool._sharded import place
from jaxpool._sharded.split import Split

Result = TypeVar("Result")


@compiled
def resized(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Pads or crops the end of each axis of `x`, so that it has `shape`."""

    def resize(x: Array) -> Array:
        for at in range(-x.ndim, 0):
            x = axiswise.resize(x, at, shape[at])
        return x

    return sharding.automatically(resize, x, result=sharding.entries(x))


def on_mesh(x: Array, mesh: AnyMesh) -> Array:
    """Replicates `x` over an explicit `mesh` if it is on no mesh. JAX could otherwise not place its
    gradient.
    """
    if mesh.explicit_axes and jax.typeof(x).sharding.mesh.empty:
        return _replicated(x, mesh)
    return x


@functools.partial(jax.jit, static_argnums=1)
def _replicated(x: Array, mesh: AnyMesh) -> Array:
    return jax.sharding.reshard(x, NamedSharding(mesh, PartitionSpec()))


def on_blocks(
    function: Callable[..., Result],
    mesh: AnyMesh,
    splits: Sequence[Split | None],
    result: Split,
    *arrays: Array | None,
) -> Result:
    """Runs `function` on each device's blocks of `arrays`, which are split as `splits` say.

    An array may be None, and its split is then None too.
    """

    def placed(x: Array, how: Split) -> Array:
        if not mesh.explicit_axes:
            return x
        explicit = (
            tuple(n for n in names if n in mesh.explicit_axes) or None for names in how.names
        )
        return jax.sharding.reshard(x, NamedSharding(mesh, PartitionSpec(*explicit)))

    specs = tuple(how and how.partition for how in splits)
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=result.partition)
    return mapped(
        *(
            x if x is None or how is None else placed(x, how)
            for x, how in zip(arrays, splits, strict=True)
        )
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def cleared(data: Array, how: Split, mesh: AnyMesh) -> Array:
    """Returns `data` with zeros in its padding, and split as `how` says."""
    return on_blocks(functools.partial(place.cleared, split=how), mesh, [how], how, data)


@functools.partial(jax.jit, static_argnums=(1, 2))
def filled(data: Array, how: Split, mesh: AnyMesh) -> Array:
    """Returns `data` with copies of true elements in its padding, where a 0 might give NaN."""
    return on_blocks(functools.partial(place.filled, split=how), mesh, [how], how, data)
