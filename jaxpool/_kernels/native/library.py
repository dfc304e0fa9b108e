"""Finds the compiled kernels that suit this CPU and registers them with XLA, on first use."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import os
import threading
import warnings
from pathlib import Path

import jax

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
_HANDLERS = (
    "windows",
    "windows_winners",
    "windows_route",
    "masked_windows",
    "masked_windows_winners",
    "moments",
    "whole_axis",
    "quantiles",
    "segments",
    "segments_winners",
    "segments_route",
    "placement",
    "boxes",
    "boxes_winners",
    "boxes_route",
    "links",
    "summary",
)
_ADVICE = (
    "With a C++17 compiler installed (on Windows, in WSL), set JAXPOOL_REQUIRE_NATIVE=1 and repeat "
    "your `pip install` with `--force-reinstall --no-deps --no-cache-dir`, lest pip reuse its last "
    'build. Or pass implementation="xla", which does not warn.'
)
_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Library:
    instruction_set: str | None = None
    failure: str | None = None  # why no library could be loaded, if none was
    # A hash of the library's sources. Each call carries it, and the C++ refuses a call that was
    # traced for a library with another hash.
    digest: str = ""

    def target(self, handler: str) -> str:
        return _target(handler, str(self.instruction_set))


# The libraries that are registered, by instruction set. XLA cannot replace a handler, so the first
# library that is registered under a name keeps it.
_registered: dict[str, Library] = {}


def _target(handler: str, instruction_set: str) -> str:
    return f"jaxpool_{handler}_{instruction_set}"


def _path(directory: Path, instruction_set: str) -> Path:
    return directory / f"libjaxpool_{instruction_set}.so"


def _best_set(directory: Path, limit: str) -> str:
    level = ctypes.CDLL(str(_path(directory, "baseline"))).jaxpool_instruction_level()
    usable = INSTRUCTION_SETS[: min(level, INSTRUCTION_SETS.index(limit)) + 1]
    return [name for name in usable if _path(directory, name).exists()][-1]


def _register(directory: Path, instruction_set: str, under: str) -> Library:
    """Registers the library for `instruction_set` with the target names of the set `under`."""
    if under not in _registered:
        code = ctypes.CDLL(str(_path(directory, instruction_set)))
        # Start the backend first. Otherwise registration waits for its start-up, where a
        # rejected handler would take the whole backend down.
        jax.local_devices(backend="cpu")
        for handler in _HANDLERS:
            capsule = jax.ffi.pycapsule(getattr(code, f"jaxpool_{handler}"))
            jax.ffi.register_ffi_target(_target(handler, under), capsule, platform="cpu")
        code.jaxpool_source_digest.restype = ctypes.c_char_p
        _registered[under] = Library(instruction_set, digest=code.jaxpool_source_digest().decode())
    return _registered[under]


@functools.cache
def _load(directory: Path, limit: str) -> Library:
    if limit not in INSTRUCTION_SETS:
        raise ValueError(
            f"Unknown JAXPOOL_ISA {limit!r}. Use one of: {', '.join(INSTRUCTION_SETS)}."
        )
    failure = "the native library was not built"
    if _path(directory, "baseline").exists():
        try:
            best = _best_set(directory, limit)
            return _register(directory, best, under=best)
        except (OSError, AttributeError, RuntimeError) as error:
            failure = f"the native library could not be loaded ({error})"
    # A missing library gets a warning here, since pip hides the warnings of a failed build.
    warnings.warn(
        f"jaxpool runs its slower, portable kernels on this CPU: {failure}. {_ADVICE}",
        RuntimeWarning,
        stacklevel=1,
    )
    return Library(failure=failure)


def _directory() -> Path:
    return Path(os.environ.get("JAXPOOL_NATIVE_DIR") or Path(__file__).parent)


def load() -> Library:
    with _lock:
        return _load(_directory(), os.environ.get("JAXPOOL_ISA") or INSTRUCTION_SETS[-1])


def register_native_kernels() -> None:
    """Lets this process run a compiled program that calls jaxpool's native kernels.

    Tracing a pooling function does this by itself. Call it where nothing is traced: before loading
    an executable with `jax.experimental.serialize_executable`. It starts JAX's backends, and may be
    called any number of times.

    A program made on a CPU with other vector instructions gets the kernels that suit this one. A
    program made for another version of the kernels raises when it runs.

    Raises:
        RuntimeError: The kernels were not built, or cannot be loaded.
    """
    library = load()
    if library.instruction_set is None:
        raise RuntimeError(f"jaxpool cannot register its native kernels: {library.failure}.")
    with _lock:
        for name in INSTRUCTION_SETS:
            limit = min(name, library.instruction_set, key=INSTRUCTION_SETS.index)
            _register(_directory(), _best_set(_directory(), limit), under=name)
