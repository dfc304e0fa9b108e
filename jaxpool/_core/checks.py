"""Argument checks. Each returns the argument in its one normal form, or says how to fix it."""

import math
import numbers
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

Ints = int | Sequence[int] | np.ndarray
IntArray = ArrayLike | Sequence[Any]
Implementation = Literal["native", "xla", "reference"] | None

MAX_EXTENT = 2**20  # of a window, stride, dilation, padding or requested output size
MAX_WINDOW = 2**28  # elements in one window
MAX_INDEX = 2**31 - 1

MEAN_ALIASES = {"avg": "mean", "average": "mean"}


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def concrete(value: Any) -> np.ndarray | None:
    """The value on the host, or None if it is traced or lives partly in another process."""
    leaves = jax.tree.leaves(value)
    if any(is_traced(leaf) or not getattr(leaf, "is_fully_addressable", True) for leaf in leaves):
        return None
    return np.asarray(value)


def require_static(name: str, value: Any) -> None:
    if is_traced(value):
        raise TypeError(
            f"`{name}` must be known while tracing, got a traced value. "
            "Pass a Python value, and list it in `static_argnames` under `jax.jit`."
        )


def integer(name: str, value: Any, low: int = 1, high: int = MAX_EXTENT) -> int:
    if type(value) is not int:
        require_static(name, value)
        try:
            value = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(f"`{name}` takes integers, got {value!r}. Pass an int.") from None
    if not low <= value <= high:
        raise ValueError(f"`{name}` must be from {low} to {high}, got {value}.")
    return value


def one_per_axis(name: str, value: Any, rank: int) -> Sequence[Any]:
    require_static(name, value)
    if not is_sequence(value):
        return (value,) * rank
    if len(value) != rank:
        raise ValueError(
            f"`{name}` has {len(value)} entries ({value!r}) for {rank} pooled axes. "
            "Give one value, or one per pooled axis."
        )
    return value


def integers(name: str, value: Any, rank: int) -> tuple[int, ...]:
    return tuple(integer(name, entry) for entry in one_per_axis(name, value, rank))


def flag(name: str, value: Any) -> bool:
    require_static(name, value)
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"`{name}` must be True or False, got {value!r}.")
    return bool(value)


def number(name: str, value: Any) -> float:
    """A static real number; ints stay ints, so that none loses digits."""
    require_static(name, value)
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a real number, got {value!r}.")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def positive(name: str, value: Any, *, infinite: bool = False) -> float:
    value = number(name, value)
    if not value > 0 or (math.isinf(value) and not infinite):
        raise ValueError(
            f"`{name}` must be positive{'' if infinite else ' and finite'}, got {value}."
        )
    return value


def choice(
    name: str, value: Any, known: Collection[str], aliases: Mapping[str, str] = MEAN_ALIASES
) -> str:
    """One of `known`, given in any letter case."""
    normal = aliases.get(value.lower(), value.lower()) if isinstance(value, str) else None
    if normal is None or normal not in known:
        raise ValueError(f"Unknown `{name}` {value!r}. Use one of: {', '.join(known)}.")
    return normal


def implementation(value: Any) -> Any:
    if value is None:
        return None
    return choice("implementation", value, ("native", "xla", "reference"))


def array(name: str, value: Any) -> jax.Array:
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "unpad"):
        raise TypeError(
            f"`{name}` is a PaddedArray. Use `sharded_pool` and its kin, or `.unpad()`."
        )
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"`{name}` must be an array of numbers, got {type(value).__name__}: {error}"
        ) from None


