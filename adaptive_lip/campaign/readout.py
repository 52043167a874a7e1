"""Reading a program's output from what it printed, or from a file that it wrote."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..domain import find_column
from ..errors import InputError
from ..outputs import Curve
from .headers import renamed
from .numerals import BadCell, is_number, number, read_numbers
from .text_layout import COMMENT, GAP
from .text_tables import decode, read_text

COLOUR = re.compile(r"\x1b\[[\d;]*m")  # a terminal's escape code


@dataclass(frozen=True)
class Readout:
    """Where in a file the output stands. `Command` describes the attributes."""

    pattern: re.Pattern[str] | None = None
    column: str | int | None = None
    axis: str | int | None = None
    columns: Sequence[str] | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.pattern is not None and not self.pattern.groups:
            raise InputError(
                rf"pattern needs a group, as in 'drag = (\S+)'; got {self.pattern.pattern!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal must be "." or ","; got {self.decimal!r}.')
        if self.column is None and (self.axis is not None or self.columns):
            raise InputError("axis and columns go with column, which picks the output.")
        if self.column is not None and (self.pattern or self.column == self.axis):
            raise InputError("column is given without pattern, and must differ from axis.")
        for key in (self.column, self.axis):
            if not (isinstance(key, str | None) or (isinstance(key, int) and key > 0)):
                raise InputError(f"A column is a name, or a number counted from 1; got {key!r}.")
            if key is not None and self.columns:
                _position(key, list(self.columns))

    def __call__(self, path: Path, *, last_line: bool) -> float | Array:
        """Raises a ValueError or an OSError that says why, if the file has no output."""
        if self.column is not None:
            return self._column(path, self.column)
        if path.suffix == ".npy":
            return np.load(path, allow_pickle=False)
        text = COLOUR.sub("", re.sub("\r\n?", "\n", decode(path.read_bytes())))
        if self.pattern is not None:
            found = list(self.pattern.finditer(text))
            if not found:
                raise ValueError(f"nothing matches '{self.pattern.pattern}'.")
            lines = [" ".join(found[-1].groups(""))]
        elif last_line:
            lines = text.strip().splitlines()[-1:]
        else:
            lines = list(filter(str.strip, COMMENT.sub("", text).splitlines()))
        y = np.array(self._numbers(lines)).squeeze()
        if not y.size:
            raise ValueError("it holds no numbers.")
        return y if y.ndim else float(y)

    def _numbers(self, lines: list[str]) -> list[list[float]]:
        """A comma stands between numbers, unless it could as well be part of one."""
        rows = [re.findall(r"[^\s;]+", GAP.sub(" ", line)) for line in lines]
        joined = [word.strip(",") for row in rows for word in row if "," in word.strip(",")]
        if self.decimal is None and joined and all(map(is_number, joined)):
            raise ValueError(
                f'{joined[0]!r} could be one number or two. Give the command decimal = "," if the '
                'comma is a decimal mark, or decimal = "." if it stands between numbers.'
            )
        word = r"[^\s\[\],]+(?:,\d[^\s\[\],]*)*" if self.decimal == "," else r"[^\s\[\],]+"
        try:
            return [
                [number(text, self.decimal or ".") for text in re.findall(word, " ".join(row))]
                for row in rows
            ]
        except ValueError as error:
            raise ValueError(f"{error} Pick the output with `pattern` or `column`.") from None

    def _column(self, path: Path, column: str | int) -> float | Array:
        picks = [column] if self.axis is None else [column, self.axis]
        expected = [key for key in picks if isinstance(key, str)]
        table = read_text(path, expected, self.decimal, header=bool(expected) and not self.columns)
        width = table.cells.shape[1]
        names = list(self.columns or table.names or (f"column {j + 1}" for j in range(width)))
        if len(names) != width or not len(table.cells):
            raise ValueError(f"it has {len(table.cells)} rows of {width} cells, under {names}.")
        used = [_position(key, names) for key in picks]
        try:
            values = read_numbers([table.cells[j] for j in used], self.decimal, table.separator)
        except BadCell as bad:
            problem = str(bad).replace("--decimal", "`decimal`")
            raise ValueError(f"row {table.cells.index[bad.row]}: {problem}") from None
        if self.axis is None:
            return values[:, 0] if len(values) > 1 else float(values[0, 0])
        curve: Any = values[:, 0].view(Curve)
        name = self.axis if isinstance(self.axis, str) else names[used[1]]
        curve.axis = {"name": name, "values": values[:, 1]}
        return curve


def _position(key: str | int, names: list[str]) -> int:
    if isinstance(key, int):
        if key > len(names):
            raise InputError(f"There is no column {key} among {len(names)}.")
        return key - 1
    longer = renamed(names, [key])
    return next(iter(longer)) if longer else names.index(find_column(key, names, "The output"))
