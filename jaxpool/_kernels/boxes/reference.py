"""Pools the bins of boxes in plain JAX, for any problem on any platform.

To gather all samples at once would take memory for boxes x bins x samples x channels, and with
adaptive sampling their number is not static. So an outer loop takes a chunk of boxes at a time, and
an inner loop reads one sample of every bin in the chunk.

With sampling by pixels, a winner is a pixel's number within its map, or -1. With interpolated
points its high bits are a sample's number within its bin. Its low bits, one for each axis, say
which of the pixels around that sample won.
"""

import dataclasses
import functools
import math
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
from jaxpool._kernels.boxes import pixels as table
from jaxpool._kernels.boxes import samples as sampling
from jaxpool._kernels.boxes.problem import Boxes
from jaxpool._kernels.boxes.samples import Samples, Term, weighed
from jaxpool._kernels.common.extremes import beats
from jaxpool._kernels.common.problem import Kernel, Results, Step

State = TypeVar("State")


def _digits(number: Array, radices: Sequence[int | Array]) -> list[Array]:
    """Splits `number` into its digits in the mixed base `radices`, highest first."""
    digits: list[Array] = []
    for radix in radices[:0:-1]:
        number, digit = jnp.divmod(number, radix)
        digits.insert(0, digit)
    return [number, *digits]


class _Boxes:
    """The samples of some boxes, shaped to broadcast against `[boxes, *bins, channels]`."""

    def __init__(
        self, problem: Boxes, samples_per_trip: int, axes: Sequence[Samples], origins: Array
    ) -> None:
        others, self.samples_per_trip = range(1, problem.rank + 2), samples_per_trip
        self.problem, self.origins = problem, jnp.expand_dims(origins, others)
        self.axes = [
            jax.tree.map(functools.partial(jnp.expand_dims, axis=sorted({*others} - {at})), samples)
            for at, samples in enumerate(axes, 1)
        ]
        self.radices = [problem.most(axis) for axis in range(problem.rank)]

    def terms(self, indices: Sequence[Array]) -> list[Term]:
        """Returns the rows of the table of pixels that sample `indices` of each bin reads, with
        their weights. In position-sensitive pooling, a pixel has one row for each bin.
        """
        problem = self.problem
        group = table.bin_numbers(problem, (0, -1)) if problem.position_sensitive else 0
        return [
            ((self.origins + at) * problem.channel_groups + group, weight)
            for at, weight in sampling.terms(problem, self.axes, indices)
        ]

    def winning_terms(self, winner: Array) -> list[Term]:
        """Decodes each bin's winner into the rows of the table that it read, with their weights."""
        if self.problem.sampling == "pixels":
            return [(self.origins + winner.clip(0), (winner >= 0) & self.has([0] * len(self.axes)))]
        terms = self.terms(_digits(winner >> self.problem.rank, self.radices))
        if self.problem.sampling == "points":
            return terms
        corner = winner & len(terms) - 1
        at, weight = (lax.select_n(corner, *column) for column in zip(*terms, strict=True))
        return [(at, weight)]

    def has(self, indices: Sequence[int | Array]) -> Array:
        """Whether each bin has a sample with the number `indices` along each axis."""
        found = (samples.number > index for samples, index in zip(self.axes, indices, strict=True))
        return functools.reduce(operator.and_, found)

    def loop(self, visit: Callable[[list[Array], State], State], state: State) -> State:
        """Folds `visit(indices, state)` over the samples, in row-major order."""
        counts = [self.problem.ratio or samples.number.max() for samples in self.axes]
        rounds = functools.reduce(operator.mul, counts)
        # An accelerator waits for its host before each trip of a loop whose length is not static,
        # so such a loop reads several samples in each trip.
        together = 1 if self.problem.ratio else self.samples_per_trip

        def trip(number: Array, state: State) -> State:
            def one(within: Array, state: State) -> State:
                return visit(
                    _digits(jnp.int32(number) * together + jnp.int32(within), counts), state
                )

            return lax.fori_loop(0, together, one, state)

        return lax.fori_loop(0, ceil_div(rounds, together), trip, state)

    def mean_weight(self) -> Array:
        return functools.reduce(operator.mul, (samples.weight for samples in self.axes))


def _read(pixels: Array, term: Term) -> Array:
    return weighed(jnp.take(pixels, term[0][..., 0], 0, mode="clip"), term[1])


