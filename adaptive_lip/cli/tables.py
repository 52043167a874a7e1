"""Tables of numbers in and out: CSV, TSV, Parquet, xlsx and npz, with columns matched by name."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ..arrays import Array, Mask
from ..domain import find_column, name_key
from ..errors import InputError, nearest_name
from .numerals import BadCell, read_numbers

TEXT = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
FORMATS = (*TEXT, ".parquet", ".xlsx", ".npz")
PREAMBLE = 200  # rows in which the header is looked for
FORMULA = ("=", "+", "-", "@")  # what makes a spreadsheet run a cell
ELEMENT = re.compile(r"(.+)\[(\d+(?:,\d+)*)\]")  # y[3,4], one value of an array output
NUMERIC = r"\W*\d"  # how a cell starts if it is meant as a number
SHEET_ROWS, SHEET_COLUMNS = 2**20, 2**14  # Excel's limits


@dataclass(frozen=True)
class Table:
    """A file's cells as they were written. Only the columns that are asked for must be numbers.

    Attributes:
        cells: a DataFrame with numbered columns, and "" for an empty cell. Its index is the number
            of each row, as an editor or a spreadsheet shows it.
        decimal: "." or "," if the user said which; `separator` is that of a text file.
    """

    path: Path
    names: list[str]
    cells: Any
    decimal: str | None = None
    separator: str | None = None

    @property
    def lines(self) -> Sequence[int]:
        return self.cells.index

    def others(self, outputs: Sequence[str]) -> list[str]:
        """The columns that hold numbers, apart from `outputs`."""
        taken = {j for name in outputs for j in self._find(name).ravel()}
        numeric = self.cells.astype(str).apply(lambda cells: cells.str.match(NUMERIC)).any()
        return [name for j, name in enumerate(self.names) if j not in taken and name and numeric[j]]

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
        return X[done], y[done]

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
        try:
            values = read_numbers([self.cells[j] for j in used], self.decimal, self.separator)
        except BadCell as bad:
            raise self._error(bad.row, used[bad.column], str(bad)) from None
        X, y = values[:, : len(first)], values[:, len(first) :]
        self._refuse(~np.isfinite(X), first, "Every input needs a finite value.")
        empty = (self.cells[second] == "").to_numpy(bool)
        return X, y.reshape(len(y), *blocks[0].shape) if len(blocks) == 1 else y, empty, second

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
            found = "the cell is empty" if cell == "" else f"the cell holds {cell}"
            raise self._error(row, columns[column], f"{found}. {fix}")

    def _error(self, row: int, column: int, problem: str) -> InputError:
        where = f"row {self.lines[row]}, column {self.names[column]!r}"
        return InputError(f"{self.path}, {where}: {problem}")


def read_table(
    path: Path, expected: Sequence[str], *, decimal: str | None = None, sheet: str | None = None
) -> Table:
    """Reads a file. Its header is the row that has the most of the `expected` column names."""
    kind = path.suffix.lower()
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , and not {decimal!r}.")
    if sheet is not None and kind != ".xlsx":
        raise InputError(f"--sheet is for .xlsx files, which {path} is not.")
    if kind in (".xls", ".ods", ".npy"):
        raise InputError(f"{path} cannot be read. Save it as one of {', '.join(FORMATS)}.")
    try:
        if kind in (".parquet", ".npz"):
            frame = _parquet(path) if kind == ".parquet" else _npz(path, expected)
            cells = frame.set_axis(range(frame.shape[1]), axis=1).rename(lambda row: row + 1)
            return Table(path, list(frame), cells, decimal)
        if kind == ".xlsx":
            return _below_header(path, _sheet(path, expected, sheet), expected, decimal, None)
        splits = {mark: _split(path, mark) for mark in ";\t,"}
        separator = max(splits, key=lambda mark: _header(splits[mark], expected)[0])
        return _below_header(path, splits[separator], expected, decimal, separator)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as CSV UTF-8.") from None
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def count_cells(table: Table) -> int:
    """How many cells and comments the table's file has, including those that reading skips."""
    if table.separator:
        return int((_split(table.path, table.separator) != "").sum().sum())
    if table.path.suffix.lower() == ".xlsx":
        import openpyxl

        book = openpyxl.load_workbook(table.path)
        cells = (cell for sheet in book.worksheets for row in sheet.rows for cell in row)
        others = len(book.sheetnames) - 1
        return others + sum((cell.value is not None) + bool(cell.comment) for cell in cells)
    if table.path.suffix.lower() == ".npz":
        with np.load(table.path, allow_pickle=False) as file:
            return len(table.names) + sum(array.size for array in file.values())
    return len(table.names) + int((table.cells != "").sum().sum())


def write_table(path: Path, columns: Mapping[str, Array]) -> None:
    """Writes arrays of n rows so that each number reads back exactly. An array output gets a
    column for each element, as y[0], y[1], except in an .npz file."""
    kind = check_format(path)
    if kind == ".npz":
        with path.open("wb") as file:
            np.savez(file, **dict[str, Any](columns))
    elif kind == ".parquet":
        _frame(dict(_flat(columns))).to_parquet(path, index=False)
    elif kind == ".xlsx":
        _write_sheet(path, dict(_flat(columns)))
    else:
        path.write_text(as_text(columns, TEXT[kind]), "utf-8")


