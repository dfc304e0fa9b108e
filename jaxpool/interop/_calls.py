"""The pooling functions that a live layer's own code calls. The code is read, and never run."""

import dis
import functools
import inspect
import re
from collections.abc import Iterator
from types import CodeType, MethodType

from jaxpool.interop._models import Unreadable

_POOLING = re.compile(r"(\w+_)?((un)?pool([123]d)?(_v2|_with_\w+)?|roi_align)")
_FRAMEWORK = re.compile(r"(keras|tf_keras|tensorflow|torch|torchvision\.ops|jax|flax|jaxpool)\b")


def _mentions(code: CodeType, scope: dict[str, object]) -> Iterator[object]:
    """What each name in `code` stands for, such as `F`, and then `F.max_pool2d`."""
    found = None
    for step in dis.get_instructions(code):
        name = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
        if isinstance(name, CodeType):
            yield from _mentions(name, scope)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield (found := None if found is None else inspect.getattr_static(found, name, None))
        elif re.search("LOAD_(GLOBAL|DEREF|FAST)", step.opname):
            yield (found := scope.get(name))
        elif step.opname != "EXTENDED_ARG":
            found = None


def pooling_in_code(layer: object, method: str) -> Unreadable | None:
    """Looks in `method`, and in the other methods and helper functions that it names."""
    pending = [vars(kind)[method] for kind in type(layer).__mro__ if method in vars(kind)]
    pending.append(getattr(layer, "__dict__", {}).get(method))
    seen, names = set(), set()
    while pending:
        thing = pending.pop()
        thing = thing.func if isinstance(thing, functools.partial) else thing
        thing = thing.__func__ if isinstance(thing, (staticmethod, MethodType)) else thing
        if not inspect.isroutine(thing) or id(thing) in seen:
            continue
        seen.add(id(thing))
        function = inspect.unwrap(thing)
        if _FRAMEWORK.match(str(getattr(function, "__module__", ""))):
            names.add(getattr(function, "__name__", ""))
        elif inspect.isfunction(function):
            scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
            pending += _mentions(function.__code__, scope | {"self": layer})
    calls = ", ".join(f"`{name}`" for name in sorted(names) if _POOLING.fullmatch(name))
    reason = f"Its code calls {calls}, whose arguments jaxpool cannot read. Port that call by hand."
    return Unreadable(reason) if calls else None
