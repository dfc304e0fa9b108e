"""Windows and adaptive bins on `[N, C, *spatial]`, as ONNX nodes."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxpool._core import checks, dtypes
from jaxpool._window.spec import PoolSpec
from jaxpool.interop._onnx_graph import Chain

OPS = {
    "max": "MaxPool",
    "min": "MaxPool",
    "mean": "AveragePool",
    "sum": "AveragePool",
    "lp": "LpPool",
}


@dataclasses.dataclass(frozen=True)
class Axis:
    """A pooled axis in ONNX's terms. Negative padding crops."""

    size: int
    out: int
    window: int
    stride: int
    dilation: int = 1
    low: int = 0
    high: int = 0
    counts_padding: bool = True

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def stop(self) -> int:
        """The end of the elements that windows may read."""
        return self.size + min(self.high, 0)

    @property
    def reach(self) -> int:
        """The end of the last window."""
        return (self.out - 1) * self.stride - self.low + self.extent

    def counts(self, with_padding: bool = False) -> np.ndarray:
        starts = np.arange(self.out) * self.stride - self.low
        bounds = (-self.low, self.size + self.high) if with_padding else (0, self.stop)
        first, stop = ((-((starts - at) // self.dilation)).clip(0, self.window) for at in bounds)
        return stop - first

    def fits_a_node(self, ceil_mode: bool) -> bool:
        """onnxruntime wants padding narrower than the window, and windows that hold an element."""
        pads = (self.low, self.high)
        room = self.size + sum(pads) - self.extent
        if not 0 <= min(pads) <= max(pads) < self.window or room < 0:
            return False
        out = (room + (self.stride - 1 if ceil_mode else 0)) // self.stride + 1
        out -= ceil_mode and (out - 1) * self.stride >= self.size + self.low
        return out == self.out and bool(self.counts().all())


def spec_axis(spec: PoolSpec, n: int, size: int, out: int) -> Axis:
    """The spec's `n`th pooled axis."""
    if spec.window_shape is None or spec.strides is None:
        return Axis(size, 1, size, size)
    dilation = spec.dilation if isinstance(spec.dilation, int) else spec.dilation[n]
    counted = spec.count_include_pad
    counted = counted if isinstance(counted, bool) else counted[n]
    axis = Axis(size, out, spec.window_shape[n], spec.strides[n], dilation, counts_padding=counted)
    if isinstance(spec.padding, str):
        total = 0 if spec.padding == "VALID" else max(axis.reach - size, 0)
        low = (total + (spec.padding == "SAME_LOWER")) // 2
        return dataclasses.replace(axis, low=low, high=total - low)
    return dataclasses.replace(axis, low=spec.padding[n][0], high=spec.padding[n][1])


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


def _pool(chain: Chain, mode: str, spec: PoolSpec, axes: Sequence[Axis], dtype: np.dtype) -> None:
    """Max, mean, sum or lp."""
    attributes: dict[str, object] = {"p": int(spec.p)} if mode == "lp" else {}
    attributes |= {
        "kernel_shape": [axis.window for axis in axes],
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
    }
    counted = {axis.counts_padding for axis in axes if axis.low or axis.high}
    plain_divisor = mode != "sum" and spec.divisor is None and (mode != "mean" or len(counted) < 2)
    ceil_mode = bool(spec.ceil_mode) and not all(axis.fits_a_node(False) for axis in axes)
    if plain_divisor and all(axis.fits_a_node(ceil_mode) for axis in axes):
        attributes |= {"count_include_pad": int(any(counted))} if mode == "mean" else {}
        pads = [axis.low for axis in axes] + [axis.high for axis in axes]
        return chain.add(OPS[mode], pads=pads, ceil_mode=int(ceil_mode), **attributes)

    fill = dtypes.identity(dtype, True) if mode == "max" else np.zeros((), dtype)
    _pad_to_full_windows(chain, axes, fill)
    chain.add(OPS[mode], **attributes)
    # The node divided by the full window.
    if mode == "sum" or spec.divisor:
        area = math.prod(axis.window for axis in axes)
        chain.add("Mul", np.array(area / (spec.divisor or 1), dtype))
    elif mode == "mean":
        _divide_by(chain, [axis.counts(axis.counts_padding) for axis in axes], axes, dtype)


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
    _pool(chain, "max" if as_max else spec.mode, spec, axes, dtype)
    if spec.mode == "min":
        chain.add(flip)


def fill_empty_windows(chain: Chain, spec: PoolSpec, axes: Sequence[Axis], dtype: np.dtype) -> None:
    default = dtypes.identity(dtype, spec.mode == "max") if spec.mode in ("max", "min") else 0
    for n, axis in enumerate(axes):
        if not axis.counts().all():
            empty = dtypes.fill_value(default if spec.empty is None else spec.empty, dtype)
            chain.add("Where", _along(axis.counts() > 0, n, len(axes)), ..., np.asarray(empty))


def add_bins(chain: Chain, mode: str, sizes: Sequence[tuple[int, int]], dtype: np.dtype) -> None:
    """Adaptive bins, from each axis's size before and after.

    Irregular bins are gathered side by side into windows of one length. Short ones are filled up
    with their last element for a max, and with a zero for a mean.
    """
    axes, counts = [], []
    for n, (size, out) in enumerate(sizes):
        starts = np.arange(out) * size // out
        lengths = -(-np.arange(1, out + 1) * size // out) - starts
        window, step = int(lengths.max()), int(starts[1]) if out > 1 else size
        counts.append(lengths)
        if step and (lengths == window).all() and (np.diff(starts) == step).all():
            axes.append(Axis(size, out, window, step))
            continue
        taps = starts[:, None] + np.minimum(np.arange(window), lengths[:, None] - 1)
        if mode == "mean" and (lengths < window).any():
            chain.add("Pad", np.array([0, 1]), np.zeros((), dtype), np.array([2 + n]))
            taps[np.arange(window) >= lengths[:, None]] = size
        chain.add("Gather", taps.ravel(), axis=2 + n)
        axes.append(Axis(taps.size, out, window, window))
    _pool(chain, mode, PoolSpec(mode, None), axes, dtype)
    if mode == "mean":
        _divide_by(chain, counts, axes, dtype)
