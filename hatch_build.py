"""Compiles the native kernels into the wheel, or leaves them out where that is not possible.

`python hatch_build.py` rebuilds them in a checkout; `--help` lists its options.
"""

import argparse
import hashlib
import importlib.util
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent
PACKAGE = Path("jaxpool/_kernels/native")
NATIVE = ROOT / PACKAGE
SOURCES = NATIVE / "src"
CACHE = ROOT / "build" / "objects"
CACHED_OBJECTS = 200  # several whole builds
MOST_COMPILERS = 8  # each takes a few hundred MB

FLAGS = ["-std=c++17", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-Wno-psabi"]
# These passes take a fifth of GCC's time on the loops, which the source already vectorises.
GCC_LOOP_FLAGS = [
    f"-fno-{name}"
    for name in ("tree-vectorize", "tree-vrp", "tree-pta", "ipa-modref", "gcse", "schedule-insns2")
]
# src/library_facts.cc asks the CPU for each of these features.
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
# Tuned for no CPU in particular, GCC parks a loop's pointers in the 16 extra vector registers, and
# loads a vector again for each use. Tuned for this one it does neither, which suits any CPU.
AVX512 += ["-mtune=skylake-avx512", "-mprefer-vector-width=512"]
# From narrow to wide. Few x86 CPUs are left with only the baseline, so it is built for less.
X86_SETS = {"baseline": ["-O1"], "avx2": AVX2, "avx512": AVX512}


def jaxlib_headers() -> Path:
    spec = importlib.util.find_spec("jaxlib")
    if spec is None or spec.origin is None:
        raise FileNotFoundError("jaxlib, whose headers the kernels need, is not installed")
    return Path(spec.origin).parent / "include"


def digest(files: Iterable[Path], *words: str) -> str:
    """A hash of contents. It ignores where files lie, since pip's build folders change."""
    contents = sorted(path.read_bytes() for path in files)
    return hashlib.sha256(repr((contents, words)).encode()).hexdigest()[:16]


def with_includes(source: Path, headers: Path) -> set[Path]:
    """`source`, and all of jaxpool's and jaxlib's headers that it includes."""
    found, waiting = set(), [source]
    while waiting:
        path = waiting.pop().resolve()
        if path.is_file() and path not in found:
            found.add(path)
            for name in re.findall(r'^#include "(.+)"', path.read_text("utf-8"), re.MULTILINE):
                waiting += [path.parent / name, headers / name]
    return found


class Compiler:
    """Compiles an object only if the cache has none of the same sources, flags and compiler."""

    def __init__(self, extra: Sequence[str], cache: Path) -> None:
        self.program = shlex.split(os.environ.get("CXX") or "c++")
        self.extra, self.cache, self.headers = extra, cache, jaxlib_headers()
        self.target = self.run("-dumpmachine").strip()  # which need not be this machine
        self.identity = [*self.program, self.run("--version"), self.target]
        self.sets = X86_SETS if self.target.startswith(("x86_64", "amd64")) else {"baseline": []}
        self.loop_flags = GCC_LOOP_FLAGS if self.accepts(GCC_LOOP_FLAGS) else []

    def accepts(self, flags: Sequence[str]) -> bool:
        try:
            self.run(*flags, "-Werror", "-fsyntax-only", "-xc++", os.devnull)
        except subprocess.CalledProcessError:
            return False
        return True

    def run(self, *arguments: str | Path) -> str:
        command = [*self.program, *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True).stdout.decode("latin-1")

    def compile(self, source: Path, *flags: str) -> Path:
        flags = (*FLAGS, *flags, *self.extra)
        key = digest(with_includes(source, self.headers), *self.identity, *flags)
        cached = self.cache / f"{source.stem}-{key}.o"
        if not cached.exists():
            self.write(cached, *flags, "-isystem", self.headers, "-c", source)
        cached.touch()
        return cached

    def link(self, objects: Iterable[Path], library: Path) -> None:
        linking = shlex.split(os.environ.get("LDFLAGS", ""))
        self.write(library, *FLAGS, *self.extra, "-shared", *objects, *linking)

    def write(self, output: Path, *arguments: str | Path) -> None:
        """Replaces `output` in one step, so that no other process sees half of it."""
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            self.run(*arguments, "-o", Path(scratch, output.name))
            Path(scratch, output.name).replace(output)

    def drop_oldest_objects(self) -> None:
        objects = sorted(self.cache.glob("*.o"), key=lambda path: path.stat().st_mtime)
        for path in objects[:-CACHED_OBJECTS]:
            path.unlink(missing_ok=True)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def build(
    into: Path, extra: Sequence[str] = (), widest: str | None = None, cache: Path = CACHE
) -> list[Path]:
    """Builds one library per instruction set, so that none holds code that its CPUs cannot run.

    Only the folders named loops are compiled for each set. A library also gets the narrower sets'
    loops, and those of one lane.
    """
    compiler = Compiler(extra, cache)
    sets = compiler.sets
    names = list(sets)[: list(sets).index(widest) + 1] if widest in sets else list(sets)
    loop_sources = sorted(SOURCES.rglob("loops/*.cc"), reverse=True)
    facts, widths = SOURCES / "library_facts.cc", SOURCES / "common/widths.cc"
    source_digest = digest([*SOURCES.rglob("*.h"), *SOURCES.rglob("*.cc")])

    with ThreadPoolExecutor(min(usable_cores(), MOST_COMPILERS)) as pool:

        def start(sources: Iterable[Path], *flags: str) -> list[Future[Path]]:
            return [pool.submit(compiler.compile, source, *flags) for source in sources]

        # The longest compilations go first, so that the cores finish together.
        tuning = compiler.loop_flags
        loops = {name: start(loop_sources, *tuning, *sets[name]) for name in reversed(names)}
        objects = start(loop_sources, *tuning, "-DJAXPOOL_SCALAR")
        objects += start(sorted(set(SOURCES.rglob("*.cc")) - {*loop_sources, facts, widths}))
        objects += start([facts], f'-DJAXPOOL_SOURCE_DIGEST="{source_digest}"')
        own = {name: start([widths], *sets[name]) for name in names}

    libraries = [into / f"libjaxpool_{name}.so" for name in names]
    for name, library in zip(names, libraries, strict=True):
        objects += loops[name]
        compiler.link([job.result() for job in objects + own[name]], library)
    compiler.drop_oldest_objects()
    return libraries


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
        scratch = Path(self.scratch.name)
        cache = CACHE if os.access(ROOT, os.W_OK) else scratch
        try:
            libraries = build(NATIVE if editable else scratch, cache=cache)
        except (OSError, subprocess.CalledProcessError) as error:
            problem = f"jaxpool's native kernels did not build: {describe(error)}"
            if os.environ.get("JAXPOOL_REQUIRE_NATIVE", "0") not in ("", "0"):
                raise RuntimeError(problem) from error
            self.app.display_warning(f'{problem}\nThe "xla" implementation will run instead.')
            return
        if not editable:
            for library in libraries:
                build_data["force_include"][str(library)] = (PACKAGE / library.name).as_posix()
            system = self.build_config.builder.get_best_matching_tag().rpartition("-")[2]
            if system.startswith("linux"):  # where the compiler may be for another processor
                system = f"linux_{Compiler((), cache).target.partition('-')[0]}"
            build_data.update(pure_python=False, tag=f"py3-none-{system}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the native kernels.")
    parser.add_argument("--into", type=Path, default=NATIVE, help="where the libraries go")
    parser.add_argument("--flags", default="", help="more compiler flags, as --flags='-g -O1'")
    parser.add_argument("--widest", choices=X86_SETS, help="leaves out wider instruction sets")
    options = parser.parse_args()
    try:
        build(options.into, shlex.split(options.flags), options.widest)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(describe(error))
