"""Each kernel step as a JAX primitive: every transform works, and the device picks the kernel.

This is the only module that uses `jax.extend` and `jax.interpreters`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh

from jaxpool._core.sharding import vary_together
from jaxpool._kernels import registry as table
from jaxpool._kernels.problems import Problem

_TRANSPOSE = {"total": "spread", "spread": "total", "pick": "route", "route": "pick"}
_PRIMITIVES = {
    step: Primitive(f"jaxpool_{step}") for step in (*_TRANSPOSE, "extreme", "extreme_and_winner")
}


def apply(step: str, *operands: Array, problem: Problem, implementation: str | None) -> Any:
    results = _PRIMITIVES[step].bind(
        *vary_together(*operands), problem=problem, implementation=implementation
    )
    return tuple(results) if len(results) > 1 else results[0]


def _abstract(
    step: str, data: Any, *rest: Any, problem: Problem, implementation: str | None
) -> list[Any]:
    if step in ("spread", "route"):
        return [
            data.update(shape=problem.input_shape(data.shape), dtype=problem.dtype, weak_type=False)
        ]
    dtypes = [problem.result_dtype] + [problem.winner_dtype] * (step == "extreme_and_winner")
    shape = problem.pooled_shape(data.shape)
    return [data.update(shape=shape, dtype=dtype, weak_type=False) for dtype in dtypes]


@functools.partial(jax.jit, static_argnames=("step", "problem", "implementation"))
def _compiled(*operands: Array, step: str, **params: Any) -> Any:
    return _PRIMITIVES[step].bind(*operands, **params)


def _eager(step: str, *operands: Array, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(*operands, step=step, **params)


def _runs_whole(context: Any) -> bool:
    """Whether a custom call would see just what its device holds, in this very process."""
    if context.lowering_parameters.for_export:
        return False
    axes = context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        return all(size == 1 or name in axes.manual_axes for name, size in axes.mesh.shape.items())
    return getattr(axes, "num_devices", 1) == 1


def _lower(
    step: str, platform: str, ctx: Any, *operands: Any, problem: Problem, implementation: str | None
) -> Any:
    whole = _runs_whole(ctx.module_context)
    if implementation == "native":
        if obstacle := table.native_obstacle(problem, platform):
            raise ValueError(f'`implementation`="native" cannot run: {obstacle}. Leave it as None.')
    elif implementation is None:
        native = whole and not table.native_obstacle(problem, platform)
        implementation = "native" if native else "xla"
    kernel = table.kernel(step, problem, implementation, platform, whole)
    # Kernels work on plain local arrays, whatever mesh surrounds them.
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        plain = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in ctx.avals_in]
        rule = mlir.lower_fun(lambda *arrays: jax.tree.leaves(kernel(*arrays)))
        return rule(ctx.replace(avals_in=plain), *operands)


def _batch(
    step: str, axis: Any, operands: Sequence[Array], dims: Sequence[Any], **params: Any
) -> Any:
    """Problems count axes from the end, so a new leading axis changes nothing."""
    if all(dim is None for dim in dims):
        results = _PRIMITIVES[step].bind(*operands, **params)
        return results, [None] * len(results)
    leading = [
        jnp.broadcast_to(operand, (axis.size, *operand.shape))
        if dim is None
        else jnp.moveaxis(operand, dim, 0)
        for operand, dim in zip(operands, dims, strict=True)
    ]
    results = _PRIMITIVES[step].bind(*leading, **params)
    return results, [0] * len(results)


def _linear_jvp(step: str, primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    bind, tangent = _PRIMITIVES[step].bind, ad.instantiate_zeros(tangents[0])
    return bind(*primals, **params), bind(tangent, *primals[1:], **params)


def _transpose(step: str, cotangents: Sequence[Any], data: Any, *rest: Array, **params: Any) -> Any:
    cotangent = ad.instantiate_zeros(cotangents[0])
    return [apply(_TRANSPOSE[step], cotangent, *rest, **params), *[None] * len(rest)]


def _extreme_jvp(step: str, primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    values, winner = apply("extreme_and_winner", *primals, **params)
    guides = primals[1:] if params["problem"].routes_with_guides else ()
    tangent = apply("pick", ad.instantiate_zeros(tangents[0]), winner, *guides, **params)
    if step == "extreme":
        return [values], [tangent]
    return [values, winner], [tangent, ad.Zero(jax.typeof(winner).to_tangent_aval())]


def _register(step: str, primitive: Primitive) -> None:
    def rule(function: Callable, *more: Any) -> Callable:
        return functools.partial(function, step, *more)

    primitive.multiple_results = True
    primitive.def_impl(rule(_eager))
    primitive.def_abstract_eval(rule(_abstract))
    mlir.register_lowering(primitive, rule(_lower, "an accelerator"))
    mlir.register_lowering(primitive, rule(_lower, "cpu"), platform="cpu")
    batching.fancy_primitive_batchers[primitive] = rule(_batch)
    ad.primitive_jvps[primitive] = rule(_linear_jvp if step in _TRANSPOSE else _extreme_jvp)
    if step in _TRANSPOSE:
        ad.primitive_transposes[primitive] = rule(_transpose)


for _step, _primitive in _PRIMITIVES.items():
    _register(_step, _primitive)
