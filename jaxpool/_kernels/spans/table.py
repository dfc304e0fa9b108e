"""Which kernel pools spans, and why."""

import jax.numpy as jnp

from jaxpool._core.sizes import is_symbolic
from jaxpool._kernels.common import long_sums
from jaxpool._kernels.common.choice import (
    Request,
    Table,
    always,
    left_to_xla,
    reference,
    xla,
)
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.spans.groups import ExtremesInStages
from jaxpool._kernels.spans.problem import Spans
from jaxpool._kernels.spans.products import SpansByProducts
from jaxpool._kernels.spans.stages import AtWinners, SpansInStages
from jaxpool._kernels.spans.trees import SpansInTrees


def _adds_many_spans(r: Request[Spans]) -> bool:
    """Whether this gradient could add more spans into one block than a running total should."""
    return r.step is Step.SPREAD and r.problem.groups > long_sums.SHORT


def _suits_a_product(r: Request[Spans]) -> bool:
    """Whether to sum spans by a matrix product. The matrix must be at most twice as large as the
    values, and the rows few enough for the product's running total to stay accurate.
    """
    problem, features = r.problem, r.problem.features(r.shapes[0])
    if is_symbolic(problem.rows, features) or not jnp.issubdtype(problem.dtype, jnp.floating):
        return False
    is_small = problem.groups <= 2 * features and problem.rows <= 4096
    return problem.first_step is Step.TOTAL and is_small


SPANS: Table = (
    left_to_xla(always, "its stages choose their own kernels"),
    reference(lambda r: r.step in (Step.PICK, Step.ROUTE), lambda r: AtWinners(r.run)),
    reference(_adds_many_spans, lambda r: SpansInStages(r.run)),
    xla(
        lambda r: r.tuned_for == "tpu" and _suits_a_product(r),
        lambda r: SpansByProducts(r.target.platform == "cpu"),
    ),
    xla(
        lambda r: r.tuned_for in ("gpu", "tpu") and not is_symbolic(r.problem.rows),
        lambda _: SpansInTrees(),
    ),
    reference(lambda r: r.problem.first_step is Step.EXTREME, lambda r: ExtremesInStages(r.run)),
    reference(always, lambda r: SpansInStages(r.run)),
)
