"""Runs the benchmarks on the default JAX device, and prints Markdown tables.

`python -m benchmarks accelerators` needs no device: it compiles for an H100 and TPUs instead.
"""

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path

import jax

import jaxpool
from benchmarks import layers, peers, windows

SUITES = (
    "windows", "kinds", "cliffs", "sequences", "groups", "family", "boxes", "models", "costs",
    "sharding",
)  # fmt: skip


def conformance() -> None:
    """CI has no accelerator, so the kernels are checked here before they are timed."""
    tests = Path(__file__).parents[1] / "tests"
    names = "window_conformance", "sequences", "sequence_elements", "family_formulations"
    files = [tests / f"test_{name}.py" for name in names]
    own = ["-m", "", "--grids=whole", "-k", jax.default_backend()]
    optimised = os.environ | {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
    command = [sys.executable, "-m", "pytest", "-q", "-n4", *own, *files]
    subprocess.run(command, check=True, env=optimised)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="suite", help=f"of {', '.join(SUITES)}; default: windows"
    )
    parser.add_argument("--all", action="store_true", help="run every suite")
    parser.add_argument(
        "--chart", metavar="FILE", help="also draw the windows suite into this image"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}; use one of {', '.join(SUITES)}")

    machine = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
    print(f"jax {jax.__version__} on {machine}; {peers.versions()}")
    print(jaxpool.explain(jaxpool.PoolSpec("max", (2, 2)), (8, 56, 56, 64)).splitlines()[0])
    if not peers.ON_CPU:
        conformance()
    for suite in SUITES if options.all else options.suites or ["windows"]:
        print(f"\n## {suite}")
        try:
            if suite == "windows":
                tables = windows.report(layers.LAYERS if peers.ON_CPU else layers.ON_ACCELERATORS)
                if options.chart:
                    importlib.import_module("benchmarks.chart").draw(*tables, options.chart)
            elif suite == "kinds":
                windows.report(layers.KINDS)
            else:
                importlib.import_module(f"benchmarks.{suite}").report()
        except ModuleNotFoundError as error:
            print(f"{error.name} is missing; install jaxpool's `bench` extra")
