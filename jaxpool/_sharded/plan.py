"""What a sharded pooling sends, and how its result is split. Plain arithmetic."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.geometry import Axis, pooled_shape, resized
from jaxpool._core.types import AnyMesh, Partition
from jaxpool._kernels.windows.plan import Plan
from jaxpool._sharded.halos import pooling_halo
from jaxpool._sharded.split import Split, split
from jaxpool._window.spec import PoolSpec, require_spec, resolve


def split_axes(plan: Plan, source: Split) -> list[Axis]:
    return [axis for axis in plan.axes if source.names[axis.position]]


def tiled_axes(plan: Plan, source: Split) -> list[Axis]:
    """Returns the pooled axes that get halos. If any pooled axis is split, they are the split ones
    and those with a boundary. Otherwise there are none.
    """
    if all(source.shards[at] == 1 for at in plan.positions):
        return []
    return [axis for axis in plan.axes if source.shards[axis.position] > 1 or axis.boundary]


def result_split(plan: Plan, source: Split) -> Split:
    result = source.resized(pooled_shape(source.shape, plan.axes))
    return result.replicated([a.position for a in plan.axes] if plan.is_whole else [])


class Message(NamedTuple):
    """Along array axis `axis`, block `source` sends `width` elements to block `target`."""

    axis: int
    source: int
    target: int
    width: int
    nbytes: int


@dataclasses.dataclass(frozen=True)
class HaloPlan:
    """What travels in one forward pass, masks and weights aside. As much returns backward.

    Attributes:
        block_shape: What a device holds of the input.
        tile_shape: What it pools: its block, with its halos.
        output_block_shape: What it holds of the result.
        messages: Axes exchange in turn, so later messages carry the corners.
        reduced_bytes: For global pooling, what each device brings to the all-reduce.
    """

    block_shape: tuple[int, ...]
    tile_shape: tuple[int, ...]
    output_block_shape: tuple[int, ...]
    messages: tuple[Message, ...]
    reduced_bytes: int = 0

    @property
    def bytes_sent(self) -> int:
        """The number of bytes sent by the device that sends the most."""
        sent: dict[int, dict[int, int]] = {}
        for message in self.messages:
            blocks = sent.setdefault(message.axis, {})
            blocks[message.source] = blocks.get(message.source, 0) + message.nbytes
        return self.reduced_bytes + sum(max(blocks.values()) for blocks in sent.values())

    def __str__(self) -> str:
        lines = [
            f"block {self.block_shape}, with halos {self.tile_shape}, "
            f"result {self.output_block_shape}",
            *(
                f"axis {m.axis}: {m.source} -> {m.target}, {m.width} wide, {m.nbytes} bytes"
                for m in self.messages
            ),
            f"a device sends up to {self.bytes_sent} bytes",
        ]
        return "\n".join(lines)


def halo_plan(
    spec: PoolSpec,
    input_shape: Sequence[int],
    mesh: AnyMesh | Mapping[str, int],
    partition: Partition,
    dtype: DTypeLike = "float32",
) -> HaloPlan:
    """What `sharded_pool` would send. It needs no data and no device.

    Args:
        mesh: A mesh, or just its sizes, as `{"x": 512}`.
        partition: A `PartitionSpec`.

    Examples:
        >>> spec = PoolSpec("max", (3, 3), 2, 1)
        >>> print(halo_plan(spec, (1, 64, 64, 8), {"x": 2}, jax.P(None, "x")))
        block (1, 32, 64, 8), with halos (1, 33, 64, 8), result (1, 16, 32, 8)
        axis 1: 0 -> 1, 1 wide, 2048 bytes
        a device sends up to 2048 bytes
    """
    shape, sizes = checks.shape("input_shape", input_shape), getattr(mesh, "shape", mesh)
    if not isinstance(sizes, Mapping):
        raise TypeError(f'`mesh` must be a mesh, or its sizes such as {{"x": 8}}, got {mesh!r}.')
    source = split(shape, {name: checks.integer("mesh", n) for name, n in sizes.items()}, partition)
    plan = resolve(require_spec(spec), shape)
    tile, result = source.block, result_split(plan, source).block
    if plan.is_whole:
        spread = any(source.shards[axis.position] > 1 for axis in plan.axes)
        reduced = math.prod(result) * dtypes.accumulator(dtype).itemsize
        return HaloPlan(tile, tile, result, (), reduced * spread)
    messages = []
    for axis in tiled_axes(plan, source):
        halo = pooling_halo(axis, source)
        slab = math.prod(resized(tile, {axis.position: 1})) * np.dtype(dtype).itemsize
        sent = [(*pair, hop.width) for hop in halo.hops for pair in halo.pairs(hop)]
        sent += [(patch.source, patch.target, len(patch.elements)) for patch in halo.patches]
        messages += [
            Message(len(shape) + axis.position, sender, target, width, width * slab)
            for sender, target, width in sent
            if sender != target
        ]
        tile = resized(tile, {axis.position: halo.length})
    return HaloPlan(source.block, tile, result, tuple(sorted(messages)))
