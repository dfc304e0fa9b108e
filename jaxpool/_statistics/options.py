"""The checks of the arguments that all groupings share: the modes, and what applies to which."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.groups import Settings
from jaxpool._core.types import Implementation, Pooled, Results
from jaxpool._statistics import table
from jaxpool._statistics.mode import Mode, Over

Modes: TypeAlias = tuple[str, ...] | list[str]


@dataclasses.dataclass(frozen=True)
class Options:
    modes: tuple[Mode, ...]
    is_tuple: bool
    indices: bool
    dtype: np.dtype | None
    implementation: Implementation
    settings: Settings

    def packed(self, results: Sequence[Pooled]) -> Results:
        return tuple(results) if self.is_tuple else results[0]  # type: ignore[return-value]


def checked(
    over: Over, mode: object, return_indices: object = False, dtype: DTypeLike | None = None,
    implementation: object = None, p: object = 2, ddof: object = 0, eps: object = 0,
    min_count: object = 1,
) -> Options:  # fmt: skip
    names = mode if isinstance(mode, (tuple, list)) else [mode]
    if not names:
        raise ValueError('`mode` is empty. Name at least one, as in ("mean", "std").')
    modes = tuple(table.named(name, over) for name in names)
    indices = all(check_indices(one, over, return_indices) for one in modes)
    return Options(
        modes, names is mode, indices, dtypes.requested(dtype),
        checks.implementation(implementation), settings(modes, p, ddof, eps, min_count),
    )  # fmt: skip


def settings(
    modes: Sequence[Mode], p: object, ddof: object, eps: object, min_count: object
) -> Settings:
    """Refuses a number that none of `modes` would use."""
    found = Settings(
        checks.positive("p", p, infinite=True),
        checks.not_negative("ddof", ddof),
        checks.not_negative("eps", eps),
        checks.integer("min_count", min_count, 1, checks.MAX_INDEX),
    )
    for name in ("p", "ddof", "eps"):
        if getattr(found, name) != getattr(Settings, name):
            require_owner(name, [m.name for m in table.MODES if name in m.parameters], modes)
    return found


def require_owner(name: str, owners: Sequence[str], modes: Sequence[Mode]) -> None:
    if not any(mode.name in owners for mode in modes):
        raise ValueError(
            f"`{name}` applies to {' and '.join(owners)} pooling, not "
            f"{' or '.join(mode.name for mode in modes)}. Leave it out."
        )


def check_indices(mode: Mode, over: Over, return_indices: object) -> bool:
    indices = checks.flag("return_indices", return_indices)
    if indices and not mode.selects:
        names = " or ".join(name for name, other in table.available(over).items() if other.selects)
        raise ValueError(f"`return_indices` needs {names} pooling, not {mode.name}. Leave it out.")
    return indices


def check_dtypes(mode: Mode, dtype: np.dtype, result: np.dtype) -> None:
    if not (mode.takes_complex and jnp.issubdtype(result, jnp.complexfloating)):
        dtypes.require_real("inputs", dtype, f"this {mode.name} pooling")


def check_weights(mode: Mode, weights: Array | None, name: str = "weights") -> None:
    if weights is None:
        return
    dtypes.require_real(name, weights.dtype, "weighting")
    if mode.takes_weights:
        return
    names = ", ".join(other.name for other in table.MODES if other.takes_weights)
    advice = (
        f"Leave them out. {mode.instead_of_weights}" if name == "weights" else "Leave them out."
    )
    raise ValueError(f"`{name}` apply to the modes {names}, not {mode.name}. {advice}")
