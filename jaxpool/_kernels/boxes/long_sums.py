"""Keeps the gradient of very many boxes on a small map accurate.

The kernels add each bin's cotangent to one running total for each pixel, whose error grows with its
length: 200,000 boxes on one pixel would be off by 0.2%. So the boxes are cut into parts, which the
kernels take as one more batch axis. Each part gets a gradient of its own, and those are then added.
"""

import dataclasses
import functools
import math
from typing import cast

import jax
from jax import Array

from jaxpool._core import axiswise, dtypes
from jaxpool._core.sizes import ceil_div, is_symbolic
from jaxpool._kernels.boxes import pixels
from jaxpool._kernels.boxes.problem import Boxes
from jaxpool._kernels.common.long_sums import SHORT
from jaxpool._kernels.common.problem import Kernel, Kernels, Results, Step

# Boxes are cut only once they have this many bins for each pixel. The parts' gradients together
# then take at most half the memory of the cotangent.
_BINS_FOR_A_PIXEL = 4


def count_parts(problem: Boxes) -> int:
    totals = pixels.level_rows(problem)[-1] * problem.channel_groups
    if is_symbolic(problem.boxes, totals):
        return 1
    fewest = ceil_div(_BINS_FOR_A_PIXEL * totals, math.prod(problem.bins))
    return ceil_div(problem.boxes, max(fewest, SHORT))


def one_part(problem: Boxes) -> Boxes:
    boxes = ceil_div(problem.boxes, count_parts(problem))
    return dataclasses.replace(problem, boxes=boxes, dtype=dtypes.accumulator(problem.dtype))


def _in_parts(kernel: Kernel, problem: Boxes, cotangent: Array, *rest: Array) -> Results:
    part, count = one_part(problem), count_parts(problem)
    *others, maps = rest
    axis = maps.ndim - 1

    def cut(array: Array, fill: int = 0) -> Array:
        padded = axiswise.pad(array, axis - array.ndim, 0, count * part.boxes - problem.boxes, fill)
        return padded.reshape(*array.shape[:axis], count, part.boxes, *array.shape[axis + 1 :])

    # The last part is filled up with boxes whose map is -1, which marks them as padding.
    gradients = kernel(part, cut(cotangent.astype(part.dtype)), *map(cut, others), cut(maps, -1))
    return cast(Results, jax.tree.map(lambda own: own.sum(axis).astype(problem.dtype), gradients))


@dataclasses.dataclass(frozen=True)
class InParts:
    kernels: Kernels  # the kernels that run on the parts

    @property
    def description(self) -> str:
        return f"{self.kernels.description}, on parts of the boxes"

    def kernel(self, step: Step) -> Kernel:
        return functools.partial(_in_parts, self.kernels.kernel(step))
