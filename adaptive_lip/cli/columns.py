"""A table that has been read, and picking its inputs and outputs out by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array, Mask
from ..campaign.headers import ELEMENT, inert
from ..campaign.numerals import BadCell, decimal_marks, number, read_numbers
from ..domain import Choice, Domain, find_column, name_key
from ..errors import InputError

NUMERIC = r"\W*\d"  # how a cell starts if it is meant as a number
# What tools and people call a column that only numbers the rows.
COUNTER = re.compile(
    r"index|idx|level_\d+|unnamed:\d+(\.\d+)?|(eval|run|case|sample|row|trial|design|dp|sim|job)?"
    r"[-_]?(id|no\.?|nr\.?|num|number|#)?"
)
# What a spreadsheet's row of totals is labelled, and how many of the last rows may be one.
SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|average|mean):?\s*", re.IGNORECASE)
SUMMARY_ROWS = 3


@dataclass(frozen=True)
class Table:
    """A file's cells as they were written. Only the columns that are asked for must be numbers.

    Attributes:
        cells: a DataFrame with numbered columns, and "" for an empty cell. Its index is the number
            of each row, as an editor or a spreadsheet shows it.
        decimal: "." or "," if the user said which; `separator` is that of a text file.
        notes: what the user should know of how the file was read.
        choices: by name, those of the inputs that are text. Such a column is read as their codes.
    """

    path: Path
    names: list[str]
    cells: Any
    decimal: str | None = None
    separator: str | None = None
    notes: tuple[str, ...] = ()
    choices: Mapping[str, Choice] = field(default_factory=dict)

    @property
    def lines(self) -> Sequence[int]:
        return self.cells.index

    def others(self, outputs: Sequence[str]) -> list[str]:
        """The columns that hold numbers, apart from `outputs`."""
        taken = {j for name in outputs for j in self._find(name).ravel()}
        return [name for j, name in enumerate(self.names) if j not in taken and self._numeric(j)]

    def texts(self) -> dict[str, list[str]]:
        """The columns that hold no number, each with its distinct texts."""
        return {
            name: values
            for j, name in enumerate(self.names)
            if name and not self._numeric(j)
            if (values := sorted(set(self.cells[j].astype(str).str.strip().unique()) - {""}))
        }

    def _numeric(self, column: int) -> bool:
        parts = self.cells[column].head(), self.cells[column]  # the first rows usually settle it
        return bool(self.names[column]) and any(
            cells.astype(str).str.match(NUMERIC).any() for cells in parts
        )

    def is_counter(self, name: str) -> bool:
        """Whether a column is named as row numbers are, and holds only whole numbers."""
        if not COUNTER.fullmatch(name_key(name)):
            return False
        cells = self.cells[self.names.index(name)].astype(str)
        return bool(cells.str.fullmatch(r"\s*(\d+([.,]0*)?)?\s*").all())

    def points(self, inputs: Sequence[str]) -> Array:
        """Shape (n, D)."""
        return self._read(inputs, [])[0]

    def pool(self, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[Array, Array]:
        """X and y of every row, with NaN where there is no output."""
        return self._read(inputs, outputs)[:2]

    def runs(
        self, inputs: Sequence[str], outputs: Sequence[str], *, unfinished: bool = False
    ) -> tuple[Array, Array]:
        """X and y. If `unfinished`, y may be NaN, and rows with no output at all are left out."""
        X, y, empty, used = self._read(inputs, outputs)
        flat = y.reshape(empty.shape)
        bad = empty & ~empty.all(axis=1, keepdims=True) if unfinished else ~np.isfinite(flat)
        fix = "Write nan for a run that failed." if unfinished else "Leave failed runs out."
        self._refuse(bad, used, fix)
        done = ~empty.all(axis=1)
        return (X, y) if done.all() else (X[done], y[done])

    def _read(
        self, inputs: Sequence[str], outputs: Sequence[str]
    ) -> tuple[Array, Array, Mask, list[int]]:
        first = [self._column(name) for name in inputs]
        blocks = [self._find(name) for name in outputs]
        second = [int(j) for block in blocks for j in block.ravel()]
        used = first + second
        if len(set(used)) < len(used):
            twice = next(self.names[j] for j in used if used.count(j) > 1)
            raise InputError(
                f"{self.path}: column {twice!r} is asked for twice; each needs its own."
            )
        texts = {j: name for j, name in zip(first, inputs, strict=True) if name in self.choices}
        last = self.cells.tail(SUMMARY_ROWS).drop(columns=list(texts))
        for line, *labels in last.itertuples(name=None):
            if label := next(filter(SUMMARY.fullmatch, map(str, labels)), None):
                raise InputError(
                    f"{self.path}, row {line}: {label!r} marks a summary, and not a run. Remove "
                    "the row, or label it otherwise if it is a run."
                )
        columns = [self._codes(j, texts[j]) if j in texts else self.cells[j] for j in used]
        try:
            values = read_numbers(columns, self.decimal, self.separator)
        except BadCell as bad:
            raise self._error(bad.row, used[bad.column], str(bad)) from None
        X, y = values[:, : len(first)], values[:, len(first) :]
        self._refuse(~np.isfinite(X), first, "Every input needs a finite value.")
        empty = np.isnan(y)
        for j in np.flatnonzero(empty.any(axis=0)):
            rows = np.flatnonzero(empty[:, j])
            empty[rows, j] = [not str(cell).strip() for cell in self.cells[second[j]].iloc[rows]]
        return X, y.reshape(len(y), *blocks[0].shape) if len(blocks) == 1 else y, empty, second

    def _codes(self, column: int, name: str) -> Any:
        cells, codes = self.cells[column].astype(str), {}
        for cell in cells.unique():
            try:
                codes[cell] = _code(cell, self.choices[name], name, escaped=bool(self.separator))
            except InputError as error:
                raise self._error((cells == cell).argmax(), column, str(error)) from None
        return cells.map(codes).astype(float)

    def _column(self, name: str) -> int:
        named = [column for column in self.names if column]
        return self.names.index(find_column(name, named, str(self.path)))

    def _find(self, name: str) -> Any:
        """The column of an output, or those of its elements, as an array of the output's shape."""
        matches = [(ELEMENT.fullmatch(name_key(column)), j) for j, column in enumerate(self.names)]
        parts = sorted(
            (tuple(map(int, match[2].split(","))), j)
            for match, j in matches
            if match and match[1] == name_key(name)
        )
        if not parts or name in self.names:
            return np.array(self._column(name))
        shape = tuple(i + 1 for i in parts[-1][0])
        if np.prod(shape, dtype=float) != len(parts) or list(np.ndindex(shape)) != [
            index for index, _ in parts
        ]:
            raise InputError(f"{self.path} needs each element of {name!r} once, counted from 0.")
        return np.reshape([j for _, j in parts], shape)

    def _refuse(self, bad: Mask, columns: list[int], fix: str) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0]
            cell = self.cells.iat[row, columns[column]]
            state = "is empty" if cell == "" else f"holds {cell}"
            raise self._error(row, columns[column], f"the cell {state}. {fix}")

    def _error(self, row: int, column: int, problem: str) -> InputError:
        where = f"row {self.lines[row]}, column {self.names[column]!r}"
        return InputError(f"{self.path}, {where}: {problem}")


