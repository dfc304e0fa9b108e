#!/usr/bin/env bash
# Builds the sdist and manylinux wheels into dist/, and checks them. It publishes nothing.
#
#   release/build.sh [--no-emulation] [x86_64] [aarch64]
#
# Needs x86-64 Linux, Python and micromamba. The aarch64 wheel's tests run under qemu-user-static.
set -euo pipefail
cd "$(dirname "$0")/.."
emulate=true
if [[ ${1:-} == --no-emulation ]]; then emulate=false && shift; fi
machines=("${@:-x86_64}")
if (($# == 0)); then machines+=(aarch64); fi
glibc=2.28
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python -m venv "$scratch/tools"
export PATH="$scratch/tools/bin:$PATH"
# The oldest supported jaxlib has the headers, as in pyproject.toml.
pip install --quiet auditwheel build hatchling patchelf twine
pip install --quiet --no-deps jaxlib==0.7.2
python -m build --no-isolation --skip-dependency-check --sdist --outdir dist .

for machine in "${machines[@]}"; do
  # conda-forge's compilers link against an old glibc, whatever this machine has.
  subdir=linux-${machine/x86_64/64}
  micromamba create --quiet --yes --prefix "$scratch/$machine" --channel conda-forge \
    "gxx_impl_$subdir=14" "sysroot_$subdir=$glibc"
  CXX=$scratch/$machine/bin/$machine-conda-linux-gnu-g++ JAXPOOL_REQUIRE_NATIVE=1 \
    LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,--gc-sections -s" \
    pip wheel --quiet --no-deps --no-build-isolation --no-cache-dir \
    --wheel-dir "$scratch/$machine/wheel" dist/jaxpool-"$(hatchling version)".tar.gz
  auditwheel repair --wheel-dir dist "$scratch/$machine"/wheel/*.whl
  # auditwheel gives a wheel the oldest tag that it earns.
  ls dist | grep -E "manylinux_2_(1[0-9]|2[0-8])_$machine"
done
twine check --strict dist/*

if $emulate && [[ ${machines[*]} == *aarch64* ]]; then
  release/emulate.sh dist/jaxpool-"$(hatchling version)"-*aarch64.whl
fi
