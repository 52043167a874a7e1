"""A store's domain: knowing it again, and changing it while every run is kept.

No store keeps the code of a region. Its document `region` has points on either side of the edge
instead, among them every tried point that lies outside.
"""

import json
import sqlite3
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import Array, Mask, Plain
from ..domain import Domain
from ..errors import InputError
from .runs import Withdrawn
from .store import Store, document_rows, format_of, intact
from .waiting import keys_of, rows_of

# The documents that follow from the runs.
DERIVED = ("result", "summary", "history", "memory", "shelf")
_PROBES = 2048  # random points of the box, on which two regions are compared
_ELSEWHERE = (
    "Made just outside this domain, for an earlier one."  # why a run is withdrawn by `change`
)


def stored_domain(store: Store, where: Any = None) -> Domain:
    """The store's domain, with `where` as its code once that is seen to give the same region."""
    domain = store.domain
    if where is not None and not domain.limits:
        raise InputError(
            f"The store {store.path} has no where: its domain is {domain}. To change the region, "
            "run a Loop with it on the same store."
        )
    if not domain.limits or (region := store.document("region")) is None:
        return domain
    with intact():
        known = domain.handed_back(region)
        if where is None:
            return known
        with store.reading() as db:
            X = _tried(db, domain, "queue")
        inside = np.vstack([region["inside"], X[known.admits(X)]])
        return domain.handed_back(region | {"inside": inside}, where)


def holds(store: Store, domain: Domain) -> bool:
    """Whether this is the store's domain. Raises if it has other inputs."""
    if store.domain.names != domain.names:
        raise InputError(
            f"The store {store.path} holds another domain: its inputs are "
            f"{list(store.domain.names)}, not {list(domain.names)}. Give it those, in that order, "
            "or start a new store and `tell` it the old runs."
        )
    if store.domain != domain:
        return False
    try:
        stored_domain(store, None if domain.missing else domain.where)
    except InputError:
        return False
    return True


def agreed(store: Store, domain: Domain) -> Domain:
    """`domain`, which must be the store's, knowing the choices that the store has dropped."""
    if not holds(store, domain):
        raise InputError(
            f"The store {store.path} holds another domain: {_difference(store.domain, domain)}. "
            "Use the stored domain, or name a new store."
        )
    if domain.limits and not domain.missing and store.document("region") is None:
        with store.writing() as db:
            _put(db, "region", _witnesses(domain, _tried(db, domain)))
    return domain.remembering(store.dropped)


def note_outside(store: Store | None, domain: Domain, X: Array) -> list[tuple[str, list[Any]]]:
    """The statements that add to a store's witnesses those of these points that `where` refuses."""
    if store is None or not domain.limits:
        return []
    X = X[domain.box.admits(X)].clip(domain.low, domain.high)
    if (inside := domain.admits(X)).all() or (region := store.document("region")) is None:
        return []
    outside = np.unique(np.vstack([region["outside"], X[~inside]]), axis=0)
    return document_rows("region", region | {"outside": outside})


def change(store: Store, new: Domain) -> None:
    """Gives a store another domain with the same inputs, in one transaction.

    The plan and all that was worked out go, and so do the pending points that now lie outside.
    """
    old, checks = stored_domain(store), store.document("checks")
    with store.writing() as db:
        store.check_domain(db)
        dropped = _dropped(old, new, _tried(db, old, "queue WHERE pending"))
        new = new.remembering(dropped)
        db.execute("DELETE FROM queue WHERE NOT pending")
        for table in ("runs", "failures", "withdrawn", "queue"):
            _recode_table(db, table, old, new)
        _set_aside_near_misses(db, old, new)
        ids, X = _points(db, "queue", new)
        db.executemany("DELETE FROM queue WHERE id = ?", ids[~new.contains(X), None].tolist())
        void = [*DERIVED, "study", "region"]
        db.executemany("DELETE FROM documents WHERE key = ?", [(key,) for key in void])
        if new.limits:
            _put(db, "region", _witnesses(new, _tried(db, new)))
        if checks is not None:
            # Runs at random places of the old region have tested no more than that region.
            X = _recoded(checks["points"], old, new) if _within(new, old, store) else X[:0]
            _put(db, "checks", checks | {"points": X[new.contains(X)]})
        # The count tells two regions apart whose code has the same name.
        state = new.state() | {"dropped": dropped, "changes": store.state.get("changes", 0) + 1}
        db.execute(
            "UPDATE campaign SET domain = ?, edition = edition + 1, revision = revision + 1",
            (json.dumps(state),),
        )


def _dropped(old: Domain, new: Domain, X: Array) -> dict[str, list[Any]]:
    """For each input that is text, its earlier values that are no longer among its choices."""
    dropped = {}
    for j, (name, column) in enumerate(zip(old.names, old.shown(X).T, strict=True)):
        before, now = old.choices.get(j), new.choices.get(j)
        if now and now.text:
            earlier = dict.fromkeys([*(before.known if before else ()), *column.tolist()])
            dropped[name] = [value for value in earlier if value not in now.values]
        elif texts := [value for value in column if isinstance(value, str)]:
            raise InputError(
                f"The store has points with {name} = {texts[0]!r}, so {name} must stay a Choice "
                "that has some text. Keep one, or start a new store and `tell` it the old runs."
            )
    return dropped


