"""Global pooling inside `shard_map`: each block pools itself, and one all-reduce merges them.

To gather the array first would send every element. This sends one value for each result. An
all-reduce knows neither the rules on NaN and ties nor the derivative of a max, so this file adds
them.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import axiswise, checks, dtypes, ordering, products
from jaxpool._core.geometry import whole_axis
from jaxpool._core.groups import Reduction
from jaxpool._core.products import Scaled
from jaxpool._core.settings import Settings
from jaxpool._core.sharding import vary_over, vary_together
from jaxpool._core.types import WithIndices
from jaxpool._kernels.windows.groups import Tile, WindowGroups
from jaxpool._kernels.windows.parts import winners
from jaxpool._kernels.windows.plan import Plan
from jaxpool._kernels.windows.problem import Windows
from jaxpool._primitives.steps import Runner
from jaxpool._sharded import place
from jaxpool._sharded.split import Split


def _best_value(values: Array, largest: bool, names: tuple[str, ...]) -> Array:
    """Takes the max or min across devices. `pmax` may drop NaN, so floats are sent as integers that
    sort in the same order.
    """
    if not dtypes.is_inexact(values.dtype):
        wide = values.astype(dtypes.accumulator(values.dtype))
        return (lax.pmax if largest else lax.pmin)(wide, names).astype(values.dtype)
    wide = (values if largest else -values).astype(dtypes.accumulator(values.dtype))
    best = ordering.floats(lax.pmax(ordering.keys(wide), names), wide.dtype).astype(values.dtype)
    return best if largest else -best


def _first_index(values: Array, indices: Array, best: Array, names: tuple[str, ...]) -> Array:
    ties = (indices >= 0) & ((values == best) | (values != values))
    first = lax.pmin(jnp.where(ties, indices, checks.MAX_INDEX), names)
    return jnp.where(first == checks.MAX_INDEX, -1, first)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _best(values: Array, indices: Array, largest: bool, names: tuple[str, ...]) -> Array:
    return _best_value(values, largest, names)


@_best.defjvp
def _best_jvp(
    largest: bool, names: tuple[str, ...], primals: WithIndices, tangents: WithIndices
) -> WithIndices:
    values, indices = primals
    best = _best(values, indices, largest, names)
    wins = (indices >= 0) & (indices == _first_index(values, indices, best, names))
    return best, lax.psum(jnp.where(wins, tangents[0], 0), names)


class SplitAxes(WindowGroups):
    """The groups of a global pooling whose axes are split: each reduction ends in an all-reduce."""

    def __init__(self, plan: Plan, source: Split, block: Array, mask: Array | None) -> None:
        axes = tuple(whole_axis(at, block.shape[at]) for at in plan.positions)
        inside = place.real(source, plan.positions)
        super().__init__(
            Runner(plan.implementation), plan, block.ndim, mask, Tile(axes, [0] * len(axes), inside)
        )
        self.names = tuple(name for at in plan.positions for name in source.names[at])
        self.origins = [jnp.asarray(place.origin(source, at)) for at in plan.positions]

    def pooled(self, problem: Windows, x: Array) -> Array:
        if problem.mode in (Reduction.MAX, Reduction.MIN):
            return self.select(problem.mode, x.astype(problem.dtype))[0]
        if dtypes.is_inexact(problem.dtype):
            problem = dataclasses.replace(problem, dtype=dtypes.accumulator(problem.dtype))
        # `psum` needs an operand whose type is marked as varying across devices. A count that comes
        # from a mask which all devices share lacks that mark, so `vary_over` adds it.
        return lax.psum(vary_over(super().pooled(problem, x), self.names), self.names)

    def shortcuts(
        self,
        names: Sequence[str],
        x: Array,
        weights: Array | None,
        settings: Settings,
        indices: bool,
    ) -> dict[str, Array]:
        """Offers no shortcut, since a statistic's own kernel would see only this device's block."""
        return {}

    def select(self, reduction: Reduction, x: Array) -> WithIndices:
        values, indices = vary_together(*super().select(reduction, x))
        best = _best(values, indices, reduction is Reduction.MAX, self.names)
        return best, _first_index(values, indices, best, self.names)

    def product(self, factors: Scaled) -> Scaled:
        """Multiplies across devices. No all-reduce multiplies, so each device writes its product
        into its own slot of a list, `psum` fills the list, and every device multiplies it out.
        """
        own = Scaled(*(vary_over(array, self.names) for array in super().product(factors)))
        places = axiswise.positions(lax.axis_size(self.names), -1, own.mantissa.ndim + 1)
        is_own = places == lax.axis_index(self.names)
        listed = (lax.psum(jnp.where(is_own, array[..., None], 0), self.names) for array in own)
        return Scaled(*(array[..., 0] for array in products.over_axes(Scaled(*listed), [-1])))

    def indices(self, problem: Windows, winner: Array) -> Array:
        # The block is treated as a window of the full array that starts at the block's first
        # element. That turns a winner within the block into an index into the full array.
        return winners.flat_indices(problem, winner, self.plan.axes, self.origins)
