"""Writing a command's file, never in place of one that may hold something of the user's."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import files
from ..arrays import Array, counted
from ..campaign.command import checksum
from ..campaign.ledger import Ledger
from ..errors import InputError
from .columns import Table
from .tables import FORMATS, as_text, count_cells, read_table, write_table

_ROUNDED = 0.01  # the share of an axis by which a point in a file may differ from the store's


@dataclass(frozen=True)
class Destination:
    """A file that a command is to write. It is checked on creation, and again when written.

    A hidden file beside it records the command and a checksum, so that the command knows its own
    untouched output.

    Attributes:
        sources: what the command reads.
        expendable: whether an existing file holds only what is also kept elsewhere.
        advice: what to tell the user to do with a file that may not be replaced.
    """

    path: Path
    command: str
    sources: Sequence[Path | None]
    expendable: Callable[[Path], bool] = lambda _: False
    advice: str = "Remove it"

    def __post_init__(self) -> None:
        path = self.path
        for source in filter(None, self.sources):
            both = path.exists() and source.exists()
            if path.samefile(source) if both else path.resolve() == source.resolve():
                raise InputError(
                    f"`{self.command}` reads {source}, so it will not overwrite it as {path}. "
                    "Name another file."
                )
        empty = not path.exists() or (path.is_file() and not path.stat().st_size)
        if not (empty or (path.is_file() and (self._untouched() or self.expendable(path)))):
            raise InputError(
                f"{path} exists, and is not as `{self.command}` wrote it, so it is not "
                f"overwritten. {self.advice}, or name another file."
            )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Gives a temporary path to write to, which then replaces the file in one step."""
        with files.replacing(self.path) as draft:
            yield draft
            stamp = self._stamp(draft)
            self.__post_init__()
        # Without the record, at worst a rerun is refused.
        with suppress(OSError), files.replacing(self._record) as draft:
            draft.write_bytes(stamp)

    @property
    def _record(self) -> Path:
        return (path := self.path.resolve()).with_name(f".{path.name}.written")

    def _stamp(self, path: Path) -> bytes:
        return f"{self.command} {checksum(path)}\n".encode()

    def _untouched(self) -> bool:
        return os.path.isfile(self._record) and self._record.read_bytes() == self._stamp(self.path)


def all_told(path: Path, store: Path, outputs: Sequence[str]) -> bool:
    """Whether every cell of a table is a name, a point of this store or a result that it has."""
    from scipy.spatial import KDTree  # slow to import, and every command loads this file

    try:
        ledger = Ledger.read(store)
        domain, inputs = ledger.domain, ledger.domain.names
        table = read_table(path, [*inputs, *outputs], domain=domain)
        X = table.points(inputs)
        done = y = X[:0]
        understood = X.size + len(inputs) + _row_numbers(table)
        if sum(map(bool, table.names)) > len(inputs):
            done, y = table.runs(inputs, outputs, unfinished=True)
            y = y.reshape(len(y), int(np.prod(y.shape[1:])))
            understood += y.size + y.shape[1]
        if count_cells(table) != understood:
            return False
    except Exception:  # whatever the reader's error, a file that cannot be read must be kept
        return False
    runs = [*zip(ledger.X, ledger.y, strict=True), *(run[:2] for run in ledger.withdrawn)]
    told = {(*np.ravel(x), *np.ravel(values)) for x, values in runs}
    tried = np.vstack([ledger.X, *(failure.x for failure in ledger.failures)])
    told |= set(map(tuple, tried))  # for a row that says only that its run failed
    for x, values in zip(done, y, strict=True):
        if (*x, *(values if np.isfinite(values).all() else ())) not in told:
            return False
    sides = np.where(domain.free, domain.high - domain.low, 1)
    known = KDTree(
        np.vstack([tried, ledger.pending, ledger.planned, *(x for x, _ in runs)]) / sides
    )
    return bool((known.query(X / sides, p=np.inf)[0] <= _ROUNDED).all())


def _row_numbers(table: Table) -> int:
    """How many cells of an unnamed first column only number the rows, as pandas' index does."""
    if not table.names or table.names[0]:
        return 0
    cells = set(map(str, table.cells[0])) - {""}
    return len(cells) if cells == set(map(str, range(len(table.lines)))) else 0


def table_destination(out: Path | None, *terms: Any, **more: Any) -> Destination | None:
    """Where a table goes; None for standard output. The other arguments are `Destination`'s."""
    return None if out is None else Destination(files.destination(out, *FORMATS), *terms, **more)


def deliver(columns: dict[str, Array], destination: Destination | None) -> str | bytes:
    """Writes a table, and returns what is to be printed."""
    if destination is None:
        return as_text(columns).encode()
    with destination.writing() as draft:
        write_table(draft, columns)
    return f"Wrote {counted(len(next(iter(columns.values()))), 'row')} to {destination.path}"
