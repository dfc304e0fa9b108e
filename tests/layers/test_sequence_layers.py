"""The layers for bags, segments and attentive statistics, in both APIs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support.conformance import assert_close

import jaxpool as jp

KEY = jax.random.key(0)


def built(api, name, sizes, options, *arrays):
    """The layer as a function of its parameters and its arrays, and those parameters by name."""
    if api == "linen":
        module = getattr(jp.linen, name)(*sizes, **options)
        parameters = jax.jit(lambda: module.init(KEY, *arrays))()["params"]
        return lambda p, *a, **o: module.apply({"params": p}, *a, **o), parameters
    graph, state = nnx.split(getattr(jp.nnx, name)(*sizes, **options, rngs=nnx.Rngs(0)))
    return lambda p, *a, **o: nnx.merge(graph, p)(*a, **o), nnx.to_pure_dict(state)


@pytest.mark.parametrize("api", ["nnx", "linen"])
def test_embedding_bag(api):
    rows = np.array([[3, 3, 1], [0, 4, -1]])
    bag, parameters = built(api, "EmbeddingBag", (5, 4), {}, rows)
    table = np.float64(parameters["embedding"])
    expected = [table[[3, 3, 1]].mean(0), table[[0, 4]].mean(0)]
    assert_close(bag(parameters, rows), expected)
    assert_close(bag(parameters, rows.ravel(), [0, 3, 5]), expected)
    gradient = jax.grad(lambda p: bag(p, rows).sum())(parameters)["embedding"]
    assert_close(gradient, np.tile([[1 / 2], [1 / 3], [0], [2 / 3], [1 / 2]], 4))


@pytest.mark.parametrize(("api", "per_feature"), [("nnx", True), ("linen", False)])
def test_attentive_statistics(api, per_feature):
    x, lengths = np.random.default_rng(0).standard_normal((2, 5, 4), np.float32), [5, 3]
    x[1, 3:] = np.nan
    options = {"hidden_features": 4, "per_feature": per_feature}
    pool, parameters = built(api, "AttentiveStatisticsPool", (4,), options, x)
    parameters["hidden_bias"] += 0.5

    @jax.jit
    def run(parameters):
        y, pull_back = jax.vjp(lambda p: pool(p, x, lengths=lengths), parameters)
        return y, *pull_back(y)

    found, gradients = run(parameters)
    assert all(np.isfinite(leaf).all() and leaf.any() for leaf in gradients.values())
    p = jax.tree.map(np.float64, parameters)
    for frames, length, pooled in zip(np.float64(x), lengths, found, strict=True):
        real = frames[:length]
        weights = np.exp(np.tanh(real @ p["hidden_kernel"] + p["hidden_bias"]) @ p["score_kernel"])
        weights /= weights.sum(0)
        mean = (weights * real).sum(0)
        assert_close(pooled, np.r_[mean, np.sqrt((weights * real**2).sum(0) - mean**2)])


def test_several_modes_and_a_late_number_of_segments():
    layer = jp.nnx.SegmentPool(mode=["min", "sum"])
    least, total = layer(jnp.float32([1, 2]), [0, 0, 0], 1, rows=[1, 0, 1])
    assert (least.tolist(), total.tolist()) == ([1], [5])


def _bag(*arrays, **given):
    return jp.linen.EmbeddingBag(5, 4).init(KEY, *arrays, **given)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.nnx.SegmentPool("max"), "Pass `mode='max'`"),
        (lambda: jp.nnx.SegmentPool()(jnp.ones(1), [0]), "`num_segments` is missing"),
        (lambda: jp.linen.RaggedPool("max", ddof=1), "`ddof` applies to"),
        (lambda: jp.linen.EmbeddingBag(0, 4), "`num_embeddings` must be from 1"),
        (lambda: jp.linen.EmbeddingBag(5, 4, ("sum", "max")), "`mode` must be one name"),
        (lambda: jp.linen.AttentiveStatisticsPool(eps=-1), "`eps` must be"),
        (lambda: _bag([5]), "`rows` holds 5"),
        (lambda: _bag([1], [0, 1], lengths=1), "Both `offsets` and `lengths`"),
        (lambda: _bag([[1]], [[0, 1]]), "`offsets` must have one axis"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
