"""The only place that chooses kernels: by implementation, problem and platform."""

import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh

from jaxpool._core import compat
from jaxpool._core.groups import Reduction
from jaxpool._core.sizes import is_symbolic
from jaxpool._core.types import Implementation, Shape
from jaxpool._kernels.boxes import native as regions
from jaxpool._kernels.boxes.accelerators import RegionsAtOnce, RegionsByMasks
from jaxpool._kernels.boxes.problem import Regions
from jaxpool._kernels.boxes.reference import RegionsInChunks
from jaxpool._kernels.common.problem import Kernel, Kernels, Problem, Rerouting, Results, Step
from jaxpool._kernels.native import library, slower
from jaxpool._kernels.placement.blocks import PlacementInBlocks
from jaxpool._kernels.placement.reference import ReferencePlacement
from jaxpool._kernels.rows import native as rows
from jaxpool._kernels.rows import native_links as links
from jaxpool._kernels.rows.gathering import ReferenceLinks
from jaxpool._kernels.rows.gpu import GpuLoneSegment, GpuSegments
from jaxpool._kernels.rows.lone import LoneSegment
from jaxpool._kernels.rows.problem import Placement, RowProblem, Segments, Spans
from jaxpool._kernels.rows.reference import ReferenceSegments
from jaxpool._kernels.rows.spans import SpansByProducts
from jaxpool._kernels.rows.summary import Links
from jaxpool._kernels.windows import native as windows
from jaxpool._kernels.windows import native_whole_axes as whole_axes
from jaxpool._kernels.windows.boundaries import Extending
from jaxpool._kernels.windows.cpu import CpuWindows
from jaxpool._kernels.windows.gpu import GpuWindows
from jaxpool._kernels.windows.listed_taps import ListedTaps
from jaxpool._kernels.windows.onnx import OnnxWindows
from jaxpool._kernels.windows.problem import Windows
from jaxpool._kernels.windows.reference import ReferenceWindows
from jaxpool._kernels.windows.stages import Variances
from jaxpool._kernels.windows.tpu import TpuWindows
from jaxpool._kernels.windows.whole_axes import WholeAxes

PLATFORMS = ("cpu", "gpu", "tpu")
Result = TypeVar("Result")
Work: TypeAlias = tuple[Step, Sequence[Shape]]  # a step, and the shapes of its operands


@dataclasses.dataclass(frozen=True)
class Target:
    """Where a kernel will run."""

    platform: str  # one of PLATFORMS, or "onnx" under jax2onnx
    is_local: bool = True  # it sees what one device holds, in this very process
    mesh: AbstractMesh | None = None  # otherwise, if known, the one that XLA splits it over

    @property
    def may_drop_nan(self) -> bool:
        """Whether XLA's own max can lose a NaN here."""
        return self.platform == "cpu"


@dataclasses.dataclass(frozen=True)
class Choice:
    implementation: str
    kernels: Kernels
    reason: str


def _reference(problem: Problem, target: Target) -> Kernels:
    match problem:
        case Windows(has_boundary=True):
            return Extending(_reference(problem.extended, target))
        case Windows(mode=Reduction.VAR | Reduction.STD):
            return Variances()
        case Windows(is_uniform=False):
            return ListedTaps()
        case Windows(is_whole=True):
            return WholeAxes(target.may_drop_nan)
        case Windows():
            return ReferenceWindows()
        case Segments():
            return ReferenceSegments()
        case Links():
            return ReferenceLinks(ReferenceSegments())
        case Spans():
            return SpansByProducts(target.platform == "cpu")
        case Placement():
            return ReferencePlacement()
        case Regions():
            return RegionsInChunks(2**16, target.is_local)
    raise NotImplementedError(f"There are no kernels for {type(problem).__name__}")


def _xla(problem: Problem, tuned_for: str, target: Target) -> Kernels:
    """The portable kernels that are tuned for a platform, which need not be the target's."""
    may_drop_nan = target.may_drop_nan
    match problem:
        case Windows(has_boundary=True):
            return Extending(_xla(problem.extended, tuned_for, target))
        case Windows(mode=Reduction.VAR | Reduction.STD):
            return Variances(GpuWindows.single_pass_area) if tuned_for == "gpu" else Variances()
        case Windows(is_whole=False, is_uniform=True, has_bit_fields=True) if not any(
            axis.is_symbolic for axis in problem.axes
        ):
            by_platform: dict[str, Kernels] = {
                "cpu": CpuWindows(may_drop_nan, target.is_local),
                "gpu": GpuWindows(may_drop_nan),
                "tpu": TpuWindows(may_drop_nan, target.mesh, target.platform == "tpu"),
                "onnx": OnnxWindows(),
            }
            return by_platform[tuned_for]
        case Segments(groups=1):
            return LoneSegment(may_drop_nan)
        case Segments() if tuned_for == "gpu":
            return GpuSegments()
        case Placement() if tuned_for in ("gpu", "tpu") and target.is_local and problem.sides:
            return PlacementInBlocks()
        case Links(groups=1) if tuned_for == "gpu" and target.is_local:
            return ReferenceLinks(GpuLoneSegment(may_drop_nan))
        case Links():
            segments = LoneSegment(may_drop_nan) if problem.groups == 1 else ReferenceSegments()
            return ReferenceLinks(segments, tuned_for == "cpu" and target.is_local)
        case Regions() if tuned_for != "cpu":
            if RegionsByMasks.suits(problem):
                return RegionsByMasks(2**23, target.is_local, may_drop_nan)
            few = RegionsAtOnce.suits(problem)
            return RegionsAtOnce() if few else RegionsInChunks(2**23, target.is_local)
    return _reference(problem, target)


