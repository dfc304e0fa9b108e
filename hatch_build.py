"""Compiles the native kernels into the wheel, or leaves them out where that is not possible.

`python hatch_build.py` rebuilds them in a checkout; `--help` lists its options.
"""

import argparse
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path("jaxpool/_kernels/native")
NATIVE = Path(__file__).resolve().parent / PACKAGE
FLAGS = ["-std=c++17", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-Wno-psabi"]
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
X86 = {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]}


def jaxlib_headers() -> Path:
    spec = importlib.util.find_spec("jaxlib")
    if spec is None or spec.origin is None:
        raise FileNotFoundError("jaxlib, whose headers the kernels need, is not installed")
    return Path(spec.origin).parent / "include"


def build(into: Path, extra: Sequence[str] = (), only: Sequence[str] = ()) -> list[Path]:
    """Builds one library per instruction set, so that no code can leak from one into another."""
    compiler = [*shlex.split(os.environ.get("CXX") or "c++"), *FLAGS, *extra]
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    sets = {"baseline": [], **(X86 if x86 else {})}
    sets = {name: flags for name, flags in sets.items() if not only or name in only}

    def run(*arguments: str | Path) -> None:
        subprocess.run([*compiler, *map(str, arguments)], check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        handlers = f"{scratch}/handlers.o"
        jobs = [
            (*flags, "-c", NATIVE / "src/kernels.cc", "-o", f"{scratch}/{name}.o")
            for name, flags in sets.items()
        ]
        jobs.append(
            ("-isystem", jaxlib_headers(), "-c", NATIVE / "src/handlers.cc", "-o", handlers)
        )
        list(pool.map(lambda job: run(*job), jobs))
        into.mkdir(parents=True, exist_ok=True)
        for name in sets:
            run("-shared", handlers, f"{scratch}/{name}.o", "-o", into / f"libjaxpool_{name}.so")
    return [into / f"libjaxpool_{name}.so" for name in sets]


def describe(error: Exception) -> str:
    details = getattr(error, "stderr", None) or b""
    return f"{error}\n{details.decode(errors='replace')[-4000:]}"


class NativeKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        editable = version == "editable"
        if editable:
            for stale in NATIVE.glob("libjaxpool_*.so"):
                stale.unlink()
        try:
            libraries = build(NATIVE if editable else Path(self.scratch.name))
        except (OSError, subprocess.CalledProcessError) as error:
            problem = f"jaxpool's native kernels did not build: {describe(error)}"
            if os.environ.get("JAXPOOL_REQUIRE_NATIVE", "0") not in ("", "0"):
                raise RuntimeError(problem) from error
            self.app.display_warning(f'{problem}\nThe "xla" implementation will run instead.')
            return
        if not editable:
            for library in libraries:
                build_data["force_include"][str(library)] = (PACKAGE / library.name).as_posix()
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{system}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the native kernels.")
    parser.add_argument("--into", type=Path, default=NATIVE, help="where the libraries go")
    parser.add_argument("--flags", default="", help="more compiler flags, as --flags='-g -O1'")
    parser.add_argument("--only", nargs="+", default=(), choices=["baseline", *X86])
    options = parser.parse_args()
    try:
        build(options.into, shlex.split(options.flags), options.only)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(describe(error))
