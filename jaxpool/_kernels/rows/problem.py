"""Pooling over groups of rows, which may be gathered from a table and weighted on the way."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._core import dtypes
from jaxpool._core.groups import Reduction
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Changes, Jvp, Problem, Run, Step

Operand = TypeVar("Operand")

# Each step computes one of the three from the other two. Its string names its first operand, then
# the operand that this is multiplied by, and then its result.
_ROLES = {Step.TOTAL: "xwp", Step.SPREAD: "pwx", Step.DOT: "xpw"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowProblem(Problem):
    """The base of the problems that turn `[..., rows, *features]` into `[..., groups,
    *features]`.
    """

    rows: int
    groups: int
    position: int  # the axis of the rows, counted from the end

    @property
    def sizes(self) -> dict[int, tuple[int, int]]:
        return {self.position: (self.rows, self.groups)}

    def features(self, shape: Shape) -> int:
        """How many numbers a row has, in an array of `shape`."""
        return math.prod(shape[len(shape) + self.position + 1 :])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rows(RowProblem):
    """Max, min, sum, mean, sqrt, first or last over groups of elements.

    An empty group gives 0 and the winner -1. A winner is an element's number. The operands are:

    - the data: `x`, or for a backward step the pooled array;
    - the grouping, int32: offsets `[..., groups + 1]` if `by_offsets`, else ids `[..., elements]`;
    - if it `gathers`, each element's row, int32 `[..., elements]`. A negative one is padding. One
      past the end makes a `total` of floats NaN, and is padding for the other steps;
    - if it is weighted, the weights, or for `dot` the pooled array; then the guards.

    Only sums gather or take weights, and their result has the dtype that it was added in. The sum
    over elements of `weight * dot(x[row], pooled[group])` is linear in each of the three, and
    `total`, `spread` and `dot` are its three derivatives. Weights and guards are
    `[..., elements, *heads, 1, ...]`, and 0 for padding. Where a guard is 0, huge values and NaN
    count as 0.

    `centred_total` is the sum of `tangent[row] * (x[row] - centre[group]) / 2 * scale[group]`. The
    half keeps the difference from overflowing, and the scale, a constant, brings it near 1.
    """

    elements: int  # the number of elements, which equals `rows` unless the problem `gathers`
    by_offsets: bool
    is_sorted: bool = False  # whether the ids never decrease, apart from those of padding
    gathers: bool = False
    is_weighted: bool = False
    # Whether a sum that neither gathers nor has weights is also returned in the dtype that it was
    # added in, such as float32 for bfloat16.
    widens: bool = False
    zeroes_empty: bool = True  # if not, `extreme` gives an empty group the identity
    is_one_of_several: bool = False  # its gradient will be added to those of other statistics

    @property
    def statistic(self) -> str:
        return str(self.mode)

    @property
    def subject(self) -> str:
        kinds = "weighted " * self.is_weighted + "gathered " * self.gathers
        return f"{self.statistic} of {kinds}rows by {'offsets' if self.by_offsets else 'ids'}"

    @property
    def is_linked(self) -> bool:
        """Whether the problem is made of links: it gathers or weighs its rows, or widens its
        sum.
        """
        return self.gathers or self.is_weighted or self.widens

    @property
    def result_dtype(self) -> np.dtype:
        return dtypes.accumulator(self.dtype) if self.is_linked else super().result_dtype

    def plain(self, mode: Reduction = Reduction.SUM) -> "Rows":
        """Returns the problem that is left once the rows have been gathered and weighted."""
        return Rows(
            mode=mode,
            dtype=self.result_dtype,
            rows=self.elements,
            elements=self.elements,
            groups=self.groups,
            position=self.position,
            by_offsets=self.by_offsets,
            is_sorted=self.is_sorted,
            is_one_of_several=self.is_one_of_several,
        )

    def split(self, rest: Sequence[Operand]) -> tuple[Operand | None, Sequence[Operand]]:
        """Splits the operands after the grouping into the rows to gather, or None, and the rest."""
        return (rest[0], rest[1:]) if self.gathers else (None, rest)

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        if step is Step.SOFTMAX:
            return [(shapes[0], self.dtype), (self.pooled_shape(shapes[0]), self.dtype)]
        return (
            [(shapes[-1], self.result_dtype)] if step is Step.DOT else super().results(step, shapes)
        )

    @property
    def gradient_is_a_broadcast(self) -> bool:
        return self.is_weighted or not self.gathers

    def has_backward(self, step: Step) -> bool:
        return super().has_backward(step) and not self.is_weighted

    def tangent(
        self, step: Step, run: Run, linear: Run, primals: Sequence[Array], changes: Changes
    ) -> Jvp:
        if step is Step.SOFTMAX:
            return self._softmax_tangent(run, primals, changes[0])
        if not (self.is_weighted or step in (Step.CENTRED_TOTAL, Step.CENTRED_SPREAD)):
            return super().tangent(step, run, linear, primals, changes)
        # The step is linear in its first operand, and in the weights (for `dot`, the pooled array),
        # which are the last operand but one. Each of those that changes adds a term.
        terms = [
            linear(step, self, *primals[:at], changes[at], *primals[at + 1 :])[0]
            for at in ((0, len(primals) - 2) if self.is_weighted else (0,))
            if changes[at] is not None
        ]
        if not self.is_weighted:
            terms += self._centred_terms(step, run, primals, *changes[-3:-1])
        return run(step, self, *primals), [functools.reduce(jnp.add, terms) if terms else None]

    def _softmax_tangent(self, run: Run, primals: Sequence[Array], change: Array) -> Jvp:
        (shares, mass), grouping = run(Step.SOFTMAX, self, *primals), primals[1]
        # The softmax of padding is 0. The `where` keeps a NaN in its tangent or cotangent from
        # reaching the rest of its group.
        weighted = jnp.where(shares == 0, 0, shares * change)
        (means,) = run(Step.SPREAD, self, self.pool(run, weighted, grouping), grouping)
        return [shares, mass], [jnp.where(shares == 0, 0, weighted - shares * means), None]

    def _centred_terms(
        self,
        step: Step,
        run: Run,
        primals: Sequence[Array],
        of_x: Array | None,
        of_centres: Array | None,
    ) -> list[Array]:
        """How a centred step changes with `x` and with the centres, for second derivatives."""
        data, *marks, _, _, scales = primals
        terms = []
        if step.is_backward:
            shares = data * scales / 2
            if of_x is not None:
                terms.append(run(Step.SPREAD, self, shares, *marks)[0] * of_x)
            if of_centres is not None:
                terms.append(-run(Step.SPREAD, self, shares * of_centres, *marks)[0])
            return terms
        if of_x is not None:
            terms.append(self.pool(run, data * of_x, *marks) * (scales / 2))
        if of_centres is not None:
            terms.append(-self.pool(run, data, *marks) * of_centres * (scales / 2))
        return terms

    def transposed(
        self, step: Step, run: Run, cotangents: Sequence[Array], operands: Changes
    ) -> Changes:
        """Transposes a step. With weights, `total`, `spread` and `dot` each compute one of three
        arrays from the other two. So the transpose is the step whose result is the unknown operand,
        which `_ROLES` finds.
        """
        if not self.is_weighted:
            return super().transposed(step, run, cotangents, operands)
        data, *marks, factor, guards = operands
        known = dict(zip(_ROLES[step], (data, factor, cotangents[0]), strict=True))
        at, wanted = (0, 0) if data is None else (1 + len(marks), 1)
        other = next(other for other, roles in _ROLES.items() if roles[2] == _ROLES[step][wanted])
        first, second = (known[role] for role in _ROLES[other][:2])
        (result,) = run(other, self, first, *marks, second, guards)
        return [result if place == at else None for place in range(len(operands))]
