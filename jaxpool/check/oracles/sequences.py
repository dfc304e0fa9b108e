"""Sequence pooling from its definition, one group at a time, in float64."""

from typing import Any

import numpy as np

from jaxpool.check.oracles.windows import first_best


def value_and_slopes(mode: str, x: Any, w: Any) -> tuple[Any, Any]:
    n = w.sum()
    if mode in ("sum", "mean", "sqrt"):
        divisor = {"sum": 1, "mean": n, "sqrt": np.sqrt(n)}[mode]
        return (w * x).sum(0) / divisor, w / divisor * np.ones_like(x)
    if mode == "count":
        return len(x), np.zeros_like(x)
    if mode == "prod":
        return x.prod(0), np.array([np.delete(x, row, 0).prod(0) for row in range(len(x))])
    if mode == "logsumexp":
        terms = w * np.exp(x - x.max(0))
        return np.log(terms.sum(0)) + x.max(0), terms / terms.sum(0)
    centred = x - (w * x).sum(0) / n
    if mode == "var":
        return (w * centred**2).sum(0) / n, 2 * w * centred / n
    std = np.sqrt((w * centred**2).sum(0) / n)
    return std, np.where(std > 1e-12, w * centred / (n * std), 0)


def pool(
    mode: str,
    x: Any,
    ids: Any,
    count: int,
    weights: Any = None,
    empty: float = 0,
    cotangent: Any = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values, indices and gradient for `x` `[rows, features]`."""
    x = np.asarray(x, np.float64)
    shape = (count, x.shape[1])
    cotangent = np.ones(shape) if cotangent is None else np.asarray(cotangent, np.float64)
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, np.float64)
    values, indices, gradient = np.full(shape, float(empty)), np.full(shape, -1), np.zeros(x.shape)
    for group in range(count):
        rows = np.flatnonzero(np.asarray(ids) == group)
        if not len(rows):
            continue
        with np.errstate(all="ignore"):
            if mode in ("max", "min", "first", "last"):
                if mode in ("max", "min"):
                    _, place = first_best(mode, x[rows], np.ones(x[rows].shape, bool))
                else:
                    place = np.full(shape[1], 0 if mode == "first" else -1)
                indices[group] = rows[place]
                values[group] = x[rows[place], range(shape[1])]
                slopes = rows[:, None] == rows[place]
            else:
                values[group], slopes = value_and_slopes(mode, x[rows], weights[rows, None])
        gradient[rows] = slopes * cotangent[group]
    return values, indices, gradient
