"""The numbers that modes take, such as a norm's `p`. This is their one definition.

A new one needs a field in both classes here, and its name in its `Mode.parameters`. The public
functions and `PoolSpec` list it in their signatures, so that `help` shows it; a test finds any that
was left out. Specs, layers and error messages take the rest from here.
"""

import dataclasses
from typing import TypedDict

from jaxpool._core import checks


@dataclasses.dataclass(frozen=True)
class Settings:
    """The numbers that a caller gave for a mode, such as `p`. `checked` validates them."""

    p: float = 2
    ddof: float = 0
    eps: float = 0
    min_count: int = 1
    q: float | None = None

    def checked(self) -> "Settings":
        return Settings(
            p=checks.positive("p", self.p, infinite=True),
            ddof=checks.not_negative("ddof", self.ddof),
            eps=checks.not_negative("eps", self.eps),
            min_count=checks.integer("min_count", self.min_count, 1, checks.MAX_INDEX),
            q=None if self.q is None else checks.fraction("q", self.q),
        )


class SettingsKeywords(TypedDict, total=False):
    """The fields of `Settings` as keyword arguments, for the overloads of the public functions."""

    p: float
    ddof: float
    eps: float
    min_count: int
    q: float | None


DEFAULTS = Settings()
NAMES = tuple(field.name for field in dataclasses.fields(Settings))
# Every mode takes `min_count`. The other settings apply only to the modes that list them in
# `Mode.parameters`.
OF_SOME_MODES = tuple(name for name in NAMES if name != "min_count")
