"""Windows and adaptive bins on `[N, C, *spatial]`, as ONNX nodes."""

import math
from collections.abc import Sequence

import numpy as np

from jaxpool._core import checks, dtypes
from jaxpool._core.geometry import Axis, Sliding, adaptive_axis, window_axis
from jaxpool._statistics import table
from jaxpool._statistics.mode import Over
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._onnx_graph import Chain

OPS = {
    "max": "MaxPool",
    "min": "MaxPool",
    "mean": "AveragePool",
    "sum": "AveragePool",
    "lp": "LpPool",
}


def _counts(axis: Axis, for_mean: bool = False) -> np.ndarray:
    return np.broadcast_to(axis.count(np.arange(axis.out), for_mean), axis.out)


def _fits_a_node(axis: Axis, ceil_mode: bool) -> bool:
    """Whether one pooling node can make these windows. onnxruntime needs padding that is narrower
    than the window, and an element in every window.
    """
    pads = (axis.low, axis.high)
    if not 0 <= min(pads) <= max(pads) < axis.window or axis.extent > axis.size + sum(pads):
        return False
    node = window_axis(
        0, axis.size, Sliding(axis.window, axis.stride, axis.dilation, pads, ceil_mode)
    )
    return node.out == axis.out and not axis.may_be_empty


def _along(values: np.ndarray, n: int, rank: int) -> np.ndarray:
    """`values`, shaped to broadcast along the `n`th of `rank` spatial axes."""
    return values.reshape((-1,) + (1,) * (rank - 1 - n))


def _pad_to_full_windows(chain: Chain, axes: Sequence[Axis], fill: np.ndarray) -> None:
    spatial = np.arange(2, 2 + len(axes))
    ends = np.array([min(axis.stop, max(axis.reach, 0)) for axis in axes])
    if (ends < [axis.size for axis in axes]).any():
        chain.add("Slice", 0 * spatial, ends, spatial)
    low, high = np.array([a.low for a in axes]), np.array([a.reach for a in axes]) - ends
    if (low > 0).any() or (high > 0).any():
        chain.add("Pad", np.maximum([0, 0, *low, 0, 0, *high], 0), fill)
    if (low < 0).any() or (high < 0).any():
        chain.add("Slice", np.maximum(-low, 0), np.where(high < 0, high, checks.MAX_INDEX), spatial)


def _add_pooling(
    chain: Chain, mode: str, spec: PoolSpec, axes: Sequence[Axis], dtype: np.dtype
) -> None:
    """Adds the nodes of a max, mean, sum or lp pooling to `chain`."""
    attributes: dict[str, object] = {"p": int(spec.p)} if mode == "lp" else {}
    attributes |= {
        "kernel_shape": [axis.window for axis in axes],
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
    }
    counted = {axis.include_pad for axis in axes if axis.low or axis.high}
    plain_divisor = mode != "sum" and spec.divisor is None and (mode != "mean" or len(counted) < 2)
    ceil_mode = bool(spec.ceil_mode) and not all(_fits_a_node(axis, False) for axis in axes)
    if plain_divisor and all(_fits_a_node(axis, ceil_mode) for axis in axes):
        attributes |= {"count_include_pad": int(any(counted))} if mode == "mean" else {}
        pads = [axis.low for axis in axes] + [axis.high for axis in axes]
        return chain.add(OPS[mode], pads=pads, ceil_mode=int(ceil_mode), **attributes)

    fill = dtypes.identity(dtype, True) if mode == "max" else np.zeros((), dtype)
    _pad_to_full_windows(chain, axes, fill)
    chain.add(OPS[mode], **attributes)
    # `AveragePool` has divided each window's sum by the full window's area. A sum, or a mean with
    # another divisor, must correct that.
    if mode == "sum" or spec.divisor:
        area = math.prod(axis.window for axis in axes)
        chain.add("Mul", np.array(area / (spec.divisor or 1), dtype))
    elif mode == "mean":
        _divide_by(chain, [_counts(axis, for_mean=True) for axis in axes], axes, dtype)


