"""Argument checks. Each returns the argument in its one normal form, or says how to fix it."""

import math
import numbers
import operator
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import SupportsIndex, TypeGuard, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._core.compiling import Constant, Scalar
from jaxpool._core.sizes import is_symbolic, surely_less
from jaxpool._core.types import Implementation, ImplementationName, Shape

MAX_EXTENT = 2**20  # the largest window side, stride, dilation, padding or requested output size
MAX_WINDOW = 2**28  # the most elements in one window
MAX_INDEX = 2**31 - 1

MEAN_ALIASES = {"avg": "mean", "average": "mean"}
# The arguments in which a negative entry marks padding.
_NEGATIVE_IS_PADDING = ("segment_ids", "rows", "indices", "batch_indices")
_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxother = 3, 80, 80


def is_sequence(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0


def shown(value: object) -> str:
    """Formats a bad argument for an error message. A large array is shown by its shape alone."""
    if isinstance(value, (jax.Array, np.ndarray)) and surely_less(8, value.size):
        return f"an array of shape {value.shape}"
    return _SHORT.repr(value)


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def concrete(value: object) -> np.ndarray | None:
    """The value on the host, or None if it is traced or lives partly in another process."""
    if isinstance(value, np.ndarray):
        return value
    leaves = jax.tree.leaves(value)
    if any(is_traced(leaf) or not getattr(leaf, "is_fully_addressable", True) for leaf in leaves):
        return None
    if is_symbolic(*leaves):
        return None
    return np.asarray(jax.device_get(value))


def require_static(name: str, value: object) -> None:
    if is_symbolic(value):
        raise TypeError(f"`{name}` must be static, got the symbolic size {value}. Pass an int.")
    if is_traced(value):
        raise TypeError(
            f"`{name}` must be known while tracing, got a traced value. "
            "Pass a Python value, and list it in `static_argnames` under `jax.jit`."
        )


def integer(name: str, value: object, low: int = 1, high: int = MAX_EXTENT) -> int:
    if type(value) is not int:
        require_static(name, value)
        try:
            value = operator.index(cast(SupportsIndex, None if isinstance(value, bool) else value))
        except TypeError:
            raise TypeError(f"`{name}` takes integers, got {shown(value)}. Pass an int.") from None
    if not low <= value <= high:
        raise ValueError(f"`{name}` must be from {low} to {high}, got {value}.")
    return value


def size(name: str, value: object, low: int = 0, high: int = MAX_INDEX) -> int:
    """Checks a size, which is an integer or a symbolic dimension of `jax.export`."""
    return cast(int, value) if is_symbolic(value) else integer(name, value, low, high)


def one_per_axis(name: str, value: object, rank: int) -> Sequence[object]:
    if is_traced(value):
        require_static(name, value)
    if not is_sequence(value):
        return (value,) * rank
    if len(value) != rank:
        raise ValueError(
            f"`{name}` has {len(value)} entries ({shown(value)}) for {rank} pooled axes. "
            "Give one value, or one per pooled axis."
        )
    return value


def integers(name: str, value: object, rank: int) -> Shape:
    return tuple(integer(name, entry) for entry in one_per_axis(name, value, rank))


def flag(name: str, value: object) -> bool:
    require_static(name, value)
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"`{name}` must be True or False, got {shown(value)}.")
    return bool(value)


def number(name: str, value: object) -> float:
    """Checks a static real number. An int stays an int, so that a large one loses no digits."""
    require_static(name, value)
    if getattr(value, "ndim", None) == 0:
        value = np.asarray(jax.device_get(value)).item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a real number, got {shown(value)}.")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def scalar(name: str, value: object) -> Scalar:
    """Checks a real number that may be traced. One that is not becomes a `Constant`."""
    if isinstance(value, Constant):
        return value
    if np.ndim(cast(float, value)) != 0:
        raise ValueError(f"`{name}` must be a scalar, got shape {np.shape(cast(float, value))}.")
    return cast(jax.Array, value) if is_traced(value) else Constant(number(name, value))


def empty(value: object) -> Scalar | None:
    """Checks the `empty` argument. None stands for the mode's default."""
    return None if value is None else scalar("empty", value)


def all_positive(name: str, value: object) -> None:
    """Checks that every entry is positive and finite. A traced value cannot be read, and passes."""
    host = concrete(value)
    if host is not None and not ((host > 0) & (host < math.inf)).all():
        raise ValueError(f"`{name}` must be positive and finite, got {host.tolist()}.")


def positive(name: str, value: object, *, infinite: bool = False) -> float:
    value = number(name, value)
    if not value > 0 or (math.isinf(value) and not infinite):
        raise ValueError(
            f"`{name}` must be positive{'' if infinite else ' and finite'}, got {value}."
        )
    return value


def not_negative(name: str, value: object) -> float:
    value = number(name, value)
    if not 0 <= value < math.inf:
        raise ValueError(f"`{name}` must be 0 or more, and finite, got {value}.")
    return value


