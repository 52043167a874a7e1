"""What a campaign has run, is running and plans to run: in memory, and in a store if it has one."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array, Plain, Shape, same
from ..errors import InputError, StoreError
from ..names import has_named_rows
from ..outputs import Outputs
from .domains import DERIVED, note_outside
from .labels import labelled
from .records import Records
from .rounding import Rounding
from .runs import Runs, Withdrawn
from .store import document_rows
from .told_rounding import ToldRounding
from .waiting import keys_of, rows_of

# Outputs of another shape than the runs' that one campaign may meet, as from a solver that broke
# off, before it is stopped.
_ODD_SHAPES = 3
_ERROR_TAIL = 200  # letters of a batch's error that are stored with each of its points


class Ledger(Records):
    """The ways in which a campaign's records change. Each is committed before its method returns.

    A point is *planned*, then *pending* once handed out, and ends as a run or a failure.

    Attributes:
        rounding: while a program with formats is being run, what each plan is rounded by.
    """

    rounding: Rounding | None = None
    _odd_shapes = 0

    def plan(self, X: Array) -> None:
        """Replaces the queue. A point that is pending, listed twice or outside is left out."""
        if self.rounding is not None:
            X = self.rounding.plan(X, self._tried, idle=not self.outstanding)
        elif len(X) and (seen := ToldRounding(self.domain, self.get("rounding"))):
            self.refresh()
            try:
                X = seen.plan(X, self._tried, self.pending)
            except InputError:
                self.put("rounding", {})  # the user may go on with more digits
                raise
        with self._change():
            self._queue.replace(X)

    def take(self, n: int, held: bool = False) -> Array:
        """Moves up to n points from the queue to pending.

        Points that are `held` by this process go back to the queue if it dies.
        """
        with self._mutex if held else self._change():
            return rows_of(self._queue.take(n, held), self._width)

    def release(self, X: Any = None) -> None:
        """Puts pending points, by default all, back at the front of the queue."""
        with self._change():
            keys = list(self._queue.pending.ids) if X is None else keys_of(self.domain.rows(X))
            self._write("UPDATE queue SET pending = 0 WHERE id = ?", self._queue.put_back(keys))

    def retry(self) -> None:
        """Puts the failed points at the back of the queue. Their calls stay counted."""
        with self._change():
            self._queue.extend(failure.key for failure in self.failures)
            self._write("UPDATE failures SET retried = 1", [()])
            self._retried += len(self.failures)
            self.failures, self._failed = [], set()

    def record(self, X: Any, y: Any, *, field: Shape = ()) -> None:
        """Adds runs made elsewhere, in any order. An output that is not finite is a failure.

        Each clears the pending or planned point that it is, or is a rounding of. A run that the
        ledger has, or has withdrawn, is skipped. An output's shape must start with `field`.
        """
        alone, X = self.domain.is_point(X), self.domain.rows(X)
        # One point's output may come without an axis for the runs.
        outputs = Outputs.of(y, "y", batch=not alone or len(X) > 1 or has_named_rows(y))
        if len(X) == 1 and outputs.values.shape[:1] != (1,):
            outputs = Outputs.of(y, "y", batch=False)
        y = self.in_order(outputs)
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
            withdrawn = {entry.key for entry in self.withdrawn}
            news = [
                (x, out) not in self._runs and (x, out) not in withdrawn
                if ok
                else x not in self._failed
                for x, out, ok in zip(xs, ys, good.tolist(), strict=True)
            ]
            asked = self._queue.clear(X, news)
            runs = {(xs[i], ys[i]): None for i in np.flatnonzero(good & news)}
            failed = {xs[i]: _not_finite(y[i]) for i in np.flatnonzero(~good & news)}
            self._note([x for x, _ in runs], [out for _, out in runs])
            for x, error in failed.items():
                self._note([x], error)
            self.absorb()
            for statement, rows in note_outside(self.store, self.domain, X):
                self._write(statement, rows)
            seen = ToldRounding(self.domain, self.get("rounding"))
            if seen and not all(news):  # a pending point may round to a run that is known
                pending, tried = self.pending, self._tried
                for key, rounded in zip(keys_of(pending), keys_of(seen(pending)), strict=True):
                    if rounded in tried:
                        self._queue.remove(key)
            if learnt := seen.learn(asked[news], X[news]):
                self._queue.replace(seen.worthwhile(self.planned, self._tried, self.pending))
        if learnt:
            self.put("rounding", seen.state())
        seen.check_fixed(asked, X)

    def fail(self, x: Any, error: str) -> None:
        """Adds a run, made elsewhere, that gave no output."""
        X = self.domain.rows(x)
        with self._change():
            keys = keys_of(X)
            self._queue.clear(X, [key not in self._failed for key in keys])
            self._note([key for key in keys if key not in self._failed], str(error))
            self.absorb()

    def arrive(self, X: Array, outcome: Array | str) -> int:
        """Commits the outputs of held points, or the error that they share. Counts the successes.

        Any thread may call this. Nothing shows in memory until `absorb`, so the thread that is
        choosing points sees the runs hold still.

        Raises:
            InputError: once outputs keep coming in another shape than the runs'. Each is a failure,
                and is kept among `withdrawn`.
        """
        keys = keys_of(X)
        with self._change():
            pending = self._queue.pending.ids
            self._queue.delete(pending[key] for key in keys if key in pending)
            if isinstance(outcome, str):
                self._note(keys, outcome)
                return 0
            if not np.isfinite(outcome).all():
                good = _finite(outcome)
                for i in np.flatnonzero(~good):
                    self._note([keys[i]], _not_finite(outcome[i]))
                keys, X, outcome = keys_of(X[good]), X[good], outcome[good]
            problem = self._adopt(outcome.shape[1:]) if keys else None
            self._note(keys, problem or keys_of(outcome))
            if not problem or not outcome.size:
                return 0 if problem else len(keys)
            self._keep([Withdrawn(x, y, problem, True) for x, y in zip(X, outcome, strict=True)])
            self._odd_shapes += len(keys)
        if self._odd_shapes >= min(_ODD_SHAPES, len(self._runs)):
            self._odd_shapes = 0
            raise InputError(f"{problem} Every value is kept: see `withdrawn`.")
        return 0

    def in_order(self, outputs: Outputs) -> Array:
        """The values, with named outputs in the order in which the first run named them."""
        if not (outputs.names or outputs.axis):
            return outputs.values
        known = self._labels
        values, labels = labelled(outputs, known, first=self.shape is None)
        if not same(labels, known):
            with suppress(StoreError):  # the commit of the runs themselves reports it
                self.put("outputs", labels)
        return values

    def spend(self, X: Array, error: str) -> None:
        """Counts a call for each held point of a batch that raised, and plans them again."""
        keys, error = keys_of(X), error[-_ERROR_TAIL:].encode(errors="backslashreplace").decode()
        with self._change():
            rows = [(key, error) for key in keys]
            self._write("INSERT INTO failures (x, error, retried) VALUES (?, ?, 1)", rows)
            self._retried += len(keys)
            self._queue.put_back(keys)

    def keep(self, entry: Withdrawn) -> None:
        """Stores an output that is not to be used."""
        with self._change():
            self._keep([entry])

    def forget(self, rows: Any) -> list[Withdrawn]:
        """Withdraws the runs X[rows], and drops what was worked out from them. Returns them.

        Once no run is left, the output may take another shape. Outputs that were set aside for
        having that other shape then become runs.
        """
        with self._change():
            X, y, shape = self.X, self.y, self.shape
            index = _indices(rows, len(X), "runs")
            entries = [Withdrawn(X[i].copy(), np.array(y[i]), "Forgotten.") for i in index]
            if not entries:
                return []
            gone, first = {entry.key for entry in entries}, len(self._withdrawn)
            self._keep(entries)
            self._write(
                "DELETE FROM runs WHERE (x, y) IN (SELECT x, y FROM withdrawn WHERE id > ?)",
                [(first,)],
            )
            left = [run for run in zip(keys_of(X), keys_of(y), strict=True) if run not in gone]
            self._runs = Runs(self._width)
            self._write("UPDATE campaign SET shape = NULL", [()])
            if left:
                self._adopt(shape or ())
                self._runs.add(*zip(*left, strict=True))
            else:
                odd = [entry for entry in self.withdrawn if entry.failed and entry.x.ndim == 1]
                self._reinstate([entry for entry in odd if not self._adopt(entry.y.shape)])
            self._new_edition()
        return entries

    def reinstate(self, rows: Any) -> None:
        """Makes runs of `withdrawn[rows]` again, at the end of X and y."""
        with self._change():
            known = self.withdrawn
            entries = [known[i] for i in _indices(rows, len(known), "withdrawn runs")]
            shapes = {entry.y.shape for entry in entries} | {self.shape} - {None}
            if len(shapes) > 1 or any(entry.x.ndim > 1 for entry in entries):
                raise InputError(f"A run needs one point, and all runs one shape; got {shapes}.")
            if entries:
                self._adopt(entries[0].y.shape)
                self._reinstate(entries)
                self._new_edition()

    def absorb(self) -> bool:
        """Adds the outcomes from `arrive` to the runs and failures. Says if there were any."""
        with self._mutex:
            arrived, self._arrived = self._arrived, []
            for keys, outcome in arrived:
                if isinstance(outcome, str):
                    self._add_failures(keys, outcome)
                else:
                    self._runs.add(keys, outcome)
                for key in self._queue.held.intersection(keys):
                    self._queue.held.remove(key)
                    self._queue.pending.ids.pop(key, None)
            return bool(arrived)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keeps other writers out of the store, and puts held points back at the end. It nests."""
        with ExitStack() as stack:
            if self.store is not None and not self.store.claimed:
                stack.enter_context(self.store.claim())
                self.refresh()
            if self.get("rounding"):  # it was seen in told runs, and these are not told
                self.put("rounding", {})
            try:
                yield
            finally:
                with self._mutex:
                    self.absorb()
                    queue = self._queue
                    queue.put_back([key for key in queue.pending.ids if key in queue.held])

    @property
    def _tried(self) -> set[bytes]:
        """The keys of the runs and the failures, with fixed inputs as they are asked for."""
        X = np.vstack([self.X, rows_of(self._failed, self._width)])
        return set(keys_of(np.where(self.domain.free, X, self.domain.low) + 0.0))

    def _note(self, keys: list[bytes], outcome: list[bytes] | str) -> None:
        """Writes runs, or failures that share one error, and keeps them for `absorb`."""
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
            self._runs.shape = shape
            self._write("UPDATE campaign SET shape = ?", [(json.dumps(shape),)])
        if self.shape is None:
            return "The output is empty; it must be a number or an array of numbers."
        if shape != self.shape and not prod(shape) == prod(self.shape) == 1:
            return (
                f"The output has shape {shape}, but that of earlier runs is {self.shape}. If those "
                "are the ones at fault, `forget` them; for a run that fails, return NaN."
            )
        return None

    def _keep(self, entries: list[Withdrawn]) -> None:
        rows = [(i, *entry.row()) for i, entry in enumerate(entries, len(self._withdrawn) + 1)]
        self._withdrawn += entries
        self._write("INSERT INTO withdrawn VALUES (?, ?, ?, ?, ?, ?, 0)", rows)

    def _reinstate(self, entries: list[Withdrawn]) -> None:
        chosen = set(map(id, entries))
        for i, entry in enumerate(self._withdrawn):
            if id(entry) in chosen:
                self._withdrawn[i] = None
                self._write("UPDATE withdrawn SET reinstated = 1 WHERE id = ?", [(i + 1,)])
        self._note([entry.key[0] for entry in entries], [entry.key[1] for entry in entries])
        mended = {entry.key[0] for entry in entries if entry.failed}
        self._write("DELETE FROM failures WHERE x = ? AND NOT retried", [(x,) for x in mended])
        self.failures = [failure for failure in self.failures if failure.key not in mended]
        self._failed -= mended
        self.absorb()

    def _new_edition(self) -> None:
        """Drops the plan, and the documents that rest on the runs."""
        memory = _lasting(self.get("memory") or {})
        self.edition += 1
        self._write("UPDATE campaign SET edition = ?", [(self.edition,)])
        self._queue.replace(self.X[:0])
        for key in DERIVED:
            self._documents.pop(key, None)
            self._write("DELETE FROM documents WHERE key = ?", [(key,)])
        for statement, rows in document_rows("memory", memory):
            self._write(statement, rows)
        self._documents["memory"] = memory


def _lasting(memory: Plain) -> Plain:
    """What outlasts the runs, at any depth of a strategy's memory: the risk that audits spent."""
    inner = {key: _lasting(item) for key, item in memory.items() if isinstance(item, dict)}
    return inner | {key: item for key, item in memory.items() if key == "spent"}


def _finite(y: Array) -> Any:
    return np.isfinite(y.reshape(len(y), y[0].size)).all(axis=1)


def _not_finite(y: Array) -> str:
    return f"The output is not finite: {np.array2string(np.asarray(y), threshold=8)}"


def _indices(rows: Any, count: int, what: str) -> list[int]:
    """A user's row, rows or mask, as distinct indices."""
    try:
        return np.unique(np.arange(count)[np.ravel(rows)]).tolist() if np.size(rows) else []
    except IndexError:
        raise InputError(
            f"rows must be whole numbers that count among the {count:,} {what}, from 0; got "
            f"{rows!r:.80}."
        ) from None