def input_columns(domain: Domain, X: Array) -> dict[str, Any]:
    """Points as the columns of a table: text choices as text, and whole numbers as such."""
    columns = {}
    for j, (name, column) in enumerate(zip(domain.names, X.T, strict=True)):
        choice = domain.choices.get(j)
        if choice and choice.text:
            column = domain.shown(X)[:, j].astype(str)
        elif domain.whole[j] or (choice and all(isinstance(v, int) for v in choice.values)):
            column = column.astype(np.int64) if (column % 1 == 0).all() else column
        columns[name] = column
    return columns


def _code(cell: str, choice: Choice, name: str, escaped: bool) -> float:
    """The choice that a cell holds. A spreadsheet may have made a number of it: 7 of 007.

    Args:
        escaped: whether it comes from a text file, in which a formula is after an apostrophe.
    """
    texts = list(map(str, choice.known))
    inerts = list(map(inert, texts))
    for forms in (inerts if escaped else texts, texts, inerts, [text.strip() for text in texts]):
        if forms.count(cell) == 1:
            return choice.known_codes[forms.index(cell)]
    if not cell.strip():
        raise InputError(
            "the cell is empty. If pandas took a choice such as NA for a missing value, have it "
            "read the file with keep_default_na=False."
        )
    values = {number(cell, mark) for mark in decimal_marks(cell)}
    equal = [i for i, t in enumerate(texts) if "." in decimal_marks(t) and number(t) in values]
    if len(equal) > 1:
        raise InputError(
            f"{cell!r} could be {' or '.join(repr(texts[i]) for i in equal)}. Write it as the "
            "study does; in a spreadsheet, format the column as text."
        )
    return choice.known_codes[equal[0]] if equal else float(choice.encoded(cell, name))
