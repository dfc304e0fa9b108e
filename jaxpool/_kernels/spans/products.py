"""Sums over a few spans as a product with a matrix of zeros and ones, which suits a TPU.

Plain JAX does the same, but there one NaN reaches every span, since 0 times NaN is NaN. So where
the product is not finite, the sums are taken again with the rows masked.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise
from jaxpool._kernels.common.problem import Kernel, Step
from jaxpool._kernels.spans.problem import Spans


def _inside(problem: Spans, starts: Array, ends: Array) -> Array:
    """Whether each row lies in each span, as `[..., spans, rows]`."""
    rows = axiswise.positions(problem.rows, -1, starts.ndim + 1)
    return (starts[..., None] <= rows) & (rows < ends[..., None])


def _row_by_row(problem: Spans, inside: Array, x: Array, like: Array) -> Array:
    """Takes the same sums with a mask in place of the product, so that a NaN stays in its own
    spans.

    It loops over the rows, since for one reduction XLA would store a transposed copy of `x`.
    """

    def add(row: Array, total: Array) -> Array:
        chosen = axiswise.with_trailing_axes(inside[..., row], x.ndim)
        values = axiswise.stretch(x, problem.position, row, 1).astype(total.dtype)
        return total + jnp.where(chosen, values, 0)

    return lax.fori_loop(0, problem.rows, add, jnp.zeros_like(like), unroll=8)


@dataclasses.dataclass(frozen=True)
class SpansByProducts:
    # On a CPU the operands are widened first, since XLA lacks some products of 16-bit floats there.
    on_cpu: bool

    description = "a matrix product, or masked sums if that meets NaN or an infinity"

    def kernel(self, step: Step) -> Kernel:
        return getattr(self, step)

    def _product(self, problem: Spans, chosen: Array, x: Array) -> Array:
        x = x.astype(problem.result_dtype) if self.on_cpu else x
        batch = tuple(range(chosen.ndim - 2))
        axes = ((chosen.ndim - 1,), (len(batch),)), (batch, batch)
        # A TPU and a GPU would otherwise round float32 to fewer bits.
        precision = lax.Precision.HIGHEST if x.dtype.itemsize >= 4 else None
        return lax.dot_general(chosen.astype(x.dtype), x, axes, precision, problem.result_dtype)

    def total(self, problem: Spans, x: Array, starts: Array, ends: Array) -> Array:
        sums = self._product(problem, _inside(problem, starts, ends), x)
        # A NaN or an infinity in any row shows in the sums, which are quicker to search than the
        # rows.
        return lax.cond(
            jnp.isfinite(sums).all(),
            lambda: sums,
            lambda: _row_by_row(problem, _inside(problem, starts, ends), x, sums),
        )

    def spread(self, problem: Spans, cotangent: Array, starts: Array, ends: Array) -> Array:
        shares, inside = cotangent.astype(problem.dtype), _inside(problem, starts, ends)

        def masked_sums() -> Array:
            at = starts.ndim - 1
            chosen = axiswise.with_trailing_axes(inside, shares.ndim + 1)
            terms = jnp.where(chosen, jnp.expand_dims(shares, at + 1), 0)
            return terms.sum(at, problem.result_dtype).astype(problem.dtype)

        return lax.cond(
            jnp.isfinite(shares).all(),
            lambda: self._product(problem, inside.mT, shares).astype(problem.dtype),
            masked_sums,
        )
