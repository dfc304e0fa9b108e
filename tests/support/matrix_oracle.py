"""Pooling as one sparse matrix for each axis, which is quick enough for arrays of real sizes."""

import numpy as np
from scipy import sparse


def _listed(members, is_inside, size):
    """A matrix with a row for each group, and a 1 for each of its members."""
    starts = np.r_[0, is_inside.sum(1).cumsum()]
    return sparse.csr_array((np.ones(starts[-1]), members[is_inside], starts), (len(members), size))


def windows(size, window, stride, dilation, padding):
    low, high = padding
    starts = np.arange(-low, size + high - (window - 1) * dilation, stride)
    members = starts[:, None] + dilation * np.arange(window)
    return _listed(members, (members >= 0) & (members < size), size)


def bins(size, count):
    starts, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    members = starts[:, None] + np.arange((ends - starts).max())
    return _listed(members, members < ends[:, None], size)


def links(ids, count, rows, size, weights):
    """Group `ids[n]` reads row `rows[n]`. A row may be in one group twice."""
    order = np.argsort(ids, kind="stable")
    starts = np.r_[0, np.bincount(ids, minlength=count).cumsum()]
    return sparse.csr_array((np.float64(weights)[order], rows[order], starts), (count, size))


def _along(matrices, x, fold):
    for axis, matrix in matrices.items():
        x = np.moveaxis(x, axis, 0)
        x = np.moveaxis(fold(matrix, x.reshape(len(x), -1)).reshape(-1, *x.shape[1:]), 0, axis)
    return x


def _largest(matrix, x):
    found, is_filled = np.full((matrix.shape[0], x.shape[1]), -np.inf), np.diff(matrix.indptr) > 0
    found[is_filled] = np.maximum.reduceat(x[matrix.indices], matrix.indptr[:-1][is_filled])
    return found


def pool(mode, x, matrices, weights, cotangent):
    """Values, 0 for an empty group, and the gradient. That of a max needs distinct elements.

    `matrices` maps each pooled axis to its matrix. An element's weight is 0 if it is masked.
    """
    x, cotangent = np.float64(x), np.float64(cotangent)
    weights = np.broadcast_to(np.float64(weights), x.shape)
    if mode == "max":
        values = _along(matrices, np.where(weights > 0, x, -np.inf), _largest)
        is_filled, order = np.isfinite(values), np.argsort(x, None)
        winners = order[np.searchsorted(x.ravel()[order], values[is_filled])]
        gradient = np.bincount(winners, cotangent[is_filled], x.size).reshape(x.shape)
        return np.where(is_filled, values, 0), gradient

    def total(terms):
        return _along(matrices, weights * terms, lambda matrix, x: matrix @ x)

    def spread(results):
        return weights * _along(matrices, results, lambda matrix, x: matrix.T @ x)

    if mode == "sum":
        return total(x), spread(cotangent)
    mass = total(1)
    share = 1 / np.where(mass > 0, mass, np.inf)
    mean = total(x) * share
    if mode == "mean":
        return mean, spread(cotangent * share)
    slope = 2 * cotangent * share
    return total(x**2) * share - mean**2, x * spread(slope) - spread(slope * mean)
