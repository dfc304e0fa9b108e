"""Which kernel computes each of the windows' other statistics, and why."""

import functools
import math

from jaxpool._kernels.common import choice
from jaxpool._kernels.common.choice import (
    Table,
    always,
    cannot,
    left_to_xla,
    native,
    reference,
    slower,
    takes_only,
    xla,
)
from jaxpool._kernels.common.problem import OneKernel
from jaxpool._kernels.native.calls import Native
from jaxpool._kernels.windows.native import whole_axes as cpp_whole
from jaxpool._kernels.windows.native import windows as cpp
from jaxpool._kernels.windows.portable.blocks import LONGEST_BLOCK
from jaxpool._kernels.windows.statistics import (
    exponentials,
    moments,
    power_sums,
    quantiles,
    summary,
)
from jaxpool._kernels.windows.table import (
    FOOTPRINT_IN_CPP,
    GEOMETRY_IN_CPP,
    fills_vectors,
    has_wide_boundary,
    on_a_padded_copy,
)

# The most elements that a window of the C++ quantile may span: `kWidestQuantile` in
# src/handlers/windows.h.
_WIDEST_QUANTILE = 2**20
_STAGES = "shifted slices, joined in stages"
_FLOAT32_IN_CPP = (
    choice.NEEDS_A_CPU,
    *GEOMETRY_IN_CPP,
    takes_only("float32"),
    choice.NEEDS_THE_LIBRARY,
    choice.NEEDS_ONE_DEVICE,
)


def _has_short_axes(r: choice.Request) -> bool:
    # With a mask or weights XLA takes more passes, and then wins only on a few channels.
    is_light = len(r.shapes) == 1 or not fills_vectors(r)
    return r.problem.is_whole and r.problem.area <= LONGEST_BLOCK and is_light


_SHORT_AXES = slower(
    _has_short_axes,
    "XLA unrolls short whole axes, where the C++ would pay to set up each example",
    shown_by="std of short rows",
)

FOLDS: Table = (
    cannot(always, "there is no native kernel for this statistic"),
    reference(always, lambda _: OneKernel(_STAGES, summary.in_stages)),
)

MOMENTS: Table = (
    on_a_padded_copy(has_wide_boundary),
    *_FLOAT32_IN_CPP,
    FOOTPRINT_IN_CPP,
    _SHORT_AXES,
    native(lambda r: cpp_whole.applies(r.problem), lambda _: Native(cpp_whole.moments)),
    left_to_xla(lambda r: r.problem.is_whole, "its sums choose their own kernels"),
    native(always, lambda _: Native(cpp.moments)),
    reference(
        always,
        lambda r: OneKernel(
            "two passes" if r.problem.is_whole else _STAGES,
            functools.partial(moments.portable, r.run),
        ),
    ),
)

EXPONENTIALS: Table = (
    *_FLOAT32_IN_CPP,
    left_to_xla(lambda r: not cpp_whole.applies(r.problem), "its passes choose their own kernels"),
    _SHORT_AXES,
    native(always, lambda _: Native(cpp_whole.exponentials)),
    reference(
        always,
        lambda r: OneKernel(
            "the peak, and then the exponentials",
            functools.partial(exponentials.in_two_passes, r.run),
        ),
    ),
)

SLOPES: Table = (
    left_to_xla(lambda r: not r.step.is_backward, "only forward mode runs this step"),
    left_to_xla(has_wide_boundary, "the native kernels read only narrow boundaries in place"),
    *_FLOAT32_IN_CPP,
    FOOTPRINT_IN_CPP,
    native(always, lambda _: Native(cpp.gradient_of_variance)),
    reference(always, lambda r: OneKernel(_STAGES, functools.partial(moments.slopes, r.step))),
)

QUANTILES: Table = (
    *_FLOAT32_IN_CPP,
    cannot(
        lambda r: math.prod(max(a.extent, a.period) for a in r.problem.axes) > _WIDEST_QUANTILE,
        f"the native quantile takes windows that span up to {_WIDEST_QUANTILE} elements",
    ),
    slower(
        lambda r: r.problem.tap_count <= 32,
        "XLA sorts small windows a vector at a time",
        shown_by="median k3",
    ),
    native(always, lambda _: Native(cpp.quantiles)),
    reference(
        always,
        lambda _: OneKernel(
            f"a sorting network for up to {quantiles.LARGEST_NETWORK} taps, and else counts",
            quantiles.portable,
        ),
    ),
)


def _has_native_power(r: choice.Request[power_sums.PowerSums]) -> bool:
    """Whether the C++ takes this sum of powers. It adds in float64, which holds a float32 to the
    seventh power at most.
    """
    fits = r.problem.dtype == "float32" and r.problem.p in range(1, 8)
    return fits and cpp_whole.applies(r.problem)


POWER_SUMS: Table = (
    choice.NEEDS_A_CPU,
    left_to_xla(lambda r: not _has_native_power(r), "its passes choose their own kernels"),
    choice.NEEDS_THE_LIBRARY,
    choice.NEEDS_ONE_DEVICE,
    _SHORT_AXES,
    native(always, lambda r: Native(functools.partial(cpp_whole.power_sums, r.run))),
    xla(
        lambda r: r.tuned_for in ("gpu", "tpu"),
        lambda _: OneKernel("one reduction of peaks and sums", power_sums.in_one_pass),
    ),
    reference(
        always,
        lambda r: OneKernel(
            "the peak, and then the powers", functools.partial(power_sums.from_the_peak, r.run)
        ),
    ),
)
