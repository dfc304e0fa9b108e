"""The differences between the supported versions of JAX."""

import functools
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.export
import jaxlib.version
from jax import Array, lax

# The error that JAX raises when a comparison of symbolic sizes has no single answer.
Inconclusive: type[Exception] = (
    vars(jax.errors).get("InconclusiveDimensionOperation")
    or vars(jax.core)["InconclusiveDimensionOperation"]
)

_JAXLIB = tuple(int(number) for number in jaxlib.version.__version__.split(".")[:3])
# On a CPU, newer versions of XLA hand large reductions to a library, which fuses them with the
# operations before them. Without that library reductions are up to ten times slower. Its early
# versions lose NaN in a max or a min.
CPU_SUMS_ARE_FAST = _JAXLIB >= (0, 10, 0)
CPU_EXTREMES_ARE_FAST_AND_KEEP_NAN = _JAXLIB >= (0, 12, 1)


@functools.cache
def failure_of(probe: Callable[[], object]) -> BaseException | None:
    """Runs `probe`, which uses unstable parts of JAX, and returns its error or None.

    The answer is cached. On an error, the caller falls back on JAX's stable API.
    """
    # The probe runs in a new thread, which is outside any transform or mesh that the caller is in.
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
