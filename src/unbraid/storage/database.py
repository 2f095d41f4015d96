"""A SQLite file that is changed in place, or a private copy whose changes are saved on request."""

import os
import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from unbraid.errors import DamagedFileError, InputError
from unbraid.storage.archive import FORMAT_VERSION, check_version
from unbraid.storage.atomic import check_writable, drafting

_MAGIC = b"SQLite format 3\0"
_APPLICATION = int.from_bytes(b"unbr")
_PATIENCE = 0.25  # seconds. SQLite's own wait is deaf to Ctrl-C, so it is done in short turns.
_DAMAGED = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB
_REVISION = "SELECT value FROM facts WHERE key = 'revision'"
_SET_FACT = "INSERT OR REPLACE INTO facts VALUES (?, ?)"

_Statement = tuple[str, list[Sequence[Any]]]


def is_database(path: str | os.PathLike[str]) -> bool:
    try:
        with Path(path).open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


class Database:
    """Threads may share one. Its ``revision`` is new after each transaction that writes."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None = None) -> None:
        self._connection, self.path, self.lock = connection, path, threading.RLock()
        self.on_wait: Callable[[], object] = lambda: None
        self._seen: dict[Path, object] = {}  # each file's revision, when last read or written
        # What has been written since the copy was as this revision of a file is.
        self._since: tuple[object, list[_Statement]] | None = None
        self._depth, self._n_written = 0, 0

    @classmethod
    def new(cls, schema: str) -> Self:
        (connection := _connect("")).executescript(
            f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT_VERSION};"
            f"CREATE TABLE facts (key TEXT PRIMARY KEY, value) WITHOUT ROWID; {schema}"
        )
        return cls(connection)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Each transaction is then on disk when it ends."""
        with _reporting(path):
            self = cls(_connect(f"{Path(path).resolve().as_uri()}?mode=rw"), Path(path))
        if self.rows("PRAGMA application_id") != [(_APPLICATION,)]:
            raise InputError(f"{path} is a SQLite file, but not one that unbraid wrote.")
        check_version(self.rows("PRAGMA user_version")[0][0], path)
        return self

    def copy(self) -> "Database":
        """A private one, in a temporary file if it is large."""
        with self.reading(), _reporting(self.path):
            copy = Database(_connect(""))
            if self._depth and self.path:  # A backup would wait for this very transaction.
                copy._connection.deserialize(self._connection.serialize())
            else:
                self._connection.backup(copy._connection)
        copy._seen = dict(self._seen)
        if self.path and not self._depth:
            copy._saved_at(self.path.resolve())
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        with self.reading():
            return _from_bytes, (self._connection.serialize(), self._seen)

    def __del__(self) -> None:
        self._connection.close()

    @property
    def revision(self) -> object:
        return self.fact("revision")

    def fact(self, key: str) -> Any:
        return next((x for (x,) in self.rows("SELECT value FROM facts WHERE key = ?", key)), None)

    def set_fact(self, key: str, value: object) -> None:
        self.write(_SET_FACT, [(key, value)])

    def rows(self, query: str, *values: object) -> list[Any]:
        with self.lock, _reporting(self.path):
            return _patiently(self._connection, query, values).fetchall()

    def write(self, statement: str, rows: Iterable[Sequence[Any]] = ((),)) -> None:
        """Once for each row of values, within a `transaction`."""
        if values := [*rows]:
            self._connection.executemany(statement, values)
            self._n_written += 1
            if self._since:
                self._since[1].append((statement, values))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """All that the block reads is of one moment."""
        with self.lock:
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN")
            try:
                self.rows(_REVISION)
                yield
            finally:
                self._connection.rollback()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the block's writes, or none. Other writers wait, and readers do not."""
        with self.lock, _reporting(self.path):
            log, written = self._since[1] if self._since else [], self._n_written
            length, is_outer = len(log), not self._depth
            if is_outer:
                _begin(self._connection, self.path, self.on_wait)
            self._connection.execute("SAVEPOINT part")
            self._depth += 1
            try:
                yield
                if self._n_written > written:
                    self.set_fact("revision", uuid.uuid4().hex)
                _patiently(self._connection, "COMMIT" if is_outer else "RELEASE part")
            except BaseException:
                del log[length:]
                if is_outer:
                    self._connection.rollback()
                elif self._connection.in_transaction:  # A full disk ends it at once.
                    self._connection.execute("ROLLBACK TO part")
                    self._connection.execute("RELEASE part")
                raise
            finally:
                self._depth -= 1

    def save(self, path: str | os.PathLike[str], *, overwrite: bool) -> None:
        """Only the changes are written, if the file is as it was last read or written."""
        target = Path(path).resolve()
        if self.path and target == self.path.resolve():
            return
        check_writable(path)
        with self.lock, _reporting(path):
            if not is_database(target):
                self._replace(path)
            else:
                with closing(_connect(str(target))) as file:
                    self._save_into(file, Path(path), overwrite)
            self._saved_at(target)

    def _save_into(self, file: sqlite3.Connection, path: Path, overwrite: bool) -> None:
        try:
            _begin(file, path, self.on_wait)
            (found,) = file.execute(_REVISION).fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in _DAMAGED:
                raise
            found = None
        if found != self._seen.get(path.resolve(), found) and not overwrite:
            raise InputError(
                f"{path} has changed since this gallery read or wrote it, and saving would undo "
                "that. Make your changes within unbraid.editing(path), save under another name, "
                "or pass overwrite=True."
            )
        if self._since and found and self._since[0] == found:
            for statement, values in self._since[1]:
                file.executemany(statement, values)
            _patiently(file, "COMMIT")
            return
        file.rollback()
        if found:  # In place, since others may have the file open.
            self._whole()._connection.backup(file)
        else:
            self._replace(path)

    def _replace(self, path: str | os.PathLike[str]) -> None:
        with drafting(path) as draft, closing(_connect(str(draft))) as fresh:
            self._whole()._connection.backup(fresh)

    def _whole(self) -> "Database":
        return self.copy() if self._depth else self

    def _saved_at(self, target: Path) -> None:
        self._seen[target] = self.revision
        self._since = None if self.path else (self.revision, [])


def _from_bytes(content: bytes, seen: dict[Path, object]) -> Database:
    (database := Database(_connect("")))._connection.deserialize(content)
    database._seen = dict(seen)
    return database


def _connect(name: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        name, _PATIENCE, isolation_level=None, check_same_thread=False, uri=name.startswith("file:")
    )
    # What is deleted is overwritten. And a long transaction stays in memory, so others can read.
    for setting in ("secure_delete = ON", "cache_spill = " + ("OFF" if name else "ON")):
        _patiently(connection, f"PRAGMA {setting}")
    return connection


def _begin(connection: sqlite3.Connection, path: Path | None, wait: Callable[[], object]) -> None:
    if path and not path.stat().st_mode & 0o222:  # SQLite would let the superuser through.
        raise InputError(f"Cannot write {path}: it is read-only.")
    _patiently(connection, "BEGIN IMMEDIATE", (), wait)


def _patiently(
    connection: sqlite3.Connection,
    statement: str,
    values: Sequence[object] = (),
    on_wait: Callable[[], object] | None = None,
) -> sqlite3.Cursor:
    while True:
        try:
            return connection.execute(statement, values)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
        if on_wait:
            on_wait()
        on_wait = None


@contextmanager
def _reporting(path: str | os.PathLike[str] | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = path or "the gallery's temporary file"
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
            raise DamagedFileError(f"{name} is damaged ({error}).") from error
        raise InputError(f"Cannot use {name}: {error}.") from error
