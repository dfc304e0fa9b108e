"""Runs the timed benchmarks or, as the first argument says, `accelerators` or `sweep`."""

import importlib
import sys

if __name__ == "__main__":
    # Imported late, since `accelerators` must set JAX's environment first.
    if sys.argv[1:2] in (["accelerators"], ["sweep"]):
        sys.exit(importlib.import_module(f"benchmarks.{sys.argv[1]}.report").main(sys.argv[2:]))
    importlib.import_module("benchmarks.timed").main()
