"""The floor under a pooling's time: a loop in C++ that only moves the same bytes."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpool.check.jobs.base import Case

_SOURCE = Path(__file__).resolve().with_suffix(".cc")
_KERNELS = _SOURCE.parents[1] / "jaxpool/_kernels/native/src"
_STREAMED_BYTES = 8 << 20  # a gradient this large bypasses the cache, as in the kernels


@functools.cache
def _target() -> str:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    flags = ["-std=c++17", "-O2", "-w", "-fPIC", "-shared", f"-I{_KERNELS}"]
    flags += ["-march=native"] if platform.machine() == "x86_64" else []
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/floor.so"
        command = [*compiler, *flags, "-isystem", jax.ffi.include_dir(), _SOURCE, "-o", library]
        subprocess.run(command, check=True)
        handler = ctypes.CDLL(library).jaxpool_floor
    jax.ffi.register_ffi_target("jaxpool_floor", jax.ffi.pycapsule(handler), platform="cpu")
    return "jaxpool_floor"


def _move(operands: list[Array], results: list[Any], streams: bool = False) -> list[Array]:
    shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    return list(jax.ffi.ffi_call(_target(), shapes)(*operands, streams=np.bool_(streams)))


def of(case: Case, pass_name: str) -> Callable[..., list[Array]]:
    """A function of `case.arguments()` that reads and writes as much as that pass has to.

    A max with backward also writes a byte for each winner, and reads it again.
    """

    def run(x: Array, cotangent: Array, others: dict[str, Array]) -> list[Array]:
        if pass_name == "forward":
            return _move([x, *others.values()], [cotangent])
        winners = [jax.ShapeDtypeStruct(cotangent.shape, np.uint8)] * case.job.has_winners
        pooled = _move([x, *others.values()], [cotangent, *winners])
        (y, *kept), cotangent = jax.lax.optimization_barrier((pooled, cotangent))
        return [y, *_move([cotangent, *kept], [x], streams=x.nbytes >= _STREAMED_BYTES)]

    return run
