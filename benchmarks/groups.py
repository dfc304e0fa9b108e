"""Graphs, bags, attention and statistics beside plain JAX and PyTorch."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from benchmarks import peers
from benchmarks import plain_groups as plain
from benchmarks.timing import jitted, print_table, race, require_agreement, with_backward

NODES, EDGES = 100_000, 1_000_000


@dataclasses.dataclass(frozen=True)
class Case:
    label: str
    ours: Callable
    plain: Callable
    arguments: tuple[np.ndarray, ...]  # the gradient is for the first
    torch: Callable[..., Callable] | None = None  # gets the others, and gives a function of that
    agrees: bool = True  # whether `plain` does the same job


def _torch_bag(offsets: Any, rows: Any) -> Callable:
    bag = peers.load("torch").nn.functional.embedding_bag
    return lambda table: bag(rows, table, offsets, mode="sum", include_last_offset=True)


def _torch_csr(receivers: Any, senders: Any, weights: Any) -> Callable:
    """The matrix is sorted before the clock starts."""
    torch = peers.load("torch")
    matrix = torch.sparse_coo_tensor(torch.stack([receivers, senders]), weights, (NODES, NODES))
    return partial(torch.matmul, matrix.coalesce().to_sparse_csr())


def graphs(rng: np.random.Generator) -> Iterator[Case]:
    normal = partial(rng.standard_normal, dtype=np.float32)
    pool = partial(jaxpool.segment_pool, num_segments=NODES)
    table, (receivers, senders) = normal((NODES, 64)), rng.integers(0, NODES, (2, EDGES))
    offsets = np.r_[0, rng.integers(1, 100, 4096).cumsum()]
    yield Case(
        "bag, 4,096 x ~50 x 64", lambda x, at, rows: jaxpool.ragged_pool(x, at, "sum", rows=rows),
        plain.bag, (table, offsets, senders[: offsets[-1]]), _torch_bag,
    )  # fmt: skip
    for order, to in (("sorted", np.sort(receivers)), ("shuffled", receivers)):
        yield Case(
            f"GCN, 1e6 {order} edges x 64",
            lambda x, to, rows, w: pool(x, to, mode="sum", rows=rows, weights=w),
            plain.convolution, (table, to, senders, normal(EDGES)), _torch_csr,
        )  # fmt: skip
    yield Case(
        "GAT, 1e6 edges x 8 x 8", lambda x, to, rows, s: pool(x, to, rows=rows, scores=s),
        plain.graph_attention, (table.reshape(-1, 8, 8), receivers, senders, normal((EDGES, 8))),
    )  # fmt: skip
    for heads in (1, 8):
        yield Case(
            f"softmax, 1e6 edges x {heads}", partial(jaxpool.segment_softmax, num_segments=NODES),
            partial(plain.softmax, count=NODES), (normal((EDGES, heads)), receivers),
        )  # fmt: skip
    sums = partial(pool, mode="sum"), partial(jax.ops.segment_sum, num_segments=NODES)
    skewed = (NODES * rng.random(EDGES) ** 6).astype(int)
    for width in (1, 3, 16):
        x = normal((EDGES, width))
        yield Case(f"shuffled sum, 1e6 x {width}", *sums, (x, receivers))
        yield Case(f"power-law sum, 1e6 x {width}", *sums, (x, skewed))
    batched = x[:, :3].reshape(8, -1, 3), receivers.reshape(8, -1)
    yield Case("vmapped sum, 8 x 125,000 x 3", *map(jax.vmap, sums), batched)


def sequences(rng: np.random.Generator) -> Iterator[Case]:
    normal = partial(rng.standard_normal, dtype=np.float32)
    weights = rng.random((8, 2048), np.float32)
    yield Case(
        "weighted mean, 8x2048x1024", lambda x, w: jaxpool.sequence_pool(x, weights=w),
        plain.weighted_mean, (normal((8, 2048, 1024)), weights),
    )  # fmt: skip
    x = normal((32, 256, 384))
    yield Case("attention, 32x256x384", jaxpool.attention_pool, plain.attention, (x, normal(384)))
    yield Case(
        "attentive statistics, 32x256x384",
        lambda x, s: jnp.stack(jaxpool.sequence_pool(x, ("mean", "std"), scores=s, eps=1e-12)),
        plain.attentive_statistics, (x, normal((32, 256, 1))),
    )  # fmt: skip
    bounds = np.sort(rng.integers(0, 256, (2, 32, 32)), 0)
    yield Case("32 spans, 32x256x384", jaxpool.span_pool, plain.spans, (x, *bounds))
    offsets = np.r_[0, rng.integers(1, 100, 4096).cumsum()]
    yield Case(
        "four statistics beside jaxpool's mean, 4,096 x ~50 x 64",
        partial(jaxpool.ragged_pool, mode=plain.STATISTICS), jaxpool.ragged_pool,
        (normal((offsets[-1], 64)), offsets), agrees=False,
    )  # fmt: skip


def measure(case: Case) -> list[dict[str, float]]:
    """Milliseconds forward, and forward with backward."""
    x, *rest = map(jnp.asarray, case.arguments)
    forward, both, results = {}, {}, {}
    for name, function in (("jaxpool", case.ours), ("plain", case.plain)):
        forward[name] = jitted(function, x, *rest)
        cotangent = jax.tree.map(jnp.ones_like, forward[name]())
        both[name] = jitted(with_backward(function), x, cotangent, *rest)
        results[name] = both[name]()
    if case.torch and peers.load("torch"):
        function = case.torch(*map(peers.tensor, case.arguments[1:]))
        contenders = peers.torch_contenders(function, *map(peers.tensor, (x, cotangent)))
        forward["PyTorch"], both["PyTorch"] = contenders
        results["PyTorch"] = tuple(map(peers.to_numpy, both["PyTorch"]()))
    for name, result in results.items() if case.agrees else ():
        for found, expected in zip(result, results["jaxpool"], strict=True):
            require_agreement(f"{case.label}, {name}", found, expected, 1e-2)
    return [race(forward), race(both)]


def report() -> None:
    rng = np.random.default_rng(0)
    rows = {case.label: measure(case) for cases in (graphs, sequences) for case in cases(rng)}
    for index, title in enumerate(("forward", "with backward")):
        print_table(f"{title}, ms", {label: times[index] for label, times in rows.items()})
