"""Trains a small Flax CNN on scikit-learn's digits, with jaxpool's pooling and with Flax's.

Run `python -m jaxpool.demo`. It needs the `demo` extra, and no network.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxpool
from jaxpool._core import extras

with extras.importing("demo", "flax", "optax", "sklearn"):
    import optax
    from flax import linen as nn
    from sklearn.datasets import load_digits

BATCH = 64
HELD_OUT = 360


class Network(nn.Module):
    """`pooling` is `jaxpool` or `flax.linen`: the calls are the same."""

    pooling: Any

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = self.pooling.max_pool(nn.relu(nn.Conv(16, (3, 3))(x)), (3, 3), (2, 2), "SAME")
        x = self.pooling.max_pool(nn.relu(nn.Conv(32, (3, 3))(x)), (2, 2), (2, 2))
        x = self.pooling.avg_pool(x, (2, 2), (2, 2))
        return nn.Dense(10)(x.reshape(len(x), -1))


def digits() -> tuple[np.ndarray, np.ndarray]:
    """The 1,797 images, enlarged to 32x32 and shuffled, and their labels."""
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    images = jax.image.resize(data.images[order, ..., None] / 16, (len(order), 32, 32, 1), "linear")
    return np.asarray(images), data.target[order]


def trainer(model: nn.Module, images: np.ndarray) -> tuple[Callable, Any]:
    """A compiled training step, `(state, x, labels) -> (state, loss)`, and its first state."""
    optimizer = optax.adam(5e-3)

    def loss(params: Any, x: Array, labels: Array) -> Array:
        logits: Any = model.apply(params, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(state: Any, x: Array, labels: Array) -> Any:
        params, moments = state
        value, gradient = jax.value_and_grad(loss)(params, x, labels)
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(params, updates), moments), value

    params = jax.jit(model.init)(jax.random.key(0), images[:1])
    return step, (params, optimizer.init(params))


class Run:
    def __init__(self, pooling: Any, images: np.ndarray) -> None:
        self.model = Network(pooling)
        self.step, self.state = trainer(self.model, images)
        self.seconds: list[float] = []

    def train(self, images: np.ndarray, labels: np.ndarray, batches: np.ndarray) -> float:
        losses = []
        for batch in batches:
            start = time.perf_counter()
            self.state, loss = jax.block_until_ready(
                self.step(self.state, images[batch], labels[batch])
            )
            self.seconds.append(time.perf_counter() - start)
            losses.append(float(loss))
        return statistics.mean(losses)

    def accuracy(self, images: np.ndarray, labels: np.ndarray) -> float:
        logits = jax.jit(self.model.apply)(self.state[0], images)
        return float(jnp.mean(logits.argmax(-1) == labels))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxpool.demo", description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    epochs = parser.parse_args(arguments).epochs
    if epochs < 1:
        parser.error(f"--epochs must be at least 1, got {epochs}")

    print(
        jaxpool.explain(jaxpool.PoolSpec("max", (3, 3), 2, "SAME"), (BATCH, 32, 32, 16), "float32")
    )
    images, labels = digits()
    runs = {"jaxpool": Run(jaxpool, images), "Flax": Run(nn, images)}
    rng = np.random.default_rng(0)
    for epoch in range(1, epochs + 1):
        order = rng.permutation(np.arange(HELD_OUT, len(labels)))
        batches = order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)
        losses = (f"{name} {run.train(images, labels, batches):.4f}" for name, run in runs.items())
        print(f"epoch {epoch}/{epochs}  loss: {', '.join(losses)}", flush=True)

    print(f"\npooling  accuracy on {HELD_OUT} held-out digits  median step")
    for name, run in runs.items():
        accuracy = run.accuracy(images[:HELD_OUT], labels[:HELD_OUT])
        print(f"{name:8} {accuracy:31.1%}  {1e3 * statistics.median(run.seconds):8.1f} ms")


if __name__ == "__main__":
    main()
