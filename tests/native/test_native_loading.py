"""Loading the native kernels: libraries that XLA refuses, and programs from another process."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental import serialize_executable

import jaxpool
from jaxpool._kernels.native import library

pytestmark = pytest.mark.usefixtures("native")

DIRECTORY = Path(os.environ.get("JAXPOOL_NATIVE_DIR") or Path(library.__file__).parent)
RUN_EXECUTABLE = """
import pickle, sys
import jax, numpy as np
from jax.experimental.serialize_executable import deserialize_and_load
from jaxpool._kernels.native.library import register_native_kernels

if sys.argv[2] == "register":
    register_native_kernels()
    register_native_kernels()
with open(sys.argv[1], "rb") as file:
    run = deserialize_and_load(*pickle.load(file), execution_devices=jax.devices("cpu")[:1])
print(run(np.float32([1, 5, 2, 0])))
"""
FALL_BACK = """
import jax, jaxpool
spec = jaxpool.PoolSpec("max", 2, axes=0)
print(spec(jax.numpy.array([1.0, 5.0, 2.0])))
print(jaxpool.explain(spec, (3,), "float32"))
"""
# Answers XLA's first question as a library built on other headers would.
STAND_IN = """
#include "xla/ffi/api/c_api.h"
extern "C" int jaxpool_instruction_level() { return 0; }
extern "C" XLA_FFI_Error* jaxpool_windows(XLA_FFI_CallFrame* frame) {
  auto* metadata = ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata;
  metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, 0, MINOR};
  metadata->traits = 0;
  return nullptr;
}
"""


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    def total(x):
        peaks = jaxpool.max_pool(x, 2, axes=0, implementation="native")
        return jaxpool.ragged_pool(peaks[:, None], np.int32([0, 3]), "sum").sum()

    compiled = jax.jit(jax.grad(total)).lower(np.zeros(4, np.float32)).compile()
    path = tmp_path_factory.mktemp("executable") / "gradient.pickle"
    path.write_bytes(pickle.dumps(serialize_executable.serialize(compiled)))
    return path


@pytest.mark.parametrize("limit", ["baseline", "avx512"])
def test_a_serialised_executable_runs_in_a_fresh_process(executable, limit):
    done = python(RUN_EXECUTABLE, executable, "register", JAXPOOL_ISA=limit)
    assert done.stdout == "[0. 2. 1. 0.]\n", done.stderr


def test_it_needs_the_kernels_registered(executable):
    done = python(RUN_EXECUTABLE, executable, "do not")
    assert done.returncode == 1
    assert "jaxpool_" in done.stderr


def test_other_kernels_refuse_it(executable, tmp_path):
    copy = Path(shutil.copy(DIRECTORY / "libjaxpool_baseline.so", tmp_path))
    digest = library.load().digest.encode()
    copy.write_bytes(copy.read_bytes().replace(digest, b"0" * len(digest)))
    done = python(RUN_EXECUTABLE, executable, "register", JAXPOOL_NATIVE_DIR=str(tmp_path))
    assert done.returncode == 1
    assert "compiled for another version of the native kernels" in done.stderr


def test_registering_says_why_it_cannot(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXPOOL_NATIVE_DIR", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"cannot register .* was not built"):
        library.register_native_kernels()


@pytest.mark.parametrize("minor", [0, 999], ids=["too old", "too new"])
def test_a_library_that_xla_refuses_falls_back(tmp_path, minor):
    command = ["c++", "-shared", "-fPIC", f"-DMINOR={minor}", "-I", jax.ffi.include_dir()]
    command += ["-xc++", "-", "-o", tmp_path / "libjaxpool_baseline.so"]
    subprocess.run(command, input=STAND_IN, text=True, check=True)
    done = python(FALL_BACK, JAXPOOL_NATIVE_DIR=str(tmp_path))
    assert done.stdout.startswith("[5. 5.]\nxla: the native library could not be"), done.stderr
    assert f"0.{minor}" in done.stdout
