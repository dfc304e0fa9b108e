"""What a statistic may ask of its elements. Every grouping answers it, on one device or many."""

import abc
import enum
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jaxpool._core import dtypes, jax2onnx, merging
from jaxpool._core.merging import Frame, Merge, Partial, Sums, Totals
from jaxpool._core.products import Scaled
from jaxpool._core.settings import Settings


class Reduction(enum.StrEnum):
    """What a kernel can compute over a group."""

    MAX = "max"
    MIN = "min"
    SUM = "sum"
    MEAN = "mean"
    SQRT = "sqrt"  # the sum, divided by the square root of the count
    FIRST = "first"
    LAST = "last"
    DRAWN = "drawn"  # one element, which the caller chose, as in stochastic pooling


@functools.partial(jax.checkpoint, prevent_cse=False)
def only_where(present: Array, x: Array, fill: ArrayLike) -> Array:
    """Does what `jnp.where` does, but the backward pass saves the small `present`, and not a copy
    that is broadcast to the shape of `x`.
    """
    return jnp.where(present, x, fill)


@jax2onnx.exported_as(lambda x, _: x)  # jax2onnx exports no derivatives
def with_derivative_where(x: Array, is_read: Array) -> Array:
    """Gives `x` as it is, but with a derivative of 0 where it is not read.

    `jnp.where` would do that too, but a kernel that skips those elements itself then gets a copy.
    """
    # This `where` changes no value, and XLA removes it. It is there so that under `vmap` the result
    # gets the batch axis of `is_read`, as its tangent does.
    same = jax.custom_jvp(lambda x, is_read: jnp.where(is_read, x, x))
    same.defjvps(lambda change, _, x, is_read: only_where(is_read, change, 0), None)
    return same(x, is_read)


