"""Pooling of rows that are gathered or weighted on the way, and several statistics at once."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from jaxpool._core import dtypes
from jaxpool._core.groups import Reduction
from jaxpool._kernels.rows.problem import RowProblem, Segments

Operand = TypeVar("Operand")

# In the order of a summary's results. The winners of "max" and "min" follow them.
STATISTICS = ("sum", "mean", "var", "std", "max", "min")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Links(RowProblem):
    """Each element links a row to a group, with a weight: a product with a sparse matrix.

    The sum over elements of `weight * dot(x[row], pooled[group])` is linear in each of the three,
    and `total`, `spread` and `dot` are its three derivatives. Their operands are:

    - the data: `x`, or for `spread` the pooled array;
    - the grouping of the elements, as for `Segments`;
    - if it `gathers`, each element's row, int32 `[..., elements]`. One out of range is padding;
    - if it is weighted, the weights, or for `dot` the pooled array; then the guards.

    Weights and guards are `[..., elements, *heads, 1, ...]`, and 0 for padding. Where a guard is 0,
    huge values and NaN count as 0.
    """

    mode: Reduction = Reduction.SUM
    elements: int
    by_offsets: bool
    is_sorted: bool
    gathers: bool
    is_weighted: bool = False

    @property
    def result_dtype(self) -> np.dtype:
        return dtypes.accumulator(self.dtype)

    def segments(self, mode: Reduction = Reduction.SUM) -> Segments:
        """The elements' groups, once their rows are gathered."""
        return Segments(
            mode=mode, dtype=self.result_dtype, rows=self.elements, groups=self.groups,
            position=self.position, by_offsets=self.by_offsets, is_sorted=self.is_sorted,
        )  # fmt: skip

    def split(self, rest: Sequence[Operand]) -> tuple[Operand | None, Sequence[Operand]]:
        """The operands after the grouping: any rows, and the others."""
        return (rest[0], rest[1:]) if self.gathers else (None, rest)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Summary(Links):
    """Statistics of floats of up to 32 bits, in float32. The last operand is each group's size.

    A winner is an element's number. An empty group gives 0 and the winner -1, and one of at most
    `ddof` elements has the variance 0.
    """

    statistics: tuple[str, ...]
    with_winners: bool = False
    ddof: float = 0
    eps: float = 0

    @property
    def results(self) -> tuple[str, ...]:
        extremes = (name for name in ("max", "min") if name in self.statistics)
        return (*self.statistics, *(f"arg{name}" for name in extremes if self.with_winners))

    @property
    def result_dtypes(self) -> list[np.dtype]:
        return [self.result_dtype if n in STATISTICS else self.winner_dtype for n in self.results]

    def links(self) -> Links:
        """The plain sum over the same elements."""
        fields = dataclasses.fields(Links)
        return Links(**{field.name: getattr(self, field.name) for field in fields})
