"""Where the bins of boxes sample a feature map, one axis at a time."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels.problems import Regions


class Samples(NamedTuple):
    """Along one axis, for each `[box, bin]`: sample `i < number` lies at `first + i * spacing`."""

    first: Array
    spacing: Array
    number: Array
    weight: Array  # of one sample in a mean


def _quotient(length: Array, bins: int) -> Array:
    """A true division. XLA would use a constant's reciprocal, and so move the edges of bins."""
    return length / lax.optimization_barrier(jnp.full_like(length, bins))


def _pixel_samples(begin: Array, end: Array, size: int, bins: int) -> Samples:
    """Fast R-CNN's bins, in its float32 arithmetic."""
    begin, end = (lax.round(edge).astype(jnp.float32) for edge in (begin, end))
    edges = jnp.arange(bins + 1.0, dtype=jnp.float32)[None]
    edges *= _quotient(jnp.maximum(end - begin + 1, 1), bins)
    first = (jnp.floor(edges[:, :-1]) + begin).clip(0, size)
    number = (jnp.ceil(edges[:, 1:]) + begin).clip(0, size) - first
    return Samples(first, jnp.ones_like(first), number.astype(jnp.int32), jnp.ones_like(first))


def _point_samples(problem: Regions, begin: Array, end: Array, size: int, bins: int) -> Samples:
    length = end - begin if problem.aligned else jnp.maximum(end - begin, 1)
    width = _quotient(length, bins)
    starts = begin - 0.5 * problem.aligned + jnp.arange(bins, dtype=width.dtype)[None] * width
    grid = jnp.full_like(width, problem.ratio) if problem.ratio else jnp.ceil(width).clip(0)
    spacing = width / jnp.maximum(grid, 1)
    skipped, number = jnp.zeros_like(starts), grid
    if not problem.ratio:
        # Samples outside the map are 0. Keeping only a few bounds the work for any box.
        step = jnp.where(grid > 1, spacing, 1)
        skipped = jnp.clip(jnp.floor((-1 - starts) / step - 1), 0, jnp.maximum(grid - 1, 0))
        useful = jnp.clip(jnp.ceil((size - starts) / step + 1) - skipped, 1, problem.most(size))
        number = jnp.minimum(grid - skipped, useful)
    fields = starts + (skipped + 0.5) * spacing, spacing, number, 1 / jnp.maximum(grid, 1)
    first, spacing, number, weight = jnp.broadcast_arrays(*fields)
    return Samples(first, spacing, number.astype(jnp.int32), weight)


def locate(problem: Regions, boxes: Array, images: Array) -> tuple[Samples, Samples, Array]:
    """The samples along the height and the width, and each box's image. Padding gets no samples."""
    real = (images >= 0) & (images < problem.maps[0]) & (jnp.abs(boxes) < 2.0**60).all(1)
    x1, y1, x2, y2 = jnp.split(jnp.where(real[:, None], boxes, 0), 4, axis=1)
    found = []
    for begin, end, size, bins in zip(
        (y1, x1), (y2, x2), problem.maps[1:], problem.bins, strict=True
    ):
        if problem.sampling == "pixels":
            samples = _pixel_samples(begin, end, size, bins)
        else:
            samples = _point_samples(problem, begin, end, size, bins)
        found.append(samples._replace(number=jnp.where(real[:, None], samples.number, 0)))
    return found[0], found[1], jnp.where(real, images, 0)


def taps(problem: Regions, samples: Samples, index: Array, size: int) -> list[tuple[Array, Array]]:
    """The coordinates and weights that make up sample `index`. One outside the map weighs 0."""
    at = samples.first + index.astype(samples.first.dtype) * samples.spacing
    inside = (index < samples.number) & (at >= -1) & (at <= size)
    at = at.clip(0, size - 1)
    low = at.astype(jnp.int32)
    if problem.sampling == "pixels":
        return [(low, inside)]
    part = at - low.astype(at.dtype)
    high = jnp.minimum(low + 1, size - 1)
    return [(low, jnp.where(inside, 1 - part, 0)), (high, jnp.where(inside, part, 0))]
