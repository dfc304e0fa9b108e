"""Which kernel pools rows, and why. The `slower` rules come from the benchmarks' sweep."""

import functools

from jaxpool._kernels.common import choice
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
from jaxpool._kernels.rows.problem import Rows
from jaxpool._kernels.rows.statistics import products

_FORMULAS = (Step.SUMMARY, Step.SOFTMAX)


def _is_single_group(r: Request[Rows]) -> bool:
    """Whether each example is one group of the rows as they lie, as a padded sequence is."""
    return r.problem.groups == 1 and not r.problem.gathers


def _is_a_look_up(r: Request[Rows]) -> bool:
    """Whether this is a gradient in which each row only reads a value of its group, by its id."""
    problem = r.problem
    # With offsets, XLA must first compute each row's id from them. That is worth its cost only for
    # a single group, or if the gradients of several statistics can then share one pass.
    has_ids = not problem.by_offsets or _is_single_group(r) or problem.is_one_of_several
    return r.step.is_backward and has_ids and not problem.gathers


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
