"""Compiles each public computation once, so that an eager call is a single dispatch."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeAlias, TypeVar

import jax
from jax import Array

from jaxpool._core import jax2onnx

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# This starts the name of each compiled function, so that a profile and `explain` can find them.
PREFIX = "jaxpool."


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wraps `function` in `jax.jit`, with its keyword-only arguments static."""
    parameters = inspect.signature(function).parameters.values()
    static = [
        parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
    ]

    def plainly(*arrays: Arguments.args, **options: Arguments.kwargs) -> Result:
        with jax2onnx.plain_tracing():
            return function(*arrays, **options)

    @functools.wraps(function)
    def named(*arrays: Arguments.args, **options: Arguments.kwargs) -> Result:
        return function(*arrays, **options)

    named.__name__ = PREFIX + function.__name__.lstrip("_")
    return jax2onnx.exported_as(plainly)(jax.jit(named, static_argnames=static))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Constant:
    """A number that is compiled in, so that no call has to send it to the device."""

    value: float

    # Constants are compared as text, so that NaN equals NaN and 0.0 differs from -0.0 in JAX's
    # cache.
    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


Scalar: TypeAlias = Constant | Array
