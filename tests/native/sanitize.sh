#!/usr/bin/env bash
# Runs the tests of the C++ under AddressSanitizer and UndefinedBehaviorSanitizer. Needs GCC on Linux,
# hatchling and the `test` extra. Arguments go to hatch_build.py, as in `--widest avx2`.
set -euo pipefail
cd "$(dirname "$0")/../.."
libraries=$(mktemp -d)
trap 'rm -rf "$libraries"' EXIT
flags="-O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
# The same checks as calls rather than inline, which halves the build's time.
flags+=" --param=asan-instrumentation-with-call-threshold=0"
python hatch_build.py --into "$libraries" "$@" --flags="$flags"
# Python is not instrumented, so the runtime must load first. XLA keeps memory until exit, and
# recording a stack for each of its compiler's allocations is slow.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0 \
  JAXPOOL_NATIVE_DIR=$libraries JAXPOOL_REQUIRE_NATIVE=1 JAXPOOL_EXAMPLES=${JAXPOOL_EXAMPLES:-12} \
  python -m pytest --capture=sys -m "" -k "not reference and not xla" \
  tests/native/test_properties.py tests/native/test_native_guards.py tests/native/test_native_box_guards.py \
  tests/boxes/test_box_conformance.py::test_native_kernels_over_several_tiles tests/native/test_sequence_native.py \
  tests/native/test_native_statistics.py tests/native/test_window_drivers.py tests/native/test_whole_axes.py \
  tests/native/test_real_sizes.py::test_long_windows_of_a_few_vectors_of_channels \
  tests/native/test_native_numbers.py::test_a_softmax_over_the_whole_range \
  tests/native/test_native_numbers.py::test_every_row_counts_once_however_the_tree_of_sums_ends
