"""JAX's guards find nothing to object to. The whole suite runs with strict promotion."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from support import api
from support.conformance import assert_close
from support.transformed import distinct_values
from support.versions import enable_x64

import jaxpool as jp

X = distinct_values((4, 8, 6, 2))


@pytest.mark.parametrize("name", api.CALLS)
def test_checkify_finds_no_index_out_of_bounds(name):
    gradient = jax.grad(lambda x: api.CALLS[name](x).sum())
    error, _ = jax.jit(checkify.checkify(gradient, checkify.index_checks))(X)
    assert error.get() is None


@pytest.mark.extended
@pytest.mark.parametrize("name", api.CALLS)
def test_narrow_floats_promote_nothing(name):
    gradient = jax.grad(lambda x: api.CALLS[name](x).astype("float32").sum())
    assert jax.jit(gradient).lower(X.astype(jnp.bfloat16)).out_info.dtype == "bfloat16"


@pytest.mark.extended
@pytest.mark.parametrize("name", api.CALLS)
def test_accelerators_kernels_trace_with_64_bits_enabled(name):
    gradient = jax.jit(jax.grad(lambda x: api.CALLS[name](x).sum()))
    with enable_x64():
        exported = jax.export.export(gradient, platforms=["cuda", "tpu"])(X)
    assert exported.out_avals[0].dtype == np.float32


def test_an_average_with_padding_that_is_not_counted():
    y = jp.avg_pool(jnp.ones((1, 6, 6, 1)), (3, 3), 2, 1, False, implementation="xla")
    assert_close(y, np.ones((1, 3, 3, 1)))


def test_eager_calls_on_device_arrays_transfer_nothing_implicitly():
    x, tokens, rows = map(jnp.asarray, (X, X[:, :, 0], X[0, :, 0]))
    lengths, offsets, ids = map(jnp.int32, ([1, 8, 5, 3], [0, 3, 8], [0, 0, 1, 1, 1, 2, 2, -1]))
    mask, boxes, query = jnp.ones((4, 8), bool), jnp.float32([[0, 0, 3, 3]]), jnp.ones(2)
    small, scale, zero, image = x.astype("uint8"), jnp.float32(2), jnp.int32(0), jnp.int32([1])
    key, pixels = jax.random.key(0), x > 0.5
    with jax.transfer_guard("disallow"):
        results = [
            jp.max_unpool(*jp.max_pool(x, (2, 2), 2, return_indices=True), (8, 6)),
            jp.min_pool(x, (2, 2), mask=pixels, empty=0),
            jp.avg_pool(x, (2, 2), divisor=3),
            jp.sum_pool(x, (2, 2)),
            jp.lp_pool(x, (2, 2)),
            jp.global_pool(x, "std", mask=pixels, empty=scale),
            jp.gem_pool(x),
            jp.gem_pool(x, query),
            jp.adaptive_avg_pool(x, (3, 4)),
            jp.adaptive_max_pool(x, (3, 4)),
            jp.pyramid_pool(x),
            jp.stochastic_pool(x, (2, 2), key=key),
            jp.quantized_avg_pool(small, (2, 2), scale=scale, zero_point=zero),
            jp.quantized_avg_pool(small, (2, 2), scale=0.5, zero_point=3),
            jp.roi_pool(x, boxes, 2, batch_indices=image),
            jp.roi_align(x, boxes, 2, batch_indices=image),
            jp.sequence_pool(tokens, lengths=lengths, empty=1),
            jp.sequence_pool(tokens, mask=mask, weights=mask),
            jp.attention_pool(tokens, query, lengths=lengths),
            jp.ragged_pool(rows, offsets),
            jp.segment_pool(rows, ids, 3),
            jp.segment_softmax(rows, ids, 3),
            *jp.unpack(*jp.pack(tokens, lengths=lengths)),
            jp.lengths_to_mask(lengths),
            jp.lengths_to_segment_ids(jp.offsets_to_lengths(jp.lengths_to_offsets(lengths))),
            jp.offsets_to_segment_ids(jp.segment_ids_to_offsets(ids, 3)),
            jp.segment_ids_to_lengths(ids, 3),
        ]
    assert all(np.isfinite(result).all() for result in results)
