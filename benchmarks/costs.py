"""What pooling costs besides its kernels: compilation, dispatch, and growth with size."""

import dataclasses
import functools
import time

import jax
import jax.numpy as jnp

import jaxpool
from benchmarks.timing import jitted, print_table, race, with_backward

IMPLEMENTATIONS = {"jaxpool": None, "xla": "xla", "reference": "reference"}


def _compiled(spec: jaxpool.PoolSpec, shape: tuple[int, ...]) -> jax.stages.Compiled:
    shapes = (jax.ShapeDtypeStruct(s, jnp.float32) for s in (shape, spec.output_shape(shape)))
    return jax.jit(with_backward(spec)).lower(*shapes).compile()


def compilation() -> None:
    cases = {
        "max 31x31 on 2x64x64x32": (jaxpool.PoolSpec("max", (31, 31), 1, "SAME"), (2, 64, 64, 32)),
        "mean 31x31 on 2x64x64x32": (
            jaxpool.PoolSpec("mean", (31, 31), 1, "SAME"),
            (2, 64, 64, 32),
        ),
        "mean 3x3 on 2048x2048, padding not counted": (
            jaxpool.PoolSpec("mean", (3, 3), 1, "SAME", count_include_pad=False),
            (1, 2048, 2048, 1),
        ),
    }
    rows: dict[str, dict[str, float]] = {label: {} for label in cases}
    for label, (spec, shape) in cases.items():
        for name, implementation in IMPLEMENTATIONS.items():
            start = time.perf_counter()
            _compiled(dataclasses.replace(spec, implementation=implementation), shape)
            rows[label][name] = time.perf_counter() - start
    print_table("Tracing and compiling forward with backward, s", rows)


def dispatch() -> None:
    pool, rows = functools.partial(jaxpool.max_pool, window_shape=(2, 2), strides=(2, 2)), {}
    for shape in ((1, 8, 8, 16), (16, 56, 56, 128)):
        x = jnp.ones(shape)
        calls = {"eager": lambda x=x: jax.block_until_ready(pool(x)), "jitted": jitted(pool, x)}
        rows["x".join(map(str, shape))] = {name: 1e3 * ms for name, ms in race(calls).items()}
    print_table("One call of max k2 s2, microseconds", rows)


def growth() -> None:
    shapes = {
        "usual": (8, 112, 112, 64),
        "10x the batch": (80, 112, 112, 64),
        "10x the height": (8, 1120, 112, 64),
    }
    for name in ("jaxpool", "xla"):
        spec = jaxpool.PoolSpec("max", (3, 3), 2, 1, implementation=IMPLEMENTATIONS[name])
        rows = {}
        for label, shape in shapes.items():
            x, cotangent = (
                jax.random.normal(jax.random.key(0), shape),
                jnp.ones(spec.output_shape(shape)),
            )
            times = race(
                {
                    "ms": jitted(with_backward(spec), x, cotangent),
                    "copy, ms": jitted(jnp.negative, x),
                }
            )
            rows[label] = times | {
                "temporary MB": _compiled(spec, shape).memory_analysis().temp_size_in_bytes / 1e6
            }
        print_table(f"ResNet stem with backward, {name}", rows)


def report() -> None:
    compilation()
    dispatch()
    growth()
