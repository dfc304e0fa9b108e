"""Which kernel pools rows, and why. The `slower` rules come from the benchmarks' sweep."""

import functools
import math

import jax.numpy as jnp

from jaxpool._core.sizes import is_symbolic
from jaxpool._kernels.common import choice, long_sums
from jaxpool._kernels.common.batches import over_batch
from jaxpool._kernels.common.choice import (
    Request,
    Table,
    always,
    left_to_xla,
    native,
    reference,
    slower,
    xla,
)
from jaxpool._kernels.common.problem import OneKernel, Step
from jaxpool._kernels.native.calls import FLOATS, Native
from jaxpool._kernels.rows import native as cpp
from jaxpool._kernels.rows.portable.formulas import Formulas
from jaxpool._kernels.rows.portable.gathering import Gathering, route_to_table
from jaxpool._kernels.rows.portable.gpu import GpuRows
from jaxpool._kernels.rows.portable.reference import ReferenceRows
from jaxpool._kernels.rows.portable.single_group import SingleGroup
from jaxpool._kernels.rows.problem import RowProblem, Rows
from jaxpool._kernels.rows.statistics import products
from jaxpool._kernels.spans.groups import ExtremesInStages
from jaxpool._kernels.spans.products import SpansByProducts
from jaxpool._kernels.spans.stages import AtWinners, Spans, SpansInStages
from jaxpool._kernels.spans.trees import SpansInTrees

_FORMULAS = (Step.SUMMARY, Step.SOFTMAX)


def _features(r: Request[Rows] | Request[Spans]) -> int:
    problem: RowProblem = r.problem
    return math.prod(r.shapes[0][len(r.shapes[0]) + problem.position + 1 :])


def _is_single_group(r: Request[Rows]) -> bool:
    """Whether each example is one group of the rows as they lie, as a padded sequence is."""
    return r.problem.groups == 1 and not r.problem.gathers


def _is_a_look_up(r: Request[Rows]) -> bool:
    """Whether this is a gradient in which each row only reads a value of its group, by its id."""
    problem = r.problem
    # Offsets must first become ids, which pays only if several gradients then share one pass.
    has_ids = not problem.by_offsets or _is_single_group(r) or problem.is_one_of_several
    return r.step.is_backward and has_ids and not problem.gathers


def _has_tiny_groups(r: Request[Rows]) -> bool:
    is_narrow_extreme = r.step is Step.EXTREME and _features(r) <= 4
    return is_narrow_extreme and not r.problem.by_offsets and r.problem.rows < 2 * r.problem.groups


ROWS: Table = (
    choice.NEEDS_A_CPU,
    choice.takes_only(*FLOATS),
    choice.NEEDS_THE_LIBRARY,
    choice.NEEDS_ONE_DEVICE,
    left_to_xla(
        lambda r: r.step in (Step.PICK, Step.CENTRED_TOTAL), "only forward mode runs this step"
    ),
    left_to_xla(lambda r: r.step is Step.ROUTE and r.problem.gathers, "it scatters few numbers"),
    left_to_xla(
        lambda r: r.step.is_backward and r.problem.is_linked and _is_single_group(r),
        "XLA fuses a broadcast product into whatever reads it",
    ),
    left_to_xla(
        lambda r: r.step is Step.SOFTMAX and (r.problem.by_offsets or r.problem.dtype != "float32"),
        "its passes choose their own kernels",
    ),
    slower(
        _is_a_look_up,
        "XLA fuses each row's look-up of its group into whatever reads it",
        shown_by="sum by ids",
    ),
    slower(
        _has_tiny_groups,
        "the groups are too small to pay for the native kernels' counts",
        shown_by="max of tiny segments",
    ),
    native(lambda r: r.step is Step.SUMMARY, lambda _: Native(cpp.summary)),
    native(lambda r: r.step is Step.SOFTMAX, lambda _: Native(cpp.softmax)),
    native(lambda r: r.problem.is_linked, lambda _: Native(cpp.linked)),
    native(always, lambda _: Native(cpp.plain)),
    reference(lambda r: r.step in _FORMULAS, lambda r: Formulas(r.run)),
    xla(
        lambda r: r.step is Step.ROUTE and r.problem.gathers and r.is_for_one_cpu,
        lambda r: OneKernel("a scatter of numbers", functools.partial(route_to_table, r.run)),
    ),
    reference(lambda r: r.problem.is_linked, lambda r: Gathering(r.run)),
    xla(lambda r: r.problem.groups == 1, lambda r: SingleGroup(r.target.may_drop_nan)),
    xla(lambda r: r.tuned_for == "gpu", lambda _: GpuRows()),
    reference(always, lambda _: ReferenceRows()),
)

PRODUCTS: Table = (
    left_to_xla(always, "there is no native kernel for a product"),
    reference(always, lambda _: OneKernel("scatters of short runs", over_batch(products.in_runs))),
)


def _adds_many_spans(r: Request[Spans]) -> bool:
    """Whether this gradient could add more spans into one block than a running total should."""
    return r.step is Step.SPREAD and r.problem.groups > long_sums.SHORT


def _suits_a_product(r: Request[Spans]) -> bool:
    """The matrix is no larger than twice the values, and a running total stays accurate."""
    problem, features = r.problem, _features(r)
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
