"""Each step as a JAX primitive, so that its kernel is chosen once the platform is known.

Primitives rest on interfaces that JAX may change. They are imported and tried on first use.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array

from jaxpool._core import dtypes
from jaxpool._core.geometry import whole_axis
from jaxpool._core.groups import Reduction
from jaxpool._core.sharding import vary_together
from jaxpool._core.types import Implementation
from jaxpool._kernels import tables
from jaxpool._kernels.common.choice import Target
from jaxpool._kernels.common.problem import Problem, Step
from jaxpool._kernels.windows.problem import Windows
from jaxpool._primitives import derivatives, meshes
from jaxpool._primitives.call import Call

if TYPE_CHECKING:
    from jax.core import ShapedArray
    from jax.extend.core import Primitive
    from jax.interpreters.mlir import LoweringRuleContext
    from jaxlib.mlir.ir import Value


def name_of(step: Step) -> str:
    return f"jaxpool_{step}"


def bind(
    implementation: Implementation,
    kept: Sequence[Array],
    step: Step,
    problem: Problem,
    *operands: Array,
) -> list[Array]:
    call = Call(problem, implementation, len(kept))
    return _primitives()[step].bind(*vary_together(*operands, *kept), call=call)


def _abstract(step: Step, *operands: "ShapedArray", call: Call) -> list["ShapedArray"]:
    """Returns the types of a step's results. They are split across devices as the first operand is,
    since axes that are not pooled pass through.
    """
    results = call.problem.results(step, [operand.shape for operand in call.split(operands)[0]])
    like = operands[0]
    # If the first operand is a constant, its type has no mesh. The results then take the mesh of
    # another operand, since `vmap` can split them across devices only if they have one.
    meshes_in_use = [own.sharding.mesh for own in operands if not own.sharding.mesh.empty]
    if like.sharding.mesh.empty and meshes_in_use:
        like = like.update(sharding=like.sharding.update(mesh=meshes_in_use[0]))
    return [like.update(shape=s, dtype=dtype, weak_type=False) for s, dtype in results]


def _lower(
    step: Step, platform: str, ctx: "LoweringRuleContext", *operands: "Value", call: Call
) -> Sequence["Value"]:
    def run(target: Target, *arrays: Array) -> list[Array]:
        own, inputs = call.split(arrays)
        return tables.Kernels(call.implementation, target)(step, call.problem, *own, inputs=inputs)

    return meshes.lower(run, step, call, platform, ctx, operands)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compiled(step: Step, call: Call, *operands: Array) -> list[Array]:
    return _primitives()[step].bind(*operands, call=call)


def _eager(step: Step, *operands: Array, call: Call) -> list[Array]:
    # Under `jax_debug_nans`, a `jit` that meets a NaN runs its function again without compiling, to
    # find the operation at fault. That would call this function again, for ever. So JAX's checks
    # are turned off here, and the results are checked below.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = _compiled(step, call, *operands)
        floats = [result for result in results if dtypes.is_inexact(result.dtype)]
    for kind, is_invalid in (("nan", np.isnan), ("inf", np.isinf)):
        if getattr(jax.config, f"jax_debug_{kind}s") and any(
            is_invalid(np.asarray(shard.data)).any()
            for y in floats
            for shard in y.addressable_shards
        ):
            raise FloatingPointError(f"invalid value ({kind}) encountered in {name_of(step)}")
    return results


@functools.cache
def _primitives() -> dict[Step, "Primitive"]:
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

    primitives = {step: Primitive(name_of(step)) for step in Step}
    for step, primitive in primitives.items():
        primitive.multiple_results = True
        primitive.def_impl(functools.partial(_eager, step))
        primitive.def_abstract_eval(functools.partial(_abstract, step))
        # None registers the default lowering. So GPUs, and all platforms but CPUs and TPUs, get the
        # GPU's kernels.
        for platform in (None, "cpu", "tpu"):
            lower = functools.partial(_lower, step, platform or "gpu")
            mlir.register_lowering(primitive, lower, platform)
        batching.fancy_primitive_batchers[primitive] = functools.partial(meshes.batch, bind, step)
        ad.primitive_jvps[primitive] = functools.partial(derivatives.jvp, bind, step)
        ad.primitive_transposes[primitive] = functools.partial(derivatives.transpose, bind, step)
    return primitives


def probe() -> None:
    """Lowers a tiny pooling under `grad` and `vmap`, to find out whether the rules work on this
    JAX.
    """
    problem = Windows(mode=Reduction.MAX, dtype=np.dtype(np.float32), axes=(whole_axis(-1, 1),))
    pool = functools.partial(bind, "xla", (), Step.EXTREME, problem)
    gradient = jax.jit(jax.grad(lambda x: jax.vmap(pool)(x)[0].sum()))
    gradient.lower(jax.ShapeDtypeStruct((1, 1), np.float32))
