"""The layers that pool padded, packed and segmented rows."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, Generic, Literal, TypedDict, Unpack, overload

from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import checks
from jaxpool._core.types import Implementation, IntArray, Values
from jaxpool._layers.base import AnyModeLayer, WithIndices
from jaxpool._rows import arguments
from jaxpool._rows.functions import ragged_pool, segment_pool, sequence_pool
from jaxpool._statistics.mode import Over
from jaxpool._statistics.options import Modes


class _PerElement(TypedDict, total=False):
    rows: IntArray | None
    mask: Values | None
    weights: Values | None
    scores: Values | None


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _RowLayer(AnyModeLayer, Generic[WithIndices]):
    """The base of the layers for rows. A tuple of modes gives a tuple of results, although the
    overloads do not tell a type checker so.
    """

    empty: float | None = None
    return_indices: WithIndices = False  # type: ignore[assignment]
    dtype: DTypeLike | None = None
    implementation: Implementation = None

    def _check(self) -> None:
        self._options(Over.ROWS)


@dataclasses.dataclass(eq=False, repr=False)
class SequencePool(_RowLayer[WithIndices]):
    """The arguments of `jaxpool.sequence_pool`."""

    mode: str | Modes = "mean"
    _: KW_ONLY
    axis: int | None = None

    _function = staticmethod(sequence_pool)

    @overload
    def __call__(
        self: SequencePool[Literal[False]],
        inputs: Values,
        *,
        lengths: IntArray | None = None,
        **arrays: Unpack[_PerElement],
    ) -> Array: ...
    @overload
    def __call__(
        self: SequencePool[Literal[True]],
        inputs: Values,
        *,
        lengths: IntArray | None = None,
        **arrays: Unpack[_PerElement],
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        inputs: Values,
        *,
        lengths: IntArray | None = None,
        **arrays: Unpack[_PerElement],
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self,
        inputs: Values,
        *,
        lengths: IntArray | None = None,
        rows: IntArray | None = None,
        mask: Values | None = None,
        weights: Values | None = None,
        scores: Values | None = None,
    ) -> Any:
        return self._run(
            inputs, lengths=lengths, rows=rows, mask=mask, weights=weights, scores=scores
        )


@dataclasses.dataclass(eq=False, repr=False)
class RaggedPool(_RowLayer[WithIndices]):
    """The arguments of `jaxpool.ragged_pool`."""

    mode: str | Modes = "mean"
    _: KW_ONLY
    axis: int | None = None

    _function = staticmethod(ragged_pool)

    @overload
    def __call__(
        self: RaggedPool[Literal[False]],
        values: Values,
        offsets: IntArray,
        **arrays: Unpack[_PerElement],
    ) -> Array: ...
    @overload
    def __call__(
        self: RaggedPool[Literal[True]],
        values: Values,
        offsets: IntArray,
        **arrays: Unpack[_PerElement],
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        values: Values,
        offsets: IntArray,
        **arrays: Unpack[_PerElement],
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self,
        values: Values,
        offsets: IntArray,
        *,
        rows: IntArray | None = None,
        mask: Values | None = None,
        weights: Values | None = None,
        scores: Values | None = None,
    ) -> Any:
        return self._run(values, offsets, rows=rows, mask=mask, weights=weights, scores=scores)


@dataclasses.dataclass(eq=False, repr=False)
class SegmentPool(_RowLayer[WithIndices]):
    """The arguments of `jaxpool.segment_pool`."""

    num_segments: int | None = None
    mode: str | Modes = "mean"
    _: KW_ONLY
    indices_are_sorted: bool = False
    axis: int | None = None

    _function = staticmethod(segment_pool)

    def _check(self) -> None:
        if isinstance(self.num_segments, str):
            raise TypeError(f"`num_segments` comes first. Pass `mode={self.num_segments!r}`.")
        if self.num_segments is not None:
            arguments.count("num_segments", self.num_segments)
        checks.flag("indices_are_sorted", self.indices_are_sorted)
        super()._check()

    @overload
    def __call__(
        self: SegmentPool[Literal[False]],
        values: Values,
        segment_ids: IntArray,
        num_segments: int | None = None,
        **arrays: Unpack[_PerElement],
    ) -> Array: ...
    @overload
    def __call__(
        self: SegmentPool[Literal[True]],
        values: Values,
        segment_ids: IntArray,
        num_segments: int | None = None,
        **arrays: Unpack[_PerElement],
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        values: Values,
        segment_ids: IntArray,
        num_segments: int | None = None,
        **arrays: Unpack[_PerElement],
    ) -> Array | tuple[Array, Array]: ...
    def __call__(
        self,
        values: Values,
        segment_ids: IntArray,
        num_segments: int | None = None,
        *,
        rows: IntArray | None = None,
        mask: Values | None = None,
        weights: Values | None = None,
        scores: Values | None = None,
    ) -> Any:
        if (count := self.num_segments if num_segments is None else num_segments) is None:
            raise ValueError("`num_segments` is missing. Pass it to SegmentPool, or to its call.")
        return self._run(
            values,
            segment_ids,
            num_segments=count,
            rows=rows,
            mask=mask,
            weights=weights,
            scores=scores,
        )