def fraction(name: str, value: object) -> float:
    if is_sequence(value) and not is_traced(value):
        raise TypeError(f"`{name}` must be one number, got {shown(value)}. Make a call for each.")
    value = number(name, value)
    if not 0 <= value <= 1:
        advice = f" For the percentile {value}, pass {value / 100}." if 1 < value <= 100 else ""
        raise ValueError(f"`{name}` must be from 0 to 1, got {value}.{advice}")
    return float(value)


def choice(
    name: str, value: object, known: Collection[str], aliases: Mapping[str, str] = MEAN_ALIASES
) -> str:
    """Checks that `value` is one of `known`, in any letter case, and returns it in lower case."""
    normal = aliases.get(value.lower(), value.lower()) if isinstance(value, str) else None
    if normal is None or normal not in known:
        raise ValueError(f"Unknown `{name}` {shown(value)}. Use one of: {', '.join(known)}.")
    return normal


def implementation(value: object, name: str = "implementation") -> Implementation:
    if value is None:
        return None
    return cast(Implementation, choice(name, value, get_args(ImplementationName)))


def _refuse_masked_array(name: str, value: object, fix: str) -> None:
    """Raises for a NumPy masked array, since converting it would drop the mask and pool the hidden
    values.
    """
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"`{name}` is a NumPy masked array, whose mask JAX cannot hold. {fix}")


def _refuse_wrapping(name: str, value: object) -> None:
    """Raises for 64-bit integers that do not fit in 32 bits. Unless 64-bit types are on, JAX would
    keep their low bits without a warning.
    """
    host = concrete(value)
    if host is None or host.dtype not in (np.int64, np.uint64):
        return
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(host.dtype))
    for extreme in (host.min(initial=0), host.max(initial=0)):
        if not limits.min <= int(extreme) <= limits.max:
            raise ValueError(_too_wide(name, f"{extreme}, which {limits.dtype} cannot hold"))


def _too_wide(name: str, what: str) -> str:
    return (
        f"`{name}` holds {what}. Turn on `jax_enable_x64`, or subtract a base value first, "
        "or cast it to float32 if its last digits do not matter."
    )


def array(name: str, value: object) -> jax.Array:
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "unpad"):
        raise TypeError(
            f"`{name}` is a PaddedArray. Use `sharded_pool` and its kin, or `.unpad()`."
        )
    if isinstance(value, Mapping):
        raise TypeError(
            f"`{name}` must be one array, got a {type(value).__name__}. To pool each array in it, "
            f"use `jax.tree.map(lambda x: ..., {name})`."
        )
    fix = f"Pass `{name}.filled(0)`"
    fix += "." if name == "mask" else f", and `mask=~np.ma.getmaskarray({name})`."
    _refuse_masked_array(name, value, fix)
    if hasattr(value, "__array__"):  # JAX itself raises for a list that holds too large an integer.
        _refuse_wrapping(name, value)
    try:
        # A Python number is sent to the device explicitly, since `jax.transfer_guard` may forbid an
        # implicit transfer.
        return jax.device_put(value) if type(value) in (int, float) else jnp.asarray(value)
    except OverflowError:
        raise ValueError(_too_wide(name, "an integer that is too large for JAX's")) from None
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"`{name}` must be an array of numbers, got {type(value).__name__}: {error}"
        ) from None


def integer_array(name: str, value: object) -> jax.Array:
    """Converts integers to int32. Larger values are clamped, so that an index which was out of
    range stays out of range.
    """
    if name in _NEGATIVE_IS_PADDING:
        fix = f"A negative entry marks padding, so pass `{name}.astype(int).filled(-1)`."
    else:
        fix = f"Say what its masked entries mean, with `{name}.filled(...)`."
    _refuse_masked_array(name, value, fix)
    host = None if isinstance(value, jax.Array) else concrete(value)
    if host is not None and (host.size == 0 or host.dtype.kind in "iu"):
        clipped = np.asarray(host.astype(np.float64).clip(-MAX_INDEX, MAX_INDEX), np.int32)
        return jax.device_put(clipped)
    result = array(name, value)
    if not jnp.issubdtype(result.dtype, jnp.integer):
        raise TypeError(f"`{name}` must hold integers, got {result.dtype}. Cast it to int32.")
    return result if result.dtype == jnp.int32 else _saturated(result)


@jax.jit
def _saturated(values: jax.Array) -> jax.Array:
    if (limits := jnp.iinfo(values.dtype)).max > MAX_INDEX:
        values = values.clip(max(limits.min, -MAX_INDEX), MAX_INDEX)
    return values.astype(jnp.int32)


def lengths_within(host: np.ndarray | None, longest: int) -> None:
    if host is not None and host.size:
        least, most = int(host.min()), int(host.max())
        if least < 0 or surely_less(longest, most):
            raise ValueError(
                f"`lengths` must be from 0 to {longest}, the padded length, got "
                f"{least if least < 0 else most}. Count each sequence's real elements, and check "
                "`axis` or `axes`."
            )


def lengths(value: object, longest: int = MAX_INDEX) -> jax.Array:
    found = integer_array("lengths", value)
    lengths_within(concrete(value), longest)
    return found


