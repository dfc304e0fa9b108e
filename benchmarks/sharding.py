"""Memory and traffic per device. Nothing is timed: simulated devices share the same cores."""

import math
import re
import subprocess
import sys

import jax
import jax.numpy as jnp

import jaxpool
from benchmarks.timing import print_table, with_backward

SPEC = jaxpool.PoolSpec("max", (3, 3, 3), 2, 1)
SHAPE = (1, 256, 256, 256, 8)
NAMES = ("depth", "height", "width")
PARTITION = jax.P(None, *NAMES)
MESHES = [(1, 1, 1), (2, 1, 1), (4, 1, 1), (8, 1, 1), (2, 2, 2), (4, 4, 4), (8, 8, 8)]


def _compiled(sizes: tuple[int, ...]) -> dict[str, float]:
    sharding = jax.NamedSharding(jax.make_mesh(sizes, NAMES), PARTITION)
    x, cotangent = (
        jax.ShapeDtypeStruct(shape, jnp.float32, sharding=sharding)
        for shape in (SHAPE, SPEC.output_shape(SHAPE))
    )

    def pool(x: jax.Array) -> jax.Array:
        return jaxpool.sharded_pool(x, SPEC, partition=PARTITION)

    memory = jax.jit(with_backward(pool)).lower(x, cotangent).compile().memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    program = jax.jit(pool).lower(x).compile().as_text()
    sent = re.findall(r"f32\[([\d,]+)\]\S* (?:collective-permute|all-\w+)(?:-start)?\(", program)
    return {
        "compiled: sent, MB": sum(4e-6 * math.prod(map(int, s.split(","))) for s in sent) + 0.0,
        "compiled: memory with backward, MB": held / 1e6,
    }


def _table() -> None:
    rows = {}
    for sizes in MESHES:
        plan = jaxpool.halo_plan(SPEC, SHAPE, dict(zip(NAMES, sizes, strict=True)), PARTITION)
        rows[f"{math.prod(sizes)}, as {'x'.join(map(str, sizes))}"] = {
            "block with halos, MB": 4e-6 * math.prod(plan.tile_shape),
            "sent, MB": plan.bytes_sent / 1e6,
        } | (_compiled(sizes) if math.prod(sizes) <= jax.device_count() else {})
    print_table(f"Devices, for max k3 s2 on {'x'.join(map(str, SHAPE))}", rows)


def report() -> None:
    """The number of CPU devices is fixed at start-up, so this takes a process of its own."""
    sys.stdout.flush()
    subprocess.run([sys.executable, "-m", __name__], check=True)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    _table()
