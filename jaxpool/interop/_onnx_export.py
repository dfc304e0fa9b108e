"""A pooling as an ONNX model: one node where ONNX has it, and a few where it does not."""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._ops.adaptive import adaptive_avg_pool, adaptive_max_pool
from jaxpool._window.spec import PoolSpec, resolve
from jaxpool.interop import _onnx_taps as taps
from jaxpool.interop import _onnx_windows as windows
from jaxpool.interop._any_rank import AnyRankSpec
from jaxpool.interop._onnx_graph import Chain, Dimension

if TYPE_CHECKING:
    from onnx import ModelProto

_ADAPTIVE: dict[object, str] = {adaptive_avg_pool: "mean", adaptive_max_pool: "max"}
_FLOATS = ("float16", "bfloat16", "float32", "float64")
# The arguments of a spec that can be exported. `implementation` is listed since it does not affect
# the result.
_ARGUMENTS = (
    "mode",
    "window_shape",
    "strides",
    "padding",
    "dilation",
    "ceil_mode",
    "count_include_pad",
    "divisor",
    "axes",
    "p",
    "dtype",
    "empty",
    "implementation",
    "boundary",
    "footprint",
    "ddof",
    "eps",
    "q",
)


def _dimensions(input_shape: Sequence[Dimension]) -> list[Dimension]:
    if not checks.is_sequence(input_shape):
        raise TypeError(
            f'`input_shape` must be a tuple of sizes, such as ("batch", 3, 32, 32), got '
            f"{input_shape!r}."
        )
    dimensions: list[Dimension] = []
    for size in input_shape:
        if size is None or isinstance(size, str):
            dimensions.append(size or None)
        elif size == 0:
            raise ValueError(
                f"`input_shape` {input_shape} is empty. ONNX's pooling needs elements."
            )
        else:
            dimensions.append(None if size == -1 else checks.integer("input_shape", size, 1, 2**63))
    return dimensions


def _require_expressible(spec: PoolSpec) -> None:
    if spec.p != math.inf and spec.p != int(spec.p):
        raise ValueError(f"ONNX's LpPool takes a whole `p`, and the spec's is {spec.p}.")
    understood = PoolSpec(**{name: getattr(spec, name) for name in _ARGUMENTS})
    if spec.mode not in taps.MODES or understood != spec:
        raise ValueError(
            f"`spec` is {spec!r}, which `to_onnx` cannot express. It takes the modes "
            f"{', '.join(taps.MODES)}, with the arguments {', '.join(_ARGUMENTS[1:])}."
        )


