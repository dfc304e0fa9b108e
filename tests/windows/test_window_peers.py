"""Window pooling against PyTorch and Flax."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from support.conformance import assert_close, assert_same, pick, random_values
from support.versions import lenient_promotion

import jaxpool


@pytest.mark.parametrize("seed", range(48))
def test_pytorch(torch, seed):
    rng, rank, mode = np.random.default_rng(seed), 1 + seed % 3, ["max", "avg"][seed // 3 % 2]
    window = rng.integers(1, 5, rank).tolist()
    strides, padding = (
        rng.integers(1, 4, rank).tolist(),
        [int(rng.integers(k // 2 + 1)) for k in window],
    )
    ours = {"ceil_mode": pick(rng, [False, True])}
    if mode == "max":
        ours["dilation"] = [pick(rng, [1, 2]) for _ in window]
    else:
        ours["count_include_pad"] = pick(rng, [False, True])
    theirs = dict(ours)
    if mode == "avg" and rank > 1 and rng.random() < 0.3:
        ours["divisor"] = theirs["divisor_override"] = 5
    x = random_values(rng, (2, pick(rng, [1, 3, 20]), *(2 * k + rng.integers(5) for k in window)))

    leaf = torch.tensor(x, requires_grad=True)
    peer = getattr(torch.nn.functional, f"{mode}_pool{rank}d")
    expected = peer(leaf, window, strides, padding, **theirs)
    cotangent = random_values(rng, expected.shape)
    expected.backward(torch.tensor(cotangent))

    channels = -1 if seed // 6 % 2 else 1
    ours["axes"] = None if channels == -1 else range(-rank, 0)

    def pool(x, **more):
        function = getattr(jaxpool, f"{mode}_pool")
        result = function(
            jax.numpy.moveaxis(x, 1, channels), window, strides, padding, **ours, **more
        )
        return jax.tree.map(lambda y: jax.numpy.moveaxis(y, channels, 1), result)

    y, pull_back = jax.vjp(pool, x)
    assert_close(y, expected.detach().numpy())
    assert_close(pull_back(cotangent)[0], leaf.grad.numpy())
    if mode == "max":
        _, indices = peer(leaf, window, strides, padding, **theirs, return_indices=True)
        assert_same(pool(x, return_indices=True)[1], indices.numpy())


@pytest.mark.parametrize("name", ["max_pool", "min_pool", "avg_pool"])
@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((2, 8, 9, 3), [(2, 2)]),
        ((2, 8, 9, 3), [(3, 2), (2, 2), "SAME"]),
        ((8, 9, 3), [(3, 3), (2, 1), ((1, 2), (0, 1))]),
        ((2, 3, 11, 4), [(4,), (3,), "SAME_LOWER"]),
        ((1, 5, 5, 5, 2), [(2, 3, 2), None, "VALID"]),
    ],
)
def test_same_call_as_flax(name, shape, arguments):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    with lenient_promotion():
        expected, theirs = jax.vjp(lambda x: getattr(nn.pooling, name)(x, *arguments), x)
    y, ours = jax.vjp(lambda x: getattr(jaxpool, name)(x, *arguments), x)
    assert_close(y, expected)
    assert_close(ours(expected)[0], theirs(expected)[0])


def test_flax_without_padding_counted():
    x, arguments = (
        random_values(np.random.default_rng(0), (2, 7, 6, 3)),
        [(3, 3), (2, 2), "SAME", False],
    )
    assert_close(jaxpool.avg_pool(x, *arguments), nn.avg_pool(x, *arguments))
