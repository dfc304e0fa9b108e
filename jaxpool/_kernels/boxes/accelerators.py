"""Kernels that pool the bins of boxes on a GPU or a TPU, without loops.

The reference kernels loop over chunks of boxes and over their samples, and an accelerator pays for
a launch in each trip. So if each bin has only a few sample points, the kernel for a mean gathers
every sample of every box at once. On a small feature map, the kernel for a max masks the pixels
outside each bin, and reduces one axis at a time.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, dtypes
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import surely_at_most
from jaxpool._kernels.boxes import pixels as table
from jaxpool._kernels.boxes import samples as sampling
from jaxpool._kernels.boxes.problem import Boxes
from jaxpool._kernels.boxes.reference import BoxesInChunks
from jaxpool._kernels.boxes.samples import Term, weighed
from jaxpool._kernels.common.extremes import extreme_over, first_extreme_over
from jaxpool._kernels.common.problem import Kernel, Step

# The most sample points per bin and axis that are gathered at once. More would take too much
# memory.
_MOST_POINTS = 2
# A masked max reads a whole axis of the map for each bin, so it pays only on small maps. The first
# number limits that axis's length, and the second its length divided by the number of bins along
# it.
_LONGEST_MASK, _MOST_PIXELS_PER_BIN = 128, 16


def _corners(problem: Boxes, spans: Array, maps: Array) -> list[Term]:
    """Returns the pixels and interpolation weights for each corner of the samples. The weights have
    the shape `[boxes, bins, samples, bins, samples, ..., 1]`.
    """
    after_boxes = range(1, 2 * problem.rank + 2)
    axes, indices = [], []
    for axis, samples in enumerate(sampling.locate(problem, spans, maps)):
        others = [at for at in after_boxes if at != 2 * axis + 1]
        axes.append(jax.tree.map(functools.partial(jnp.expand_dims, axis=others), samples))
        others = [at for at in (0, *after_boxes) if at != 2 * axis + 2]
        indices.append(jnp.expand_dims(lax.iota(jnp.int32, problem.ratio), others))
    origins = jnp.expand_dims(table.origins(problem, maps), after_boxes)
    return [
        ((origins + at)[..., 0], weight / problem.ratio**problem.rank)
        for at, weight in sampling.terms(problem, axes, indices)
    ]


def _sample_axes(problem: Boxes) -> range:
    return range(2, 2 * problem.rank + 1, 2)


def _by_group(problem: Boxes, pixels: Array) -> Array:
    if not problem.position_sensitive:
        return pixels
    return pixels.reshape(pixels.shape[0], -1, problem.channel_groups)


def _index(problem: Boxes, at: Array) -> Array | tuple[Array, slice, Array]:
    """Returns the index into the result of `_by_group` that reads the pixels `at`. With
    position-sensitive pooling, each bin reads only its own channels.
    """
    if not problem.position_sensitive:
        return at
    return at, slice(None), table.bin_numbers(problem, (0, *_sample_axes(problem)))


class BoxesAtOnce:
    """Kernels for a mean of a few points in each bin, which gather all the samples at once."""

    description = "a gather for each corner"

    @staticmethod
    def suits(problem: Boxes) -> bool:
        return problem.mode is Reduction.MEAN and 0 < problem.ratio <= _MOST_POINTS

    def kernel(self, step: Step) -> Kernel:
        return table.over_pixels(step, getattr(self, step))

    def total(self, problem: Boxes, pixels: Array, *grouping: Array) -> Array:
        terms = [
            weighed(_by_group(problem, pixels).at[_index(problem, at)].get(mode="clip"), weight)
            for at, weight in _corners(problem, *grouping)
        ]
        return jax.tree.reduce(jnp.add, terms).sum(_sample_axes(problem)).astype(pixels.dtype)

    def spread(self, problem: Boxes, cotangent: Array, *grouping: Array) -> Array:
        shape = table.level_rows(problem)[-1], cotangent.shape[-1] * problem.channel_groups
        pixels = _by_group(problem, jnp.zeros(shape, dtypes.accumulator(problem.dtype)))
        share = jnp.expand_dims(cotangent, _sample_axes(problem))
        for at, weight in _corners(problem, *grouping):
            pixels = pixels.at[_index(problem, at)].add(weighed(share, weight))
        return pixels.reshape(shape)


def _masks(problem: Boxes, *grouping: Array) -> list[tuple[int, Array]]:
    """Returns a mask of each bin's pixels along each axis, together with that axis's position
    counted from the end. The last axis comes first.

    A mask is `[boxes, ..., bins, pixels, ...]`, with an axis of size 1 for each of the others.
    """
    found = []
    for axis, samples in enumerate(sampling.locate(problem, *grouping)):
        pixel = lax.iota(jnp.int32, problem.levels[0][axis])[None, None]
        first = samples.first.astype(jnp.int32)[..., None]
        mask = (pixel >= first) & (pixel < first + samples.number[..., None])
        others = [at for at in range(1, problem.rank + 3) if at not in (axis + 1, axis + 2)]
        found.append((axis - problem.rank - 1, jnp.expand_dims(mask, others)))
    return found[::-1]


def _map_of_each_box(problem: Boxes, pixels: Array, maps: Array) -> Array:
    """Returns the feature map that each box lies on. No map is copied: a single one is broadcast,
    and XLA fuses the gather of several into the reduction that reads it.
    """
    images = pixels.reshape(problem.images, *problem.levels[0], pixels.shape[-1])
    return images if problem.images == 1 else jnp.take(images, maps.clip(0), 0, mode="clip")


@dataclasses.dataclass(frozen=True)
class BoxesByMasks(BoxesInChunks):
    """Kernels for a max on small maps, which mask the pixels outside each bin and reduce the
    rest.
    """

    may_drop_nan: bool

    description = "a masked reduction along each axis"

    @staticmethod
    def suits(problem: Boxes) -> bool:
        limits = (min(_MOST_PIXELS_PER_BIN * bins, _LONGEST_MASK) for bins in problem.bins)
        is_small = all(map(surely_at_most, problem.levels[0], limits))
        return problem.sampling == "pixels" and is_small

    def extreme(self, problem: Boxes, pixels: Array, *grouping: Array) -> Array:
        best, filled = _map_of_each_box(problem, pixels, grouping[1]), jnp.array(True)
        for at, mask in _masks(problem, *grouping):
            masked = jnp.where(mask, jnp.expand_dims(best, at - 1), problem.identity)
            best = extreme_over(masked, True, [at], self.may_drop_nan).squeeze(at)
            filled &= mask.any(at)
        return jnp.where(filled, best, jnp.zeros((), best.dtype))

    def extreme_and_winner(
        self, problem: Boxes, pixels: Array, *grouping: Array
    ) -> tuple[Array, Array]:
        best = _map_of_each_box(problem, pixels, grouping[1])
        winner = lax.iota(jnp.int32, math.prod(problem.levels[0])).reshape(1, *problem.levels[0], 1)
        for at, mask in _masks(problem, *grouping):
            best, winner = (jnp.expand_dims(array, at - 1) for array in (best, winner))
            found = first_extreme_over(best, winner, mask, True, [at])
            best, winner = (array.squeeze(at) for array in found)
        return jnp.where(winner >= 0, best, jnp.zeros((), best.dtype)), winner

    def route(self, problem: Boxes, cotangent: Array, winner: Array, *grouping: Array) -> Array:
        wide = dtypes.accumulator(cotangent.dtype)
        blank = jnp.zeros((table.level_rows(problem)[-1], cotangent.shape[-1]), wide)
        at = axiswise.with_trailing_axes(table.origins(problem, grouping[1]), winner.ndim)
        term = at + winner.clip(0), winner >= 0
        return self._add_by_channel(blank, cotangent.astype(wide), term)
