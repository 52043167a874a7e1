"""The SQLite file that holds a campaign. docs/formats.md describes its format.

It uses a rollback journal, so that every committed run is in the one file, and so that hosts can
share it over a network file system. That waits for the disk four times in a commit, so a run that
this slows down changes to a write-ahead log for as long as it lasts, if the disk is local.
"""

import io
import json
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path, PurePath
from time import monotonic
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import psutil
from numpy.lib import format as npy

from ..arrays import Plain
from ..domain import Domain
from ..errors import AdaptiveLipError, InputError, StoreError

APPLICATION = int.from_bytes(b"ALip")
PATIENCE = 120.0  # seconds to wait for another process's transaction
SLOW = 0.25  # seconds spent in commits before a run may start a write-ahead log
PART = 2**26  # bytes in one row of a document; SQLite refuses a value of 10**9
_SHARED = 10**5  # values in an array, from which a document holds it only once
LOCAL = {"ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay", "apfs", "NTFS"}

SCHEMA = (  # of format 1
    "CREATE TABLE campaign (domain TEXT NOT NULL, shape TEXT, revision INTEGER NOT NULL)",
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, x BLOB NOT NULL, y BLOB NOT NULL)",
    "CREATE TABLE failures (id INTEGER PRIMARY KEY, x BLOB NOT NULL, error TEXT NOT NULL,"
    " retried INTEGER NOT NULL DEFAULT 0)",
    "CREATE TABLE queue (id INTEGER PRIMARY KEY, x BLOB NOT NULL, pending INTEGER NOT NULL)",
    "CREATE TABLE documents (key TEXT, part INTEGER, bytes BLOB NOT NULL, PRIMARY KEY (key, part))",
    f"PRAGMA application_id = {APPLICATION}",
    "PRAGMA user_version = 1",
)
# The statements that take a store from each format to the next. A new store goes through them all.
MIGRATIONS = (
    (
        "ALTER TABLE campaign ADD COLUMN edition INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE withdrawn (id INTEGER PRIMARY KEY, x BLOB NOT NULL, y BLOB NOT NULL,"
        " shapes TEXT NOT NULL, reason TEXT NOT NULL, failed INTEGER NOT NULL,"
        " reinstated INTEGER NOT NULL)",
    ),
)
FORMAT = 1 + len(MIGRATIONS)


