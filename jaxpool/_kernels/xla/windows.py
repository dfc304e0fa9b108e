"""Windows in passes over groups of axes, with gradients gathered from shifted slices.

A pass per axis costs the sum of the window's sides, not their product. One pass over all axes
writes no intermediate array. The last axis goes first, which keeps the row-major tie rule.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._core.geometry import WindowAxis, ceil_div, pooled_shape
from jaxpool._kernels import window_layout as layout
from jaxpool._kernels.problems import Windows
from jaxpool._kernels.reference import windows as reference
from jaxpool._kernels.window_adapters import backward_on_bins, forward_on_bins, with_mask

UNROLL_LIMIT = 16  # slices along one axis; beyond it, compile time would grow with the window


def _tap(x: Array, axis: WindowAxis, offset: int, fill: Any) -> Array:
    first = max(ceil_div(axis.low - offset, axis.stride), 0)
    if first < axis.out and axis.start(first) + offset < axis.stop:
        return layout.tap(layout.padded(x, axis, fill), axis, offset)
    # A slice of nothing but padding can abort XLA's partitioner.
    return jnp.full(pooled_shape(x.shape, [axis]), fill, x.dtype)


def _taps(x: Array, group: Sequence[WindowAxis], fill: Any) -> list[Array]:
    """One slice of `x` per tap, in row-major order."""
    slices = [x]
    for axis in group:
        offsets = range(0, axis.extent, axis.dilation)
        slices = [_tap(whole, axis, offset, fill) for whole in slices for offset in offsets]
    return slices


def _reduce(operands: Any, fills: Any, combine: Callable, group: Sequence[WindowAxis]) -> Any:
    """Whole axes get a plain reduction, which XLA spreads over threads and sums as a tree."""
    if not all(axis.is_whole for axis in group):
        return layout.reduce_window(operands, fills, combine, group)
    at = [jax.tree.leaves(operands)[0].ndim + axis.position for axis in group]
    return jax.tree.map(lambda r: jnp.expand_dims(r, at), lax.reduce(operands, fills, combine, at))


def _depth(axis: WindowAxis) -> int:
    """How many windows can cover one element."""
    return ceil_div(axis.extent, axis.stride)


class WindowKernels:
    """The kernels, tuned for a kind of device.

    Windows of up to `single_pass_area` elements take one pass. `fence(function, *arrays)` calls a
    pass in such a way that XLA cannot fuse the previous one into it, once for every tap.
    """

    def __init__(self, single_pass_area: int, fence: Callable) -> None:
        self.single_pass_area, self.fence = single_pass_area, fence
        self.total = forward_on_bins(self._total)
        self.spread = backward_on_bins(self._back)
        self.extreme = with_mask(forward_on_bins(self._extreme))
        self.extreme_and_winner = with_mask(forward_on_bins(self._extreme_and_winner))
        self.route = backward_on_bins(self._back)

    def _passes(self, problem: Windows) -> list[list[Any]]:
        """Groups of axes, first axis first."""
        axes: list[Any] = list(problem.axes)
        small = max(problem.area, math.prod(map(_depth, axes))) <= self.single_pass_area
        if small and all(axis.window <= UNROLL_LIMIT for axis in axes):
            return [axes]
        return [[axis] for axis in axes]

    def _total(self, problem: Windows, x: Array) -> Array:
        x = x.astype(dtypes.accumulator(x.dtype))
        for group in self._passes(problem):
            x = _reduce(x, np.zeros((), x.dtype), lax.add, group)
        return layout.finish_total(problem, x)

    def _extreme(self, problem: Windows, x: Array) -> Array:
        def step(group: list[WindowAxis], x: Array) -> Array:
            if all(axis.is_whole for axis in group):
                return layout.extreme_over(x, problem.largest, [axis.position for axis in group])
            if all(axis.window <= UNROLL_LIMIT for axis in group):
                combine = lax.max if problem.largest else lax.min
                return functools.reduce(combine, _taps(x, group, problem.identity))
            return _reduce(x, problem.identity, layout.better_of(problem.largest), group)

        for index, group in enumerate(self._passes(problem)):
            x = self.fence(functools.partial(step, group), x) if index else step(group, x)
        return x

    def _extreme_and_winner(self, problem: Windows, x: Array) -> tuple[Array, Array]:
        winner: Any = None
        for index, group in enumerate(reversed(self._passes(problem))):
            short = all(axis.window <= UNROLL_LIMIT for axis in group)
            step = functools.partial(_best_of_slices if short else _best_of_long, problem, group)
            x, winner = self.fence(step, x, winner) if index else step(x, winner)
        return x, layout.keep_padding_from_winning(problem, x, winner)

    def _back(self, problem: Windows, cotangent: Array, winner: Array | None = None) -> Array:
        gradient = layout.start_spread(problem, cotangent)
        passes = self._passes(problem)
        if problem.mode == "drawn":
            # Unlike a max's, these winners need not agree from one axis to the next.
            passes = [list(problem.axes)]
            if math.prod(map(_depth, passes[0])) > UNROLL_LIMIT:
                return reference.route(problem, cotangent, winner)
        for index, group in enumerate(passes):
            step = functools.partial(_gather_back, problem, group)
            gradient, winner = (
                self.fence(step, gradient, winner) if index else step(gradient, winner)
            )
        return gradient.astype(problem.dtype)

    @staticmethod
    def pick(problem: Windows, tangent: Array, winner: Array) -> Array:
        at = layout.output_positions(problem.axes)
        indices = layout.flat_indices(problem, winner, problem.axes, at)
        pooled = [axis.position for axis in problem.axes]
        last = range(-len(pooled), 0)
        tangent, indices = (jnp.moveaxis(array, pooled, last) for array in (tangent, indices))
        flat = [lax.collapse(array, array.ndim - len(pooled)) for array in (tangent, indices)]
        picked = jnp.take_along_axis(flat[0], flat[1], -1, mode="clip").reshape(indices.shape)
        return jnp.moveaxis(jnp.where(indices < 0, 0, picked), last, pooled)


def _shift(problem: Windows, axis: WindowAxis) -> int:
    return problem.shifts[problem.axes.index(axis)]


def _best_of_slices(
    problem: Windows, group: list[WindowAxis], x: Array, inner: Array | None
) -> tuple[Array, Array]:
    fields = [[j << _shift(problem, axis) for j in range(axis.window)] for axis in group]
    codes: list[Any] = [
        np.array(sum(tap), problem.winner_dtype) for tap in itertools.product(*fields)
    ]
    if inner is not None:
        codes = [tap | code for tap, code in zip(_taps(inner, group, 0), codes, strict=True)]
    best, *others = _taps(x, group, problem.identity)
    winner = jnp.broadcast_to(codes[0], best.shape)
    for values, code in zip(others, codes[1:], strict=True):
        wins = layout.beats(problem.largest, values, best)
        best, winner = jnp.where(wins, values, best), jnp.where(wins, code, winner)
    return best, winner


def _best_of_long(
    problem: Windows, group: list[WindowAxis], x: Array, inner: Array | None
) -> tuple[Array, Array]:
    (axis,) = group
    inner = jnp.zeros(x.shape, problem.winner_dtype) if inner is None else inner
    coordinate = lax.broadcasted_iota(jnp.int32, x.shape, x.ndim + axis.position)
    fills = (problem.identity, np.int32(np.iinfo(np.int32).max), np.zeros((), inner.dtype))
    combine = layout.earliest_best(problem.largest, keys=1)
    best, found, inner = _reduce((x, coordinate, inner), fills, combine, group)
    start = layout.like(axis.start(*layout.output_positions(group)), found)
    tap = ((found - start) // axis.dilation).clip(0, axis.window - 1)
    return best, (tap << _shift(problem, axis)).astype(inner.dtype) | inner


def _gather_back(
    problem: Windows, group: list[WindowAxis], cotangent: Array, winner: Array | None
) -> tuple[Array, Any]:
    """Undoes one pass. Each axis is viewed as `[block, phase]`, with a stride's phases per block.

    Element `[block, phase]` lies `back * stride + phase` into window `block - back`. All windows
    that chose an element agree on the remaining axes' taps, so those carry over to the next pass.
    """
    blocks = [axis.out + _depth(axis) - 1 for axis in group]
    ndim = cotangent.ndim
    phase_axes = [ndim + axis.position + 1 + index for index, axis in enumerate(group)]
    lowest = _shift(problem, group[-1])

    def shifted(array: Array, backs: Sequence[Any]) -> Array:
        for axis, size, back in zip(group, blocks, backs, strict=True):
            margin = size - axis.out
            array = layout.pad_axis(array, axis.position, margin, margin, 0)
            array = layout.shifted(array, axis.position, margin - back, size)
        return jnp.expand_dims(array, phase_axes)

    def term(backs: Sequence[Any]) -> tuple[Array, Array]:
        share = shifted(cotangent, backs)
        shape = list(share.shape)
        code: Any = 0
        is_tap: Any = True
        for axis, phase_axis, back in zip(group, phase_axes, backs, strict=True):
            shape[phase_axis] = axis.stride
            phase = layout.along(jnp.arange(axis.stride, dtype=jnp.int32), phase_axis - len(shape))
            offset = layout.like(back * axis.stride + phase, share)
            is_tap &= (offset % axis.dilation == 0) & (offset < axis.extent)
            code += offset // axis.dilation << _shift(problem, axis) - lowest
        if winner is None:
            return jnp.broadcast_to(jnp.where(is_tap, share, 0), shape), jnp.zeros((), jnp.uint8)
        chosen = shifted(winner, backs)
        hit = is_tap & (chosen >> lowest == jnp.asarray(code).astype(chosen.dtype))
        return jnp.where(hit, share, 0), jnp.where(hit, chosen & ((1 << lowest) - 1), 0)

    def add(so_far: tuple[Array, Array], backs: Sequence[Any]) -> tuple[Array, Array]:
        share, rest = term(backs)
        return so_far[0] + share, so_far[1] | rest

    reached = [
        sorted({offset // axis.stride for offset in range(0, axis.extent, axis.dilation)})
        for axis in group
    ]
    result = term([0] * len(group))
    if max(map(len, reached)) <= UNROLL_LIMIT:
        for backs in list(itertools.product(*reached))[1:]:
            result = add(result, backs)
    else:
        result, _ = lax.scan(
            lambda r, back: (add(r, [back]), None), result, np.array(reached[0][1:], np.int32)
        )

    def unblocked(array: Array) -> Array:
        for phase_axis in reversed(phase_axes):
            array = lax.collapse(array, phase_axis - 1, phase_axis + 1)
        for axis in group:
            surplus = array.shape[axis.position] - axis.low - axis.stop
            array = layout.pad_axis(array, axis.position, -axis.low, -surplus, 0)
            array = layout.pad_axis(array, axis.position, 0, axis.size - axis.stop, 0)
        return array

    is_last = winner is None or group[-1] is problem.axes[-1]
    return unblocked(result[0]), None if is_last else unblocked(result[1])
