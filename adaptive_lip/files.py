"""Where a page, an export or a table may be written, and writing it whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .errors import InputError


def destination(path: str | os.PathLike[str], *suffixes: str) -> Path:
    """The path, once it has the right ending, so that a slip cannot overwrite a store."""
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"The file to write must end in {' or '.join(suffixes)}; got {str(path)!r}."
        )
    if path.resolve().suffix.lower() not in suffixes:
        raise InputError(f"{path} is a link to {path.resolve()}, which is another kind of file.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {str(path.parent)!r} to write {path.name!r} in.")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write. Only if that succeeds does it take the place of `path`."""
    target = path.resolve()
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"{path} is read-only.")
    with TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        yield (draft := Path(folder, path.name))
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
