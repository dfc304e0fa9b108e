"""`PoolSpec`: the arguments of a window pooling, checked once and kept in one normal form."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, dtypes, geometry, settings
from jaxpool._core.settings import Settings
from jaxpool._core.types import (
    Boundaries,
    Boundary,
    CeilMode,
    CountPadding,
    Implementation,
    IntArray,
    Ints,
    Padding,
    Shape,
    Values,
    WithIndices,
)
from jaxpool._kernels.windows.plan import Plan
from jaxpool._statistics import options, table
from jaxpool._statistics.mode import Over
from jaxpool._window import arguments, execute, sequences

FORMAT_VERSION = 4


def _as_typed(name: str, value: object) -> object:
    """Converts a stored value to the type that the constructor takes. Editors and YAML may have
    turned 1 into "1" or 1.0.
    """
    if isinstance(value, (list, tuple)):
        return [_as_typed(name, entry) for entry in value]
    if isinstance(value, str):
        value = value.strip()
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        try:
            value = int(value) if value.lstrip("+-").isdecimal() else float(value)
        except ValueError:
            return value
    is_count = name not in ("divisor", "empty", *settings.OF_SOME_MODES)
    return int(value) if is_count and isinstance(value, float) and value.is_integer() else value


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class PoolSpec:
    """A window pooling as a value: frozen, hashable, callable and storable.

    The arguments are those of `window_pool`, less the arrays, which go to the call. But a mean
    counts padding as `avg_pool` does: by default it does, unless the call has a `mask`.
    `window_shape=None` pools the whole of `axes` (by default all but the first and last) and keeps
    them at size 1.

    Examples:
        >>> spec = PoolSpec("max", (3, 3), 2, "SAME")
        >>> spec.output_shape((8, 112, 112, 64))
        (8, 56, 56, 64)
        >>> PoolSpec.from_dict(spec.to_dict()) == spec
        True
    """

    mode: str
    window_shape: tuple[int, ...] | None
    strides: tuple[int, ...] | None
    padding: str | tuple[tuple[int, int], ...]
    dilation: tuple[int, ...] | int
    ceil_mode: CeilMode
    count_include_pad: bool | tuple[bool, ...] | None
    divisor: float | None
    axes: tuple[int, ...] | None
    p: float
    dtype: str | None
    empty: float | None
    implementation: Implementation
    boundary: Boundary | tuple[Boundary | None, ...] | None
    footprint: arguments.NestedFlags | None
    ddof: float
    eps: float
    min_count: int
    q: float | None

    def __init__(
        self,
        mode: str,
        window_shape: Ints | None,
        strides: Ints | None = None,
        padding: Padding = "VALID",
        *,
        dilation: Ints = 1,
        ceil_mode: CeilMode = False,
        count_include_pad: CountPadding = None,
        divisor: float | None = None,
        axes: Ints | None = None,
        p: float = 2,
        dtype: DTypeLike | None = None,
        empty: float | None = None,
        implementation: Implementation = None,
        boundary: Boundaries = None,
        footprint: Values | None = None,
        ddof: float = 0,
        eps: float = 0,
        min_count: int = 1,
        q: float | None = None,
    ) -> None:
        if isinstance(mode, (tuple, list)):
            raise TypeError(
                f"A PoolSpec has one `mode`, got {mode!r}. For several, use `window_pool`."
            )
        found, axes = table.named(mode, Over.WINDOWS), checks.axes(axes)
        sizes = (
            (1,)
            if window_shape is None
            else checks.sizes_per_axis("window_shape", window_shape, axes)
        )
        rank = len(sizes)
        window: dict[str, Any] = {
            "window_shape": checks.integers("window_shape", sizes, rank),
            "strides": checks.integers("strides", 1 if strides is None else strides, rank),
            "padding": arguments.padding(padding, rank),
            "dilation": checks.integers("dilation", dilation, rank),
        }
        if window_shape is None:
            for name, plain in (("strides", (1,)), ("padding", "VALID"), ("dilation", (1,))):
                if window[name] != plain:
                    raise ValueError(
                        f"`{name}` has no meaning with `window_shape=None`. Leave it out."
                    )
            window.update(window_shape=None, strides=None, dilation=1)
        else:
            for size, spacing in zip(window["window_shape"], window["dilation"], strict=True):
                checks.integer("(window_shape - 1) * dilation", (size - 1) * spacing, 0)
        empty = None if empty is None else checks.number("empty", empty)
        numbers = Settings(p=p, ddof=ddof, eps=eps, min_count=min_count, q=q)
        vars(self).update(
            window,
            **vars(options.checked_settings([found], numbers)),
            mode=found.name,
            ceil_mode=arguments.ceil_mode(ceil_mode),
            count_include_pad=arguments.include_pad(count_include_pad, rank),
            divisor=None if divisor is None else checks.positive("divisor", divisor),
            axes=axes,
            dtype=arguments.dtype(dtype),
            # Every NaN becomes the one object `math.nan`, so that equal specs compare and hash as
            # equal.
            empty=math.nan if empty != empty else empty,
            implementation=checks.implementation(implementation),
            boundary=arguments.boundary(boundary, rank, window["padding"]),
            footprint=arguments.footprint(footprint, window["window_shape"]),
        )
        if divisor is not None:
            options.require_owner("divisor", ["mean"], [found])
        if found.name != "mean" and self.dtype != "same":
            dtypes.requested(self.dtype)

    @overload
    def __call__(
        self,
        inputs: Values,
        *,
        mask: Values | None = ...,
        weights: Values | None = ...,
        lengths: IntArray | None = ...,
        return_indices: Literal[False] = ...,
    ) -> Array: ...
    @overload
    def __call__(
        self,
        inputs: Values,
        *,
        mask: Values | None = ...,
        weights: Values | None = ...,
        lengths: IntArray | None = ...,
        return_indices: Literal[True],
    ) -> WithIndices: ...
    @overload
    def __call__(
        self,
        inputs: Values,
        *,
        mask: Values | None = ...,
        weights: Values | None = ...,
        lengths: IntArray | None = ...,
        return_indices: bool,
    ) -> Array | WithIndices: ...
    def __call__(
        self,
        inputs: Values,
        *,
        mask: Values | None = None,
        weights: Values | None = None,
        lengths: IntArray | None = None,
        return_indices: bool = False,
    ) -> Array | WithIndices:
        """Pools `inputs`."""
        x = checks.array("inputs", inputs)
        plan = resolve(self, x.shape, mask is not None)
        return execute.pool_by_plan(
            plan, x, mask, self.empty, return_indices, weights=weights, lengths=lengths
        )

    def output_lengths(self, lengths: IntArray) -> Array:
        """How many results sequences of `lengths` have; 0 for one that is shorter than a window.

        Examples:
            >>> PoolSpec("max", (3,), 2, "SAME").output_lengths([5, 8, 0]).tolist()
            [3, 4, 0]
        """
        sizes = checks.lengths(lengths)
        if self.window_shape is None:
            return sizes.clip(0, 1)
        sequences.require_one_axis(len(self.window_shape))
        return sequences.output_lengths(_sliding(self, 0), sizes.clip(0), _boundary(self, 0))

    def output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        """The result's shape for inputs of `input_shape`. Needs no data and no device."""
        shape = checks.shape("input_shape", input_shape)
        return geometry.pooled_shape(shape, resolve(self, shape).axes)

    def backward(
        self,
        x: ArrayLike,
        cotangent: ArrayLike,
        accumulate_into: ArrayLike | None = None,
        factor: ArrayLike = 0.0,
    ) -> Array:
        """`factor * accumulate_into` plus the gradient at `x`. A factor of 0 drops even a NaN."""
        x, cotangent = checks.array("x", x), checks.array("cotangent", cotangent)
        if not dtypes.is_inexact(x.dtype):
            raise TypeError(f"`x` is {x.dtype}, which has no gradient. Cast it to a float dtype.")
        checks.same_shape("cotangent", cotangent.shape, "the result", self.output_shape(x.shape))
        pooled, pull_back = jax.vjp(self, x)
        (gradient,) = pull_back(cotangent.astype(pooled.dtype))
        if accumulate_into is None:
            if checks.is_traced(factor) or factor != 0:
                raise ValueError(f"`factor`={factor} has nothing to scale. Pass `accumulate_into`.")
            return gradient
        previous = checks.array("accumulate_into", accumulate_into)
        checks.same_shape("accumulate_into", previous.shape, "`x`", x.shape)
        wide = dtypes.accumulator(x.dtype)
        kept = jnp.where(factor == 0, 0, jnp.asarray(factor, wide) * previous.astype(wide))
        return (kept + gradient.astype(wide)).astype(x.dtype)

    def _fields(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _arguments(self) -> dict[str, object]:
        """The keyword arguments that differ from their defaults."""
        plain = vars(PoolSpec("mean", self.window_shape)) | {"mode": self.mode}
        return {name: value for name, value in self._fields().items() if value != plain[name]}

    def __eq__(self, other: object) -> bool:
        # The fields are compared as dicts, which test identity first, so that `empty=math.nan`
        # equals itself.
        return type(other) is type(self) and vars(self) == vars(other)

    def __reduce__(self) -> tuple[object, ...]:
        return PoolSpec.from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        rest = "".join(f", {name}={value!r}" for name, value in self._arguments().items())
        return f"PoolSpec({self.mode!r}, {self.window_shape}{rest})"

    def describe(self) -> str:
        """One readable line.

        Examples:
            >>> PoolSpec("avg", (3, 3), 2, "same").describe()
            'mean pooling, window 3x3, strides (2, 2), padding SAME'
        """
        window = "x".join(map(str, self.window_shape)) if self.window_shape else "the whole extent"
        rest = "".join(f", {name} {value}" for name, value in self._arguments().items())
        return f"{self.mode} pooling, window {window}{rest}"

    def to_dict(self) -> dict[str, Any]:
        """Every argument as strict JSON data."""

        def plain(value: object) -> object:
            if isinstance(value, tuple):
                return [plain(entry) for entry in value]
            return str(value) if isinstance(value, float) and not math.isfinite(value) else value

        return {"version": FORMAT_VERSION} | {name: plain(v) for name, v in self._fields().items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, object]) -> PoolSpec:
        """The spec that `to_dict` stored."""
        if not isinstance(stored, Mapping):
            raise TypeError(
                f"`stored` must be the dict from `to_dict`, got {type(stored).__name__}."
            )
        fields: dict[str, Any] = {key: _as_typed(key, value) for key, value in stored.items()}
        if missing := [key for key in ("version", "mode", "window_shape") if key not in fields]:
            raise ValueError(f"The stored PoolSpec has no {missing}. Pass the dict from `to_dict`.")
        version = checks.integer("version", fields.pop("version"))
        if version > FORMAT_VERSION:
            raise ValueError(
                f"The stored PoolSpec has format `version` {version}, and this jaxpool reads up to "
                f"{FORMAT_VERSION}. Upgrade jaxpool."
            )
        if unknown := fields.keys() - {field.name for field in dataclasses.fields(cls)}:
            raise ValueError(
                f"The stored PoolSpec has unknown keys {sorted(unknown)}. Remove them."
            )
        spec = cls(**fields)
        # Versions 1 and 2 of the format stored the default `count_include_pad` as True, and today's
        # is None. Where the difference changes no result, True becomes None, so that the spec
        # equals one that is built today with the same arguments.
        has_no_effect = spec.mode != "mean" or spec.padding == "VALID"
        if version < 3 and spec.count_include_pad is True and has_no_effect:
            return dataclasses.replace(spec, count_include_pad=None)
        return spec