def _divide_by(
    chain: Chain, counts: Sequence[np.ndarray], axes: Sequence[Axis], dtype: np.dtype
) -> None:
    """Turns means over full windows into means over `counts`."""
    for n, (axis, count) in enumerate(zip(axes, counts, strict=True)):
        if (count != axis.window).any():
            factors = axis.window / np.maximum(count, 1)
            chain.add("Mul", _along(factors, n, len(axes)).astype(dtype))


def add_windows(chain: Chain, spec: PoolSpec, axes: Sequence[Axis], dtype: np.dtype) -> None:
    flip = "Neg" if dtypes.is_inexact(dtype) else "BitwiseNot"
    as_max = spec.mode == "min" or spec.p == math.inf
    if as_max:
        chain.add(flip if spec.mode == "min" else "Abs")
    _add_pooling(chain, "max" if as_max else spec.mode, spec, axes, dtype)
    if spec.mode == "min":
        chain.add(flip)


def add_boundaries(chain: Chain, axes: Sequence[Axis]) -> list[Axis]:
    """Writes the boundaries out, and gives the same windows on the result."""
    for n, axis in enumerate(axes):
        pads = np.zeros((2, 2 + len(axes)), np.int64)
        pads[:, 2 + n] = axis.low, axis.high
        if (
            axis.boundary in ("wrap", "reflect", "edge")
            and 0 <= pads.min() <= pads.max() < axis.size
        ):
            chain.add("Pad", pads.ravel(), mode=axis.boundary)
        # `Pad` has no "symmetric" mode, and runtimes do not take padding so wide that the axis
        # repeats within it. A gather handles those cases, and cropping too.
        elif axis.boundary:
            sources = axis.source(np.arange(-axis.low, axis.size + axis.high))
            chain.add("Gather", sources, axis=2 + n)
    return [axis.extended for axis in axes]


def empty_value(spec: PoolSpec, dtype: np.dtype) -> np.ndarray:
    selects, mode = spec.mode in ("max", "min"), table.named(spec.mode, Over.WINDOWS)
    default = dtypes.identity(dtype, spec.mode == "max") if selects else mode.empty
    empty = checks.scalar("empty", default if spec.empty is None else spec.empty)
    return np.asarray(dtypes.fill_value(empty, dtype))


def fill_empty_windows(chain: Chain, spec: PoolSpec, axes: Sequence[Axis], dtype: np.dtype) -> None:
    for n, axis in enumerate(axes):
        if axis.may_be_empty:
            filled = _along(_counts(axis) > 0, n, len(axes))
            chain.add("Where", filled, ..., empty_value(spec, dtype))


def add_bins(chain: Chain, mode: str, sizes: Sequence[tuple[int, int]], dtype: np.dtype) -> None:
    """Adaptive bins, from each axis's size before and after.

    Irregular bins are gathered side by side into windows of one length. Short ones are filled up
    with their last element for a max, and with a zero for a mean.
    """
    axes, counts = [], []
    for n, (size, out) in enumerate(sizes):
        bins = adaptive_axis(0, size, out)
        starts, lengths, window = bins.start(np.arange(out)), _counts(bins), bins.window
        counts.append(lengths)
        if not bins.adaptive:
            axes.append(bins)
            continue
        taps = starts[:, None] + np.minimum(np.arange(window), lengths[:, None] - 1)
        if mode == "mean" and (lengths < window).any():
            chain.add("Pad", np.array([0, 1]), np.zeros((), dtype), np.array([2 + n]))
            taps[np.arange(window) >= lengths[:, None]] = size
        chain.add("Gather", taps.ravel(), axis=2 + n)
        axes.append(Axis(0, taps.size, out, window, window))
    _add_pooling(chain, mode, PoolSpec(mode, None), axes, dtype)
    if mode == "mean":
        _divide_by(chain, counts, axes, dtype)
