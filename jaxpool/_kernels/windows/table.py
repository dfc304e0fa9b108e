"""Which kernel pools windows, and why. The `slower` rules come from the benchmarks' sweep."""

import dataclasses
import math

from jaxpool._core import compat
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import is_symbolic
from jaxpool._kernels.common import choice
from jaxpool._kernels.common.choice import (
    Request,
    Table,
    always,
    around,
    cannot,
    left_to_xla,
    native,
    reference,
    slower,
    takes_only,
    xla,
)
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.native.calls import BYTES, FLOATS, Native
from jaxpool._kernels.windows.adapters.boundaries import Extending, extended_shapes
from jaxpool._kernels.windows.native import masked_rows
from jaxpool._kernels.windows.native import whole_axes as cpp_whole
from jaxpool._kernels.windows.native import windows as cpp
from jaxpool._kernels.windows.portable.blocks import (
    FEWEST_TO_VECTORISE,
    LONGEST_BLOCK,
    AxesInBlocks,
)
from jaxpool._kernels.windows.portable.cpu import (
    MOST_SLICES,
    CpuWindows,
    are_disjoint,
    are_few_strided_taps,
    are_small_and_disjoint,
)
from jaxpool._kernels.windows.portable.gpu import GpuWindows
from jaxpool._kernels.windows.portable.listed_taps import ListedTaps
from jaxpool._kernels.windows.portable.onnx import OnnxWindows
from jaxpool._kernels.windows.portable.reference import ReferenceWindows
from jaxpool._kernels.windows.portable.runs import FootprintInRuns, pays
from jaxpool._kernels.windows.portable.tpu import TpuWindows
from jaxpool._kernels.windows.portable.whole_axes import WholeAxes
from jaxpool._kernels.windows.problem import Windows

# The C++ takes no footprint larger than this, since it lists every tap for each pixel at a border.
_LARGEST_FOOTPRINT = 1024
# The C++ reads a boundary of up to this width in place. For a wider one a padded copy is cheaper,
# since the C++ can then use its kernels for sliding windows.
_WIDEST_BOUNDARY = 12
# For a gradient of more elements than this, the allocator may map new memory in each call, whose
# first use causes page faults. The C++ asks for huge pages, and so spends far less time on those
# faults than XLA does.
_LARGE_GRADIENT = 3_000_000
# Up to this many elements, writing a masked copy of the input costs less than the extra kernels
# with which `portable/blocks.py` avoids that copy.
_CHEAP_COPY = 2**14
# Up to this many positions, the C++ finds winners in a masked copy several times as fast as the two
# passes of `portable/blocks.py` do without one.
_LONGEST_COPIED_AXIS = 64
# The float32 numbers in an AVX2 vector. Loops over fewer channels cannot fill one, and are slow.
_CHANNELS_OF_A_VECTOR = 8


def channels_of(r: Request[Windows]) -> int:
    """How many elements lie side by side after the pooled axes."""
    shape = r.shapes[0]
    return math.prod(shape[len(shape) + r.problem.axes[-1].position + 1 :])


def fills_vectors(r: Request[Windows]) -> bool:
    return channels_of(r) >= _CHANNELS_OF_A_VECTOR


def _is_flattened(r: Request[Windows]) -> bool:
    return cpp_whole.applies(r.problem)


def _in_cpp(r: Request[Windows]) -> Windows:
    return cpp_whole.flattened(r.problem) if _is_flattened(r) else r.problem


def has_wide_boundary(r: Request[Windows]) -> bool:
    return any(a.boundary and max(a.low, a.high) > _WIDEST_BOUNDARY for a in r.problem.axes)


def _has_few_channels(r: Request[Windows]) -> bool:
    """Whether so few channels follow the pooled axes that XLA's reduction is slow.

    Even a single one counts: after a bias, XLA can take twenty times as long as the C++.
    """
    return r.problem.axes[-1].position != -1 and channels_of(r) <= (
        16 if r.problem.area >= 64 else 8
    )