def integer_array(name: str, value: Any) -> jax.Array:
    """An int32 array. Values beyond int32 saturate, and so stay out of range."""
    host = concrete(value) if isinstance(value, (np.ndarray, list, tuple)) else None
    if host is not None and (host.size == 0 or host.dtype.kind in "iu"):
        return jnp.asarray(host.astype(np.float64).clip(-MAX_INDEX, MAX_INDEX).astype(np.int32))
    result = array(name, value)
    if not jnp.issubdtype(result.dtype, jnp.integer):
        raise TypeError(f"`{name}` must hold integers, got {result.dtype}. Cast it to int32.")
    if (limits := jnp.iinfo(result.dtype)).max > MAX_INDEX:
        result = result.clip(max(limits.min, -MAX_INDEX), MAX_INDEX)
    return result if result.dtype == jnp.int32 else result.astype(jnp.int32)


def shape(name: str, value: Any) -> tuple[int, ...]:
    if not is_sequence(value):
        raise TypeError(f"`{name}` must be a tuple of sizes, such as `x.shape`, got {value!r}.")
    return tuple(integer(name, size, 0, 2**63) for size in value)


def same_shape(name: str, found: Sequence[int], other: str, wanted: Sequence[int]) -> None:
    if tuple(found) != tuple(wanted):
        raise ValueError(
            f"`{name}` has shape {tuple(found)}. Give it the shape of {other}, {tuple(wanted)}."
        )


def broadcastable(name: str, value: Any, shape: Sequence[int]) -> jax.Array:
    """`value` with the rank of `shape`; its axes of size 1 stay unexpanded."""
    result = array(name, value)
    pairs = zip(result.shape[::-1], shape[::-1], strict=False)
    if result.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ValueError(
            f"`{name}` of shape {result.shape} does not broadcast to {tuple(shape)}. "
            f"Add axes of size 1 where it is shared, as `{name}[..., None]` does for channels."
        )
    return jnp.expand_dims(result, range(len(shape) - result.ndim))


def mask(value: Any, shape: Sequence[int]) -> jax.Array | None:
    return None if value is None else broadcastable("mask", value, shape).astype(bool)


def axes(value: Any) -> tuple[int, ...] | None:
    if value is None:
        return None
    require_static("axes", value)
    entries = value if is_sequence(value) else (value,)
    if len(entries) == 0:
        raise ValueError("`axes` is empty. Name at least one axis to pool.")
    return tuple(integer("axes", entry, -64, 63) for entry in entries)


def sizes_per_axis(name: str, value: Any, pooled: tuple[int, ...] | None) -> Sequence[Any]:
    """The entries of the argument whose length is the number of pooled axes."""
    require_static(name, value)
    if pooled is not None:
        return one_per_axis(name, value, len(pooled))
    if not is_sequence(value):
        raise TypeError(
            f"`{name}`={value!r} does not say how many axes to pool. "
            f"Write one size per axis, such as ({value!r}, {value!r}), or pass `axes`."
        )
    if len(value) == 0:
        raise ValueError(f"`{name}` is empty. Write one size per pooled axis, such as (2, 2).")
    return value


def positions(
    pooled: Sequence[int] | None, rank: int | None, shape: Sequence[int]
) -> tuple[int, ...]:
    """The pooled axes counted from the end, so that added batch axes do not move them.

    Without `pooled`: the `rank` axes before the last, or all but the first and last.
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


def indexable(what: str, count: int) -> None:
    if count > MAX_INDEX:
        raise ValueError(
            f"{what} has {count} positions, and int32 indices hold at most {MAX_INDEX}. "
            "Pool it in smaller pieces."
        )


def growth(name: str, before: Sequence[int], after: Sequence[int]) -> None:
    """Refuses arguments that blow a small input up beyond what memory is likely to hold."""
    # Symbolic batch sizes, which `jax.export` may bring, count as 1.
    old, new = (math.prod(n for n in shape if isinstance(n, int)) for shape in (before, after))
    if new > max(MAX_INDEX, 64 * old):
        raise ValueError(
            f"`{name}` turns shape {tuple(before)} into {tuple(after)}. An array may grow to "
            f"{MAX_INDEX} elements, or to 64 times its input. Use a smaller `{name}`."
        )
