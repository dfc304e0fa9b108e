"""The arrays that every sequence function takes, with an entry for each element."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import axiswise, checks, masks
from jaxpool._core.settings import SettingsKeywords
from jaxpool._core.types import Implementation, IntArray, Values
from jaxpool._rows import arguments


class Common(SettingsKeywords, total=False):
    """The keyword arguments that the sequence functions share, for their overloads."""

    rows: IntArray | None
    mask: Values | None
    weights: Values | None
    scores: Values | None
    empty: ArrayLike | None
    dtype: DTypeLike | None
    implementation: Implementation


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
        """Returns the shape of `x` once its rows, which lie along `axis`, have been gathered."""
        if self.rows is None:
            return x.shape
        return (*x.shape[:axis], self.rows.shape[-1], *x.shape[axis + 1 :])

    def fitted(self, shape: tuple[int, ...], axis: int) -> "Elements":
        """Checks these arrays against gathered values of `shape`, and broadcasts them to fit."""
        rows, *others = self
        if rows is not None:
            rows = arguments.per_example("rows", rows, shape, axis)
        fitted = (
            None if array is None else arguments.per_element(name, array, shape, axis)
            for name, array in zip(self._fields[1:], others, strict=True)
        )
        return Elements(rows, *fitted)

    def strays(self, rows: Array, x: Array, position: int) -> Array:
        """Marks the strays: the elements that are present, but name a row past the end of the table
        `x`.
        """
        strays = axiswise.with_trailing_axes(rows >= x.shape[position], x.ndim)
        for array in (self.mask, self.weights):
            strays &= True if array is None else array.astype(bool)
        return strays if self.scores is None else strays & ~jnp.isneginf(self.scores)


def elements(
    table_rows: int, rows: object, mask: object, weights: object, scores: object
) -> Elements:
    return Elements(
        None if rows is None else arguments.rows(rows, table_rows),
        None if mask is None else masks.booleans(mask),
        None if weights is None else checks.array("weights", weights),
        None if scores is None else checks.array("scores", scores),
    )
