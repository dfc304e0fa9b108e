"""What the check runs on: the device, the versions, and how fast the device copies."""

import hashlib
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import jaxpool
from jaxpool.check import peers
from jaxpool.check.timing import race


def scale() -> int:
    """How many times larger than on a CPU the cases are: one for each 3 GB, as a power of two."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return min(1 << max((memory // 3_000_000_000).bit_length() - 1, 0), 32)


def _build() -> str:
    """A hash of jaxpool's own files, since an edited checkout keeps its version number."""
    digest = hashlib.sha256()
    for path in sorted(Path(jaxpool.__file__).parent.rglob("*")):
        if path.suffix in (".py", ".so"):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8]


def describe() -> dict[str, Any]:
    spec, device = jaxpool.PoolSpec("max", (3, 3), 2, 1), jax.local_devices()[0]
    return {
        "device": f"{jax.local_device_count()} x {device.device_kind}",
        "host": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "kernels": jaxpool.explain(spec, (8, 112, 112, 64)).splitlines()[0],
        "XLA_FLAGS": os.environ.get("XLA_FLAGS", ""),
        "versions": {
            "jaxpool": f"{jaxpool.__version__} ({_build()})",
            "Python": platform.python_version(),
            **{name: metadata.version(name) for name in ("jax", "jaxlib", "numpy")},
            "backend": " ".join(device.client.platform_version.split()),
            **peers.versions(),
        },
    }


def copy_speed(scale: int) -> float:
    """Measures how many gigabytes the device reads and writes in a second. The array is updated in
    place, so that page faults are not timed.
    """
    held, negate = [jnp.ones(scale * 16_000_000)], jax.jit(jnp.negative, donate_argnums=0)
    (ms,) = race([lambda: held.append(negate(held.pop()).block_until_ready())]).values()
    return 2 * held[0].nbytes / ms / 1e6
