"""What masks may hold, and how they may be spelled."""

import warnings

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from support.conformance import assert_close, assert_same

import jaxpool as jp

X = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
MASK = np.array([[1, 1, 0, 0], [0, 1, 1, 1]], bool)
MEANS = np.stack([X[0, :2].mean(0), X[1, 1:].mean(0)])


def sharded_mean(x, mask):
    mesh = jax.make_mesh((2,), ("t",))
    return jp.sharded_global_pool(x, mask=mask, mesh=mesh, partition=P(None, "t"))


MEANS_BY = {
    "sequence_pool": lambda x, mask: jp.sequence_pool(x, mask=mask),
    "attention_pool": lambda x, mask: jp.attention_pool(x, np.zeros(x.shape[-1]), mask=mask),
    "pack": lambda x, mask: jp.ragged_pool(*jp.pack(x, mask=mask)),
    "global_pool": lambda x, mask: jp.global_pool(x, mask=mask),
    "gem_pool": lambda x, mask: jp.gem_pool(x, 1, mask=mask),
    "avg_pool": lambda x, mask: jp.avg_pool(x, (4,), mask=mask)[:, 0],
    "sharded_global_pool": sharded_mean,
}
each_mean = pytest.mark.parametrize("mean", MEANS_BY.values(), ids=MEANS_BY)


@each_mean
@pytest.mark.filterwarnings("error")
def test_both_spellings(mean):
    for mask in (MASK, MASK[..., None], np.float32(MASK)):
        assert_close(mean(X, mask), MEANS)
    assert_close(mean(X, MASK[0, :, None]), X[:, :2].mean(1))


@each_mean
@pytest.mark.parametrize("padding", [-1e9, -np.inf])
def test_an_additive_mask_is_refused(mean, padding):
    with pytest.raises(ValueError, match=r"`mask` holds -.*additive.*`mask == 0`"):
        mean(X, np.where(MASK, 0, padding))


@each_mean
def test_fractions_warn_the_caller(mean):
    with pytest.warns(UserWarning, match="fractions.*`weights`") as caught:
        assert_close(mean(X, MASK / 2), MEANS)
    assert caught[0].filename == __file__


def test_a_shape_that_fits_both_ways_masks_features_and_warns():
    x, mask = np.arange(16, dtype=np.float32).reshape(1, 4, 4), np.array([[1, 1, 0, 0]])
    with pytest.warns(UserWarning, match=r"`mask\[None\]`.*`mask\[\.\.\., None\]`"):
        assert_same(jp.global_pool(x, mask=mask), [[6, 7, 0, 0]])
    with warnings.catch_warnings(action="error"):
        assert_same(jp.global_pool(x, mask=mask[None]), [[6, 7, 0, 0]])
        assert_same(jp.global_pool(x, mask=mask[..., None]), [[2, 3, 4, 5]])


def test_weights_take_both_spellings():
    weights = np.float32(MASK)
    assert_close(jp.sequence_pool(X, weights=weights[..., None]), MEANS)
    assert_close(jp.ragged_pool(X[0], [0, 4], weights=weights[0, :, None]), MEANS[:1])


def test_one_mask_for_a_batch_without_features():
    assert_close(jp.sequence_pool(X[..., 0], mask=MASK[0], axis=-1), X[:, :2, 0].mean(1))
