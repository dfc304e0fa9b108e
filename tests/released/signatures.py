"""Signatures as text, without their annotations."""

import inspect


def _text(parameter):
    default = parameter.default
    if default is parameter.empty:
        return parameter.name
    # An initialiser's or a dtype's repr holds an address or a path inside JAX.
    return f"{parameter.name}={getattr(default, '__name__', None) or repr(default)}"


def signature(function):
    """The parameters that can come by position, in order, and the keyword-only ones."""
    found = {"positional": [], "keyword": []}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in (
            "parent",
            "name",
        ):  # Linen's own, with defaults that are its to change
            found["keyword"].append(f"{parameter.name}=...")
        elif parameter.kind is parameter.KEYWORD_ONLY:
            found["keyword"].append(_text(parameter))
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            found["positional"].append(_text(parameter))
        else:
            found["positional"].append(f"{parameter.name}: {parameter.kind.description}")
    return found
