"""Imports of optional packages, whose failures say what really went wrong."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def importing(extra: str, *packages: str) -> Iterator[None]:
    """Surrounds the imports of `packages`, which jaxpool's `extra` installs."""
    install = f'In jaxpool\'s folder, run `pip install ".[{extra}]"`'
    try:
        yield
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in packages:
            raise ModuleNotFoundError(
                f"{error.name} is not installed. {install}.", name=error.name
            ) from None
        error.add_note(
            f"jaxpool could not import {' or '.join(packages)} beside jax {jax.__version__}. "
            f"{install}, which picks versions that work together."
        )
        raise
