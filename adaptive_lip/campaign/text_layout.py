"""What the first lines of a text file show: the separator, the header and where the rows start."""

import csv
import re
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from .headers import PARAMETER, clean, count_words, found
from .numerals import is_number

LETTER = re.compile(r"(?<![\d.])[^\W\d]")  # one that is not an exponent's
SPACES = " "  # as a separator, any run of spaces and tabs
SEPARATORS = (";", "\t", ",", SPACES)  # the earlier one wins a tie
MARK = r"[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|[%!]|//)"  # starts a comment; #DIV/0! is a cell
COMMENT = re.compile(rf"^{MARK}[^\r\n]*|^[-=][-= \t]{{3,}}(?=\r?$)", re.MULTILINE)  # or a rule
# What may stand before the first name: a comment's mark, and a label such as Tecplot's.
LEAD = re.compile(rf"^({MARK}[#%!]*)?( *(columns|fields|variables) *[:=])?", re.IGNORECASE)
# Between spaces, a name is in quotes, or is a word with any unit after it.
WORD = re.compile(r'"[^"]*"|(?:[^\s(\[]|\([^)]*\)|\[[^\]]*\])+(?: (?:\([^)]*\)|\[[^\]]*\]))?')
# In rows set off by spaces: a vector's parentheses, a comment at the end, and the place where
# fixed-width numbers touch, as in 1.0E+00-2.0E+00.
GAP = re.compile(
    r"(?<!nan)\((?![\d.,]+\))(?=[-+\d.(n \t])|(?<=[\d.)nf \t])\)"  # (1.5) may mean -1.5, and stays
    r"|[ \t][#!] .*|(?<=[eEdD][-+]\d\d)(?=-\d*\.)"
)


class Layout(NamedTuple):
    """One way to read a file. `start` counts the lines above its rows, of `width` cells each."""

    separator: str
    names: list[str] | None
    start: int
    width: int


def find_layout(head: list[str], expected: Sequence[str], header: bool) -> Layout:
    """The likeliest reading of a file's first lines."""
    _, bare = max((_without_header(head, mark) for mark in SEPARATORS), key=itemgetter(0))
    # Rows of nothing but numbers cannot be the header, so only the first of them is looked at.
    last = max((i for i, line in enumerate(head) if LETTER.search(line)), default=0)
    end = next((i for i in range(last + 1, len(head)) if re.search(r"\d", head[i])), len(head))
    headed = [
        (score, layout)
        for separator in (SEPARATORS if header else ())
        for score, layout in _headers(head[: end + 1], separator, expected)
        if score[0] or layout.start <= bare.start  # a row of numbers is text to another separator
    ]
    return max(headed, key=itemgetter(0))[1] if headed else bare


def _without_header(head: list[str], separator: str) -> tuple[Any, Layout]:
    """The rows start at the first line that is mostly numbers. The score is how many it has."""
    for start, line in enumerate(head):
        if _mostly_numbers(row := split_row(line, separator)):
            rows = (split_row(line, separator) for line in head[start:])
            width = max(len(row) - (not row[-1]) for row in rows if row)
            return sum(map(is_number, row)), Layout(separator, None, start, width)
    return 0, Layout(separator, None, len(head), 1)


def _headers(head: list[str], separator: str, expected: Sequence[str]) -> Iterator[Any]:
    """Each line that could be the header, with its score.

    The best has the most expected names, then as many names as the row below has cells, then the
    most names. Of equals, it is the last one above the first rows.
    """
    parameters = {
        match[1]: match[0].strip()
        for line in head
        if COMMENT.match(line)
        for match in re.finditer(PARAMETER, line)
    }
    below, width = len(head), 0  # the next row that holds a number, and its length
    for i, line in reversed(list(enumerate(head))):
        row = split_row(line, separator)
        if not _mostly_numbers(row) or found(row, expected):
            names = split_names(line, separator, head[below] if width else "", expected)
            names = [parameters.get(name, name) for name in names]
            known, fits = found(names, expected), len(names) == width
            if known or (count_words(names) and (fits or not COMMENT.match(line))):
                score = known, fits, count_words(names), -below, i - below
                yield score, Layout(separator, names, i + 1, width)
        if any(map(is_number, row)):
            below, width = i, len(row) - (not row[-1])


def split_row(line: str, separator: str) -> list[str]:
    """A line as a row of the table. A comment has no cells."""
    if COMMENT.match(line):
        return []
    if separator != SPACES:
        return _split(line, separator)
    cells = re.findall(r'"[^"]*"|\S+', GAP.sub(" ", line))
    return [] if any(cell.endswith((",", ";")) for cell in cells) else cells


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.splitlines())
    rows = csv.reader([line], delimiter=separator, skipinitialspace=True)
    row = next(rows) if '"' in line else line.split(separator)  # csv limits a cell's length
    return [cell.strip() for cell in row]


def _mostly_numbers(row: list[str]) -> bool:
    return sum(map(is_number, row)) >= max(count_words(row), 1)


def split_names(line: str, separator: str, below: str, expected: Sequence[str]) -> list[str]:
    """A line as the names over the row `below`."""
    # A mark is kept if it belongs to an expected name, such as "% load".
    own = tuple(name for name in expected if COMMENT.match(name))
    bare = line if line.startswith(own) else LEAD.sub("", line)
    width = len(split_row(below, separator))
    if separator == SPACES:
        return _spaced_names(bare.strip(), below, width)
    names = [clean(cell) for cell in _split(bare, separator)]
    while names and not names[-1]:
        names.pop()
    # A mark in a cell of its own heads a column of row numbers only if the rows have one.
    return names[1:] if bare != line and names[:1] == [""] and len(names) == width + 1 else names


def _spaced_names(line: str, below: str, width: int) -> list[str]:
    """Names may hold spaces themselves, so this takes the first split that fits the row below."""
    if line.startswith('("'):  # Fluent puts the whole header in parentheses
        line = line.strip("()")
    words = WORD.findall(line)
    splits = [
        re.split(r"\s{2,}|\t", line),
        words,
        re.split(r"\s{2,}|\t|(?<=[)\]])\s(?![(\[])", line),  # COMSOL, after a long name's unit
        re.sub(r"[()]", " ", line).split() if "(" in below else [],  # a name for each component
    ]
    sizes = _vector_sizes(below)
    for split in splits:
        names = [clean(name.strip('"')) for name in split]
        if names and len(names) == width:
            return names
        if sizes and len(names) == len(sizes) and not any(name.startswith("(") for name in names):
            return [
                f"{name.split('(')[0].strip()}[{k}]" if size > 1 else name
                for name, size in zip(names, sizes, strict=True)
                for k in range(size)
            ]
    return [clean(word.strip('"')) for word in words]


def _vector_sizes(line: str) -> list[int]:
    """How many numbers each entry of a row has: [1, 3] for "0.1 (1 2 3)"."""
    sizes, depth = [], 0
    for word in re.findall(r"[()]|[^\s()]+", line):
        if not depth:
            sizes.append(0)
        depth += (word == "(") - (word == ")")
        sizes[-1] += word not in "()"
    return sizes
