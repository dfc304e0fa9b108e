"""Where windows and bins lie along one axis. Plain arithmetic, shared by every kernel."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from jax import Array

from jaxpool._core.sizes import (
    ceil_div,
    is_symbolic,
    larger,
    smaller,
    surely_at_most,
    surely_less,
)
from jaxpool._core.types import CeilMode, Shape

Positions = TypeVar("Positions", np.ndarray, Array)
Position = TypeVar("Position", int, np.ndarray, Array)

# Up to this many bins, the product of two bin numbers fits int32.
MAX_COMPUTED_BINS = 46340


@dataclasses.dataclass(frozen=True)
class Axis:
    """One pooled axis. Output `o` reads the taps `start(o) + j * dilation`, for `j < window`.

    Attributes:
        position: The array axis, counted from the end, so that added batch axes do not move it.
        size, out: The sizes before and after pooling. They may be symbolic, as may what follows
            from them. Properties then hold only if they do for every value of the symbols.
        low, high: The padding; negative amounts crop.
        include_pad: Whether a mean counts the padding.
        adaptive: Output `o` reads `floor(o * size / out)` to `ceil((o + 1) * size / out)` instead,
            and `window` bounds the length of those bins.
    """

    position: int
    size: int
    out: int
    window: int
    stride: int = 1
    dilation: int = 1
    low: int = 0
    high: int = 0
    include_pad: bool = False
    adaptive: bool = False

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(self.size, self.out, self.window)

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def stop(self) -> int:
        """The end of the elements that windows may read."""
        return self.size + smaller(self.high, 0)

    @property
    def reach(self) -> int:
        """The end of the last window."""
        return self.size if self.adaptive else self.start(self.out - 1) + self.extent

    @property
    def period(self) -> int:
        """The distance at which windows repeat. A lone window is one period."""
        return self.extent if self.out == 1 else self.stride

    @property
    def depth(self) -> int:
        """How many windows can span one element."""
        return 1 if self.extent == self.period else ceil_div(self.extent, self.period)

    @property
    def is_padded(self) -> bool:
        return not (surely_at_most(self.low, 0) and surely_at_most(self.reach, self.stop))

    @property
    def is_identity(self) -> bool:
        plain = self.window == self.stride == 1 and self.low == 0
        return plain and self.out == self.stop == self.size

    @property
    def is_whole(self) -> bool:
        """Whether one window reads every element, and nothing else."""
        return self.out == 1 and self.window == self.extent == self.reach == self.stop == self.size

    @property
    def may_be_empty(self) -> bool:
        """Whether some window may hold no element."""
        if self.is_symbolic or self.adaptive:
            return self.is_padded
        # Only windows that start before the first element, and the last one, can miss them all.
        leading = np.arange(min(self.out, max(self.low, 0) // self.stride + 1))
        return not np.all(self.count(np.append(leading, self.out - 1)))

    @property
    def counted_range(self) -> tuple[int, int]:
        """The positions that a mean counts."""
        return (-self.low, self.size + self.high) if self.include_pad else (0, self.stop)

    @property
    def bins(self) -> list[tuple[int, int]]:
        """Each adaptive bin's start and length."""
        starts = self.start(np.arange(self.out))
        lengths = np.asarray(self.count(np.arange(self.out)))
        return list(zip(starts.tolist(), lengths.tolist(), strict=True))

    def start(self, at: Position) -> Position:
        return self._edge(at, 0) if self.adaptive else at * self.stride - self.low

    def taps_before(self, at: Positions, bound: int) -> Positions:
        return ceil_div(-self.start(at) + bound, self.dilation).clip(0, self.window)

    def count(self, at: Positions, for_mean: bool = False) -> Positions | int:
        """How many taps are elements, or count in a mean; an int if all do."""
        if self.adaptive:
            return self._edge(at + 1, self.out - 1) - self.start(at)
        begin, end = self.counted_range if for_mean else (0, self.stop)
        if surely_at_most(begin, -self.low) and surely_at_most(self.reach, end):
            return self.window
        return self.taps_before(at, end) - self.taps_before(at, begin)

    def _edge(self, at: Position, carry: int) -> Position:
        """`(at * size + carry) // out`, with no product that overflows int32."""
        if isinstance(at, Array) and self.out > MAX_COMPUTED_BINS:
            edges = self._edge(np.arange(self.out + 1), carry).astype(np.int32)
            return at.__array_namespace__().asarray(edges)[at]
        return at * (self.size // self.out) + (at * (self.size % self.out) + carry) // self.out


def _same_padding(size: int, extent: int, stride: int, lower: bool) -> tuple[int, int]:
    total = larger((ceil_div(size, stride) - 1) * stride + extent - size, 0)
    small = total // 2
    return (total - small, small) if lower else (small, total - small)


def window_axis(
    position: int,
    size: int,
    window: int,
    stride: int = 1,
    dilation: int = 1,
    padding: str | tuple[int, int] = "VALID",
    ceil_mode: CeilMode = False,
    include_pad: bool = False,
) -> Axis:
    extent = (window - 1) * dilation + 1
    if isinstance(padding, str) and padding != "VALID":
        low, high = _same_padding(size, extent, stride, lower=padding == "SAME_LOWER")
        out = ceil_div(size, stride)
    else:
        low, high = (0, 0) if isinstance(padding, str) else padding
        if surely_less(size + min(low, 0) + min(high, 0), smaller(size, 1)):
            raise ValueError(
                f"`padding` {(low, high)} crops all {size} elements of axis {position}. Crop less."
            )
        room = size + low + high - extent
        out = (ceil_div(room, stride) if ceil_mode else room // stride) + 1
        if surely_less(out, 1):
            dilated = f" (dilated to {extent})" if dilation > 1 else ""
            raise ValueError(
                f"`window_shape` {window}{dilated} is larger than axis {position} of `inputs`, "
                f"which has {size} elements and `padding` {(low, high)}. "
                "Use a smaller window or more padding, or check `axes`."
            )
        if ceil_mode is True:
            # The last window goes if it starts past the input, unless it is the only one.
            starting_inside = larger(ceil_div(size + low + min(high, 0), stride), 1)
            out = smaller(out, larger(out - 1, starting_inside))
    return Axis(position, size, larger(out, 0), window, stride, dilation, low, high, include_pad)


def whole_axis(position: int, size: int) -> Axis:
    window = size if is_symbolic(size) else max(size, 1)
    return Axis(position, size, 1, window)


def adaptive_axis(position: int, size: int, out: int) -> Axis:
    """PyTorch's adaptive bins, as ordinary windows wherever they are regular."""
    if out == 1:
        return whole_axis(position, size)
    if out == size:
        return Axis(position, size, out, 1)
    bins = Axis(position, size, out, ceil_div(size, out) + 1, adaptive=True)
    if bins.is_symbolic:
        return bins
    at = np.arange(out)
    steps, lengths = np.unique(np.diff(bins.start(at))), np.unique(bins.count(at))
    if len(steps) == len(lengths) == 1 and steps[0] > 0:
        return Axis(position, size, out, int(lengths[0]), int(steps[0]))
    return dataclasses.replace(bins, window=int(lengths[-1]))


def caffe_axis(position: int, size: int, bins: int) -> Axis:
    """The bins of Caffe's spatial pyramid: equal windows on a symmetrically padded axis."""
    window = ceil_div(size, bins)
    padding = (window * bins - size + 1) // 2
    return Axis(position, size, bins, window, window, 1, padding, padding, include_pad=True)


def resized(shape: Sequence[int], sizes: Mapping[int, int]) -> Shape:
    """`shape` with the axes in `sizes`, counted from the end, replaced."""
    return tuple(sizes.get(index - len(shape), size) for index, size in enumerate(shape))


def pooled_shape(shape: Sequence[int], axes: Sequence[Axis]) -> Shape:
    return resized(shape, {axis.position: axis.out for axis in axes})
