"""Exports the poolings that ONNX has no node for, by gathering each window's taps and reducing
them.
"""

import functools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from jaxpool._core import dtypes, ranks
from jaxpool._core.geometry import Axis
from jaxpool._kernels.windows.plan import Plan
from jaxpool._statistics import quantile
from jaxpool.interop._onnx_graph import Chain

MODES = (
    "max",
    "min",
    "sum",
    "mean",
    "lp",
    "prod",
    "logsumexp",
    "var",
    "std",
    "median",
    "quantile",
    "count",
)
_MAX_COPIES = 1024  # the most copies of the input that the gathered windows may take up
_LAST = np.array([-1])


def _positions(axis: Axis) -> np.ndarray:
    return axis.start(np.arange(axis.out))[:, None] + axis.dilation * np.arange(axis.window)


class _Taps:
    """The windows of a plan as `[N, C, *outputs, taps]`, in `dtype`."""

    def __init__(self, chain: Chain, plan: Plan, dtype: np.dtype) -> None:
        self.chain, self.plan, self.dtype = chain, plan, dtype
        self.listed = np.arange(plan.area) if plan.footprint is None else np.array(plan.footprint)

    def gather(self) -> None:
        axes, rank = self.plan.axes, len(self.plan.axes)
        for n, axis in enumerate(axes):
            sources = axis.source(_positions(axis)).clip(0, axis.size - 1)
            self.chain.add("Gather", sources, axis=2 + 2 * n)
        outputs = range(2, 2 + 2 * rank, 2)
        self.chain.add("Transpose", perm=[0, 1, *outputs, *(at + 1 for at in outputs)])
        self.chain.add("Reshape", np.array([0] * (2 + rank) + [self.plan.area]))
        if self.plan.footprint is not None:
            self.chain.add("Gather", self.listed, axis=-1)

    def inside(self, for_mean: bool = False) -> list[np.ndarray]:
        """For each axis with padding, which taps are elements there, or count in a mean."""
        axes, masks = self.plan.axes, []
        digits = np.unravel_index(self.listed, [axis.window for axis in axes])
        for n, (axis, digit) in enumerate(zip(axes, digits, strict=True)):
            (begin, end), at = axis.range(for_mean), _positions(axis)[:, digit]
            if not (mask := (begin <= at) & (at < end)).all():
                masks.append(np.expand_dims(mask, tuple(range(1, len(axes) - n))))
        return masks

    def counts(self, for_mean: bool = False) -> np.ndarray:
        masks = self.inside(for_mean)
        if not masks:
            return np.array(len(self.listed))
        taps = ([mask[..., tap] for mask in masks] for tap in range(len(self.listed)))
        return sum((functools.reduce(np.logical_and, tap) for tap in taps), np.array(0))

    def constant(self, value: float | np.ndarray) -> np.ndarray:
        return np.asarray(value).astype(self.dtype)

    def fill(self, padding: float | np.ndarray) -> None:
        for mask in self.inside():
            self.chain.add("Where", mask, ..., self.constant(padding))

    def reduce(self, op: str, padding: float | np.ndarray) -> None:
        self.fill(padding)
        self.chain.add(op, _LAST, keepdims=0)

    def mean(self, divisors: float | np.ndarray) -> None:
        self.reduce("ReduceSum", 0)
        self.chain.add("Div", self.constant(np.where(np.equal(divisors, 0), 1, divisors)))


def _variance(taps: _Taps) -> None:
    chain, plan, counts, elements = taps.chain, taps.plan, taps.counts(), taps.chain.value
    taps.mean(counts)
    chain.add("Unsqueeze", _LAST)
    chain.add("Sub", elements, ...)
    chain.add("Mul", ..., ...)
    taps.mean(np.where(counts > plan.settings.ddof, counts - plan.settings.ddof, math.inf))
    if plan.settings.eps:
        chain.add("Add", taps.constant(plan.settings.eps))


def _quantile(taps: _Taps, q: float) -> None:
    chain, count = taps.chain, len(taps.listed)
    taps.fill(math.inf)
    chain.add("TopK", np.array([count]), largest=0)
    chain.nodes[-1].output.append("order")
    by_count = [ranks.of_quantile(q, n, taps.dtype) for n in range(count + 1)]
    lower, upper, share = (
        np.array(column)[taps.counts()] for column in zip(*by_count, strict=True)
    )
    # If both ranks are the same, each gets a share of one half. A share of 0 would turn an infinite
    # element into NaN.
    share = np.where(lower == upper, 0.5, share)
    parts = []
    for rank, weight in ((lower, 1 - share), (upper, share)):
        chosen = chain.branch("Equal", np.arange(count), np.asarray(rank)[..., None])
        value = chain.branch("Where", chosen, ..., taps.constant(0))
        value = chain.branch("ReduceSum", value, _LAST, keepdims=0)
        parts.append(chain.branch("Mul", value, taps.constant(weight)))
    chain.value = chain.branch("Add", *parts)


def _require_few_copies(axes: Sequence[Axis]) -> None:
    copies = math.prod(axis.out * axis.window / axis.size for axis in axes)
    if copies > _MAX_COPIES:
        raise ValueError(
            f"ONNX has no node for `spec`, and gathering its windows takes {copies:.0f} copies of "
            f"the input, above the limit of {_MAX_COPIES}. Use a smaller window or longer strides."
        )


def add_taps(chain: Chain, plan: Plan, dtype: np.dtype, empty: np.ndarray) -> None:
    _require_few_copies(plan.axes)
    taps, mode = _Taps(chain, plan, dtype), plan.mode.name
    taps.gather()
    if mode == "lp":
        chain.add("Abs")
    match mode:
        case "max" | "min":
            taps.reduce(f"Reduce{mode.title()}", dtypes.identity(dtype, mode == "max"))
        case "sum":
            taps.reduce("ReduceSum", 0)
        case "mean":
            taps.mean(plan.divisor or taps.counts(for_mean=True))
        case "lp" if plan.settings.p == math.inf:
            taps.reduce("ReduceMax", 0)
        case "lp":
            chain.add("Pow", taps.constant(plan.settings.p))
            taps.reduce("ReduceSum", 0)
            chain.add("Pow", taps.constant(1 / plan.settings.p))
        case "prod":
            taps.reduce("ReduceProd", 1)
        case "logsumexp":
            taps.reduce("ReduceLogSumExp", -math.inf)
        case "var" | "std":
            _variance(taps)
        case "median" | "quantile":
            _quantile(taps, cast(float, quantile.which(mode, plan.settings)))
        case "count":
            chain.add("Shape")
            chain.add("Expand", taps.constant(1), ...)
            taps.reduce("ReduceSum", 0)
    if mode == "std":
        chain.add("Sqrt")
    is_enough = np.asarray(taps.counts() > (plan.settings.ddof if mode in ("var", "std") else 0))
    if not is_enough.all():
        chain.add("Where", is_enough, ..., empty)
