"""The drop-ins for `jax.ops`, against `jax.ops` and inside jraph."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import AxisType
from support.conformance import assert_close, assert_same
from support.versions import lenient_promotion

import jaxpool as jp

NAMES = ("segment_sum", "segment_prod", "segment_max", "segment_min")
DTYPES = ["float32"] * 3 + ["bfloat16", "float16", "int8", "uint8", "int32", "bool", "complex64"]


@pytest.mark.parametrize("name", NAMES)
def test_the_parameters_are_those_of_jax(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (jp, jax.ops))
    shared = list(ours.values())[: len(theirs)]
    assert [(p.name, p.default) for p in shared] == [(p.name, p.default) for p in theirs.values()]


@st.composite
def calls(draw, name):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, count = draw(st.sampled_from([0, 1, 7, 40])), draw(st.sampled_from([1, 2, 9, 60]))
    lacking = {"segment_sum": ["bool"], "segment_prod": ["bool"]}.get(name, ["complex64"])
    dtype = jnp.dtype(draw(st.sampled_from([d for d in DTYPES if d not in lacking])))
    # Sums and products of these are exact in every dtype, whatever their order.
    choices = [1, 1, 1, 1, 1, -1, 0] if name == "segment_prod" else [-2, -1, 0, 1, 3]
    choices += [np.nan, np.inf] * (dtype == np.float32 and draw(st.booleans()))
    x = rng.choice(choices, (rows, *draw(st.sampled_from([(), (1,), (19,), (2, 3)])))).astype(dtype)
    options = draw(
        st.fixed_dictionaries(
            {},
            optional={
                "indices_are_sorted": st.booleans(),
                "unique_indices": st.booleans(),
                "bucket_size": st.sampled_from([None, 16]),
                "mode": st.sampled_from([None, "drop", "clip", jax.lax.GatherScatterMode.CLIP]),
            },
        )
    )
    ids = rng.integers(-2, count + 2, rows)
    if options.get("unique_indices"):
        ids, options["mode"] = rng.permutation(rows + count)[:rows] - 2, None
    ids = np.sort(ids) if options.get("indices_are_sorted") else ids
    if dtype == bool or not rows:
        options.pop("bucket_size", None)  # With these, `jax.ops` itself fails.
    return x, ids.astype(draw(st.sampled_from(["int32", "int8"]))), count, options


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=30)
@given(data=st.data())
def test_results_and_dtypes_are_those_of_jax(name, data):
    x, ids, count, options = data.draw(calls(name))
    with lenient_promotion():
        wanted = getattr(jax.ops, name)(x, ids, count, **options)
    ours = functools.partial(getattr(jp, name), num_segments=count, **options)
    for found in (ours(x, ids), jax.jit(ours)(x, ids)):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_array_equal(np.complex128(found), np.complex128(wanted))


@pytest.mark.parametrize("name", NAMES)
def test_odd_shapes_and_a_missing_count(name):
    ours, theirs = getattr(jp, name), getattr(jax.ops, name)
    x, ids = np.float32([[1, 2], [3, 5], [4, 4]]), np.array([3, -1, 0])
    assert_same(ours(x, ids), theirs(x, ids))
    assert_same(ours(x[:1], ids), theirs(x[:1], ids))
    assert_same(ours(x, np.stack([ids, ids[::-1]]), 4), theirs(x, np.stack([ids, ids[::-1]]), 4))
    assert ours(x, ids, 0).shape == (0, 2)
    with pytest.raises(TypeError, match="`num_segments` cannot be read from traced ids"):
        jax.jit(ours)(x, ids)
    with pytest.raises(ValueError, match="`segment_ids` has shape"):
        ours(x, ids[:2])
    with pytest.raises(ValueError, match="use `segment_pool`"):
        ours(x, ids, mode="mean")


@pytest.mark.parametrize("features", [1, 40])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_empty_segments_among_many(features, is_sorted):
    rng = np.random.default_rng(0)
    x, ids = rng.standard_normal((9000, features), np.float32), 2 * rng.integers(0, 50, 9000)
    ids = np.sort(ids) if is_sorted else ids
    for name in ("segment_max", "segment_min"):
        wanted = getattr(jax.ops, name)(x, ids, 101)
        assert_same(getattr(jp, name)(x, ids, 101), wanted)
        assert_same(
            jax.vjp(functools.partial(getattr(jp, name), segment_ids=ids, num_segments=101), x)[0],
            wanted,
        )


def test_what_they_gain():
    ids = np.zeros(2_000_000, np.int32)
    np.testing.assert_allclose(jp.segment_sum(np.full(len(ids), 0.1, "f"), ids, 2), [2e5, 0], 1e-5)
    x, ids = np.float32([3, 3, 0, 2]), np.array([0, 0, 1, 1])
    assert_same(jax.grad(lambda x: jp.segment_max(x, ids).sum())(x), [1, 0, 0, 1])
    assert_close(jax.grad(lambda x: jp.segment_prod(x, ids).sum())(x), [3, 3, 2, 0])


def test_the_result_is_split_as_asked():
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (AxisType.Explicit,))):
        x, ids = jax.device_put((np.float32([1, 2, 4, 8]), np.array([3, 0, 0, 1])), jax.P("d"))
        found = jp.segment_sum(x, ids, 4, out_sharding=jax.P("d"))
    assert found.sharding.spec == jax.P("d")
    assert_same(found, [6, 8, 0, 1])


@pytest.mark.parametrize("name", ["segment_sum", "segment_mean", "segment_max", "segment_min"])
def test_a_graph_network_of_jraph_takes_them(name, require_peer):
    require_peer("jraph")
    import jraph

    rng = np.random.default_rng(0)
    nodes, edges = rng.standard_normal((9, 4), "f"), rng.standard_normal((27, 4), "f")
    senders, receivers = rng.integers(0, 9, 27), rng.permutation(27) % 9
    sizes = np.array([4, 5]), np.array([13, 14])

    def loss(module, nodes, edges):
        graph = jraph.GraphsTuple(nodes, edges, receivers, senders, jnp.ones((2, 4)), *sizes)
        network = jraph.GraphNetwork(
            lambda edge, sender, receiver, _: jnp.sin(edge + sender * receiver),
            lambda node, _, received, __: jnp.tanh(node + received),
            lambda of_nodes, of_edges, _: of_nodes * of_edges,
            *[getattr(module, name)] * 3,
            attention_logit_fn=lambda edge, *_: edge,
            attention_normalize_fn=module.segment_softmax,
            attention_reduce_fn=jnp.multiply,
        )
        found = network(graph)
        return (found.nodes**2).sum() + found.globals.sum()

    with lenient_promotion():
        ours, theirs = (
            jax.jit(jax.value_and_grad(functools.partial(loss, module), (0, 1)))(nodes, edges)
            for module in (jp, jraph)
        )
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), ours, theirs)
