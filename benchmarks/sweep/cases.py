"""Draws a case: one job, as jaxpool, Flax or plain JAX, and PyTorch would do it."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxpool
from benchmarks import peers

# A peer that reads more taps than this is minutes behind, and is left out.
MOST_TAPS = 1e8
_CHANNELS = (1, 1, 2, 3, 4, 8, 16, 24, 64, 100, 256, 2048)
_DTYPES = ("float32",) * 5 + ("bfloat16", "float16", "uint8")


@dataclasses.dataclass(frozen=True)
class Case:
    label: str
    shape: tuple[int, ...]
    dtype: str
    others: tuple[np.ndarray, ...]  # the arguments after the values
    ours: Callable[..., Array]  # also takes `implementation`
    plain: dict[str, Callable[..., Array]]
    torch: Callable[..., Any] | None
    # How PyTorch views the values, with no copy.
    torch_view: Callable[[Any], Any] = lambda tensor: tensor
    has_xla: bool = True
    forward_only: tuple[str, ...] = ()  # peers that have no gradient


def _pick(rng: np.random.Generator, options: Sequence[Any]) -> Any:
    return options[rng.integers(len(options))]


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _image(rng: np.random.Generator, rank: int, scale: int, least: int = 2) -> tuple[int, int, int]:
    """A batch, a side and channels, which hold `scale` times 10^5 to 4 * 10^6 elements."""
    total = _log_uniform(rng, 1e5, 4e6)
    channels = _pick(rng, [c for c in _CHANNELS if c == 1 or c * least**rank <= total])
    side = _log_uniform(rng, least, max((total / channels) ** (1 / rank), least))
    return scale * max(total // (channels * side**rank), 1), side, channels


def _label(*words: object, **facts: object) -> str:
    shown = (name if value is True else f"{name} {value}" for name, value in facts.items() if value)
    return ", ".join([" ".join(map(str, words)), *shown])


def _cross(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _wide(x: Array) -> Array:
    """Sums are taken in float32 on every side."""
    return x.astype(jnp.float32)


def _mean_dtype(x: Array) -> Any:
    return x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else jnp.float32


def _lowest(x: Array) -> np.ndarray:
    return np.array(-np.inf if jnp.issubdtype(x.dtype, jnp.floating) else 0, x.dtype)


def windows(rng: np.random.Generator, scale: int) -> Case:
    rank, mode = _pick(rng, [1, 1, 2, 2, 2, 3]), _pick(rng, ["max", "mean"])
    window = _pick(
        rng,
        [2, 3, _log_uniform(rng, 2, [10_000, 64, 9][rank - 1])]
        + [_log_uniform(rng, 16, 10_000)] * (rank == 1),
    )
    stride = _pick(rng, [1, 1, 2, window, window, max(window // 2, 1)])
    dilation = _pick(rng, [1] * 5 + [2 if rank > 1 or window > 8 else _log_uniform(rng, 2, 1000)])
    extent = (window - 1) * dilation + 1
    pad = _pick(rng, [0, window // 2])
    batch, side, channels = _image(rng, rank, scale, 2 * extent)
    first, dtype, extra = rng.random() < 0.35, _pick(rng, _DTYPES), rng.random()
    kind = "mask" if extra < 0.12 else "weights" if extra < 0.2 and mode == "mean" else None

    def laid(outer: Any, pooled: Any, inner: Any) -> tuple[Any, ...]:
        return (outer, inner, *[pooled] * rank) if first else (outer, *[pooled] * rank, inner)

    shape, axes = laid(batch, side, channels), tuple(np.flatnonzero(laid(0, 1, 0)).tolist())
    noise = rng.random(laid(batch, side, 1), np.float32)
    others = {"mask": (noise < 0.8,), "weights": (noise + 0.1,), None: ()}[kind]
    geometry = laid(1, window, 1), laid(1, stride, 1), laid((0, 0), (pad, pad), (0, 0))
    reduce = partial(
        lax.reduce_window,
        window_dimensions=geometry[0],
        window_strides=geometry[1],
        padding=geometry[2],
        window_dilation=laid(1, dilation, 1),
    )

    def ours(x: Array, *more: Array, implementation: Any = None) -> Array:
        return jaxpool.window_pool(
            x, mode, window, stride, pad, axes=axes, dilation=dilation, count_include_pad=not kind,
            implementation=implementation, **({kind: more[0]} if kind else {}),
        )  # fmt: skip

    def flax(x: Array, *more: Array) -> Array:
        """What Flax's functions do, with dilation and any layout."""
        if mode == "max":
            return reduce(jnp.where(more[0], x, _lowest(x)) if more else x, _lowest(x), lax.max)
        if not more:
            return (reduce(_wide(x), 0.0, lax.add) / window**rank).astype(_mean_dtype(x))
        total, mass = (reduce(v, 0.0, lax.add) for v in (_wide(x) * more[0], _wide(more[0])))
        return (total / jnp.where(mass == 0, 1, mass)).astype(_mean_dtype(x))

    def reshaped(x: Array) -> Array:
        x = x[laid(slice(None), slice(side // window * window), slice(None))]
        split = [n for size in laid([batch], [side // window, window], [channels]) for n in size]
        over = tuple(axes[0] + 2 * n + 1 for n in range(rank))
        blocks = x.reshape(split)
        return (
            blocks.max(over) if mode == "max" else _wide(blocks).mean(over).astype(_mean_dtype(x))
        )

    def torch(x: Any) -> Any:
        pool = getattr(
            peers.load("torch").nn.functional,
            f"{'max' if mode == 'max' else 'avg'}_pool{x.ndim - 2}d",
        )
        sizes = (
            [plain] * (x.ndim - 2 - rank) + [n] * rank
            for n, plain in ((window, 1), (stride, 1), (pad, 0), (dilation, 1))
        )
        return pool(x, *list(sizes)[: 4 if mode == "max" else 3])

    def torch_view(x: Any) -> Any:
        return x if first else (x[:, None] if rank == 1 else x).movedim(-1, 1)

    is_feasible = math.prod(shape) * (window / stride) ** rank < scale * MOST_TAPS
    plain = {"Flax": flax} if is_feasible else {}
    if stride == window and dilation == 1 and not (pad or kind):
        plain["JAX"] = reshaped
    in_torch = is_feasible and not kind and dtype != "uint8" and (mode == "max" or dilation == 1)
    in_torch &= rank < 3 or mode == "max" or dtype == "float32"
    facts = {"dilation": dilation > 1 and dilation, "channels first": first, str(kind): bool(kind)}
    label = _label(mode, f"k{window} s{stride}", _cross(shape), dtype, pad=pad, **facts)
    return Case(
        label,
        shape,
        dtype,
        others,
        ours,
        plain,
        torch if in_torch else None,
        torch_view,
        is_feasible,
        ("Flax",) * (dilation > 1),
    )


def whole_axes(rng: np.random.Generator, scale: int) -> Case:
    rank, mode, dtype = _pick(rng, [1, 2, 2]), _pick(rng, ["max", "mean"]), _pick(rng, _DTYPES)
    (batch, side, channels), first = _image(rng, rank, scale), rng.random() < 0.4
    shape = (batch, channels, *[side] * rank) if first else (batch, *[side] * rank, channels)
    axes = tuple(range(1 + first, 1 + first + rank))

    def plain(x: Array) -> Array:
        return x.max(axes) if mode == "max" else _wide(x).mean(axes).astype(_mean_dtype(x))

    def torch(x: Any) -> Any:
        return x.amax(axes) if mode == "max" else x.mean(axes)

    label = _label("global", mode, _cross(shape), dtype, **{"channels first": first})
    ours = partial(jaxpool.global_pool, mode=mode, axes=axes)
    return Case(label, shape, dtype, (), ours, {"JAX": plain}, None if dtype == "uint8" else torch)


def padded(rng: np.random.Generator, scale: int) -> Case:
    mode, dtype = _pick(rng, ["max", "mean", "mean"]), _pick(rng, _DTYPES[:-1])
    shape = _image(rng, 1, scale)
    kind = _pick(rng, ["lengths", "mask"] + ["weights"] * (mode == "mean"))
    given = {
        "lengths": rng.integers(1, shape[1] + 1, shape[0], np.int32),
        "mask": (rng.random(shape[:2]) < 0.7) | (np.arange(shape[1]) == 0),
        "weights": rng.random(shape[:2], np.float32) + 0.1,
    }[kind]

    def ours(x: Array, given: Array, implementation: Any = None) -> Array:
        return jaxpool.sequence_pool(x, mode, implementation=implementation, **{kind: given})

    def plain(x: Array, given: Array) -> Array:
        weights = jnp.arange(shape[1]) < given[:, None] if kind == "lengths" else given
        if mode == "max":
            return jnp.where(weights[..., None], x, -jnp.inf).max(1)
        total = jnp.einsum("btf,bt->bf", _wide(x), _wide(weights))
        return (total / weights.sum(1, keepdims=True)).astype(x.dtype)

    label = _label("padded", mode, _cross(shape), dtype, **{kind: True})
    return Case(label, shape, dtype, (given,), ours, {"JAX": plain}, None)


def segments(rng: np.random.Generator, scale: int) -> Case:
    mode, dtype = _pick(rng, ["max", "mean", "sum", "sum"]), _pick(rng, _DTYPES[:-1])
    width = _pick(rng, _CHANNELS)
    rows = scale * _log_uniform(rng, 1e5, 4e6) // width
    count = _log_uniform(rng, 1, rows)
    order, skewed = _pick(rng, ["sorted", "shuffled", "shuffled"]), rng.random() < 0.3
    ids = np.int32(count * rng.random(rows) ** (6 if skewed else 1))
    ids = np.sort(ids) if order == "sorted" else ids
    weighted = mode == "sum" and rng.random() < 0.4
    others = (ids, rng.random(rows, np.float32)) if weighted else (ids,)

    def ours(x: Array, ids: Array, weights: Any = None, implementation: Any = None) -> Array:
        options = {"weights": weights, "indices_are_sorted": order == "sorted"}
        return jaxpool.segment_pool(x, ids, count, mode, implementation=implementation, **options)

    def plain(x: Array, ids: Array, weights: Any = None) -> Array:
        if mode == "max":
            return jnp.nan_to_num(jax.ops.segment_max(x, ids, count, order == "sorted"), neginf=0)
        add = partial(
            jax.ops.segment_sum,
            segment_ids=ids,
            num_segments=count,
            indices_are_sorted=order == "sorted",
        )
        total = add(_wide(x) * weights[:, None] if weighted else _wide(x))
        total = total / jnp.maximum(add(jnp.ones(rows)), 1)[:, None] if mode == "mean" else total
        return total.astype(x.dtype)

    def torch(x: Any, ids: Any, weights: Any = None) -> Any:
        zeros, x = x.new_zeros(count, width), x * weights[:, None] if weighted else x
        if mode == "sum":
            return zeros.index_add_(0, ids, x)
        return zeros.index_reduce(0, ids, x, "amax" if mode == "max" else mode, include_self=False)

    label = _label(
        order,
        mode,
        f"{rows}x{width} into {count}",
        dtype,
        weights=weighted,
        **{"power law": skewed},
    )
    return Case(
        label,
        (rows, width),
        dtype,
        others,
        ours,
        {"JAX": plain},
        torch if dtype == "float32" else None,
    )


_KINDS = (windows,) * 6 + (whole_axes, padded, segments, segments)


def draw(seed: int, number: int, scale: int = 1) -> Case:
    rng = np.random.default_rng([seed, number])
    return _pick(rng, _KINDS)(rng, scale)
