"""Applies a mode to groups: the dtypes, the weights, and what empty groups get."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import dtypes, formulas
from jaxpool._core.compiling import Constant, Scalar
from jaxpool._core.formulas import Formula
from jaxpool._core.groups import Groups, Reduction, Weighted, only_where
from jaxpool._core.types import WithIndices
from jaxpool._statistics.table import Mode

DEVIATIONS = (formulas.variance, formulas.std)  # they take `ddof` and `eps`


def pool(
    mode: Mode,
    groups: Groups,
    x: Array,
    dtype: np.dtype,
    empty: Scalar | None = None,
    indices: bool = False,
    weights: Array | None = None,
) -> Array | WithIndices:
    """Pools `x` into `dtype`. Without `empty`, a reduction leaves its own value in empty groups."""
    return Pooler(groups, x, weights).pool(mode, dtype, empty, indices)


class Pooler:
    """Pools `x` in any number of modes, which share their weights, their values and their mean."""

    def __init__(
        self, groups: Groups, x: Array, weights: Array | None = None, scores: Array | None = None,
        ddof: float = 0, eps: float = 0,
    ) -> None:  # fmt: skip
        self.groups, self.x, self.ddof, self.eps = groups, x, ddof, eps
        real, mass = jnp.finfo(dtypes.working(x.dtype)).dtype, None
        weights = None if weights is None else weights.astype(real)
        if scores is not None:
            shares, mass = formulas.softmax_and_mass(groups.elements(), scores.astype(real))
            if weights is not None:
                shares, mass = shares * groups.elements().zeroed(weights), None
            weights = shares
        self.counted = groups if weights is None else Weighted(groups, weights, mass)
        self.may_cancel = weights is not None and mass is None

    def pool(
        self, mode: Mode, dtype: np.dtype, empty: Scalar | None = None, indices: bool = False
    ) -> Array | WithIndices:
        method = mode.method
        if not isinstance(method, Reduction):
            return self.finish(mode, self._formula(method), dtype, or_default(mode, empty))
        if indices:
            values, found = self.groups.select(method, self.x)
            return self.finish(mode, values, dtype, empty), found
        values = self._mean if method is Reduction.MEAN else self.counted.reduce(method, self.x)
        if self.may_cancel and method is not Reduction.SUM:
            empty = or_default(mode, empty)
        return self.finish(mode, values, dtype, empty)

    def finish(self, mode: Mode, values: Array, dtype: np.dtype, empty: Scalar | None) -> Array:
        """Casts a mode's values, and fills the empty groups."""
        # Weights that cancel still have a sum.
        counted = self.groups if mode.method is Reduction.SUM else self.counted
        ddof = self.ddof if mode.method in DEVIATIONS else 0
        if empty is not None:
            dtypes.fill_value(empty, dtype)  # refuses one that does not fit, even if it is unused
        if empty is None or not (ddof or counted.may_be_empty()):
            return dtypes.cast(values, dtype)
        return filled(values, counted.count(), dtype, empty, ddof)

    @functools.cached_property
    def _mean(self) -> Array:
        return self.counted.mean(self.x)

    @functools.cached_property
    def values(self) -> Array:
        """As a formula gets them."""
        x = self.groups.values(self.x)
        return self.counted.elements().zeroed(x.astype(dtypes.working(x.dtype)))

    def _formula(self, formula: Formula) -> Array:
        groups = self.counted.elements()
        if formula not in DEVIATIONS:
            return formula(groups, self.values)
        # Only a weighted mean is sure to be in range, and in the working dtype.
        mean = None if self.counted is self.groups else self._mean
        deviation = formulas.std if formula is formulas.std else formulas.variance
        return deviation(groups, self.values, mean, self.ddof, self.eps)


def or_default(mode: Mode, empty: Scalar | None) -> Scalar:
    return Constant(mode.empty) if empty is None else empty


def filled(values: Array, count: Array, dtype: np.dtype, empty: Scalar, ddof: float = 0) -> Array:
    """`values` in `dtype`, with `empty` where `count` is 0, or no more than a `ddof`."""
    is_enough = count.astype(dtypes.of_mean(count.dtype)) > ddof if ddof else count != 0
    return only_where(is_enough, dtypes.cast(values, dtype), dtypes.fill_value(empty, dtype))


def pool_nothing(
    shape: tuple[int, ...], dtype: np.dtype, empty: Scalar, indices: bool
) -> Array | WithIndices:
    """The result where there is no element, or no group."""
    values = jnp.full(shape, dtypes.fill_value(empty, dtype), dtype)
    return (values, jnp.full(shape, -1, jnp.int32)) if indices else values
