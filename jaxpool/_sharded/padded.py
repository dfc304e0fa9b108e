"""Arrays of any size, split evenly over a mesh by padding their ends.

JAX splits an axis only if its size divides by the number of devices, and pooling often makes odd
sizes. A `PaddedArray` holds a padded array together with its true shape, and keeps the padding out
of every value and gradient.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike, DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.geometry import resized
from jaxpool._core.types import AnyMesh, Ints
from jaxpool._sharded import mapping, positionwise
from jaxpool._sharded.operators import Operators
from jaxpool._sharded.split import Split

Operand: TypeAlias = "PaddedArray | ArrayLike"


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["data"], meta_fields=["_split", "mesh"]
)
@dataclasses.dataclass(frozen=True, eq=False)
class PaddedArray(Operators):
    """An array that stays split although its sizes do not divide by the mesh. It is a pytree.

    `distribute` makes one, and the sharded functions take and return them. Arithmetic and
    comparisons work on the true elements, and broadcast with numbers, arrays and others of its
    kind. The padding reaches no value and no gradient.

    Attributes:
        data: The evenly split array. Split axes end in padding: zeros, or -1 among indices.
        shape: The true shape.

    Examples:
        >>> x = jaxpool.distribute(jnp.arange(1, 6), jax.make_mesh((2,), ("x",)), jax.P("x"))
        >>> x.shape, x.map(jnp.negative).data.tolist(), x.unpad().tolist()
        ((5,), [-1, -2, -3, -4, -5, 0], [1, 2, 3, 4, 5])
        >>> (2 * x + 1).mean().item()
        7.0
    """

    data: Array
    _split: Split
    mesh: AnyMesh

    @property
    def split(self) -> Split:
        """How the array is split. It is adjusted here to the shape of `data`, because `jax.vmap`
        and `lax.scan` add or remove leading axes of `data` without updating the stored split.
        """
        old, found = self._split, getattr(self.data, "shape", self._split.padded_shape)
        added, removed = max(len(found) - len(old.shape), 0), max(len(old.shape) - len(found), 0)
        new = Split(
            (*found[:added], *old.shape[removed:]),
            (*[()] * added, *old.names[removed:]),
            (*[1] * added, *old.shards[removed:]),
        )
        if new.padded_shape != found or any(old.names[:removed]):
            raise ValueError(
                f"A PaddedArray of shape {old.shape} now holds data of shape {found}. "
                "Map it over leading axes that are not split, and change it with `.map`."
            )
        return new

    @property
    def shape(self) -> tuple[int, ...]:
        return self.split.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def partition(self) -> PartitionSpec:
        return self.split.partition

    def __repr__(self) -> str:
        return f"PaddedArray(shape={self._split.shape}, partition={self._split.partition})"

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        """The true elements, on the host."""
        return np.array(np.asarray(self.data)[tuple(map(slice, self.shape))], dtype, copy=copy)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of a PaddedArray of shape {self.shape} is ambiguous. "
                "Count its true elements with `.sum()`, or use `.unpad().any()` or `.all()`."
            )
        return bool(self.unpad())

    def unpad(self) -> Array:
        """An ordinary array. Axes that do not divide by the mesh are gathered."""
        if self.data.shape == self.shape:
            return self.data
        return mapping.resized(self.data, shape=self.shape)

    def map(self, function: Callable[..., Array], *others: Operand) -> PaddedArray:
        """`function(self, *others)`, as on ordinary arrays. It must keep the split axes.

        A function that treats each position along the split axes by itself, as a dense layer does,
        sends nothing. Any other, such as a normalisation, gets the true elements alone, and may
        gather them. Along the split axes, `others` have this array's sizes or 1.
        """
        lead = _lead([self, *others])
        how, mesh = lead.split, lead.mesh
        padded = [at for at in range(lead.ndim) if how.shape[at] != how.padded_shape[at]]
        arrays = [_aligned(x, lead, safe=False) for x in (self, *others)]
        if not padded:
            return _rewrapped(function(*arrays), lead, how.padded_shape)
        # If `function` treats each position by itself, it runs on the padded data. That is not
        # needed inside `jit` on a mesh of automatic axes, where XLA keeps even the unpadded arrays
        # split.
        if mesh.explicit_axes or not positionwise.is_under_jit():
            data = positionwise.call(function, arrays, padded)
            if data is not None:
                return _rewrapped(data, lead, how.padded_shape)
        whole = (_unpadded(x, lead) for x in (self, *others))
        return _rewrapped(function(*whole), lead, how.shape)

    def astype(self, dtype: DTypeLike) -> PaddedArray:
        return _combine(lambda data: data.astype(dtype), [self])

    def concatenate(self, *others: Operand, axis: int = -1) -> PaddedArray:
        """This array and `others`, joined along an axis that is not split."""
        at = checks.integer("axis", axis, -self.ndim, self.ndim - 1) % self.ndim
        arrays = [self, *(x if isinstance(x, PaddedArray) else jnp.asarray(x) for x in others)]
        if any(isinstance(x, PaddedArray) and x.ndim > at and x.split.names[at] for x in arrays):
            raise ValueError(f"`axis` {axis} is split. Concatenate along one that is not.")
        if len({(x.ndim, *x.shape[:at], *x.shape[at + 1 :]) for x in arrays}) > 1:
            raise ValueError(
                f"The shapes {[x.shape for x in arrays]} differ outside `axis` {axis}. "
                "After pooling an odd size, give `sharded_upsample` the `output_shape`."
            )
        return _combine(lambda *data: jnp.concatenate(data, at), arrays)

    def sum(
        self,
        axis: Ints | None = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Array | PaddedArray:
        """Sums the true elements. The result is an ordinary array unless a split axis is left."""
        return _total(self, axis, dtype, out, keepdims, is_mean=False)

    def mean(
        self,
        axis: Ints | None = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Array | PaddedArray:
        """Averages the true elements. The result is an ordinary array unless a split axis is
        left.
        """
        return _total(self, axis, dtype, out, keepdims, is_mean=True)

    def __matmul__(self, matrix: ArrayLike) -> PaddedArray:
        weights = mapping.on_mesh(checks.array("matrix", matrix), self.mesh)
        if weights.ndim != 2 or self.split.names[-1]:
            raise ValueError(
                f"`@` takes a matrix for a last axis that is not split, got {self} and shape "
                f"{weights.shape}. For anything else, use `.map`."
            )
        return _combine(lambda data: data @ weights, [self])

    def _apply(
        self, function: Callable[..., Array], operands: Sequence[Any], safe: bool
    ) -> PaddedArray:
        return _combine(function, operands, safe)


def padded_data(x: Array | PaddedArray, how: Split) -> Array:
    """Returns the data of `x`, padded so that it can be split as `how` says."""
    if isinstance(x, PaddedArray):
        if x.data.shape == how.padded_shape:
            return x.data
        x = x.unpad()
    return x if x.shape == how.padded_shape else mapping.resized(x, shape=how.padded_shape)


def _lead(operands: Sequence[Operand]) -> PaddedArray:
    """Returns the operand with the most axes, and of those the most split ones. The other operands
    are padded to match it.
    """
    return max(
        (x for x in operands if isinstance(x, PaddedArray)),
        key=lambda x: (x.ndim, sum(map(bool, x.split.names))),
    )


def _combine(
    function: Callable[..., Array], operands: Sequence[Operand], safe: bool = True
) -> PaddedArray:
    """Pads the operands alike, and calls `function` on their data. It must not mix positions along
    a split axis, or it would read the padding.
    """
    lead = _lead(operands)
    data = function(*(_aligned(x, lead, safe) for x in operands))
    return _rewrapped(data, lead, lead.split.padded_shape)


def _rewrapped(data: Array, lead: PaddedArray, given: tuple[int, ...]) -> PaddedArray:
    """Wraps a function's result as a `PaddedArray` that is split as `lead` is. `given` is the shape
    that the function was called with.
    """
    how, mesh = lead.split, lead.mesh
    split_at = [at for at, names in enumerate(how.names) if names]
    if data.ndim != lead.ndim or any(data.shape[at] != given[at] for at in split_at):
        raise ValueError(
            f"`function` turned shape {given} into {data.shape}. "
            f"It must keep the rank, and the sizes of the split axes {split_at}."
        )
    result = how.resized([how.shape[at] if how.names[at] else n for at, n in enumerate(data.shape)])
    return PaddedArray(mapping.cleared(padded_data(data, result), result, mesh), result, mesh)


def _unpadded(operand: Operand, lead: PaddedArray) -> ArrayLike:
    """Returns `operand` without padding, and with leading axes added up to the rank of `lead`."""
    if not isinstance(operand, PaddedArray) and np.ndim(operand) == 0:
        return operand
    x = operand.unpad() if isinstance(operand, PaddedArray) else jnp.asarray(operand)
    return jnp.expand_dims(mapping.on_mesh(x, lead.mesh), range(lead.ndim - x.ndim))


def _aligned(operand: Operand, lead: PaddedArray, safe: bool) -> ArrayLike:
    """Returns the data of `operand` with the rank and the padding of `lead`. Unless `safe`, the
    padding holds copies of true elements in place of zeros.
    """
    if not isinstance(operand, PaddedArray) and np.ndim(operand) == 0:
        return operand
    x = operand if isinstance(operand, PaddedArray) else jnp.asarray(operand)
    x = jax.tree.map(lambda data: mapping.on_mesh(data, lead.mesh), x)
    shape, how = (1,) * (lead.ndim - x.ndim) + x.shape, lead.split
    if x.ndim > lead.ndim or any(
        names and size not in (1, wanted)
        for names, size, wanted in zip(how.names, shape, how.shape, strict=True)
    ):
        raise ValueError(
            f"An array of shape {x.shape} does not broadcast against {lead}. "
            "Give it that array's size, or 1, along each split axis."
        )
    x = jax.tree.map(lambda data: jnp.expand_dims(data, range(lead.ndim - data.ndim)), x)
    own = how.resized(shape).replicated([at for at, n in enumerate(shape) if n != how.shape[at]])
    data = padded_data(x, own)
    return data if safe or data.shape == shape else mapping.filled(data, own, lead.mesh)


def _total(
    x: PaddedArray,
    axis: Ints | None,
    dtype: DTypeLike | None,
    out: None,
    keepdims: bool,
    is_mean: bool,
) -> Array | PaddedArray:
    if out is not None:  # The parameter exists only because `numpy.sum` passes it on.
        raise TypeError("`out` must be None, as JAX writes into no array. Use the result.")
    summed = range(-x.ndim, 0) if axis is None else checks.positions(checks.axes(axis), 0, x.shape)
    keeps, how = checks.flag("keepdims", keepdims), x.split
    default = dtypes.of_mean(x.dtype) if is_mean else dtypes.of_sum(x.dtype)
    result = default if dtype is None else dtypes.canonical(dtypes.named(dtype))
    wide = (dtypes.working if is_mean else dtypes.accumulator)(dtypes.widened(x.dtype, result))
    data = mapping.cleared(x.data, how, x.mesh).sum(tuple(summed), wide, keepdims=keeps)
    if is_mean:
        data /= float(math.prod(x.shape[at] for at in summed))
    data = data.astype(result)
    how = how.resized(resized(x.shape, dict.fromkeys(summed, 1))).replicated(summed)
    how = how if keeps else how.without(summed)
    return PaddedArray(data, how, x.mesh) if any(how.names) else data
