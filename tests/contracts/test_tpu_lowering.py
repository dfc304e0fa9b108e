"""Nothing can be compiled for a TPU here, so jaxpool keeps to what the plain way lowers to."""

import re

import jax
import pytest
from support.versions import lenient_promotion

from jaxpool.check import cases
from jaxpool.check.jobs.base import as_pass

# Elementwise operations, slices and plain reductions are cheap on a TPU. These may not be.
COSTLY = "reduce_window|select_and_scatter|scatter|gather|sort|while|dot_general|custom_call"
_HUBS = {"sort"}, "One id in 256 is sorted, to give the large groups their spare totals."
DEPARTURES = {
    "DLRM": _HUBS,
    "Regions": _HUBS,
    "Mesh": _HUBS,
    "Hub nodes: segment sum": _HUBS,
    "GCN": _HUBS,
    "GAT": _HUBS,
    "Edge softmax": _HUBS,
    "Coreference: mean": (
        {"while"},
        "Only if the product meets NaN, which must stay in its spans.",
    ),
    "Coreference: max": ({"gather", "scatter"}, "The plain way reads every row for every span."),
    "Audio": ({"reduce_window"}, "These bins are regular windows, which Flax pools so."),
    "Fast R-CNN": ({"scatter"}, "The first of tied pixels takes the whole gradient."),
}


def operations(function, case):
    traced = jax.jit(as_pass(function, case.passes[-1])).trace(*jax.eval_shape(case.arguments))
    program = traced.lower(lowering_platforms=("tpu",)).as_text()
    return set(re.findall(rf"stablehlo\.({COSTLY})\b", program))


@pytest.mark.parametrize(
    "case", [case for case in cases.models() if case.job.plain], ids=lambda case: case.name
)
def test_the_default_adds_no_costly_operation(case):
    with lenient_promotion():
        ours, plain = operations(case.job.call, case), operations(case.job.plain, case)
    listed = (added for start, (added, _) in DEPARTURES.items() if case.name.startswith(start))
    assert ours - plain <= next(listed, set())
    assert ("select_and_scatter" in ours) == ("select_and_scatter" in plain)