def shape(name: str, value: object) -> Shape:
    if not is_sequence(value):
        raise TypeError(
            f"`{name}` must be a tuple of sizes, such as `x.shape`, got {shown(value)}."
        )
    return tuple(size(name, entry, 0, 2**63) for entry in value)


def same_shape(name: str, found: Sequence[int], other: str, wanted: Sequence[int]) -> None:
    if tuple(found) != tuple(wanted):
        raise ValueError(
            f"`{name}` has shape {tuple(found)}. Give it the shape of {other}, {tuple(wanted)}."
        )


def broadcasts(own: Sequence[int], shape: Sequence[int]) -> bool:
    pairs = zip(own[::-1], shape[::-1], strict=False)
    return len(own) <= len(shape) and all(found in (1, wanted) for found, wanted in pairs)


def broadcastable(name: str, value: object, shape: Sequence[int]) -> jax.Array:
    """Checks that `value` broadcasts to `shape`, and gives it that rank without expanding it."""
    result = array(name, value)
    if not broadcasts(result.shape, shape):
        raise ValueError(
            f"`{name}` of shape {result.shape} does not broadcast to {tuple(shape)}. "
            f"Add axes of size 1 where it is shared, as `{name}[..., None]` does for channels."
        )
    return jnp.expand_dims(result, range(len(shape) - result.ndim))


def axes(value: object) -> Shape | None:
    if value is None:
        return None
    require_static("axes", value)
    entries = value if is_sequence(value) else (value,)
    if len(entries) == 0:
        raise ValueError("`axes` is empty. Name at least one axis to pool.")
    return tuple(integer("axes", entry, -64, 63) for entry in entries)


def sizes_per_axis(name: str, value: object, pooled: Shape | None) -> Sequence[object]:
    """Returns one entry of `value` for each pooled axis, for an argument such as `window_shape`.

    If the caller named no axes, `pooled` is None, and the length of `value` says how many there
    are.
    """
    if pooled is not None:
        return one_per_axis(name, value, len(pooled))
    require_static(name, value)
    if not is_sequence(value):
        raise TypeError(
            f"`{name}`={value!r} does not say how many axes to pool. "
            f"Write one size per axis, such as ({value!r}, {value!r}), or pass `axes`."
        )
    if len(value) == 0:
        raise ValueError(f"`{name}` is empty. Write one size per pooled axis, such as (2, 2).")
    return value


def positions(pooled: Sequence[int] | None, rank: int | None, shape: Sequence[int]) -> Shape:
    """Returns the pooled axes counted from the end, so that added batch axes do not move them.

    If `pooled` is None, they are the `rank` axes before the last one. If `rank` is None too, they
    are all but the first and the last.
    """
    ndim = len(shape)
    if pooled is None:
        needed = 3 if rank is None else rank + 1
        if ndim < needed:
            raise ValueError(
                f"`inputs` of shape {tuple(shape)} needs at least {needed} axes, the last for "
                "channels. Add one with `inputs[..., None]`, or name the pooled axes with `axes`."
            )
        return tuple(range(-1 - (ndim - 2 if rank is None else rank), -1))
    if any(not -ndim <= axis < ndim for axis in pooled):
        raise ValueError(
            f"`axes`={tuple(pooled)} is out of range for shape {tuple(shape)}. "
            f"Use axes from {-ndim} to {ndim - 1}."
        )
    found = tuple(axis % ndim - ndim for axis in pooled)
    if len(set(found)) < len(found):
        raise ValueError(f"`axes`={tuple(pooled)} repeats an axis. Name each axis once.")
    return found


def whole_axes(pooled: object, shape: Sequence[int]) -> Shape:
    """The positions of `axes`, by default all but the first and last, in the array's order."""
    return tuple(sorted(positions(axes(pooled), None, shape)))


def output_sizes(
    name: str, sizes: object, pooled: object, shape: Sequence[int], most: int = MAX_EXTENT
) -> dict[int, int]:
    """Each pooled axis's position and new size, in the array's order. None keeps a size."""
    named = axes(pooled)
    entries = sizes_per_axis(name, sizes, named)
    wanted = dict(zip(positions(named, len(entries), shape), entries, strict=True))
    return {
        at: shape[at] if wanted[at] is None else size(name, wanted[at], 1, most)
        for at in sorted(wanted)
    }


def indexable(what: str, count: int) -> None:
    if surely_less(MAX_INDEX, count):
        raise ValueError(
            f"{what} has {count} positions, and int32 indices hold at most {MAX_INDEX}. "
            "Pool it in smaller pieces."
        )


def growth(name: str, before: Sequence[int], after: Sequence[int]) -> None:
    """Refuses arguments that blow a small input up beyond what memory is likely to hold."""
    # Symbolic sizes, which `jax.export` may bring, count as 1.
    old, new = (math.prod(n for n in shape if isinstance(n, int)) for shape in (before, after))
    if new > max(MAX_INDEX, 64 * old):
        raise ValueError(
            f"`{name}` turns shape {tuple(before)} into {tuple(after)}. An array may grow to "
            f"{MAX_INDEX} elements, or to 64 times its input. Use a smaller `{name}`."
        )