class Store:
    """A campaign's file. It is made if `domain` is given, and is not kept open between runs.

    Attributes:
        domain, state: the domain that it held when it was opened, and that as plain data.
        dropped: by input, the values that an earlier domain had, and its text choices lack.
    """

    def __init__(self, path: str | os.PathLike[str], domain: Domain | None = None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"store must be the path of a file; got {path!r:.80}.")
        self.path = Path(path).expanduser().resolve()
        self._lock = self.path.with_name(f"{self.path.name}-lock")
        self.claimed = False
        self._logging: sqlite3.Connection | None = None  # open while there is a write-ahead log
        self._since = self._waited = 0.0  # the claim or the last checkpoint; time in commits since
        if self.path.is_dir():
            raise InputError(f"store must be a file, such as 'runs.db'; {path} is a folder.")
        if domain is not None:
            self._create(domain)
        elif not self.path.exists():
            raise InputError(f"There is no store at {path}.")
        with self._connect() as db:
            self._domain_text = self._read_domain(db)
        with intact():
            self.state: Plain = json.loads(self._domain_text)
            self.dropped: Plain = self.state.get("dropped", {})
            self.domain = Domain.restore(self.state).remembering(self.dropped)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._connect() as db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that is committed when the block ends, or else has left no trace.

        The first one brings a store of an earlier format up to date.
        """
        with self._connect(self._logging) as db:
            db.execute("BEGIN IMMEDIATE")
            if not self.claimed and self.busy:
                raise self._in_use()
            _migrate(db)
            yield db
            began = monotonic()
            db.execute("COMMIT")
            self._waited += monotonic() - began
        if self.claimed:
            with suppress(sqlite3.OperationalError):  # the commit stands, whatever this meets
                self._keep_pace()

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other writers out, until the block ends or this process does.

        The lock is SQLite's own, on an empty file beside the store: unlike `flock`, it is not
        inherited by forked workers, which may outlive a killed run.
        """
        with self.writing():
            lock = sqlite3.connect(self._lock, timeout=PATIENCE, isolation_level=None)
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        try:
            self._end_log()  # of a run that was killed
            self.claimed, self._since, self._waited = True, monotonic(), 0.0
            yield
        finally:
            self._end_log()
            self.claimed = False
            lock.close()
            with suppress(OSError):
                self._lock.unlink()

    @property
    def busy(self) -> bool:
        """Whether a run has claimed the store."""
        try:
            with closing(_open(self._lock, timeout=0)) as lock:
                lock.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def check_domain(self, db: sqlite3.Connection) -> None:
        """Raises if another process or loop has changed the domain since the store was opened."""
        if self._read_domain(db) != self._domain_text:
            raise StoreError(
                f"The store {self.path} has since been given another domain. To go back to this "
                "one, make the Loop again, or repeat the command; every run is kept."
            )

    def copy(self, path: Path) -> Path:
        """Writes the store as it is at one moment to a new file."""
        with self._connect() as db:
            db.execute("VACUUM INTO ?", (str(path),))
        return path

    def document(self, key: str) -> Plain | None:
        with self.reading() as db:
            query = "SELECT bytes FROM documents WHERE key = ? ORDER BY part"
            file = io.BytesIO()
            file.writelines(part for (part,) in db.execute(query, (key,)))
        with intact():
            return decode(file.getvalue()) if file.tell() else None

    def _keep_pace(self) -> None:
        """Starts the log if commits take a twentieth of the time; then syncs it once a second."""
        elapsed = monotonic() - self._since
        if self._logging is not None:
            if elapsed > 1:
                self._logging.execute("PRAGMA wal_checkpoint")
                self._since = monotonic()
        elif self._waited > max(SLOW, elapsed / 20):
            self._since, self._waited = monotonic(), 0.0
            if _is_local(self.path):
                db = _open(self.path, timeout=1)
                if db.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",):
                    db.execute("PRAGMA synchronous = NORMAL")  # outlives a kill, and never corrupts
                    self._logging = db

    def _end_log(self) -> None:
        """A log that cannot be ended just now stays valid, and is read with the store."""
        db, self._logging = self._logging, None
        with suppress(sqlite3.Error), closing(db or _open(self.path, timeout=1)) as db:
            db.execute("PRAGMA journal_mode = DELETE")

    @contextmanager
    def _connect(self, kept: sqlite3.Connection | None = None) -> Iterator[sqlite3.Connection]:
        try:
            with kept or closing(_open(self.path, PATIENCE)) as db:  # either rolls back an error
                yield db
        except sqlite3.OperationalError as error:
            raise StoreError(f"The store {self.path} cannot be used: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path} is not a store, or is damaged: {error}.") from error

    def _create(self, domain: Domain) -> None:
        try:
            if not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.touch()
        except OSError as error:
            raise InputError(f"The store {self.path} cannot be made: {error}.") from error
        with self._connect() as db:
            if _blank(db):
                db.execute("BEGIN IMMEDIATE")
                if _blank(db):  # unless another process got there first
                    for statement in SCHEMA:
                        db.execute(statement)
                    state = json.dumps(domain.state())
                    db.execute("INSERT INTO campaign VALUES (?, NULL, 0)", (state,))
                    _migrate(db)
                db.execute("COMMIT")

    def _read_domain(self, db: sqlite3.Connection) -> str:
        if _blank(db):
            raise InputError(f"The store {self.path} holds no campaign yet.")
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION:
            raise InputError(f"{self.path} is not a store: it is another program's database.")
        if (found := format_of(db)) > FORMAT:
            raise InputError(
                f"The store {self.path} has format version {found}, from a newer release; this one "
                f"reads up to version {FORMAT}. Upgrade adaptive-lip."
            )
        with intact():
            return db.execute("SELECT domain FROM campaign").fetchone()[0]

    def _in_use(self) -> StoreError:
        return StoreError(
            f"The store {self.path} is in use by another process or Loop, which is running the "
            "campaign. Wait for it to end, or stop it; `load` and `status` work meanwhile."
        )


