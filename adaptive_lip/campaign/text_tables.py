"""A table in a text file, as solvers and spreadsheets write it, read through pandas."""

import io
import re
import warnings
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from .headers import PREAMBLE, found
from .numerals import decimal_marks
from .text_layout import COMMENT, GAP, SPACES, Layout, find_layout, split_names, split_row

TELLING_CELLS = 1000  # in which a long table's decimal mark is looked for
# A line with its ending. A cell in quotes may hold line breaks.
LINE = re.compile(r'(?!\Z)(?:(?<![^,;\t\r\n])"[^"]*"|[^\r\n])*+(?:\r\n?|\n|\Z)')


class TextTable(NamedTuple):
    """A file's cells: text, or numbers where a whole column is plainly so.

    Attributes:
        names: of the columns; None if there is no header.
        cells: a DataFrame with numbered columns, and "" for an empty cell. Its index is the number
            of each row in the file.
        skipped: how many rows below the header are comments that hold a digit.
    """

    names: list[str] | None
    cells: Any
    separator: str
    skipped: int


def decode(data: bytes) -> str:
    """A file's text: as its byte-order mark says, or else UTF-8, or else Windows-1252."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def read_text(
    path: Path,
    expected: Sequence[str],
    decimal: str | None = None,
    *,
    header: bool = True,
    texts: Sequence[str] = (),
) -> TextTable:
    """Reads a table whose header, if it is to be used, has the most of the `expected` names.

    Args:
        texts: that some cells may hold, and that are neither numbers nor the start of a comment.
    """
    if not texts and (plain := _read_plain(path, expected, decimal, header)) is not None:
        return plain
    import pandas  # slow to import, and --help must be quick

    text = decode(path.read_bytes())
    if marked := "|".join(re.escape(cell) for cell in texts if COMMENT.match(cell)):
        text = re.sub(rf"^({marked})(?=[,;\t])", r'"\1"', text, flags=re.MULTILINE)
    head = [match[0] for match in islice(LINE.finditer(text), PREAMBLE)]
    layout, sample = _survey(path, head, expected, header)
    separator, names, start, _ = layout
    body = text[sum(map(len, head[:start])) :]
    comments, body = COMMENT.findall(body), COMMENT.sub("", body)
    body = GAP.sub(" ", body) if separator == SPACES else body
    for comment in comments if names and sample else ():
        again = split_names(comment, separator, head[start], expected)
        if again != names and sorted(again) == sorted(names or ()):
            raise InputError(f"{path} has a second header, in another order: {comment.strip()!r}.")
    try:
        cells = _parse(io.BytesIO(body.encode()), layout, sample, dtype=_text(), na_filter=False)
    except pandas.errors.ParserError as error:
        if long := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise _too_long(path, start + int(long[1]), int(long[2]) - 1) from None
        raise InputError(f"{path} cannot be read. A quote may be left open: {error}") from None
    # Empty rows go, and so does the header where joined files or a listing's pages repeat it.
    for unwanted in ([""] * cells.shape[1], *filter(None, [names])):
        rows = cells[cells[0].str.strip() == unwanted[0]].iloc[:, : len(unwanted)]
        for j, cell in enumerate(unwanted):
            rows = rows[rows[j].str.strip() == cell] if len(rows) else rows
        cells = cells.drop(rows.index)
    return _checked(path, cells, layout, sum(bool(re.search(r"\d", line)) for line in comments))


def _read_plain(
    path: Path, expected: Sequence[str], decimal: str | None, header: bool
) -> TextTable | None:
    """A long table whose rows need no tidying, with pandas converting the numbers as it reads.

    This is several times faster than reading the cells as text. Any other table gives None.
    """
    with path.open("rb") as file:
        lines = b"".join(islice(file, PREAMBLE)).splitlines(keepends=True)[:PREAMBLE]
        if len(lines) < PREAMBLE or b"\0" in lines[0]:  # the zero bytes of UTF-16
            return None
        if len(head := LINE.findall(decode(b"".join(lines)))) != PREAMBLE:
            return None
        layout, sample = _survey(path, head, expected, header)
        marks = map(decimal_marks, islice(chain(*sample), TELLING_CELLS))
        shown = {mark for mark in marks if len(mark) == 1}  # by cells that only one mark fits
        if len(shown) != 1 or decimal not in (None, *shown):
            return None
        file.seek(sum(map(len, lines[: layout.start])))
        options = {"decimal": (mark := shown.pop()), "keep_default_na": False, "na_values": [""]}
        try:
            cells = _parse(file, layout, sample, float_precision="round_trip", **options)
        except ValueError:  # such as a long comment, or another encoding
            return None
    gaps = [j for j in cells if cells[j].hasnans]
    cells = cells.dropna(how="all") if len(gaps) == cells.shape[1] else cells
    for j in cells:
        if cells[j].dtype.kind not in "fiu":
            cells[j] = cells[j].fillna("").astype(str).astype(_text())
            # Text where the first row has a number may be a comment, a header or a second style.
            numeric = j < len(sample[0]) and decimal_marks(sample[0][j])
            usual = rf"[-+\d{mark}eEdD ]*|-?(?:nan|NaN|inf)" if numeric else r"|\w[^()]*"
            if not cells[j].str.fullmatch(f"(?:{usual})").all():
                return None
        elif j in gaps and cells[j].hasnans:
            cells[j] = cells[j].astype(object).where(cells[j].notna(), "")
    return _checked(path, cells, layout, 0)


def _survey(
    path: Path, head: list[str], expected: Sequence[str], header: bool
) -> tuple[Layout, list[list[str]]]:
    """The layout, and the rows among the first lines.

    More names than any row has cells are refused, unless the rest are outputs still to come.
    """
    separator, names, start, _ = layout = find_layout(head, expected, header)
    sample = [row for line in head[start:] if any(row := split_row(line, separator))]
    width = max(map(len, sample), default=len(names or ()))
    if (
        names
        and len(names) > width
        and (separator == SPACES or found(names, expected) < len(names))
    ):
        raise InputError(
            f"{path}, row {start}: there are {len(names)} names, {names}, over rows of {width} "
            "cells. Put a name in double quotes if it holds the separator, or give the names "
            "with --columns."
        )
    return layout._replace(width=len(names)) if names else layout, sample


def _text() -> Any:
    import pandas
    import pyarrow

    return pandas.ArrowDtype(pyarrow.string())


def _parse(file: Any, layout: Layout, sample: list[list[str]], **options: Any) -> Any:
    """The rows from a file's position on, each under its number in the file."""
    import pandas

    # From 3.1 on pandas is exact by default, and warns of the option that makes 2.2 so.
    with warnings.catch_warnings(action="ignore"):
        cells = pandas.read_csv(
            file,
            sep=r"\s+" if layout.separator == SPACES else layout.separator,
            names=range(max([layout.width, *map(len, sample)])),
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            **options,
        )
    cells.index += layout.start + 1
    return cells


def _checked(path: Path, cells: Any, layout: Layout, skipped: int) -> TextTable:
    """The table, unless a row has too many cells, or too few to tell which is which."""
    separator, names, _, width = layout
    for j in range(width, cells.shape[1]):
        if (extra := cells[j].astype(str).str.strip() != "").any():
            raise _too_long(path, extra.idxmax(), j)
    if separator == SPACES and (short := cells[width - 1] == "").any():
        raise InputError(
            f"{path}, row {short.idxmax()}: there are fewer than {width} cells, and spaces do not "
            "show which one is missing. Write nan for it, or start the line with #."
        )
    return TextTable(names, cells.iloc[:, :width], separator, skipped)


def _too_long(path: Path, line: int, width: int) -> InputError:
    return InputError(
        f"{path}, row {line}, column {width + 1}: there are more cells than the table has columns. "
        "A name may be missing. A number with a comma in it needs quotes, or semicolons between "
        "the columns."
    )
