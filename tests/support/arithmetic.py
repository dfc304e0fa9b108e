"""An accelerator's kernels and its worst float32 arithmetic, on a CPU.

`at_its_worst` replaces the lowerings of division, roots, `exp` and `log`. A CPU flushes subnormal
numbers whatever is lowered, so `keeping_subnormals` runs a program in StableHLO's interpreter.
"""

import contextlib
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo

from jaxpool._primitives import meshes

# Units in the last place. These are the most that the page on numerical accuracy in JAX's manual
# lists for any device, which is a TPU up to v5e. It lists no power, so that gets `exp` plus `log`.
WORST = {
    "div": 198,
    "sqrt": 3,
    "rsqrt": 3,
    "exp": 116,
    "exp2": 142,
    "expm1": 1772,
    "log": 4031,
    "log1p": 4034,
    "pow": 4147,
}


def _off_by(ulps, result, *operands):
    """`result`, moved up or down as a hash of its operands says, so that equal calls agree."""
    bits = [lax.bitcast_convert_type(x, jnp.int32) for x in (result, *operands)]
    mixed = sum(jnp.broadcast_to(own, result.shape) for own in bits) * np.int32(-1640531535)
    moved = lax.bitcast_convert_type(bits[0] + jnp.where(mixed < 0, ulps, -ulps), jnp.float32)
    is_normal = (jnp.abs(result) >= jnp.finfo(jnp.float32).tiny) & jnp.isfinite(result)
    return jnp.where(is_normal & ~jnp.isnan(moved), moved, result)


def _quotient_off_by(ulps, result, numerator, denominator):
    """A power of two has an exact reciprocal, which XLA itself takes if it is a constant."""
    fraction = lax.bitcast_convert_type(denominator, jnp.int32) << 9
    return jnp.where(fraction == 0, result, _off_by(ulps, result, numerator, denominator))


def _lower(exact, spoil, ctx, *operands, **parameters):
    results = exact(ctx, *operands, **parameters)
    if any(aval.dtype != jnp.float32 for aval in ctx.avals_in):
        return results
    with_result = ctx.replace(avals_in=[*ctx.avals_out, *ctx.avals_in])
    return mlir.lower_fun(spoil, multiple_results=False)(with_result, *results, *operands)


@contextlib.contextmanager
def at_its_worst(platform):
    """Within this, programs get the kernels of "gpu" or "tpu", and any device's worst errors."""
    # JAX has a public way to register a lowering, but none to read one or to take one back.
    from jax._src.interpreters.mlir import _lowerings, _platform_specific_lowerings

    lower_step = meshes.lower

    def for_the_platform(run, step, call, _, ctx, operands):
        return lower_step(run, step, call, platform, ctx, operands)

    with (
        mock.patch.dict(_platform_specific_lowerings["cpu"]),
        mock.patch.object(meshes, "lower", for_the_platform),
    ):
        for name, ulps in WORST.items():
            primitive = getattr(lax, f"{name}_p")
            spoil = partial(_quotient_off_by if name == "div" else _off_by, np.int32(ulps))
            rule = partial(_lower, _lowerings[primitive].rule, spoil)
            mlir.register_lowering(primitive, rule, "cpu")
        jax.clear_caches()
        try:
            yield
        finally:
            jax.clear_caches()


def keeping_subnormals(function, *arguments):
    """The arrays that `function` returns, with a GPU's kernels and IEEE arithmetic. It is slow."""

    def closed():
        results = jax.tree.leaves(function(*lax.optimization_barrier(arguments)))
        return [result.astype(jnp.float32) for result in results]

    module = jax.jit(closed).trace().lower(lowering_platforms=("cuda",)).compiler_ir()
    with module.context:
        return [np.array(result) for result in stablehlo.eval_module(module, [])]
