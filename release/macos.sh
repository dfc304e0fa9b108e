#!/usr/bin/env bash
# Checks, on any machine, that the kernels compile and link for Apple silicon. It keeps nothing.
# There `int64_t` is `long long` and the C++ library is LLVM's, so code that builds on Linux may not.
#
# Needs `pip install hatchling ziglang jaxlib==0.7.2`. Zig bundles Clang and the headers of macOS.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" # Zig leaves an empty a.o where it runs.

# Nothing runs the library, so optimising it would only take time.
CXX="python -m ziglang c++ -target aarch64-macos" \
  python "$checkout/hatch_build.py" --into "$scratch" --flags="-O0 -g0 -fno-sanitize=all"

# A Mach-O file starts with its magic number, and then the type of its processor.
test "$(od -An -tx1 -N8 libjaxpool_baseline.so | tr -d ' ')" = cffaedfe0c000001
