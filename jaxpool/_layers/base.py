"""What every layer does: it checks its function's arguments once, and keeps them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from jax import Array

from jaxpool._core import checks

NO_FLAX = "jaxpool's layers need Flax. Install it with `pip install flax`."

_CHECKS: dict[str, Callable[[Any], Any]] = {
    "axes": checks.axes,
    "implementation": checks.implementation,
    "return_indices": functools.partial(checks.flag, "return_indices"),
    "keepdims": functools.partial(checks.flag, "keepdims"),
    "empty": functools.partial(checks.number, "empty"),
}


def _hashable(value: Any) -> Any:
    """Flax would take a list or an array for state, and trace it."""
    if isinstance(value, (np.ndarray, np.generic, Array)):
        value = value.tolist()
    return tuple(map(_hashable, value)) if type(value) in (list, tuple, range) else value


def adopt(cls: Any) -> None:
    """Makes a layer's docstring and call its Flax class's own, since Flax wraps only those."""
    cls.__doc__ = cls.__bases__[0].__doc__
    cls.__call__ = cls.__call__


@functools.cache
def _parameters(function: Callable) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


@dataclasses.dataclass(eq=False, repr=False)
class Layer:
    """Holds the keyword arguments of `_function`, and calls it with them."""

    _function: ClassVar[Callable]

    def __post_init__(self) -> None:
        for name, value in self._arguments(type(self)._function).items():
            setattr(self, name, _hashable(value))
            if name in _CHECKS and value is not None:
                _CHECKS[name](value)
        self._check()
        getattr(super(), "__post_init__", lambda: None)()

    def _check(self) -> None:
        """Refuses what would fail on any input."""

    def _arguments(self, function: Callable) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(self))
        return {name: getattr(self, name) for name in names if name in _parameters(function)}

    def _run(self, *arrays: Any, **more: Any) -> Any:
        return type(self)._function(*arrays, **self._arguments(type(self)._function) | more)


def check_sizes(name: str, sizes: Any, axes: Any, most: int = checks.MAX_EXTENT) -> None:
    for size in checks.sizes_per_axis(name, sizes, checks.axes(axes)):
        if size is not None:
            checks.integer(name, size, 1, most)
