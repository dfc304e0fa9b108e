"""A lone group, as a padded sequence is: plain reductions in place of scatters."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxpool._core.geometry import whole_axis
from jaxpool._core.groups import Reduction
from jaxpool._kernels.common import extremes
from jaxpool._kernels.common.blending import blended
from jaxpool._kernels.common.problem import Run, Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.rows.reference import ReferenceRows, per_row, row_numbers
from jaxpool._kernels.windows.problem import Windows


def present_rows(problem: Rows, grouping: Array, like: Array) -> Array:
    return per_row(membership.present(problem, grouping), like)


@dataclasses.dataclass(frozen=True)
class LoneGroup(ReferenceRows):
    may_drop_nan: bool  # XLA's own max, on this platform

    description = "masked reductions"
    where: ClassVar[Any] = staticmethod(jnp.where)

    def reduced(self, mode: Reduction, x: Array) -> Array:
        if mode is Reduction.SUM:
            return x.sum(0, x.dtype, keepdims=True)
        return extremes.extreme_over(x, mode is Reduction.MAX, [0], self.may_drop_nan)

    def sum(self, problem: Rows, values: Array, grouping: Array) -> Array:
        present = present_rows(problem, grouping, values)
        return self.reduced(Reduction.SUM, self.where(present, values, 0))

    def of_rows(self, problem: Rows, pooled: Array, grouping: Array) -> Array:
        return pooled

    def best(self, problem: Rows, x: Array, grouping: Array) -> Array:
        x = self.where(present_rows(problem, grouping, x), x, problem.identity)
        return self.reduced(problem.mode, x)

    def extreme(self, problem: Rows, x: Array, grouping: Array) -> Array:
        best = self.best(problem, x, grouping)
        is_filled = present_rows(problem, grouping, x).any()
        return jnp.where(is_filled, best, 0) if problem.zeroes_empty else best

    def extreme_and_winner(self, problem: Rows, x: Array, grouping: Array) -> tuple[Array, Array]:
        rows, present = row_numbers(problem, x.ndim), present_rows(problem, grouping, x)
        best, winner = extremes.first_extreme_over(x, rows, present, problem.largest, [0])
        return jnp.where(
            present.any(), best, 0 if problem.zeroes_empty else problem.identity
        ), winner


def _as_an_axis(mode: Reduction, x: Array) -> Windows:
    axes = (whole_axis(-x.ndim, x.shape[0]),)
    return Windows(mode=mode, dtype=x.dtype, axes=axes, is_incidental=True)


@dataclasses.dataclass(frozen=True)
class LoneAsAnAxis(LoneGroup):
    """The rows are a whole axis, and the windows' table knows where XLA reduces those slowly."""

    run: Run

    description = "a mask, and then the windows' kernel for a whole axis"
    where = staticmethod(blended)

    def reduced(self, mode: Reduction, x: Array) -> Array:
        problem = _as_an_axis(mode, x)
        return self._batched(problem.first_step, problem, x)[0]

    def extreme_and_winner(self, problem: Rows, x: Array, grouping: Array) -> tuple[Array, Array]:
        axis, present = _as_an_axis(problem.mode, x), present_rows(problem, grouping, x)
        best, winner = self._batched(Step.EXTREME_AND_WINNER, axis, x, present)
        is_empty = winner == axis.no_winner
        return jnp.where(is_empty, 0, best), jnp.where(is_empty, -1, winner.astype(jnp.int32))

    def _batched(self, step: Step, problem: Windows, *operands: Array) -> list[Array]:
        """The windows' kernels take the batch themselves, and `vmap` cannot enter their C++."""
        run = custom_vmap(lambda *operands: self.run(step, problem, *operands))

        @run.def_vmap
        def with_an_axis(size: int, are_batched: list[bool], *operands: Array) -> Any:
            pairs = zip(operands, are_batched, strict=True)
            results = run(*(a if has else lax.broadcast(a, [size]) for a, has in pairs))
            return results, [True] * len(results)

        return run(*operands)
