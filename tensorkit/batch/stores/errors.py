"""Putting a store's name to the errors of the libraries that read it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def damage(path: str, cause: str) -> Iterator[None]:
    """Name the store in errors, of which each codec and each field of the metadata has its own kind."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        detail = f"it lacks {error}" if type(error) is KeyError else str(error) or type(error).__name__
        raise ValueError(f"{path}: {cause}: {detail}") from error
