"""The list of every problem's table of kernels, and the code that runs the kernel which it
names.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
from jax import Array

from jaxpool._core.types import Implementation, Shape
from jaxpool._kernels.boxes.problem import Boxes
from jaxpool._kernels.boxes.table import BOXES
from jaxpool._kernels.common import choice
from jaxpool._kernels.common.choice import Choice, Request, Table, Target
from jaxpool._kernels.common.problem import Kernel, Problem, Rerouting, Run, Step
from jaxpool._kernels.placement.problem import Placement
from jaxpool._kernels.placement.table import PLACEMENT
from jaxpool._kernels.rows import groups as row_groups
from jaxpool._kernels.rows import shared_tables
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.rows.statistics.products import RowProducts
from jaxpool._kernels.rows.statistics.summary import RowSummary
from jaxpool._kernels.rows.table import PRODUCTS, ROWS
from jaxpool._kernels.spans.problem import Spans
from jaxpool._kernels.spans.table import SPANS
from jaxpool._kernels.windows import groups as window_groups
from jaxpool._kernels.windows.problem import Windows
from jaxpool._kernels.windows.statistics import tables as of_statistics
from jaxpool._kernels.windows.statistics.exponentials import ExponentialSums
from jaxpool._kernels.windows.statistics.moments import VarianceSlopes, WindowMoments
from jaxpool._kernels.windows.statistics.power_sums import PowerSums
from jaxpool._kernels.windows.statistics.quantiles import WindowQuantiles
from jaxpool._kernels.windows.statistics.summary import WindowFold
from jaxpool._kernels.windows.table import WINDOWS

TABLES: dict[type[Problem], Table] = {
    Windows: WINDOWS,
    WindowFold: of_statistics.FOLDS,
    WindowMoments: of_statistics.MOMENTS,
    VarianceSlopes: of_statistics.SLOPES,
    WindowQuantiles: of_statistics.QUANTILES,
    ExponentialSums: of_statistics.EXPONENTIALS,
    PowerSums: of_statistics.POWER_SUMS,
    Rows: ROWS,
    RowSummary: ROWS,
    RowProducts: PRODUCTS,
    Spans: SPANS,
    Boxes: BOXES,
    Placement: PLACEMENT,
}


@dataclasses.dataclass(frozen=True)
class Kernels:
    """Runs steps on the kernels that the tables choose, with no rules for transforms."""

    implementation: Implementation
    target: Target
    # Some kernels call other steps, and this runs those. If it is None, this object runs them
    # itself.
    inner: Run | None = None

    def choose(self, step: Step, problem: Problem, shapes: Sequence[Shape]) -> Choice:
        request = Request(
            step, problem, shapes, self.implementation, self.target, self.inner or self
        )
        return choice.choose(TABLES[type(problem)], request)

    def __call__(
        self, step: Step, problem: Problem, *operands: Array, inputs: Sequence[Array] = ()
    ) -> list[Array]:
        """Runs a step on its kernel. For a gradient, `inputs` are the operands of the forward step,
        if they were kept.
        """
        kernels = self.choose(step, problem, [operand.shape for operand in operands]).kernels
        if step is Step.ROUTE and inputs and (route := _route_from_input(problem, kernels)):
            return jax.tree.leaves(route(problem, operands[0], *inputs))
        return jax.tree.leaves(kernels.kernel(step)(problem, *operands))


def reason_for_shortcut(step: Step, problem: Problem) -> str | None:
    """Returns why a statistic became this step in place of its formula's sums, or None if the step
    is no shortcut.
    """
    every = (*window_groups.SHORTCUTS, *row_groups.SHORTCUTS)
    reasons = (own.reason for own in every if (own.step, own.problem) == (step, type(problem)))
    return next(reasons, None)


def vmapped(
    step: Step,
    problem: Problem,
    run: Run,
    size: int,
    operands: Sequence[Array],
    dims: Sequence[int | None],
) -> list[Array] | None:
    """Runs a step for a `vmap` batch without broadcasting shared operands, or returns None if the
    problem has no way to.
    """
    if isinstance(problem, Rows):
        return shared_tables.joined(problem, step, run, size, operands, dims)
    return None


def _route_from_input(problem: Problem, kernels: object) -> Kernel | None:
    """Returns the kernel that takes the gradient of a max from its input, if `kernels` have one."""
    return kernels.route_from_input(problem) if isinstance(kernels, Rerouting) else None


@functools.lru_cache(maxsize=4096)
def may_route_from_input(problem: Problem, implementation: Implementation) -> bool:
    """Whether the gradient of a max may read the input again, as a TPU's does. The input must then
    be kept, and that is decided before the platform is known.
    """
    if implementation == "native" or problem.first_step is not Step.EXTREME:
        return False
    on_a_tpu = Kernels(implementation, Target("tpu")).choose(Step.ROUTE, problem, [])
    return _route_from_input(problem, on_a_tpu.kernels) is not None
