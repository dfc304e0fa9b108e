"""Finds the compiled kernels that suit this CPU and registers them with XLA, on first use."""

import ctypes
import dataclasses
import functools
import os
import threading
from pathlib import Path

import jax

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
_HANDLERS = ("windows", "segments", "placement")
_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Library:
    instruction_set: str | None = None
    failure: str | None = None  # why there is none

    def target(self, handler: str) -> str:
        return f"jaxpool_{handler}_{self.instruction_set}"


def _path(directory: Path, instruction_set: str) -> Path:
    return directory / f"libjaxpool_{instruction_set}.so"


@functools.cache
def _load(directory: Path, limit: str) -> Library:
    if limit not in INSTRUCTION_SETS:
        raise ValueError(
            f"Unknown JAXPOOL_ISA {limit!r}. Use one of: {', '.join(INSTRUCTION_SETS)}."
        )
    if not _path(directory, "baseline").exists():
        return Library(
            failure="the native library was not built; reinstall jaxpool with a C++17 compiler"
        )
    try:
        level = ctypes.CDLL(str(_path(directory, "baseline"))).jaxpool_instruction_level()
        usable = INSTRUCTION_SETS[: min(level, INSTRUCTION_SETS.index(limit)) + 1]
        library = Library([name for name in usable if _path(directory, name).exists()][-1])
        code = ctypes.CDLL(str(_path(directory, str(library.instruction_set))))
        # Start the backend first. Otherwise registration waits for its start-up, where a
        # rejected handler would take the whole backend down.
        jax.local_devices(backend="cpu")
        for handler in _HANDLERS:
            capsule = jax.ffi.pycapsule(getattr(code, f"jaxpool_{handler}"))
            jax.ffi.register_ffi_target(library.target(handler), capsule, platform="cpu")
    except (OSError, AttributeError, RuntimeError) as error:
        return Library(
            failure=f"the native library could not be loaded ({error}); reinstall jaxpool"
        )
    return library


def load() -> Library:
    directory = Path(os.environ.get("JAXPOOL_NATIVE_DIR") or Path(__file__).parent)
    with _lock:
        return _load(directory, os.environ.get("JAXPOOL_ISA") or INSTRUCTION_SETS[-1])
