"""Arrays of any size, split evenly over a mesh by padding their ends."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxpool._core import axiswise, checks, sharding
from jaxpool._core.compiling import compiled
from jaxpool._core.types import AnyMesh, Partition, Values
from jaxpool._sharded import exchange
from jaxpool._sharded.split import Split, split

Result = TypeVar("Result")


@compiled
def _resized(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Pads or crops the end of each axis."""

    def resize(x: Array) -> Array:
        for at in range(-x.ndim, 0):
            x = axiswise.resize(x, at, shape[at])
        return x

    return sharding.automatically(resize, x, result=sharding.entries(x))


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["data"], meta_fields=["_split", "mesh"]
)
@dataclasses.dataclass(frozen=True, eq=False)
class PaddedArray:
    """An array that stays split although its sizes do not divide by the mesh. It is a pytree.

    `distribute` makes one, and the sharded functions take and return them.

    Attributes:
        data: The evenly split array. Split axes end in padding: zeros, or -1 among indices.
        shape: The true shape.

    >>> x = distribute(jnp.arange(1, 6), jax.make_mesh((2,), ("x",)), jax.P("x"))
    >>> x.shape, x.map(jnp.negative).data.tolist(), x.unpad().tolist()
    ((5,), [-1, -2, -3, -4, -5, 0], [1, 2, 3, 4, 5])
    """

    data: Array
    _split: Split
    mesh: AnyMesh

    @property
    def split(self) -> Split:
        """`jax.vmap` and `lax.scan` add or remove leading axes of `data` alone."""
        old, found = self._split, getattr(self.data, "shape", self._split.padded_shape)
        added, removed = max(len(found) - len(old.shape), 0), max(len(old.shape) - len(found), 0)
        new = Split(
            (*found[:added], *old.shape[removed:]),
            (*[()] * added, *old.names[removed:]),
            (*[1] * added, *old.shards[removed:]),
        )
        if new.padded_shape != found or any(old.names[:removed]):
            raise ValueError(
                f"A PaddedArray of shape {old.shape} now holds data of shape {found}. "
                "Map it over leading axes that are not split, and change it with `.map`."
            )
        return new

    @property
    def shape(self) -> tuple[int, ...]:
        return self.split.shape

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def partition(self) -> PartitionSpec:
        return self.split.partition

    def __repr__(self) -> str:
        return f"PaddedArray(shape={self._split.shape}, partition={self._split.partition})"

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        """The true elements, on the host."""
        return np.array(np.asarray(self.data)[tuple(map(slice, self.shape))], dtype, copy=copy)

    def unpad(self) -> Array:
        """An ordinary array. Axes that do not divide by the mesh are gathered."""
        return self.data if self.data.shape == self.shape else _resized(self.data, shape=self.shape)

    def map(self, function: Callable[[Array], Array]) -> "PaddedArray":
        """Applies to `data` a function that mixes nothing along split axes, as dense layers do."""
        data, padded = function(self.data), self.split.padded_shape
        split_at = [at for at, names in enumerate(self.split.names) if names]
        if data.ndim != len(padded) or any(data.shape[at] != padded[at] for at in split_at):
            raise ValueError(
                f"`function` turned shape {padded} into {data.shape}. "
                f"It must keep the rank, and the sizes of the split axes {split_at}."
            )
        shape = [self.shape[at] if at in split_at else n for at, n in enumerate(data.shape)]
        result = self.split.resized(shape)
        return PaddedArray(_cleared(data, result, self.mesh), result, self.mesh)


def on_blocks(
    function: Callable[..., Result],
    mesh: AnyMesh,
    splits: Sequence[Split | None],
    result: Split,
    *arrays: Array | None,
) -> Result:
    """`jax.shard_map` over padded arrays, or None, that are split as `splits` say."""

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
def _cleared(data: Array, how: Split, mesh: AnyMesh) -> Array:
    return on_blocks(functools.partial(exchange.cleared, split=how), mesh, [how], how, data)


def padded_data(x: Array | PaddedArray, how: Split) -> Array:
    if isinstance(x, PaddedArray):
        if x.data.shape == how.padded_shape:
            return x.data
        x = x.unpad()
    return x if x.shape == how.padded_shape else _resized(x, shape=how.padded_shape)


def locate(
    x: Array | np.ndarray | PaddedArray, mesh: object, partition: object
) -> tuple[AnyMesh, Split]:
    """The mesh and the split that were given, or else those that `x` has."""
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

    >>> distribute(jnp.ones((1, 155, 24)), jax.make_mesh((8,), ("x",)), jax.P(None, "x")).data.shape
    (1, 160, 24)
    """
    x = inputs if isinstance(inputs, np.ndarray) else checks.array("inputs", inputs)
    mesh, how = locate(x, mesh, partition)
    if not (isinstance(x, np.ndarray) and isinstance(mesh, Mesh)):
        return PaddedArray(_cleared(padded_data(jnp.asarray(x), how), how, mesh), how, mesh)

    def block(index: tuple[slice, ...] | None) -> np.ndarray:
        part = x[index or ()]
        return np.pad(part, [(0, full - n) for full, n in zip(how.block, part.shape, strict=True)])

    placement = NamedSharding(mesh, how.partition)
    return PaddedArray(jax.make_array_from_callback(how.padded_shape, placement, block), how, mesh)
