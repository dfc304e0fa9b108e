"""The problem of pooling the bins of boxes, as RoI pooling and RoIAlign do, and its derivatives.

JAX cannot differentiate the C++, nor take the gradient of a loop of unknown length, so the
derivatives are stated here. The result is linear in the feature maps. Its derivative by a box's
start or width is the same kind of weighted sum, with the interpolation weights replaced by their
derivatives.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core.sizes import larger
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import TRANSPOSES, Changes, Jvp, Problem, Run, Step

Sampling: TypeAlias = Literal["pixels", "points", "corners"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Boxes(Problem):
    """Max or mean in the bins of boxes: `[..., images, *level, C]` to `[..., boxes, *bins, C]`.

    A forward step takes an array for each level, and a backward step gives one for each.
    The grouping is spans and maps. Spans `[..., boxes, 2 * rank]` hold where the first bin starts
    along each axis, then the bins' widths, in pixels. A box's map is `level * images + image`, or
    -1 for padding.

    A bin samples whole "pixels"; interpolated "points"; or each point's weighted "corners".
    """

    images: int
    levels: tuple[Shape, ...]  # the size of each level; sampling by "pixels" takes only one level
    boxes: int
    bins: Shape
    sampling: Sampling
    ratio: int = 0  # the points per bin and axis, or 0 for about one per pixel
    # Whether each bin has channels of its own: bin `b` of a box's `n` bins reads the channels
    # `b::n`.
    position_sensitive: bool = False
    # If this is not empty, the result is not the pooled values but their derivative by these
    # columns of the spans, that is by a box's start or its bins' width.
    slopes: tuple[int, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.bins)

    @property
    def channel_groups(self) -> int:
        return math.prod(self.bins) if self.position_sensitive else 1

    @property
    def sizes(self) -> dict[int, tuple[int, int]]:
        pairs = zip((self.images, *self.levels[0]), (self.boxes, *self.bins), strict=True)
        return dict(enumerate(pairs, -2 - self.rank))

    def pooled_shape(self, input_shape: Shape) -> Shape:
        return (*super().pooled_shape(input_shape)[:-1], input_shape[-1] // self.channel_groups)

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        if not step.is_backward:
            return super().results(step, shapes)
        batch, channels = shapes[0][: -2 - self.rank], shapes[0][-1] * self.channel_groups
        return [((*batch, self.images, *level, channels), self.dtype) for level in self.levels]

    def most(self, axis: int) -> int:
        """Returns an upper bound on the number of a bin's samples along `axis`. Adaptive samples
        lie more than half a pixel apart, and only those near the map are kept.
        """
        return self.ratio or 2 * functools.reduce(larger, (size[axis] for size in self.levels)) + 8

    def derivatives(self) -> dict[int, "Boxes"]:
        """For each column of the spans, the problem whose linear steps are the derivatives by it.

        Weights are piecewise linear along each axis, so no axis has a second derivative.
        """
        taken = {column % self.rank for column in self.slopes}
        return {
            column: dataclasses.replace(self, slopes=tuple(sorted((*self.slopes, column))))
            for column in range(2 * self.rank)
            if column % self.rank not in taken
        }

    def _data(self, step: Step) -> int:
        """Returns how many of a step's first operands are data, in which the step is linear."""
        return 1 if step.is_backward else len(self.levels)

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        """Applies the product rule. The tangent is the step applied to the data's tangents, plus
        the change of each box's start and width times the derivative by it.
        """
        count, moved = self._data(step), changes[-2]
        data, rest, own = primals[:count], list(primals[count:]), step
        if step in (Step.EXTREME, Step.EXTREME_AND_WINNER):
            results = run(Step.EXTREME_AND_WINNER, self, *primals)
            own, rest = Step.PICK, [results[1], *rest]
        else:
            results = run(step, self, *primals)
        parts = []
        if any(change is not None for change in changes[:count]):
            pairs = zip(data, changes[:count], strict=True)
            dense = (jnp.zeros_like(x) if change is None else change for x, change in pairs)
            parts.append(linear(own, self, *dense, *rest))
        for column, slope in ({} if moved is None else self.derivatives()).items():
            if step.is_backward:
                scaled = _times_column(data[0], moved, column).astype(self.dtype)
                parts.append(linear(own, slope, scaled, *rest))
            else:
                parts.append([_times_column(run(own, slope, *data, *rest)[0], moved, column)])
        results = results[:1] if step is Step.EXTREME else results
        found: list[Array | None] = [None] * len(results)
        for at, terms in enumerate(zip(*parts, strict=True)):
            wide = self.dtype if len(terms) == 1 else primals[-2].dtype
            total = functools.reduce(jnp.add, (t.astype(wide) for t in terms))
            found[at] = total.astype(self.dtype)
        return results, found

    def transposed(
        self, step: Step, run: Run, cotangents: Sequence[Array], operands: Changes
    ) -> Changes:
        rest = operands[self._data(step) :]
        return [*run(TRANSPOSES[step], self, *cotangents, *rest), *[None] * len(rest)]

    def forward(
        self, step: Step, run: Run, operands: Sequence[Array], vary: Sequence[bool]
    ) -> tuple[list[Array], Any]:
        """Runs a step for `custom_vjp`. It saves the feature maps only if the boxes are
        differentiated, since no other gradient needs them.
        """
        results = run(step if step is Step.TOTAL else Step.EXTREME_AND_WINNER, self, *operands)
        saved = operands[:-2] if vary[-2] else (), (*results[1:], *operands[-2:])
        return results[:1] if step is Step.EXTREME else results, saved

    def backward(self, step: Step, run: Run, saved: Any, cotangent: Array) -> Changes:
        (levels, rest), linear = saved, step if step is Step.TOTAL else Step.PICK
        spans, gradients = rest[-2], run(TRANSPOSES[linear], self, cotangent, *rest)
        if not levels:
            return gradients
        slopes = (run(linear, slope, *levels, *rest)[0] for slope in self.derivatives().values())
        products = (slope.astype(spans.dtype) * cotangent.astype(spans.dtype) for slope in slopes)
        columns = [product.sum(range(spans.ndim - 1, product.ndim)) for product in products]
        return [*gradients, jnp.stack(columns, -1)]


def _times_column(pooled: Array, spans: Any, column: int) -> Array:
    """Multiplies each box's pooled bins by that box's entry in one column of `spans`."""
    factor = jnp.expand_dims(spans[..., column], range(spans.ndim - 1, pooled.ndim))
    return pooled.astype(spans.dtype) * factor
