"""Where windows and bins lie along one axis. Plain arithmetic, shared by every kernel.

Methods that take `at`, an array of output positions, accept NumPy and JAX arrays alike.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np


def ceil_div(numerator: Any, denominator: Any) -> Any:
    return -(-numerator // denominator)


@dataclasses.dataclass(frozen=True)
class WindowAxis:
    """Output `o` reads the taps `o * stride - low + j * dilation`, for `j < window`.

    Negative `low` or `high` crops. `position` is the array axis, counted from the end.
    """

    position: int
    size: int
    out: int
    window: int
    stride: int = 1
    dilation: int = 1
    low: int = 0
    high: int = 0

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
        return self.start(self.out - 1) + self.extent

    @property
    def is_padded(self) -> bool:
        return self.low > 0 or self.reach > self.stop

    @property
    def is_identity(self) -> bool:
        return (
            self.window == self.stride == 1 and self.low == 0 and self.out == self.stop == self.size
        )

    @property
    def is_whole(self) -> bool:
        """Whether one window reads every element, and nothing else."""
        return self.out == 1 and self.window == self.extent == self.reach == self.stop == self.size

    @property
    def has_empty_window(self) -> bool:
        # Only windows that start before the first element, and the last one, can miss them all.
        leading = np.arange(min(self.out, max(self.low, 0) // self.stride + 1))
        return not self.count(np.append(leading, self.out - 1)).all()

    def start(self, at: Any) -> Any:
        return at * self.stride - self.low

    def counted_range(self, include_pad: bool) -> tuple[int, int]:
        return (-self.low, self.size + self.high) if include_pad else (0, self.stop)

    def taps_before(self, at: Any, bound: int) -> Any:
        return ceil_div(bound - self.start(at), self.dilation).clip(0, self.window)

    def count(self, at: Any, include_pad: bool = False) -> Any:
        """How many taps are elements, or also explicit padding; an int if all are."""
        begin, end = self.counted_range(include_pad)
        if begin <= -self.low and self.reach <= end:
            return np.int32(self.window)
        return self.taps_before(at, end) - self.taps_before(at, begin)


@dataclasses.dataclass(frozen=True)
class BinAxis:
    """Adaptive bins: output `o` reads `floor(o * size / out)` to `ceil((o + 1) * size / out)`."""

    position: int
    size: int
    out: int

    dilation = 1
    is_padded = False
    is_identity = False
    is_whole = False
    has_empty_window = False

    @property
    def starts(self) -> np.ndarray:
        return (np.arange(self.out) * self.size // self.out).astype(np.int32)

    @property
    def ends(self) -> np.ndarray:
        return ceil_div(np.arange(1, self.out + 1) * self.size, self.out).astype(np.int32)

    @property
    def window(self) -> int:
        return int((self.ends - self.starts).max())

    def start(self, at: Any) -> Any:
        return at.__array_namespace__().asarray(self.starts)[at]

    def count(self, at: Any, include_pad: bool = False) -> Any:
        return at.__array_namespace__().asarray(self.ends - self.starts)[at]


Axis = WindowAxis | BinAxis


def same_padding(size: int, extent: int, stride: int, lower: bool) -> tuple[int, int]:
    total = max((ceil_div(size, stride) - 1) * stride + extent - size, 0)
    small = total // 2
    return (total - small, small) if lower else (small, total - small)


def window_axis(
    position: int,
    size: int,
    window: int,
    stride: int = 1,
    dilation: int = 1,
    padding: str | tuple[int, int] = "VALID",
    ceil_mode: bool | str = False,
) -> WindowAxis:
    extent = (window - 1) * dilation + 1
    if isinstance(padding, str) and padding != "VALID":
        low, high = same_padding(size, extent, stride, lower=padding == "SAME_LOWER")
        out = ceil_div(size, stride)
    else:
        low, high = (0, 0) if isinstance(padding, str) else padding
        if size + min(low, 0) + min(high, 0) < min(size, 1):
            raise ValueError(
                f"`padding` {(low, high)} crops all {size} elements of axis {position}. Crop less."
            )
        room = size + low + high - extent
        out = (ceil_div(room, stride) if ceil_mode else room // stride) + 1
        if out < 1:
            dilated = f" (dilated to {extent})" if dilation > 1 else ""
            raise ValueError(
                f"`window_shape` {window}{dilated} is larger than axis {position} of `inputs`, "
                f"which has {size} elements and `padding` {(low, high)}. "
                "Use a smaller window or more padding, or check `axes`."
            )
        if ceil_mode is True and out > 1 and (out - 1) * stride - low >= size + min(high, 0):
            out -= 1
    # A lone window's stride means nothing, and a long one would only waste memory.
    stride = min(stride, extent) if out == 1 else stride
    return WindowAxis(position, size, out, window, stride, dilation, low, high)


def whole_axis(position: int, size: int) -> WindowAxis:
    window = max(size, 1)
    return WindowAxis(position, size, 1, window, window)


def adaptive_axis(position: int, size: int, out: int) -> Axis:
    """PyTorch's adaptive bins, as ordinary windows wherever they are regular."""
    bins = BinAxis(position, size, out)
    steps, lengths = np.unique(np.diff(bins.starts)), np.unique(bins.ends - bins.starts)
    if out == 1:
        return whole_axis(position, size)
    if len(steps) == len(lengths) == 1 and steps[0] > 0:
        return WindowAxis(position, size, out, int(lengths[0]), int(steps[0]))
    return bins


def caffe_axis(position: int, size: int, bins: int) -> WindowAxis:
    """The bins of Caffe's spatial pyramid: equal windows on a symmetrically padded axis."""
    window = ceil_div(size, bins)
    padding = (window * bins - size + 1) // 2
    return WindowAxis(position, size, bins, window, window, 1, padding, padding)


def resized(shape: Sequence[int], sizes: dict[int, int]) -> tuple[int, ...]:
    """`shape` with the axes in `sizes`, counted from the end, replaced."""
    return tuple(sizes.get(index - len(shape), size) for index, size in enumerate(shape))


def pooled_shape(shape: Sequence[int], axes: Sequence[Axis]) -> tuple[int, ...]:
    return resized(shape, {axis.position: axis.out for axis in axes})
