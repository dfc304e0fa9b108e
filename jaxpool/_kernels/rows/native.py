"""Describes groups of rows, and unpooling, to the C++ kernels."""

import dataclasses
import math
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core.groups import Reduction
from jaxpool._kernels.common.problem import Results, Step
from jaxpool._kernels.native import calls, library
from jaxpool._kernels.native.calls import Attributes, integers
from jaxpool._kernels.rows.portable.reference import ReferenceRows
from jaxpool._kernels.rows.problem import RowProblem, Rows
from jaxpool._kernels.rows.statistics.summary import RESULTS, RowSummary


def _sizes(problem: RowProblem, data: Array) -> Attributes:
    at = data.ndim + problem.position
    return integers(batch=math.prod(data.shape[:at]), rows=problem.rows, groups=problem.groups)


def _wants_float32(problem: Rows, data: Array) -> bool:
    """Whether to cast 16-bit floats to float32 before the call. On short rows, the C++ would
    convert them one number at a time, and would sort the rows if they are out of order.
    """
    in_order = problem.by_offsets or problem.is_sorted
    return problem.dtype.itemsize == 2 and problem.features(data.shape) <= (4 if in_order else 32)


def placement(step: Step, problem: RowProblem, data: Array, *rest: Array) -> Results:
    attributes = _sizes(problem, data) | integers(features=problem.features(data.shape))
    return calls.call("placement", attributes, step, problem, data, *rest)


def plain(step: Step, problem: Rows, data: Array, *rest: Array) -> Results:
    if _wants_float32(problem, data):
        wide = dataclasses.replace(problem, dtype=np.dtype(np.float32))
        results = plain(step, wide, data.astype(wide.dtype), *rest)
        if isinstance(results, tuple):
            return results[0].astype(problem.dtype), results[1]
        return results.astype(problem.dtype)
    attributes = _sizes(problem, data) | integers(features=problem.features(data.shape))
    attributes["by_offsets"] = np.bool_(problem.by_offsets)
    attributes["zeroes_empty"] = np.bool_(problem.zeroes_empty)
    return calls.call("segments", attributes, step, problem, data, *rest)


def _links(problem: Rows, data: Array, heads: int) -> Attributes:
    sizes = integers(
        elements=problem.elements, heads=heads, width=problem.features(data.shape) // heads
    )
    flags = {"by_offsets": np.bool_(problem.by_offsets), "gathers": np.bool_(problem.gathers)}
    return {"digest": library.load().digest, **_sizes(problem, data), **sizes, **flags}


def _or_empty(rows: Array | None) -> Array:
    return jnp.zeros(0, jnp.int32) if rows is None else rows


def linked(step: Step, problem: Rows, data: Array, grouping: Array, *rest: Array) -> Array:
    """Runs a step that gathers or weighs its rows. The C++ has one handler with fixed operands, so
    those that this step lacks are passed as empty arrays.
    """
    rows, factors = problem.split(rest)
    ((shape, dtype),) = problem.results(step, [array.shape for array in (data, grouping, *rest)])
    # A table is never cast, since it may be far larger than the rows that are read from it.
    if not problem.gathers and _wants_float32(problem, data):
        data = data.astype(jnp.float32)
    if step is Step.CENTRED_SPREAD:
        table, centres, scales = factors
        factors = table, jnp.stack([centres, scales])
    factor, guards = factors or [jnp.zeros(0, problem.result_dtype)] * 2
    heads = problem.features(guards.shape) if problem.is_weighted else 1
    target = jax.ShapeDtypeStruct(shape, problem.result_dtype)
    result = jax.ffi.ffi_call(library.load().target("links"), target)(
        data,
        grouping,
        _or_empty(rows),
        factor.astype(problem.result_dtype),
        guards,
        step=str(step),
        weighted=np.bool_(problem.is_weighted),
        **_links(problem, data, heads),
    )
    return result.astype(dtype)


def summary(step: Step, problem: RowSummary, x: Array, grouping: Array, *rest: Array) -> Results:
    rows, (*weights, _) = problem.split(rest)
    # The "centre" is the value from which a variance measures its deviations. The C++ has no
    # separate result for it. It computes the mean in float64, where the sum cannot overflow, so its
    # mean serves as the centre too.
    own_names = ["mean" if name == "centre" else name for name in problem.wanted]
    own = dataclasses.replace(problem, wanted=tuple(n for n in RESULTS if n in own_names))
    results = [jax.ShapeDtypeStruct(*result) for result in own.results(step, [x.shape])]
    wanted = {name: np.bool_(name in own.wanted) for name in RESULTS if name != "centre"}
    heads = problem.features(weights[0].shape) if weights else 1
    found = jax.ffi.ffi_call(library.load().target("summary"), results)(
        x,
        grouping,
        _or_empty(rows),
        weights[0] if weights else jnp.zeros(0, jnp.float32),
        weighted=np.bool_(problem.is_weighted),
        ddof=np.float64(problem.ddof),
        eps=np.float64(problem.eps),
        **wanted,
        **_links(problem, x, heads),
    )
    return tuple(found[own.wanted.index(name)] for name in own_names)


def _needs_no_shift(logits: Array) -> Array:
    """Whether each logit can be exponentiated without subtracting its group's peak. In this range
    the exponentials and their sums are far from overflow and underflow in float32.
    """
    return ((logits >= -20) & (logits <= 40)) | (logits == -jnp.inf)


def softmax(_: Step, problem: Rows, x: Array, ids: Array) -> tuple[Array, Array]:
    """Takes the softmax within each group, by the C++ kernels for sums and maxima.

    The usual recipe first subtracts each group's peak, which costs a pass and a gather. That is
    skipped if all the logits are in a range where their exponentials are safe.
    """

    # This gives each row its group's value. Its result and the logits are flattened, since XLA does
    # not vectorise along a short last axis.
    def of_rows(pooled: Array) -> Array:
        return cast(Array, ReferenceRows().kernel(Step.SPREAD)(problem, pooled, ids)).ravel()

    def shifted(logits: Array) -> Array:
        maxima = dataclasses.replace(problem, mode=Reduction.MAX)
        peak = cast(Array, plain(Step.EXTREME, maxima, logits.reshape(x.shape), ids))
        # A group whose peak is in range is not shifted, so that its result has the same bits
        # whether or not another group made this branch run.
        stays = _needs_no_shift(peak) | ~jnp.isfinite(peak)
        return jnp.exp(logits - of_rows(jnp.where(stays, 0, peak)))

    terms = lax.cond(_needs_no_shift(x.ravel()).all(), jnp.exp, shifted, x.ravel())
    total = cast(Array, plain(Step.TOTAL, problem, terms.reshape(x.shape), ids))
    divisors = of_rows(total)  # Padding gets the divisor 0.
    shares = jnp.where(divisors == 0, 0, terms / divisors)
    return shares.reshape(x.shape), (total != 0).astype(x.dtype)