@contextmanager
def intact() -> Iterator[None]:
    """Around code that reads a store's documents: one that lacks a field is a `StoreError`."""
    try:
        yield
    except AdaptiveLipError:
        raise
    except (AttributeError, BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
        raise StoreError(
            f"The store is damaged: a document lacks a field, or holds a wrong one "
            f"({type(error).__name__}: {error}). The runs themselves are in its table `runs`."
        ) from error


def format_of(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def _migrate(db: sqlite3.Connection) -> None:
    for version in range(format_of(db), FORMAT):
        for statement in (*MIGRATIONS[version - 1], f"PRAGMA user_version = {version + 1}"):
            db.execute(statement)


def document_rows(key: str, document: Plain) -> list[tuple[str, list[Any]]]:
    """The statements that store a document, each with its rows."""
    pieces = [memoryview(piece) for piece in _archive(document)]
    cuts = (piece[i : i + PART] for piece in pieces for i in range(0, len(piece), PART))
    parts = [(key, i, data) for i, data in enumerate(cuts)]
    return [
        ("DELETE FROM documents WHERE key = ?", [(key,)]),
        ("INSERT INTO documents VALUES (?, ?, ?)", parts),
    ]


def encode(value: Plain) -> bytes:
    """Plain data as an .npz archive: its arrays, and JSON that refers to them by name."""
    return b"".join(_archive(value))


class _Pieces(list[Any]):
    """A file to write to, which keeps large arrays where they are instead of copying them."""

    def write(self, data: Any) -> int:
        if len(data) > PART:
            self.extend([data, bytearray()])
        else:
            self[-1] += data
        return len(data)

    def flush(self) -> None: ...


def _archive(value: Plain) -> _Pieces:
    arrays: dict[str, Any] = {}
    names: dict[str | int, str] = {}

    def set_aside(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, np.ndarray) and item.dtype == object:  # points with text choices
            return {"__objects__": item.tolist()}
        if not isinstance(item, np.ndarray) or item.dtype.hasobject:
            raise TypeError(f"A store holds plain data only; got {item!r:.80}.")
        # An array that two parts share, as a field's modes are, is written once.
        name = names.setdefault(
            repr(item.__array_interface__) if item.size > _SHARED else len(names), str(len(names))
        )
        arrays[name] = item
        return {"__array__": name}

    text = json.dumps(value, default=set_aside)
    arrays["json"], pieces = np.frombuffer(text.encode(), np.uint8), _Pieces([bytearray()])
    with ZipFile(pieces, "w") as archive:  # type: ignore[call-overload]
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                if array.nbytes > PART and array.flags.c_contiguous:
                    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
                    file.write(array.data.cast("B"))
                else:
                    npy.write_array(file, array, allow_pickle=False)
    return pieces


def decode(data: bytes) -> Plain:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        read = cache(arrays.__getitem__)

        def restored(item: Plain) -> Any:
            if "__objects__" in item:
                return np.array(item["__objects__"], object)
            return read(item["__array__"]) if "__array__" in item else item

        return json.loads(arrays["json"].tobytes(), object_hook=restored)


def sqlite_uri(path: PurePath) -> str:
    """SQLite allows no host in a URI, so a Windows share's server is made part of the path."""
    return re.sub("^file://(?!/)", "file:////", path.as_uri())


def _open(path: Path, timeout: float) -> sqlite3.Connection:
    # Readers open for writing too where they may, to roll back what a killed writer left half done.
    uri = f"{sqlite_uri(path)}?mode=rw"
    return sqlite3.connect(
        uri, uri=True, timeout=timeout, isolation_level=None, check_same_thread=False
    )


def _is_local(path: Path) -> bool:
    """A write-ahead log needs memory shared by all its readers, which other hosts do not have."""
    mounts = [disk for disk in psutil.disk_partitions(True) if path.is_relative_to(disk.mountpoint)]
    return bool(mounts) and max(mounts[::-1], key=lambda disk: len(disk.mountpoint)).fstype in LOCAL


def _blank(db: sqlite3.Connection) -> bool:
    return not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
