"""Numbers as people and programs write them: decimal commas, thousands, and Fortran's exponents."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from ..arrays import Array

# A whole part in groups of three, by the decimal mark that goes with it.
GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,\s'’])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.\s'’])\d{3}(\1\d{3})*(,\d*)?"),
}
# Fortran marks an exponent with E, D or Q, and drops the letter if the exponent has three digits.
FORTRAN = re.compile(r"([-+]?[\d.]+)[dDqQ]([-+ ]?\d+)|([-+]?\d*\.\d*)([-+]\d{3,4})")
# Microsoft's and IBM's spellings, such as -1.#IND, 1.#INF00, -nan(ind) and NaNQ.
NOT_FINITE = re.compile(r"[-+]?(1\.#(ind|inf|[qs]nan)\d*|nan[qs]|nan\(\w*\))", re.IGNORECASE)
REMEMBERED = 4096  # cells; the search for a header asks of each several times


class BadCell(ValueError):
    """A cell that is no number, or could be two."""

    def __init__(self, problem: str, row: int, column: int) -> None:
        super().__init__(problem)
        self.row, self.column = row, column


def number(cell: Any, mark: str = ".") -> float:
    """One cell's value under a decimal mark, and NaN if it is empty.

    Raises:
        ValueError: with a sentence that says why it is not a number.
    """
    if not isinstance(cell, str | bool):
        with suppress(TypeError, ValueError):
            return float(cell)
    text = str(cell).strip().replace("−", "-")
    if not text or NOT_FINITE.fullmatch(text):
        return np.nan
    if grouped := GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" not in text and not (mark == "," and "." in text):
        text = text.replace(mark, ".")
        if fortran := FORTRAN.fullmatch(text):
            text = "e".join(part.strip() for part in fortran.groups() if part)
        with suppress(ValueError):
            return float(text)
    problem = f"{cell!r:.60} is not a number"
    if "**" in text:
        problem += ": Fortran prints asterisks for a value that is too wide for its format"
    elif re.fullmatch(r"[-+\d\s]*[.,][-+\d\s.,eE]+", text):
        problem += f" where the decimal mark is {mark!r}"
    raise ValueError(f"{problem}.")


@lru_cache(REMEMBERED)
def decimal_marks(text: str) -> str:
    """The decimal marks under which text is a number: ".", ",", both or neither."""
    marks = ""
    for mark in ".," if text.strip() else "":
        with suppress(ValueError):
            number(text, mark)
            marks += mark
    return marks


def is_number(text: str) -> bool:
    return bool(decimal_marks(text))


def read_numbers(columns: Sequence[Any], decimal: str | None, separator: str | None) -> Array:
    """Pandas columns as an array (rows, columns), with NaN for an empty cell.

    One decimal mark holds throughout. Unless `decimal` says which, it is the first that fits every
    cell: a comma is tried first if the separator is a semicolon, and otherwise a point.
    """
    errors = []
    for mark in decimal or (",." if separator == ";" else ".,"):
        values = [_all_at_once(cells, mark) for cells in columns]
        unusual = {j: columns[j] for j, found in enumerate(values) if found is None}
        try:
            for j, cells in unusual.items():
                values[j] = _one_by_one(cells, j, mark)
        except BadCell as error:
            errors.append(error)
            continue
        if decimal is None:
            _refuse_doubt(unusual, thousands="." if mark == "," else ",")
        return np.array(values).T
    raise max(errors, key=lambda error: (error.column, error.row))


def _all_at_once(cells: Any, mark: str) -> Any:
    """A column of the usual forms, converted exactly by Arrow; None if any cell needs `number`."""
    if cells.dtype.kind in "fiu":
        return cells.to_numpy(float)
    if cells.dtype.kind != "U":
        return None
    if mark == ",":
        if cells.str.contains(".", regex=False).any():
            return None
        cells = cells.str.replace(",", ".")
    for tidy in (lambda: cells, lambda: cells.str.strip().str.replace("D", "e").replace("", "nan")):
        with suppress(ValueError):
            return tidy().astype("double[pyarrow]").to_numpy(float, na_value=np.nan)
    return None


def _one_by_one(cells: Any, column: int, mark: str) -> list[float]:
    values = []
    for row, cell in enumerate(cells):
        try:
            values.append(number(cell, mark))
        except ValueError as error:
            raise BadCell(str(error), row, column) from None
    return values


def _refuse_doubt(columns: dict[int, Any], thousands: str) -> None:
    """1.234 is taken for 1234 only if another cell, such as 1.234,5, shows that style."""
    grouped = [
        (cell.strip(), row, column)
        for column, cells in columns.items()
        for row, cell in enumerate(cells)
        if isinstance(cell, str) and thousands in cell and not NOT_FINITE.fullmatch(cell.strip())
    ]
    if grouped and all(cell.count(".") + cell.count(",") == 1 for cell, _, _ in grouped):
        cell, row, column = grouped[0]
        raise BadCell(
            f"{cell!r} could be {cell.replace(thousands, '.')} or {cell.replace(thousands, '')}. "
            "Say which mark is decimal with --decimal.",
            row,
            column,
        )
