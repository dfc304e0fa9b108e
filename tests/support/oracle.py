"""Window pooling from its definition, in NumPy loops. Shares nothing with the kernels."""

import itertools
import math

import numpy as np

from jaxpool.check.oracles.windows import first_best, identity, per_axis, windows_along


def pool(
    mode,
    x,
    window_shape,
    strides=None,
    padding="VALID",
    *,
    dilation=1,
    ceil_mode=False,
    axes=None,
    **rest,
):
    rank = len(window_shape)
    axes = range(x.ndim - 1 - rank, x.ndim - 1) if axes is None else [a % x.ndim for a in axes]
    columns = [per_axis(value, rank) for value in (window_shape, strides or 1, dilation, padding)]
    groups = [
        windows_along(x.shape[a], *row, ceil_mode) for a, *row in zip(axes, *columns, strict=True)
    ]
    return pool_groups(mode, x, list(axes), groups, **rest)


def pool_groups(
    mode,
    x,
    axes,
    groups,
    *,
    mask=None,
    empty=None,
    count_include_pad=None,
    divisor=None,
    p=2,
    cotangent=None,
):
    """Values, indices, and the gradient for `cotangent`, in float64 or exact integers."""
    rank, dtype = len(axes), np.asarray(x).dtype
    include = per_axis(mask is None if count_include_pad is None else count_include_pad, rank)
    axes, groups, include = zip(*sorted(zip(axes, groups, include, strict=True)), strict=True)
    front = range(rank)
    present = np.moveaxis(
        np.broadcast_to(True if mask is None else mask, x.shape).astype(bool), axes, front
    )
    exact = dtype.kind in "iub" and mode in ("max", "min", "sum")
    x = np.moveaxis(np.asarray(x).astype(np.int64 if exact else np.float64), axes, front)
    shape = (*map(len, groups), *x.shape[rank:])
    cotangent = (
        np.ones(shape)
        if cotangent is None
        else np.moveaxis(np.asarray(cotangent, np.float64), axes, front)
    )
    if empty is None:
        empty = identity(dtype, mode) if mode in ("max", "min") else 0
    values, indices, gradient = (
        np.full(shape, empty, x.dtype),
        np.full(shape, -1),
        np.zeros(x.shape),
    )

    for o in np.ndindex(*shape[:rank]):
        window = [group[i] for group, i in zip(groups, o, strict=True)]
        taps = list(itertools.product(*(elements for elements, _ in window)))
        if not taps:
            continue
        here, seen = np.array([x[t] for t in taps]), np.array([present[t] for t in taps])
        with np.errstate(all="ignore"):
            if mode in ("max", "min"):
                result, winner = first_best(mode, here, seen)
                slope = np.array([winner == j for j in range(len(taps))])
                flat = np.array([np.ravel_multi_index(t, x.shape[:rank]) for t in taps])
                indices[o] = np.where(winner < 0, -1, flat[winner])
            elif mode == "lp":
                size = np.where(seen, np.abs(here), 0)
                result = (size**p).sum(0) ** (1 / p)
                slope = np.where(size > 0, np.sign(here) * (size / result) ** (p - 1), 0)
            else:
                counted = math.prod(
                    len(e) + pad * flag for (e, pad), flag in zip(window, include, strict=True)
                )
                n = 1 if mode == "sum" else divisor or np.maximum(counted - (~seen).sum(0), 1)
                total = np.where(seen, here, 0).sum(0)
                result, slope = total if mode == "sum" else total / n, seen / n
            values[o] = np.where(seen.any(0), result, empty)
            for tap, share in zip(taps, slope, strict=True):
                gradient[tap] += np.where(share != 0, share * cotangent[o], 0)
    return tuple(np.moveaxis(array, front, axes) for array in (values, indices, gradient))