def _suits_blocks(r: Request[Windows]) -> bool:
    """Whether whole axes are very short, or come with a mask or terms that XLA should fuse."""
    problem = r.problem
    is_whole_forward = problem.is_whole and not r.step.is_backward
    if not (r.is_for_one_cpu and is_whole_forward) or is_symbolic(*r.shapes[0]):
        return False
    is_short, has_mask = problem.area <= LONGEST_BLOCK, len(r.shapes) == 2
    is_large = math.prod(r.shapes[0]) > _CHEAP_COPY and problem.dtype.itemsize >= 4
    # With few channels, the blocks of an example must together be enough to fill a vectorised loop.
    is_large = is_large and (
        fills_vectors(r) or problem.area * channels_of(r) >= FEWEST_TO_VECTORISE
    )
    if r.step is Step.EXTREME_AND_WINNER:
        return has_mask and (is_short or (is_large and problem.area > _LONGEST_COPIED_AXIS))
    is_computed = has_mask or problem.pools_terms
    return r.step in (Step.TOTAL, Step.EXTREME) and (is_short or (is_large and is_computed))


def _suits_masked_rows(r: Request[Windows]) -> bool:
    is_long = r.problem.is_whole and r.problem.area > LONGEST_BLOCK
    return is_long and fills_vectors(r) and masked_rows.applies(r.step, r.problem, r.shapes)


def _is_small_problem(r: Request[Windows]) -> bool:
    """Whether each example has too few elements to pay for a native loop."""
    most = 256 if r.problem.axes[-1].position == -1 else 16
    is_small = r.problem.is_whole and r.problem.area * channels_of(r) <= most
    return is_small and (r.step is not Step.EXTREME_AND_WINNER or r.problem.area <= MOST_SLICES)


def _xla_reduces_as_fast(r: Request[Windows]) -> bool:
    is_sum = r.step is Step.TOTAL and compat.CPU_SUMS_ARE_FAST
    is_extreme = r.step is Step.EXTREME and len(r.shapes) == 1 and not r.target.may_drop_nan
    is_wide = r.problem.dtype.itemsize >= 4 and not _has_few_channels(r)
    return r.problem.is_whole and is_wide and (is_sum or is_extreme)


def _xla_routes_disjoint_windows_as_fast(r: Request[Windows]) -> bool:
    if r.problem.dtype.itemsize != 4 or not r.step.is_backward:
        return False
    if math.prod(r.problem.input_shape(r.shapes[0])) > _LARGE_GRADIENT:
        return False
    if r.step is Step.SPREAD:
        return are_disjoint(r.problem)
    is_cropped = any(axis.out * axis.window != axis.size for axis in r.problem.axes)
    return are_small_and_disjoint(r.problem) and not is_cropped and fills_vectors(r)


def _xla_pools_disjoint_windows_as_fast(r: Request[Windows]) -> bool:
    size = r.problem.dtype.itemsize
    # 16-bit floats are left to the C++, since XLA converts them back and forth at each tap of a
    # max.
    is_extreme = r.step is Step.EXTREME and size in (1, 4)
    is_sum = r.step is Step.TOTAL and size <= 4 and (size > 1 or r.problem.mode is Reduction.SUM)
    # With few channels the C++ must transpose the input, which does not pay for a few taps. So XLA
    # gets those windows even if they overlap.
    suits = are_small_and_disjoint if fills_vectors(r) or size != 4 else are_few_strided_taps
    return (is_extreme or is_sum) and suits(r.problem)


