"""What a campaign has run, is running and plans to run: in memory, and in a store if it has one."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import prod
from threading import RLock
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Array, Plain, Shape, numbers
from ..domain import Domain
from ..errors import InputError, StoreError
from .store import PART, Store, encode
from .waiting import Waiting, keys_of, rows_of


class Failure(NamedTuple):
    """A run that gave no usable output: its point, of shape (D,), and why."""

    x: Array
    error: str


class Ledger:
    """The runs of one campaign, in physical units.

    A point is *planned*, then *pending* once handed out, and ends as a run or a failure. Each
    change is committed before its method returns, on top of whatever other ledgers have written to
    the same store. If the store cannot be written, a `StoreError` carries the runs, the change
    stands in memory, and the next one that succeeds saves both.

    Attributes:
        shape: of one output; None before the first run.
        failures: in order, without those that `retry` put back.
    """

    def __init__(self, domain: Domain, path: str | os.PathLike[str] | None = None) -> None:
        self._open(domain, None if path is None else Store(path, domain), writable=True)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """A store as it is now, with its own domain, and never written to."""
        ledger, store = cls.__new__(cls), Store(path)
        ledger._open(store.domain, store, writable=False)
        return ledger

    def _open(self, domain: Domain, store: Store | None, writable: bool) -> None:
        self.domain, self.store, self._writable = domain, store, writable
        self.shape: Shape | None = None
        self.failures: list[Failure] = []
        self._width = len(domain.names)
        self._X, self._y, self._n = np.empty((0, self._width)), np.empty((0, 0)), 0
        self._row_of: dict[int, int] = {}  # by the hash of a run's bytes, to notice repeats
        self._failed: set[bytes] = set()
        self._retried = 0
        self._planned, self._pending = Waiting(domain), Waiting(domain)
        self._held: set[bytes] = set()  # pending here, but still planned in the store
        self._documents: dict[str, Plain] = {}
        self._arrived: list[tuple[list[bytes], list[bytes] | str]] = []
        self._unsaved: list[tuple[str, Sequence[Sequence[Any]]]] = []
        self._revision, self._last_run, self._last_point = -1, 0, 0
        self._mutex = RLock()
        self.refresh()

    @property
    def X(self) -> Array:
        """Shape (n, D), read-only: the successful runs in order, those outside the box included."""
        return _frozen(self._X[: self._n])

    @property
    def y(self) -> Array:
        """Shape (n,) + `shape`, read-only."""
        return _frozen(self._y[: self._n].reshape(self._n, *(self.shape or ())))

    @property
    def pending(self) -> Array:
        """Shape (k, D): handed out, and not yet told."""
        return self._pending.X

    @property
    def planned(self) -> Array:
        """Shape (k, D): chosen, and not yet handed out."""
        return self._planned.X

    @property
    def queued(self) -> int:
        return len(self._planned.ids)

    @property
    def outstanding(self) -> int:
        """How many points are pending."""
        return len(self._pending.ids)

    @property
    def calls(self) -> int:
        return self._n + len(self.failures) + self._retried

    def plan(self, X: Array) -> None:
        """Replaces the queue. A point that is pending, or is listed twice, is left out."""
        with self._change():
            self._forget(list(self._planned.ids.values()))
            self._planned = Waiting(self.domain)
            self._enqueue(keys_of(X))

    def take(self, n: int, held: bool = False) -> Array:
        """Moves up to n points from the queue to pending.

        Points that are `held` by this process go back to the queue if it dies.
        """
        with self._mutex if held else self._change():
            taken = [self._planned.ids.popitem(last=False) for _ in range(min(n, self.queued))]
            for key, number in taken:
                self._pending.add(key, number)
            keys = [key for key, _ in taken]
            if held:
                self._held.update(keys)
            else:
                self._write("UPDATE queue SET pending = 1 WHERE id = ?", [(i,) for _, i in taken])
        return rows_of(keys, self._width)

    def release(self, X: Any = None) -> None:
        """Puts pending points, by default all, back at the front of the queue."""
        with self._change():
            keys = list(self._pending.ids) if X is None else keys_of(self.domain.rows(X))
            self._write("UPDATE queue SET pending = 0 WHERE id = ?", self._put_back(keys))

    def retry(self) -> None:
        """Puts the failed points at the back of the queue. Their calls stay counted."""
        with self._change():
            self._enqueue([keys_of(failure.x[None])[0] for failure in self.failures])
            self._write("UPDATE failures SET retried = 1", [()])
            self._retried += len(self.failures)
            self.failures, self._failed = [], set()

    def record(self, X: Any, y: Any, *, field: Shape = ()) -> None:
        """Adds runs made elsewhere, in any order. An output that is not finite is a failure.

        Each clears the pending or planned point that it is, or is a rounding of. A run that the
        ledger already has is skipped. An output's shape must start with `field`.
        """
        alone = np.ndim(X) == 1 or isinstance(X, Mapping)
        X, y = self.domain.rows(X), numbers(y, "y")
        with self._change():
            if len(X) == 1 and (y.shape[:1] != (1,) or (alone and y.shape == self.shape)):
                y = y[None]
            if y.shape[:1] != (len(X),):
                raise InputError(f"y needs one row for each of the {len(X)} in X; got {y.shape}.")
            if not len(X):
                return
            xs, ys, good = keys_of(X), keys_of(y), _finite(y)
            if good.any() and y.shape[1 : len(field) + 1] != field:
                raise InputError(f"On this mesh a run has shape {field}; got {y.shape[1:]}.")
            if good.any() and (problem := self._adopt(y.shape[1:])):
                raise InputError(problem)
            news = [
                not self._has(x, out) if ok else x not in self._failed
                for x, out, ok in zip(xs, ys, good.tolist(), strict=True)
            ]
            self._clear(X, xs, news)
            runs = {(xs[i], ys[i]): None for i in np.flatnonzero(good & news)}
            failed = {xs[i]: _not_finite(y[i]) for i in np.flatnonzero(~good & news)}
            self._note([x for x, _ in runs], [out for _, out in runs])
            for x, error in failed.items():
                self._note([x], error)
            self.absorb()

    def fail(self, x: Any, error: str) -> None:
        """Adds a run, made elsewhere, that gave no output."""
        X = self.domain.rows(x)
        with self._change():
            keys = keys_of(X)
            self._clear(X, keys, [key not in self._failed for key in keys])
            self._note([key for key in keys if key not in self._failed], str(error))
            self.absorb()

    def arrive(self, X: Array, outcome: Array | str) -> int:
        """Commits the outputs of held points, or the error that they share. Counts the successes.

        Any thread may call this. Nothing shows in memory until `absorb`, so the thread that is
        choosing points sees the runs hold still.
        """
        keys = keys_of(X)
        with self._change():
            pending = self._pending.ids
            self._forget([pending[key] for key in keys if key in pending])
            if isinstance(outcome, str):
                self._note(keys, outcome)
                return 0
            if not np.isfinite(outcome).all():
                good = _finite(outcome)
                for i in np.flatnonzero(~good):
                    self._note([keys[i]], _not_finite(outcome[i]))
                keys, outcome = keys_of(X[good]), outcome[good]
            problem = self._adopt(outcome.shape[1:]) if keys else None
            self._note(keys, problem or keys_of(outcome))
            return 0 if problem else len(keys)

    def absorb(self) -> bool:
        """Shows what has arrived, and says whether anything had."""
        with self._mutex:
            arrived, self._arrived = self._arrived, []
            for keys, outcome in arrived:
                if isinstance(outcome, str):
                    self._add_failures(keys, outcome)
                else:
                    self._add_runs(keys, outcome)
                for key in self._held.intersection(keys):
                    self._held.remove(key)
                    self._pending.ids.pop(key, None)
            return bool(arrived)

    def put(self, key: str, value: Plain, **more: Plain) -> None:
        """Keeps plain data under one key, or under several at once."""
        with self._change():
            for name, document in {key: value, **more}.items():
                if self.store is None:
                    self._documents[name] = document
                    continue
                data = memoryview(encode(document))
                parts = [(name, i, data[i : i + PART]) for i in range(0, len(data), PART)]
                self._write("DELETE FROM documents WHERE key = ?", [(name,)])
                self._write("INSERT INTO documents VALUES (?, ?, ?)", parts)

    def get(self, key: str) -> Plain | None:
        return self._documents.get(key) if self.store is None else self.store.document(key)

    def refresh(self) -> None:
        """Reads what others have written to the store since."""
        if self.store is not None:
            with self._mutex, self.store.reading() as db:
                self._catch_up(db)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keeps other writers out of the store, and puts held points back at the end. It nests."""
        with ExitStack() as stack:
            if self.store is not None and not self.store.claimed:
                stack.enter_context(self.store.claim())
                self.refresh()
            try:
                yield
            finally:
                with self._mutex:
                    self.absorb()
                    self._put_back([key for key in self._pending.ids if key in self._held])

    def _change(self) -> AbstractContextManager[Any]:
        return self._mutex if self.store is None else self._transaction(self.store)

    @contextmanager
    def _transaction(self, store: Store) -> Iterator[None]:
        if not self._writable:
            raise InputError(f"The store {store.path} was opened for reading only.")
        with self._mutex:
            try:
                with ExitStack() as stack:
                    try:
                        db = stack.enter_context(store.writing())
                    except StoreError:
                        if store.claimed:  # a run's result cannot be told again
                            yield
                        raise
                    self._catch_up(db)
                    yield
                    if not self._unsaved:
                        return
                    for statement, rows in self._unsaved:
                        db.executemany(statement, rows)
                    db.execute("UPDATE campaign SET revision = revision + 1")
                    last = db.execute("SELECT coalesce(max(id), 0) FROM runs").fetchone()[0]
                self._unsaved, self._revision, self._last_run = [], self._revision + 1, last
            except StoreError as error:
                error.X, error.y = self.X, self.y
                raise

    def _catch_up(self, db: sqlite3.Connection) -> None:
        shape, revision = db.execute("SELECT shape, revision FROM campaign").fetchone()
        if revision == self._revision:
            return
        if shape is not None:
            self.shape = tuple(json.loads(shape))
        runs = db.execute("SELECT id, x, y FROM runs WHERE id > ? ORDER BY id", (self._last_run,))
        while rows := runs.fetchmany(256):
            ids, xs, ys = zip(*rows, strict=True)
            self._add_runs(xs, ys)
            self._last_run = ids[-1]
        self.failures, self._failed = [], set()
        for x, error in db.execute("SELECT x, error FROM failures WHERE NOT retried ORDER BY id"):
            self._add_failures([x], error)
        (self._retried,) = db.execute("SELECT count(*) FROM failures WHERE retried").fetchone()
        self._planned, self._pending = Waiting(self.domain), Waiting(self.domain)
        for number, x, pending in db.execute("SELECT id, x, pending FROM queue ORDER BY id"):
            (self._pending if pending or x in self._held else self._planned).ids[x] = number
            self._last_point = max(self._last_point, number)
        self._revision = revision

    def _write(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        if self.store is not None and rows:
            self._unsaved.append((statement, rows))

    def _note(self, keys: list[bytes], outcome: list[bytes] | str) -> None:
        """Lines up runs, or failures with one error, for the store and for `absorb`."""
        if not keys:
            return
        if isinstance(outcome, str):
            outcome = outcome.encode(errors="backslashreplace").decode()
            rows: list[Any] = [(key, outcome) for key in keys]
            self._write("INSERT INTO failures (x, error) VALUES (?, ?)", rows)
        else:
            rows = list(zip(keys, outcome, strict=True))
            self._write("INSERT INTO runs (x, y) VALUES (?, ?)", rows)
        self._arrived.append((keys, outcome))

    def _adopt(self, shape: Shape) -> str | None:
        """Fixes the output's shape at the first run; later, says what is wrong with another."""
        if self.shape is None and 0 not in shape:
            self.shape = shape
            self._write("UPDATE campaign SET shape = ?", [(json.dumps(shape),)])
        if self.shape is None:
            return "The output is empty; it must be a number or an array of numbers."
        if shape != self.shape and not prod(shape) == prod(self.shape) == 1:
            return f"The output has shape {shape}, but that of earlier runs is {self.shape}."
        return None

    def _add_runs(self, xs: Sequence[bytes], ys: Sequence[bytes]) -> None:
        start, end, size = self._n, self._n + len(xs), prod(self.shape or ())
        if end > len(self._X):
            self._X = _grown(self._X[:start], 2 * end, self._width)
            self._y = _grown(self._y[:start], 2 * end, size)
        self._X[start:end], self._y[start:end] = rows_of(xs, self._width), rows_of(ys, size)
        if self._writable:
            hashes = map(hash, zip(xs, ys, strict=True))
            self._row_of.update(zip(hashes, range(start, end), strict=True))
        self._n = end

    def _add_failures(self, keys: list[bytes], error: str) -> None:
        self.failures += [Failure(x, error) for x in rows_of(keys, self._width)]
        self._failed.update(keys)

    def _has(self, x: bytes, y: bytes) -> bool:
        row = self._row_of.get(hash((x, y)))
        return row is not None and keys_of(self._X[[row]]) + keys_of(self._y[[row]]) == [x, y]

    def _enqueue(self, keys: list[bytes]) -> None:
        rows = []
        for key in keys:
            if key not in self._planned.ids and key not in self._pending.ids:
                self._last_point += 1
                self._planned.add(key, self._last_point)
                rows.append((self._last_point, key))
        self._write("INSERT OR REPLACE INTO queue VALUES (?, ?, 0)", rows)

    def _put_back(self, keys: list[bytes]) -> list[tuple[int]]:
        moved = []
        for key in reversed(keys):
            if (number := self._pending.ids.pop(key, None)) is not None:
                self._planned.add(key, number, first=True)
                self._held.discard(key)
                moved.append((number,))
        return moved

    def _clear(self, X: Array, keys: list[bytes], news: list[bool]) -> None:
        """Removes the waiting points that rows stand for. One told before must match exactly."""
        left = []
        for row, key in enumerate(keys):
            number = self._pending.ids.pop(key, None) or self._planned.ids.pop(key, None)
            if number is not None:
                self._forget([number])
            elif news[row]:
                left.append(row)
        X = X[left]
        for waiting in (self._pending, self._planned):
            matched, removed = waiting.remove_rounded(X)
            self._forget(removed)
            X = X[~matched]

    def _forget(self, ids: list[int]) -> None:
        self._write("DELETE FROM queue WHERE id = ?", [(number,) for number in ids])


def _finite(y: Array) -> Any:
    return np.isfinite(y.reshape(len(y), y[0].size)).all(axis=1)


def _not_finite(y: Array) -> str:
    return f"The output is not finite: {np.array2string(np.asarray(y), threshold=8)}"


def _frozen(view: Array) -> Array:
    view.flags.writeable = False
    return view


def _grown(rows: Array, length: int, width: int) -> Array:
    room = np.empty((length, width))
    room[: len(rows)] = rows.reshape(len(rows), width)
    return room