def check_format(path: Path) -> str:
    """The format of a file to be written, so that it can be refused before any work is done."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} must end in one of {', '.join(FORMATS)}.")
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
    return path.suffix.lower()


def check_names(columns: Iterable[tuple[str, Any]]) -> None:
    """Refuses columns that could not be told apart in a file."""
    columns = list(columns)
    for names in ([n for n, _ in columns], [n for pair in columns for n, _ in _flat(dict([pair]))]):
        if twice := [name for name, times in Counter(names).items() if times > 1]:
            raise InputError(
                f"Two columns would be called {twice[0]!r}. Rename an input or an output."
            )


def as_text(columns: Mapping[str, Array], separator: str = ",") -> str:
    flat = {f"'{name}" if name.startswith(FORMULA) else name: c for name, c in _flat(columns)}
    return _frame(flat).to_csv(sep=separator, index=False, na_rep="nan", lineterminator="\n")


def _frame(data: Any, **options: Any) -> Any:
    import pandas  # slow to import, and --help must be quick

    return pandas.DataFrame(data, **options)


def _flat(columns: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, array in columns.items():
        for index in np.ndindex(array.shape[1:]):
            yield f"{name}[{','.join(map(str, index))}]" if index else name, array[:, *index]


def _split(path: Path, separator: str) -> Any:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter=separator, skipinitialspace=True))
    return _frame(zip_longest(*rows, fillvalue=""), dtype=object).T


def _name(cell: Any) -> str:
    name = str(cell).strip()
    return name[1:] if name.startswith("'") and name[1:].startswith(FORMULA) else name


def _header(rows: Any, expected: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The likeliest header: its counts of expected names and of text cells, and its index."""
    wanted, scores = set(map(name_key, expected)), []
    for row in rows.head(PREAMBLE).to_numpy():
        keys = [key for cell in row if (key := name_key(_name(cell)))]
        found = {*keys, *(match[1] for key in keys if (match := ELEMENT.fullmatch(key)))}
        scores.append((len(wanted & found), sum(not re.match(NUMERIC, key) for key in keys)))
    best = max(scores, default=(0, 0))
    return best, scores.index(best) if scores else 0


def _below_header(
    path: Path, rows: Any, expected: Sequence[str], decimal: str | None, separator: str | None
) -> Table:
    score, top = _header(rows, expected)
    if not any(score):
        raise InputError(f"{path} has no row of column names; it needs {', '.join(expected)}.")
    names = [_name(cell) for cell in rows.iloc[top]]
    while not names[-1]:
        names.pop()
    width = len(names)
    cells = rows.iloc[top + 1 :].rename(lambda row: row + 1).replace(r"^\s+$", "", regex=True)
    filled = cells != ""
    if separator and score[0] and (extra := filled.iloc[:, width:].any(axis=1)).any():
        raise InputError(
            f"{path}, row {extra.idxmax()}, column {width + 1}: there are more cells than the "
            f"{width} names in row {top + 1}. A number with a comma in it needs quotes, or "
            "semicolons between the columns."
        )
    return Table(path, names, cells.loc[filled.any(axis=1), : width - 1], decimal, separator)


def _sheet(path: Path, expected: Sequence[str], name: str | None) -> Any:
    import pandas

    book = pandas.read_excel(
        path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    # Only a cell such as #DIV/0! is NaN here, and it must not pass for a run marked as failed.
    sheets = {title: rows.fillna("#ERROR") for title, rows in book.items()}
    if name is not None:
        if name not in sheets:
            raise InputError(f"{path} has no sheet {name!r}. {nearest_name(name, sheets)}")
        return sheets[name]
    found = {title: _header(rows, expected)[0][0] for title, rows in sheets.items()}
    best = [title for title in found if found[title] == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise InputError(f"{path} has these columns on the sheets {best}. Choose with --sheet.")
    return sheets[best[0]]


def _parquet(path: Path) -> Any:
    import pyarrow.parquet

    # Not pandas.read_parquet, which turns a null (not yet run) into NaN (failed).
    columns = pyarrow.parquet.read_table(path).to_pydict()
    named = {name: cells for name, cells in columns.items() if not name.startswith("__index_level")}
    return _frame(named, dtype=object).map(lambda cell: "" if cell is None else cell)


def _npz(path: Path, expected: Sequence[str]) -> Any:
    """Its arrays by name. One called X may hold all the inputs, in order."""
    with np.load(path, allow_pickle=False) as file:
        arrays = {name: array for name in file if (array := file[name]).ndim}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = {name: len(array) for name, array in arrays.items()}
        raise InputError(f"The arrays in {path} must have the same length; got {lengths}.")
    if "X" in arrays and arrays["X"].ndim == 2:
        X = arrays.pop("X")
        absent = [name for name in expected if name not in arrays]
        names = absent if len(absent) == X.shape[1] else [f"x{j}" for j in range(X.shape[1])]
        arrays = dict(zip(names, X.T, strict=True)) | arrays
    return _frame(dict(_flat(arrays)))


def _write_sheet(path: Path, columns: dict[str, Array]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    def cell(text: str, kind: str) -> Any:
        # By default pandas and openpyxl drop a number's 17th digit, and make "=a" a formula.
        made = WriteOnlyCell(sheet, text)
        made.data_type = kind
        return made

    if len(columns) > SHEET_COLUMNS or any(len(cells) >= SHEET_ROWS for cells in columns.values()):
        raise InputError(f"This table is too large for a sheet such as {path}. Use .parquet.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append([cell(name, "s") for name in columns])
    for row in zip(*(cells.tolist() for cells in columns.values()), strict=True):
        sheet.append([cell(repr(value), "n" if np.isfinite(value) else "s") for value in row])
    book.save(path)
