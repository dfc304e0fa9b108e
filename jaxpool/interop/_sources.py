"""A path, text or bytes, handed to its format's parser. What is parsed already passes through."""

import importlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Protocol, runtime_checkable
from xml.etree import ElementTree

from jaxpool._core import extras


@runtime_checkable
class Message(Protocol):
    """A protobuf message."""

    def ListFields(self) -> Iterable[tuple]: ...


Source = str | bytes | os.PathLike[str]
Description = Source | Mapping[str, object] | ElementTree.Element | Message


def import_parser(module: str, extra: str) -> ModuleType:
    with extras.importing(extra, module.split(".")[0], module):
        return importlib.import_module(module)


def is_path(source: object) -> bool:
    return isinstance(source, os.PathLike) or (isinstance(source, str) and os.path.isfile(source))


def unreadable(source: object, expected: str, error: object) -> ValueError:
    if is_path(source):
        return ValueError(f"The file {source} is not {expected}: {error}")
    if isinstance(source, str):
        start = source if len(source) <= 200 else f"{source[:40]}..."
        return ValueError(f"{start!r} is neither an existing file nor {expected}: {error}")
    return ValueError(f"The bytes are not {expected}: {error}")


def parsed(source: object, expected: str, parse: Callable[[bytes | str], object]) -> object:
    if not isinstance(source, (str, bytes, os.PathLike)):
        return source
    content = Path(os.fsdecode(source)).read_bytes() if is_path(source) else source
    try:
        return parse(
            content if isinstance(content, bytes) else str(content).lstrip("\ufeff \t\r\n")
        )
    except (ValueError, ElementTree.ParseError) as error:
        raise unreadable(source, expected, error) from None


def as_text(content: bytes | str) -> str:
    """Decodes as `json.loads` does, which takes UTF-8 with or without a BOM, and UTF-16."""
    return content if isinstance(content, str) else content.decode(json.detect_encoding(content))


def _without_conflicts(given: Iterable[tuple[str, object]]) -> dict[str, object]:
    found = dict(pairs := list(given))
    for key, value in pairs:
        if value is not found[key] and value != found[key]:
            raise ValueError(f"`{key}` is both {value!r} and {found[key]!r}. Keep one.")
    return found


def parse_json(content: bytes | str) -> object:
    return json.loads(content, object_pairs_hook=_without_conflicts)


def from_json(source: object, expected: str) -> object:
    return parsed(source, expected, parse_json)


def from_json5(source: object, expected: str) -> object:
    """Parses JSON that may have comments and trailing commas. The parser is too slow for large
    files.
    """

    def parse(content: bytes | str) -> object:
        import json5

        return json5.loads(as_text(content), object_pairs_hook=_without_conflicts)

    return parsed(source, expected, parse)


def from_xml(source: object, expected: str) -> object:
    return parsed(source, expected, ElementTree.fromstring)
