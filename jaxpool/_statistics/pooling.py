"""Applies modes to groups: the dtypes, the weights, and what groups with too few elements get."""

import functools
import math
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import division, dtypes, jax2onnx
from jaxpool._core.compiling import Constant, Scalar
from jaxpool._core.groups import Groups, Reduction, only_where, with_derivative_where
from jaxpool._core.settings import Settings
from jaxpool._core.types import Pooled
from jaxpool._statistics.mode import Mode
from jaxpool._statistics.weighted import weighted


class Pooler:
    """Pools `x` in any of `modes`, which share their weights, their values and their kernels.

    The modes must agree on `loses_freedom`, since that decides which elements count.
    """

    def __init__(
        self,
        groups: Groups,
        x: Array,
        modes: Sequence[Mode],
        settings: Settings,
        indices: bool = False,
        weights: Array | None = None,
        scores: Array | None = None,
    ) -> None:
        self.groups, self.x, self.settings, self.indices = groups, x, settings, indices
        real, names = jnp.finfo(dtypes.working(x.dtype)).dtype, [mode.name for mode in modes]
        weights, scores = (None if a is None else a.astype(real) for a in (weights, scores))
        is_weighted = weights is not None or scores is not None
        # Positive and negative weights can cancel, and leave a group a total weight of 0. Such a
        # group must get the `empty` value, though a reduction would not give it that by itself.
        self.may_cancel = weights is not None
        self.counted = groups
        if is_weighted:
            self.counted = counted = weighted(groups, weights, scores)
            weights = counted.weights
        if is_weighted or not all(isinstance(mode.method, Reduction) for mode in modes):
            self.x = x = self._without_short_groups(x, modes[0], (weights, scores))
        # Shortcuts take one weight for each element. Where groups overlap, the softmax of the
        # scores gives an element a different weight in each group, so no shortcut applies.
        has_weights_alone = scores is None or not groups.overlap
        self.known = (
            groups.shortcuts(names, x, weights, settings, indices) if has_weights_alone else {}
        )

    def pool(self, mode: Mode, dtype: np.dtype, empty: Scalar | None) -> Pooled:
        """One mode's values in `dtype`, with their indices if those were asked for.

        Without `empty`, a reduction may leave its own value in empty groups.
        """
        method, index = mode.method, self.known.get(f"arg{mode.name}")
        if mode.name in self.known:
            values = self.known[mode.name]
        elif not isinstance(method, Reduction):
            parameters = {name: getattr(self.settings, name) for name in mode.parameters}
            values = method(self.counted.elements(), self._values, **parameters)
        elif self.indices:
            values, index = self.groups.select(method, self.x)
        elif self._is_identity(mode, dtype, empty):
            return self.groups.max(self.x) if method is Reduction.MAX else self.groups.min(self.x)
        else:
            values = self.counted.reduce(method, self.x)
        is_rounded = dtypes.is_inexact(values.dtype) and not dtypes.is_inexact(dtype)
        if is_rounded and method is Reduction.MEAN and self.counted is self.groups:
            values = self._nearest_mean(dtypes.working(values.dtype))
        values = self.finish(mode, values, dtype, empty)
        if index is None:
            return values
        least = self.settings.min_count
        return values, index if least == 1 else jnp.where(self._has_enough(), index, -1)

    def finish(self, mode: Mode, values: Array, dtype: np.dtype, empty: Scalar | None) -> Array:
        """Casts a mode's values, and fills the groups that have too few elements."""
        values, is_sum = dtypes.cast(values, dtype), mode.method is Reduction.SUM

        # `fill_value` is called here only to raise for an `empty` that the dtype cannot hold, even
        # if no group is empty. NaN is exempt, so that a spec made for floats can pool integers as
        # long as `empty` is not needed.
        if isinstance(empty, Constant) and not math.isnan(empty.value):
            dtypes.fill_value(empty, dtype)

        def filled(has_result: Array, values: Array) -> Array:
            fill = dtypes.fill_value(or_default(mode, empty), dtype)
            return only_where(has_result, values, fill)

        # A weighted sum is valid even if the weights cancel. So a sum's group is empty only if it
        # has no elements, and another mode's if its total weight is 0.
        counted = self.groups if is_sum else self.counted
        is_own = isinstance(mode.method, Reduction) and (is_sum or not self.may_cancel)
        if loses_freedom(mode, self.settings):
            values = filled(self._has_freedom(), values)
        elif counted.may_be_empty() and not (is_own and empty is None):
            values = filled(counted.count() != 0, values)
        return values if self.settings.min_count == 1 else filled(self._has_enough(), values)

    def _nearest_mean(self, wide: np.dtype) -> Array:
        """Returns the mean rounded to a whole number, exactly. A device's own quotient could fall
        on the wrong side of a half.
        """
        totals = self.groups.sum(self.x.astype(wide))
        return division.to_nearest(totals, self.groups.divisors().astype(wide))

    def _is_identity(self, mode: Mode, dtype: np.dtype, empty: Scalar | None) -> bool:
        """Whether `empty` is -inf for a max or inf for a min. The kernel leaves that in empty
        groups by itself, so nothing need be counted.
        """
        losers = {Reduction.MAX: Constant(-math.inf), Reduction.MIN: Constant(math.inf)}
        is_plain = (
            dtype == self.x.dtype == dtypes.for_kernels(dtype) and self.settings.min_count == 1
        )
        loser = losers.get(cast(Reduction, mode.method))
        return is_plain and isinstance(empty, Constant) and empty == loser

    def _has_enough(self) -> Array:
        return self.groups.count() >= self.settings.min_count

    def _has_freedom(self) -> Array:
        count = self.counted.count()
        return count.astype(dtypes.working(count.dtype)) > self.settings.ddof

    @jax2onnx.exported_as(lambda _, x, *__: x)  # jax2onnx exports no derivatives
    def _without_short_groups(self, x: Array, mode: Mode, factors: object) -> Array:
        """Keeps out of every derivative the elements that lie only in groups which `min_count` or
        `ddof` leaves empty. `factors` are any weights and scores.

        Such a group's result is replaced, so its cotangent is 0. But a formula's backward pass
        multiplies that 0 by the group's elements, and a NaN among them would give NaN.
        """
        tests = [self._has_enough()] if self.settings.min_count > 1 else []
        if loses_freedom(mode, self.settings):
            tests.append(self._has_freedom())
        if not tests or not dtypes.is_inexact(x.dtype):
            return x
        is_read = self.groups.read_by(functools.reduce(jnp.logical_and, tests), x)
        has_one_reader = not self.groups.overlap and self.groups.elements() is self.groups
        if has_one_reader and self.counted is self.groups:
            return with_derivative_where(x, is_read)
        # The NaN could also reach a weight, or an element that another group reads too. So here
        # the value itself must go.
        return _zeroed_if_differentiated(x, is_read, factors)

    @functools.cached_property
    def _values(self) -> Array:
        """The elements as a formula gets them: wide floats, with 0 for absent ones."""
        x = self.groups.values(self.x)
        return self.counted.elements().zeroed(x.astype(dtypes.working(x.dtype)))


