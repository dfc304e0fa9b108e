"""Calls whose default result is easy to get wrong, against NumPy, JAX and hand-worked values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx
from jax.sharding import PartitionSpec as P
from support.conformance import assert_close, assert_same
from support.versions import enable_x64, lenient_promotion

import jaxpool as jp

WARM, PRESENT = np.full(4, 290, np.float32), np.ones(4, bool)
CAUSAL = (3, 1, "CAUSAL")
WITH_ZEROS = [290 / 3, 580 / 3, 290, 290]


def sharded(x, spec, **arrays):
    return jp.sharded_pool(x, spec, mesh=jax.make_mesh((2,), ("t",)), partition=P("t"), **arrays)


def blockwise(x, spec, mask=None):
    mesh = jax.make_mesh((2,), ("t",), (jax.sharding.AxisType.Auto,))
    pool = jax.shard_map(mesh=mesh, in_specs=P("t"), out_specs=P("t"))
    return pool(lambda x, mask: jp.pool_block(x, spec, P("t"), mask=mask))(x, mask)


def quantized(mask, **options):
    return jp.quantized_avg_pool(
        np.full(4, 29, np.int8),
        *CAUSAL,
        axes=0,
        scale=10,
        zero_point=0,
        dtype="float32",
        mask=mask,
        **options,
    )


FLAX_MEANS = {
    "avg_pool": lambda mask, **k: jp.avg_pool(WARM, *CAUSAL, axes=0, mask=mask, **k),
    "nnx": lambda mask, **k: jp.nnx.AvgPool(*CAUSAL, axes=0, **k)(WARM, mask=mask),
    "linen": lambda mask, **k: jp.linen.AvgPool(*CAUSAL, axes=0, **k).apply({}, WARM, mask=mask),
    "spec": lambda mask, **k: jp.PoolSpec("mean", *CAUSAL, axes=0, **k)(WARM, mask=mask),
    "sharded": lambda mask, **k: sharded(
        WARM, jp.PoolSpec("mean", *CAUSAL, axes=0, **k), mask=mask
    ),
    "block": lambda mask, **k: blockwise(WARM, jp.PoolSpec("mean", *CAUSAL, axes=0, **k), mask),
    "quantized": quantized,
}
WINDOW_MEANS = {
    "window_pool": lambda mask, **k: jp.window_pool(WARM, "mean", *CAUSAL, axes=0, mask=mask, **k),
    "lengths": lambda mask, **k: jp.window_pool(
        WARM, "mean", *CAUSAL, axes=0, mask=mask, lengths=4, **k
    ),
    "WindowPool": lambda mask, **k: jp.nnx.WindowPool("mean", *CAUSAL, axes=0, **k)(
        WARM, mask=mask
    ),
}


@pytest.mark.parametrize("name", FLAX_MEANS | WINDOW_MEANS)
def test_only_flaxs_own_mean_counts_padding_unasked(name):
    mean = (FLAX_MEANS | WINDOW_MEANS)[name]
    assert_close(mean(None), WITH_ZEROS if name in FLAX_MEANS else WARM)
    assert_close(mean(PRESENT), WARM)
    assert_close(mean(PRESENT, count_include_pad=True), WITH_ZEROS)
    assert_close(mean(None, count_include_pad=False), WARM)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_choice_to_count_padding_is_obeyed(version):
    stored = {"mode": "mean", "window_shape": [3], "padding": [[2, 0]], "axes": [0]}
    spec = jp.PoolSpec.from_dict({"version": version, "count_include_pad": True, **stored})
    assert_close(spec(WARM, mask=PRESENT), WITH_ZEROS)


def _rows(x):
    return np.arange(len(x))


# Each pools the whole of a vector.
GROUPINGS = {
    "window": lambda x, mode, **k: jp.window_pool(x, mode, len(x), 1, [(0, 1)], axes=0, **k)[0],
    "global": lambda x, mode, **k: jp.global_pool(x, mode, axes=0, **k),
    "sequence": lambda x, mode, **k: jp.sequence_pool(x, mode, axis=0, **k),
    "ragged": lambda x, mode, **k: jp.ragged_pool(x, [0, len(x), len(x)], mode, **k)[0],
    "gathered": lambda x, mode, **k: jp.ragged_pool(x, [0, len(x)], mode, rows=_rows(x), **k)[0],
    "segment": lambda x, mode, **k: jp.segment_pool(x, 0 * _rows(x), 2, mode, **k)[0],
    "span": lambda x, mode, **k: jp.span_pool(x, [0, 1], [len(x), 1], mode, **k)[0],
    "sharded": lambda x, mode, **k: jp.sharded_global_pool(
        x, mode, axes=0, mesh=jax.make_mesh((2,), ("t",)), partition=P("t"), **k
    ),
}
each_grouping = pytest.mark.parametrize("pool", GROUPINGS.values(), ids=GROUPINGS)


@each_grouping
def test_a_sum_of_unsigned_integers_uses_all_32_bits(pool):
    found = pool(np.full(256 * 256, 40000, np.uint16), "sum")
    assert (found.dtype, int(found)) == (np.uint32, 2621440000)


@each_grouping
@pytest.mark.parametrize("x64", [False, True])
def test_integers_get_the_dtypes_of_jnp(pool, x64):
    with enable_x64(x64):
        for dtype in ["bool", "int8", "uint8", "int16", "uint32", *["int64", "uint64"] * x64]:
            x = jax.ShapeDtypeStruct((4,), dtype)
            for mode, peer in (("sum", jnp.sum), ("mean", jnp.mean), ("std", jnp.mean)):
                found = jax.eval_shape(lambda x, mode=mode: pool(x, mode), x)
                with lenient_promotion():
                    assert found.dtype == jax.eval_shape(peer, x).dtype, (dtype, mode)


@each_grouping
def test_with_x64_integers_keep_their_digits(pool):
    x = 1700000000 + np.array([1, 2, 6])
    with enable_x64():
        assert int(pool(np.int32(x), "sum")) == 5100000009
        assert float(pool(x, "mean")) == 1700000003
        assert float(pool(x, "std")) == pytest.approx(x.std(), rel=1e-9)
        assert float(GROUPINGS["window"](x, "median")) == 1700000002


@each_grouping
@pytest.mark.parametrize(("mode", "peer"), [("prod", np.prod), ("logsumexp", np.logaddexp.reduce)])
def test_an_empty_group_gets_the_identity(pool, mode, peer):
    assert_same(pool(WARM, mode, mask=~PRESENT), peer(WARM[:0]))
    assert_same(pool(WARM, mode, mask=~PRESENT, empty=7), 7)


def test_each_mode_of_a_tuple_or_a_layer_has_its_own_empty():
    modes, expected = ("prod", "logsumexp", "max", "mean"), [1, -np.inf, 0, 0]
    for x in (WARM, WARM[:0]):
        assert [y.item() for y in jp.ragged_pool(x, [0, 0], modes)] == expected
    assert [y.item() for y in jp.nnx.RaggedPool(modes)(WARM, [0, 0])] == expected
    assert jp.nnx.EmbeddingBag(3, 1, "prod", rngs=nnx.Rngs(0))([[-1]]).item() == 1
    assert_same(jp.window_pool(WARM, "prod", 1, axes=0, lengths=1), [290, 1, 1, 1])


TABLE, ROWS = np.float32([[1, 2], [3, 4], [5, 6]]), np.int32([0, 3, 2, -1, 1, 99])
PAIRS = {
    "ragged": lambda x, rows, mode, **k: jp.ragged_pool(x, [0, 2, 4, 6], mode, rows=rows, **k),
    "segment": lambda x, rows, mode, **k: jp.segment_pool(
        x, [0, 0, 1, 1, 2, 2], 3, mode, rows=rows, **k
    ),
    "span": lambda x, rows, mode, **k: jp.span_pool(x, [0, 2, 4], [2, 4, 6], mode, rows=rows, **k),
    "sequence": lambda x, rows, mode, **k: jp.sequence_pool(
        x, mode, rows=rows.reshape(3, 2), **jax.tree.map(lambda a: a.reshape(3, 2), k)
    ),
}


@pytest.mark.parametrize("pool", PAIRS.values(), ids=PAIRS)
def test_a_traced_row_past_the_end_spoils_its_group_alone(pool):
    for found in jax.jit(lambda rows: pool(TABLE, rows, ("sum", "mean", "max", "prod")))(ROWS):
        assert_close(found, [[np.nan] * 2, TABLE[2], [np.nan] * 2])
    for name in ("mask", "weights"):
        found = jax.jit(lambda rows, name=name: pool(TABLE, rows, "sum", **{name: ROWS != 99}))(
            ROWS
        )
        assert_close(found, [[np.nan] * 2, TABLE[2], TABLE[1]])
    integers = jax.jit(lambda rows: pool(np.int8(TABLE), rows, "max"))(ROWS)
    assert_same(integers[0], jnp.take(np.int8(TABLE), ROWS, 0)[1])


def test_an_embedding_bag_with_too_small_a_vocabulary_gives_what_flax_gives():
    variables, rows = {"params": {"embedding": TABLE}}, np.int32([[0, 3], [2, 1]])
    found = jax.jit(jp.linen.EmbeddingBag(3, 2).apply)(variables, rows)
    assert_close(found, nn.Embed(3, 2).apply(variables, rows).mean(1))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "float8_e4m3fn", "bfloat16"])
@pytest.mark.parametrize("mode", ["mean", "sum", "max", "std", "logsumexp"])
def test_only_the_rows_that_are_read_are_converted(dtype, mode):
    table, rows = jax.ShapeDtypeStruct((10**6, 64), dtype), np.arange(1000, dtype=np.int32)
    pool = jax.jit(lambda x, rows: jp.ragged_pool(x, np.arange(0, 1001, 10), mode, rows=rows))
    assert pool.lower(table, rows).compile().memory_analysis().temp_size_in_bytes < 4e6


IMAGE = np.float32(np.arange(16).reshape(1, 4, 4, 1))
BOX = np.float32([[1, 1, 3, 3]])


@pytest.mark.parametrize(
    "align",
    [
        lambda boxes, **k: jp.roi_align(IMAGE, boxes, 1, **k),
        lambda boxes, **k: jp.roi_align(IMAGE, boxes, 1, implementation="reference", **k),
        lambda boxes, **k: jp.multiscale_roi_align([IMAGE], boxes, 1, spatial_scales=[1], **k),
        lambda boxes, **k: jp.nnx.RoIAlign(1, **k)(IMAGE, boxes),
        lambda boxes, **k: jp.nnx.MultiScaleRoIAlign(1, spatial_scales=[1], **k)([IMAGE], boxes),
    ],
)
def test_boxes_have_their_derivative(align):
    """The image is `x + 4 * y`, and each edge moves the box's centre by half its own move."""
    assert_close(jax.grad(lambda b: align(b).sum())(BOX), [[0.5, 2, 0.5, 2]])
    assert_same(jax.grad(lambda b: align(b, differentiable_boxes=False).sum())(BOX), [[0] * 4])


def test_boxes_that_are_not_differentiated_cost_nothing(implementation):
    def program(differentiable):
        def total(x, boxes):
            options = {"differentiable_boxes": differentiable, "implementation": implementation}
            return (jp.roi_align(x, boxes, 2, **options) ** 2).sum()

        compiled = jax.jit(jax.grad(total)).lower(IMAGE, BOX).compile()
        return compiled.cost_analysis()["flops"], compiled.memory_analysis().temp_size_in_bytes

    assert program(True) == program(False)


@pytest.mark.parametrize("pool", [jp.roi_pool, jp.roi_align])
def test_a_traced_batch_index_past_the_end_gives_nan(pool):
    found = jax.jit(lambda at: pool(1 + 0 * IMAGE, BOX.repeat(3, 0), 1, batch_indices=at))
    assert_same(found(np.int32([0, -1, 1])).ravel(), [1, 0, np.nan])
