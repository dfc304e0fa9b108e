"""Support for jax2onnx, which reads only JAX's own primitives, and not every one of those.

Under it, the tables of kernels see the platform "onnx", and each function that is marked with
`exported_as` takes another form. The longer of those forms are below.
"""

import contextlib
import contextvars
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core.sizes import surely_at_most

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function: TypeAlias = Callable[Arguments, Result]

_JAX_NUMPY = dict(vars(jnp))
_is_inside = contextvars.ContextVar("is_inside", default=False)


def is_tracing() -> bool:
    """While jax2onnx traces, it replaces the functions of `jax.numpy`."""
    is_replaced = "jax2onnx" in sys.modules and not jnp.where.__module__.startswith("jax.")
    return is_replaced or _is_inside.get()


@contextlib.contextmanager
def plain_tracing() -> Iterator[None]:
    """Surrounds a pooling under jax2onnx.

    Its replacements take fewer arguments than `jax.numpy`'s functions, and promote `0` to float64,
    so the originals come back meanwhile. `jit` is off, lest it and XLA get each other's traces.
    """
    replaced, token = dict(vars(jnp)), _is_inside.set(True)
    vars(jnp).update(_JAX_NUMPY)
    try:
        with jax.disable_jit():
            yield
    finally:
        vars(jnp).update(replaced)
        _is_inside.reset(token)


def exported_as(
    other: Callable[..., Any],
) -> Callable[[Function[Arguments, Result]], Function[Arguments, Result]]:
    """Makes a function call `other` in its place under jax2onnx."""

    def decorate(function: Function[Arguments, Result]) -> Function[Arguments, Result]:
        @functools.wraps(function)
        def either(*given: Arguments.args, **named: Arguments.kwargs) -> Result:
            return (other if is_tracing() else function)(*given, **named)

        return either

    return decorate


def power_of_two_below(x: Array) -> Array:
    """ONNX has no bit casts before opset 26."""
    return 2.0 ** jnp.floor(jnp.log(x) / math.log(2))


def running_max(x: Array, largest: int) -> Array:
    """jax2onnx takes running maxima of floats alone, and these hold numbers up to 2^24 exactly."""
    exact = jnp.float32 if surely_at_most(largest, 2**24) else x.dtype
    return lax.cummax(x.astype(exact), x.ndim - 1).astype(x.dtype)


def every(x: Array, position: int, start: int, count: int, step: int = 1) -> Array:
    """A gather, since jax2onnx cannot slice an array whose batch is symbolic."""
    at = (..., start + step * np.arange(count, dtype=np.int32), *[slice(None)] * (-1 - position))
    return x.at[at].get(mode="promise_in_bounds", wrap_negative_indices=False)


def unfenced(function: Callable[..., Result], operands: object) -> Result:
    """ONNX has no fusions to keep apart."""
    return function(operands)


def pad(x: Array, fill: Array, config: Sequence[tuple[int, int, int]]) -> Array:
    """jax2onnx cannot pad an array whose batch is symbolic, but can join it with others."""
    for axis, (low, high, between) in enumerate(config):
        if between or min(low, high) < 0:
            return lax.pad(x, fill, config)
        before, after = (
            [jnp.broadcast_to(fill, (*x.shape[:axis], n, *x.shape[axis + 1 :]))] if n else []
            for n in (low, high)
        )
        x = lax.concatenate([*before, x, *after], axis) if low or high else x
    return x
