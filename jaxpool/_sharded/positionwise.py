"""Tells whether a function treats each position along some axes by itself, by reading its trace.

Only such a function may be given an array with padding along those axes. The answer errs towards
no: an operation that is not listed here counts as mixing positions.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._core import checks

# Where the input's padded axes lie in one array of the trace: for each padded axis, the array's
# axis that corresponds to it, or None if the array does not vary along it.
Places: TypeAlias = tuple[int | None, ...]

_ELEMENTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp complex conj
    convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt
    imag integer_pow is_finite le lgamma log log1p logistic lt max min mul name ne neg not or pow
    real reduce_precision rem reshard round rsqrt select_n sharding_constraint shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh
    xor
""".split()  # noqa: SIM905
_CALLS = (
    "jit",
    "pjit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "checkpoint",
    "remat2",
)
_ALONG_AXES = ("concatenate", "cummax", "cummin", "cumprod", "cumsum", "rev", "sort", "split")
_REDUCTIONS = ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or")


class _Mixes(Exception):
    pass


def _require(holds: bool) -> None:
    if not holds:
        raise _Mixes


def _named_axes(parameters: dict[str, Any]) -> Sequence[int]:
    (axes,) = (
        parameters[k] for k in ("axes", "axis", "dimension", "dimensions") if k in parameters
    )
    return [axes] if isinstance(axes, int) else axes


def _moved(equation: Any, operand: int, at: int) -> int:
    """Returns the axis of the equation's results that axis `at` of one operand becomes. It raises
    `_Mixes` if the operation may mix positions along that axis.
    """
    name, given = str(equation.primitive), equation.params
    before, after = equation.invars[operand].aval.shape, equation.outvars[0].aval.shape
    if name in _ELEMENTWISE:
        return at
    if name in _ALONG_AXES:
        _require(at not in _named_axes(given))
        return at
    if name in (*_REDUCTIONS, "argmax", "argmin", "squeeze"):
        _require(at not in _named_axes(given))
        return at - sum(axis < at for axis in _named_axes(given))
    match name:
        case "broadcast_in_dim":
            return given["broadcast_dimensions"][at]
        case "transpose":
            return given["permutation"].index(at)
        case "slice":
            _require(after[at] == before[at])
            return at
        case "pad":
            _require(not any(given["padding_config"][at]))
            return at
        case "reshape" if given["dimensions"] is None:
            for to, size in enumerate(after):
                if size == before[at] and math.prod(after[:to]) == math.prod(before[:at]):
                    return to
        case "dot_general":
            summed, batch = (pair[operand] for pair in given["dimension_numbers"])
            _require(at not in summed)
            if at in batch:
                return batch.index(at)
            free = [axis for axis in range(len(before)) if axis not in (*summed, *batch)]
            return (len(after) - len(free) if operand else len(batch)) + free.index(at)
        case "conv_general_dilated" if operand == 0 and given["batch_group_count"] == 1:
            source, kernel, target = given["dimension_numbers"]
            # `source` lists the operand's axes by role: the batch at 0, the channels at 1, and then
            # the spatial axes. `kernel` and `target` list their spatial axes in the same places.
            role = source.index(at)
            if role > 1:
                _require(equation.invars[1].aval.shape[kernel[role]] == 1)
                _require(given["window_strides"][role - 2] == given["lhs_dilation"][role - 2] == 1)
                _require(not any(given["padding"][role - 2]))
            _require(role != 1)
            return target[role]
    raise _Mixes


def _followed(jaxpr: Any, inputs: Sequence[Places]) -> list[Places]:
    """Follows the padded axes through `jaxpr`: given where they lie in each input, it returns where
    they lie in each result.
    """
    jaxpr, count = getattr(jaxpr, "jaxpr", jaxpr), len(inputs[0])
    nowhere = (None,) * count
    known = dict(zip(map(id, jaxpr.invars), inputs, strict=True))
    for equation in jaxpr.eqns:
        operands = [known.get(id(variable), nowhere) for variable in equation.invars]
        if all(places == nowhere for places in operands):
            continue
        if str(equation.primitive) in _CALLS:
            inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            results = _followed(inner, operands)
        else:
            found = [
                {_moved(equation, n, at) for n, at in enumerate(column) if at is not None}
                for column in zip(*operands, strict=True)
            ]
            _require(all(len(places) <= 1 for places in found))
            results = [tuple(min(places, default=None) for places in found)] * len(equation.outvars)
        known.update(zip(map(id, equation.outvars), results, strict=True))
    return [known.get(id(variable), nowhere) for variable in jaxpr.outvars]


def is_under_jit() -> bool:
    return checks.is_traced(lax.iota(jnp.int32, 1))


def call(
    function: Callable[..., Array], operands: Sequence[ArrayLike], axes: Sequence[int]
) -> Array | None:
    """Returns `function(*operands)` if that treats each position along `axes` by itself, and
    otherwise None.
    """
    arrays = {n: x for n, x in enumerate(operands) if jnp.ndim(x)}
    # Outside `jit`, whatever does not depend on the arrays is computed at once, so that a layer can
    # create real parameters while it is traced.
    at_once = contextlib.nullcontext if is_under_jit() else jax.ensure_compile_time_eval

    def of_arrays(*traced: Array) -> Array:
        with at_once():
            return function(
                *(dict(enumerate(operands)) | dict(zip(arrays, traced, strict=True))).values()
            )

    inputs = [tuple(at if jnp.shape(x)[at] > 1 else None for at in axes) for x in arrays.values()]
    try:
        trace = jax.make_jaxpr(of_arrays)(*arrays.values())
        (places,) = _followed(trace, inputs)
    # A layer that changes its own state cannot be traced, so any error here gives None. The caller
    # then runs `function` itself, so an error that was not due to tracing is raised there.
    except Exception:
        return None
    if any(found not in (at, None) for at, found in zip(axes, places, strict=True)):
        return None
    return jax.core.eval_jaxpr(trace.jaxpr, trace.consts, *arrays.values())[0]
