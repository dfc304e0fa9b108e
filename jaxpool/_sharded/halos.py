"""Plans a halo exchange along one axis: which elements each block needs from which others.

The usual exchange sends a fixed width to both neighbours. That is not enough with strides or uneven
sizes, where each block's windows lie differently, nor for windows wider than a block. So the
positions that each block reads are worked out from the geometry, and then covered by `Hop`s between
blocks and by `Patch`es for boundaries. It is plain arithmetic, and `tiles.py` does the sending.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxpool._core.geometry import Axis
from jaxpool._core.sizes import ceil_div
from jaxpool._sharded.split import Split


class Hop(NamedTuple):
    """One round of sending: each block in `targets` gets the `width` nearest elements of the block
    that lies `distance` blocks away.
    """

    distance: int
    width: int
    targets: tuple[int, ...]


class Patch(NamedTuple):
    """A piece of a boundary, such as a reflection, that one block copies from another.

    The tile of block `target` gets, at its positions `places`, the `elements` of block `source`.
    They run forwards or backwards, or a single element is repeated.
    """

    target: int
    places: range
    source: int
    elements: range
    backwards: bool


@dataclasses.dataclass(frozen=True)
class Halo:
    """The plan of a halo exchange along one axis. The tile of block `i` covers `length` positions
    of the full array, from `starts[i]` on.

    Attributes:
        needs: The positions that each tile takes from the blocks that lie there. Beyond the ends
            of the axis, the blocks repeat.
        present: The positions that hold an element, or a boundary's copy of one.
    """

    position: int
    names: tuple[str, ...]
    block: int
    length: int
    starts: tuple[int, ...]
    needs: tuple[range, ...]
    present: range
    patches: tuple[Patch, ...] = ()

    @functools.cached_property
    def hops(self) -> tuple[Hop, ...]:
        """The rounds of sending that bring every tile its elements, from left to right.

        All devices run the same program, so each hop is as wide as the widest that any block needs.
        """
        hops: list[Hop] = []
        for sign in (-1, 1):
            reach = [self._reach(i, sign) for i in range(len(self.needs))]
            for passed in range(0, max(reach), self.block):
                distance = sign * (passed // self.block + 1)
                targets = tuple(
                    i
                    for i, need in enumerate(self.needs)
                    if reach[i] > passed and self._reads(need, i + distance)
                )
                hops.append(Hop(distance, min(max(reach) - passed, self.block), targets))
        return tuple(sorted(hops))

    def _reach(self, i: int, sign: int) -> int:
        """Returns how far block `i` reads beyond itself: to the left if `sign` is negative."""
        need = self.needs[i]
        beyond = i * self.block - need.start if sign < 0 else need.stop - (i + 1) * self.block
        return max(beyond, 0) if need else 0

    def _reads(self, need: range, source: int) -> bool:
        return need.start < (source + 1) * self.block and source * self.block < need.stop

    def pairs(self, hop: Hop) -> list[tuple[int, int]]:
        """Returns the `(source, target)` pairs of blocks between which `hop` sends."""
        return [((target + hop.distance) % len(self.starts), target) for target in hop.targets]

    @functools.cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each tile starts, relative to the start of its own block.

        A tile that needs no element gets an offset within the range of the others, so that it does
        not widen the array that the tiles are cut from.
        """
        offsets = [start - i * self.block for i, start in enumerate(self.starts)]
        busy = [offset for offset, need in zip(offsets, self.needs, strict=True) if need] or [0]
        low, high = min(busy), max(busy)
        return tuple(min(max(offset, low), high) for offset in offsets)


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def shifted(span: range, by: int) -> range:
    return range(span.start + by, span.stop + by)


def _patches(axis: Axis, block: int, target: int, start: int, beyond: range) -> Iterator[Patch]:
    """Cuts the positions `beyond` the ends of the axis into runs that each copy from one block."""
    sources, elements = np.divmod(axis.source(np.arange(beyond.start, beyond.stop)), block)
    steps, first = np.diff(elements), 0
    while first < len(beyond):
        last = first
        while (
            last + 1 < len(beyond)
            and sources[last + 1] == sources[first]
            and steps[last] == steps[first]
            and abs(steps[first]) <= 1
        ):
            last += 1
        low, high = sorted(map(int, elements[[first, last]]))
        places, backwards = shifted(beyond[first : last + 1], -start), elements[first] > low
        yield Patch(target, places, int(sources[first]), range(low, high + 1), bool(backwards))
        first = last + 1


def reading(axis: Axis, source: Split, length: int, spans: Sequence[range]) -> Halo:
    """Plans the exchange that gives block `i` a tile of `length` positions, which starts with the
    positions `spans[i]`.
    """
    at = axis.position
    block, elements = source.block[at], range(axis.stop)
    present = range(min(-axis.low, 0), axis.size + axis.high) if axis.boundary else elements
    is_ring = axis.boundary == "wrap" and axis.stop == source.padded_shape[at] and axis.low >= 0
    needs = tuple(overlap(span, present if is_ring else elements) for span in spans)
    patches = tuple(
        patch
        for i, span in enumerate(() if is_ring else spans)
        for side in (range(present.start, 0), range(axis.size, present.stop))
        if (beyond := overlap(span, side))
        for patch in _patches(axis, block, i, span.start, beyond)
    )
    starts = tuple(span.start for span in spans)
    return Halo(at, source.names[at], block, length, starts, needs, present, patches)


def span_of(axis: Axis, outputs: range) -> range:
    """The positions that some of an axis's windows read."""
    start = axis.start(outputs.start)
    return range(start, axis.start(outputs[-1]) + axis.extent if outputs else start)


def owned(size: int, shards: int) -> list[range]:
    """Returns the range of true elements, without padding, that each of `shards` blocks holds."""
    block = ceil_div(size, shards)
    return [range(first, min(first + block, size)) for first in range(0, block * shards, block)]


def pooling_halo(axis: Axis, source: Split) -> Halo:
    """Plans the exchange that brings each block the input elements which its windows read."""
    spans = [span_of(axis, outputs) for outputs in owned(axis.out, source.shards[axis.position])]
    return reading(axis, source, len(spans[0]), spans)


def borders(axis: Axis, source: Split) -> list[range] | None:
    """Returns the outputs at both ends of a block whose windows reach beyond the block.

    All devices run the same program, so an output is listed if that is so in any block. The result
    is None if the windows lie differently in each block.
    """
    block, outputs = source.block[axis.position], owned(axis.out, source.shards[axis.position])
    count = len(outputs[0])
    if len(outputs) > 1 and count * axis.stride != block:
        return None
    low, high = min(max(ceil_div(axis.low, axis.stride), 0), count), count
    for i, own in enumerate(outputs):
        fitting = (min(block, axis.stop - i * block) + axis.low - axis.extent) // axis.stride + 1
        if fitting < len(own):
            high = min(high, fitting)
    return [border for border in (range(low), range(max(high, low), count)) if border]


def inner_windows(axis: Axis) -> range:
    """Returns the windows of `axis` that read no copied boundary, such as a reflection."""
    if not axis.boundary:
        return range(axis.out)
    first = min(max(ceil_div(axis.low, axis.stride), 0), axis.out)
    stop = (axis.size + axis.low - axis.extent) // axis.stride + 1
    return range(first, min(max(stop, first), axis.out))


def unpooling_halo(axis: Axis, target: Split) -> Halo:
    """Plans the exchange that brings each block of an unpooled array the windows that cover it."""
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
    length = max(1, *map(len, needs))
    return Halo(at, target.names[at], pooled_block, length, starts, needs, inner_windows(axis))
