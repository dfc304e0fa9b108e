"""Says which kernels the poolings of a spec, a function or a model get, and why."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxpool._core import checks
from jaxpool._kernels import tables
from jaxpool._kernels.common.choice import PLATFORMS
from jaxpool._primitives import programs
from jaxpool._primitives.programs import TracedCall
from jaxpool._primitives.steps import Runner
from jaxpool._window.explain import UNLESS_SPLIT, of_spec
from jaxpool._window.spec import PoolSpec

_GPUS = dict.fromkeys(("cuda", "rocm", "metal"), "gpu")


def _platform(name: str | None) -> str:
    if name is None:
        device = jax.config.values["jax_default_device"] or jax.default_backend()
        name = getattr(device, "platform", device)
        return name if name in PLATFORMS else "gpu"
    return checks.choice("platform", name, PLATFORMS, _GPUS)


def _is_array(value: object) -> bool:
    return isinstance(value, (jax.Array, jax.ShapeDtypeStruct, np.ndarray))


def _is_a_shape(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.dtype.kind in "iu"
    return not _is_array(value)


def _traced(function: Callable[..., object], arguments: object, keywords: object) -> Any:
    """Traces a call of `function`. Only arrays are traced, so that a window's shape or a mode stays
    a Python value.

    A model that is a tree of arrays is rebuilt from traced ones. Its call may then change its own
    state, as batch normalisation does, and the caller's model stays untouched.
    """
    leaves, tree = jax.tree.flatten((function, arguments, keywords))

    def call(arrays: dict[int, jax.Array]) -> list[jax.Array]:
        traced = [arrays.get(at, leaf) for at, leaf in enumerate(leaves)]
        own, given, named = jax.tree.unflatten(tree, traced)
        return [leaf for leaf in jax.tree.leaves(own(*given, **named)) if _is_array(leaf)]

    return jax.make_jaxpr(call)({at: x for at, x in enumerate(leaves) if _is_array(x)}).jaxpr


def _shapes(operands: Sequence[Any], results: Sequence[Any]) -> str:
    first, last = (
        f"{arrays[0].dtype}{list(arrays[0].shape)}" if arrays else "constants"
        for arrays in (operands, results)
    )
    return f"{first} -> {last}"


def _steps(call: TracedCall, platform: str) -> Iterator[tuple[str, str]]:
    """What each step of a call computes, and how."""
    # Incidental steps, such as counts, are listed only if the call has no other steps.
    main = [step for step in call.steps if not step.call.problem.is_incidental]
    for step, own, operands, results in main or call.steps:
        shapes = [operand.shape for operand in own.split(operands)[0]]
        choice = Runner(own.implementation).choose(step, own.problem, shapes, platform)
        what = f"{own.problem.describe(step)}: {_shapes(operands, results)}"
        if reason := tables.reason_for_shortcut(step, own.problem):
            what += f"\n      a shortcut: {reason}"
        yield what, str(choice)
    if not call.steps:
        how = "xla: it is made of JAX's own operations, which no table has a choice about"
        if call.uses_reference:
            how = "reference: it was asked for, or this JAX needs it; JAX's stable operations"
        yield _shapes(call.operands, call.results), how


def _listing(calls: Sequence[TracedCall], platform: str) -> str:
    lines, is_native = [], False
    for number, call in enumerate(calls, 1):
        lines.append(f"{number}. {call.name}" + (f" in {call.scope}" if call.scope else ""))
        for what, how in dict.fromkeys(_steps(call, platform)):
            lines += [f"   {what}", f"      {how}"]
            is_native |= how.startswith("native")
    if is_native:
        lines.append(f"This holds on one device ({UNLESS_SPLIT}).")
    return "\n".join(lines) or "No result of this function depends on a call of jaxpool."


def explain(
    spec: PoolSpec | Callable[..., object],
    *arguments: Any,
    platform: str | None = None,
    **keywords: Any,
) -> str:
    """Says which kernels run on one device, and why. Nothing is compiled or computed.

    `explain(function, *arguments, **keywords)` traces any function or model, and lists each pooling
    in it with its steps, their shapes, their kernels and the reasons. In place of an array, a
    `jax.ShapeDtypeStruct` will do. For the backward pass too, explain the function's `jax.grad`.

    `explain(spec, input_shape, dtype="float32", mask=None, weights=None)` explains a `PoolSpec`
    forward. The first word is then "native", "xla" or "reference". A mask or weights can change the
    kernel, and True will do for either.

    Args:
        platform: "cpu", "gpu" or "tpu", which need not be present. Default: the default device's.

    Examples:
        >>> print(explain(PoolSpec("max", (2, 2), 2), (8, 32, 32, 3), "float32", platform="tpu"))
        xla: the native kernels run on CPUs, and this is for a TPU; `reduce_window` and ...
        max pooling, window 2x2, strides (2, 2): float32[8, 32, 32, 3] -> float32[8, 16, 16, 3]
        >>> print(explain(jaxpool.max_pool, jnp.ones((8, 32, 32, 3)), (3, 3), platform="gpu"))
        1. pool_windows
           max of windows 3x3: float32[8, 32, 32, 3] -> float32[8, 30, 30, 3]
              xla: the native kernels run on CPUs, and this is for a GPU; one fused kernel ...
    """
    target = _platform(platform)
    if isinstance(spec, PoolSpec) and (not arguments or _is_a_shape(arguments[0])):
        return of_spec(spec, *arguments, platform=target, **keywords)
    if not callable(spec):
        raise TypeError(
            '`spec` must be a function, a model or a PoolSpec, such as PoolSpec("max", (2, 2), 2), '
            f"got {checks.shown(spec)}."
        )
    if arguments and not any(map(_is_array, jax.tree.leaves((arguments, keywords)))):
        raise TypeError(
            "`spec` is a function, so pass the arrays to call it with, or a `jax.ShapeDtypeStruct` "
            "for each. Only a PoolSpec takes a shape."
        )
    return _listing(programs.calls_in(_traced(spec, arguments, keywords)), target)