def is_kept(x: Array, weights: Array) -> Array:
    """Whether each element may be multiplied by its weight, which is so unless the weight is 0 and
    the element is NaN or huge.

    A moderate value of weight 0 is kept, since the derivative by that weight needs it. A value is
    moderate if its square is finite.
    """
    limits = jnp.finfo(dtypes.working(x.dtype))
    # Halving the largest exponent gives the square root of the largest float, and the `- 1` leaves
    # a margin of a factor of 2.
    is_moderate = jnp.abs(x) < 2.0 ** (limits.maxexp // 2 - 1)
    # The plainer `is_moderate | (weights != 0)` would make XLA store the second comparison as an
    # array, and read that as well as the weights.
    return jnp.where(is_moderate, 1, weights) != 0


@jax.custom_jvp
def _passes_changes(x: Array, weights: Array) -> Array:
    """Whether each weight lets the changes of its elements through.

    The answer has the weights' shape, so a backward pass keeps nothing of the size of `x`.
    """
    return weights != 0


@_passes_changes.defjvp
def _passes_changes_jvp(primals: Sequence[Array], _: Sequence[Array]) -> tuple[Array, Any]:
    # `_passes_changes` is called only inside the tangent rule of `times_weights`, with `x` held
    # constant. So this rule runs only when that first derivative is differentiated again, by the
    # weights, as in learning to reweight examples. The tangents of `x` must then pass even where a
    # weight is 0, since the derivative of `tangent * weight` by the weight is the tangent. A weight
    # of 0 still blocks them if every element that it multiplies is NaN or huge, as the filler in a
    # padded batch may be.
    x, weights = primals
    kept = is_kept(x, weights)
    added = kept.ndim - weights.ndim
    shared = [axis for axis in range(kept.ndim) if axis < added or weights.shape[axis - added] == 1]
    passes = kept.any(shared).reshape(weights.shape)
    return passes, np.zeros(weights.shape, jax.dtypes.float0)


@functools.partial(jax.checkpoint, prevent_cse=False)
def _where_passed(passes: Array, changes: Array) -> Array:
    # With the checkpoint, the backward pass saves `passes` in its own shape, and not a copy that is
    # broadcast to the shape of `changes`.
    return jnp.where(passes, changes, 0)


@jax2onnx.exported_as(lambda x, weights: jnp.where(weights == 0, 0, x) * weights)
def times_weights(x: Array, weights: Array) -> Array:
    """Returns `guarded(x, weights) * weights`. The value itself needs only a test for weights of 0,
    so the costlier test in `guarded` runs only for derivatives.
    """
    product = jax.custom_jvp(lambda x, weights: jnp.where(weights == 0, 0, x) * weights)

    def tangent(primals: Sequence[Array], changes: Sequence[Array]) -> tuple[Array, Array]:
        (x, weights), (of_x, of_weights) = primals, changes
        terms = []
        weights_vary = not isinstance(of_weights, SymbolicZero)
        if not isinstance(of_x, SymbolicZero):
            test = is_kept if weights_vary else _passes_changes
            terms.append(_where_passed(test(lax.stop_gradient(x), weights), of_x) * weights)
        if weights_vary:
            terms.append(guarded(x, weights) * of_weights)
        return product(x, weights), functools.reduce(jnp.add, terms)

    product.defjvp(tangent, symbolic_zeros=True)
    return product(x, weights)


def guarded(x: Array, weights: Array) -> Array:
    """`x` with 0 for what `is_kept` rejects, since 0 times NaN or an infinity would be NaN."""
    return jnp.where(is_kept(x, weights), x, 0)


class Groups(abc.ABC):
    """Elements in groups. Absent elements belong to none, and every reduction skips them."""

    @abc.abstractmethod
    def reduce(self, reduction: Reduction, x: Array) -> Array:
        """Reduces the elements of `x` to one value for each group."""

    @abc.abstractmethod
    def count(self) -> Array:
        """The size of each group. It broadcasts against the pooled values."""

    def divisors(self) -> Array:
        """What a mean without weights divides by."""
        return jnp.maximum(self.count(), 1)

    @abc.abstractmethod
    def zeroed(self, x: Array) -> Array:
        """Returns `x` with 0 for absent elements, whose NaN would otherwise reach a gradient."""

    def select(self, reduction: Reduction, x: Array) -> tuple[Array, Array]:
        """Each group's chosen element, and its index."""
        raise NotImplementedError(f"{type(self).__name__} gives no indices")

    def product(self, factors: Scaled) -> Scaled:
        """Each group's product, which is 1 for an empty one. It has no derivative."""
        raise NotImplementedError(f"{type(self).__name__} has no products")

    @property
    def overlap(self) -> bool:
        """Whether an element may lie in several groups.

        Such groups offer `in_stages`, and all others offer `expand`.
        """
        return False

    def expand(self, pooled: Array) -> Array:
        """Gives each element the value that `pooled` has for its group."""
        raise NotImplementedError(
            "Windows and spans may overlap, so an element has no one group to read from. "
            "Write the statistic with `merged`."
        )

    def read_by(self, chosen: Array, x: Array) -> Array:
        """Whether any of the groups that `chosen` marks reads each element of `x`.

        `chosen` has the shape of a count, and the answer broadcasts against `x`.
        """
        return self.expand(chosen)

    def in_stages(self, merge: Merge, elements: Partial) -> Partial:
        """Computes the sums of `merge` for groups that overlap. It joins elements into parts that
        several groups share, and then those parts into the groups.
        """
        raise NotImplementedError(f"{type(self).__name__} needs no stages")

    def may_be_empty(self) -> bool:
        return True

    def elements(self) -> "Groups":
        """Returns these groups for an array that has one value for each element.

        The two differ only if the elements are rows looked up in a table: the result does no
        look-up.
        """
        return self

    def values(self, x: Array) -> Array:
        """Each element's value, looked up in the table `x` if there is one."""
        return x

    def shortcuts(
        self,
        names: Sequence[str],
        x: Array,
        weights: Array | None,
        settings: Settings,
        indices: bool,
    ) -> dict[str, Array]:
        """Computes those of the statistics `names` that these groups have a kernel for, by name.

        With `indices`, the winners of "max" and "min" come as "argmax" and "argmin".
        """
        return {}

    def own_softmax(self, logits: Array) -> Sequence[Array] | None:
        """Returns the softmax of `logits` in each group and its sum there, or None if these groups
        have no kernel for it.
        """
        return None

    def weighted_sum(self, x: Array, weights: Array) -> Array:
        """Each group's sum of `x * weights`, in at least float32. Absent elements must weigh 0."""
        x = x.astype(dtypes.working(x.dtype))
        return self.sum(times_weights(x, weights.astype(x.dtype)))

    def sum(self, x: Array) -> Array:
        return self.reduce(Reduction.SUM, x)

    def mean(self, x: Array) -> Array:
        return self.reduce(Reduction.MEAN, x)

    def max(self, x: Array) -> Array:
        """Returns each group's max. An empty group gives the least value of the dtype."""
        return self.reduce(Reduction.MAX, x)

    def min(self, x: Array) -> Array:
        return self.reduce(Reduction.MIN, x)

    def merged(self, merge: Merge, x: Array) -> Totals:
        """The sums of `merge` over each group."""
        if self.overlap:
            return merging.totals(self.in_stages(merge, merging.elements(merge, x)))
        frame, terms = self.framed(merge, x)
        return Totals(frame, tuple(map(self.sum, terms)), self.count().astype(x.dtype))

    def framed(self, merge: Merge, x: Array) -> tuple[Frame, Sums]:
        """Finds each group's frame, and each element's terms relative to it. The groups must not
        overlap.
        """
        fixed, fields = lax.stop_gradient(x), {}
        high = functools.cache(lambda: self.max(fixed))
        low = functools.cache(lambda: self.min(fixed))
        if "peak" in merge.needs:
            fields["peak"] = high()
        if "size" in merge.needs:
            fields["size"] = jnp.maximum(jnp.maximum(high(), -low()), 0)
        if "centre" in merge.needs:
            mean = lax.stop_gradient(self.mean(fixed))
            fields["centre"] = merging.centre_between(mean, low(), high())
        frame = Frame(**fields)
        reference = jax.tree.map(self.expand, merge.reference(frame))
        return frame, self.terms(merge, x, reference)

    def terms(self, merge: Merge, x: Array, reference: object) -> Sums:
        """Returns what each element adds to the sums of `merge`. An absent element's terms may be
        anything, since the sums skip it and `zeroed` cuts its gradient off.
        """
        return merge.terms(x, reference)
