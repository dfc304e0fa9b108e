"""Products of groups of rows: their problem, and their portable kernel.

One scatter would keep a running product for each group, which can overflow. So the rows are sorted
by group, and short runs of one group's rows are multiplied. The runs' products are still sorted by
group, so the same is done to them, until each group has one product.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import products
from jaxpool._core.groups import Reduction
from jaxpool._core.products import MOST_FACTORS, Scaled
from jaxpool._core.types import Shape
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.rows import membership
from jaxpool._kernels.rows.problem import Rows


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowProducts(Rows):
    """The problem of each group's product. Its operands are the mantissas, the grouping and the
    exponents, and its results are each group's mantissa and exponent.
    """

    # `Rows` needs a reduction. A product has none of its own, and its exponents are summed.
    mode: Reduction = Reduction.SUM

    @property
    def statistic(self) -> str:
        return "prod"

    def results(self, step: Step, shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
        return [(self.pooled_shape(shapes[0]), dtype) for dtype in (self.dtype, self.winner_dtype)]


def _scattered(factors: Scaled, ids: Array, count: int) -> Scaled:
    mantissa = jax.ops.segment_prod(factors.mantissa, ids, count)
    return products.split(mantissa, jax.ops.segment_sum(factors.exponent, ids, count))


def in_runs(problem: RowProducts, mantissa: Array, grouping: Array, exponent: Array) -> Scaled:
    """Multiplies the groups of one example, in rounds of runs of at most `MOST_FACTORS` rows."""
    factors, ids = Scaled(mantissa, exponent), membership.ids(problem, grouping)
    ids, rounds = jnp.where(ids < problem.groups, ids, -1), products.levels(problem.rows)
    if rounds > 1 and not problem.by_offsets:
        ids, order = lax.sort((ids, lax.iota(jnp.int32, problem.rows)), num_keys=1)
        factors = Scaled(*(jnp.take(array, order, 0, mode="clip") for array in factors))
    for _ in range(rounds - 1):
        # The rows are cut into blocks of `MOST_FACTORS`, and a run is the rows of one group within
        # one block. From row to row, neither the group's id nor the block's number decreases, and
        # one of them grows where a run ends. So their sum gives each run a number of its own.
        # Padding and unused runs have negative ids, and stay out of every run.
        blocks = lax.iota(jnp.int32, ids.shape[0]) // MOST_FACTORS
        runs = jnp.where(ids < 0, -1, ids + blocks)
        count = problem.groups + ids.shape[0] // MOST_FACTORS
        factors, ids = _scattered(factors, runs, count), jax.ops.segment_max(ids, runs, count)
    return _scattered(factors, ids, problem.groups)
