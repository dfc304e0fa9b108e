"""The oracle of sequences, for groups that overlap and for a weight on every feature."""

import numpy as np

from jaxpool.check.oracles.sequences import pool, value_and_slopes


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
    return value_and_slopes(mode, x[:, None], weights[:, None])[0][0]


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