@dataclasses.dataclass(frozen=True)
class BoxesInChunks:
    """The kernels for boxes that loop over chunks of them. The CPU and accelerators differ only in
    the chunks' size.
    """

    chunk_elements: int  # a chunk takes as many boxes as give about this many output elements
    # How many samples one trip of the inner loop reads, if their number is not static. The last
    # trip may run past a bin's last sample, and those extra samples get the weight 0.
    samples_per_trip: int
    # If this is False, the channels may be split across devices, so no scatter may index them.
    is_local: bool

    description = "loops over chunks of boxes and their samples"

    def kernel(self, step: Step) -> Kernel:
        kernel = getattr(self, step)

        def forward(problem: Boxes, pixels: Array, *rest: Array) -> Results:
            channels = pixels.shape[-1] // problem.channel_groups
            return kernel(problem, table.group_by_bin(problem, pixels).reshape(-1, channels), *rest)

        def backward(problem: Boxes, cotangent: Array, *rest: Array) -> Array:
            channels = cotangent.shape[-1] * problem.channel_groups
            return table.ungroup(problem, kernel(problem, cotangent, *rest).reshape(-1, channels))

        return table.over_pixels(step, backward if step.is_backward else forward)

    def _scan(
        self,
        problem: Boxes,
        channels: int,
        grouping: Sequence[Array],
        visit: Callable[[State, _Boxes, Array], State],
        state: State,
    ) -> State:
        """Sorts the boxes into chunks of similar size, and calls `visit(state, boxes, numbers)` on
        each to update `state`. `numbers` are the boxes' places in the result.
        """
        located = sampling.locate(problem, *grouping), table.origins(problem, grouping[1])
        per_box = math.prod(problem.bins) * channels
        size = 64 if is_symbolic(per_box) else max(self.chunk_elements // per_box, 1)
        size = size if is_symbolic(problem.boxes) else min(size, problem.boxes)
        *outer, inner = (samples.number.max(1) for samples in located[0])
        # A chunk loops as long as its largest box needs, so boxes are sorted by their numbers of
        # samples along each axis. For all axes but the last, the sort key is the number's square
        # root, rounded down. Boxes with similar numbers then tie, and the last axis orders them.
        # Any order gives the right result, so a device's inexact square root does no harm.
        coarse = [jnp.sqrt(count.astype(jnp.float32)).astype(jnp.int32) for count in outer]
        order = jnp.lexsort((inner, *coarse))
        count = ceil_div(problem.boxes, size)
        # The last chunk is filled up with a box number that is out of range, whose results are
        # dropped.
        spare = [(count * size - problem.boxes, 0, 0)]
        chunks = lax.pad(order.astype(jnp.int32), jnp.int32(problem.boxes), spare)

        def step(state: State, numbers: Array) -> tuple[State, None]:
            chunk = jax.tree.map(lambda a: a.at[numbers].get(mode="fill", fill_value=0), located)
            return visit(state, _Boxes(problem, self.samples_per_trip, *chunk), numbers), None

        return lax.scan(step, state, chunks.reshape(count, size))[0]

    def _forward(
        self,
        problem: Boxes,
        channels: int,
        grouping: Sequence[Array],
        pool_chunk: Callable[[_Boxes, Shape, Array], list[Array]],
        *result_dtypes: DTypeLike,
    ) -> list[Array]:
        def visit(results: list[Array], boxes: _Boxes, numbers: Array) -> list[Array]:
            found = pool_chunk(boxes, (len(numbers), *problem.bins, channels), numbers)
            return [
                result.at[numbers].set(part.astype(result.dtype), mode="drop")
                for result, part in zip(results, found, strict=True)
            ]

        shape = (problem.boxes, *problem.bins, channels)
        blank = [jnp.zeros(shape, dtype) for dtype in result_dtypes]
        return self._scan(problem, channels, grouping, visit, blank)

    def _backward(
        self,
        problem: Boxes,
        cotangent: Array,
        grouping: Sequence[Array],
        add: Callable[..., Array],
    ) -> Array:
        channels, wide = cotangent.shape[-1], dtypes.accumulator(cotangent.dtype)

        def visit(pixels: Array, boxes: _Boxes, numbers: Array) -> Array:
            share = jnp.take(cotangent, numbers, 0, mode="clip").astype(wide)
            return add(boxes, pixels, share, numbers)

        blank = jnp.zeros((table.level_rows(problem)[-1] * problem.channel_groups, channels), wide)
        return self._scan(problem, channels, grouping, visit, blank)

    def total(self, problem: Boxes, pixels: Array, *grouping: Array) -> Array:
        def pool_chunk(boxes: _Boxes, shape: Shape, _: Array) -> list[Array]:
            def visit(indices: list[Array], total: Array) -> Array:
                return sum((_read(pixels, term) for term in boxes.terms(indices)), total)

            return [boxes.loop(visit, jnp.zeros(shape, grouping[0].dtype)) * boxes.mean_weight()]

        return self._forward(problem, pixels.shape[-1], grouping, pool_chunk, pixels.dtype)[0]

    def spread(self, problem: Boxes, cotangent: Array, *grouping: Array) -> Array:
        def add(boxes: _Boxes, pixels: Array, share: Array, _: Array) -> Array:
            def visit(indices: list[Array], pixels: Array) -> Array:
                for at, weight in boxes.terms(indices):
                    pixels = pixels.at[at[..., 0]].add(weighed(share, weight * boxes.mean_weight()))
                return pixels

            return boxes.loop(visit, pixels)

        return self._backward(problem, cotangent, grouping, add)

    def extreme(self, problem: Boxes, pixels: Array, *grouping: Array) -> Array:
        pool_chunk = functools.partial(_best, pixels, track=False)
        return self._forward(problem, pixels.shape[-1], grouping, pool_chunk, pixels.dtype)[0]

    def extreme_and_winner(
        self, problem: Boxes, pixels: Array, *grouping: Array
    ) -> tuple[Array, Array]:
        pool_chunk, types = functools.partial(_best, pixels, track=True), (pixels.dtype, jnp.int32)
        values, winner = self._forward(problem, pixels.shape[-1], grouping, pool_chunk, *types)
        return values, winner

    def pick(self, problem: Boxes, pixels: Array, winner: Array, *grouping: Array) -> Array:
        def pool_chunk(boxes: _Boxes, shape: Shape, numbers: Array) -> list[Array]:
            terms = boxes.winning_terms(jnp.take(winner, numbers, 0, mode="clip"))
            channel = lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1)
            return [functools.reduce(jnp.add, (weighed(pixels[at, channel], w) for at, w in terms))]

        return self._forward(problem, pixels.shape[-1], grouping, pool_chunk, pixels.dtype)[0]

    def route(self, problem: Boxes, cotangent: Array, winner: Array, *grouping: Array) -> Array:
        def add(boxes: _Boxes, pixels: Array, share: Array, numbers: Array) -> Array:
            for term in boxes.winning_terms(jnp.take(winner, numbers, 0, mode="clip")):
                pixels = self._add_by_channel(pixels, share, term)
            return pixels

        return self._backward(problem, cotangent, grouping, add)

    def _add_by_channel(self, pixels: Array, share: Array, term: Term) -> Array:
        at, more = term[0], weighed(share, term[1])
        if self.is_local:
            return pixels.at[at, lax.broadcasted_iota(jnp.int32, at.shape, at.ndim - 1)].add(more)
        return jax.vmap(lambda column, at, more: column.at[at].add(more), -1, -1)(pixels, at, more)


