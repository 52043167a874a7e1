"""Where a page or an export may be written."""

import os
from pathlib import Path

from ..errors import InputError


def destination(path: str | os.PathLike[str], *suffixes: str) -> Path:
    """The path, once it has the right ending, so that a slip cannot overwrite a store."""
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"The file to write must end in {suffixes[0]}; got {str(path)!r}.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {str(path.parent)!r} to write {path.name!r} in.")
    return path
