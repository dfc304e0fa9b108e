"""Packed sequence pooling beside `jax.ops` and PyTorch."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from benchmarks import peers
from benchmarks.timing import (
    jitted,
    print_ratio,
    print_table,
    race,
    require_agreement,
    with_backward,
)


def batches() -> dict[str, tuple[np.ndarray, int]]:
    """Each batch's lengths, and its number of features."""
    rng = np.random.default_rng(0)
    return {
        "256 x ~64 x 384": (rng.integers(1, 128, 256), 384),
        "4,096 x ~24 x 64": (rng.integers(1, 48, 4096), 64),
        "100,000 x ~4 x 16": (rng.integers(1, 8, 100_000), 16),
        "one of 80,000 and 4,095 of ~4, x 64": (np.r_[rng.integers(1, 8, 4095), 80_000], 64),
    }


def _torch_functions(mode: str, offsets: np.ndarray) -> dict[str, Any]:
    torch = peers.load("torch")
    bounds, rows = peers.tensor(offsets), peers.tensor(np.arange(offsets[-1]))
    bag = functools.partial(torch.nn.functional.embedding_bag, mode=mode, include_last_offset=True)
    return {
        "segment_reduce": lambda x: torch.segment_reduce(x, mode, offsets=bounds, unsafe=True),
        "embedding_bag": lambda x: bag(rows, x, bounds),
    }


def measure(mode: str, lengths: np.ndarray, features: int) -> list[dict[str, float]]:
    """Milliseconds forward, and forward with backward. The mean's `jax.ops` is the bare sum."""
    rng, count, offsets = np.random.default_rng(0), len(lengths), np.r_[0, lengths.cumsum()]
    x = jnp.asarray(rng.standard_normal((offsets[-1], features), np.float32))
    cotangent = jnp.asarray(rng.standard_normal((count, features), np.float32))
    ids, bounds = jnp.asarray(np.repeat(np.arange(count), lengths)), jnp.asarray(offsets)
    bare = jax.ops.segment_max if mode == "max" else jax.ops.segment_sum
    functions = {
        "jaxpool": (functools.partial(jaxpool.ragged_pool, mode=mode), bounds),
        "by ids": (functools.partial(jaxpool.segment_pool, num_segments=count, mode=mode), ids),
        "xla": (functools.partial(jaxpool.ragged_pool, mode=mode, implementation="xla"), bounds),
        "jax.ops": (functools.partial(bare, num_segments=count, indices_are_sorted=True), ids),
    }
    forward = {name: jitted(f, x, guide) for name, (f, guide) in functions.items()}
    both = {name: jitted(with_backward(f), x, cotangent, g) for name, (f, g) in functions.items()}
    results = {name: run() for name, run in both.items() if (name, mode) != ("jax.ops", "mean")}
    for name, function in _torch_functions(mode, offsets).items() if peers.load("torch") else ():
        tensors = map(peers.tensor, (x, cotangent))
        forward[name], both[name] = peers.torch_contenders(function, *tensors)
        results[name] = tuple(map(peers.to_numpy, both[name]()))
    for name, result in results.items():
        for found, expected in zip(result, results["jaxpool"], strict=True):
            require_agreement(f"{mode}, {name}", found, expected, 1e-3)
    return [race(forward), race(both)]


def report() -> None:
    for mode in ("max", "mean", "sum"):
        rows = {label: measure(mode, *batch) for label, batch in batches().items()}
        for index, title in enumerate(("forward", "with backward")):
            table = {label: times[index] for label, times in rows.items()}
            print_table(f"{mode}, {title}, ms", table)
            print()
            for row in table.values():
                if "embedding_bag" in row:
                    row["PyTorch"] = min(row["segment_reduce"], row["embedding_bag"])
            print_ratio("jax.ops / jaxpool", table, "jax.ops", "jaxpool")
            print_ratio("the faster of PyTorch's / jaxpool", table, "PyTorch", "jaxpool")
