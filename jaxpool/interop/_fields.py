"""A layer's description as it is really written, read into plain values."""

import numbers
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element

from jaxpool._core import checks

REQUIRED: Any = object()
# Keys that say what a layer is called or wired to, and not what it computes.
_HARMLESS = (
    "name", "id", "version", "comment", "note", "notes", "remarks", "description", "doc",
    "doc_string", "input", "inputs", "output", "outputs", "parents", "children",
)  # fmt: skip


def _normal(key: str) -> str:
    """`exclude-pad`, `exclude_pad` and `excludePad` are one key."""
    return re.sub(r"[-_\s]", "", key).lower()


def _items(description: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(description, Mapping):
        yield from description.items()
    elif isinstance(description, Element):
        yield from description.attrib.items()
        yield from ((child.tag, child) for child in description)
    elif hasattr(description, "ListFields"):
        for field, value in description.ListFields():
            yield (
                field.name,
                field.enum_type.values_by_number[value].name if field.enum_type else value,
            )
    else:
        raise TypeError(
            "A layer's description must be a dict, an XML element or a protobuf message, got "
            f"{type(description).__name__}. Parse it first, as with `json.loads`."
        )


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    value = value.decode() if isinstance(value, bytes) else value
    return value.strip() if isinstance(value, str) else value


class Fields:
    """Each method takes a key out. `finish` then refuses any that are left."""

    def __init__(self, framework: str, description: Any, nested: Collection[str] = ()) -> None:
        self.framework = framework
        self._left: dict[str, tuple[str, Any]] = {}
        self._add(description, set(map(_normal, nested)))

    def _add(self, description: Any, nested: set[str]) -> None:
        for key, given in _items(description):
            normal, value = _normal(str(key)), _plain(given)
            if value is None or (isinstance(value, (str, list, tuple)) and not value):
                continue
            if normal in nested:
                self._add(value, nested)
            elif normal not in map(_normal, _HARMLESS):
                earlier, old = self._left.setdefault(normal, (key, value))
                if old != value:
                    raise self.error(key, value, f"but `{earlier}` is {old!r}. Keep one")

    def error(self, key: str, value: Any, problem: str) -> ValueError:
        return ValueError(f"The {self.framework} layer's `{key}` is {value!r}, {problem}.")

    def __contains__(self, key: str) -> bool:
        return _normal(key) in self._left

    def _take(self, key: str, default: Any) -> Any:
        if key in self:
            return self._left.pop(_normal(key))[1]
        if default is REQUIRED:
            found = ", ".join(f"`{name}`" for name, _ in self._left.values()) or "none"
            raise ValueError(
                f"The {self.framework} layer has no `{key}`. Add it. Its other keys: {found}."
            )
        return default

    def section(self, key: str) -> "Fields":
        return Fields(self.framework, self._take(key, REQUIRED))

    def _number(self, key: str, value: Any) -> float:
        try:
            if isinstance(value, str):
                return float(value)
            if isinstance(value, numbers.Real) and not isinstance(value, bool):
                return float(value)
        except ValueError:
            pass
        raise self.error(key, value, "which is no number. Write it as 3 or 0.5")

    def number(self, key: str, default: Any = REQUIRED) -> float:
        return self._number(key, self._take(key, default))

    def integers(
        self, key: str, count: int | None = None, default: Any = REQUIRED, low: int = 1
    ) -> tuple[int, ...]:
        """A list; with `count`, of that length, to which a lone number is repeated."""
        value = self._take(key, default)
        if isinstance(value, str):
            entries: Any = re.split(r"\s*,\s*|\s+", value.strip("[]() ").rstrip(","))
        else:
            entries = value if hasattr(value, "__len__") else [value]
        found = [self._number(key, _plain(entry)) for entry in entries]
        if not all(low <= entry <= checks.MAX_EXTENT and entry.is_integer() for entry in found):
            raise self.error(
                key, value, f"but takes whole numbers from {low} to {checks.MAX_EXTENT}"
            )
        found *= count if count and len(found) == 1 else 1
        if count and len(found) != count:
            raise self.error(key, value, f"but takes {count} values here")
        return tuple(map(int, found))

    def integer(self, key: str, default: Any = REQUIRED, low: int = 1) -> int:
        return self.integers(key, 1, default, low)[0]

    def flag(self, key: str, default: bool = False) -> bool:
        spellings = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
        return self.choice(key, spellings, default)

    def choice(self, key: str, known: Mapping[str, Any], default: Any = REQUIRED) -> Any:
        """What `known` maps the value to, in any letter case."""
        value = self._take(key, default)
        for spelling, meaning in known.items():
            if _normal(spelling) == _normal(str(value)) and not str(value).startswith("-"):
                return meaning
        raise self.error(key, value, f"which jaxpool cannot reproduce. It reads {', '.join(known)}")

    def finish(self, *unused: str) -> None:
        """`unused` keys are known to leave the result as it is."""
        left = [
            key for normal, (key, _) in self._left.items() if normal not in map(_normal, unused)
        ]
        if left:
            raise ValueError(
                f"The {self.framework} layer has {', '.join(f'`{key}`' for key in left)}, which "
                "jaxpool does not understand here and which may change the result. "
                "Correct it, or remove it if it does not."
            )


def spatial_axes(rank: int, axes: Any) -> Any:
    """Those after the batch and the channels, which also suits blocked layouts."""
    return tuple(range(2, 2 + rank)) if axes is None else axes
