"""Masks and irregular bins, added once on top of kernels that know neither."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import dtypes
from jaxpool._core.geometry import BinAxis, WindowAxis, resized
from jaxpool._kernels import window_layout as layout
from jaxpool._kernels.problems import Windows

Kernel = Callable[..., Any]


def spanning(mask: Array, problem: Windows) -> Array:
    """The mask as bytes, expanded along the pooled axes only."""
    sizes = {axis.position: axis.size for axis in problem.axes}
    return jnp.broadcast_to(mask, resized(mask.shape, sizes)).astype(jnp.uint8)


def with_mask(kernel: Kernel) -> Kernel:
    """Lets an `extreme` or `extreme_and_winner` kernel take a mask."""

    def masked(problem: Windows, x: Array, mask: Array | None = None) -> Any:
        if mask is None:
            return kernel(problem, x)
        result = kernel(problem, jnp.where(mask, x, problem.identity))
        if not isinstance(result, tuple):
            return result
        # A masked element can only have won a tie at the identity; the first present one should.
        values, winner = result
        presence = dataclasses.replace(problem, mode="max", dtype=np.dtype(np.uint8))
        present, first = kernel(presence, spanning(mask, problem))
        first = jnp.where(present > 0, first, problem.no_winner)
        return values, jnp.where(values == problem.identity, first, winner)

    return masked


def _laid_end_to_end(problem: Windows) -> tuple[Windows, list[BinAxis]]:
    """The problem with each irregular bin copied into a window as long as the longest."""
    bins = [axis for axis in problem.axes if isinstance(axis, BinAxis)]
    axes = tuple(
        WindowAxis(a.position, a.out * a.window, a.out, a.window, a.window) if a in bins else a
        for a in problem.axes
    )
    mode = problem.mode if problem.selects else "sum"
    return dataclasses.replace(problem, axes=axes, mode=mode), bins


def _take_or_zero(x: Array, indices: np.ndarray, keep: np.ndarray, position: int) -> Array:
    taken = jnp.take(x, indices.astype(np.int32), position, mode="clip")
    return jnp.where(layout.like(layout.along(keep, position), taken), taken, 0)


def forward_on_bins(kernel: Kernel) -> Kernel:
    def adapted(problem: Windows, x: Array) -> Any:
        regular, bins = _laid_end_to_end(problem)
        if not bins:
            return kernel(problem, x)
        for axis in bins:
            taps, ends = axis.starts[:, None] + np.arange(axis.window), axis.ends[:, None]
            # A short bin repeats its last element, which wins no tie; a sum gets zeros.
            keep = (taps < ends) | problem.selects
            x = _take_or_zero(x, np.minimum(taps, ends - 1).ravel(), keep.ravel(), axis.position)
        if problem.selects:
            return kernel(regular, x)
        wide = dataclasses.replace(regular, dtype=dtypes.accumulator(x.dtype))
        return layout.finish_total(problem, kernel(wide, x.astype(wide.dtype)))

    return adapted


def _fold_copies(copies: Array, axis: BinAxis) -> Array:
    """Adds, for each element, its copies in the bins that cover it."""
    elements = np.arange(axis.size)[:, None]
    first = np.searchsorted(axis.ends, elements, side="right")
    stop = np.searchsorted(axis.starts, elements, side="right")
    covering = first + np.arange((stop - first).max())
    keep, covering = covering < stop, np.minimum(covering, stop - 1)
    slots = covering * axis.window + elements - axis.starts[covering]
    if slots.shape[1] <= 4:
        terms = [
            _take_or_zero(copies, s, k, axis.position) for s, k in zip(slots.T, keep.T, strict=True)
        ]
        return jax.tree.reduce(jnp.add, terms)
    taken = _take_or_zero(copies, slots.ravel(), keep.ravel(), axis.position)
    at = taken.ndim + axis.position
    return taken.reshape(*taken.shape[:at], *slots.shape, *taken.shape[at + 1 :]).sum(at + 1)


def backward_on_bins(kernel: Kernel) -> Kernel:
    def adapted(problem: Windows, cotangent: Array, *winner: Array) -> Array:
        regular, bins = _laid_end_to_end(problem)
        if not bins:
            return kernel(problem, cotangent, *winner)
        wide = dataclasses.replace(regular, dtype=dtypes.accumulator(problem.dtype))
        gradient = kernel(wide, layout.start_spread(problem, cotangent), *winner)
        for axis in bins:
            gradient = _fold_copies(gradient, axis)
        return gradient.astype(problem.dtype)

    return adapted
