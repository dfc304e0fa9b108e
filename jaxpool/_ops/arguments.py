"""Arguments that several members of the family share."""

from typing import Any

from jaxpool._core import checks


def output_sizes(
    name: str, sizes: Any, axes: Any, shape: tuple[int, ...], most: int = checks.MAX_EXTENT
) -> dict[int, int]:
    """Each pooled axis's position and new size, in the array's order. None keeps a size."""
    pooled = checks.axes(axes)
    entries = checks.sizes_per_axis(name, sizes, pooled)
    positions = checks.positions(pooled, len(entries), shape)
    return {
        at: shape[at] if size is None else checks.integer(name, size, 1, most)
        for at, size in sorted(zip(positions, entries, strict=True), key=lambda pair: pair[0])
    }


def whole_axes(axes: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The positions of `axes`, by default all but the first and last, in the array's order."""
    return tuple(sorted(checks.positions(checks.axes(axes), None, shape)))


def require_positive(name: str, value: Any) -> None:
    """Checks an array that may be traced, if it is not."""
    host = checks.concrete(value)
    if host is not None and not ((host > 0) & (host < float("inf"))).all():
        raise ValueError(f"`{name}` must be positive and finite, got {host.tolist()}.")
