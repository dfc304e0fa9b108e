"""Folds windows in stages of a few slices each, at a cost that grows as the log of a side.

One slice for each tap would make a window of 1,000 cost 1,000 passes. Instead a stage joins four
neighbouring taps at every position, the next joins four of those, and so on. Overlapping windows
share these partial results. Nothing is subtracted, as it would be with running sums, so a NaN or a
huge value spoils only the windows that hold it.

It is plain JAX, and has all derivatives. A state is the partial result for some of a window's taps,
and may be any pytree of arrays.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxpool._core import merging
from jaxpool._core.geometry import Axis, resized
from jaxpool._core.merging import ListedParts, Merge, Partial
from jaxpool._kernels.common import fences
from jaxpool._kernels.windows.adapters import boundaries
from jaxpool._kernels.windows.parts import listed, taps
from jaxpool._kernels.windows.problem import Windows

State: TypeAlias = Any

# How many taps each stage of a long window joins.
_RADIX = 4
# Up to this many taps are joined in a single stage.
_LONGEST_STAGE = 9


class Fold(NamedTuple):
    """How to fold a window. `combine(states, are_elements)` joins the states of some taps into one,
    and `are_elements` says whether this is the first stage.
    """

    combine: Callable[[Sequence[State], bool], State]
    nothing: State = None  # the state that stands for padding, if that is not all zeros


def _fills(fold: Fold, state: State) -> State:
    return jax.tree.map(lambda _: 0, state) if fold.nothing is None else fold.nothing


@jax.custom_jvp
def _with_stored_cotangents(slices: list[Array]) -> list[Array]:
    """Gives `slices` back, and has the backward pass store their cotangents before adding them.

    On a CPU, XLA does not vectorise the loop that adds them, so no other work should fuse into it.
    """
    return slices


@_with_stored_cotangents.defjvp
def _fence_tangents(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    return primals[0], fences.on_a_cpu(lambda same: same, tangents[0])


def _slices(state: State, axes: Sequence[Axis]) -> list[State]:
    arrays, tree = jax.tree.flatten(state)
    columns = [_with_stored_cotangents(taps.each(array, axes, 0)) for array in arrays]
    return [jax.tree.unflatten(tree, row) for row in zip(*columns, strict=True)]


def _padded(fold: Fold, state: State, axis: Axis) -> State:
    return jax.tree.map(lambda a, fill: taps.padded(a, axis, fill), state, _fills(fold, state))


def _stage(
    fold: Fold,
    axes: Sequence[Axis],
    state: State,
    is_first: bool,
    rests: Sequence[State] = (),
    is_fenced: bool = True,
) -> State:
    """Runs one stage, which joins the taps of `axes` and any `rests` that earlier stages set aside.

    The backward pass saves only the stage's operands and frames, and takes the slices again.
    """

    def joined(operands: tuple[State, Sequence[State]]) -> State:
        inside = [taps.inside_padding(axis) for axis in axes]
        return fold.combine([*_slices(operands[0], inside), *operands[1]], is_first)

    state = functools.reduce(functools.partial(_padded, fold), axes, state)
    keep = jax.checkpoint_policies.save_only_these_names(merging.FRAME)
    fence = fences.on_a_cpu if is_first else fences.on_any_platform
    stage = jax.jit(jax.checkpoint(joined, policy=keep))
    return fence(stage, (state, rests)) if is_fenced else stage((state, rests))


def along(fold: Fold, axis: Axis, state: State, is_first: bool = True) -> State:
    """Folds the windows along one axis. Each stage joins `_RADIX` taps into one, and so shortens
    the window. Taps that are left over are joined apart, and added in the last stage.
    """
    rests: list[State] = []
    if axis.window > _LONGEST_STAGE:
        state, axis = _padded(fold, state, axis), taps.inside_padding(axis)
    while axis.window > _LONGEST_STAGE:
        whole, spacing = axis.window // _RADIX, axis.dilation
        if left_over := axis.window % _RADIX:
            rest = dataclasses.replace(axis, window=left_over, low=-whole * _RADIX * spacing)
            rests = [_stage(fold, [rest], state, is_first, rests)]
        # If every window starts at a multiple of `_RADIX`, the stage can take that stride, and
        # compute fewer positions.
        step = _RADIX if spacing == 1 and (axis.stride % _RADIX == 0 or axis.out == 1) else 1
        size = (axis.size - (_RADIX - 1) * spacing - 1) // step + 1
        groups = Axis(axis.position, axis.size, size, _RADIX, step, spacing)
        state, is_first = _stage(fold, [groups], state, is_first), False
        stride = max(axis.stride // step, 1)
        axis = Axis(axis.position, size, axis.out, whole, stride, spacing * _RADIX // step)
    return _stage(fold, [axis], state, is_first, rests)


def _tap_by_tap(problem: Windows, fold: Fold, elements: State) -> State:
    arrays, tree = jax.tree.flatten(elements)

    def of_taps(read: Sequence[listed.Tap]) -> State:
        return fold.combine([jax.tree.unflatten(tree, tap.values) for tap in read], True)

    fills = jax.tree.leaves(_fills(fold, elements))
    return listed.in_batches(problem, arrays, fills, of_taps, lambda s: fold.combine(s, False))


def folded(problem: Windows, fold: Fold, elements: State) -> State:
    """Folds the states of the elements into one state for each window."""
    sizes = {axis.position: axis.size for axis in problem.axes}

    def extended(array: Array) -> Array:
        return boundaries.extend(jnp.broadcast_to(array, resized(array.shape, sizes)), problem.axes)

    state, problem = jax.tree.map(extended, elements), problem.extended
    if problem.footprint:
        return jax.checkpoint(functools.partial(_tap_by_tap, problem, fold))(state)
    if problem.area <= _LONGEST_STAGE:
        # A window of up to `_RADIX` taps gets no fence. XLA then repeats the work that made its
        # input for each tap, but for so few taps that costs less than storing the input.
        return _stage(fold, problem.axes, state, True, is_fenced=problem.area > _RADIX)
    for number, axis in enumerate(a for a in reversed(problem.axes) if not a.is_identity):
        state = along(fold, axis, state, number == 0)
    return state


def merged(problem: Windows, merge: Merge, elements: Partial) -> Partial:
    def combine(parts: Sequence[Partial], are_elements: bool) -> Partial:
        return merging.joined(merge, ListedParts(parts), are_elements)

    return folded(problem, Fold(combine), elements)
