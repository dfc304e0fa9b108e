"""Moves halos between blocks, inside `shard_map`. JAX's transposes return their gradients.

A tile is a block with its halos. It is assembled only where it is read, so the halos of later
axes, and the thin borders of a block, cost no copy of the block.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise
from jaxpool._core.geometry import resized
from jaxpool._sharded import place
from jaxpool._sharded.halos import Halo, Patch, overlap, shifted

# A part of an array: a range for some axes. The axes that it does not name are taken whole.
Box: TypeAlias = Mapping[int, range]
Reader: TypeAlias = Callable[[Box], Array]


def _cut(x: Array, box: Box) -> Array:
    for at, span in box.items():
        if len(span) != x.shape[at]:
            x = axiswise.stretch(x, at, span.start, len(span))
    return x


def _send(x: Array, names: tuple[str, ...], pairs: Sequence[tuple[int, int]]) -> Array:
    """Sends `x` between `pairs` of blocks. Blocks are numbered in the order of `names`, but
    `lax.ppermute` numbers devices in the mesh's order, so the pairs are translated.
    """
    if all(source == target for source, target in pairs):
        return x
    mesh = jax.sharding.get_abstract_mesh()
    ordered = tuple(name for name in mesh.axis_names if name in names)
    rank = {
        spot: number
        for number, spot in enumerate(itertools.product(*(range(mesh.shape[n]) for n in ordered)))
    }
    ranks = [
        rank[tuple(spot[names.index(name)] for name in ordered)]
        for spot in itertools.product(*(range(mesh.shape[name]) for name in names))
    ]
    return lax.ppermute(x, ordered, [(ranks[source], ranks[target]) for source, target in pairs])


def _joined(pieces: Sequence[tuple[range, Reader]], at: int, span: range, box: Box) -> Array:
    """Reads `span` along the axis `at` from pieces that lie end to end. Each piece comes with the
    range that it holds, and positions outside all of them give 0.
    """
    parts = [
        read({**box, at: shifted(part, -held.start)})
        for held, read in pieces
        if (part := overlap(held, span))
    ]
    if not parts:
        return axiswise.resize(pieces[0][1]({**box, at: range(0)}), at, len(span))
    found = overlap(range(pieces[0][0].start, pieces[-1][0].stop), span)
    joined = jnp.concatenate(parts, at)
    return axiswise.pad(joined, at, found.start - span.start, span.stop - found.stop, 0)


def _patched(x: Array, halo: Halo, span: range, patch: Patch, received: Reader, box: Box) -> Array:
    """Writes a piece of boundary into `x`, on the one device that `patch` is for. `x` is the part
    `span` of the array that `Widened.loose` reads.
    """
    at = halo.position
    places = shifted(patch.places, halo.offsets[patch.target] - min(halo.offsets) - span.start)
    if not overlap(places, range(len(span))):
        return x
    values = jnp.flip(received(box), at) if patch.backwards else received(box)
    values = jnp.broadcast_to(values, resized(values.shape, {at: len(places)}))
    values = axiswise.pad(values, at, places.start, len(span) - places.stop, 0)
    here = place.among(places, 0, len(span), at, x.ndim)
    return jnp.where(here & (place.number(halo.names) == patch.target), values, x)


@dataclasses.dataclass(frozen=True)
class Widened:
    """A block with the halos of some axes, from which parts can be read without joining the rest.

    Positions that no window needs may hold anything. Tiles may start at different offsets in their
    blocks, so `loose` reads a slightly larger array, which contains the tile at any of those
    offsets. `read` then cuts this device's tile out with one dynamic slice. A slice for each axis
    would copy the data each time.
    """

    loose: Reader
    ndim: int
    shared: frozenset[int]  # the axes along which the array is broadcast, and so needs no halo
    halos: tuple[Halo, ...] = ()

    @classmethod
    def of(cls, x: Array, block: Sequence[int]) -> "Widened":
        shared = frozenset(at for at in range(-x.ndim, 0) if x.shape[at] != block[at])
        return cls(functools.partial(_cut, x), x.ndim, shared)

    @property
    def _slack(self) -> dict[int, int]:
        return {halo.position: max(halo.offsets) - min(halo.offsets) for halo in self.halos}

    def _starts(self) -> list[Array]:
        own = {h.position: place.own(h.offsets, h.names) - min(h.offsets) for h in self.halos}
        return [jnp.asarray(own.get(at, 0), jnp.int32) for at in range(-self.ndim, 0)]

    def read(self, box: Box) -> Array:
        """Returns the part `box` of this device's tile."""
        slack = self._slack
        spans = (range(span.start, span.stop + slack.get(at, 0)) for at, span in box.items())
        x = self.loose({a: s for a, s in zip(box, spans, strict=True) if a not in self.shared})
        if not any(slack.values()):
            return x
        shape = resized(x.shape, {at: x.shape[at] - more for at, more in slack.items()})
        return lax.dynamic_slice(x, self._starts(), shape)

    def _exchanged(self, halo: Halo, span: range, pairs: Sequence[tuple[int, int]]) -> Reader:
        """Sends the part `span` of each block between `pairs` of blocks, and returns a reader of
        what this device received.
        """
        x = _send(self.read({halo.position: span}), halo.names, pairs)
        if any(self._slack.values()):
            shape = resized(x.shape, {at: x.shape[at] + more for at, more in self._slack.items()})
            x = lax.dynamic_update_slice(jnp.zeros(shape, x.dtype), x, self._starts())
        return functools.partial(_cut, x)

    def along(self, halo: Halo) -> "Widened":
        """Exchanges the halos of one more axis. What is sent includes the halos of the earlier
        axes, which is how a tile gets its corners.
        """
        at, block = halo.position, halo.block
        if at in self.shared:
            return self
        pieces = [(range(block), self.loose)]
        for hop in halo.hops:
            edge = range(block - hop.width, block) if hop.distance < 0 else range(hop.width)
            received = self._exchanged(halo, edge, halo.pairs(hop))
            pieces.append((shifted(edge, hop.distance * block), received))
        pieces.sort(key=lambda piece: piece[0].start)
        patches = [
            (patch, self._exchanged(halo, patch.elements, [(patch.source, patch.target)]))
            for patch in halo.patches
        ]

        def loose(box: Box) -> Array:
            span = box.get(at, range(halo.length + max(halo.offsets) - min(halo.offsets)))
            others = {position: part for position, part in box.items() if position != at}
            x = _joined(pieces, at, shifted(span, min(halo.offsets)), others)
            for patch, received in patches:
                x = _patched(x, halo, span, patch, received, others)
            return x

        return dataclasses.replace(self, loose=loose, halos=(*self.halos, halo))


def fetch(x: Array, halos: Sequence[Halo]) -> Array:
    """Exchanges `halos`, and returns this device's whole tile as one array."""
    return functools.reduce(Widened.along, halos, Widened.of(x, x.shape)).read({})
