"""What pooling costs besides its kernels: compilation, dispatch, and growth with size."""

import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

import jaxpool
from benchmarks.timing import jitted, print_table, race, with_backward

IMPLEMENTATIONS = {"jaxpool": None, "xla": "xla", "reference": "reference"}


def _compiled(pool: Callable, shape: tuple[int, ...]) -> jax.stages.Compiled:
    x = jax.ShapeDtypeStruct(shape, jnp.float32)
    return jax.jit(with_backward(pool)).lower(x, jax.eval_shape(pool, x)).compile()


def compilation() -> None:
    wide = partial(jaxpool.window_pool, window_shape=(31, 31), padding="SAME")
    uncounted = partial(jaxpool.avg_pool, window_shape=(3, 3), padding=1, count_include_pad=False)
    adaptive = partial(jaxpool.adaptive_max_pool, output_shape=(97, 97))
    cases = {
        "max 31x31 on 2x64x64x32": (partial(wide, mode="max"), (2, 64, 64, 32)),
        "mean 31x31 on 2x64x64x32": (partial(wide, mode="mean"), (2, 64, 64, 32)),
        "mean 3x3 on 2048x2048, padding not counted": (uncounted, (1, 2048, 2048, 1)),
        "adaptive max, 2x224x224x16 to 97x97": (adaptive, (2, 224, 224, 16)),
    }
    rows: dict[str, dict[str, float]] = {label: {} for label in cases}
    for label, (pool, shape) in cases.items():
        for name, implementation in IMPLEMENTATIONS.items():
            start = time.perf_counter()
            _compiled(partial(pool, implementation=implementation), shape)
            rows[label][name] = time.perf_counter() - start
    print_table("Tracing and compiling forward with backward, s", rows)


def dispatch() -> None:
    pool, rows = partial(jaxpool.max_pool, window_shape=(2, 2), strides=(2, 2)), {}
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
