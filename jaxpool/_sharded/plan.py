"""The halo plan: which elements each block needs from which others. Plain arithmetic."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.geometry import Axis, pooled_shape, resized
from jaxpool._core.sizes import ceil_div
from jaxpool._core.types import AnyMesh, Partition
from jaxpool._sharded.split import Split, split
from jaxpool._window.plan import Plan
from jaxpool._window.spec import PoolSpec, require_spec, resolve


class Hop(NamedTuple):
    """Each of `targets` gets the `width` nearest elements of block `target + distance`."""

    distance: int
    width: int
    targets: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Halo:
    """Along one axis, block `i` gets `length` elements from `starts[i]`, and reads `needs[i]`."""

    position: int
    names: tuple[str, ...]
    block: int
    length: int
    starts: tuple[int, ...]
    needs: tuple[range, ...]

    @functools.cached_property
    def hops(self) -> tuple[Hop, ...]:
        """From left to right. All blocks run one program, so a hop is as wide as any needs it."""
        hops: list[Hop] = []
        for sign in (-1, 1):
            reach = [
                max(
                    i * self.block - need.start if sign < 0 else need.stop - (i + 1) * self.block, 0
                )
                if need
                else 0
                for i, need in enumerate(self.needs)
            ]
            for passed in range(0, max(reach), self.block):
                distance = sign * (passed // self.block + 1)
                targets = tuple(
                    i
                    for i, need in enumerate(self.needs)
                    if reach[i] > passed and self._reads(need, i + distance)
                )
                hops.append(Hop(distance, min(max(reach) - passed, self.block), targets))
        return tuple(sorted(hops))

    def _reads(self, need: range, source: int) -> bool:
        return need.start < (source + 1) * self.block and source * self.block < need.stop


def pooling_halo(axis: Axis, source: Split) -> Halo:
    """The input elements that each block's windows read."""
    at = axis.position
    outputs = ceil_div(axis.out, source.shards[at])
    firsts = range(0, outputs * source.shards[at], outputs)
    needs = tuple(
        range(
            max(axis.start(first), 0),
            min(axis.start(min(first + outputs, axis.out) - 1) + axis.extent, axis.stop),
        )
        if first < axis.out
        else range(0)
        for first in firsts
    )
    length = (outputs - 1) * axis.stride + axis.extent
    return Halo(
        at, source.names[at], source.block[at], length, tuple(map(axis.start, firsts)), needs
    )


def unpooling_halo(axis: Axis, target: Split) -> Halo:
    """The windows that cover each block's input elements."""
    at, block = axis.position, target.block[axis.position]
    needs = tuple(
        range(
            max((first + axis.low - axis.extent) // axis.stride + 1, 0),
            min((min(first + block, axis.stop) - 1 + axis.low) // axis.stride + 1, axis.out),
        )
        if first < axis.stop
        else range(0)
        for first in range(0, target.padded_shape[at], block)
    )
    pooled_block = ceil_div(axis.out, target.shards[at])
    starts = tuple(need.start if need else i * pooled_block for i, need in enumerate(needs))
    return Halo(at, target.names[at], pooled_block, max(1, *map(len, needs)), starts, needs)


def split_axes(plan: Plan, source: Split) -> list[Axis]:
    return [axis for axis in plan.axes if source.names[axis.position]]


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
    """What travels in one forward pass, masks aside. The backward pass sends as much back.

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
        """By the device that sends the most."""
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
    for axis in split_axes(plan, source):
        halo = pooling_halo(axis, source)
        slab = math.prod(resized(tile, {axis.position: 1})) * np.dtype(dtype).itemsize
        messages += [
            Message(len(shape) + axis.position, target + distance, target, width, width * slab)
            for distance, width, targets in halo.hops
            for target in targets
        ]
        tile = resized(tile, {axis.position: halo.length})
    return HaloPlan(source.block, tile, result, tuple(sorted(messages)))
