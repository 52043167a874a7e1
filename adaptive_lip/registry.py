"""Loading code when it is first needed: a class that a store names, or a slow library."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from .errors import InputError

_MANY_OBJECTS = 50_000  # as only the import of a large library makes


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
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()  # these two make the new objects old, without a look at any
            gc.unfreeze()
        if enabled:
            gc.enable()


@contextmanager
def postponed(name: str) -> Iterator[None]:
    """Around a library's import, so that its `import scipy.stats` waits for the first use.

    That statement binds only the parent package, which must load its modules on demand, as SciPy
    does. Taking anything from the module imports it at once.
    """
    if name in sys.modules:
        yield
        return
    stand_in = sys.modules[name] = ModuleType(name)

    def withdraw() -> None:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]

    def attribute(key: str) -> Any:
        withdraw()
        return getattr(import_module(name), key)

    vars(stand_in)["__getattr__"] = attribute
    try:
        yield
    finally:
        withdraw()
