"""Each step of a problem as a JAX primitive, so that the platform can choose its kernel.

Primitives rest on interfaces that JAX may change. They are imported and tried on first use, and if
they fail, "reference" runs instead.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar, cast

import jax
import numpy as np
from jax import Array

from jaxpool._core import compat
from jaxpool._core.geometry import whole_axis
from jaxpool._core.groups import Reduction
from jaxpool._core.sharding import automatically, entries, vary_together
from jaxpool._core.types import Implementation
from jaxpool._kernels import tables as registry
from jaxpool._kernels.boxes.problem import Regions
from jaxpool._kernels.common.problem import Problem, Results, Step
from jaxpool._kernels.rows.summary import Links, Summary
from jaxpool._kernels.windows.problem import Windows
from jaxpool._primitives import custom_vjp, derivatives, meshes, regions
from jaxpool._primitives.call import Call

if TYPE_CHECKING:
    from jax.core import ShapedArray
    from jax.extend.core import Primitive
    from jax.interpreters.mlir import LoweringRuleContext
    from jaxlib.mlir.ir import Value

Result = TypeVar("Result")


def pool(problem: Problem, implementation: Implementation, x: Array, *grouping: Array) -> Array:
    """The pooled values."""
    return cast(Array, _apply(problem.first_step, Call(problem, implementation), x, *grouping))


def pool_with_winners(
    problem: Problem, implementation: Implementation, x: Array, *grouping: Array
) -> tuple[Array, Array]:
    values, winner = _apply(Step.EXTREME_AND_WINNER, Call(problem, implementation), x, *grouping)
    return values, winner


def spread(
    problem: Problem, implementation: Implementation, pooled: Array, *grouping: Array
) -> Array:
    """The transpose of a sum: each element's group's value."""
    return cast(Array, _apply(Step.SPREAD, Call(problem, implementation), pooled, *grouping))


def pick(
    problem: Problem, implementation: Implementation, x: Array, winner: Array, *grouping: Array
) -> Array:
    """The elements that `winner` names, or 0."""
    implementation = None if implementation in ("reference", "native") else implementation
    return cast(Array, _apply(Step.PICK, Call(problem, implementation), x, winner, *grouping))


def link(step: Step, problem: Links, implementation: Implementation, *operands: Array) -> Array:
    """`total` or `dot`."""
    if has_primitives(implementation) or compat.exporting_to_onnx():
        return cast(Array, _apply(step, Call(problem, implementation), *operands))

    def run(x: Array, *rest: Array) -> Results:
        # JAX differentiates this itself, and so adds gradients in the dtype of `x`.
        wide = x.astype(problem.result_dtype)
        return registry.run(step, problem, "reference", registry.Target("cpu"), [wide, *rest])

    choose(problem, implementation, registry.Target("cpu"))
    operands = tuple(vary_together(*operands))
    return cast(Array, automatically(run, *operands, result=entries(operands[0])))


def summarise(
    problem: Summary, implementation: Implementation, *operands: Array
) -> dict[str, Array]:
    """Needs primitives."""
    results = _bind(Step.SUMMARY, Call(problem, implementation), *operands)
    return dict(zip(problem.results, results, strict=True))


def softmax(
    problem: Problem, implementation: Implementation, x: Array, grouping: Array
) -> tuple[Array, Array]:
    """Needs primitives."""
    shares, mass = _apply(Step.SOFTMAX, Call(problem, implementation), x, grouping)
    return shares, mass


def saving_only_pooled(
    implementation: Implementation, formula: Callable[[Array], Result]
) -> Callable[[Array], Result]:
    """The backward pass keeps the formula's argument and what it pooled, and redoes the rest."""
    if not has_primitives(implementation):
        return formula
    # Statistics over windows have derivatives of their own. Primitives go by their names, so a
    # JAX that renames one costs some recomputation and breaks nothing.
    kept = {"custom_jvp_call", *(f"jaxpool_{step}" for step in Step if not step.is_backward)}
    return jax.checkpoint(
        formula, prevent_cse=False, policy=lambda made, *_, **__: str(made) in kept
    )


def has_primitives(implementation: Implementation) -> bool:
    return not (implementation == "reference" or compat.exporting_to_onnx() or _breakage())


def choose(
    problem: Problem,
    implementation: Implementation,
    target: registry.Target,
    work: registry.Work | None = None,
) -> registry.Choice:
    """`registry.choose`, but for "reference" where the primitives do not work."""
    if implementation == "reference" or not (breakage := _breakage()):
        return registry.choose(problem, implementation, target, work)
    if implementation is not None:
        raise ValueError(
            f'`implementation`="{implementation}" cannot run: {breakage}. Leave it as None.'
        )
    return registry.Choice(
        "reference", registry.choose(problem, "reference", target).kernels, breakage
    )


