"""Any statistic of windows with boundaries, footprints and weights, one NumPy call to a window."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpool.check.oracles import windows


def _taps_along(
    size: int, window: int, stride: int, dilation: int, pair: Any, boundary: Any, ceil_mode: Any
) -> list[np.ndarray]:
    """For each window: what each tap reads. -1 is padding, and -2 lies beyond that."""
    low, high = pair
    widths = max(low, 0), max(high, 0)
    fill: Any = {"mode": boundary} if boundary else {"constant_values": -1}
    line = np.pad(np.arange(size), widths, **fill)[-min(low, 0) :][: low + size + high]
    count = len(windows.windows_along(size, window, stride, dilation, pair, ceil_mode))
    line = np.append(line, [-2] * (window * dilation + stride))
    return [line[o * stride :: dilation][:window] for o in range(count)]


def _statistic(
    mode: str, x: Any, w: Any, counted: int, ddof: int, p: float
) -> tuple[Any, Any, Any]:
    """The value, its slope for each element, and the winner."""
    first = lambda value: np.eye(len(x))[np.argmax((x == value) | np.isnan(x))]  # noqa: E731
    match mode:
        case "max" | "min":
            value = getattr(np, mode)(x)
            return value, first(value), first(value).argmax()
        case "median":
            low, high = np.sort(x)[[(len(x) - 1) // 2, len(x) // 2]]
            return np.median(x), (first(low) + first(high)) / 2, 0
        case "sum" | "mean":
            divisor = 1 if mode == "sum" else w.sum() + counted
            return (w * x).sum() / divisor, w / divisor, 0
        case "lp":
            value = np.linalg.norm(x, p)
            return value, np.where(x == 0, 0, np.sign(x) * (np.abs(x) / value) ** (p - 1)), 0
        case "logsumexp":
            value = np.logaddexp.reduce(x + np.log(w))
            return value, w * np.exp(x - value), 0
        case "prod":
            return x.prod(), [np.delete(x, n).prod() for n in range(len(x))], 0
    centred = (x - x[0]) - np.average(x - x[0], weights=w)
    value, slope = (w * centred**2).sum() / (w.sum() - ddof), 2 * w * centred / (w.sum() - ddof)
    if mode == "var":
        return value, slope, 0
    return value**0.5, slope / (2 * value**0.5) if value else 0 * x, 0


def pool(
    mode: str, x: Any, cotangent: Any, window_shape: Sequence[int], strides: Any, padding: Any, *,
    boundary: Any = None, dilation: Any = 1, ddof: int = 0, p: float = 2, ceil_mode: Any = False,
    footprint: Any = None, mask: Any = True, weights: Any = None, count_include_pad: bool = True,
    empty: Any = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """Values, indices and gradient of `[batch, *spatial, channels]`, in float64."""
    rank, spatial = len(window_shape), x.shape[1:-1]
    columns = (
        windows.per_axis(v, rank) for v in (window_shape, strides, dilation, padding, boundary)
    )
    rows = zip(spatial, *columns, [ceil_mode] * rank, strict=True)
    lines = [_taps_along(*row) for row in rows]
    chosen = np.ones(window_shape, bool) if footprint is None else np.asarray(footprint, bool)
    w = np.broadcast_to(np.where(mask, 1.0 if weights is None else weights, 0), x.shape)
    # Weights of 0 still have a sum.
    present = np.broadcast_to(mask, x.shape) if mode == "sum" else w != 0
    default = {"max": -np.inf, "min": np.inf, "logsumexp": -np.inf, "prod": 1}.get(mode, 0)
    x, shape = np.asarray(x, np.float64), (len(x), *map(len, lines), x.shape[-1])
    values = np.full(shape, default if empty is None else empty, np.float64)
    indices, gradient = np.full(shape, -1), np.zeros(x.shape)
    for at in np.ndindex(*shape[1:-1]):
        product = itertools.product(*(line[o] for line, o in zip(lines, at, strict=True)))
        taps = np.array(list(product))[chosen.ravel()]
        padded = (taps.min(1) == -1).sum() * (count_include_pad and weights is None)
        taps = taps[taps.min(1) >= 0]
        for n, c in np.ndindex(shape[0], shape[-1]):
            own = taps[present[n, *taps.T, c]].T
            if not own.size or (ddof and w[n, *own, c].sum() <= ddof):
                continue
            with np.errstate(all="ignore"):
                found = _statistic(mode, x[n, *own, c], w[n, *own, c], padded, ddof, p)
            values[n, *at, c], slope, winner = found
            indices[n, *at, c] = np.ravel_multi_index(own[:, winner], spatial)
            np.add.at(gradient, (n, *own, c), np.multiply(slope, float(cotangent[n, *at, c])))
    return values, indices, gradient
