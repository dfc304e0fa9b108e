"""Sizes past a stated limit are refused at once, and those below it are not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp

MOST = 2**31 - 2
ONES = np.ones(1024, np.int32)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: jp.pyramid_pool(np.ones((1, 4, 4, 1)), [40000] * 64), "levels"),
        (lambda: jp.pack(np.ones((2, 3, 64)), total=MOST), "total"),
        (lambda: jp.unpack(np.ones((3, 64)), [0, 3], MOST), "max_length"),
        (lambda: jp.lengths_to_mask(ONES, MOST), "max_length"),
        (lambda: jp.lengths_to_segment_ids(ONES[:, None], MOST), "total"),
        (lambda: jp.offsets_to_segment_ids(ONES.reshape(-1, 2), MOST), "total"),
        (lambda: jp.segment_ids_to_lengths(ONES[:, None], MOST), "num_segments"),
        (lambda: jp.segment_ids_to_offsets(ONES[:, None], MOST), "num_segments"),
    ],
)
def test_a_result_past_the_limit(call, name):
    with pytest.raises(ValueError, match=f"`{name}` turns shape"):
        jax.eval_shape(call)


@pytest.mark.parametrize("mode", ["mean", "max", "std"])
def test_many_whole_axes_below_the_limit(mode):
    x = jax.ShapeDtypeStruct((1, 33, 33, 33, 33, 129, 1), jnp.float32)
    gradient = jax.jit(jax.grad(lambda x: jp.global_pool(x, mode).sum()))
    assert gradient.lower(x).out_info.shape == x.shape


def test_the_winner_of_a_window_too_wide_for_bit_fields():
    x = np.zeros((3,) * 15 + (4,), np.int8)
    x[(2, 1) * 7 + (2, 2)] = 1
    _, indices = jp.max_pool(x, (3,) * 15 + (4,), axes=range(16), return_indices=True)
    assert indices.item() == x.argmax()


def test_whole_axes_past_the_limit_blame_the_axes():
    with pytest.raises(ValueError, match=r"`axes`.*too large"):
        jax.eval_shape(jp.global_pool, jax.ShapeDtypeStruct((1, 2**15, 2**14, 1), jnp.float32))
