"""A user's program, written against release 0c471bb. It must keep running as it is."""

import jax
import numpy as np
import onnx

import jaxpool as jp
from jaxpool import interop


def values(*shape):
    """Between -1.5 and 2.5, with ties, and with no random generator."""
    return np.float32(np.arange(np.prod(shape)) * 37 % 17 / 4 - 1.5).reshape(shape)


IMAGE, TOKENS, ROWS = values(1, 5, 4, 2), values(3, 4, 2), values(6, 2)
MASK, BYTES = values(5, 4, 1) > -0.5, np.int8(40 * IMAGE)
BOXES = np.float32([[0.3, 0.6, 2.7, 3.9], [1, -1, 5, 2]])
LENGTHS, OFFSETS, IDS = [4, 0, 2], [0, 2, 2, 6], [2, 0, -1, 0, 2, 2]
SPEC, HEIGHT = jp.PoolSpec("max", (3, 2), (2, 1), "SAME"), jax.P(None, "x")


def mesh():
    return jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))


def with_gradient(pool, x):
    def run(x):
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(values(*y.shape))

    return jax.jit(run)(x)


def windows():
    yield "max", with_gradient(lambda x: jp.max_pool(x, (3, 3), (2, 2), "SAME"), IMAGE)
    yield "min", jp.min_pool(IMAGE, (2, 2), 2, mask=MASK, ceil_mode=True, return_indices=True)
    yield "avg", with_gradient(lambda x: jp.avg_pool(x, (3, 2), 2, [(1, 1), (0, 1)], False), IMAGE)
    yield "sum", jp.sum_pool(BYTES, 2, 2, axes=1, dilation=2, implementation="reference")
    yield "lp", with_gradient(lambda x: jp.lp_pool(x, (2, 2), 2, p=3), IMAGE)
    yield "backward", SPEC.backward(IMAGE, values(1, 3, 4, 2), IMAGE, 0.5)
    yield "output_shape", SPEC.output_shape((8, 9, 9, 3))
    yield "from_dict", jp.PoolSpec.from_dict(SPEC.to_dict()) == SPEC
    yield "explain", jp.explain(jp.PoolSpec("max", (2,), implementation="xla"), (4, 1))[:3]


def operations():
    pooled, indices = jp.max_pool(IMAGE, (2, 2), 2, return_indices=True)
    yield "unpool", jp.max_unpool(pooled, indices, (5, 4))
    modes = ("mean", "sum", "sqrt", "max", "min", "logsumexp", "std")
    yield "global", jax.jit(lambda x: [jp.global_pool(x, m, mask=MASK) for m in modes])(IMAGE)
    yield "gem", with_gradient(lambda p: jp.gem_pool(IMAGE, p, keepdims=True), np.float32(2.5))
    yield "adaptive_avg", jp.adaptive_avg_pool(IMAGE, (3, None))
    yield "adaptive_max", jp.adaptive_max_pool(IMAGE, (2, 3), return_indices=True)
    yield "pyramid", jp.pyramid_pool(IMAGE, (1, 2), "mean", bins="caffe")
    yield "stochastic", jp.stochastic_pool(abs(IMAGE), (2, 2), 2, key=None)
    yield "roi_pool", jp.roi_pool(IMAGE, BOXES, 2, batch_indices=[0, -1], spatial_scale=0.9)
    yield "roi_align", with_gradient(lambda x: jp.roi_align(x, BOXES[None], (2, 1)), IMAGE)
    yield "quantized", jp.quantized_avg_pool(BYTES, (2, 2), 2, scale=0.5, zero_point=3, out_scale=1)


