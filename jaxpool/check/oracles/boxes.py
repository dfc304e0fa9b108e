"""Pooling over boxes in NumPy, one sample at a time, in float64."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

# The pixels that a sample reads along one axis, each with its weight.
Taps = list[tuple[int, float]]


def _taps(at: float, size: int) -> Taps:
    if not -1 <= at <= size:
        return [(0, 0.0), (0, 0.0)]
    at = min(max(at, 0), size - 1)
    low = int(at)
    return [(low, 1 - (at - low)), (min(low + 1, size - 1), at - low)]


def _points(
    ratio: int, aligned: bool, begin: float, end: float, size: int, bins: int, place: int
) -> list[Taps]:
    width = (end - begin if aligned else max(end - begin, 1)) / bins
    count = ratio if ratio > 0 else math.ceil(width)
    start = begin - 0.5 * aligned + place * width
    return [_taps(start + (i + 0.5) * width / count, size) for i in range(count)]


def _pixels(begin: float, end: float, size: int, bins: int, place: int) -> list[Taps]:
    begin, end = (int(math.copysign(math.floor(abs(edge) + 0.5), edge)) for edge in (begin, end))
    width = np.float32(max(end - begin + 1, 1)) / np.float32(bins)
    low, high = math.floor(np.float32(place) * width), math.ceil(np.float32(place + 1) * width)
    return [[(at, 1.0)] for at in range(max(begin + low, 0), min(begin + high, size))]


def _candidates(axes: list[list[Taps]], mode: str) -> list[Any]:
    """Returns the candidates for one bin, whose result is the largest of them. Each candidate is a
    weighted sum, given as a list of pixels and weights.
    """
    samples = [
        [
            (tuple(at for at, _ in corner), math.prod(weight for _, weight in corner))
            for corner in itertools.product(*sample)
        ]
        for sample in itertools.product(*axes)
    ]
    if mode == "mean":
        return [[(at, weight / len(samples)) for sample in samples for at, weight in sample]]
    return [[corner] for sample in samples for corner in sample] if mode == "max" else samples


def level_of(box: Any, scales: Any, canonical_size: float, canonical_level: int) -> int:
    rank = len(box) // 2
    side = max(math.prod(box[rank:] - box[:rank]), 1e-30) ** (1 / rank)
    wanted = math.floor(canonical_level + math.log2(side / canonical_size) + 1e-6)
    finest = round(-np.log2(scales[0]).mean())
    return min(max(wanted - finest, 0), len(scales) - 1)


def pool(
    levels: Sequence[Any],
    boxes: Any,
    images: Any,
    bins: tuple[int, ...],
    scales: Any,
    *,
    mode: str = "mean",
    sampling_ratio: int = 2,
    aligned: bool = True,
    position_sensitive: bool = False,
    canonical_size: float = 224,
    canonical_level: int = 4,
    shares: Any = None,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The result, and the levels' gradients for the cotangent `shares`. `mode` may be "pool"."""
    levels, rank = [np.asarray(level, np.float64) for level in levels], len(bins)
    groups = math.prod(bins) if position_sensitive else 1
    result = np.zeros((len(boxes), *bins, levels[0].shape[-1] // groups))
    shares = cotangent(result) if shares is None else shares
    gradients = [np.zeros_like(level) for level in levels]
    for number, (box, image) in enumerate(zip(np.asarray(boxes, np.float64), images, strict=True)):
        if image < 0:
            continue
        level = level_of(box, scales, canonical_size, canonical_level)
        x, gradient = levels[level][image], gradients[level][image]
        edges = box.reshape(2, rank)[:, ::-1] * scales[level]
        for group, place in enumerate(np.ndindex(bins)):
            geometry = zip(*edges, x.shape[:-1], bins, place, strict=True)
            axes = [
                _pixels(*axis) if mode == "pool" else _points(sampling_ratio, aligned, *axis)
                for axis in geometry
            ]
            if not all(axes):
                continue
            own = np.arange(group % groups, x.shape[-1], groups)
            candidates = [[term for term in c if term[1]] for c in _candidates(axes, mode)]
            values = np.array([sum((w * x[at][own] for at, w in c), 0.0 * own) for c in candidates])
            result[number][place], winners = values.max(0), values.argmax(0)
            for winner in set(winners):
                wins = winners == winner
                for at, weight in candidates[winner]:
                    gradient[at][own[wins]] += weight * shares[number][place][wins]
    return result, gradients


def cotangent(result: Any) -> np.ndarray:
    """Returns a cotangent for `result`, in multiples of 1/8, which every float type holds
    exactly.
    """
    return np.round(8 * np.sin(np.arange(result.size))).reshape(result.shape) / 8
