"""Finding a table's row of column names, and the names that a user may call a column by."""

import re
from collections.abc import Sequence
from typing import Any

from ..domain import name_key
from .numerals import is_number

PREAMBLE = 200  # rows in which the header is looked for
FORMULA = ("=", "+", "-", "@")  # what makes a spreadsheet run a cell
ELEMENT = re.compile(r"(.+)\[(\d+(?:,\d+)*)\]")  # y[3,4], one value of an array output
UNIT = re.compile(r"(\s+\(.*\)|\s*\[(?![\d,]+\]$).*\])$")  # as in "T (K)" and "r [mm]"
PARAMETER = r"(P\d+) - ([^,;\t\n]+)"  # how ANSYS Workbench names a column: "P2 - r [mm]"


def clean(cell: Any) -> str:
    """A cell as a name, without the apostrophe that keeps a spreadsheet from running it."""
    name = str(cell).strip()
    return name[1:] if name.startswith("'") and name[1:].startswith(FORMULA) else name


def inert(text: str) -> str:
    """Text for a CSV cell: after an apostrophe, if a spreadsheet would run it as a formula."""
    return (
        f"'{text}" if text.lstrip("' \t\r\n").startswith(FORMULA) and not is_number(text) else text
    )


def keys(name: str) -> set[str]:
    """What a column answers to: its name, with or without its unit, and ANSYS's two parts."""
    forms = {name}
    if parameter := re.fullmatch(PARAMETER, name):
        forms |= set(parameter.groups())
    return {name_key(short) for form in forms for short in (form, UNIT.sub("", form))}


def found(names: Sequence[str], expected: Sequence[str]) -> int:
    """How many of the expected columns a row names."""
    known = {key for name in names for key in keys(name)}
    known |= {match[1] for key in known if (match := ELEMENT.fullmatch(key))}
    return len(known & set(map(name_key, expected)))


def count_words(cells: Sequence[str]) -> int:
    """How many cells hold text, and not a number."""
    return sum(bool(cell.strip()) and not is_number(cell) for cell in cells)


def renamed(names: Sequence[str], expected: Sequence[str]) -> dict[int, str]:
    """By column, the expected names that are in the table only in a longer form."""
    present, taken = set(map(name_key, names)), set(map(name_key, expected))
    changes: dict[int, str] = {}
    for name in expected:
        if name_key(name) not in present:
            free = [j for j, other in enumerate(names) if name_key(other) not in taken]
            matches = [j for j in free if name_key(name) in keys(names[j])]
            changes |= {matches[0]: name} if len(matches) == 1 else {}
    return changes