def _recoded(X: Array, old: Domain, new: Domain) -> Array:
    """Points with the codes of one domain, in those of another. NaN for a value that it lacks."""
    recoded, shown = X.copy(), old.shown(X)
    for j in {*old.choices, *new.choices}:
        values = shown[:, j].tolist()
        if (choice := new.choices.get(j)) and choice.text:
            codes = dict(zip(choice.known, choice.known_codes, strict=True))
            recoded[:, j] = [codes.get(value, np.nan) for value in values]
        else:
            recoded[:, j] = [np.nan if isinstance(value, str) else value for value in values]
    return recoded


def _recode_table(db: sqlite3.Connection, table: str, old: Domain, new: Domain) -> None:
    if not (old.text or new.text):
        return
    rows = db.execute(f"SELECT id, x FROM {table}").fetchall()
    data = b"".join(keys_of(_recoded(rows_of((x for _, x in rows), len(old.names)), old, new)))
    ends = np.cumsum([len(x) for _, x in rows]).tolist()  # a withdrawn call may have many points
    changed = [(data[end - len(x) : end], i) for (i, x), end in zip(rows, ends, strict=True)]
    db.executemany(f"UPDATE {table} SET x = ? WHERE id = ?", changed)


def _set_aside_near_misses(db: sqlite3.Connection, old: Domain, new: Domain) -> None:
    """Withdraws the runs that would pass for roundings of a new face, as 0 would of 1e-6.

    The next change of domain starts by reinstating them. Such failures no longer count as any.
    """

    def near_misses(X: Array, again: Any = False) -> Mask:
        below = (new.low > X) & ((old.low != new.low) | again)
        above = (new.high < X) & ((old.high != new.high) | again)
        return (below | above).any(1) & new.box.admits(X)

    ids, X = _points(db, "failures", new)
    db.executemany(
        "UPDATE failures SET retried = 1 WHERE id = ?", ids[near_misses(X), None].tolist()
    )
    aside = "withdrawn WHERE reason = ? AND NOT reinstated"
    back = db.execute(f"SELECT x, y FROM {aside} ORDER BY id", (_ELSEWHERE,)).fetchall()
    db.executemany("INSERT INTO runs (x, y) VALUES (?, ?)", back)
    db.execute("UPDATE withdrawn SET reinstated = 1 WHERE reason = ?", (_ELSEWHERE,))
    ids, X = _points(db, "runs", new)
    off = near_misses(X, again=np.arange(len(X))[:, None] >= len(X) - len(back))
    (shape,) = db.execute("SELECT shape FROM campaign").fetchone()
    for number, x in zip(ids[off].tolist(), X[off], strict=True):
        (y,) = db.execute("SELECT y FROM runs WHERE id = ?", (number,)).fetchone()
        entry = Withdrawn(x, rows_of([y], 1).reshape(json.loads(shape)), _ELSEWHERE)
        db.execute("INSERT INTO withdrawn VALUES (NULL, ?, ?, ?, ?, ?, 0)", entry.row())
        db.execute("DELETE FROM runs WHERE id = ?", (number,))


def _within(new: Domain, old: Domain, store: Store) -> bool:
    """Whether the new region lies in the old one, as far as some points of each show."""
    X = _probes(new)
    if not old.admits(_recoded(X[new.contains(X)], new, old)).all():
        return False
    outside = (store.document("region") or {"outside": X[:0]})["outside"]
    return not new.contains(_recoded(outside, old, new)).any()


def _witnesses(domain: Domain, tried: Array) -> Plain:
    X = _probes(domain)
    tried = tried[domain.box.admits(tried)].clip(domain.low, domain.high)
    found = domain.witnesses(np.vstack([X, tried]))
    return found | {"inside": np.vstack([found["inside"], X[domain.contains(X)]])}


def _probes(domain: Domain) -> Array:
    uniform = np.random.default_rng(1).random((_PROBES, domain.d))
    return domain.from_unit(domain.cover.placed(uniform))


def _tried(db: sqlite3.Connection, domain: Domain, *more: str) -> Array:
    """The points of the runs, the failures and the withdrawn outputs, and of `more` tables."""
    tables: Iterable[str] = ["runs", "failures", *["withdrawn"] * (format_of(db) > 1), *more]
    keys = (x for table in tables for (x,) in db.execute(f"SELECT x FROM {table}"))
    return rows_of(keys, len(domain.names))


def _points(db: sqlite3.Connection, table: str, domain: Domain) -> tuple[Any, Array]:
    """A table's ids, and its points."""
    rows = db.execute(f"SELECT id, x FROM {table} ORDER BY id").fetchall()
    return np.array([i for i, _ in rows], int), rows_of((x for _, x in rows), len(domain.names))


def _put(db: sqlite3.Connection, key: str, document: Plain) -> None:
    for statement, rows in document_rows(key, document):
        db.executemany(statement, rows)


def _difference(stored: Domain, given: Domain) -> str:
    pairs = zip(stored.names, stored.axes.values(), given.axes.values(), strict=True)
    changes = [f"{name} is {old} there, not {new}" for name, old, new in pairs if old != new]
    return "; ".join(changes) or f"its region, where={list(stored.limits)}, is another one"
