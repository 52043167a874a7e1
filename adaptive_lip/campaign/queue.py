"""The points of a campaign that have no outcome yet."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..arrays import Array
from ..domain import Domain
from .waiting import Waiting, keys_of, rows_of


class Queue:
    """A point is `planned`, then `pending` once handed out. Each is known by its key.

    `write(statement, rows)` is given the SQL that makes the same change in a store.

    Attributes:
        held: the pending points that this process is running. A store has them as planned, so
            they are run again if the process dies.
    """

    def __init__(self, domain: Domain, write: Callable[[str, list[Any]], None]) -> None:
        self.planned, self.pending, self.held = Waiting(domain), Waiting(domain), set[bytes]()
        self._domain, self._write, self._last_id = domain, write, 0

    def load(self, rows: Iterable[tuple[int, bytes, bool]]) -> None:
        """Starts again from a store's rows: id, key, and whether it is pending."""
        self.planned.ids.clear()
        self.pending.ids.clear()
        for number, key, pending in rows:
            (self.pending if pending or key in self.held else self.planned).add(key, number)
            self._last_id = max(self._last_id, number)

    def extend(self, keys: Iterable[bytes]) -> None:
        """Plans points. Every call is of a point that came this way, so none is made outside."""
        rows, X = [], rows_of(keys, len(self._domain.names))
        for key in keys_of(X[self._domain.contains(X)]):
            if key not in self.planned.ids and key not in self.pending.ids:
                self._last_id += 1
                self.planned.add(key, self._last_id)
                rows.append((self._last_id, key))
        self._write("INSERT OR REPLACE INTO queue VALUES (?, ?, 0)", rows)

    def replace(self, X: Array) -> None:
        """A new plan, in place of the points that are not yet handed out."""
        self.delete(self.planned.ids.values())
        self.planned.ids.clear()
        self.extend(keys_of(X))

    def take(self, n: int, held: bool) -> list[bytes]:
        ids = self.planned.ids
        taken = dict(ids.popitem(last=False) for _ in range(min(n, len(ids))))
        for key, number in taken.items():
            self.pending.add(key, number)
        if held:
            self.held.update(taken)
        else:
            self._write("UPDATE queue SET pending = 1 WHERE id = ?", [(i,) for i in taken.values()])
        return list(taken)

    def put_back(self, keys: list[bytes]) -> list[tuple[int]]:
        """Moves pending points to the front of the plan, in memory. Returns their ids."""
        moved = []
        for key in reversed(keys):
            if (number := self.pending.ids.pop(key, None)) is not None:
                self.planned.add(key, number, first=True)
                self.held.discard(key)
                moved.append((number,))
        return moved

    def clear(self, X: Array, new: list[bool]) -> Array:
        """Removes the points that told rows stand for. A row that is not new must match exactly.

        Returns X, with each row that is a rounding of such a point replaced by that point.
        """
        asked, left = X.copy(), []
        for row, key in enumerate(keys_of(X)):
            if not self.remove(key) and new[row]:
                left.append(row)
        rows = np.array(left, dtype=np.intp)
        for waiting in (self.pending, self.planned):
            points, removed = waiting.remove_rounded(X[rows])
            self.delete(removed)
            found = ~np.isnan(points[:, 0])
            asked[rows[found]], rows = points[found], rows[~found]
        return asked

    def remove(self, key: bytes) -> bool:
        if number := self.pending.ids.pop(key, None) or self.planned.ids.pop(key, None):
            self.delete([number])
        return bool(number)

    def delete(self, ids: Iterable[int]) -> None:
        """Removes rows from the store alone."""
        self._write("DELETE FROM queue WHERE id = ?", [(number,) for number in ids])