def _mode_and_axes(pool: object, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    """Returns a pooling's mode and its axes, which are counted from the start and in the order of
    its arguments.
    """
    if isinstance(pool, PoolSpec):
        _require_expressible(pool)
        mode, axes, rank = pool.mode, pool.axes, len(pool.window_shape or ()) or None
    elif isinstance(pool, functools.partial) and pool.keywords.get("return_indices"):
        raise ValueError("`to_onnx` exports values, not indices. Leave `return_indices` out.")
    elif isinstance(pool, functools.partial) and pool.func in _ADAPTIVE:
        if pool.args or "output_shape" not in pool.keywords:
            raise TypeError("Give the adaptive pooling in `spec` its `output_shape` by keyword.")
        mode, axes = _ADAPTIVE[pool.func], checks.axes(pool.keywords.get("axes"))
        rank = len(checks.sizes_per_axis("output_shape", pool.keywords["output_shape"], axes))
    else:
        raise TypeError(
            '`spec` must be a PoolSpec, such as PoolSpec("max", (2, 2), 2), or a '
            f"`functools.partial` of `adaptive_avg_pool` or `adaptive_max_pool`, got {pool!r}."
        )
    return mode, tuple(len(shape) + at for at in checks.positions(axes, rank, shape))


def _result(
    pool: Callable[..., object], shape: tuple[int, ...], dtype: np.dtype
) -> tuple[tuple[int, ...], np.dtype]:
    """Returns the result's shape and dtype. A 64-bit input gives a 64-bit result even where JAX has
    those types turned off.
    """
    found = jax.eval_shape(pool, jax.ShapeDtypeStruct(shape, dtypes.canonical(dtype)))
    follows_input = getattr(pool, "dtype", None) in (None, "same")
    keeps_dtype = follows_input and found.dtype == dtypes.canonical(dtype)
    return found.shape, dtype if keeps_dtype else found.dtype


def _working_dtype(mode: str, dtype: np.dtype, result: np.dtype) -> np.dtype:
    """Returns the dtype that the pooling node runs in."""
    selects = mode in ("max", "min")
    keeps_bytes = selects and result == dtype and result.name in ("int8", "uint8")
    if result.name not in _FLOATS and not keeps_bytes:
        raise ValueError(
            f"ONNX has no {mode} pooling that gives {result}. Export it with a float `dtype`: "
            f"{', '.join(_FLOATS)}."
        )
    # A max or a min runs in the result's dtype. Casting the input to it beforehand gives the same
    # result as casting afterwards, and the value for an empty window is sure to fit that dtype.
    return result if selects else max(dtypes.of_mean(dtype), result, key=lambda d: d.itemsize)


@contextlib.contextmanager
def _channels_first(
    chain: Chain, before: Sequence[Dimension], after: Sequence[Dimension], pooled: Sequence[int]
) -> Iterator[None]:
    """Moves the chain's value to the layout `[N, C, *pooled]`, and back when the block ends."""
    others = [axis for axis in range(len(before)) if axis not in pooled]
    order = [*others, *pooled]
    if order != sorted(order):
        chain.add("Transpose", perm=order)
    if len(others) != 2:
        chain.add("Reshape", np.array([-1, 1, *(before[axis] for axis in pooled)], np.int64))
    yield
    if len(others) != 2:
        sizes = np.array([after[n] if isinstance(after[n], int) else -1 for n in order], np.int64)
        if (sizes > 0).all():
            chain.add("Reshape", sizes)
        else:
            leading = chain.branch("Gather", chain.branch("Shape", "x"), np.array(others, np.int64))
            shape = chain.branch("Concat", leading, sizes[len(others) :], axis=0)
            chain.add("Reshape", shape, allowzero=1)
    if order != sorted(order):
        chain.add("Transpose", perm=np.argsort(order).tolist())


def to_onnx(
    spec: PoolSpec | Callable[..., object],
    input_shape: Sequence[int | str | None],
    dtype: DTypeLike = "float32",
) -> ModelProto:
    """An `onnx.ModelProto`, of opset 22, that computes `spec` on its input "x".

    Channels-first specs that ONNX has an op for become that one node, which `from_onnx` reads
    back. Others get transposes, padding or a factor around it. For a footprint, or a mode that ONNX
    has no pooling for, the model gathers each window's elements. That of a `PoolSpec` also holds
    it, as JSON under "jaxpool.spec" in its metadata. What ONNX cannot express is an error: a
    fractional `p`, integer sums and means, and max or min of integers wider than a byte.

    Args:
        spec: A `PoolSpec`, or a `functools.partial` of `adaptive_avg_pool` or `adaptive_max_pool`,
            which is what `from_torch` makes of an adaptive module.
        input_shape: An axis that is not pooled may be dynamic: None, -1 or a name.

    Examples:
        >>> model = to_onnx(PoolSpec("max", (3, 3), 2, 1, axes=(2, 3)), ("batch", 64, 112, 112))
        >>> [node.op_type for node in model.graph.node]
        ['MaxPool']
    """
    before, dtype = _dimensions(input_shape), np.dtype(dtype)
    dtypes.require_real("dtype", dtype, "ONNX's pooling")
    shape = tuple(size if isinstance(size, int) else 1 for size in before)
    spec = spec.at_rank(len(shape)) if isinstance(spec, AnyRankSpec) else spec
    mode, given = _mode_and_axes(spec, shape)
    pooled = sorted(given)
    if dynamic := [axis for axis in pooled if not isinstance(before[axis], int)]:
        raise ValueError(
            f"Axis {dynamic[0]} of `input_shape` {tuple(before)} is pooled, so its size must be "
            "fixed. Only the other axes may be dynamic."
        )
    out, result = _result(spec, shape, dtype)
    after = [out[axis] if axis in pooled else size for axis, size in enumerate(before)]
    working, chain, metadata = _working_dtype(mode, dtype, result), Chain(), {}
    is_gathered = mode not in windows.OPS or getattr(spec, "footprint", None) is not None
    # A pooling that ONNX has no node for gathers each window's taps and reduces them. That runs in
    # at least float32: squares need its range, and runtimes lack 16-bit kernels.
    if is_gathered and working.itemsize < 4:
        working = np.dtype(np.float32)

    with _channels_first(chain, before, after, pooled):
        if working != dtype:
            chain.add("Cast", to=chain.code(working))
        if isinstance(spec, PoolSpec):
            plan = resolve(spec, shape)
            if is_gathered:
                taps.add_taps(
                    chain, plan, working, windows.empty_value(spec, result).astype(working)
                )
            else:
                axes = windows.add_boundaries(chain, plan.axes)
                windows.add_windows(chain, spec, axes, working)
                windows.fill_empty_windows(chain, spec, axes, working)
            metadata["jaxpool.spec"] = json.dumps(spec.to_dict())
        else:
            windows.add_bins(chain, mode, [(shape[at], out[at]) for at in pooled], working)
        if working != result:
            chain.add("Cast", to=chain.code(result))
    return chain.model((before, dtype), (after, result), metadata)
