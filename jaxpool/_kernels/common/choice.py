"""Reads a problem's table of kernels: the first rule whose condition holds decides.

A table lists why the native kernels cannot or should not run, then the native kernels, then the
portable ones that are tuned for a platform, and last the reference, which takes any problem.
"""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from jax.sharding import AbstractMesh

from jaxpool._core import compat
from jaxpool._core.types import Implementation, Shape
from jaxpool._kernels.common.problem import Kernels, Problem, Run, Step
from jaxpool._kernels.native import library

PLATFORMS = ("cpu", "gpu", "tpu")
Own = TypeVar("Own", bound=Problem)


@dataclasses.dataclass(frozen=True)
class Target:
    """Where a kernel will run."""

    platform: str | None  # one of PLATFORMS; "onnx" under jax2onnx; or None if it is not known yet
    # Whether the kernel gets one device's own arrays, in a program that is not being exported.
    is_local: bool = True
    # The mesh over which XLA splits the kernel's arrays, if it does so and the mesh is known.
    mesh: AbstractMesh | None = None

    @property
    def may_drop_nan(self) -> bool:
        """Whether XLA's own max can lose a NaN here, as it does on a CPU with older versions of
        jaxlib. An exported program is assumed to, since any version may run it.
        """
        keeps_it = self.is_local and compat.CPU_EXTREMES_ARE_FAST_AND_KEEP_NAN
        return self.platform in ("cpu", None) and not keeps_it


@dataclasses.dataclass(frozen=True)
class Request(Generic[Own]):
    """What a table's conditions may look at."""

    step: Step
    problem: Own
    shapes: Sequence[Shape]  # the shapes of the operands
    implementation: Implementation
    target: Target
    run: Run  # runs other steps, for kernels that are made of them

    @property
    def tuned_for(self) -> str | None:
        """The platform whose portable kernels run. "xla:gpu" asks for a GPU's on any device."""
        return (self.implementation or "").partition(":")[2] or self.target.platform

    @property
    def is_for_one_cpu(self) -> bool:
        """Whether a CPU's portable kernels run, on arrays that XLA does not split."""
        return self.tuned_for == "cpu" and self.target.is_local


class Choice(NamedTuple):
    implementation: str
    kernels: Kernels
    reason: str

    def __str__(self) -> str:
        return f"{self.implementation}: {self.reason}; {self.kernels.description}"


class Kind(enum.Enum):
    CANNOT = enum.auto()  # the native kernels cannot run, and asking for them is an error
    SLOWER = enum.auto()  # the native kernels are slower, and run only if they are asked for
    LEFT_TO_XLA = enum.auto()  # XLA does this step, even if the native kernels are asked for
    NATIVE = enum.auto()
    XLA = enum.auto()
    REFERENCE = enum.auto()
    AROUND = enum.auto()  # a simpler problem's kernels run, inside an adapter


Condition: TypeAlias = Callable[[Request], object]


class Rule(NamedTuple):
    kind: Kind
    condition: Condition
    reason: str | Callable[[Request], str] = ""
    kernels: Any = None
    simpler: Any = None
    shown_by: str | None = None


Table: TypeAlias = Sequence[Rule]


def always(_: Request) -> bool:
    return True


def cannot(condition: Condition, reason: str | Callable[[Request], str]) -> Rule:
    return Rule(Kind.CANNOT, condition, reason)


def slower(condition: Condition, reason: str, shown_by: str) -> Rule:
    """Makes a rule for where the native kernels are slower than XLA. `shown_by` names the case of
    `benchmarks/loops.py` that measures this.
    """
    return Rule(Kind.SLOWER, condition, reason, shown_by=shown_by)


def left_to_xla(condition: Condition, reason: str) -> Rule:
    return Rule(Kind.LEFT_TO_XLA, condition, reason)


def native(condition: Condition, kernels: Callable[[Request], Kernels]) -> Rule:
    return Rule(Kind.NATIVE, condition, "the native kernels cover this case", kernels)


def xla(condition: Condition, kernels: Callable[[Request], Kernels]) -> Rule:
    return Rule(Kind.XLA, condition, kernels=kernels)


def reference(condition: Condition, kernels: Callable[[Request], Kernels]) -> Rule:
    """Makes a rule for the reference kernels. They also run for "xla", if no earlier rule
    applies.
    """
    return Rule(Kind.REFERENCE, condition, kernels=kernels)


def around(
    condition: Condition,
    simpler: Callable[[Request], Request],
    adapter: Callable[[Request, Any], Kernels],
) -> Rule:
    return Rule(Kind.AROUND, condition, kernels=adapter, simpler=simpler)


def takes_only(*names: str) -> Rule:
    return cannot(
        lambda r: r.problem.dtype.name not in names,
        lambda r: f"the native kernels take {', '.join(names)}, not {r.problem.dtype}",
    )


NEEDS_A_CPU = cannot(
    lambda r: r.target.platform != "cpu",
    lambda r: f"the native kernels run on CPUs, and this is for a {str(r.target.platform).upper()}",
)
NEEDS_THE_LIBRARY = cannot(lambda _: library.load().failure, lambda _: str(library.load().failure))
# An FFI call can be neither exported nor split. To run one on split arrays, XLA would first gather
# them on one device.
NEEDS_ONE_DEVICE = Rule(
    Kind.SLOWER,
    lambda r: not r.target.is_local,
    "the program is exported, or XLA splits it across devices",
)


def choose(table: Table, request: Request, why_portable: str | None = None) -> Choice:
    """Returns the kernels that `table` chooses for `request`, with the reason.

    If "native" was asked for and cannot run, it raises. `why_portable` is a reason that has already
    been found for not running the native kernels.
    """
    asked = request.implementation
    insists = asked == "native" and not request.problem.is_incidental
    if asked not in (None, "native"):
        why_portable = "it was asked for"
    for rule in table:
        is_about_native = rule.kind in (Kind.CANNOT, Kind.SLOWER, Kind.LEFT_TO_XLA, Kind.NATIVE)
        if (
            (is_about_native and why_portable)
            or (rule.kind is Kind.SLOWER and insists)
            or (rule.kind is Kind.XLA and asked == "reference")
            or not rule.condition(request)
        ):
            continue
        reason = rule.reason if isinstance(rule.reason, str) else rule.reason(request)
        match rule.kind:
            case Kind.CANNOT if insists:
                raise ValueError(
                    f'`implementation`="native" cannot run: {reason}. Leave it as None.'
                )
            case Kind.CANNOT | Kind.SLOWER | Kind.LEFT_TO_XLA:
                why_portable = reason
            case Kind.AROUND:
                inner = choose(table, rule.simpler(request), why_portable)
                return inner._replace(kernels=rule.kernels(request, inner.kernels))
            case Kind.NATIVE:
                why = "it was asked for" if insists else reason
                return Choice("native", rule.kernels(request), why)
            case _:
                name = "reference" if asked == "reference" else "xla"
                return Choice(name, rule.kernels(request), str(why_portable))
    raise NotImplementedError(f"No rule covers the step {request.step} of {request.problem}")
