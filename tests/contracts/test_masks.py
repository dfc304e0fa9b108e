"""What masks may hold, and how they may be spelled."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import PartitionSpec as P
from support.conformance import assert_close, assert_same

import jaxpool as jp
from jaxpool._core.masks import added_axes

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
def test_each_spelling(mean):
    for mask in (MASK, MASK[..., None], np.int8(MASK), 7 * MASK):
        assert_close(mean(X, mask), MEANS)
    for shared in (MASK[0], MASK[:1], MASK[0, :, None]):
        assert_close(mean(X, shared), X[:, :2].mean(1))


@each_mean
@pytest.mark.parametrize("mask", [np.where(MASK, 0, -1e9), np.float32(MASK), MASK / 2])
@pytest.mark.parametrize("transform", [lambda same: same, jax.jit])
def test_a_float_mask_is_refused_whatever_it_holds(mean, mask, transform):
    with pytest.raises(TypeError, match=r"`mask != 0`.*`mask == 0`.*`weights`"):
        transform(mean)(X, mask)


@each_mean
def test_an_additive_mask_of_integers_is_refused(mean):
    with pytest.raises(ValueError, match=r"`mask` holds -.*additive.*`mask == 0`"):
        mean(X, np.where(MASK, 0, -10000))


def test_equal_sizes_leave_the_mask_on_the_pooled_axis():
    assert_same(jp.global_pool([[[1.0, 10], [2, 20]]], mask=[1, 0]), [[1, 10]])
    x, mask = np.arange(16, dtype=np.float32).reshape(1, 4, 4), np.array([[1, 1, 0, 0]])
    assert_same(jp.global_pool(x, mask=mask), [[2, 3, 4, 5]])
    assert_same(jp.global_pool(x, mask=mask[None]), [[6, 7, 0, 0]])


@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.parametrize("name", ["mask", "weights", "scores"])
def test_a_batch_of_masks_on_channels_first_is_refused_with_both_spellings(name, channels):
    x, given = np.ones((2, channels, 4), np.float32), {name: np.ones((2, 4), np.int32)}
    with pytest.raises(ValueError, match=rf"`{name}\[None\]`.*`{name}\[:, None\]`"):
        jp.sequence_pool(x, axis=-1, **given)


def _of_sharded(pool):
    def run(x, axes, name, array):
        mesh, partition = jax.make_mesh((2,), ("t",)), P(*[None] * axes[0], "t")
        return pool(x, axes, mesh=mesh, partition=partition, **{name: array})

    return run


def _by_rows(pool):
    """The values' axes before the pooled one are batch axes, which the marks repeat."""

    def run(x, axes, name, array):
        marks = np.zeros((*x.shape[: axes[0]], 1), np.int32)
        return pool(x, marks, marks + x.shape[axes[0]], **{name: array})

    return run


def _on_axes(pool):
    return lambda x, axes, name, array: pool(x, axes=axes, **{name: array})


# Each takes the mean over `axes`, and says whether it can pool several and which arrays it takes.
ALL, BOTH = ("mask", "weights", "scores"), ("mask", "weights")
FUNCTIONS = {
    "global_pool": (_on_axes(jp.global_pool), True, BOTH),
    "window_pool": (_on_axes(lambda x, **k: jp.window_pool(x, "mean", None, **k)), True, BOTH),
    "avg_pool": (_on_axes(lambda x, **k: jp.avg_pool(x, None, **k)), True, ["mask"]),
    "adaptive": (_on_axes(lambda x, **k: jp.adaptive_avg_pool(x, 1, **k)), True, ["mask"]),
    "gem_pool": (_on_axes(lambda x, **k: jp.gem_pool(x, 1, **k)), True, ["mask"]),
    "sharded_global_pool": (
        _of_sharded(lambda x, axes, **k: jp.sharded_global_pool(x, axes=axes, **k)),
        True,
        BOTH,
    ),
    "sharded_pool": (
        _of_sharded(
            lambda x, axes, **k: jp.sharded_pool(x, jp.PoolSpec("mean", None, axes=axes), **k)
        ),
        True,
        BOTH,
    ),
    "sequence_pool": (
        lambda x, axes, name, array: jp.sequence_pool(x, axis=axes[0], **{name: array}),
        False,
        ALL,
    ),
    "span_pool": (_by_rows(jp.span_pool), False, ALL),
    "ragged_pool": (
        _by_rows(lambda x, a, b, **k: jp.ragged_pool(x, np.concatenate([a, b], -1), **k)),
        False,
        ALL,
    ),
    "segment_pool": (
        _by_rows(lambda x, a, b, **k: jp.segment_pool(x, a.repeat(b.max(), -1), 1, **k)),
        False,
        ALL,
    ),
}


