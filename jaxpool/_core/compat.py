"""The differences between the supported versions of JAX, and between JAX and jax2onnx's JAX."""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.export
import jax.numpy as jnp
from jax import Array, lax

# What comparing symbolic sizes raises.
Inconclusive: type[Exception] = (
    vars(jax.errors).get("InconclusiveDimensionOperation")
    or vars(jax.core)["InconclusiveDimensionOperation"]
)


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


_JAX_NUMPY = dict(vars(jnp))
_is_restored = contextvars.ContextVar("is_restored", default=False)


def exporting_to_onnx() -> bool:
    """jax2onnx reads only JAX's primitives. While it traces, it replaces `jnp`'s functions."""
    is_replaced = "jax2onnx" in sys.modules and not jnp.where.__module__.startswith("jax.")
    return is_replaced or _is_restored.get()


@contextlib.contextmanager
def own_jax_numpy() -> Iterator[None]:
    """jax2onnx's functions take fewer arguments than `jnp`'s, and promote `0` to float64."""
    replaced, token = dict(vars(jnp)), _is_restored.set(True)
    vars(jnp).update(_JAX_NUMPY)
    try:
        yield
    finally:
        vars(jnp).update(replaced)
        _is_restored.reset(token)
