"""Sequence pooling from its definition, one group at a time, in float64."""

import numpy as np

from support.oracle import first_best


def _value_and_slopes(mode, x, w):
    n = w.sum()
    if mode in ("sum", "mean", "sqrt"):
        divisor = {"sum": 1, "mean": n, "sqrt": np.sqrt(n)}[mode]
        return (w * x).sum(0) / divisor, w / divisor * np.ones_like(x)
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


def pool(mode, x, ids, count, weights=None, empty=0, cotangent=None):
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
                values[group], slopes = _value_and_slopes(mode, x[rows], weights[rows, None])
        gradient[rows] = slopes * cotangent[group]
    return values, indices, gradient


def _statistic(mode, x, weights, ddof, eps):
    """Of one feature's elements, or None where the result is `empty`."""
    mass = weights.sum()
    if mode == "sum":
        return weights @ x
    if mass == 0 or (mode in ("var", "std") and mass <= ddof):
        return None
    if mode in ("var", "std"):
        variance = weights @ (x - weights @ x / mass) ** 2 / (mass - ddof) + eps
        return variance if mode == "var" else np.sqrt(variance)
    return _value_and_slopes(mode, x[:, None], weights[:, None])[0][0]


def pool_members(mode, x, members, mask=True, weights=1.0, scores=None, ddof=0, eps=0, empty=0):
    """Values and indices for groups that list their elements of `x`, and may overlap.

    `mask`, `weights` and `scores` broadcast against `x`.
    """
    x = np.asarray(x, np.float64)
    shape = (len(members), *x.shape[1:])
    values, indices = np.full(shape, float(empty)), np.full(shape, -1)
    mask, weights = (np.broadcast_to(array, x.shape) for array in (mask, weights))
    for at in np.ndindex(shape):
        listed = np.asarray(members[at[0]], int)
        own = listed[mask[(listed, *at[1:])]]
        if not len(own):
            continue
        column = (own, *at[1:])
        if mode in ("max", "min", "first", "last"):
            found, place, _ = pool(mode, x[column][:, None], np.zeros(len(own)), 1)
            values[at], indices[at] = found[0, 0], own[place[0, 0]]
            continue
        shares = weights[column].astype(np.float64)
        if scores is not None:
            terms = np.broadcast_to(scores, x.shape)[column].astype(np.float64)
            terms = np.exp(terms - terms.max())
            shares = shares * terms / terms.sum()
        if (found := _statistic(mode, x[column], shares, ddof, eps)) is not None:
            values[at] = found
    return values, indices
