"""Window pooling beside Flax, PyTorch, OpenVINO, onnxruntime and the memory limit."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from benchmarks import engines, peers
from benchmarks.layers import Layer
from benchmarks.timing import (
    Contender,
    jitted,
    print_ratio,
    print_table,
    race,
    require_agreement,
    with_backward,
)

Table = dict[str, dict[str, float]]
TOLERANCE = {"bfloat16": 6e-2, "float16": 1e-2}


def _jax_functions(layer: Layer) -> dict[str, Callable]:
    window, strides = (layer.window,) * layer.rank, (layer.stride,) * layer.rank
    padding = ((layer.pad, layer.pad),) * layer.rank
    spec = jaxpool.PoolSpec(
        layer.mode, window, strides, padding,
        axes=range(-layer.rank, 0) if layer.channels_first else None,
        dtype=layer.dtype if layer.mode == "mean" else None,
    )  # fmt: skip
    functions = {"jaxpool": spec, "xla": dataclasses.replace(spec, implementation="xla")}
    if (flax := peers.load("flax.linen")) and "int" not in layer.dtype:
        pool = flax.max_pool if layer.mode == "max" else flax.avg_pool
        pool = functools.partial(pool, window_shape=window, strides=strides, padding=padding)
        functions["Flax"] = (lambda x: pool(x[..., None])[..., 0]) if layer.channels_first else pool
        if layer.channels_first:
            functions["Flax"] = jax.vmap(functions["Flax"])
    return functions


def _torch_contenders(
    layer: Layer, x: Any, cotangent: Any
) -> tuple[Contender, Contender, Callable]:
    """PyTorch on the same memory layout. It has no channels-last 1-D kernel: that runs as 2-D."""
    tensors = [peers.tensor(array) for array in (x, cotangent)]
    if not layer.channels_first:
        tensors = [(t[:, None] if layer.rank == 1 else t).movedim(-1, 1) for t in tensors]
    rank = tensors[0].ndim - 2
    sizes = [
        [plain] * (rank - layer.rank) + [value] * layer.rank
        for value, plain in ((layer.window, 1), (layer.stride, 1), (layer.pad, 0))
    ]
    pool = getattr(
        peers.load("torch").nn.functional, f"{'max' if layer.mode == 'max' else 'avg'}_pool{rank}d"
    )

    def restore(result: Any) -> np.ndarray:
        array = peers.to_numpy(result if layer.channels_first else result.movedim(1, -1))
        return array[:, 0] if rank > layer.rank else array

    return *peers.torch_contenders(lambda t: pool(t, *sizes), *tensors), restore


def _copies(read: int, written: int) -> dict[str, Contender]:
    """Ways to read and write that many bytes with next to no arithmetic. The best is the limit."""
    half = jnp.ones((read + written) // 8, jnp.float32)
    pieces = [jnp.ones(written // 4, jnp.float32) + n for n in range(max(round(read / written), 1))]
    copies = {"copy": jitted(jnp.negative, half), "limit sum": jitted(lambda *p: -sum(p), *pieces)}
    if peers.load("torch") and peers.ON_CPU:
        source, target = peers.tensor(half), peers.tensor(half)
        copies["limit torch"] = lambda: target.copy_(source)
    return copies


def _best_of_variants(times: dict[str, float]) -> dict[str, float]:
    merged: dict[str, float] = {"limit": times["copy"]}
    for name, time in times.items():
        merged[name.split()[0]] = min(time, merged.get(name.split()[0], time))
    return merged


def measure(layer: Layer) -> tuple[dict[str, float], dict[str, float]]:
    """Milliseconds forward, and forward with backward, once all contenders agree."""
    rng, floating = np.random.default_rng(0), "int" not in layer.dtype
    host = (
        rng.standard_normal(layer.shape, np.float32)
        if floating
        else rng.integers(0, 256, layer.shape)
    )
    host = host.astype(jnp.dtype(layer.dtype))
    x = jnp.asarray(np.moveaxis(host, -1, 1) if layer.channels_first else host)
    functions = _jax_functions(layer)
    y = functions["jaxpool"](x)
    cotangent = jnp.asarray(rng.standard_normal(y.shape, np.float32)).astype(y.dtype)
    agree = functools.partial(require_agreement, tolerance=TOLERANCE.get(layer.dtype, 1e-4))

    forward = {name: jitted(function, x) for name, function in functions.items()}
    both = {
        name: jitted(with_backward(f), x, cotangent) for name, f in functions.items() if floating
    }
    gradient = both["jaxpool"]()[1] if floating else None
    for name in functions:
        agree(f"{layer.label}, {name}", forward[name](), y)
        if floating:
            agree(f"{layer.label}, {name} gradient", both[name]()[1], gradient)
    if peers.load("torch") and floating:
        forward["PyTorch"], both["PyTorch"], restore = _torch_contenders(layer, x, cotangent)
        for found, expected in zip(both["PyTorch"](), (y, gradient), strict=True):
            agree(f"{layer.label}, PyTorch", restore(found), expected)
    for name, variants in (("OpenVINO", engines.openvino), ("onnxruntime", engines.onnxruntime)):
        for index, (run, restore) in enumerate(variants(layer, host)):
            agree(
                f"{layer.label}, {name}",
                restore(run()),
                jnp.moveaxis(y, 1, -1) if layer.channels_first else y,
            )
            forward[f"{name} {index}"] = run

    forward |= _copies(x.nbytes, y.nbytes)
    if not floating:
        return _best_of_variants(race(forward)), {}
    both |= _copies(x.nbytes + y.nbytes, x.nbytes + y.nbytes)
    return _best_of_variants(race(forward)), _best_of_variants(race(both))


def report(layers: Sequence[Layer]) -> tuple[Table, Table]:
    forward, both = {}, {}
    for layer in layers:
        with jax.enable_x64(layer.dtype == "float64"):
            forward[layer.label], times = measure(layer)
        if times:
            both[layer.label] = times
    columns = ["jaxpool", "xla", "Flax", "PyTorch"]
    print_table("Forward, ms", forward, [*columns, "OpenVINO", "onnxruntime", "copy", "limit"])
    print_table("Forward with backward, ms", both, [*columns, "copy", "limit"])
    for row in forward.values():
        if engine_times := [row[name] for name in ("OpenVINO", "onnxruntime") if name in row]:
            row["engine"] = min(engine_times)
    small = {layer.label for layer in layers if layer.window <= 3}
    print("\nGeometric means of time ratios:")
    print_ratio("with backward, PyTorch / jaxpool", both, "PyTorch", "jaxpool")
    print_ratio("with backward, Flax / jaxpool", both, "Flax", "jaxpool")
    print_ratio('with backward, Flax / "xla"', both, "Flax", "xla")
    print_ratio("forward, Flax / jaxpool", forward, "Flax", "jaxpool")
    print_ratio("forward, PyTorch / jaxpool", forward, "PyTorch", "jaxpool")
    print_ratio(
        "forward, faster of OpenVINO and onnxruntime / jaxpool", forward, "engine", "jaxpool"
    )
    for label, table in (("forward", forward), ("with backward", both)):
        rows = {name: row for name, row in table.items() if name in small}
        print_ratio(f"{label}, windows up to 3, jaxpool / limit", rows, "jaxpool", "limit")
    return forward, both
