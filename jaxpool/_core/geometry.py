"""Where windows and bins lie along one axis. Plain arithmetic, shared by every kernel."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from jax import Array

from jaxpool._core.sizes import ceil_div, is_symbolic, larger, smaller, surely_at_most, surely_less
from jaxpool._core.types import Boundary, CeilMode, Shape

Positions = TypeVar("Positions", np.ndarray, Array)
Position = TypeVar("Position", int, np.ndarray, Array)

AxisPadding: TypeAlias = str | tuple[int, int]
Footprint: TypeAlias = tuple[int, ...]  # the row-major numbers of the taps that a window reads

# The most adaptive bins along an axis whose edges are computed on the device. That takes the
# product of two numbers as large as the count of bins, which must fit int32. The edges of more bins
# are looked up in a table.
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
        boundary: The padding holds copies of elements, as in `numpy.pad`, and so counts as they do.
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
    boundary: Boundary | None = None

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(self.size, self.out, self.window)

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def stop(self) -> int:
        """The position after the last element that windows may read. Negative padding lowers it."""
        return self.size + smaller(self.high, 0)

    @property
    def reach(self) -> int:
        """The position just after the last window's last tap, which may lie in the padding."""
        return self.size if self.adaptive else self.start(self.out - 1) + self.extent

    @property
    def period(self) -> int:
        """The distance between the starts of windows. For a single window it is the window's
        extent.
        """
        return self.extent if self.out == 1 else self.stride

    @property
    def depth(self) -> int:
        """The largest number of windows that can overlap at one element."""
        return 1 if self.extent == self.period else ceil_div(self.extent, self.period)

    @property
    def extended(self) -> "Axis":
        """The same windows, on an array in which the boundary has been written out."""
        if self.boundary is None:
            return self
        size = self.low + self.size + self.high
        return dataclasses.replace(self, size=size, low=0, high=0, boundary=None)

    @property
    def trimmed(self) -> "Axis":
        """The same windows, without the outer taps that fall in the padding in every window.

        A window may be far longer than its axis, as an expanding mean's is. A mean that counts the
        padding must take its divisor from the axis as it was.
        """
        if self.boundary or self.adaptive or self.is_symbolic:
            return self
        if self.out <= 1 or self.extent <= 2 * self.size:
            return self
        first = max(ceil_div(-self.start(self.out - 1), self.dilation), 0)
        stop = min(ceil_div(self.stop + self.low, self.dilation), self.window)
        if first >= stop:
            return self
        low = self.low - first * self.dilation
        # The padding at the end shrinks by the taps that were dropped there. It stops at 0, or at
        # the cropping that was asked for, since a negative `high` would crop elements off the axis.
        high = max(self.high - (self.window - stop) * self.dilation, min(self.high, 0))
        return dataclasses.replace(self, window=stop - first, low=low, high=high)

    @property
    def is_padded(self) -> bool:
        """Whether some window may reach beyond the array."""
        return not (surely_at_most(self.low, 0) and surely_at_most(self.reach, self.stop))

    @property
    def reads_all(self) -> bool:
        """Whether every element surely lies in some window."""
        has_no_gaps = self.dilation == 1 and surely_at_most(self.period, self.window)
        spans = surely_at_most(0, self.low) and surely_at_most(self.size, self.reach)
        return self.adaptive or (has_no_gaps and spans and self.stop == self.size)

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
        if self.boundary:
            return self.extended.may_be_empty
        if self.is_symbolic or self.adaptive:
            return self.is_padded
        # Only the windows that start before the first element, and the last window, can miss every
        # element. So only those are tested.
        leading = np.arange(min(self.out, max(self.low, 0) // self.stride + 1))
        return not np.all(self.count(np.append(leading, self.out - 1)))

    @property
    def counted_range(self) -> tuple[int, int]:
        """The positions that a mean counts."""
        whole = self.include_pad or self.boundary
        return (-self.low, self.size + self.high) if whole else (0, self.stop)

    @property
    def bins(self) -> list[tuple[int, int]]:
        """Each adaptive bin's start and length."""
        starts = self.start(np.arange(self.out))
        lengths = np.asarray(self.count(np.arange(self.out)))
        return list(zip(starts.tolist(), lengths.tolist(), strict=True))

    def start(self, at: Position) -> Position:
        return self._edge(at, 0) if self.adaptive else at * self.stride - self.low

    def source(self, positions: Positions) -> Positions:
        """Returns the element that each of `positions` holds. A position in the boundary holds a
        copy of one.
        """
        return source(self.boundary, positions, self.size)

    def taps_before(self, at: Positions, bound: int) -> Positions:
        return ceil_div(-self.start(at) + bound, self.dilation).clip(0, self.window)

    def range(self, for_mean: bool) -> tuple[int, int]:
        """Returns the start and the end of the positions that hold elements, or with `for_mean` of
        those that a mean counts.
        """
        return self.counted_range if for_mean or self.boundary else (0, self.stop)

    def count(self, at: Positions, for_mean: bool = False) -> Positions | int:
        """Returns how many taps of the windows `at` are elements, or with `for_mean` how many a
        mean counts. If every tap of every window counts, the result is a plain int.
        """
        if self.adaptive:
            return self._edge(at + 1, self.out - 1) - self.start(at)
        begin, end = self.range(for_mean)
        if surely_at_most(begin, -self.low) and surely_at_most(self.reach, end):
            return self.window
        return self.taps_before(at, end) - self.taps_before(at, begin)

    def _edge(self, at: Position, carry: int) -> Position:
        if isinstance(at, Array) and self.out > MAX_COMPUTED_BINS:
            edges = self._edge(np.arange(self.out + 1), carry).astype(np.int32)
            return at.__array_namespace__().asarray(edges)[at]
        return bin_edge(at, self.size, self.out, carry)


def bin_edge(at: Position, size: Position | int, bins: int, carry: int = 0) -> Position:
    """`(at * size + carry) // bins`, with no product that overflows int32."""
    return at * (size // bins) + (at * (size % bins) + carry) // bins


def area(axes: Sequence[Axis]) -> int:
    return math.prod(axis.window for axis in axes)


def are_whole(axes: Sequence[Axis]) -> bool:
    return all(axis.is_whole for axis in axes)


def boundary_period(boundary: Boundary, size: Any) -> Any:
    """After how many positions an axis repeats, if its boundary wraps around or mirrors it.

    `size` is one size, or an array of the lengths of sequences.
    """
    if boundary == "wrap":
        return size
    return 2 * size if boundary == "symmetric" else larger(2 * (size - 1), 1)


def source(boundary: Boundary | None, positions: Positions, size: Positions | int) -> Positions:
    """Returns the element that each position holds on an axis of `size` with this `boundary`."""
    match boundary:
        case "wrap":
            return positions % size
        case "edge":
            return smaller(larger(positions, 0), size - 1)
        case "reflect" | "symmetric":
            repeats_ends = int(boundary == "symmetric")
            period = boundary_period(boundary, size)
            return smaller(positions % period, period - repeats_ends - positions % period)
    return positions


@dataclasses.dataclass(frozen=True)
class Sliding:
    """How windows are laid along an axis whose size is not yet known. Its methods take one size, or
    an array of sequence lengths.
    """

    window: int
    stride: int = 1
    dilation: int = 1
    padding: AxisPadding = "VALID"
    ceil_mode: CeilMode = False

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def fixed_padding(self) -> tuple[int, int] | None:
        """The padding at both ends, or None if it depends on the axis's size, as "SAME" does."""
        if not isinstance(self.padding, str):
            return self.padding
        centred = (self.extent - 1) // 2, self.extent // 2
        named = {"VALID": (0, 0), "CAUSAL": (self.extent - 1, 0)}
        return (named | dict.fromkeys(("CIRCULAR", "REFLECT"), centred)).get(self.padding)

    def padding_for(self, size: Position) -> tuple[Position | int, Position | int]:
        if self.fixed_padding:
            return self.fixed_padding
        total = larger((ceil_div(size, self.stride) - 1) * self.stride + self.extent - size, 0)
        small = total // 2
        return (total - small, small) if self.padding == "SAME_LOWER" else (small, total - small)

    def count(self, size: Position) -> Position:
        """The number of windows. It is below 1 where none fits."""
        if not self.fixed_padding:
            return ceil_div(size, self.stride)
        low, high = self.fixed_padding
        room = size + low + high - self.extent
        count = (ceil_div(room, self.stride) if self.ceil_mode else room // self.stride) + 1
        if self.ceil_mode is not True:
            return count
        # As in PyTorch, a last window that starts past the input is dropped, unless it is the only
        # one.
        starting_inside = larger(ceil_div(size + low + min(high, 0), self.stride), 1)
        return smaller(count, larger(count - 1, starting_inside))


def window_axis(
    position: int,
    size: int,
    sliding: Sliding,
    include_pad: bool = False,
    boundary: Boundary | None = None,
) -> Axis:
    """Lays `sliding` windows on an axis of `size`, and raises if none fits."""
    (low, high), out = sliding.padding_for(size), sliding.count(size)
    if sliding.fixed_padding and surely_less(size + min(low, 0) + min(high, 0), smaller(size, 1)):
        raise ValueError(
            f"`padding` {(low, high)} crops all {size} elements of axis {position}. Crop less."
        )
    # Causal padding is exempt from this error. It gives no window only on an axis with no
    # element, and an empty result is then right.
    if sliding.fixed_padding and sliding.padding != "CAUSAL" and surely_less(out, 1):
        dilated = f" (dilated to {sliding.extent})" if sliding.dilation > 1 else ""
        raise ValueError(
            f"`window_shape` {sliding.window}{dilated} is larger than axis {position} of `inputs`, "
            f"which has {size} elements and `padding` {(low, high)}. "
            "Use a smaller window or more padding, or check `axes`."
        )
    steps = sliding.window, sliding.stride, sliding.dilation
    axis = Axis(position, size, larger(out, 0), *steps, low, high, include_pad)
    if not boundary or out == 0 or (surely_at_most(low, 0) and surely_at_most(high, 0)):
        return axis
    if size == 0:
        raise ValueError(
            f"`boundary` {boundary!r} copies elements, and axis {position} of `inputs` has none. "
            "Leave it out."
        )
    return dataclasses.replace(axis, boundary=boundary) if axis.is_padded else axis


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


def caffe_axis(position: int, size: int, bins: int, include_pad: bool) -> Axis:
    """The bins of Caffe's spatial pyramid: equal windows on a symmetrically padded axis."""
    window = ceil_div(size, bins)
    padding = (window * bins - size + 1) // 2
    return Axis(position, size, bins, window, window, 1, padding, padding, include_pad)


def resized(shape: Sequence[int], sizes: Mapping[int, int]) -> Shape:
    """`shape` with the axes in `sizes`, counted from the end, replaced."""
    return tuple(sizes.get(index - len(shape), size) for index, size in enumerate(shape))


def pooled_shape(shape: Sequence[int], axes: Sequence[Axis]) -> Shape:
    return resized(shape, {axis.position: axis.out for axis in axes})
