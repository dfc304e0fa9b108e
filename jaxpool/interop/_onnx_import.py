"""ONNX's pooling nodes. onnx is imported only to parse a file."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._core import checks, dtypes
from jaxpool._ops.roi import roi_align, roi_pool
from jaxpool._ops.unpool import max_unpool
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._fields import Fields, spatial_axes
from jaxpool.interop._models import by_name, is_pooling, not_one_layer
from jaxpool.interop._onnx_files import STANDARD_DOMAINS, load_model, nodes_of, opset_of
from jaxpool.interop._sources import Source

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

_WINDOWS = {"MaxPool": "max", "AveragePool": "mean", "LpPool": "lp"}
_PADDINGS = {"NOTSET": None, "VALID": "VALID", "SAME_UPPER": "SAME", "SAME_LOWER": "SAME_LOWER"}
_VALUE_FIELDS = {1: "f", 2: "i", 3: "s", 6: "floats", 7: "ints"}  # by AttributeProto.type
# For each operator, the attributes that were added to it later, with the first opset that has each.
_SINCE = {
    "MaxPool": {"storage_order": 8, "dilations": 10, "ceil_mode": 10},
    "AveragePool": {"count_include_pad": 7, "ceil_mode": 10, "dilations": 19},
    "LpPool": {"ceil_mode": 18, "dilations": 18},
    "RoiAlign": {"coordinate_transformation_mode": 16},
}
# For error messages: how to port each pooling that onnxruntime's quantizer and optimiser write.
_QUANTIZATION = (
    "scale=x_scale, zero_point=x_zero_point, out_scale=y_scale, out_zero_point=y_zero_point"
)
_BY_HAND = {
    "QLinearAveragePool": "quantized_avg_pool(x, kernel_shape, strides, padding, axes=axes, "
    f"count_include_pad=count_include_pad, ceil_mode=ceil_mode, {_QUANTIZATION})",
    "QLinearGlobalAveragePool": f"quantized_avg_pool(x, None, axes=axes, {_QUANTIZATION})",
    "NhwcMaxPool": "max_pool(x, kernel_shape, strides, padding, ceil_mode=ceil_mode)",
}


@dataclasses.dataclass(frozen=True)
class Node:
    """`node(*inputs)` is the tuple of outputs. Most window nodes also have a `spec`."""

    function: Callable[..., Array | tuple[Array, ...]]
    spec: PoolSpec | None = None

    def __call__(self, *inputs: ArrayLike | Sequence[int]) -> tuple[Array, ...]:
        outputs = self.function(*inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)


def _geometry(fields: Fields) -> tuple[tuple[int, ...], tuple[int, ...], list[tuple[int, int]]]:
    window = fields.integers("kernel_shape")
    rank = len(window)
    pads = fields.integers("pads", 2 * rank, 0, low=0)
    return (
        window,
        fields.integers("strides", rank, 1),
        list(zip(pads[:rank], pads[rank:], strict=True)),
    )


def _with_rank(x: ArrayLike, rank: int) -> Array:
    x = checks.array("X", x)
    if x.ndim != rank + 2:
        raise ValueError(
            f"`X` has shape {x.shape}. This node takes [N, C] and {rank} spatial axes."
        )
    return x


def _with_indices(spec: PoolSpec, column_major: bool, x: Array) -> tuple[Array, Array]:
    """Pools `x`, and returns ONNX's indices too, which count positions over the whole tensor."""
    values, found = spec(x, return_indices=True)
    plane, wide = x.shape[2:], dtypes.canonical("int64")
    if wide.itemsize < 8:
        checks.indexable("Without `jax_enable_x64`, `X`", x.size)
    flat = found
    if column_major:
        flat = jnp.ravel_multi_index(jnp.unravel_index(found, plane), plane, mode="clip", order="F")
    planes = jnp.arange(math.prod(x.shape[:2]), dtype=wide).reshape(*x.shape[:2], *[1] * len(plane))
    return values, jnp.where(found < 0, -1, planes * math.prod(plane) + flat.astype(wide))


