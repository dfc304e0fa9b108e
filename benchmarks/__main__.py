"""Runs the timed benchmarks or, with `accelerators` as the first argument, the compiled ones."""

import importlib
import sys

if __name__ == "__main__":
    # Imported late, since `accelerators` must set JAX's environment first.
    if sys.argv[1:2] == ["accelerators"]:
        sys.exit(importlib.import_module("benchmarks.accelerators.report").main(sys.argv[2:]))
    importlib.import_module("benchmarks.timed").main()
