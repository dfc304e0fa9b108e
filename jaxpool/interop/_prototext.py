"""Protobuf's text format as dicts, from protobuf's own tokens.

`text_format.Parse` needs the writer's schema. Given part of one, it drops misspelt keys unseen, and
it refuses one of the two ways in which LBANN's versions write a list.
"""

from jaxpool.interop._sources import import_parser

_CLOSING = {"{": "}", "<": ">"}


def parse_prototext(text: str) -> dict[str, object]:
    """A key that is repeated gives a list. Quoted values are bytes, and the others strings."""
    text_format = import_parser("google.protobuf.text_format", "lbann")
    tokens = text_format.Tokenizer(text.splitlines())

    def values() -> list[object]:
        token = tokens.token
        if token[:1] in ("'", '"'):
            return [tokens.ConsumeByteString()]
        if tokens.AtEnd() or token in ("}", ">", "]", ":", ","):
            raise tokens.ParseError("Expected a value.")
        tokens.NextToken()
        if token != "[":
            return [message(_CLOSING[token]) if token in _CLOSING else token]
        listed: list[object] = []
        while not tokens.TryConsume("]"):
            listed += values()
            tokens.TryConsume(",")
        return listed

    def message(closing: str | None) -> dict[str, object]:
        found: dict[str, list[object]] = {}
        while not (tokens.TryConsume(closing) if closing else tokens.AtEnd()):
            # The key of an extension or of an `Any` is a type's name in brackets.
            key = str(values()) if tokens.token == "[" else tokens.ConsumeIdentifier()
            if tokens.token not in (*_CLOSING, "["):
                tokens.Consume(":")
            found.setdefault(key, []).extend(values())
            if tokens.token in (",", ";"):
                tokens.NextToken()
        return {key: value[0] if len(value) == 1 else value for key, value in found.items()}

    try:
        return message(None)
    except text_format.ParseError as error:
        raise ValueError(str(error)) from None