def _skips_most_elements(r: Request[Windows]) -> bool:
    """Whether a forward step reads at most half of its input, in no more taps than that has
    elements.
    """
    # 16-bit floats are left to the C++, since XLA converts them back and forth at each tap.
    if r.step not in (Step.TOTAL, Step.EXTREME) or r.problem.dtype.itemsize == 2:
        return False
    axes = r.problem.axes
    if not r.problem.is_uniform or any(axis.is_padded or axis.adaptive for axis in axes):
        return False
    elements = math.prod(axis.size for axis in axes)
    taps = math.prod(axis.out * axis.window for axis in axes)
    # Every tap lies at a multiple of the stride plus a multiple of the dilation.
    spacing = math.prod(math.gcd(axis.stride, axis.dilation) for axis in axes)
    return taps <= (elements if spacing > 1 else elements // 2)


def _tuned(platform: str) -> choice.Condition:
    """Returns the condition for the kernels that are tuned for `platform`. They take only windows
    of static size, without a footprint or a filter.
    """

    def applies(r: Request[Windows]) -> bool:
        is_plain = r.problem.is_uniform and r.problem.has_bit_fields and not r.problem.is_whole
        is_static = not any(axis.is_symbolic for axis in r.problem.axes)
        return r.tuned_for == platform and is_plain and is_static

    return applies


GEOMETRY_IN_CPP = (
    cannot(
        lambda r: cpp.rank(_in_cpp(r)) > 3,
        "the native kernels pool up to 3 axes, counting any gap between them as one",
    ),
    cannot(
        lambda r: not _in_cpp(r).has_bit_fields,
        "the native kernels cannot number the taps of this window",
    ),
)
FOOTPRINT_IN_CPP = cannot(
    lambda r: r.problem.footprint and r.problem.area > _LARGEST_FOOTPRINT,
    f"the native kernels take footprints of up to {_LARGEST_FOOTPRINT} entries",
)


def on_a_padded_copy(condition: choice.Condition) -> choice.Rule:
    def of_the_copy(r: Request[Windows]) -> Request[Windows]:
        shapes = extended_shapes(r.step, r.problem, r.shapes)
        return dataclasses.replace(r, problem=r.problem.extended, shapes=shapes)

    return around(condition, of_the_copy, lambda _, inner: Extending(inner))


WINDOWS: Table = (
    on_a_padded_copy(has_wide_boundary),
    choice.NEEDS_A_CPU,
    left_to_xla(lambda r: r.problem.mode is Reduction.DRAWN, "the caller chose the winners"),
    FOOTPRINT_IN_CPP,
    *GEOMETRY_IN_CPP,
    takes_only(*FLOATS, *BYTES),
    choice.NEEDS_THE_LIBRARY,
    choice.NEEDS_ONE_DEVICE,
    left_to_xla(lambda r: r.step is Step.PICK, "only forward mode reads at the winners"),
    left_to_xla(
        lambda r: _is_flattened(r) and r.step.is_backward,
        "XLA fuses a broadcast into whatever reads it",
    ),
    native(_suits_masked_rows, lambda _: Native(masked_rows.extreme_and_winner)),
    slower(
        _suits_blocks,
        "XLA fuses blocks of whole axes with their mask, weights and input",
        shown_by="masked mean of an axis",
    ),
    slower(
        _xla_reduces_as_fast,
        "XLA reduces whole axes as fast, and fuses that with its input",
        shown_by="mean of an axis",
    ),
    slower(
        lambda r: _xla_pools_disjoint_windows_as_fast(r) or _xla_routes_disjoint_windows_as_fast(r),
        "XLA is as fast on small windows that do not overlap, and fuses that with nearby work",
        shown_by="mean k2 s2",
    ),
    slower(
        _skips_most_elements,
        "XLA computes only those elements of its input that the windows read",
        shown_by="max k6 s6, dilation 2",
    ),
    slower(
        lambda r: pays(r.problem),
        "a large footprint costs XLA its runs, and not its taps",
        shown_by="max over a disk",
    ),
    slower(
        _is_small_problem,
        "the pooled axes are too short to pay for a native loop",
        shown_by="max of short rows",
    ),
    native(_is_flattened, lambda _: Native(cpp_whole.masked)),
    native(always, lambda _: Native(cpp.masked)),
    on_a_padded_copy(lambda r: r.problem.has_boundary),
    xla(_tuned("cpu"), lambda r: CpuWindows(r.target.may_drop_nan, r.target.is_local)),
    xla(_tuned("gpu"), lambda r: GpuWindows(r.target.may_drop_nan, r.target.is_local)),
    xla(
        _tuned("tpu"),
        lambda r: TpuWindows(r.target.may_drop_nan, r.target.mesh, r.target.platform == "tpu"),
    ),
    xla(_tuned("onnx"), lambda _: OnnxWindows()),
    xla(_suits_blocks, lambda r: AxesInBlocks(r.target.may_drop_nan)),
    xla(lambda r: pays(r.problem), lambda _: FootprintInRuns()),
    reference(lambda r: not r.problem.is_uniform, lambda _: ListedTaps()),
    reference(lambda r: r.problem.is_whole, lambda r: WholeAxes(r.target.may_drop_nan)),
    reference(always, lambda _: ReferenceWindows()),
)
