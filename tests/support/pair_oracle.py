"""Every statistic of any grouping in float64, fast enough for real sizes.

A grouping is a list of pairs: a group, and an element that lies in it. Groups may overlap. Arrays
are `[elements, features]`, and nothing here knows about windows, offsets or ids.
"""

from typing import NamedTuple

import numpy as np


class Pairs(NamedTuple):
    """In the order of the groups, and within a group in the order that settles ties."""

    group: np.ndarray
    element: np.ndarray
    groups: int


class Expected(NamedTuple):
    """Each size is that of the terms which were added, and so bounds the error of rounding."""

    values: np.ndarray
    size: np.ndarray
    is_empty: np.ndarray
    winner: np.ndarray | None  # the winning pair, or -1
    slopes: np.ndarray  # of each pair's group by its element
    slope_size: np.ndarray
    weight_slopes: np.ndarray | None = None
    weight_slope_size: np.ndarray | None = None


def reduced(ufunc, terms, ids, count, initial):
    """Joins the rows of `terms` that share an id."""
    result = np.full((count, *terms.shape[1:]), initial, np.result_type(terms, initial))
    if len(ids):
        order = np.argsort(ids, kind="stable")
        found, starts = np.unique(ids[order], return_index=True)
        with np.errstate(invalid="ignore"):
            result[found] = ufunc.reduceat(terms[order].astype(result.dtype), starts, 0)
    return result


class _Groups:
    def __init__(self, pairs, x, present):
        self.pairs, self.present = pairs, present[pairs.element]
        self.x = np.where(self.present, x[pairs.element], 0)
        self.number = np.arange(len(pairs.group))[:, None]
        self.count = self.sum(self.present)

    def join(self, ufunc, terms, initial):
        terms = np.where(self.present, terms, initial)
        return reduced(ufunc, terms, self.pairs.group, self.pairs.groups, initial)

    def sum(self, terms):
        return self.join(np.add, terms, 0.0)

    def max(self, terms):
        return self.join(np.maximum, terms, -np.inf)

    def each(self, pooled):
        return pooled[self.pairs.group]

    def first(self, is_candidate):
        found = self.join(np.minimum, np.where(is_candidate, self.number, np.inf), np.inf)
        return np.where(np.isinf(found), -1, found).astype(int)

    def at(self, pair):
        padded = np.concatenate([self.x, np.zeros((1, self.x.shape[1]))])
        return np.take_along_axis(padded, pair, 0)

    def only(self, pair):
        return (self.each(pair) == self.number).astype(float)


def _chosen(mode, g):
    if mode == "first":
        winner = g.first(True)
    elif mode == "last":
        winner = np.maximum(g.max(g.number), -1).astype(int)
    else:
        signed = g.x if mode == "max" else -g.x
        winner = g.first(np.isnan(signed) | (signed == g.each(g.max(signed))))
    return Expected(g.at(winner), 0, g.count == 0, winner, g.only(winner), g.only(winner))


def _quantile(g, q):
    groups = np.broadcast_to(g.pairs.group[:, None], g.x.shape)
    order = np.lexsort((g.x, ~g.present, groups), axis=0)
    ordered = np.concatenate([np.take_along_axis(g.x, order, 0), np.zeros((1, g.x.shape[1]))])
    starts = np.searchsorted(g.pairs.group, np.arange(g.pairs.groups))[:, None]
    rank = q * np.maximum(g.count - 1, 0)
    values, size, slopes = 0, 0, 0
    for whole, share in ((np.floor(rank), 1 - rank % 1), (np.ceil(rank), rank % 1)):
        value = np.take_along_axis(ordered, starts + whole.astype(int), 0)
        values, size = values + np.where(share, share * value, 0), size + abs(value)
        slopes = slopes + g.each(share) * g.only(g.first(g.x == g.each(value)))
    values = np.where(g.sum(np.isnan(g.x)) > 0, np.nan, values)
    return Expected(values, size, g.count == 0, None, slopes, np.ceil(slopes))


def _product(g):
    is_zero = g.x == 0
    zeros, rest = g.sum(is_zero), g.join(np.multiply, np.where(is_zero, 1, g.x), 1.0)
    values = rest * (zeros == 0)
    slopes = np.where(g.each(zeros) == is_zero, g.each(rest) / np.where(is_zero, 1, g.x), 0)
    # Each multiplication rounds, and nothing makes up for that.
    growth = 1 + np.sqrt(g.count) / 50
    size = abs(slopes) * g.each(growth)
    return Expected(values, abs(values) * growth, g.count == 0, None, slopes, size)


