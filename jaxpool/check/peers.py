"""The other libraries that are timed where they are installed, and how they get their arrays."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxpool.check.jobs.base import Function
from jaxpool.check.timing import Queued

IN_JAX = {"Flax": "flax.linen", "reshape": "jax.numpy"}
IN_TORCH = {"PyTorch": "torch", "torchvision": "torchvision.ops", "PyG": "torch_geometric.utils"}


@functools.cache
def load(name: str) -> Any:
    """The peer's module; or None if it is missing, broken, or cannot use JAX's device."""
    try:
        if name in IN_TORCH:
            torch, platform = importlib.import_module("torch"), jax.default_backend()
            if platform != "cpu" and not (platform == "gpu" and torch.cuda.is_available()):
                return None
            warnings.filterwarnings("ignore", "index_reduce|Sparse|`torch.jit")
        return importlib.import_module((IN_JAX | IN_TORCH)[name])
    # Any error counts: torchvision beside the wrong PyTorch, for one, raises a RuntimeError.
    except Exception:
        return None


def versions() -> dict[str, str]:
    packages = {name: module.split(".")[0] for name, module in (IN_JAX | IN_TORCH).items()}
    return {
        name: importlib.import_module(package).__version__
        for name, package in packages.items()
        if package != "jax" and load(name)
    }


def in_torch(
    name: str, peer: Function, pass_name: str, x: Array, cotangent: Array, others: dict[str, Array]
) -> Callable[[], tuple[Any, ...]]:
    """One pass of a peer in PyTorch, on the very memory that JAX holds."""
    torch = load("PyTorch")
    tensors = {key: torch.from_dlpack(array) for key, array in others.items()}
    tensors = {key: t.long() if t.dtype == torch.int32 else t for key, t in tensors.items()}
    function, leaf, shares = peer(load(name), **tensors), *map(torch.from_dlpack, (x, cotangent))
    # torchvision would otherwise copy its input to channels-first on every call.
    if name == "torchvision":
        leaf = leaf.movedim(-1, 1).contiguous().movedim(1, -1)
    leaf.requires_grad_(pass_name == "with backward")

    def run() -> tuple[Any, ...]:
        y = function(leaf)
        return (y, *torch.autograd.grad(y, leaf, shares)) if leaf.requires_grad else (y,)

    def wait(results: tuple[Any, ...]) -> tuple[Any, ...]:
        torch.cuda.synchronize()
        return results

    return Queued(run, wait) if leaf.is_cuda else run


def as_array(result: Any) -> Array:
    if hasattr(result, "detach"):
        return jax.numpy.from_dlpack(result.detach().contiguous())
    return jax.numpy.asarray(result)
