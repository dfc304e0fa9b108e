"""What the tests use of JAX that its versions spell differently, or that peers need."""

import contextlib

import jax
import jax.experimental

enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


@contextlib.contextmanager
def lenient_promotion():
    """For Flax's own pooling, which fails under the strict settings that the suite runs with."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
