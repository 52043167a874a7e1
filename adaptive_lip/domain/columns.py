"""Finding a user's columns by name, and checking the shape of their points."""

from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np

from ..arrays import Array, numbers
from ..errors import InputError, nearest_name


def name_key(name: object) -> str:
    """A column's name without the spaces, letter case and Unicode form that people vary."""
    return normalize("NFC", "".join(str(name).split())).casefold()


def find_column(name: str, columns: Iterable[Any], what: str) -> Any:
    """The one of `columns` that means `name`: an exact match, or else the only loose one."""
    columns = list(columns)
    found = [column for column in columns if str(column).strip() == name]
    found = found or [column for column in columns if name_key(column) == name_key(name)]
    if not found:
        raise InputError(f"{what} has no column {name!r}. {nearest_name(name, map(str, columns))}")
    if len(found) > 1:
        raise InputError(f"{what} has several columns that could be {name!r}: {found}.")
    return found[0]


def as_rows(X: Any, width: int | None = None) -> Array:
    """Finite points of shape (n, width). A flat list is one point, or n points of one input."""
    rows = given = numbers(X, "X")
    if rows.ndim < 2:
        rows = rows.reshape(-1, width if width and rows.size in (0, width) else 1)
    if rows.ndim != 2 or width not in (None, rows.shape[1]):
        raise InputError(f"X must have shape (n, {width or 'd'}); got {given.shape}.")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"X must be finite; row {row}, column {column} is {rows[row, column]}.")
    return rows
