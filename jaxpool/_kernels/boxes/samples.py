"""Works out where the bins of boxes sample a feature map, and with which weights.

RoI pooling (Girshick, 2015) reads whole pixels, and RoIAlign (He et al., 2017) interpolates at
evenly spaced points. Both form a grid, so each axis is described by itself, with a first position,
a spacing and a count. A list of every sample would grow with the product of the axes.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from jaxpool._core import division
from jaxpool._kernels.boxes.problem import Boxes

Term: TypeAlias = tuple[Array, Array]  # the numbers of some pixels, and the weight of each


class Samples(NamedTuple):
    """Along one axis, for each `[box, bin]`: sample `i < number` lies at `first + i * spacing`."""

    first: Array
    spacing: Array
    number: Array
    weight: Array  # the weight of one sample in a mean
    last: Array  # the number of the map's last pixel along this axis
    # This is set only for a derivative by the box's start or width along this axis. As that grows,
    # sample `i` moves at the rate `rates[0] + i * rates[1]`.
    rates: tuple[Array, Array] | None = None


def _pixel_samples(start: Array, width: Array, size: Array, bins: int) -> Samples:
    """Returns the whole pixels in each bin. The edges are rounded in float32, as Fast R-CNN rounds
    them, so that the same pixels are chosen.
    """
    start, width, end = (array.astype(jnp.float32) for array in (start, width, size))
    edges = jnp.arange(bins + 1.0, dtype=jnp.float32)[None] * width
    first = (jnp.floor(edges[:, :-1]) + start).clip(0, end)
    number = (jnp.ceil(edges[:, 1:]) + start).clip(0, end) - first
    one, last = jnp.ones_like(first), jnp.broadcast_to(size - 1, first.shape)
    return Samples(first, one, number.astype(jnp.int32), one, last)


def _point_samples(problem: Boxes, axis: int, start: Array, width: Array, size: Array) -> Samples:
    """Returns the evenly spaced points of RoIAlign in each bin along one axis.

    A bin has `problem.ratio` points, or if that is 0 as many as its width, rounded up.
    """
    bins = jnp.arange(problem.bins[axis], dtype=width.dtype)[None]
    starts = start + bins * width
    if problem.ratio:
        grid, spacing = jnp.full_like(width, problem.ratio), width * (1 / problem.ratio)
        skipped, number = jnp.zeros_like(starts), grid
    else:
        grid = jnp.ceil(width).clip(0)
        # The division must be exact, since the last bit of the spacing decides whether a sample at
        # the map's very edge is inside.
        spacing = division.exactly(width, jnp.maximum(grid, 1))
        # Samples outside the map add 0. So those before and after it are skipped, except for about
        # one at each end, which is kept as a margin. That bounds the work even for a box that is
        # far larger than the map.
        distances = jnp.stack([-1 - starts, size.astype(width.dtype) - starts])
        to_first, to_last = division.exactly(distances, jnp.where(grid > 1, spacing, 1)[None])
        skipped = jnp.clip(jnp.floor(to_first - 1), 0, jnp.maximum(grid - 1, 0))
        useful = jnp.ceil(to_last + 1) - skipped
        number = jnp.minimum(grid - skipped, useful.clip(1, problem.most(axis)))
    fields = starts + (skipped + 0.5) * spacing, spacing, number, 1 / jnp.maximum(grid, 1), size - 1
    first, spacing, number, weight, last = (jnp.broadcast_to(a, starts.shape) for a in fields)
    rates = None
    if axis in problem.slopes:
        rates = jnp.ones_like(first), jnp.zeros_like(first)
    elif axis + problem.rank in problem.slopes:
        rates = bins + (skipped + 0.5) * weight, weight
    return Samples(first, spacing, number.astype(jnp.int32), weight, last, rates)


def of_level(problem: Boxes, maps: Array, values: Sequence[int]) -> Array:
    """Each box's entry of `values`, which has one for each level."""
    found = jnp.full_like(maps, values[0])
    for level, value in enumerate(values[1:], 1):
        found = jnp.where(maps >= level * problem.images, value, found)
    return found


def locate(problem: Boxes, spans: Array, maps: Array) -> list[Samples]:
    """Returns the `Samples` of every box along each axis. A box that is padding has none."""
    columns, found = jnp.split(spans, 2 * problem.rank, axis=1), []
    for axis, sizes in enumerate(zip(*problem.levels, strict=True)):
        (start, width), size = columns[axis :: problem.rank], of_level(problem, maps, sizes)
        if problem.sampling == "pixels":
            samples = _pixel_samples(start, width, size[:, None], problem.bins[axis])
        else:
            samples = _point_samples(problem, axis, start, width, size[:, None])
        found.append(samples._replace(number=jnp.where(maps[:, None] >= 0, samples.number, 0)))
    return found


def _taps(problem: Boxes, samples: Samples, index: Array) -> list[Term]:
    """Returns the pixel coordinates and the weights that make up sample `index` along one axis. A
    sample outside the map has the weight 0.
    """
    steps, last = (array.astype(samples.first.dtype) for array in (index, samples.last))
    exact = samples.first + steps * samples.spacing
    inside = (index < samples.number) & (exact >= -1) & (exact <= last + 1)
    at = exact.clip(0, last)
    low = at.astype(jnp.int32)
    if problem.sampling == "pixels":
        return [(low, inside)]
    high = jnp.minimum(low + 1, samples.last)
    if samples.rates is None:
        part = at - low.astype(at.dtype)
        return [(low, jnp.where(inside, 1 - part, 0)), (high, jnp.where(inside, part, 0))]
    moves = inside & (exact >= 0) & (exact < last)
    rate = jnp.where(moves, samples.rates[0] + steps * samples.rates[1], 0)
    return [(low, -rate), (high, rate)]


def terms(problem: Boxes, axes: Sequence[Samples], indices: Sequence[Array]) -> list[Term]:
    """Returns the pixels at the corners of one sample, in row-major order. Each comes as its number
    within the map and its interpolation weight.
    """
    found = _taps(problem, axes[0], indices[0])
    for samples, index in zip(axes[1:], indices[1:], strict=True):
        found = [
            (at * (samples.last + 1) + own, weight & more if more.dtype == bool else weight * more)
            for (at, weight), (own, more) in itertools.product(
                found, _taps(problem, samples, index)
            )
        ]
    return found


def weighed(values: Array, weight: Array) -> Array:
    """Multiplies `values` by `weight`, such that a weight of 0 gives 0 even for a NaN."""
    scaled = values if weight.dtype == bool else values.astype(weight.dtype) * weight
    return jnp.where(weight.astype(bool), scaled, jnp.zeros((), scaled.dtype))
