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


def blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def read_numbers(
    columns: Sequence[Sequence[Any]], decimal: str | None, separator: str | None
) -> Array:
    """Shape (rows, columns), with NaN for an empty cell. One decimal mark holds throughout.

    Where every cell can be read with either mark, as 1.234 can, the mark that goes with the
    separator is taken if the cells use it: a comma with semicolons, and otherwise a point.
    """
    usual = "," if separator == ";" else "."
    other = "." if usual == "," else ","
    readings, errors = {}, []
    for mark in decimal or usual + other:
        try:
            readings[mark] = np.array([_column(c, j, mark) for j, c in enumerate(columns)]).T
        except BadCell as error:
            errors.append(error)
    if not readings:
        raise max(errors, key=lambda error: (error.column, error.row))
    if len(readings) == 2:
        for row, column in np.argwhere(abs(readings[usual]) > abs(readings[other]))[:1]:
            raise BadCell(
                f"{columns[column][row]!r} could be {readings[other][row, column]:g} or "
                f"{readings[usual][row, column]:g}. Say which mark is decimal with --decimal.",
                row,
                column,
            )
    return next(iter(readings.values()))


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
        return np.nan if cell is None else float(cell)
    text = cell.strip().replace("−", "-")
    if grouped := GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" in text or (mark == "," and "." in text):
        raise ValueError
    return float(text.replace(mark, ".")) if text else np.nan