def require_spec(spec: object) -> PoolSpec:
    if not isinstance(spec, PoolSpec):
        raise TypeError(
            '`spec` must be a PoolSpec, such as PoolSpec("max", (2, 2), 2), '
            f"got {checks.shown(spec)}."
        )
    return spec


def _sliding(spec: PoolSpec, index: int) -> geometry.Sliding:
    sizes = spec.window_shape, spec.strides, spec.dilation
    window, stride, dilation = (cast(Shape, each)[index] for each in sizes)
    padding = spec.padding if isinstance(spec.padding, str) else spec.padding[index]
    return geometry.Sliding(window, stride, dilation, padding, spec.ceil_mode)


def _boundary(spec: PoolSpec, index: int) -> Boundary | None:
    own = spec.boundary[index] if isinstance(spec.boundary, tuple) else spec.boundary
    return own or arguments.IMPLIED_BOUNDARIES.get(spec.padding)


@functools.lru_cache(maxsize=4096)
def resolve(spec: PoolSpec, shape: Shape, has_mask: bool = False) -> Plan:
    """Places the spec's windows on an input of `shape`."""
    rank = None if spec.window_shape is None else len(spec.window_shape)
    positions = checks.positions(spec.axes, rank, shape)

    def axis(index: int, at: int) -> geometry.Axis:
        if spec.window_shape is None or spec.strides is None:
            return geometry.whole_axis(at, shape[at])
        counted = arguments.counts_padding(spec.count_include_pad, has_mask)
        counts = counted if isinstance(counted, bool) else counted[index]
        sliding, boundary = _sliding(spec, index), _boundary(spec, index)
        return geometry.window_axis(at, shape[at], sliding, counts, boundary)

    axes = sorted(map(axis, range(len(positions)), positions), key=lambda axis: axis.position)
    checks.growth("padding", shape, geometry.pooled_shape(shape, axes))
    numbers = Settings(**{name: getattr(spec, name) for name in settings.NAMES})
    mode = table.named(spec.mode, Over.WINDOWS)
    plan = Plan(mode, tuple(axes), spec.divisor, numbers, spec.dtype, spec.implementation)
    if spec.footprint is not None:
        in_order = np.transpose(np.asarray(spec.footprint), np.argsort(positions))
        plan = dataclasses.replace(plan, footprint=tuple(np.flatnonzero(in_order).tolist()))
    if rank == 1:
        plan = dataclasses.replace(plan, sliding=_sliding(spec, 0), boundary=_boundary(spec, 0))
    return plan
