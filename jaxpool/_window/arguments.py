"""The arguments of a window pooling, each checked and brought to its one normal form."""

from typing import TypeAlias, TypeVar, cast, get_args

import numpy as np
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.types import Boundary, CeilMode, Shape

Flags = TypeVar("Flags")
NestedFlags: TypeAlias = tuple["bool | NestedFlags", ...]

MAX_FOOTPRINT = 2**16
IMPLIED_BOUNDARIES: dict[object, Boundary] = {"CIRCULAR": "wrap", "REFLECT": "reflect"}
_BOUNDARY_ALIASES = {"circular": "wrap", "periodic": "wrap", "replicate": "edge", "nearest": "edge"}


def padding(value: object, rank: int) -> str | tuple[tuple[int, int], ...]:
    if isinstance(value, str):
        known = ("valid", "same", "same_upper", "same_lower", "circular", "reflect", "causal")
        name = checks.choice("padding", value, known).upper().removesuffix("_UPPER")
        if name == "CAUSAL" and rank != 1:
            raise ValueError(
                f'`padding` "CAUSAL" needs one pooled axis, and there are {rank}. '
                "Give the causal axis the pair (window - 1, 0)."
            )
        return name
    if (
        checks.is_sequence(value)
        and rank == 1
        and len(value) == 2
        and not checks.is_sequence(value[0])
    ):
        raise ValueError(
            f"`padding` {checks.shown(value)} has 2 entries for 1 pooled axis. "
            f"For a pair, write [{tuple(value)}]."
        )
    pairs = []
    for entry in checks.one_per_axis("padding", value, rank):
        if checks.is_sequence(entry) and len(entry) != 2:
            raise ValueError(
                f"`padding` takes an int or a (low, high) pair per axis, got {checks.shown(entry)}."
            )
        sides = entry if checks.is_sequence(entry) else (entry, entry)
        low, high = (checks.integer("padding", side, -checks.MAX_EXTENT) for side in sides)
        pairs.append((low, high))
    return tuple(pairs) if any(map(any, pairs)) else "VALID"


def ceil_mode(value: object) -> CeilMode:
    if isinstance(value, str) and value.lower() == "keep":
        return "keep"
    try:
        return checks.flag("ceil_mode", value)
    except TypeError:
        raise ValueError(
            f'`ceil_mode` must be False, True or "keep", got {checks.shown(value)}.'
        ) from None


def dtype(value: DTypeLike | None) -> str | None:
    if value is None or (isinstance(value, str) and value == "same"):
        return value
    return dtypes.named(value).name


def include_pad(value: object, rank: int) -> bool | tuple[bool, ...] | None:
    if value is None:
        return None
    entries = checks.one_per_axis("count_include_pad", value, rank)
    flags = tuple(checks.flag("count_include_pad", entry) for entry in entries)
    return flags[0] if len(set(flags)) == 1 else flags


def counts_padding(asked: Flags | None, has_mask: bool) -> Flags | bool:
    """Whether a mean counts the padding. By default it does, as in Flax, unless there is a mask,
    which says that only real elements count.
    """
    return not has_mask if asked is None else asked


def boundary(
    value: object, rank: int, named_padding: object
) -> Boundary | tuple[Boundary | None, ...] | None:
    known = get_args(Boundary)
    names = tuple(
        None
        if entry is None
        else cast(Boundary, checks.choice("boundary", entry, known, _BOUNDARY_ALIASES))
        for entry in checks.one_per_axis("boundary", value, rank)
    )
    implied = IMPLIED_BOUNDARIES.get(named_padding)
    if implied and set(names) - {None, implied}:
        raise ValueError(
            f"`padding` {named_padding!r} has the `boundary` {implied!r}, not {value!r}. "
            'Leave that out, or pad with "SAME" or with numbers.'
        )
    return None if implied else names[0] if len(set(names)) == 1 else names


def _nested(flags: object) -> NestedFlags:
    return tuple(map(_nested, flags)) if isinstance(flags, list) else cast(NestedFlags, flags)


def footprint(value: object, window_shape: Shape | None) -> NestedFlags | None:
    if value is None:
        return None
    checks.require_static("footprint", value)
    flags = checks.concrete(value)
    if flags is None or flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
        raise ValueError(
            f"`footprint` must hold True and False, or 0 and 1, got {checks.shown(value)}. "
            "For a weighted filter, use a convolution."
        )
    if flags.shape != window_shape:
        raise ValueError(
            f"`footprint` has shape {flags.shape}, and `window_shape` is {window_shape}. "
            "Pass `footprint.shape` as the `window_shape`."
        )
    if not flags.any() or flags.size > MAX_FOOTPRINT:
        raise ValueError(
            f"`footprint` has {int(flags.sum())} true entries of {flags.size}. "
            f"It needs at least one, and may have {MAX_FOOTPRINT} entries."
        )
    return None if flags.all() else _nested(flags.astype(bool).tolist())
