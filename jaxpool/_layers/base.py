"""What every layer does: it checks its function's arguments once, and keeps them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

import numpy as np
from jax import Array

from jaxpool._core import checks
from jaxpool._core.settings import DEFAULTS, Settings
from jaxpool._statistics import options
from jaxpool._statistics.mode import Over

# The type of a layer's `return_indices`, which tells a type checker what the call returns.
if TYPE_CHECKING:
    import typing_extensions

    WithIndices = typing_extensions.TypeVar(
        "WithIndices", Literal[False], Literal[True], bool, default=Literal[False]
    )
else:  # The runtime's `TypeVar` takes `default` only from Python 3.13 on.
    WithIndices = TypeVar("WithIndices")

_MAY_BE_ARRAYS = ("footprint", "p")
_CHECKS: dict[str, Callable[..., object]] = {
    "axes": checks.axes,
    "axis": lambda axis: checks.integer("axis", axis, -64, 63),
    "implementation": checks.implementation,
    "return_indices": functools.partial(checks.flag, "return_indices"),
    "keepdims": functools.partial(checks.flag, "keepdims"),
    "empty": functools.partial(checks.number, "empty"),
}


def _hashable(value: object) -> object:
    """Turns lists and arrays into tuples. Flax would otherwise take them for state, and trace
    them.
    """
    if isinstance(value, (np.ndarray, np.generic, Array)):
        value = value.tolist()
    if isinstance(value, (list, range)) or type(value) is tuple:  # A named tuple is left as it is.
        return tuple(map(_hashable, value))
    return value


def _is_an_input(value: object) -> bool:
    """Whether `value` looks like an input array: too large for a list of sizes or paddings, or of
    floats.
    """
    if not isinstance(value, (np.ndarray, Array)):
        return False
    return value.ndim > 2 or value.size > 64 or (value.ndim > 0 and value.dtype.kind in "fVc")


@functools.cache
def _parameters(function: Callable[..., object]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


@dataclasses.dataclass(eq=False, repr=False)
class Layer:
    """Holds the keyword arguments of `_function`, and calls it with them.

    A public layer derives from a subclass of this and from a Flax module, in that order.
    """

    _function: ClassVar[Callable[..., object]]

    def __setattr__(self, name: str, value: object) -> None:
        # Arguments are made hashable here, as the constructor assigns them, since that is when NNX
        # decides what is state. `__post_init__` would be too late.
        is_field = name in self.__dataclass_fields__
        is_argument = is_field and name in _parameters(type(self)._function)
        is_first = name not in vars(self)
        if is_argument and is_first:
            if name not in _MAY_BE_ARRAYS and _is_an_input(value):
                raise TypeError(self._built_with_its_input(name))
            value = _hashable(value)
        super().__setattr__(name, value)

    def _built_with_its_input(self, name: str) -> str:
        layer, function = type(self).__name__, type(self)._function.__name__
        return (
            f"`{name}` got an array that looks like the input. {layer} is a layer: build it first "
            f"and then call it, as in `{layer}(...)(x)`, or use `jaxpool.{function}(x, ...)`."
        )

    def __post_init__(self) -> None:
        for name, value in self._arguments(type(self)._function).items():
            if name in _CHECKS and value is not None:
                _CHECKS[name](value)
        self._check()
        # Linen's `__post_init__` attaches the layer to its parent and freezes it, so it runs last.
        # NNX modules have none.
        if flax_post_init := getattr(super(), "__post_init__", None):
            flax_post_init()

    def _check(self) -> None:
        """Raises for arguments that would fail on any input. Subclasses add their own checks."""

    def _arguments(self, function: Callable[..., object]) -> dict[str, Any]:
        """The fields that `function` has a parameter for."""
        names = (field.name for field in dataclasses.fields(self))
        return {name: getattr(self, name) for name in names if name in _parameters(function)}

    def _run(self, *arrays: object, **from_call: object) -> Any:
        function = type(self)._function
        return function(*arrays, **self._arguments(function) | from_call)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AnyModeLayer(Layer):
    """A layer whose function takes any mode, and so all the numbers of `Settings`."""

    p: float = DEFAULTS.p
    ddof: float = DEFAULTS.ddof
    eps: float = DEFAULTS.eps
    min_count: int = DEFAULTS.min_count
    q: float | None = DEFAULTS.q

    def _options(self, over: Over, **replaced: Any) -> options.Options:
        settings = Settings(**self._arguments(Settings))
        given = self._arguments(options.checked) | replaced
        return options.checked(over, settings=settings, **given)


def check_output_shape(sizes: object, axes: object, most: int = checks.MAX_EXTENT) -> None:
    for size in checks.sizes_per_axis("output_shape", sizes, checks.axes(axes)):
        if size is not None:
            checks.integer("output_shape", size, 1, most)
