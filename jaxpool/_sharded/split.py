"""How an array is cut into equal blocks. Plain arithmetic."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from jax.sharding import PartitionSpec

from jaxpool._core import checks
from jaxpool._core.geometry import resized
from jaxpool._core.sharding import mesh_axes
from jaxpool._core.sizes import ceil_div


@dataclasses.dataclass(frozen=True)
class Split:
    """How an array is split. For each axis, it has the true size, the names of the mesh axes that
    split it, and the number of blocks.

    Block `i` starts at element `i * block`. Any padding lies at the end of the axis.
    """

    shape: tuple[int, ...]
    names: tuple[tuple[str, ...], ...]
    shards: tuple[int, ...]

    @property
    def block(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.shape, self.shards))

    @property
    def padded_shape(self) -> tuple[int, ...]:
        return tuple(size * count for size, count in zip(self.block, self.shards, strict=True))

    @property
    def partition(self) -> PartitionSpec:
        return PartitionSpec(*(names or None for names in self.names))

    def resized(self, shape: Sequence[int]) -> "Split":
        return dataclasses.replace(self, shape=tuple(shape))

    def replicated(self, positions: Sequence[int]) -> "Split":
        """Returns this split with the axes at `positions` held whole by every device."""
        names, shards = list(self.names), list(self.shards)
        for at in positions:
            names[at], shards[at] = (), 1
        return Split(self.shape, tuple(names), tuple(shards))

    def without(self, positions: Sequence[int]) -> "Split":
        """Returns this split without the axes at `positions`, which are counted from the end."""
        kept = [at for at in range(-len(self.shape), 0) if at not in positions]
        return Split(
            tuple(self.shape[at] for at in kept),
            tuple(self.names[at] for at in kept),
            tuple(self.shards[at] for at in kept),
        )

    def expanded(self, axes: Sequence[int]) -> "Split":
        """Returns this split with new axes of size 1 at the ascending positions `axes`."""
        shape, names, shards = list(self.shape), list(self.names), list(self.shards)
        for at in axes:
            shape.insert(at, 1)
            names.insert(at, ())
            shards.insert(at, 1)
        return Split(tuple(shape), tuple(names), tuple(shards))

    def of_mask(self, shape: Sequence[int]) -> "Split":
        """Returns the split of a mask or weights of `shape`, which is not split along its axes of
        size 1.
        """
        return self.resized(shape).replicated([at for at, size in enumerate(shape) if size == 1])


def split(shape: Sequence[int], mesh_shape: Mapping[str, int], partition: object) -> Split:
    if not isinstance(partition, (PartitionSpec, tuple, list)):
        raise TypeError(
            f'`partition` must be a PartitionSpec, such as jax.P(None, "x"), got {partition!r}.'
        )
    if len(partition) > len(shape):
        raise ValueError(
            f"`partition` {partition} has {len(partition)} entries for an array of shape "
            f"{tuple(shape)}. Give one entry per axis; trailing Nones may be left out."
        )
    names = (*map(mesh_axes, partition), *[()] * (len(shape) - len(partition)))
    used = [name for entry in names for name in entry]
    if missing := [name for name in used if name not in mesh_shape]:
        raise ValueError(
            f"`partition` names the mesh axis {missing[0]!r}, which the mesh lacks. "
            f"Use its axes: {', '.join(map(repr, mesh_shape))}."
        )
    if len(set(used)) < len(used):
        raise ValueError(f"`partition` {partition} repeats a mesh axis. Use each one once.")
    if any(entry and size == 0 for entry, size in zip(names, shape, strict=True)):
        raise ValueError(
            f"`partition` splits an empty axis of {tuple(shape)}. Give that axis None."
        )
    shards = tuple(math.prod(mesh_shape[name] for name in entry) for entry in names)
    return Split(tuple(shape), names, shards)


def split_of_block(
    block: Sequence[int],
    mesh_shape: Mapping[str, int],
    partition: object,
    shape: object,
    positions: Sequence[int],
) -> Split:
    """Returns the split of the full array, given the shape `block` of one device's part.

    If the blocks end in padding, `shape` has the array's true sizes at `positions`.
    """
    how = split(block, mesh_shape, partition)
    sizes = [size * count for size, count in zip(block, how.shards, strict=True)]
    true = sizes if shape is None else checks.shape("shape", shape)
    if len(true) != len(block) or any(
        ceil_div(true[at], how.shards[at]) != block[at] for at in positions
    ):
        raise ValueError(
            f"`shape` {shape} does not split into blocks of {tuple(block)}. "
            "Each block must hold `ceil(size / devices)` elements along each axis."
        )
    return how.resized(resized(sizes, {at: true[at] for at in positions}))
