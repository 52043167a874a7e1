"""Points that wait for their run, and finding the one that a rounded result belongs to."""

from collections import OrderedDict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from ..arrays import Array
from ..domain import HALF_DIGIT, Domain

# A told value stands for an asked one if it is within CLOSE of it, or if it is a rounding of it
# and within FARTHEST. Both are shares of the axis's length.
CLOSE, FARTHEST = 0.01, 0.1
FLOAT = np.dtype("<f8")


def keys_of(rows: Array) -> list[bytes]:
    """Each row as the bytes that stand for it, in memory and in a store."""
    data = rows.astype(FLOAT, copy=False).tobytes()
    size = len(data) // max(len(rows), 1)
    return [data[i * size : (i + 1) * size] for i in range(len(rows))]


def rows_of(keys: Iterable[bytes], width: int) -> Array:
    return np.frombuffer(b"".join(keys), FLOAT).reshape(-1, width).astype(np.float64)


class Waiting:
    """Distinct points in order. `ids` maps each one's key to its row in the store's queue."""

    def __init__(self, domain: Domain, ids: Iterable[tuple[bytes, int]] = ()) -> None:
        self.domain = domain
        self.ids = OrderedDict(ids)
        self._search: tuple[list[bytes], Array, Any] | None = None  # may list points since removed

    @property
    def X(self) -> Array:
        return rows_of(self.ids, len(self.domain.names))

    def add(self, key: bytes, number: int, *, first: bool = False) -> None:
        self.ids[key] = number
        self.ids.move_to_end(key, last=not first)
        self._search = None

    def remove_rounded(self, X: Array) -> tuple[Array, list[int]]:
        """Removes the point that each row is a rounding of. Gives them, or NaN, and their ids."""
        matched, removed = np.full_like(X, np.nan), list[int]()
        if not (self.ids and len(X)):
            return matched, removed
        if self._search is None:
            from scipy.spatial import KDTree  # slow to import, and exact values never need it

            self._search = list(self.ids), self.X, KDTree(self._unit(self.X))
        keys, asked, tree = self._search
        told = self._unit(X)
        inside = self.domain.box.admits(X)  # the others were clipped, so their gaps are too small
        nearest, _ = tree.query(told, p=np.inf, distance_upper_bound=FARTHEST)
        for row in np.argsort(nearest, kind="stable")[: np.isfinite(nearest).sum()]:
            if not self.ids:
                break
            digit = np.array([last_digit(value) for value in X[row].tolist()])
            near = np.array(tree.query_ball_point(told[row], FARTHEST, p=np.inf), dtype=np.intp)
            gap = abs(tree.data[near] - told[row])
            rounded = abs(asked[near] - X[row]) <= HALF_DIGIT * digit
            fits = (rounded[:, self.domain.free] | (inside[row] & (gap <= CLOSE))).all(axis=1)
            fits &= (asked[near] == X[row])[:, list(self.domain.choices)].all(axis=1)
            for i in near[fits][np.argsort(gap[fits].sum(axis=1))]:
                if keys[i] in self.ids:
                    removed.append(self.ids.pop(keys[i]))
                    matched[row] = asked[i]
                    break
        return matched, removed

    def _unit(self, X: Array) -> Array:
        return self.domain.to_unit(np.clip(X, self.domain.low, self.domain.high))


def last_digit(value: float) -> float:
    """The place value of the last digit that is not 0: 0.01 for 0.42, and 10 for 290."""
    return 10.0 ** int(Decimal(repr(value)).normalize().as_tuple().exponent)
