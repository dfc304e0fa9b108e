"""The differences between the supported versions of JAX."""

import functools
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.export
import jaxlib.version
from jax import Array, lax

# What comparing symbolic sizes raises.
Inconclusive: type[Exception] = (
    vars(jax.errors).get("InconclusiveDimensionOperation")
    or vars(jax.core)["InconclusiveDimensionOperation"]
)

_JAXLIB = tuple(int(number) for number in jaxlib.version.__version__.split(".")[:3])
# On a CPU, XLA hands large reductions to a library that fuses them with what comes before. Without
# it they are up to ten times slower, and its early versions lose NaN in a max or a min.
CPU_SUMS_ARE_FAST = _JAXLIB >= (0, 10, 0)
CPU_EXTREMES_ARE_FAST_AND_KEEP_NAN = _JAXLIB >= (0, 12, 1)


@functools.cache
def failure_of(probe: Callable[[], object]) -> BaseException | None:
    """Tries a use of JAX's unstable names, once. Its caller has a stable way to fall back on."""
    # A new thread is outside whatever transforms and meshes the first caller is in.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(probe).exception()


def varying_axes(x: Array) -> frozenset[str]:
    """Inside `shard_map`, the mesh axes along which `x` may differ."""
    aval = jax.typeof(x)
    return aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma


def mark_varying(x: Array, names: Collection[str]) -> Array:
    if hasattr(lax, "pcast"):
        return lax.pcast(x, tuple(names), to="varying")
    return vars(lax)["pvary"](x, tuple(names))
