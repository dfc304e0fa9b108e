"""Python's elementwise operators, for a class that can apply a function to its data."""

import abc
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from jax import Array

Own = TypeVar("Own", bound="Operators")


def _binary(
    function: Callable[..., Any], safe: bool = True, swap: bool = False
) -> Callable[[Own, object], Own]:
    def method(self: Own, other: object) -> Own:
        if not isinstance(other, (Operators, Array, np.ndarray, np.generic, int, float, complex)):
            return NotImplemented
        return self._apply(function, [other, self] if swap else [self, other], safe)

    return method


class Operators(abc.ABC):
    @abc.abstractmethod
    def _apply(self, function: Callable[..., Array], operands: Sequence[Any], safe: bool) -> Self:
        """Applies `function` to `operands`. `safe` promises that it has a finite value and finite
        derivatives at 0, so that the padding may hold zeros.
        """

    def __neg__(self) -> Self:
        return self._apply(operator.neg, [self], True)

    def __abs__(self) -> Self:
        return self._apply(operator.abs, [self], True)

    def __invert__(self) -> Self:
        return self._apply(operator.invert, [self], True)

    __add__ = __radd__ = _binary(operator.add)
    __mul__ = __rmul__ = _binary(operator.mul)
    __and__ = __rand__ = _binary(operator.and_)
    __or__ = __ror__ = _binary(operator.or_)
    __sub__ = _binary(operator.sub)
    __rsub__ = _binary(operator.sub, swap=True)
    __truediv__ = _binary(operator.truediv, safe=False)
    __rtruediv__ = _binary(operator.truediv, safe=False, swap=True)
    __pow__ = _binary(operator.pow, safe=False)
    __rpow__ = _binary(operator.pow, safe=False, swap=True)
    __lt__ = _binary(operator.lt)
    __le__ = _binary(operator.le)
    __gt__ = _binary(operator.gt)
    __ge__ = _binary(operator.ge)
    __eq__ = _binary(operator.eq)  # type: ignore[assignment]
    __ne__ = _binary(operator.ne)  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]
    # A high priority makes `numpy_array + padded_array` call this class's operators.
    __array_priority__ = 100
