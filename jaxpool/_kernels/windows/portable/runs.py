"""Pools a large footprint by cutting it into runs of neighbouring taps along the last axis.

Stretches of 1, 2, 4, ... elements are reduced once, at every position. A run's result is then
joined from a few stretches. A max or a min takes two, which may overlap. A sum takes one for each
bit that is set in the run's length.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import axiswise, dtypes
from jaxpool._kernels.common import extremes, fences
from jaxpool._kernels.common.problem import Kernel, Results, Step
from jaxpool._kernels.common.transposing import transposed
from jaxpool._kernels.windows.adapters.masked import spanning, with_mask
from jaxpool._kernels.windows.parts import taps
from jaxpool._kernels.windows.portable.reference import ReferenceWindows
from jaxpool._kernels.windows.problem import Windows

# The most runs that a footprint may have here, since each adds a few slices to the program.
_MOST_RUNS = 256
# A function that joins the partial results of some parts of a window, which come in row-major
# order. Each is paired with its part's offset in the window, as the number to add to its winners.
Join = Callable[[Sequence[tuple[Any, int]]], Any]


class _Run(NamedTuple):
    outer: tuple[int, ...]  # the run's tap numbers along the axes before the last
    first: int
    length: int


@functools.lru_cache(maxsize=64)
def _runs(problem: Windows) -> list[_Run]:
    chosen, runs = np.zeros([axis.window for axis in problem.axes], np.int8), []
    chosen.flat[list(problem.footprint or ())] = 1
    for outer in np.ndindex(chosen.shape[:-1]):
        edges = np.flatnonzero(np.diff(chosen[outer], prepend=0, append=0)).reshape(-1, 2)
        runs += [_Run(outer, first, stop - first) for first, stop in edges.tolist()]
    return runs


def pays(problem: Windows) -> bool:
    """Whether a footprint has so few runs that they cost less than its taps one by one."""
    if not problem.footprint or problem.tap_count <= 64 or any(a.is_symbolic for a in problem.axes):
        return False
    return len(_runs(problem)) <= min(problem.tap_count // 6, _MOST_RUNS)


def _stretches(length: int, may_overlap: bool) -> list[tuple[int, int]]:
    """The stretches that make up a run of `length`: each one's level, and where it starts.

    A stretch of level n has 2^n elements.
    """
    top = length.bit_length() - 1
    if may_overlap:
        return [(top, start) for start in sorted({0, length - (1 << top)})]
    levels = [level for level in range(top + 1) if length >> level & 1]
    return list(zip(levels, itertools.accumulate([0, *(1 << n for n in levels)]), strict=False))


def _folded(problem: Windows, state: Any, join: Join, may_overlap: bool) -> Any:
    """Joins each window's runs. `state` is a tree of arrays, as `taps.padded` leaves them."""
    last, levels = problem.axes[-1], [state]

    def doubled(length: int, state: Any) -> Any:
        shift = length * last.dilation
        size = jax.tree.leaves(state)[0].shape[last.position] - shift

        def from_(start: int) -> Any:
            return jax.tree.map(lambda a: axiswise.stretch(a, last.position, start, size), state)

        return join([(from_(0), 0), (from_(shift), length)])

    def at(state: Any, digits: Sequence[int]) -> tuple[Any, int]:
        for axis, digit in zip(problem.axes, digits, strict=True):
            read = functools.partial(taps.from_padded, axis=axis, offset=digit * axis.dilation)
            state = jax.tree.map(read, state)
        return state, int(np.dot(digits, problem.places))

    def of_runs(levels: Sequence[Any]) -> Any:
        return join(
            [
                at(levels[level], (*run.outer, run.first + start))
                for run in _runs(problem)
                for level, start in _stretches(run.length, may_overlap)
            ]
        )

    for level in range(max(run.length for run in _runs(problem)).bit_length() - 1):
        levels.append(fences.on_any_platform(functools.partial(doubled, 1 << level), levels[-1]))
    return fences.on_any_platform(of_runs, levels)


def _padded(problem: Windows, x: Array, fill: Any) -> Array:
    return functools.reduce(lambda x, axis: taps.padded(x, axis, fill), problem.axes, x)


class FootprintInRuns(ReferenceWindows):
    description = "a few slices for each run of taps"

    def kernel(self, step: Step) -> Kernel:
        if step is Step.EXTREME_AND_WINNER:
            return self._among_elements
        return with_mask(step, self.scattered if step is Step.ROUTE else getattr(self, step))

    def _sum(self, problem: Windows, x: Array) -> Array:
        def join(parts: Sequence[tuple[Array, int]]) -> Array:
            return functools.reduce(jnp.add, (part for part, _ in parts))

        return _folded(problem, _padded(problem, x, 0), join, may_overlap=False)

    def total(self, problem: Windows, x: Array) -> Array:
        sums = self._sum(problem, x.astype(dtypes.accumulator(x.dtype)))
        return sums.astype(problem.result_dtype)

    def spread(self, problem: Windows, cotangent: Array) -> Array:
        return transposed(problem, functools.partial(self._sum, problem), cotangent)

    def extreme(self, problem: Windows, x: Array) -> Array:
        def join(parts: Sequence[tuple[Array, int]]) -> Array:
            better = jnp.maximum if problem.largest else jnp.minimum
            return functools.reduce(better, (part for part, _ in parts))

        return _folded(problem, _padded(problem, x, problem.identity), join, may_overlap=True)

    def extreme_and_winner(self, problem: Windows, x: Array) -> tuple[Array, Array]:
        """Finds the max and its winner, in windows without padding. `_among_elements` reduces the
        other windows to this case.
        """

        def join(parts: Sequence[tuple[Sequence[Array], int]]) -> tuple[Array, Array]:
            candidates = ((values, winner + place) for (values, winner), place in parts)
            return extremes.first_best(problem.largest, candidates)

        values, winner = _folded(problem, (x, jnp.zeros(x.shape, jnp.int32)), join, True)
        return values, winner.astype(problem.winner_dtype)

    def _among_elements(self, problem: Windows, x: Array, mask: Array | None = None) -> Results:
        """Finds the winners of windows with padding or a mask. Padding must not win a tie, so it is
        written out and masked.
        """
        if mask is None and any(axis.is_padded for axis in problem.axes):
            mask = jnp.ones((1,) * x.ndim, bool)
        present = [] if mask is None else [_padded(problem, spanning(mask, problem), 0) != 0]
        inside = dataclasses.replace(problem, axes=tuple(map(taps.inside_padding, problem.axes)))
        kernel = with_mask(Step.EXTREME_AND_WINNER, self.extreme_and_winner)
        return kernel(inside, _padded(problem, x, 0), *present)
