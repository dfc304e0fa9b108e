"""Batch axes and devices: `vmap`, and whether a kernel gets one device's block or a split array."""

import contextlib
import functools
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxpool._core import sharding
from jaxpool._kernels import tables
from jaxpool._kernels.common.choice import Target
from jaxpool._kernels.common.problem import Problem, Step
from jaxpool._primitives.call import Bind, Call

if TYPE_CHECKING:
    from jax.interpreters.mlir import LoweringRuleContext
    from jaxlib.mlir.ir import Value

# A function `(target, *operands) -> results` that runs a step's kernel for a `Target`.
Lower: TypeAlias = Callable[..., list[Array]]


class MappedAxis(Protocol):
    size: int


def batch(
    bind: Bind,
    step: Step,
    axis: MappedAxis,
    operands: Sequence[Array],
    dims: Sequence[int | None],
    call: Call,
) -> tuple[list[Array], Sequence[int | None]]:
    """The `vmap` rule of every step. It moves the batch axis to the front of each operand and runs
    the same problem, which counts its axes from the end.
    """
    run = functools.partial(bind, call.implementation)
    (own, kept), (own_dims, _) = call.split(operands), call.split(dims)
    if all(dim is None for dim in dims):
        results = run(kept, step, call.problem, *own)
        return results, [None] * len(results)
    alone = functools.partial(run, ())
    if joined := tables.vmapped(step, call.problem, alone, axis.size, own, own_dims):
        return joined, [0] * len(joined)
    data, *rest = (
        jnp.broadcast_to(operand, (axis.size, *operand.shape))
        if dim is None
        else jnp.moveaxis(operand, dim, 0)
        for operand, dim in zip(operands, dims, strict=True)
    )
    if (
        dims[0] is None
        and (split := next((a for a in rest if sharding.entries(a)[0]), None)) is not None
    ):
        spec = PartitionSpec(sharding.entries(split)[0], *sharding.entries(data)[1:])
        data = jax.sharding.reshard(data, NamedSharding(jax.typeof(split).sharding.mesh, spec))
    own, kept = call.split([data, *rest])
    results = run(kept, step, call.problem, *own)
    return results, [0] * len(results)


def _spec_beside(data: Array, operand: Array, problem: Problem) -> PartitionSpec:
    """Returns how to split `operand` so that it matches `data`. It has either all the axes of
    `data` or starts with its batch axes, and is not split where it is broadcast.
    """
    shared = data.ndim if operand.ndim == data.ndim else data.ndim + min(problem.sizes)
    split = zip(sharding.entries(data)[:shared], operand.shape, data.shape, strict=False)
    return PartitionSpec(*(entry if own == size else None for entry, own, size in split))


def _on_each_block(run: Lower, problem: Problem, mesh: AbstractMesh, *arrays: Array) -> list[Array]:
    specs = tuple(_spec_beside(arrays[0], array, problem) for array in arrays)
    mapped = jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
    placements = (NamedSharding(mesh, spec) for spec in specs)
    return mapped(*map(jax.sharding.reshard, arrays, placements))


def _split_alike(first: "Value", second: "Value", call: Call) -> None:
    """Asks XLA to shard a gradient like the forward input.

    jaxlib does not promise to keep this operation. Without it, results stay right but take more
    memory.
    """
    if not jax.config.values.get("jax_use_shardy_partitioner", True):
        return
    # XLA shards values alike if they are in the same numbered sharding group. The number is a
    # checksum, and not Python's `hash`, so that it is the same in every process and the compilation
    # cache can hit.
    number = zlib.crc32(f"{call.problem} {first.type}".encode())
    with contextlib.suppress(ImportError, AttributeError, TypeError):
        from jaxlib.mlir import ir
        from jaxlib.mlir.dialects import sdy

        for value in (first, second):
            sdy.ShardingGroupOp(value, ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number))


def lower(
    run: Lower,
    step: Step,
    call: Call,
    platform: str,
    ctx: "LoweringRuleContext",
    operands: Sequence["Value"],
) -> Sequence["Value"]:
    """Lowers a step, once it is known how its arrays lie on devices.

    On a fully explicit mesh, the kernel runs on each device's block under `shard_map`. Otherwise it
    is lowered on the whole arrays, and its `Target` says whether XLA will split them, which rules
    the C++ out.
    """
    from jax.interpreters import mlir

    avals = cast(Sequence[jax.core.ShapedArray], ctx.avals_in)
    context, data = ctx.module_context.axis_context, avals[0]
    exported = ctx.module_context.lowering_parameters.for_export
    if isinstance(context, mlir.SPMDAxisContext):
        sizes = context.mesh.shape.items()
        alone = all(size == 1 or name in context.manual_axes for name, size in sizes)
        mesh = None
    else:
        alone = getattr(context, "num_devices", 1) == 1
        # The mesh is taken from any operand that has one, since a cotangent may be on no mesh
        # although the input is.
        own = next(
            (a.sharding.mesh for a in avals if not a.sharding.mesh.empty), data.sharding.mesh
        )
        mesh = None if alone else getattr(context, "abstract_mesh", None) if own.empty else own

    if mesh is not None and data.sharding.mesh.are_all_axes_explicit:
        local = functools.partial(run, Target(platform, is_local=not exported))
        with jax.sharding.use_abstract_mesh(mesh):
            rule = mlir.lower_fun(functools.partial(_on_each_block, local, call.problem, mesh))
            return rule(ctx, *operands)

    if mesh is not None:
        mesh = mesh.update_axis_types(dict.fromkeys(mesh.axis_names, jax.sharding.AxisType.Auto))
    function = functools.partial(run, Target(platform, alone and not exported, mesh))
    # The kernel is traced without a mesh, so that explicit axes do not restrict its indexing.
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        plain = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in avals]
        results = mlir.lower_fun(function)(ctx.replace(avals_in=plain), *operands)
    if step.is_backward and call.kept_inputs and mesh is not None and not exported:
        _split_alike(results[0], call.split(operands)[1][0], call)
    return results
