"""The pooling layers of a whole model: which they are, and what they are called."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """Takes a layer's place in a listing where code pools, or may, in a way that jaxpool cannot
    read.
    """

    reason: str


def is_pooling(kind: object) -> bool:
    """Whether the name of a kind of layer suggests pooling. This includes kinds that jaxpool cannot
    read, so that they are reported and not skipped.
    """
    return re.search("pool|roialign", str(kind), re.IGNORECASE) is not None


def by_name(layers: Iterable[tuple[object, T]]) -> dict[str, T]:
    """Returns the layers by name. A repeated name gets the suffix "#2", "#3" and so on."""
    named: dict[str, T] = {}
    for name, layer in layers:
        unique, count = str(name), 1
        while unique in named:
            count += 1
            unique = f"{name}#{count}"
        named[unique] = layer
    return named


def not_one_layer(framework: str, names: Iterable[str]) -> ValueError:
    listed = ", ".join(map(repr, names))
    if not listed:
        return ValueError("This is a whole model, and it has no pooling layer.")
    return ValueError(
        f"This is a whole model, which pools in {listed}. "
        f'Take one by name from `pooling_layers(model, "{framework}")`.'
    )


def only_layer(framework: str, layers: Mapping[str, T]) -> T:
    if len(layers) != 1:
        raise not_one_layer(framework, layers)
    return next(iter(layers.values()))
