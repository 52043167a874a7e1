"""Tables of numbers in and out: CSV, TSV, Parquet, xlsx and npz, with columns matched by name."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from ..arrays import Array
from ..campaign.headers import PREAMBLE, clean, count_words, found, inert, renamed
from ..campaign.text_tables import decode, read_text
from ..domain import Domain
from ..errors import InputError, nearest_name
from .columns import Table

TEXT = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
FORMATS = (*TEXT, ".parquet", ".xlsx", ".npz")
PLAIN = re.compile(r"[^\W\d][\w.-]*")  # a text that needs no quotes
SHEET_ROWS, SHEET_COLUMNS = 2**20, 2**14  # Excel's limits


def read_table(
    path: Path,
    expected: Sequence[str],
    *,
    domain: Domain | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    columns: str | None = None,
    outputs_from: Path | None = None,
) -> Table:
    """Reads a file. Its header is the row that has the most of the `expected` column names.

    Args:
        domain: whose text choices the file may hold.
        columns: names between commas for all the columns, in place of a header.
        outputs_from: a second file, whose columns go to the right of the first's.
    """
    choices = {domain.names[j]: c for j, c in domain.choices.items() if c.text} if domain else {}
    texts = [str(value) for choice in choices.values() for value in choice.known]
    table = _read_file(path, expected, decimal, sheet, columns is None, texts)
    if outputs_from is not None:
        more = _read_file(outputs_from, expected, decimal, sheet, columns is None, texts)
        if len(more.lines) != len(table.lines):
            raise InputError(
                f"{path} has {len(table.lines):,} rows, but {outputs_from} has "
                f"{len(more.lines):,}. Write nan for a run that gave no output."
            )
        right = more.cells.set_axis(table.lines).rename(columns=lambda j: j + len(table.names))
        table = replace(table, names=table.names + more.names, cells=table.cells.join(right))
    names = table.names if columns is None else [name.strip() for name in columns.split(",")]
    if len(names) != len(table.names):
        raise InputError(f"--columns has {len(names)} names, for {len(table.names)} columns.")
    changes = renamed(names, expected)
    notes = [f"The column {names[j]!r} is taken as {name}." for j, name in changes.items()]
    names = [changes.get(j, name) for j, name in enumerate(names)]
    return replace(table, names=names, notes=(*table.notes, *notes), choices=choices)


def _read_file(
    path: Path,
    expected: Sequence[str],
    decimal: str | None,
    sheet: str | None,
    header: bool,
    texts: Sequence[str],
) -> Table:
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
            return _below_header(path, _sheet(path, expected, sheet), expected, decimal, header)
        names, cells, separator, skipped = read_text(
            path, expected, decimal, header=header, texts=texts
        )
        if header and names is None:
            raise _no_header(path, expected)
        notes = (f"{skipped:,} lines among the rows of {path} are comments.",) * bool(skipped)
        return Table(path, names or [""] * cells.shape[1], cells, decimal, separator, notes)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def count_cells(table: Table) -> int:
    """How many cells and comments the table's file has, including those that reading skips."""
    if table.separator:
        lines = decode(table.path.read_bytes()).splitlines()
        rows = csv.reader(lines, delimiter=table.separator, skipinitialspace=True)
        return sum(bool(cell.strip()) for row in rows for cell in row)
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
    kind = path.suffix.lower()
    if kind == ".npz":
        with ZipFile(path, "w") as book:  # np.savez takes the name "file" for its own argument
            for name, array in columns.items():
                with book.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, array, allow_pickle=False)
    elif kind == ".parquet":
        _frame(dict(_flat(columns))).to_parquet(path, index=False)
    elif kind == ".xlsx":
        _write_sheet(path, dict(_flat(columns)))
    else:
        path.write_text(as_text(columns, TEXT[kind]), "utf-8")


def check_names(columns: Iterable[tuple[str, Any]]) -> None:
    """Refuses columns that could not be told apart in a file."""
    columns = list(columns)
    for names in ([n for n, _ in columns], [n for pair in columns for n, _ in _flat(dict([pair]))]):
        if twice := [name for name, times in Counter(names).items() if times > 1]:
            raise InputError(
                f"Two columns would be called {twice[0]!r}. Rename an input or an output."
            )


def as_text(columns: Mapping[str, Array], separator: str = ",") -> str:
    flat = {
        inert(name): list(map(inert, cells.tolist())) if cells.dtype.kind == "U" else cells
        for name, cells in _flat(columns)
    }
    # Quotes keep the spaces of a text, and keep a row that starts with # from being a comment.
    plain = all(
        PLAIN.fullmatch(text) for cells in flat.values() if type(cells) is list for text in {*cells}
    )
    return _frame(flat).to_csv(
        sep=separator,
        index=False,
        na_rep="nan",
        lineterminator="\n",
        quoting=csv.QUOTE_MINIMAL if plain else csv.QUOTE_NONNUMERIC,
    )


def _frame(data: Any, **options: Any) -> Any:
    import pandas  # slow to import, and --help must be quick

    return pandas.DataFrame(data, **options)


def _flat(columns: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, array in columns.items():
        for index in np.ndindex(array.shape[1:]):
            yield f"{name}[{','.join(map(str, index))}]" if index else name, array[:, *index]


def _header(rows: Any, expected: Sequence[str]) -> tuple[tuple[int, int], int]:
    """A sheet's likeliest header: its counts of expected names and of words, and its index."""
    lines = [list(map(clean, row)) for row in rows.head(PREAMBLE).to_numpy()]
    scores = [(found(names, expected), count_words(names)) for names in lines] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def _below_header(
    path: Path, rows: Any, expected: Sequence[str], decimal: str | None, header: bool
) -> Table:
    score, top = _header(rows, expected)
    if header and not any(score):
        raise _no_header(path, expected)
    names = list(map(clean, rows.iloc[top])) if any(score) else [""] * rows.shape[1]
    while header and not names[-1]:
        names.pop()
    cells = rows.iloc[top + any(score) :].rename(lambda row: row + 1)
    cells = cells.map(lambda cell: cell.strip() if isinstance(cell, str) else cell).astype(object)
    return Table(path, names, cells.loc[(cells != "").any(axis=1), : len(names) - 1], decimal)


def _no_header(path: Path, expected: Sequence[str]) -> InputError:
    return InputError(
        f"{path} has no row of column names; it needs {', '.join(expected)}. Add one, or name "
        "every column in order with --columns."
    )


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
    known = {title: _header(rows, expected)[0][0] for title, rows in sheets.items()}
    best = [title for title in known if known[title] == max(known.values())]
    if len(best) > 1 and known[best[0]]:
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

    def cell(value: str | float) -> Any:
        # By default pandas and openpyxl drop a number's 17th digit, and make "=a" a formula.
        made = WriteOnlyCell(sheet, value if isinstance(value, str) else repr(value))
        made.data_type = "s" if isinstance(value, str) or not np.isfinite(value) else "n"
        return made

    if len(columns) > SHEET_COLUMNS or any(len(cells) >= SHEET_ROWS for cells in columns.values()):
        raise InputError(f"This table is too large for a sheet such as {path}. Use .parquet.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(list(map(cell, columns)))
    for row in zip(*(cells.tolist() for cells in columns.values()), strict=True):
        sheet.append(list(map(cell, row)))
    book.save(path)
