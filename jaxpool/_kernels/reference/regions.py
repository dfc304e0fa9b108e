"""Pooling over boxes: a few boxes at a time, and one sample of every bin at a time.

So memory holds one chunk of the result, and never a box's samples or a map for each box.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._core import dtypes
from jaxpool._core.sizes import ceil_div, is_symbolic
from jaxpool._core.types import Shape
from jaxpool._kernels import region_samples as sampling
from jaxpool._kernels.batches import over_batch
from jaxpool._kernels.extremes import beats
from jaxpool._kernels.problems import Kernel, Regions, Step
from jaxpool._kernels.region_samples import Samples

State = TypeVar("State")
Term = tuple[Array, Array]  # pixel numbers, and their weights


class _Boxes:
    """The samples of some boxes, shaped to broadcast against `[boxes, bins, bins, channels]`."""

    def __init__(self, problem: Regions, down: Samples, across: Samples, images: Array) -> None:
        self.problem, self.images = problem, images[:, None, None, None]
        self.down = Samples(*(field[:, :, None, None] for field in down))
        self.across = Samples(*(field[:, None, :, None] for field in across))

    def terms(self, i: Array, j: Array) -> list[Term]:
        _, height, width = self.problem.maps
        return [
            ((self.images * height + y) * width + x, wy & wx if wy.dtype == bool else wy * wx)
            for y, wy in sampling.taps(self.problem, self.down, i, height)
            for x, wx in sampling.taps(self.problem, self.across, j, width)
        ]

    def loop(self, visit: Callable[[Array, Array, State], State], state: State) -> State:
        """Folds `visit(i, j, state)` over the samples, in row-major order."""
        rows, columns = (self.problem.ratio or s.number.max() for s in (self.down, self.across))
        return lax.fori_loop(
            0, rows * columns, lambda n, s: visit(*jnp.divmod(jnp.int32(n), columns), s), state
        )

    def mean_weight(self) -> Array:
        return self.down.weight * self.across.weight


def _weighed(values: Array, weight: Array) -> Array:
    """A weight of 0 gives 0, even for a NaN."""
    scaled = values if weight.dtype == bool else values.astype(weight.dtype) * weight
    return jnp.where(weight.astype(bool), scaled, jnp.zeros((), scaled.dtype))


def _read(pixels: Array, term: Term) -> Array:
    return _weighed(jnp.take(pixels, term[0][..., 0], 0, mode="clip"), term[1])


@dataclasses.dataclass(frozen=True)
class RegionsInChunks:
    chunk_elements: int  # about how many results a chunk has
    is_local: bool  # otherwise the channels may be split, and no scatter may index them

    description = "loops over chunks of boxes and their samples"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def _scan(
        self,
        problem: Regions,
        channels: int,
        grouping: Sequence[Array],
        visit: Callable[[State, _Boxes, Array], State],
        state: State,
    ) -> State:
        """Folds `visit(state, boxes, their numbers)` over chunks of boxes of similar size."""
        located = sampling.locate(problem, *grouping)
        per_box = problem.bins[0] * problem.bins[1] * channels
        size = 64 if is_symbolic(per_box) else max(self.chunk_elements // per_box, 1)
        size = size if is_symbolic(problem.boxes) else min(size, problem.boxes)
        rows, columns = (samples.number.max(1) for samples in located[:2])
        order = jnp.lexsort((columns, jnp.sqrt(rows.astype(jnp.float32)).astype(jnp.int32)))
        count = ceil_div(problem.boxes, size)
        spare = [(count * size - problem.boxes, 0, 0)]
        chunks = lax.pad(order.astype(jnp.int32), jnp.int32(problem.boxes), spare).reshape(
            count, size
        )

        def step(state: State, numbers: Array) -> tuple[State, None]:
            chunk = jax.tree.map(lambda a: a.at[numbers].get(mode="fill", fill_value=0), located)
            return visit(state, _Boxes(problem, *chunk), numbers), None

        return lax.scan(step, state, chunks)[0]

    def _forward(
        self,
        problem: Regions,
        x: Array,
        grouping: Sequence[Array],
        pool: Callable[..., list[Array]],
        *result_dtypes: DTypeLike,
    ) -> list[Array]:
        def visit(results: list[Array], boxes: _Boxes, numbers: Array) -> list[Array]:
            shape = (len(numbers), *problem.bins, x.shape[-1])
            found = pool(boxes, x.reshape(-1, x.shape[-1]), shape, numbers)
            return [
                result.at[numbers].set(part.astype(result.dtype), mode="drop")
                for result, part in zip(results, found, strict=False)
            ]

        blank = [jnp.zeros(problem.pooled_shape(x.shape), dtype) for dtype in result_dtypes]
        return self._scan(problem, x.shape[-1], grouping, visit, blank)

    def _backward(
        self,
        problem: Regions,
        cotangent: Array,
        grouping: Sequence[Array],
        add: Callable[..., Array],
    ) -> Array:
        shape, wide = problem.input_shape(cotangent.shape), dtypes.accumulator(cotangent.dtype)

        def visit(pixels: Array, boxes: _Boxes, numbers: Array) -> Array:
            share = jnp.take(cotangent, numbers, 0, mode="clip").astype(wide)
            return add(boxes, pixels, share, numbers)

        blank = jnp.zeros(shape, wide).reshape(-1, shape[-1])
        return (
            self._scan(problem, shape[-1], grouping, visit, blank)
            .reshape(shape)
            .astype(problem.dtype)
        )

    def total(self, problem: Regions, x: Array, *grouping: Array) -> Array:
        def pool(boxes: _Boxes, pixels: Array, shape: Shape, _: Array) -> list[Array]:
            def visit(i: Array, j: Array, total: Array) -> Array:
                return sum((_read(pixels, term) for term in boxes.terms(i, j)), total)

            return [boxes.loop(visit, jnp.zeros(shape, grouping[0].dtype)) * boxes.mean_weight()]

        return self._forward(problem, x, grouping, pool, x.dtype)[0]

    def spread(self, problem: Regions, cotangent: Array, *grouping: Array) -> Array:
        def add(boxes: _Boxes, pixels: Array, share: Array, _: Array) -> Array:
            def visit(i: Array, j: Array, pixels: Array) -> Array:
                for at, weight in boxes.terms(i, j):
                    pixels = pixels.at[at[..., 0]].add(
                        _weighed(share, weight * boxes.mean_weight())
                    )
                return pixels

            return boxes.loop(visit, pixels)

        return self._backward(problem, cotangent, grouping, add)

    def extreme(self, problem: Regions, x: Array, *grouping: Array) -> Array:
        pool = functools.partial(_best, track=False)
        return self._forward(problem, x, grouping, pool, x.dtype)[0]

    def extreme_and_winner(
        self, problem: Regions, x: Array, *grouping: Array
    ) -> tuple[Array, Array]:
        pool = functools.partial(_best, track=True)
        values, winner = self._forward(problem, x, grouping, pool, x.dtype, jnp.int32)
        return values, winner

    def pick(self, problem: Regions, tangent: Array, winner: Array, *grouping: Array) -> Array:
        def pool(boxes: _Boxes, pixels: Array, shape: Shape, numbers: Array) -> list[Array]:
            terms = _winning_terms(boxes, jnp.take(winner, numbers, 0, mode="clip"))
            channel = lax.broadcasted_iota(jnp.int32, shape, 3)
            return [
                functools.reduce(jnp.add, (_weighed(pixels[at, channel], w) for at, w in terms))
            ]

        return self._forward(problem, tangent, grouping, pool, tangent.dtype)[0]

    def route(self, problem: Regions, cotangent: Array, winner: Array, *grouping: Array) -> Array:
        def add(boxes: _Boxes, pixels: Array, share: Array, numbers: Array) -> Array:
            channel = lax.broadcasted_iota(jnp.int32, share.shape, 3)
            for at, weight in _winning_terms(boxes, jnp.take(winner, numbers, 0, mode="clip")):
                if self.is_local:
                    pixels = pixels.at[at, channel].add(_weighed(share, weight))
                else:
                    each = jax.vmap(lambda column, at, more: column.at[at].add(more), -1, -1)
                    pixels = each(pixels, at, _weighed(share, weight))
            return pixels

        return self._backward(problem, cotangent, grouping, add)


def _best(boxes: _Boxes, pixels: Array, shape: Shape, _: Array, track: bool) -> list[Array]:
    """Each bin's max; with `track`, also its winner: 4 times the sample's number, plus a corner."""
    problem = boxes.problem
    dtype = pixels.dtype if problem.sampling == "pixels" else boxes.down.first.dtype

    def visit(i: Array, j: Array, state: list[Array]) -> list[Array]:
        candidates = [_read(pixels, term) for term in boxes.terms(i, j)]
        if problem.sampling == "points":
            candidates = [functools.reduce(operator.add, candidates)]
        present = (i < boxes.down.number) & (j < boxes.across.number)
        for corner, value in enumerate(candidates):
            wins = present & beats(True, value, state[0])
            found = [value, 4 * (i * problem.most(problem.maps[2]) + j) + corner]
            state = [jnp.where(wins, new, old) for new, old in zip(found, state, strict=False)]
        return state

    start = [jnp.full(shape, dtypes.identity(dtype, True)), jnp.zeros(shape, jnp.int32)]
    best, *winner = boxes.loop(visit, start[: 1 + track])
    return [jnp.where((boxes.down.number > 0) & (boxes.across.number > 0), best, 0), *winner]


def _winning_terms(boxes: _Boxes, winner: Array) -> list[Term]:
    problem = boxes.problem
    terms = boxes.terms(*jnp.divmod(winner >> 2, problem.most(problem.maps[2])))
    if problem.sampling != "corners":
        return terms
    at, weight = (lax.select_n(winner & 3, *column) for column in zip(*terms, strict=True))
    return [(at, weight)]