def _best(pixels: Array, boxes: _Boxes, shape: Shape, _: Array, track: bool) -> list[Array]:
    """Returns the max of each bin of `boxes`, and with `track` also its winner."""
    problem, firsts = boxes.problem, [jnp.int32(0)] * boxes.problem.rank
    dtype = pixels.dtype if problem.sampling == "pixels" else boxes.axes[0].first.dtype

    def name(indices: Sequence[Array]) -> Array:
        if problem.sampling == "pixels":
            return sampling.terms(problem, boxes.axes, indices)[0][0]
        number = indices[0]
        for radix, index in zip(boxes.radices[1:], indices[1:], strict=True):
            number = number * radix + index
        return number << problem.rank

    def visit(indices: list[Array], state: list[Array]) -> list[Array]:
        candidates = [_read(pixels, term) for term in boxes.terms(indices)]
        if problem.sampling == "points":
            candidates = [functools.reduce(operator.add, candidates)]
        for corner, value in enumerate(candidates):
            wins = boxes.has(indices) & beats(True, value, state[0])
            found = [value, name(indices) + corner]
            state = [jnp.where(wins, new, old) for new, old in zip(found, state, strict=False)]
        return state

    start = [jnp.full(shape, dtypes.identity(dtype, True)), jnp.broadcast_to(name(firsts), shape)]
    found = boxes.loop(visit, start[: 1 + track])
    empties = (0, -1 if problem.sampling == "pixels" else 0)
    return [jnp.where(boxes.has(firsts), *pair) for pair in zip(found, empties, strict=False)]
