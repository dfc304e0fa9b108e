"""The converters, and what sequence functions say to bad arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.conformance import assert_same

import jaxpool
from jaxpool import ragged_pool, segment_pool, sequence_pool

PACKED, PADDED = jnp.ones((5, 2)), jnp.ones((2, 3, 4))
LENGTHS = np.array([[2, 0, 3, 1, 0], [0, 1, 1, 1, 1]])
OFFSETS = np.array([[0, 2, 2, 5, 6, 6], [0, 0, 1, 2, 3, 4]])
IDS = np.array([[0, 0, 2, 2, 2, 3, -1], [1, 2, 3, 4, -1, -1, -1]])


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["traced", "concrete"])
def test_lengths_offsets_and_ids(wrap):
    assert_same(wrap(jaxpool.lengths_to_offsets)(LENGTHS), OFFSETS)
    assert_same(wrap(jaxpool.offsets_to_lengths)(OFFSETS), LENGTHS)
    assert_same(wrap(lambda o: jaxpool.offsets_to_segment_ids(o, 7))(OFFSETS), IDS)
    assert_same(wrap(lambda n: jaxpool.lengths_to_segment_ids(n, 7))(LENGTHS), IDS)
    assert_same(wrap(lambda i: jaxpool.segment_ids_to_lengths(i, 5))(IDS), LENGTHS)
    assert_same(wrap(lambda i: jaxpool.segment_ids_to_offsets(i, 5))(IDS), OFFSETS)
    assert_same(
        wrap(lambda n: jaxpool.lengths_to_mask(n, 4))(LENGTHS), np.arange(4) < LENGTHS[..., None]
    )


def test_traced_pack_and_unpack():
    padded = np.float32([[1, np.nan, 2], [np.nan] * 3, [3, 4, 5]])
    mask = ~np.isnan(padded)
    values, offsets = jax.jit(lambda x, m: jaxpool.pack(x, mask=m))(padded, mask)
    assert (values.tolist(), offsets.tolist()) == ([1, 2, 3, 4, 5, 0, 0, 0, 0], [0, 2, 2, 5])
    left, kept = jax.jit(lambda v, o: jaxpool.unpack(v, o, 3, fill=-1, side="left"))(
        values, offsets
    )
    assert_same(left, [[-1, 1, 2], [-1, -1, -1], [3, 4, 5]])
    assert_same(kept, left > 0)
    assert_same(jax.grad(lambda x: jaxpool.pack(x, mask=mask)[0].sum())(padded), mask)


def test_explicitly_sharded_arguments():
    mesh = jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        padded = np.arange(8.0).reshape(4, 2)
        x, lengths, rising = jax.device_put(
            (padded, np.int32([1, 2, 0, 1]), np.arange(4)), jax.P("x")
        )
        values, offsets = jaxpool.pack(x, lengths=lengths)
        assert (values.tolist(), offsets.tolist()) == ([0, 2, 3, 6], [0, 1, 3, 3, 4])
        assert_same(jaxpool.unpack(values, offsets)[0], [[0, 0], [2, 3], [0, 0], [6, 0]])
        assert_same(jaxpool.lengths_to_segment_ids(lengths), [0, 1, 1, 3])
        assert_same(jaxpool.offsets_to_lengths(rising), [1, 1, 1])
        assert_same(jaxpool.offsets_to_segment_ids(rising), [0, 1, 2])
        assert_same(jaxpool.segment_ids_to_offsets(rising, 4), [0, 1, 2, 3, 4])


def test_an_empty_batch():
    assert jaxpool.lengths_to_segment_ids(np.zeros((0, 3), int)).shape == (0, 0)


def test_concrete_pack_is_tight():
    x = np.arange(6).reshape(2, 3)
    assert jax.jit(lambda x: jaxpool.pack(x, lengths=[1, 2]))(x)[0].tolist() == [0, 3, 4]
    assert jaxpool.pack(x)[1].tolist() == [0, 3, 6]
    assert jaxpool.pack(x, mask=[[1, 0, 1]])[0].tolist() == [0, 2, 3, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ragged_pool(PACKED, [0, 3, 2]), "`offsets` must never fall, got 3 then 2"),
        (lambda: ragged_pool(PACKED, np.uint8([0, 3, 2])), "`offsets` must never fall"),
        (lambda: ragged_pool(PACKED, [-1, 5]), "`offsets` must not be negative"),
        (lambda: ragged_pool(PACKED, jnp.array([0, 6])), "`offsets` reach 6, past the end"),
        (lambda: jax.jit(lambda x: ragged_pool(x, [0, 6]))(PACKED), "`offsets` reach 6"),
        (lambda: ragged_pool(PACKED, []), "`offsets` is empty"),
        (lambda: ragged_pool(PACKED, 3), "`offsets` is a scalar"),
        (lambda: ragged_pool(PACKED, [0.0, 5.0]), "`offsets` must hold integers"),
        (lambda: ragged_pool(PACKED, [0, 5], weights=PACKED.T), r"`weights` of shape \(2, 5\)"),
        (lambda: sequence_pool(PADDED, lengths=[-1, 2]), "`lengths` must be from 0 to 3.*-1"),
        (lambda: sequence_pool(PADDED, lengths=[4, 2]), "`lengths` must be from 0 to 3.*4"),
        (lambda: sequence_pool(PADDED, lengths=[1, 2, 3]), r"`lengths` has shape.*\(2,\)"),
        (lambda: sequence_pool(PADDED, mask=np.ones((3, 2), bool)), r"`mask` of shape.*\(2, 3\)"),
        (lambda: sequence_pool(PADDED, mask=np.ones((2, 1), bool)), "`mask` of shape"),
        (lambda: sequence_pool(PADDED, mask=np.ones((2, 3, 2), bool)), "size 1 where it is shared"),
        (
            lambda: sequence_pool(PADDED, mask=np.ones((2, 3), bool), lengths=[1, 1]),
            "Both `mask` and",
        ),
        (
            lambda: sequence_pool(PADDED, "midrange"),
            "`mode` 'midrange'.*max, min, mean, sum.*sqrt.*std",
        ),
        (lambda: sequence_pool(PADDED, axis=3), "`axis`=3 is out of range"),
        (lambda: sequence_pool(PADDED, return_indices=True), "`return_indices` needs"),
        (lambda: sequence_pool(PADDED, "max", weights=np.ones((2, 3))), "`weights` apply to"),
        (lambda: sequence_pool(PADDED.astype(int), "max", empty=0.5), "`empty`=0.5 does not fit"),
        (lambda: sequence_pool(PADDED.astype(int), "max", implementation="native"), "cannot run"),
        (lambda: segment_pool(PACKED, [0, 0, 1, 2, 2], 2), "holds 2.*jax.ops.*`ids - 1`"),
        (lambda: segment_pool(PACKED, [0, 0], 2), "`segment_ids` has shape"),
        (lambda: segment_pool(PACKED, [0] * 5, 2 * 10**9), "`num_segments` turns shape"),
        (lambda: segment_pool(PACKED, [1, 0, 0, 0, 0], 2, indices_are_sorted=True), "not sorted"),
        (
            lambda: jax.jit(segment_pool)(PACKED, np.zeros(5, int), 2),
            "`num_segments` must be known",
        ),
        (lambda: jax.jit(jaxpool.lengths_to_mask)(LENGTHS), "`max_length` cannot be read"),
        (lambda: jaxpool.unpack(PACKED, [0, 5], 4), "`max_length`=4 is too small"),
        (lambda: jaxpool.pack(PADDED, total=5), "`total`=5 is too small"),
        (lambda: jaxpool.segment_ids_to_offsets([-1, 0], 1), "must be sorted"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
