"""Whole models: the same results as with Flax's pooling, and the time of a training step."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

import jaxpool
from benchmarks import resnet
from benchmarks.timing import jitted, print_table, race, require_agreement
from jaxpool import demo

POOLINGS = {"jaxpool": jaxpool, "Flax": nn}


def _top_logit(model: nn.Module, variables: Any, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    logits = model.apply(variables, x)
    return logits.max(), logits


def _descend(model: nn.Module, variables: Any, x: jax.Array) -> Any:
    def loss(params: Any) -> jax.Array:
        return -nn.log_softmax(model.apply({**variables, "params": params}, x))[:, 0].mean()

    params = variables["params"]
    return jax.tree.map(lambda p, g: p - 1e-3 * g, params, jax.grad(loss)(params))


def report() -> None:
    variables, photo = resnet.pretrained(), resnet.photograph()
    models = {name: resnet.ResNet18(pooling) for name, pooling in POOLINGS.items()}
    ours, theirs = (
        jax.jit(jax.grad(functools.partial(_top_logit, model), 1, has_aux=True))(variables, photo)
        for model in models.values()
    )
    print(f"\nResNet-18 on a photograph: ImageNet class {ours[1].argmax()}")
    for label, found, expected in zip(("input gradient", "logits"), ours, theirs, strict=True):
        scale = jnp.abs(expected).max()
        require_agreement(label, found / scale, expected / scale, 1e-5)
        gap = jnp.abs(found - expected).max() / scale
        print(f"- {label}: differs from Flax's by {gap:.1e} of its peak")

    batch = jnp.concatenate([jnp.roll(photo, 16 * n, axis=2) for n in range(8)])
    steps = {
        name: jitted(functools.partial(_descend, m), variables, batch) for name, m in models.items()
    }
    rows = {"ResNet-18, 8x224x224x3": race(steps, turns=12)}  # a turn is a single step
    images, labels = (np.asarray(array[: demo.BATCH]) for array in demo.digits())
    steps = {
        name: jitted(*demo.trainer(demo.Network(p), images), images, labels)
        for name, p in POOLINGS.items()
    }
    rows["The demo's CNN, 64x32x32x1"] = race(steps)
    print_table("Training step, ms", rows)
