"""The arguments that every sequence function has: static options, and arrays for the elements."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypedDict

import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, dtypes, masks
from jaxpool._core.types import Implementation, IntArray, Values, WithIndices
from jaxpool._sequence import arguments
from jaxpool._statistics import pooling
from jaxpool._statistics import table as modes
from jaxpool._statistics.table import Mode

Modes: TypeAlias = tuple[str, ...] | list[str]
Pooled: TypeAlias = Array | WithIndices
# One result, or for a tuple of modes a tuple of them.
Results: TypeAlias = Pooled | tuple[Array, ...] | tuple[WithIndices, ...]


class Common(TypedDict, total=False):
    """The keyword arguments, for the functions' overloads."""

    rows: IntArray | None
    mask: Values | None
    weights: Values | None
    scores: Values | None
    ddof: float
    eps: float
    empty: ArrayLike | None
    dtype: DTypeLike | None
    implementation: Implementation


@dataclasses.dataclass(frozen=True)
class Options:
    modes: tuple[Mode, ...]
    is_tuple: bool
    indices: bool
    dtype: np.dtype | None
    implementation: Implementation
    ddof: float
    eps: float

    def packed(self, results: Sequence[Pooled]) -> Results:
        return tuple(results) if self.is_tuple else results[0]  # type: ignore[return-value]


def options(
    mode: object, return_indices: object = False, dtype: DTypeLike | None = None,
    implementation: object = None, ddof: object = 0, eps: object = 0,
) -> Options:  # fmt: skip
    names = mode if isinstance(mode, (tuple, list)) else [mode]
    if not names:
        raise ValueError('`mode` is empty. Name at least one, as in ("mean", "std").')
    found = tuple(modes.named(name, modes.Over.ROWS) for name in names)
    indices = all(modes.check_indices(one, modes.Over.ROWS, return_indices) for one in found)
    deviates = any(one.method in pooling.DEVIATIONS for one in found)
    return Options(
        found, names is mode, indices, dtypes.requested(dtype),
        checks.implementation(implementation), _correction("ddof", ddof, deviates),
        _correction("eps", eps, deviates),
    )  # fmt: skip


def _correction(name: str, value: object, applies: bool) -> float:
    number = checks.number(name, value)
    if not 0 <= number < math.inf:
        raise ValueError(f"`{name}` must be finite and not negative, got {number}.")
    if number and not applies:
        raise ValueError(f"`{name}` applies to the modes var and std. Leave it out.")
    return number


class Elements(NamedTuple):
    """Arrays with an entry for each element. `fitted` gives all but `rows` the values' rank."""

    rows: Array | None = None
    mask: Array | None = None
    weights: Array | None = None
    scores: Array | None = None

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.scores is not None

    def shape(self, x: Array, axis: int) -> tuple[int, ...]:
        """That of `x` once its rows, which lie along `axis`, are gathered."""
        if self.rows is None:
            return x.shape
        return (*x.shape[:axis], self.rows.shape[-1], *x.shape[axis + 1 :])

    def fitted(self, shape: tuple[int, ...], axis: int) -> "Elements":
        """For gathered values of `shape`."""
        rows, *others = self
        if rows is not None:
            wanted, of = shape[: axis + 1], f"values with the batch axes {shape[:axis]}"
            rows = arguments.leading("rows", arguments.shared(rows, axis + 1), wanted, axis, of)
        fitted = (
            None if array is None else arguments.per_element(name, array, shape, axis)
            for name, array in zip(self._fields[1:], others, strict=True)
        )
        return Elements(rows, *fitted)


def elements(
    table_rows: int, rows: object, mask: object, weights: object, scores: object
) -> Elements:
    return Elements(
        None if rows is None else arguments.rows(rows, table_rows),
        None if mask is None else masks.booleans(mask),
        None if weights is None else checks.array("weights", weights),
        None if scores is None else checks.array("scores", scores),
    )


def result_dtype(mode: Mode, dtype: np.dtype, given: Elements, chosen: Options) -> np.dtype:
    """That of a mode's result for values of `dtype`, if it takes these arguments."""
    natural = mode.result_dtype(dtype, given.is_weighted)
    result = natural if chosen.dtype is None else chosen.dtype
    # Among several results, a chosen element is cast like the others.
    modes.check_dtypes(
        mode, dtype, natural if chosen.is_tuple and mode.selects else result, given.weights
    )
    if given.scores is not None:
        dtypes.require_real("scores", given.scores.dtype, "a softmax")
        if not mode.takes_weights:
            names = ", ".join(other.name for other in modes.MODES if other.takes_weights)
            raise ValueError(
                f"`scores` apply to the modes {names}, not {mode.name}. Leave them out."
            )
        if chosen.ddof:
            raise ValueError(
                "`ddof` is taken from the total weight, which `scores` make 1. Leave it out."
            )
    return result
