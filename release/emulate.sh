#!/usr/bin/env bash
# Runs the native kernels' tests on an aarch64 wheel, under qemu-user-static: release/emulate.sh WHEEL
set -euo pipefail
wheel=$(realpath "$1")
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
arm=$scratch/arm

CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --prefix "$arm" --channel conda-forge \
  --platform linux-aarch64 python=3.13 libstdcxx sysroot_linux-aarch64=2.28
pip install --quiet --target "$arm/lib/python3.13/site-packages" --upgrade --only-binary :all: \
  --python-version 3.13 --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
  --platform manylinux2014_aarch64 "$wheel" jax==0.7.2 jaxlib==0.7.2 numpy==2.1.3 ml_dtypes==0.5.4 \
  hypothesis pytest

# A copy of the tests with no source folder beside it, so that they run on the wheel.
cp -r conftest.py pyproject.toml tests "$scratch"
cd "$scratch"
emulated_tests() {
  JAXPOOL_REQUIRE_NATIVE=1 LD_LIBRARY_PATH=$arm/lib qemu-aarch64-static -cpu neoverse-n1 \
    -L "$arm/aarch64-conda-linux-gnu/sysroot" "$arm/bin/python3.13" \
    -m pytest --quiet -o addopts= -p no:cacheprovider "$@"
}
emulated_tests tests/windows/test_window_conformance.py tests/boxes/test_box_conformance.py \
  tests/native/test_{window_drivers,whole_axes}.py -k "native and not avx" &
windows=$!
emulated_tests tests/native/test_{native_statistics,real_sizes,sequence_native}.py \
  -k "not avx and not xla and not reference"
wait "$windows"
