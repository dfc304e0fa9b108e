"""Any statistic of windows with boundaries, footprints and weights, one NumPy call to a window."""

import itertools
import math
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
    mode: str, x: Any, w: Any, counted: int, ddof: int, p: float, q: float
) -> tuple[Any, Any, Any]:
    """The value, its slope for each element, and the winner. `x` is `[elements, channels]`."""

    def first(value: Any) -> Any:
        return np.arange(len(x))[:, None] == np.argmax((x == value) | np.isnan(x), 0)

    nobody = np.zeros(x.shape[1], int)
    match mode:
        case "max" | "min":
            value = getattr(np, mode)(x, 0)
            return value, first(value), first(value).argmax(0)
        case "median" | "quantile":
            rank = q * (len(x) - 1)
            low, high = np.sort(x, 0)[[math.floor(rank), math.ceil(rank)]]
            slopes = (1 - rank % 1) * first(low) + rank % 1 * first(high)
            return np.quantile(x, q, 0), slopes, nobody
        case "sum" | "mean":
            divisor = 1 if mode == "sum" else w.sum() + counted
            return (w * x).sum(0) / divisor, w / divisor, nobody
        case "lp":
            value = np.linalg.norm(x, p, axis=0)
            return value, np.where(x == 0, 0, np.sign(x) * (np.abs(x) / value) ** (p - 1)), nobody
        case "logsumexp":
            value = np.logaddexp.reduce(x + np.log(w))
            return value, w * np.exp(x - value), nobody
        case "prod":
            return x.prod(0), [np.delete(x, n, 0).prod(0) for n in range(len(x))], nobody
    centred = (x - x[0]) - np.average(x - x[0], 0, w[:, 0])
    value, slope = (w * centred**2).sum(0) / (w.sum() - ddof), 2 * w * centred / (w.sum() - ddof)
    if mode == "var":
        return value, slope, nobody
    return value**0.5, np.where(value == 0, 0 * x, slope / (2 * value**0.5)), nobody


def pool(
    mode: str,
    x: Any,
    cotangent: Any,
    window_shape: Sequence[int],
    strides: Any,
    padding: Any,
    *,
    boundary: Any = None,
    dilation: Any = 1,
    ddof: int = 0,
    p: float = 2,
    ceil_mode: Any = False,
    footprint: Any = None,
    mask: Any = True,
    weights: Any = None,
    count_include_pad: bool = True,
    empty: Any = None,
    q: float = 0.5,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values, indices and gradient of `[batch, *spatial, channels]`, in float64."""
    rank, spatial = len(window_shape), x.shape[1:-1]
    columns = (
        windows.per_axis(v, rank) for v in (window_shape, strides, dilation, padding, boundary)
    )
    rows = zip(spatial, *columns, [ceil_mode] * rank, strict=True)
    lines = [_taps_along(*row) for row in rows]
    chosen = np.ones(window_shape, bool) if footprint is None else np.asarray(footprint, bool)
    w = np.broadcast_to(np.where(mask, 1.0 if weights is None else weights, 0), x.shape)
    # In a sum, an element of weight 0 is present, so a window of them gives 0 and not `empty`.
    present = np.broadcast_to(mask, x.shape) if mode == "sum" else w != 0
    default = {"max": -np.inf, "min": np.inf, "logsumexp": -np.inf, "prod": 1}.get(mode, 0)
    x, shape = np.asarray(x, np.float64), (len(x), *map(len, lines), x.shape[-1])
    values = np.full(shape, default if empty is None else empty, np.float64)
    indices, gradient = np.full(shape, -1), np.zeros(x.shape)
    cotangent = np.asarray(cotangent, np.float64)
    # Channels that have the same elements and weights are pooled in one call.
    are_alike = (w == w[..., :1]).all() and (present == present[..., :1]).all()
    together = max(shape[-1], 1) if are_alike else 1
    for at in np.ndindex(*shape[1:-1]):
        product = itertools.product(*(line[o] for line, o in zip(lines, at, strict=True)))
        taps = np.array(list(product))[chosen.ravel()]
        padded = (taps.min(1) == -1).sum() * (count_include_pad and weights is None)
        taps = taps[taps.min(1) >= 0]
        for n, c in itertools.product(range(len(x)), range(0, shape[-1], together)):
            own, channels = taps[present[n, *taps.T, c]].T, slice(c, c + together)
            own_weights = w[n, *own, c][:, None]
            if not own.size or (ddof and own_weights.sum() <= ddof):
                continue
            with np.errstate(all="ignore"):
                found = _statistic(mode, x[n][*own, channels], own_weights, padded, ddof, p, q)
                shares = np.multiply(found[1], cotangent[n, *at, channels])
            values[n, *at, channels] = found[0]
            indices[n, *at, channels] = np.ravel_multi_index(own[:, found[2]], spatial)
            np.add.at(gradient[n, ..., channels], tuple(own), shares)
    return values, indices, gradient