def _same_pads(named: str, size: int, extent: int, stride: int) -> tuple[int, int]:
    """Returns the padding of ONNX's `auto_pad`. Unlike XLA's "SAME", it is negative where the
    windows need less than the whole axis.
    """
    total = (-(-size // stride) - 1) * stride + extent - size
    half = int(total / 2)
    return (half, total - half) if named == "SAME" else (total - half, half)


def _window(op: str, fields: Fields, outputs: int, full_kernel_divisor: bool) -> Node:
    window, strides, pairs = _geometry(fields)
    named = fields.choice("auto_pad", _PADDINGS, "NOTSET")
    if named and any(map(any, pairs)):
        raise fields.error("pads", pairs, "and `auto_pad` is set too. Keep one")
    counted = fields.flag("count_include_pad") if op == "AveragePool" else None
    full_kernel = counted and full_kernel_divisor
    dilation = fields.integers("dilations", len(window), 1)
    padded = functools.partial(
        PoolSpec,
        _WINDOWS[op],
        window,
        strides,
        dilation=dilation,
        ceil_mode=fields.flag("ceil_mode"),
        count_include_pad=counted,
        divisor=math.prod(window) if full_kernel else None,
        p=fields.number("p", 2) if op == "LpPool" else 2,
        axes=spatial_axes(len(window), None),
    )
    column_major = op == "MaxPool" and fields.flag("storage_order")
    tilings = [((k - 1) * d + 1, s) for k, d, s in zip(window, dilation, strides, strict=True)]
    # ONNX's `auto_pad` gives negative padding, which crops, where the windows need less than the
    # whole axis. It crops the most from an axis whose size is a multiple of the stride. So trying
    # that size tells whether it ever crops the axis's start. If so, no fixed spec will do, and one
    # is made for each input's size.
    crops = named in ("SAME", "SAME_LOWER") and any(
        _same_pads(str(named), stride, extent, stride)[0] < 0 for extent, stride in tilings
    )
    fixed = None if crops else padded(named or pairs)

    def pool_by_spec(x: ArrayLike) -> Array | tuple[Array, Array]:
        x = _with_rank(x, len(window))
        axes = zip(x.shape[2:], tilings, strict=True)
        spec = fixed or padded([_same_pads(str(named), size, *sliding) for size, sliding in axes])
        return _with_indices(spec, column_major, x) if outputs > 1 else spec(x)

    return Node(pool_by_spec, fixed)


def _global(op: str, fields: Fields) -> Node:
    mode, p = _WINDOWS[op], fields.number("p", 2) if op == "LpPool" else 2
    return Node(lambda x: PoolSpec(mode, None, p=p, axes=range(2, max(jnp.ndim(x), 3)))(x))


def _unpool(fields: Fields) -> Node:
    window, strides, pairs = _geometry(fields)

    def unpool(
        x: ArrayLike, indices: ArrayLike, output_shape: Sequence[int] | None = None
    ) -> Array:
        x = _with_rank(x, len(window))
        checks.same_shape("I", jnp.shape(indices), "`X`", x.shape)
        if output_shape is None:
            axes = zip(x.shape[2:], window, strides, pairs, strict=True)
            output_shape = (*x.shape[:2], *((n - 1) * s + k - sum(p) for n, k, s, p in axes))
        checks.require_static("output_shape", output_shape)
        shape = checks.shape("output_shape", output_shape)
        flat = checks.integer_array("I", indices).ravel()
        return max_unpool(x.ravel(), flat, math.prod(shape), axes=0).reshape(shape)

    return Node(unpool)


def _channels_last(
    pool: Callable[..., Array], x: ArrayLike, boxes: ArrayLike, images: ArrayLike
) -> Array:
    x = jnp.moveaxis(_with_rank(x, 2), 1, -1)
    return jnp.moveaxis(pool(x, boxes, batch_indices=images), -1, 1)


def _roi_align(fields: Fields, opset: int | None) -> Node:
    alignments = {"half_pixel": True, "output_half_pixel": False}
    default = "half_pixel" if opset is None or opset >= 16 else "output_half_pixel"
    pool = functools.partial(
        roi_align,
        output_shape=(fields.integer("output_height", 1), fields.integer("output_width", 1)),
        spatial_scale=fields.number("spatial_scale", 1),
        sampling_ratio=fields.integer("sampling_ratio", 0, low=-1),
        aligned=fields.choice("coordinate_transformation_mode", alignments, default),
        mode=fields.choice("mode", {"avg": "mean", "max": "max"}, "avg"),
    )
    return Node(functools.partial(_channels_last, pool))


def _roi_pool(fields: Fields) -> Node:
    bins, scale = fields.integers("pooled_shape", 2), fields.number("spatial_scale", 1)
    pool = functools.partial(roi_pool, output_shape=bins, spatial_scale=scale)

    def run(x: ArrayLike, rois: ArrayLike) -> Array:
        rois = checks.array("rois", rois)
        if rois.ndim != 2 or rois.shape[1] != 5:
            raise ValueError(f"`rois` has shape {rois.shape}. Give it [boxes, 5], the image first.")
        return _channels_last(pool, x, rois[:, 1:], rois[:, 0].astype(jnp.int32))

    return Node(run)


def find_layers(model: object) -> dict[str, tuple[NodeProto, int]]:
    """Returns each pooling node with its opset, by name. A node with no name goes by that of its
    first output.
    """
    loaded = load_model(model)
    return by_name(
        (node.name or node.output[0], (node, opset_of(loaded)))
        for node in nodes_of(loaded)
        if is_pooling(node.op_type)
    )


def read_layer(layer: tuple[NodeProto, int | None], *, full_kernel_divisor: bool = False) -> Node:
    node, opset = layer
    op = node.op_type
    attributes = {a.name: getattr(a, _VALUE_FIELDS.get(a.type, "name")) for a in node.attribute}
    fields = Fields(f"ONNX {op}", attributes)
    for name, since in _SINCE.get(op, {}).items():
        if name in attributes and opset is not None and opset < since:
            raise ValueError(f"{op} has `{name}` from opset {since}, and `opset` is {opset}.")
    outputs = sum(map(bool, node.output))
    full = checks.flag("full_kernel_divisor", full_kernel_divisor)
    readers: dict[str, Callable[[], Node]] = {
        **{name: functools.partial(_window, name, fields, outputs, full) for name in _WINDOWS},
        **{f"Global{name}": functools.partial(_global, name, fields) for name in _WINDOWS},
        "MaxUnpool": functools.partial(_unpool, fields),
        "RoiAlign": functools.partial(_roi_align, fields, opset),
        "MaxRoiPool": functools.partial(_roi_pool, fields),
    }
    if op in _BY_HAND:
        raise ValueError(
            f"`node` is onnxruntime's {op}, which no reader takes. Port it as `{_BY_HAND[op]}`. "
            "The node's flags default to false, and its strides to 1."
        )
    if op not in readers or node.domain not in STANDARD_DOMAINS:
        raise ValueError(
            f"`node` is a {node.domain or 'standard'} {op}. jaxpool reads {', '.join(readers)}."
        )
    if op == "RoiAlign" and opset is None and "coordinate_transformation_mode" not in fields:
        raise ValueError(
            "This RoiAlign node has no `coordinate_transformation_mode`, whose default moved the "
            "boxes by half a pixel in opset 16. Pass `opset`, or the whole model."
        )
    result = readers[op]()
    fields.finish()
    return result


def from_onnx(
    node: NodeProto | ModelProto | Source,
    opset: int | None = None,
    *,
    full_kernel_divisor: bool = False,
) -> Node:
    """An ONNX pooling node, as `f(*node_inputs) -> a tuple of outputs`.

    It reads MaxPool, AveragePool, LpPool, their Global forms, MaxUnpool, RoiAlign and MaxRoiPool.
    For the first three, `f.spec` is the `PoolSpec`, or None where `auto_pad` and a stride longer
    than the window make the first window's place depend on the input's size. Indices are int32
    unless JAX has 64 bits on.

    Args:
        node: An `onnx.NodeProto`; or a model of one node, or its path, text or bytes.
        opset: The version of the default domain. A model brings its own. A bare node needs it
            only if it is a RoiAlign that does not state its alignment.
        full_kernel_divisor: With `count_include_pad`, also count what `ceil_mode` overhangs, as
            ONNX's Python evaluator and one of its node tests do. onnxruntime does not.

    Examples:
        >>> import onnx
        >>> pool = from_onnx(onnx.helper.make_node("MaxPool", ["x"], ["y", "i"], kernel_shape=[2]))
        >>> [output.ravel().tolist() for output in pool(jnp.array([[[1, 3], [5, 2]]]))]
        [[3, 5], [1, 2]]
    """
    opset = None if opset is None else checks.integer("opset", opset)
    if hasattr(node, "op_type"):
        return read_layer((cast("NodeProto", node), opset), full_kernel_divisor=full_kernel_divisor)
    model = load_model(node)
    if opset not in (None, opset_of(model)):
        raise ValueError(f"`opset` is {opset}, and the model's is {opset_of(model)}. Leave it out.")
    nodes = list(nodes_of(model))
    if len(nodes) != 1:
        raise not_one_layer("onnx", find_layers(model))
    return read_layer((nodes[0], opset_of(model)), full_kernel_divisor=full_kernel_divisor)
