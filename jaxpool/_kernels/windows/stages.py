"""Merges windows in stages of a few slices each, so that a long side costs its logarithm."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core.geometry import Axis, resized
from jaxpool._core.groups import Reduction
from jaxpool._kernels import merges
from jaxpool._kernels.common import fences
from jaxpool._kernels.merges import Merge, State
from jaxpool._kernels.windows import boundaries, listed, taps
from jaxpool._kernels.windows.problem import Windows

_RADIX = 4
_LONGEST_STAGE = 9


def _slices(merge: Merge, state: State, axis: Axis, offsets: range) -> list[State]:
    pairs = list(zip(state, merge.nothing, strict=True))
    return [tuple(taps.one(a, axis, at, fill) for a, fill in pairs) for at in offsets]


def _stage(function: Callable[..., State], *states: object, follows: bool) -> State:
    """The backward pass saves the stage's operands, and not their slices."""
    run = jax.checkpoint(lambda operands: function(*operands))
    return fences.on_any_platform(run, states) if follows else run(states)


def _last_stage(merge: Merge, axis: Axis, state: State, rests: Sequence[State] = ()) -> State:
    return merge.combine(
        [*_slices(merge, state, axis, range(0, axis.extent, axis.dilation)), *rests]
    )


def _along(merge: Merge, later: Merge, axis: Axis, state: State, follows: bool) -> State:
    """Each stage joins `_RADIX` taps into one. Those left over are set aside, already pooled."""
    rests: list[State] = []
    if axis.window > _LONGEST_STAGE:
        pairs = zip(state, merge.nothing, strict=True)
        state = tuple(taps.padded(array, axis, fill) for array, fill in pairs)
        axis = dataclasses.replace(axis, size=axis.reach + axis.low, low=0, high=0)
    while axis.window > _LONGEST_STAGE:
        whole, spacing = axis.window // _RADIX, axis.dilation
        rest = _slices(merge, state, axis, range(whole * _RADIX * spacing, axis.extent, spacing))
        rests = [merge.combine(rest + rests)] if rest else rests
        # Where no window starts inside a group of taps, the groups need not overlap.
        step = _RADIX if spacing == 1 and (axis.stride % _RADIX == 0 or axis.out == 1) else 1
        size = (axis.size - (_RADIX - 1) * spacing - 1) // step + 1
        groups = Axis(axis.position, axis.size, size, _RADIX, step, spacing)
        state = _stage(functools.partial(_last_stage, merge, groups), state, follows=follows)
        merge, follows = later, True
        stride = max(axis.stride // step, 1)
        axis = Axis(axis.position, size, axis.out, whole, stride, spacing * _RADIX // step)
    return _stage(functools.partial(_last_stage, merge, axis), state, rests, follows=follows)


def merged(problem: Windows, merge: Merge, state: State, at_once: int = _LONGEST_STAGE) -> State:
    """From elements to each window's state. Windows of up to `at_once` taps take one pass."""
    sizes = {axis.position: axis.size for axis in problem.axes}
    spanning = (jnp.broadcast_to(array, resized(array.shape, sizes)) for array in state)
    state = tuple(boundaries.extend(array, problem.axes) for array in spanning)
    problem = problem.extended
    first = merge.first or merge
    if problem.footprint or problem.area <= at_once:
        return _stage(functools.partial(_tap_by_tap, problem, first, merge), state, follows=False)
    last, *others = (axis for axis in reversed(problem.axes) if not axis.is_identity)
    state = _along(first, merge, last, state, False)
    for axis in others:
        state = _along(merge, merge, axis, state, True)
    return state


def _tap_by_tap(problem: Windows, first: Merge, merge: Merge, elements: State) -> State:
    def of_taps(read: Sequence[listed.Tap]) -> State:
        return first.combine([tuple(tap.values) for tap in read])

    return listed.in_batches(problem, elements, first.nothing, of_taps, merge.combine)


def variance(
    problem: Windows, x: Array, weights: Array | None = None, *, at_once: int = _LONGEST_STAGE
) -> Array:
    """Or its root, as the problem's mode says. Absent elements are finite and have weight 0."""
    weights = jnp.ones((1,) * x.ndim, x.dtype) if weights is None else weights
    state = merged(problem, merges.MOMENTS, (x, weights), at_once)
    return merges.variance_of(state, root=problem.mode is Reduction.STD)


@dataclasses.dataclass(frozen=True)
class Variances:
    """The kernels of a variance and its root."""

    at_once: int = _LONGEST_STAGE

    description = "merged means and variances of shifted slices"

    def kernel(self, step: object) -> Callable[..., Array]:
        return functools.partial(variance, at_once=self.at_once)
