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
    """Whether jax2onnx is tracing, which shows in its having replaced the functions of
    `jax.numpy`.
    """
    is_replaced = "jax2onnx" in sys.modules and not jnp.where.__module__.startswith("jax.")
    return is_replaced or _is_inside.get()


@contextlib.contextmanager
def plain_tracing() -> Iterator[None]:
    """Lets a pooling be traced with JAX's own functions while jax2onnx is tracing.

    jax2onnx's replacements take fewer arguments than the functions of `jax.numpy`, and promote `0`
    to float64, so the originals are put back meanwhile. `jit` is turned off, so that its cache
    cannot mix traces for ONNX with those for XLA.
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
    """Rounds down to a power of two by logarithms, since ONNX has no bit casts before opset 26."""
    return 2.0 ** jnp.floor(jnp.log(x) / math.log(2))


def running_max(x: Array, largest: int) -> Array:
    """Takes a running max in float32 where that is exact, since jax2onnx exports none of
    integers.
    """
    exact = jnp.float32 if surely_at_most(largest, 2**24) else x.dtype
    return lax.cummax(x.astype(exact), x.ndim - 1).astype(x.dtype)


def every(x: Array, position: int, start: int, count: int, step: int = 1) -> Array:
    """Does `axiswise.every` by a gather, since jax2onnx cannot slice an array with a symbolic
    batch.
    """
    at = (..., start + step * np.arange(count, dtype=np.int32), *[slice(None)] * (-1 - position))
    return x.at[at].get(mode="promise_in_bounds", wrap_negative_indices=False)


def unfenced(function: Callable[..., Result], operands: object) -> Result:
    """Calls `function` without a fence, since ONNX has no fusions to keep apart."""
    return function(operands)


def pad(x: Array, fill: Array, config: Sequence[tuple[int, int, int]]) -> Array:
    """Pads by concatenation, since jax2onnx cannot export a pad of an array with a symbolic
    batch.
    """
    for axis, (low, high, between) in enumerate(config):
        if between or min(low, high) < 0:
            return lax.pad(x, fill, config)
        before, after = (
            [jnp.broadcast_to(fill, (*x.shape[:axis], n, *x.shape[axis + 1 :]))] if n else []
            for n in (low, high)
        )
        x = lax.concatenate([*before, x, *after], axis) if low or high else x
    return x
