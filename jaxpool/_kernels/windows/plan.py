"""A window pooling on an input of a known shape: its axes and its dtypes."""

import dataclasses
import functools

import numpy as np

from jaxpool._core import checks, dtypes, geometry
from jaxpool._core.geometry import Axis, Footprint, Sliding
from jaxpool._core.groups import Reduction
from jaxpool._core.settings import Settings
from jaxpool._core.sizes import surely_at_most
from jaxpool._core.types import Boundary, Implementation
from jaxpool._kernels.windows.problem import Windows
from jaxpool._statistics import options, quantile
from jaxpool._statistics.mode import Mode

# Up to this divisor, a mean of 8-bit integers can be divided in float32, and still rounds to the
# same integer as the exact quotient does.
_EXACT_BYTE_DIVISOR = 2**14


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to compute in each window of `axes`, which are in the array's order."""

    mode: Mode
    axes: tuple[Axis, ...]
    divisor: float | None = None
    settings: Settings = dataclasses.field(default_factory=Settings)
    dtype: str | None = None  # the name of the result's dtype, or "same" for the input's
    implementation: Implementation = None
    footprint: Footprint | None = None
    binomial: bool = False  # a sum's taps have binomial weights
    # The window, stride and padding of a single pooled axis, before they were fitted to its size.
    # With `lengths`, they are fitted again to each sequence's own length. It is None for bins.
    sliding: Sliding | None = None
    boundary: Boundary | None = None

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        """The hash is cached, since every eager call looks its plan up."""
        return hash((self.mode.name, self.axes))

    @property
    def positions(self) -> tuple[int, ...]:
        return tuple(axis.position for axis in self.axes)

    @property
    def area(self) -> int:
        return geometry.area(self.axes)

    @property
    def is_whole(self) -> bool:
        return geometry.are_whole(self.axes) and self.footprint is None and not self.binomial

    @property
    def is_quantile(self) -> bool:
        return quantile.which(self.mode.name, self.settings) is not None

    def for_each(self, chosen: options.Options) -> tuple["Plan", ...]:
        """Returns a copy of this plan for each of the chosen modes."""
        same = dataclasses.replace(self, settings=chosen.settings)
        return tuple(dataclasses.replace(same, mode=mode) for mode in chosen.modes)

    def result_dtype(self, dtype: np.dtype, weighted: bool = False) -> np.dtype:
        if self.dtype == "same" and dtype != bool:
            return dtype
        if self.dtype in (None, "same"):
            return self.mode.result_dtype(dtype, weighted)
        return dtypes.canonical(self.dtype)

    def operand_dtype(self, dtype: np.dtype, weighted: bool = False) -> np.dtype:
        """Returns the dtype that the input is cast to, so that the result can be computed in its
        own dtype. A mean is left alone here, since `problem` widens it.
        """
        result = self.result_dtype(dtype, weighted)
        if self.mode.selects or self.mode.method is Reduction.MEAN:
            return dtype
        if dtypes.is_inexact(result) or self.mode.method is not Reduction.SUM or weighted:
            return dtype if self.dtype is None else dtypes.widened(dtype, dtypes.working(result))
        # Narrow integers are not widened if int32 holds their sums, since the C++ has kernels that
        # sum 8-bit integers as they are.
        is_narrow = not dtypes.is_inexact(dtype) and self._fits_int32(dtype)
        return dtype if is_narrow else dtypes.widened(dtype, result)

    def _fits_int32(self, dtype: np.dtype) -> bool:
        return surely_at_most(self.area * 256**dtype.itemsize, checks.MAX_INDEX)

    def problem(self, reduction: Reduction, dtype: np.dtype, plain: bool = True) -> Windows:
        """Returns the problem that a kernel solves for `reduction` of values of `dtype`.

        A `plain` mean, which has no mask and the plan's own axes, can divide in the kernel. Other
        means become sums, and the caller divides.
        """
        windows = functools.partial(
            Windows, axes=self.axes, footprint=self.footprint, binomial=self.binomial
        )
        kernel_dtype = dtypes.for_kernels(dtype)
        if reduction is Reduction.SQRT:
            return windows(mode=Reduction.SUM, dtype=dtypes.working(dtype))
        if reduction is not Reduction.MEAN:
            return windows(mode=reduction, dtype=kernel_dtype)
        result, plain = self.mean_dtype(dtype), plain and self.footprint is None
        few = surely_at_most(self.area, _EXACT_BYTE_DIVISOR)
        exact = dtype.itemsize == 1 and few and (self.divisor or 0) <= _EXACT_BYTE_DIVISOR
        if plain and result == dtype == kernel_dtype and (dtypes.is_inexact(dtype) or exact):
            return windows(mode=reduction, dtype=dtype, divisor=self.divisor)
        if dtypes.is_inexact(dtype) or (dtypes.is_inexact(result) and not self._fits_int32(dtype)):
            kernel_dtype = np.promote_types(dtypes.working(dtype), dtypes.working(result))
        return windows(mode=Reduction.SUM, dtype=kernel_dtype)

    def mean_dtype(self, dtype: np.dtype) -> np.dtype:
        """Returns the dtype of a mean, which is the result's if the plan's own mode is the mean."""
        is_result = self.mode.method is Reduction.MEAN
        return self.result_dtype(dtype) if is_result else dtypes.of_mean(dtype)
