"""A layer's description as it is really written, read into plain values."""

import numbers
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar
from xml.etree.ElementTree import Element

from jaxpool._core import checks
from jaxpool._core.types import Ints
from jaxpool.interop._sources import Message

T = TypeVar("T")
REQUIRED = object()
# Keys that say what a layer is called or wired to, and not what it computes.
_HARMLESS = (
    "name",
    "id",
    "version",
    "comment",
    "note",
    "notes",
    "remarks",
    "description",
    "doc",
    "doc_string",
    "input",
    "inputs",
    "output",
    "outputs",
    "parents",
    "children",
)


def _normal(key: str) -> str:
    """`exclude-pad`, `exclude_pad` and `excludePad` are one key."""
    return re.sub(r"[-_\s]", "", key).lower()


def _items(description: object) -> Iterator[tuple[str, object]]:
    if isinstance(description, Mapping):
        yield from description.items()
    elif isinstance(description, Element):
        yield from description.attrib.items()
        yield from ((child.tag, child) for child in description)
    elif isinstance(description, Message):
        for field, value in description.ListFields():
            names = field.enum_type.values_by_number if field.enum_type else {}
            yield (
                field.name,
                names[value].name if isinstance(value, int) and value in names else value,
            )
    else:
        raise TypeError(
            "A description must be a path, a file's text or bytes, a dict, an XML element or a "
            f"protobuf message, got {type(description).__name__}."
        )


def _plain(value: object) -> object:
    value = value.tolist() if hasattr(value, "tolist") else value
    value = value.decode() if isinstance(value, bytes) else value
    return value.strip() if isinstance(value, str) else value


def lookup(description: object, key: str) -> object:
    """The value of `key`, however it is spelt, or None."""
    found = (value for own, value in _items(description) if _normal(str(own)) == _normal(key))
    return _plain(next(found, None))


def repeated(value: object) -> list[object]:
    """Returns the entries of a list. A single value counts as a list of one, and None as an empty
    list.
    """
    if isinstance(value, Iterable) and not isinstance(value, (str, Mapping)):
        return list(value)
    return [] if value is None else [value]


class Fields:
    """The keys of a layer's description. Each method reads a key and removes it, and `finish` then
    refuses any that are left, so that none is silently ignored.
    """

    def __init__(self, framework: str, description: object, nested: Collection[str] = ()) -> None:
        self.framework = framework
        self._left: dict[str, tuple[str, object]] = {}
        self._add(description, set(map(_normal, nested)))

    def _add(self, description: object, nested: set[str]) -> None:
        for key, given in _items(description):
            normal, value = _normal(str(key)), _plain(given)
            if value is None or (isinstance(value, (str, list, tuple)) and not value):
                continue
            if normal in nested:
                self._add(value, nested)
            elif normal not in map(_normal, _HARMLESS):
                earlier, old = self._left.setdefault(normal, (key, value))
                if old is not value and old != value:
                    raise self.error(key, value, f"but `{earlier}` is {old!r}. Keep one")

    def error(self, key: str, value: object, problem: str) -> ValueError:
        return ValueError(f"The {self.framework} layer's `{key}` is {value!r}, {problem}.")

    def __contains__(self, key: str) -> bool:
        return _normal(key) in self._left

    def _take(self, key: str, default: object) -> object:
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

    def _number(self, key: str, value: object) -> float:
        try:
            if isinstance(value, str):
                return float(value)
            if isinstance(value, numbers.Real) and not isinstance(value, bool):
                return float(value)
        except ValueError:
            pass
        raise self.error(key, value, "which is no number. Write it as 3 or 0.5")

    def number(self, key: str, default: object = REQUIRED) -> float:
        return self._number(key, self._take(key, default))

    def integers(
        self, key: str, count: int | None = None, default: object = REQUIRED, low: int = 1
    ) -> tuple[int, ...]:
        """Reads a list of integers. With `count` it must have that length, or be one number to
        repeat.
        """
        value = self._take(key, default)
        if isinstance(value, str):
            entries = repeated(re.split(r"\s*,\s*|\s+", value.strip("[]() ").rstrip(",")))
        else:
            entries = repeated(value)
        found = [self._number(key, _plain(entry)) for entry in entries]
        if not all(low <= entry <= checks.MAX_EXTENT and entry.is_integer() for entry in found):
            raise self.error(
                key, value, f"but takes whole numbers from {low} to {checks.MAX_EXTENT}"
            )
        found *= count if count and len(found) == 1 else 1
        if count and len(found) != count:
            raise self.error(key, value, f"but takes {count} values here")
        return tuple(map(int, found))

    def integer(self, key: str, default: object = REQUIRED, low: int = 1) -> int:
        return self.integers(key, 1, default, low)[0]

    def flag(self, key: str, default: bool = False) -> bool:
        spellings = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
        return self.choice(key, spellings, default)

    def choice(self, key: str, known: Mapping[str, T], default: object = REQUIRED) -> T:
        """What `known` maps the value to, in any letter case."""
        return self._meaning(key, self._take(key, default), known)

    def choices(self, key: str, known: Mapping[str, T], default: object) -> tuple[T, ...]:
        """Does what `choice` does for each entry of a list, which may be written as "a, b" or
        "a+b".
        """
        value = self._take(key, default)
        entries = re.split(r"[,+]", value) if isinstance(value, str) else repeated(value)
        return tuple(self._meaning(key, entry, known) for entry in entries)

    def _meaning(self, key: str, value: object, known: Mapping[str, T]) -> T:
        for spelling, meaning in known.items():
            if _normal(spelling) == _normal(str(value)) and not str(value).startswith("-"):
                return meaning
        raise self.error(key, value, f"which jaxpool cannot reproduce. It reads {', '.join(known)}")

    def finish(self, *unused: str) -> None:
        """Raises if any key has not been read, apart from the `unused` ones, which do not affect
        the result.
        """
        left = [
            key for normal, (key, _) in self._left.items() if normal not in map(_normal, unused)
        ]
        if left:
            raise ValueError(
                f"The {self.framework} layer has {', '.join(f'`{key}`' for key in left)}, which "
                "jaxpool does not understand here and which may change the result. "
                "Correct it, or remove it if it does not."
            )


def spatial_axes(rank: int, axes: Ints | None) -> Ints:
    """Returns `axes`, or by default the `rank` axes after the batch and the channels. Counting from
    the front also suits layouts with a last axis of channel blocks.
    """
    return tuple(range(2, 2 + rank)) if axes is None else axes
