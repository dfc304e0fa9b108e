"""Compiles a 3-D U-Net's gradient for 8 devices: left to XLA, and with `PaddedArray`s."""

import functools
import math
import re
import time
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

import jaxpool
from jaxpool.check import report

SPLIT, WIDTH, LEVELS = jax.P(None, "depth"), 8, 2
DOWN = jaxpool.PoolSpec("max", (3, 3, 3), 2, "SAME")


def automatic(mesh: Any, method: str, kernels: Array, x: Array) -> Array:
    def convolved(x: Array, kernel: Array) -> Array:
        layout = "NDHWC", "DHWIO", "NDHWC"
        x = lax.conv_general_dilated(x, kernel, (1, 1, 1), "SAME", dimension_numbers=layout)
        return lax.with_sharding_constraint(jax.nn.relu(x), jax.NamedSharding(mesh, SPLIT))

    def level(x: Array, number: int) -> Array:
        x = convolved(x, kernels[number])
        if number == LEVELS:
            return x
        coarse = level(DOWN(x), number + 1)
        if method == "linear":
            fine = jax.image.resize(coarse, (1, *(2 * n for n in coarse.shape[1:4]), WIDTH), method)
        else:
            fine = coarse.repeat(2, 1).repeat(2, 2).repeat(2, 3)
        return x + lax.slice(fine, (0,) * 5, x.shape)

    return (level(x, 0) ** 2).mean()


def padded(mesh: Any, method: str, kernels: Array, x: Array) -> Array:
    def level(x: Any, number: int) -> Any:
        x = jaxpool.sharded_conv(x, kernels[number]).map(jax.nn.relu)
        if number == LEVELS:
            return x
        coarse = level(jaxpool.sharded_pool(x, DOWN), number + 1)
        return x + jaxpool.sharded_upsample(coarse, (2, 2, 2), x.shape[1:4], method=method)

    return (level(jaxpool.distribute(x, mesh, SPLIT), 0) ** 2).mean()


def facts(loss: Any, depth: int) -> list[str]:
    kernels = jax.ShapeDtypeStruct((LEVELS + 1, 3, 3, 3, WIDTH, WIDTH), jnp.float32)
    x = jax.ShapeDtypeStruct((1, depth, 64, 64, WIDTH), jnp.float32)
    start = time.perf_counter()
    program = jax.jit(jax.grad(loss)).lower(kernels, x).compile()
    seconds = time.perf_counter() - start
    sent = re.findall(r"= (.*?) (all-gather|all-to-all|collective-permute)\(", program.as_text())
    arrays = re.findall(r"\w(\d+)\[([\d,]+)\]", " ".join(types for types, _ in sent))
    bits = sum(int(width) * math.prod(map(int, sizes.split(","))) for width, sizes in arrays)
    gathers = sum(kind == "all-gather" for _, kind in sent)
    memory = program.memory_analysis().temp_size_in_bytes
    return [report.number(seconds), str(gathers), *map(report.number, (bits / 8e6, memory / 1e6))]


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 8)
    mesh = jax.make_mesh((8,), ("depth",), (jax.sharding.AxisType.Auto,))
    lines = [
        [f"{depth}, {method}", way.__name__, *facts(functools.partial(way, mesh, method), depth)]
        for depth, method in ((64, "nearest"), (61, "nearest"), (61, "linear"))
        for way in (automatic, padded)
    ]
    header = ["Depth and upsampling", "Way", "Compile, s", "All-gathers", "Received MB"]
    print(report.table([*header, "Temporary MB"], lines))


if __name__ == "__main__":
    main()
