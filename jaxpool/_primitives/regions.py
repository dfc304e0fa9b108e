"""Derivatives for boxes, whose steps take an array for each level, and may depend on the spans."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from jaxpool._core import sharding
from jaxpool._kernels import tables as registry
from jaxpool._kernels.boxes.problem import Regions
from jaxpool._kernels.common.problem import Step
from jaxpool._primitives.call import Bind, Call
from jaxpool._primitives.derivatives import TRANSPOSES

if TYPE_CHECKING:
    from jax.extend.core import Primitive


def _data_operands(step: Step, call: Call) -> int:
    return 1 if step.is_backward else len(cast(Regions, call.problem).levels)


def _times_column(pooled: Array, spans: Array, column: int) -> Array:
    """Each box's bins times its entry in a column of `spans`, in the spans' dtype."""
    factor = jnp.expand_dims(spans[..., column], range(spans.ndim - 1, pooled.ndim))
    return pooled.astype(spans.dtype) * factor


def _jvp(
    bind: Bind, step: Step, primals: Sequence[Array], tangents: Sequence[Array], call: Call
) -> tuple[Sequence[Array], Sequence[object]]:
    """The linear step on the data's tangents, plus each column's tangent times its slope."""
    from jax.interpreters import ad

    problem, count = cast(Regions, call.problem), _data_operands(step, call)
    data, rest = primals[:count], primals[count:]
    if step is Step.EXTREME or step is Step.EXTREME_AND_WINNER:
        results = bind(Step.EXTREME_AND_WINNER, call, *primals)
        linear, rest = Step.PICK, [results[1], *rest]
    else:
        results, linear = bind(step, call, *primals), step

    parts, moved = [], tangents[-2]
    if not all(isinstance(tangent, ad.Zero) for tangent in tangents[:count]):
        parts.append(bind(linear, call, *map(ad.instantiate_zeros, tangents[:count]), *rest))
    slopes = {} if isinstance(moved, ad.Zero) else problem.derivatives()
    for column, slope in slopes.items():
        sloped = functools.partial(bind, linear, dataclasses.replace(call, problem=slope))
        if step.is_backward:
            parts.append(sloped(_times_column(data[0], moved, column).astype(problem.dtype), *rest))
        else:
            parts.append([_times_column(sloped(*data, *rest)[0], moved, column)])

    results = results[:1] if step is Step.EXTREME else results
    changes: list[object] = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    for at, terms in enumerate(zip(*parts, strict=True)):
        wide = problem.dtype if len(terms) == 1 else primals[-2].dtype
        total = functools.reduce(jnp.add, (term.astype(wide) for term in terms))
        changes[at] = total.astype(problem.dtype)
    return results, changes


def _transpose(
    bind: Bind, step: Step, cotangents: Sequence[Array], *operands: Array, call: Call
) -> Sequence[object]:
    from jax.interpreters import ad

    count = _data_operands(step, call)
    dense = map(ad.instantiate_zeros, cotangents)
    found = bind(TRANSPOSES[step], call, *dense, *operands[count:])
    padded = [*found, *[None] * (len(operands) - count)]
    return [
        cotangent if ad.is_undefined_primal(operand) else None
        for cotangent, operand in zip(padded, operands, strict=True)
    ]


def register(primitive: "Primitive", step: Step, bind: Bind) -> None:
    """Puts the rules for boxes in front of those that `primitive` has."""
    from jax.interpreters import ad

    def either(
        own: Callable[..., object], general: Callable[..., object], *given: object, call: Call
    ) -> object:
        if isinstance(call.problem, Regions):
            return own(bind, step, *given, call=call)
        return general(*given, call=call)

    for rules, own in ((ad.primitive_jvps, _jvp), (ad.primitive_transposes, _transpose)):
        if primitive in rules:
            rules[primitive] = functools.partial(either, own, rules[primitive])


def _run(step: Step, problem: Regions, *operands: Array) -> list[Array]:
    def run(*arrays: Array) -> list[Array]:
        target = registry.Target("cpu", False)  # what is right on a CPU is right anywhere
        return jax.tree.leaves(registry.run(step, problem, "reference", target, arrays))

    return sharding.automatically(run, *operands, result=sharding.entries(operands[0]))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _pool(step: Step, problem: Regions, *operands: Array) -> list[Array]:
    return _run(step, problem, *operands)


def _forward(
    step: Step, problem: Regions, *primals: CustomVJPPrimal
) -> tuple[list[Array], tuple[Sequence[Array], Sequence[Array]]]:
    operands = [primal.value for primal in primals]
    results = _pool(step if step is Step.TOTAL else Step.EXTREME_AND_WINNER, problem, *operands)
    levels = operands[:-2] if primals[-2].perturbed else ()
    saved = levels, (*results[1:], *operands[-2:])
    return results[:1] if step is Step.EXTREME else results, saved


def _backward(
    step: Step,
    problem: Regions,
    saved: tuple[Sequence[Array], Sequence[Array]],
    cotangents: Sequence[Array],
) -> tuple[Array | None, ...]:
    (levels, rest), linear = saved, step if step is Step.TOTAL else Step.PICK
    spans, cotangent = rest[-2], cotangents[0]
    if isinstance(cotangent, SymbolicZero):
        cotangent = jnp.zeros(cotangent.shape, cotangent.dtype)
    products = (
        _run(linear, slope, *levels, *rest)[0].astype(spans.dtype) * cotangent.astype(spans.dtype)
        for slope in (problem.derivatives().values() if levels else ())
    )
    columns = [product.sum(range(spans.ndim - 1, product.ndim)) for product in products]
    by_spans = jnp.stack(columns, -1) if columns else None
    return *_run(TRANSPOSES[linear], problem, cotangent, *rest), by_spans, None


_pool.defvjp(_forward, _backward, symbolic_zeros=True)


def apply_reference(step: Step, problem: Regions, *operands: Array) -> Array:
    """The pooled values under `jax.custom_vjp`."""
    return _pool(step, problem, *operands)[0]
