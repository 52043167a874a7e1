"""Numbers as people write them in a table: with a decimal point or comma, and in thousands."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array

# A whole part in groups of three, by the decimal mark that goes with it.
GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,\s'’])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.\s'’])\d{3}(\1\d{3})*(,\d*)?"),
}


class BadCell(ValueError):
    """A cell that is no number, or could be two."""

    def __init__(self, problem: str, row: int, column: int) -> None:
        super().__init__(problem)
        self.row, self.column = row, column


def read_numbers(columns: Sequence[Any], decimal: str | None, separator: str | None) -> Array:
    """Pandas columns as an array (rows, columns), with NaN for an empty cell.

    One decimal mark holds throughout. Unless `decimal` says which, it is the first that fits every
    cell: a comma is tried first if the separator is a semicolon, and otherwise a point.
    """
    errors = []
    for mark in decimal or (",." if separator == ";" else ".,"):
        try:
            values = np.array([_column(cells, j, mark) for j, cells in enumerate(columns)]).T
        except BadCell as error:
            errors.append(error)
            continue
        if decimal is None:
            _refuse_doubt(columns, thousands="." if mark == "," else ",")
        return values
    raise max(errors, key=lambda error: (error.column, error.row))


def _refuse_doubt(columns: Sequence[Any], thousands: str) -> None:
    """1.234 is taken for 1234 only if another cell, such as 1.234,5, shows that style."""
    grouped = [
        (cell.strip(), row, column)
        for column, cells in enumerate(columns)
        for row, cell in enumerate(cells)
        if isinstance(cell, str) and thousands in cell
    ]
    if grouped and all(cell.count(".") + cell.count(",") == 1 for cell, _, _ in grouped):
        cell, row, column = grouped[0]
        raise BadCell(
            f"{cell!r} could be {cell.replace(thousands, '.')} or {cell.replace(thousands, '')}. "
            "Say which mark is decimal with --decimal.",
            row,
            column,
        )


def _column(cells: Sequence[Any], column: int, mark: str) -> list[float]:
    values = []
    for row, cell in enumerate(cells):
        try:
            values.append(_number(cell, mark))
        except (TypeError, ValueError):
            problem = f"{cell!r:.60} is not a number"
            if isinstance(cell, str) and re.fullmatch(r"[-+\d\s]*[.,][-+\d\s.,eE]+", cell):
                problem += f" in a table whose decimal mark is {mark!r}"
            raise BadCell(f"{problem}.", row, column) from None
    return values


def _number(cell: Any, mark: str) -> float:
    if isinstance(cell, bool):
        raise TypeError
    if not isinstance(cell, str):
        return float(cell)
    text = cell.strip().replace("−", "-")
    if grouped := GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" in text or (mark == "," and "." in text):
        raise ValueError
    return float(text.replace(mark, ".")) if text else np.nan
