"""Fractional max pooling, against a loop over windows and against PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support.conformance import assert_close, assert_same, random_values

import jaxpool as jp
import jaxpool.linen
import jaxpool.nnx
from jaxpool.interop import from_torch, pooling_layers

KEY, MAPS = jax.random.key(0), np.zeros((2, 9, 8, 3), np.float32)


def by_loops(x, window, out, samples, cotangent):
    """On `[planes, *spatial]`, with `samples` in the order of the axes."""
    values, indices = np.zeros((len(x), *out), x.dtype), np.zeros((len(x), *out), int)
    gradient = np.zeros(x.shape)
    for plane, *at in np.ndindex(values.shape):
        starts = []
        for o, m, n, k, u in zip(at, out, x.shape[1:], window, samples[plane], strict=True):
            step = (n - k) / max(m - 1, 1)
            starts.append(n - k if o == m - 1 else int((o + u) * step) - int(u * step))
        block = x[plane][tuple(slice(s, s + k) for s, k in zip(starts, window, strict=True))]
        winner = tuple(np.add(starts, np.unravel_index(np.float64(block).argmax(), window)))
        values[plane, *at] = x[plane][winner]
        indices[plane, *at] = np.ravel_multi_index(winner, x.shape[1:])
        gradient[plane][winner] += cotangent[plane, *at]
    return values, indices, gradient


def with_indices_and_gradient(pool, x, cotangent):
    @jax.jit
    def run(x, cotangent):
        values, pull_back, indices = jax.vjp(pool, x, has_aux=True)
        return values, indices, *pull_back(cotangent)

    return run(x, cotangent)


@pytest.mark.parametrize(
    ("sizes", "window", "out"),
    [
        ((13,), (3,), (7,)),
        ((9, 8), (2, 3), (6, 6)),
        pytest.param((7, 24), (1, 10), (1, 5), marks=pytest.mark.extended),
        ((21, 5), (9, 2), (4, 3)),
        pytest.param((4, 5, 3, 6), (2, 2, 1, 2), (3, 2, 2, 4), marks=pytest.mark.extended),
    ],
)
def test_ties_nan_indices_and_gradients(sizes, window, out):
    rng = np.random.default_rng(0)
    x, cotangent = random_values(rng, (5, *sizes), special=True), rng.integers(1, 9, (5, *out))
    x[0] = -np.inf
    samples = rng.random((5, len(sizes)), np.float32)
    pool = functools.partial(
        jp.fractional_max_pool,
        window_shape=window,
        output_shape=out,
        return_indices=True,
        samples=samples[:, ::-1] if len(sizes) == 2 else samples,
        axes=range(-len(sizes), 0),
    )
    found = with_indices_and_gradient(pool, x, np.float32(cotangent))
    jax.tree.map(assert_same, found, by_loops(x, window, out, samples, cotangent))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "bfloat16"])
def test_any_dtype_on_scattered_axes(dtype):
    x, samples = random_values(np.random.default_rng(1), (3, 7, 6), dtype), np.float32([0.3, 0.9])
    expected = by_loops(x, (2, 3), (4, 3), [samples] * 3, np.zeros((3, 4, 3)))[:2]
    # Reversed twice: the width is named first, and two samples are in PyTorch's order.
    found = jp.fractional_max_pool(
        x.swapaxes(0, 1), (3, 2), (3, 4), samples=samples, axes=(2, 0), return_indices=True
    )
    assert found[0].dtype == x.dtype
    for array, wanted in zip(found, expected, strict=True):
        assert_same(array.swapaxes(0, 1), wanted)


@pytest.mark.extended
def test_a_shared_winner_adds_its_gradient_in_float32():
    x = jnp.zeros((15, 15), jnp.bfloat16).at[7, 7].set(1)
    pool = functools.partial(jp.fractional_max_pool, samples=[0.5, 0.5], axes=(0, 1))
    cotangent = jnp.ones((8, 8), jnp.bfloat16).at[0, 0].set(257).at[7, 7].set(258)
    gradient = jax.jit(lambda x: jax.vjp(lambda x: pool(x, 8, 8), x)[1](cotangent)[0])(x)
    assert gradient[7, 7] == 576  # 256 + 62 + 258


def test_each_plane_draws_its_own_windows_which_cover_the_axis():
    x = jnp.broadcast_to(jnp.arange(25.0)[:, None], (20, 25, 20))
    ends = np.asarray(jp.fractional_max_pool(x, (2,), 18, key=KEY))
    assert (ends[:, 0] == 1).all()
    assert (ends[:, -1] == 24).all()
    assert set(np.diff(ends, axis=1).ravel()) == {1, 2}
    assert (ends != ends[:1]).any()
    assert (ends != ends[..., :1]).any()
    assert (ends != jp.fractional_max_pool(x, (2,), 18, key=jax.random.key(1))).any()


def test_traced_samples_keep_windows_inside():
    def pool(u):
        return jp.fractional_max_pool(jnp.arange(9), 3, 4, samples=u, axes=0, return_indices=True)

    values, indices = jax.jit(jax.vmap(pool))(jnp.array([[-7], [1e30], [np.nan], [np.inf]]))
    assert_same(values, indices)
    assert 2 <= indices.min() <= indices.max() <= 8


@pytest.mark.extended
def test_layers_draw_in_training_and_are_fixed_after():
    x = np.random.default_rng(0).random(MAPS.shape, np.float32)
    fixed = jp.fractional_max_pool(x, (2, 2), 6, samples=[0.5, 0.5])
    layer = jp.nnx.FractionalMaxPool((2, 2), 6, rngs=nnx.Rngs(0))
    assert (layer(x) != layer(x)).any()
    layer.eval()
    assert_same(layer(x), fixed)
    module = jp.linen.FractionalMaxPool((2, 2), 6)
    assert_same(module.apply({}, x, deterministic=True), fixed)
    assert (module.apply({}, x, deterministic=False, rngs={"dropout": KEY}) != fixed).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": None}, "either `key`"),
        ({"samples": [0.1, 0.2]}, "either `key`"),
        ({"key": 0}, "`key` must be one key"),
        ({"output_shape": (8, 8)}, "`output_shape` is 8 on axis -2.*only 7"),
        ({"output_shape": 0.5}, "`output_shape` takes integers"),
        ({"window_shape": 2}, r"\(2, 2\)"),
        ({"window_shape": (2, 9)}, "`window_shape` 9 is larger"),
        ({"key": None, "samples": [0.5]}, r"Give it \(2, 3, 2\)"),
        ({"key": None, "samples": np.zeros((3, 2, 2))}, r"Give it \(2, 3, 2\)"),
        ({"key": None, "samples": [0.5, 1.0]}, "below 1"),
        ({"key": None, "samples": [0, 0]}, "must hold floats"),
    ],
)
def test_errors(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jp.fractional_max_pool(
            MAPS, **{"window_shape": (2, 2), "output_shape": 4, "key": KEY} | options
        )


@pytest.mark.parametrize(
    ("shape", "window", "size"),
    [
        ((3, 4, 11, 14), (2, 3), {"output_size": (7, 9)}),
        ((4, 25, 18), 2, {"output_ratio": 0.7}),
        ((2, 3, 8, 9, 13), (2, 3, 2), {"output_ratio": (0.6, 0.5, 0.7)}),
        # Here many starts hang on the last bit of a product.
        ((8, 64, 2, 3001), (1, 2), {"output_size": (1, 2100)}),
    ],
)
def test_modules_match_pytorch(torch, shape, window, size):
    rng, rank = np.random.default_rng(0), max(len(shape) - 2, 2)
    samples = rng.random((8, shape[-rank - 1], rank), np.float32)
    samples[0, 0], samples[0, 1] = 0, np.nextafter(np.float32(1), 0)
    module = getattr(torch.nn, f"FractionalMaxPool{rank}d")(
        window, return_indices=True, _random_samples=torch.tensor(samples), **size
    )
    x = torch.tensor(random_values(rng, shape), requires_grad=True)
    values, indices = module(x)
    values.backward(cotangent := torch.tensor(random_values(rng, values.shape)))
    found = with_indices_and_gradient(from_torch(module), x.detach().numpy(), cotangent.numpy())
    assert_same(found[0], values.detach().numpy())
    assert_same(found[1], indices.numpy())
    assert_close(found[2], x.grad.numpy())


def test_a_module_without_samples_takes_a_key(torch):
    (pool,) = pooling_layers(
        torch.nn.Sequential(torch.nn.FractionalMaxPool2d(2, 5)), "torch"
    ).values()
    x = np.random.default_rng(0).random((2, 3, 9, 8), np.float32)
    assert_same(pool(x, KEY), jp.fractional_max_pool(x, 2, 5, key=KEY, axes=(2, 3)))
    with pytest.raises(ValueError, match="`key`"):
        pool(x)