def _norm(g, p):
    values = g.sum(abs(g.x) ** p) ** (1 / p)
    slopes = np.where(g.x == 0, 0, np.sign(g.x) * (abs(g.x) / g.each(values)) ** (p - 1))
    return Expected(values, values, g.count == 0, None, slopes, abs(slopes))


def _weighted(mode, g, w, ddof, eps):
    x, mass = g.x, g.sum(w)
    total, size = g.sum(np.where(w == 0, 0, w * x)), g.sum(np.where(w == 0, 0, abs(w * x)))
    if mode == "sum":
        return Expected(total, size, g.count == 0, None, w, w, x, abs(x))
    if mode in ("mean", "sqrt"):
        power = 1 if mode == "mean" else 0.5
        divisor = g.each(mass**power)
        by_weight = (x - g.each(power * total / mass)) / divisor
        bound = (abs(x) + g.each(size / mass)) / divisor
        values, size = total / mass**power, size / mass**power
        return Expected(values, size, mass == 0, None, w / divisor, w / divisor, by_weight, bound)
    if mode == "logsumexp":
        peak = np.nan_to_num(g.max(np.where(w == 0, -np.inf, x)), posinf=0, neginf=0)
        terms = np.exp(x - g.each(peak))
        sums = g.sum(np.where(w == 0, 0, w * terms))
        values, shares = np.log(sums) + peak, terms / g.each(sums)
        size = 1 + abs(values) + abs(peak)
        slopes = np.where(w == 0, 0, w * shares)
        return Expected(values, size, mass == 0, None, slopes, slopes, shares, shares)
    centred = x - g.each(g.at(g.first(w != 0)))
    centred = centred - g.each(g.sum(np.where(w == 0, 0, w * centred)) / mass)
    freedom = g.each(mass - ddof)
    variance = g.sum(np.where(w == 0, 0, w * centred**2)) / (mass - ddof)
    slopes = [
        np.where(w == 0, 0, 2 * w * centred / freedom),
        np.where(w == 0, 0, 2 * w * (abs(centred) + g.each(np.sqrt(variance))) / freedom),
        (centred**2 - g.each(variance)) / freedom,
        (centred**2 + g.each(variance)) / freedom,
    ]
    values = variance + eps
    if mode == "std":
        values = np.sqrt(values)
        slopes = [np.where(g.each(values) == 0, 0, s / g.each(2 * values)) for s in slopes]
    return Expected(values, values, mass <= ddof, None, *slopes)


def expected(mode, pairs, x, present, weights=None, scores=None, min_count=1, **numbers):
    """A mode's results. What an empty group gives is left to the caller."""
    with np.errstate(all="ignore"):
        g = _Groups(pairs, x, present)
        if mode in ("max", "min", "first", "last"):
            found = _chosen(mode, g)
        elif mode in ("median", "quantile"):
            found = _quantile(g, 0.5 if mode == "median" else numbers["q"])
        elif mode == "count":
            found = Expected(g.count, 0, g.count == 0, None, 0 * g.number, 0 * g.number)
        elif mode == "prod":
            found = _product(g)
        elif mode == "lp":
            found = _norm(g, numbers.get("p", 2))
        else:
            shares = 1.0 * g.present
            if scores is not None:
                shares = np.exp(scores[pairs.element] - g.each(g.max(scores[pairs.element])))
                shares = np.where(g.present, shares / g.each(g.sum(shares)), 0)
            w = (
                shares
                if weights is None
                else np.where(g.present, weights[pairs.element], 0) * shares
            )
            found = _weighted(mode, g, w, numbers.get("ddof", 0), numbers.get("eps", 0))
            found = found._replace(
                weight_slopes=found.weight_slopes * shares,
                weight_slope_size=found.weight_slope_size * shares,
            )
    is_empty = found.is_empty | (g.count < min_count)
    counts = g.present & ~g.each(is_empty)
    fields = ("slopes", "slope_size", "weight_slopes", "weight_slope_size")
    slopes = {n: np.where(counts, s, 0) for n in fields if (s := getattr(found, n)) is not None}
    winner = None if found.winner is None else np.where(is_empty, -1, found.winner)
    return found._replace(is_empty=is_empty, winner=winner, **slopes)
