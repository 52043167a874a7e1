"""Finding a class by the name that a store or a user gives."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from .errors import InputError


def registered(kinds: dict[str, Any], name: str) -> Any:
    """The class that a store names. Built-in ones register when they are first loaded."""
    if name not in kinds:
        getattr(import_module(__package__), name, None)
    if name not in kinds:
        raise InputError(f"The store uses {name!r}. Import the module that defines it first.")
    return kinds[name]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Around imports. They make little garbage, and looking for it takes a fifth of their time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
