"""The poolings in a PyTorch model that was captured: by TorchScript, `torch.export` or `torch.fx`.

Such a model runs a graph of operators, and its pooling modules are gone or are empty shells. The
graph does not give them back: an `LPPool2d` has become powers around an average, and an
`AdaptiveAvgPool2d(1)` may be a plain `mean`. So nothing is read from a graph. Its operators that
pool, or may, are named in an error, and the model cannot pass for one that has no pooling.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from jaxpool.interop._models import Unreadable, is_pooling

# Operators that may hide a pooling: the reductions that a global pooling is lowered to, and
# TorchScript's call of Python code.
_MAY_POOL = ("mean", "sum", "max", "amax", "PythonOp")


def script_operators(graph: object) -> list[str]:
    """Returns the operators of a TorchScript graph. They are read from its text, which includes its
    branches and fused groups.
    """
    calls = re.findall(r"= (?:\w+::(\w+)|\^)", str(graph))
    return [name or "PythonOp" for name in calls]


def _suspects(operators: Iterable[str]) -> Iterator[str]:
    return (name for name in operators if is_pooling(name) or name in _MAY_POOL)


def _in_script(module: Any) -> Iterator[str]:
    for method in module._c._method_names():
        yield from _suspects(script_operators(module._c._get_method(method).inlined_graph))


def _in_fx(graph: Any) -> Iterator[str]:
    for node in graph.nodes:
        if node.op not in ("call_function", "call_method"):
            continue
        name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
        # In a graph of low-level operators, as `torch.export` makes, any reduction may be a
        # pooling. `symbolic_trace` does not lower PyTorch's own modules, and records which module
        # each remaining call came from. So in its graphs a reduction is a suspect only if that
        # module's class is named like a pooling.
        lowered = type(node.target).__module__ == "torch._ops"
        origins = [kind for _, kind in node.meta.get("nn_module_stack", {}).values()]
        if lowered or is_pooling(name) or any(map(is_pooling, origins[-1:])):
            yield from _suspects([name])


def is_script(module: object) -> bool:
    return any(kind.__name__ == "ScriptModule" for kind in type(module).__mro__)


def pooling_in_graph(module: Any) -> Unreadable | None:
    """Returns an `Unreadable` if the module is a captured graph that may pool, and otherwise None.
    A TorchScript module's graphs include the code of its submodules.
    """
    found: set[str] = set()
    if is_script(module):
        found.update(_in_script(module))
    else:
        # If a module is called several times, `torch.export.unflatten` makes a graph for each call,
        # and puts them all behind one dispatcher.
        dispatches = type(module).__name__ == "InterpreterModuleDispatcher"
        for part in module.call_modules() if dispatches else [module]:
            graph = getattr(part, "graph", None)
            if type(graph).__module__ == "torch.fx.graph":
                found.update(_in_fx(graph))
    if not found:
        return None
    calls = ", ".join(f"`{name}`" for name in sorted(found))
    return Unreadable(
        f"It is a captured graph that calls {calls}, which may pool, and jaxpool reads no graphs. "
        "Pass the module as it was before it was exported, scripted or traced; or export it to "
        'ONNX, and use the framework "onnx".'
    )