@st.composite
def spellings(draw, several_axes):
    """A shape whose sizes are often equal, its pooled axes, and the axes that an array has."""
    shape = tuple(draw(st.lists(st.sampled_from([1, 2, 2, 2, 3]), min_size=2, max_size=4)))
    axes = st.integers(0, len(shape) - 1)
    pooled = sorted(draw(st.sets(axes, min_size=1, max_size=2 if several_axes else 1)))
    form = draw(st.sampled_from(["first axes", "pooled axes", "last axes", "every axis"]))
    own = {
        "first axes": range(draw(st.integers(pooled[-1] + 1, len(shape)))),
        "pooled axes": pooled,
        "last axes": range(pooled[0], len(shape)),
        "every axis": range(len(shape)),
    }[form]
    may_vary = [] if form == "last axes" else [at for at in own if at not in pooled]
    varying = {*pooled, *(at for at in may_vary if draw(st.booleans()))}
    return shape, tuple(pooled), own, varying


@pytest.mark.parametrize("function", FUNCTIONS)
@settings(max_examples=12)
@given(data=st.data())
def test_equal_sizes_never_change_which_axis_is_masked(function, data):
    pool, several_axes, names = FUNCTIONS[function]
    shape, pooled, own, varying = data.draw(spellings(several_axes))
    name, rng = data.draw(st.sampled_from(names)), np.random.default_rng(0)
    x = np.float32(1 + rng.permutation(np.prod(shape)).reshape(shape))
    meant = rng.random([size if at in varying else 1 for at, size in enumerate(shape)]) < 0.6
    array = {"mask": meant, "weights": np.float32(meant), "scores": np.where(meant, 0, -np.inf)}
    found = pool(x, pooled, name, array[name].reshape([meant.shape[at] for at in own]))
    count = np.broadcast_to(meant, shape).sum(pooled)
    assert_close(found.reshape(count.shape), (x * meant).sum(pooled) / np.maximum(count, 1))


def test_no_shape_has_two_meanings():
    """Every array of up to four axes, in every spelling, is read along the axes that it means."""
    for shape in (s for rank in range(1, 5) for s in itertools.product([1, 2, 3], repeat=rank)):
        every = range(len(shape))
        for pooled in (p for count in (1, 2) for p in itertools.combinations(every, count)):
            shared = tuple(size if at in pooled else 1 for at, size in enumerate(shape))
            forms = [(range(count), shape) for count in range(pooled[-1] + 1, len(shape) + 1)]
            forms += [(range(start, len(shape)), shared) for start in range(pooled[0] + 1)]
            for own, sizes in [*forms, (pooled, shared)]:
                array = np.empty([sizes[at] for at in own])
                added = added_axes("mask", array.shape, shape, [at - len(shape) for at in pooled])
                meant = tuple(sizes[at] if at in own else 1 for at in every)
                assert np.expand_dims(array, added).shape == meant


def test_a_padded_array_is_spelt_as_any_mask_is():
    mesh, partition = jax.make_mesh((4,), ("t",)), P(None, "t")
    x, mask = (jp.distribute(a[:, :3], mesh, partition) for a in (X, MASK))
    assert_close(jp.sharded_global_pool(x, mask=mask), [X[0, :2].mean(0), X[1, 1:3].mean(0)])


def test_weights_take_both_spellings():
    weights = np.float32(MASK)
    assert_close(jp.sequence_pool(X, weights=weights[..., None]), MEANS)
    assert_close(jp.ragged_pool(X[0], [0, 4], weights=weights[0, :, None]), MEANS[:1])


def test_one_mask_for_a_batch_without_features():
    assert_close(jp.sequence_pool(X[..., 0], mask=MASK[0], axis=-1), X[:, :2, 0].mean(1))


@pytest.mark.parametrize("implementation", [None, "xla:gpu", "reference"])
@pytest.mark.parametrize("axes", [(0, 2), (1, 2)])
@pytest.mark.parametrize("shape", [(1, 4, 1), (2, 1, 1), (1, 1, 3)])
def test_a_mask_is_repeated_along_the_pooled_axes_that_it_lacks(shape, axes, implementation):
    x = np.float32(np.random.default_rng(0).standard_normal(X.shape))
    mask = np.arange(max(shape)).reshape(shape) != 1
    full = np.broadcast_to(mask, x.shape)
    is_empty = ~full.any(axes, keepdims=True)
    modes = ("mean", "var", "std")

    def ours(x):
        options = {"axes": axes, "keepdims": True, "implementation": implementation}
        return jp.global_pool(x, modes, mask=mask, **options)

    def plain(x):
        found = (getattr(jnp, m)(x, axes, keepdims=True, where=full | is_empty) for m in modes)
        return [jnp.where(is_empty, 0, each) for each in found]

    def with_gradient(pool):
        values, backward = jax.vjp(lambda x: jnp.stack(pool(x)), x)
        return values, *backward(jnp.ones_like(values))

    found, expected = jax.jit(lambda: (with_gradient(ours), with_gradient(plain)))()
    for own, right in zip(found, expected, strict=True):
        assert_close(own, right)
