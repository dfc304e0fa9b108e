"""The checks of the arguments that all groupings share: the modes, and what applies to which."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpool._core import checks, dtypes
from jaxpool._core.settings import DEFAULTS, OF_SOME_MODES, Settings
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
    over: Over,
    mode: object,
    return_indices: object = False,
    dtype: DTypeLike | None = None,
    implementation: object = None,
    settings: Settings = DEFAULTS,
) -> Options:
    names = mode if isinstance(mode, (tuple, list)) else [mode]
    if not names:
        raise ValueError('`mode` is empty. Name at least one, as in ("mean", "std").')
    modes = tuple(table.named(name, over) for name in names)
    return Options(
        modes=modes,
        is_tuple=names is mode,
        indices=all(check_indices(one, over, return_indices) for one in modes),
        dtype=dtypes.requested(dtype),
        implementation=checks.implementation(implementation),
        settings=checked_settings(modes, settings),
    )


def checked_settings(modes: Sequence[Mode], given: Settings) -> Settings:
    """Checks the settings. It refuses one that none of `modes` uses, and a missing one that some
    need.
    """
    found = given.checked()
    for name in OF_SOME_MODES:
        value, users = getattr(found, name), [m.name for m in modes if name in m.parameters]
        if value is None and users:
            raise ValueError(f"{users[0].title()} pooling needs `{name}`. Pass it as a keyword.")
        if value != getattr(DEFAULTS, name):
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
    if not mode.counts and not (mode.takes_complex and jnp.issubdtype(result, jnp.complexfloating)):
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
