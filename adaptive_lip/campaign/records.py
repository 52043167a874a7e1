"""A campaign's state in memory, kept in step with its store."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from math import prod
from threading import RLock
from typing import Any, Self

from ..arrays import Array, Plain, Shape
from ..domain import Domain
from ..errors import InputError, StoreError
from ..outputs import Outputs
from .domains import agreed, stored_domain
from .queue import Queue
from .runs import Failure, Runs, Withdrawn
from .store import Store, document_rows, format_of
from .waiting import rows_of

_FETCHED = 2**16  # values that are read from a store at once


class Records:
    """The runs of one campaign, in physical units, with each text choice as its code.

    Each change is committed on top of whatever others have written to the same store. If the store
    cannot be written, a `StoreError` carries the runs, the change stands in memory, and the next
    one that succeeds saves both.

    Attributes:
        failures: in order, without those that `retry` put back.
        edition: rises whenever runs are withdrawn or reinstated, which voids all that was worked
            out from them.
    """

    def __init__(self, domain: Domain | None, path: Any = None, where: Any = None) -> None:
        self.store = store = None if domain and path is None else Store(path, domain)
        self._writable = domain is not None
        if store is not None:
            domain = agreed(store, domain) if domain else stored_domain(store, where)
        assert domain is not None
        self.domain = domain
        self.failures: list[Failure] = []
        self._width = len(self.domain.names)
        self._runs, self._queue = Runs(self._width), Queue(self.domain, self._write)
        self._withdrawn: list[Withdrawn | None] = []  # by id, from 1; None once reinstated
        self._failed: set[bytes] = set()
        self.edition = self._retried = 0
        self._documents: dict[str, Plain] = {}
        self._arrived: list[tuple[list[bytes], list[bytes] | str]] = []
        self._unsaved: list[tuple[str, Sequence[Sequence[Any]]]] = []
        self._revision, self._last_run = -1, 0
        self._mutex = RLock()
        self.refresh()

    @classmethod
    def read(cls, path: Any, where: Any = None) -> Self:
        """A store as it is now, with its own domain, and never written to.

        Args:
            where: the code of its region, which no store keeps.
        """
        return cls(None, path, where)

    @property
    def X(self) -> Array:
        """Shape (n, D), read-only: the successful runs in order, those outside the box included."""
        return self._runs.X

    @property
    def y(self) -> Array:
        """Shape (n,) + `shape`, read-only."""
        return self._runs.y

    @property
    def outputs(self) -> Outputs:
        """y, with its names and its axis. See labels.py."""
        known = self._labels
        return Outputs(self.y, tuple(known.get("names", ())), known.get("axis"))

    @property
    def shape(self) -> Shape | None:
        """Of one output; None before the first run."""
        return self._runs.shape

    @property
    def withdrawn(self) -> list[Withdrawn]:
        return [entry for entry in self._withdrawn if entry]

    @property
    def pending(self) -> Array:
        """Shape (k, D): handed out, and not yet told."""
        return self._queue.pending.X

    @property
    def planned(self) -> Array:
        """Shape (k, D): chosen, and not yet handed out."""
        return self._queue.planned.X

    @property
    def queued(self) -> int:
        return len(self._queue.planned.ids)

    @property
    def outstanding(self) -> int:
        """How many points are pending."""
        return len(self._queue.pending.ids)

    @property
    def calls(self) -> int:
        unused = sum(not entry.failed for entry in self.withdrawn)
        return len(self._runs) + len(self.failures) + self._retried + unused

    def shown(self, entries: list[Any]) -> list[Any]:
        """Failures or withdrawn outputs, with their points as the user sees them."""
        return [entry._replace(x=self.domain.shown(entry.x)) for entry in entries]

    def put(self, key: str, value: Plain, **more: Plain) -> None:
        """Keeps plain data under one key, or under several at once."""
        with self._change():
            for name, document in {key: value, **more}.items():
                if name == "outputs":
                    self._labels = document
                if self.store is None:
                    self._documents[name] = document
                    continue
                for statement, rows in document_rows(name, document):
                    self._write(statement, rows)

    def get(self, key: str) -> Plain | None:
        return self._documents.get(key) if self.store is None else self.store.document(key)

    def refresh(self) -> None:
        """Reads what others have written to the store since."""
        if self.store is not None:
            with self._mutex, self.store.reading() as db:
                self._catch_up(db)

    @cached_property
    def _labels(self) -> Plain:
        """The document `outputs`. It is needed at every call, so it is read only after a change."""
        return self.get("outputs") or {}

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
                error.X, error.y = self.domain.shown(self.X), self.y
                raise

    def _catch_up(self, db: sqlite3.Connection) -> None:
        shape, revision = db.execute("SELECT shape, revision FROM campaign").fetchone()
        if revision == self._revision:
            return
        if format_of(db) > 1:
            query = "SELECT reinstated, x, y, shapes, reason, failed FROM withdrawn ORDER BY id"
            kept = db.execute(query)
            self._withdrawn = [None if back else Withdrawn.from_row(*row) for back, *row in kept]
            (edition,) = db.execute("SELECT edition FROM campaign").fetchone()
            if edition != self.edition:  # runs were taken out, so all are read again
                if self.store is not None:
                    self.store.check_domain(db)
                self.edition, self._last_run, self._runs = edition, 0, Runs(self._width)
        if shape is not None:
            self._runs.shape = tuple(json.loads(shape))
        runs = db.execute("SELECT id, x, y FROM runs WHERE id > ? ORDER BY id", (self._last_run,))
        while rows := runs.fetchmany(1 + _FETCHED // prod(self.shape or ())):
            # Not zip(*rows): its iterator for each row sets off full garbage collections.
            self._runs.add([row[1] for row in rows], [row[2] for row in rows])
            self._last_run = rows[-1][0]
        self.failures, self._failed = [], set()
        for x, error in db.execute("SELECT x, error FROM failures WHERE NOT retried ORDER BY id"):
            self._add_failures([x], error)
        (self._retried,) = db.execute("SELECT count(*) FROM failures WHERE retried").fetchone()
        self._queue.load(db.execute("SELECT id, x, pending FROM queue ORDER BY id"))
        self._revision = revision
        vars(self).pop("_labels", None)

    def _write(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        if self.store is not None and rows:
            self._unsaved.append((statement, rows))

    def _add_failures(self, keys: list[bytes], error: str) -> None:
        self.failures += [Failure(x, error) for x in rows_of(keys, self._width)]
        self._failed.update(keys)