@dataclasses.dataclass(frozen=True)
class _Native:
    own: Callable[[Step], Kernel | None]
    others: Kernels  # for the steps that the C++ lacks

    @property
    def description(self) -> str:
        return f"C++ with {library.load().instruction_set} instructions"

    def kernel(self, step: Step) -> Kernel:
        return self.own(step) or self.others.kernel(step)


def _native(problem: Problem, others: Kernels, target: Target) -> Kernels | str:
    """The native kernels, or why they cannot run."""
    if target.platform != "cpu":
        return f"the native kernels run on CPUs, and this is for a {target.platform.upper()}"
    match problem:
        case Windows() if windows.wants_padded_copy(problem):
            extended = problem.extended
            native = _native(extended, _xla(extended, "cpu", target), target)
            return native if isinstance(native, str) else Extending(native)
        case Windows() if whole_axes.applies(problem):
            obstacle, own = windows.obstacle(whole_axes.flattened(problem)), whole_axes.kernel
        case Windows():
            obstacle, own = windows.obstacle(problem), windows.kernel
        case Links():
            obstacle, own = links.obstacle(problem), functools.partial(links.kernel, problem)
        case Spans():
            return "the native kernels take spans in stages"
        case RowProblem():
            obstacle, own = rows.obstacle(problem), functools.partial(rows.kernel, problem)
        case Regions():
            obstacle, own = regions.obstacle(problem), regions.kernel
    return obstacle or library.load().failure or _Native(own, others)


def choose(
    problem: Problem, implementation: Implementation, target: Target, work: Work | None = None
) -> Choice:
    """The kernels that run. An implementation that was asked for runs, or raises."""
    asked = "it was asked for"
    if implementation == "reference":
        return Choice("reference", _reference(problem, target), asked)
    _, _, tuned_for = (implementation or "").partition(":")
    portable = _xla(problem, tuned_for or target.platform, target)
    if implementation not in (None, "native"):
        return Choice("xla", portable, asked)
    native = _native(problem, portable, target)
    if implementation == "native":
        if isinstance(native, str):
            raise ValueError(f'`implementation`="native" cannot run: {native}. Leave it as None.')
        return Choice("native", native, asked)
    if isinstance(native, str):
        return Choice("xla", portable, native)
    if not target.is_local:
        return Choice("xla", portable, "the program is exported, or XLA splits it across devices")
    if work and (why := slower.reason(work[0], problem, work[1])):
        return Choice("xla", portable, why)
    return Choice("native", native, "the native kernels cover this case")


def by_platform(
    implementation: Implementation,
    x: Array,
    *,
    cpu: Callable[[Array], Result],
    accelerator: Callable[[Array], Result],
) -> Result:
    """Chooses between two formulas that are no problem's step. `cpu` is also the reference."""
    if implementation in (None, "xla") and not compat.exporting_to_onnx():
        return lax.platform_dependent(x, cpu=cpu, default=accelerator)
    return accelerator(x) if implementation in ("xla:gpu", "xla:tpu") else cpu(x)


def prefers_product(problem: Spans, features: int) -> bool:
    """Whether an accelerator should sum these spans by a matrix product, and not in stages."""
    if is_symbolic(problem.rows, features) or not jnp.issubdtype(problem.dtype, jnp.floating):
        return False
    # The matrix is no larger than twice the values, and a running total stays accurate.
    is_small = problem.groups <= min(128, 2 * features) and problem.rows <= 4096
    return is_small and problem.dtype.itemsize >= 2


@functools.cache
def _can_compile_for_tpu() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def may_route_from_input(problem: Problem, implementation: Implementation) -> bool:
    """Whether the backward pass may want the input. This is asked before the platform is known."""
    if not (
        implementation == "xla:tpu" or (implementation in (None, "xla") and _can_compile_for_tpu())
    ):
        return False
    return _route_from_input(problem, _xla(problem, "tpu", Target("tpu"))) is not None


def _route_from_input(problem: Problem, kernels: Kernels) -> Kernel | None:
    return kernels.route_from_input(problem) if isinstance(kernels, Rerouting) else None


def run(
    step: Step,
    problem: Problem,
    implementation: Implementation,
    target: Target,
    operands: Sequence[Array],
    inputs: Sequence[Array] = (),
) -> Results:
    """Does a step. `inputs` are the operands of the forward step, if they were kept."""
    work = step, [operand.shape for operand in operands]
    kernels = choose(problem, implementation, target, work).kernels
    if step is Step.ROUTE and inputs and (route := _route_from_input(problem, kernels)):
        return route(problem, operands[0], *inputs)
    return kernels.kernel(step)(problem, *operands)
