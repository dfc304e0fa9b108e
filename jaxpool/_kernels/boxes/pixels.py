"""Joins all the feature maps of a `Boxes` problem into one table, `[pixels, channels]`.

Each box lies on one image and one level of a pyramid, and levels differ in size. To pool every box
on every level and then choose would multiply the work. In one table, a single gather reads each box
from its own map.
"""

import itertools
import math
from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._kernels.boxes.problem import Boxes
from jaxpool._kernels.boxes.samples import of_level
from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.common.problem import Kernel, Results, Step


def level_rows(problem: Boxes) -> list[int]:
    """Returns the row at which each level starts in the table of pixels, and then the table's
    length.
    """
    return [0, *itertools.accumulate(problem.images * math.prod(size) for size in problem.levels)]


def origins(problem: Boxes, maps: Array) -> Array:
    """Where each box's map starts in the table of pixels."""
    starts = of_level(problem, maps, level_rows(problem)[:-1])
    pixels = of_level(problem, maps, [math.prod(size) for size in problem.levels])
    return starts + maps.clip(0) % problem.images * pixels


def bin_numbers(problem: Boxes, new_axes: Sequence[int]) -> Array:
    numbers = lax.iota(jnp.int32, math.prod(problem.bins))
    return jnp.expand_dims(numbers.reshape(problem.bins), new_axes)


def group_by_bin(problem: Boxes, x: Array) -> Array:
    """Reorders the channels for position-sensitive pooling, so that those of each bin lie side by
    side.
    """
    return _transpose_channels(x, x.shape[-1] // problem.channel_groups, problem.channel_groups)


def ungroup(problem: Boxes, x: Array) -> Array:
    return _transpose_channels(x, problem.channel_groups, x.shape[-1] // problem.channel_groups)


def _transpose_channels(x: Array, rows: int, columns: int) -> Array:
    if 1 in (rows, columns):
        return x
    return x.reshape(*x.shape[:-1], rows, columns).swapaxes(-1, -2).reshape(x.shape)


def over_pixels(step: Step, kernel: Kernel) -> Kernel:
    """Adapts a kernel for one example and one table of pixels to a batch of pyramids."""

    def forward(problem: Boxes, *operands: Array) -> Results:
        count = len(problem.levels)
        tables = [lax.collapse(level, 0, -1) for level in operands[:count]]
        return kernel(problem, lax.concatenate(tables, 0), *operands[count:])

    def backward(problem: Boxes, cotangent: Array, *rest: Array) -> list[Array]:
        pixels = cast(Array, kernel(problem, cotangent, *rest))
        rows = itertools.pairwise(level_rows(problem))
        return [
            lax.slice_in_dim(pixels, *own).reshape(shape).astype(problem.dtype)
            for own, (shape, _) in zip(rows, problem.results(step, [cotangent.shape]), strict=True)
        ]

    return over_batch(cast(Kernel, backward) if step.is_backward else forward)
