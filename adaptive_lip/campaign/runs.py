"""The outcomes of calls: successful runs, failures, and outputs that are kept but not used."""

import json
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Array, Shape
from .waiting import keys_of, rows_of


class Failure(NamedTuple):
    """A run that gave no usable output: its point, of shape (D,), and why."""

    x: Array
    error: str

    @property
    def key(self) -> bytes:
        return keys_of(self.x[None])[0]


class Withdrawn(NamedTuple):
    """An output that is kept, and is left out of every fit and bound.

    Attributes:
        x: its point, shape (D,); or the points (n, D) of a vectorized call that was not understood.
        y: as the simulator gave it.
        failed: whether its call is among the failures too, as one of the wrong shape is.
    """

    x: Array
    y: Array
    reason: str
    failed: bool = False

    @property
    def key(self) -> tuple[bytes, bytes]:
        return keys_of(self.x[None])[0], keys_of(self.y[None])[0]

    def row(self) -> tuple[Any, ...]:
        """The columns x, y, shapes, reason and failed of a store."""
        return *self.key, json.dumps([self.x.shape, self.y.shape]), self.reason, self.failed

    @classmethod
    def from_row(cls, x: bytes, y: bytes, shapes: str, reason: str, failed: int) -> Self:
        arrays = map(np.reshape, (rows_of([x], 1), rows_of([y], 1)), json.loads(shapes))
        return cls(next(arrays), next(arrays), reason, bool(failed))


class Runs:
    """Successful runs in order, in arrays that grow. Each arrives as the bytes of its x and y.

    Attributes:
        shape: of one output; None before the first run.
    """

    def __init__(self, width: int) -> None:
        self.shape: Shape | None = None
        self._X, self._y, self._n = np.empty((0, width)), np.empty((0, 0)), 0
        self._indexed, self._row_of = 0, dict[int, int]()  # by the hash of a run's bytes

    def __len__(self) -> int:
        return self._n

    def __contains__(self, run: tuple[bytes, bytes]) -> bool:
        for row in range(self._indexed, self._n):  # only now, as most ledgers look up no run
            self._row_of[hash(self._key(row))] = row
        self._indexed = self._n
        return hash(run) in self._row_of and self._key(self._row_of[hash(run)]) == run

    def _key(self, row: int) -> tuple[bytes, bytes]:
        return self._X[row].tobytes(), self._y[row].tobytes()

    @property
    def X(self) -> Array:
        return _read_only(self._X[: self._n])

    @property
    def y(self) -> Array:
        return _read_only(self._y[: self._n].reshape(self._n, *(self.shape or ())))

    def add(self, xs: Sequence[bytes], ys: Sequence[bytes]) -> None:
        start, end = self._n, self._n + len(xs)
        width, size = self._X.shape[1], prod(self.shape or ())
        if end > len(self._X):
            self._X = _grown(self._X[:start], 2 * end, width)
            self._y = _grown(self._y[:start], 2 * end, size)
        self._X[start:end], self._y[start:end] = rows_of(xs, width), rows_of(ys, size)
        self._n = end


def _read_only(view: Array) -> Array:
    view.flags.writeable = False
    return view


def _grown(rows: Array, length: int, width: int) -> Array:
    room = np.empty((length, width))
    room[: len(rows)] = rows.reshape(len(rows), width)
    return room
