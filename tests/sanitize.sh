#!/usr/bin/env bash
# Runs the tests of the C++ under AddressSanitizer and UndefinedBehaviorSanitizer. Needs GCC on Linux,
# hatchling and the `test` extra. Arguments go to hatch_build.py, as in `--widest avx2`.
set -euo pipefail
cd "$(dirname "$0")/.."
libraries=$(mktemp -d)
trap 'rm -rf "$libraries"' EXIT
python hatch_build.py --into "$libraries" "$@" \
  --flags="-O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
# Python is not instrumented, so the runtime must load first. XLA keeps memory until exit.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 JAXPOOL_NATIVE_DIR=$libraries JAXPOOL_REQUIRE_NATIVE=1 \
  JAXPOOL_EXAMPLES=${JAXPOOL_EXAMPLES:-150} \
  pytest tests/test_properties.py tests/test_native_guards.py --capture=sys -k "not reference and not xla"