@jax.custom_jvp
def _zeroed_if_differentiated(x: Array, is_read: Array, factors: object) -> Array:
    """Sets `x` to 0 where it is not read, but only if it or the `factors` are differentiated. Other
    calls are spared the copy, which may be that of a huge table.
    """
    # As in `with_derivative_where`, this gives the result the shape that its tangent has.
    return jnp.where(is_read, x, x)


@_zeroed_if_differentiated.defjvp
def _zeroed_jvp(primals: Sequence[Array], changes: Sequence[Array]) -> tuple[Array, Array]:
    x, is_read, _ = primals
    zero = jnp.zeros((), x.dtype)
    return only_where(is_read, x, zero), only_where(is_read, changes[0], zero)


def loses_freedom(mode: Mode, settings: Settings) -> bool:
    """Whether the mode divides by its count less `ddof`, and so needs a count above that."""
    return "ddof" in mode.parameters and bool(settings.ddof)


def or_default(mode: Mode, empty: Scalar | None) -> Scalar:
    return Constant(mode.empty) if empty is None else empty


def pool_nothing(shape: tuple[int, ...], dtype: np.dtype, empty: Scalar, indices: bool) -> Pooled:
    """The result where there is no element, or no group."""
    values = jnp.full(shape, dtypes.fill_value(empty, dtype), dtype)
    return (values, jnp.full(shape, -1, jnp.int32)) if indices else values
