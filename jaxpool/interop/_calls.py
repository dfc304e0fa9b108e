"""The pooling functions that a live layer's own code calls. The code is read, and never run."""

import dis
import functools
import inspect
import re
from collections.abc import Iterator
from types import CodeType, MethodType
from typing import Any

from jaxpool._window.spec import PoolSpec
from jaxpool.interop._models import Unreadable
from jaxpool.interop._torch_graphs import script_operators

_POOLING = re.compile(r"(\w+_)?((un)?pool([123]d)?(_v2|_with_\w+)?|roi_align)")
_FRAMEWORK = re.compile(r"(keras|tf_keras|tensorflow|torch|torchvision\.ops|jax|flax|jaxpool)\b")


def _is_torch_operator(thing: object) -> bool:
    """Whether `thing` is `torch.ops`, or one of the namespaces and operators below it."""
    return type(thing).__module__ == "torch._ops"


def _attribute(owner: object, name: str) -> object:
    """Looks an attribute up without running any property of the user's. Only `torch.ops` gets a
    real `getattr`, since it makes its attributes when they are asked for.
    """
    get = getattr if _is_torch_operator(owner) else inspect.getattr_static
    return None if owner is None else get(owner, name, None)


def _mentions(code: CodeType, scope: dict[str, object]) -> Iterator[object]:
    """What each name in `code` stands for, such as `F`, and then `F.max_pool2d`."""
    found = None
    for step in dis.get_instructions(code):
        name = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
        if isinstance(name, CodeType):
            yield from _mentions(name, scope)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield (found := _attribute(found, name))
        elif re.search("LOAD_(GLOBAL|DEREF|FAST)", step.opname):
            yield (found := scope.get(name))
        elif step.opname != "EXTENDED_ARG":
            found = None


def _names_behind(thing: Any) -> list[str]:
    """Returns the names of the operations behind a callable that has no Python code to read, such
    as a `PoolSpec` or a TorchScript function.
    """
    if isinstance(thing, PoolSpec):
        return ["window_pool"]
    if type(thing).__name__ == "ScriptFunction":
        return script_operators(thing.inlined_graph)
    return [thing.__name__] if _is_torch_operator(thing) else []


def _imports_a_framework(code: CodeType) -> bool:
    steps = dis.get_instructions(code)
    return any(step.opname == "IMPORT_NAME" and _FRAMEWORK.match(step.argval) for step in steps)


def pooling_in_code(layer: object, method: str) -> Unreadable | None:
    """Returns an `Unreadable` if the layer's `method` calls a pooling function, or else None. It
    also follows the other methods and helper functions that the code names.
    """
    pending = [vars(kind)[method] for kind in type(layer).__mro__ if method in vars(kind)]
    pending.append(getattr(layer, "__dict__", {}).get(method))
    seen: set[int] = set()
    names: set[str] = set()
    while pending:
        thing = pending.pop()
        thing = thing.func if isinstance(thing, functools.partial) else thing
        thing = thing.__func__ if isinstance(thing, (staticmethod, MethodType)) else thing
        names.update(_names_behind(thing))
        if not inspect.isroutine(thing) or id(thing) in seen:
            continue
        seen.add(id(thing))
        function = inspect.unwrap(thing)
        if _FRAMEWORK.match(str(getattr(function, "__module__", ""))):
            names.add(getattr(function, "__name__", ""))
        elif inspect.isfunction(function):
            scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
            pending += _mentions(function.__code__, scope | {"self": layer})
            # A module that the function imports in its own body is not among its globals or its
            # closure. So calls into that module cannot be resolved, and are recognised by their
            # names alone.
            if _imports_a_framework(function.__code__):
                own = dir(layer)
                names.update(name for name in function.__code__.co_names if name not in own)
    calls = ", ".join(f"`{name}`" for name in sorted(names) if _POOLING.fullmatch(name))
    reason = f"Its code calls {calls}, whose arguments jaxpool cannot read. Port that call by hand."
    return Unreadable(reason) if calls else None
