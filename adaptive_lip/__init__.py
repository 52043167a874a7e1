"""Surrogates of slow simulators, with a proven worst-case error."""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

from .registry import collector_paused

# Each name that the stub imports, and its module. Names load on first use, so that `--help` and the
# simulator's workers never import torch.
_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
_MODULES = {name.name: line.module for line in _STUB.body for name in line.names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with collector_paused():
        globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