def sequences():
    modes = ("mean", "sum", "sqrt", "max", "min", "first", "last", "logsumexp", "std")
    padded = jax.jit(lambda x: [jp.sequence_pool(x, m, lengths=LENGTHS) for m in modes])
    yield "padded", padded(TOKENS)
    yield "ragged", jp.ragged_pool(ROWS, OFFSETS, "max", empty=-1, return_indices=True)
    weights = abs(values(6))
    yield "segment", with_gradient(lambda x: jp.segment_pool(x, IDS, 3, weights=weights), ROWS)
    yield "softmax", jp.segment_softmax(ROWS, IDS, 3)
    yield "attention", jp.attention_pool(TOKENS, values(2, 1), lengths=LENGTHS)
    yield "lengths_to_offsets", jp.lengths_to_offsets(LENGTHS)
    yield "lengths_to_mask", jp.lengths_to_mask(LENGTHS, 5, side="left")
    yield "lengths_to_segment_ids", jp.lengths_to_segment_ids(LENGTHS, 8)
    yield "offsets_to_lengths", jp.offsets_to_lengths(OFFSETS)
    yield "offsets_to_segment_ids", jp.offsets_to_segment_ids(OFFSETS)
    yield "segment_ids_to_lengths", jp.segment_ids_to_lengths(IDS, 3)
    yield "segment_ids_to_offsets", jp.segment_ids_to_offsets([0, 0, 2], 3)
    yield "pack", jp.pack(TOKENS, lengths=LENGTHS)
    yield "unpack", jp.unpack(ROWS, OFFSETS, fill=9)


def devices():
    x = jp.distribute(IMAGE, mesh(), HEIGHT)
    yield "distribute", (isinstance(x, jp.PaddedArray), x.shape, str(x.dtype), x.data)
    yield "partition", (x.partition[1], dict(x.mesh.shape))
    yield "map", x.map(abs).unpad()
    pooled, indices = jp.sharded_pool(x, SPEC, return_indices=True)
    yield "pool", (pooled.unpad(), indices.unpad())
    yield "unpool", jp.sharded_max_unpool(pooled, indices, (5, 4), SPEC).unpad()
    yield "global", jp.sharded_global_pool(x, "mean")

    def per_block(block):
        return jp.pool_block(block, SPEC, HEIGHT), jp.halo_exchange(block, "x", 1, 1, fill=7)

    mapped = jax.shard_map(per_block, mesh=mesh(), in_specs=HEIGHT, out_specs=HEIGHT)
    yield "blocks", jax.jit(mapped)(IMAGE[:, :4])
    plan = jp.halo_plan(SPEC, (1, 64, 64, 8), {"x": 2}, HEIGHT)
    shapes = plan.block_shape, plan.tile_shape, plan.output_block_shape
    messages = [(m.axis, m.source, m.target, m.width, m.nbytes) for m in plan.messages]
    yield "plan", (isinstance(plan, jp.HaloPlan), shapes, messages)
    yield "bytes", (plan.bytes_sent, plan.reduced_bytes)


class MaxPool2d:
    """Has what `from_torch` reads of PyTorch's layer, which the tests can do without."""

    kernel_size, stride, padding, dilation, ceil_mode, return_indices = 2, 2, 0, 1, True, False


def porting():
    x = values(1, 1, 4, 5)
    layer = {"type": "Pooling2D", "options": {"kernel": 2, "stride": 2}}
    yield "dlprimitives", interop.from_dlprimitives(layer)(x)
    layer = {"pool_mode": "average_no_pad", "num_dims": 2, "pool_dims_i": 3, "pool_strides_i": 2}
    yield "lbann", interop.from_lbann(layer)(x)
    layer = {"type": "Pooling3D", "main": {"type": "AVEPOOL", "isGlobal": True}}
    yield "mnn", interop.from_mnn(layer)(x[None])
    layer = {"type": "AvgPool", "kernel": "3, 3", "strides": "2, 2", "rounding_type": "ceil"}
    yield "openvino", interop.from_openvino(layer)(np.int8(40 * x))
    yield "paddle", interop.from_paddle({"pooltype": "MAX"})(ROWS, [[0, 3], OFFSETS])
    yield "torch", interop.from_torch(MaxPool2d())(x)
    node = onnx.helper.make_node("MaxPool", ["x"], ["y", "i"], kernel_shape=[3, 3])
    yield "from_onnx", interop.from_onnx(node, 22)(x)
    (node,) = interop.to_onnx(jp.PoolSpec("max", (3, 3), 2, 1, axes=(2, 3)), x.shape).graph.node
    yield "to_onnx", (node.op_type, interop.from_onnx(node).spec(x))


PARTS = {part.__name__: part for part in (windows, operations, sequences, devices, porting)}
