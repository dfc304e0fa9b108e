"""Where windows and bins lie, which element wins, and where unpooling puts it."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

Windows = list[tuple[list[int], int]]


def per_axis(value: Any, rank: int) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list)) else [value] * rank


def windows_along(
    size: int, window: int, stride: int, dilation: int, padding: Any, ceil_mode: bool | str
) -> Windows:
    """For each window: its elements' positions, and how many of its taps are explicit padding."""
    extent = (window - 1) * dilation + 1
    if isinstance(padding, str) and padding != "VALID":
        count = math.ceil(size / stride)
        total = max((count - 1) * stride + extent - size, 0)
        low = total - total // 2 if padding == "SAME_LOWER" else total // 2
        high = total - low
    else:
        low, high = per_axis(0 if padding == "VALID" else padding, 2)
        count = (math.ceil if ceil_mode else math.floor)((size + low + high - extent) / stride) + 1
        if ceil_mode is True and count > 1 and (count - 1) * stride - low >= min(size, size + high):
            count -= 1
    found = []
    for o in range(count):
        taps = [
            t
            for t in range(o * stride - low, o * stride - low + extent, dilation)
            if t < size + high
        ]
        elements = [t for t in taps if 0 <= t < size]
        found.append((elements, len(taps) - len(elements)))
    return found


def adaptive_bins(size: int, count: int) -> Windows:
    edges = [Fraction(o * size, count) for o in range(count + 1)]
    return [(list(range(math.floor(a), math.ceil(b))), 0) for a, b in itertools.pairwise(edges)]


def identity(dtype: Any, mode: str) -> Any:
    if dtype == bool:
        return mode == "min"
    if np.dtype(dtype).kind in "iu":
        return np.iinfo(dtype).min if mode == "max" else np.iinfo(dtype).max
    return -np.inf if mode == "max" else np.inf


def first_best(mode: str, candidates: Any, seen: Any) -> tuple[np.ndarray, np.ndarray]:
    """The first NaN, or else the first extreme, along the first axis; -1 where none is seen."""
    best, winner = np.zeros_like(candidates[0]), np.full(candidates.shape[1:], -1)
    for j, (value, there) in enumerate(zip(candidates, seen, strict=True)):
        better = (value > best if mode == "max" else value < best) | (
            np.isnan(value) & ~np.isnan(best)
        )
        takes = there & (better | (winner < 0))
        best, winner = np.where(takes, value, best), np.where(takes, j, winner)
    return best, winner


def unpool(
    values: Any, indices: Any, shape: Sequence[int], axes: Sequence[int], cotangent: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The unpooled array, and the gradient of the values. Of two in one place, the later stays."""
    axes = sorted(axis % len(shape) for axis in axes)
    last = range(-len(axes), 0)
    values, indices, cotangent = (np.moveaxis(a, axes, last) for a in (values, indices, cotangent))
    placed, gradient = np.zeros(cotangent.shape), np.zeros(values.shape)
    for outer in np.ndindex(*values.shape[: -len(axes)]):
        owners = {slot: row for row, slot in enumerate(indices[outer].ravel()) if slot >= 0}
        for slot, row in owners.items():
            placed[outer].flat[slot] = values[outer].flat[row]
            gradient[outer].flat[row] = cotangent[outer].flat[slot]
    return np.moveaxis(placed, last, axes), np.moveaxis(gradient, last, axes)
