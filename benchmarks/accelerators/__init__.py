"""Compiles each row for an H100 and TPUs beside its peer. Nothing runs, and no device is needed."""

import os

# Before JAX starts. Without them libtpu asks a cloud's metadata server about its hardware.
os.environ.update(
    JAX_PLATFORMS="cpu",
    TPU_SKIP_MDS_QUERY="1",
    TPU_ACCELERATOR_TYPE="v5litepod-4",
    TPU_WORKER_HOSTNAMES="localhost",
    TPU_WORKER_ID="0",
    ALLOW_MULTIPLE_LIBTPU_LOAD="1",
)