def _apply(step: Step, call: Call, *operands: Array) -> Results:
    if compat.exporting_to_onnx():
        return registry.run(step, call.problem, None, registry.Target("onnx"), operands)
    if call.implementation == "reference" or _breakage():
        choose(call.problem, call.implementation, registry.Target("cpu"))
        if isinstance(call.problem, Regions):
            return regions.apply_reference(step, call.problem, *vary_together(*operands))
        return custom_vjp.apply(step, call.problem, *vary_together(*operands))
    if call.implementation == "native":  # refuses now what no platform could run
        registry.choose(call.problem, "native", registry.Target("cpu"))
    values, *winner = _bind(step, call, *operands)
    return (values, winner[0]) if winner else values


def _bind(step: Step, call: Call, *operands: Array) -> list[Array]:
    return _primitives()[step].bind(*vary_together(*operands), call=call)


def _abstract(
    step: Step, data: "ShapedArray", *rest: "ShapedArray", call: Call
) -> list["ShapedArray"]:
    """The result is split as `data` is, since axes that are not pooled pass through."""
    problem = call.problem
    if step.is_backward:
        shapes = problem.input_shapes(data.shape)
        return [data.update(shape=shape, dtype=problem.dtype, weak_type=False) for shape in shapes]
    shape, dtypes = problem.pooled_shape(data.shape), [problem.result_dtype]
    if step is Step.SOFTMAX:
        return [data.update(shape=each, weak_type=False) for each in (data.shape, shape)]
    if step is Step.DOT:
        shape = call.split(rest)[0][-1].shape
    elif isinstance(problem, Summary):
        dtypes = problem.result_dtypes
    dtypes += [problem.winner_dtype] * (step is Step.EXTREME_AND_WINNER)
    return [data.update(shape=shape, dtype=dtype, weak_type=False) for dtype in dtypes]


def _lower(
    step: Step, platform: str, ctx: "LoweringRuleContext", *operands: "Value", call: Call
) -> Sequence["Value"]:
    def run(target: registry.Target, *arrays: Array) -> list[Array]:
        own, inputs = call.split(arrays)
        return jax.tree.leaves(
            registry.run(step, call.problem, call.implementation, target, own, inputs)
        )

    return meshes.lower(run, step, call, platform, ctx, operands)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compiled(step: Step, call: Call, *operands: Array) -> list[Array]:
    return _bind(step, call, *operands)


def _eager(step: Step, *operands: Array, call: Call) -> list[Array]:
    with jax.disable_jit(False):
        return _compiled(step, call, *operands)


@functools.cache
def _primitives() -> dict[Step, "Primitive"]:
    from jax.extend.core import Primitive
    from jax.interpreters import batching, mlir

    primitives = {step: Primitive(f"jaxpool_{step}") for step in Step}
    for step, primitive in primitives.items():
        primitive.multiple_results = True
        primitive.def_impl(functools.partial(_eager, step))
        primitive.def_abstract_eval(functools.partial(_abstract, step))
        # Any other accelerator gets the GPU's kernels.
        for platform in (None, "cpu", "tpu"):
            lower = functools.partial(_lower, step, platform or "gpu")
            mlir.register_lowering(primitive, lower, platform)
        batching.fancy_primitive_batchers[primitive] = functools.partial(
            meshes.batch, primitive.bind, step
        )
        derivatives.register(primitive, step, _bind)
        regions.register(primitive, step, _bind)
    return primitives


def _try_primitives() -> None:
    problem = Windows(mode=Reduction.MAX, dtype=np.dtype(np.float32), axes=(whole_axis(-1, 1),))
    pool = functools.partial(_bind, Step.EXTREME, Call(problem, "xla"))
    gradient = jax.jit(jax.grad(lambda x: jax.vmap(pool)(x)[0].sum()))
    gradient.lower(jax.ShapeDtypeStruct((1, 1), np.float32))


@functools.cache
def _breakage() -> str | None:
    """Why the primitives fail on this JAX, if they do."""
    error = compat.failure_of(_try_primitives)
    if error is None:
        return None
    reason = f"jaxpool's primitives do not work with jax {jax.__version__} ({error!r})"
    warnings.warn(
        f'{reason}. The slower "reference" implementation runs instead, without forward mode. '
        "Upgrade jaxpool.",
        RuntimeWarning,
        stacklevel=2,
    )
    return reason
