"""What a gallery's file holds of each picture."""

import json
import os
import uuid
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from unbraid.data import Dataset, Inputs
from unbraid.errors import DamagedFileError, InputError, listing
from unbraid.io.labels import Label
from unbraid.storage import Database

# Text is kept as bytes, since a file's name need not be valid text, and a label as JSON.
SCHEMA = """
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB, digest BLOB, file_digest BLOB, source BLOB,
    part BLOB, root BLOB, label TEXT, is_listed INTEGER, encounter BLOB, label_text BLOB);
CREATE INDEX by_name ON entries (name);
CREATE INDEX by_label ON entries (label_text);
CREATE TABLE codes (id INTEGER PRIMARY KEY, code BLOB, checksum INTEGER);
CREATE TABLE pictures (id INTEGER PRIMARY KEY, thumbnail BLOB, copy BLOB);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT, time TEXT, subject TEXT, others TEXT,
    entries TEXT);
CREATE TABLE aliases (label BLOB PRIMARY KEY, known_as TEXT) WITHOUT ROWID;
CREATE TABLE model (id INTEGER PRIMARY KEY, archive BLOB);
"""
_FIELDS = "name, digest, file_digest, source, part, root, label, is_listed, encounter"
_BLOCK = 4096


@dataclass(frozen=True, slots=True)
class Entry:
    """What a scan or an `add` found. One that has no code is remembered, and not searched."""

    name: str
    digest: bytes  # of its values as the model reads them
    file_digest: bytes | None = None
    source: str | None = None  # the absolute path of its file, or of the array file that holds it
    part: str | None = None  # its name within an array file, or its region of a picture
    root: str | None = None  # what was scanned to find it
    label: Label | None = None
    is_listed: bool = False  # whether the label, or its absence, was stated and no folder's name
    encounter: str | None = None
    id: int = 0


class Kept(NamedTuple):
    """What is kept of a picture's content."""

    code: bytes
    thumbnail: bytes | None
    copy: bytes | None = None


class Entries:
    """The tables of pictures. Writing needs a transaction."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def searched(self, condition: str = "1", *values: object) -> list[Entry]:
        """Those that have a code, in the order in which they came."""
        return self._read(f"JOIN codes USING (id) WHERE {condition}", *values)

    def remembered(self, condition: str = "1", *values: object) -> list[Entry]:
        return self._read(f"WHERE {condition}", *values)

    def with_ids(self, ids: Iterable[int]) -> list[Entry]:
        return self.remembered("id IN (SELECT value FROM json_each(?))", json.dumps([*ids]))

    def find(self, name: str) -> Entry | None:
        return next(iter(self.searched("name = ?", raw(name))), None)

    def called(self, names: Sequence[str]) -> list[Entry]:
        found = {name: self.find(name) for name in names}
        if unknown := [name for name, entry in found.items() if entry is None]:
            raise InputError(f"The gallery has no image called {listing(unknown)}.")
        return [entry for name in names if (entry := found[name])]

    def codes(self, after: int = 0) -> Iterator[list[bytes]]:
        """Those with a later id, a run at a time."""
        query = f"SELECT id, code, checksum FROM codes WHERE id > ? ORDER BY id LIMIT {_BLOCK}"
        while rows := self.database.rows(query, after):
            if any(zlib.crc32(code) != checksum for _, code, checksum in rows):
                raise DamagedFileError("The gallery is damaged: a code's checksum is wrong.")
            yield [code for _, code, _ in rows]
            after = rows[-1][0]

    def kept(self, entry: Entry) -> Kept:
        query = "SELECT code, thumbnail, copy FROM codes LEFT JOIN pictures USING (id) WHERE id = ?"
        return Kept(*self.database.rows(query, entry.id)[0])

    def copy(self, entry: Entry) -> bytes | None:
        found = self.database.rows("SELECT copy FROM pictures WHERE id = ?", entry.id)
        return found[0][0] if found else None

    def append(self, entries: Sequence[Entry], kept: Sequence[Kept]) -> list[int]:
        """Gives their ids."""
        last = self.database.rows("SELECT seq FROM sqlite_sequence WHERE name = 'entries'")
        ids = [*range(start := 1 + (last[0][0] if last else 0), start + len(entries))]
        self._put(zip(ids, entries, strict=True))
        self._keep(ids, kept)
        return ids

    def rewrite(self, entries: Sequence[Entry], kept: Sequence[Kept] | None = None) -> None:
        self._put((entry.id, entry) for entry in entries)
        if kept is not None:
            self._keep([entry.id for entry in entries], kept)
        self.mark_rewritten(bool(entries))

    def keep_copies(self, copies: Iterable[tuple[int, bytes]]) -> None:
        """By id. They are written a few at a time, since together they may not fit in memory."""
        rows = iter(copies)
        while some := [*islice(rows, _BLOCK // 16)]:
            self.database.write(
                "UPDATE pictures SET copy = ? WHERE id = ?", (x[::-1] for x in some)
            )

    def forget(self, entries: Sequence[Entry], *, wholly: bool = False) -> None:
        """Their codes and pictures, and if ``wholly`` that they ever were."""
        for table in ("codes", "pictures", "entries")[: 2 + wholly]:
            self.database.write(f"DELETE FROM {table} WHERE id = ?", ((x.id,) for x in entries))
        self.mark_rewritten(bool(entries))

    def mark_rewritten(self, is_so: bool = True) -> None:
        """A reader of an earlier state then needs more than the entries that are new."""
        if is_so:
            self.database.set_fact("rewritten", uuid.uuid4().hex)

    def _read(self, clause: str, *values: object) -> list[Entry]:
        rows = self.database.rows(
            f"SELECT {_FIELDS}, id FROM entries {clause} ORDER BY id", *values
        )
        return [
            Entry(
                _text(name) or "",
                *(digest, file_digest, _text(source), _text(part), _shared_text(root)),
                *(_label(label), bool(is_listed), _shared_text(when), id),
            )
            for name, digest, file_digest, source, part, root, label, is_listed, when, id in rows
        ]

    def _put(self, entries: Iterable[tuple[int, Entry]]) -> None:
        self.database.write(
            f"INSERT OR REPLACE INTO entries (id, {_FIELDS}, label_text) VALUES (?{', ?' * 10})",
            (
                (
                    *(id, raw(x.name), x.digest, x.file_digest, raw(x.source), raw(x.part)),
                    *(
                        raw(x.root),
                        json.dumps(x.label),
                        x.is_listed,
                        raw(x.encounter),
                        raw(x.label),
                    ),
                )
                for id, x in entries
            ),
        )

    def _keep(self, ids: Sequence[int], kept: Sequence[Kept]) -> None:
        rows = [*zip(ids, kept, strict=True)]
        codes = ((id, x.code, zlib.crc32(x.code)) for id, x in rows)
        pictures = ((id, x.thumbnail, x.copy) for id, x in rows)
        self.database.write("INSERT OR REPLACE INTO codes VALUES (?, ?, ?)", codes)
        self.database.write("INSERT OR REPLACE INTO pictures VALUES (?, ?, ?)", pictures)


def raw(text: object) -> bytes | None:
    return None if text is None else str(text).encode(errors="surrogatepass")


def _text(stored: bytes | None) -> str | None:
    return None if stored is None else stored.decode(errors="surrogatepass")


_shared_text, _label = lru_cache(1024)(_text), lru_cache(1024)(json.loads)


def names_of(X: Inputs) -> list[str] | None:
    """Those of a `Dataset`, or the paths."""
    return X.names if isinstance(X, Dataset) else as_names(p) if (p := files_of(X)) else None


def are_row_numbers(names: Iterable[str]) -> bool:
    """As the reader names the rows of an array that has no names of its own."""
    return all(name == str(row) for row, name in enumerate(names))


def check_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Each image needs a name of its own; {listing(repeated)} repeat.")


def as_names(names: object) -> list[str]:
    """One name or several, as text."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return [str(name) for name in names]
    return [str(names)]


def absolute(path: str | os.PathLike[str]) -> str:
    """With links left as they are, so that a linked image still lies in its folder."""
    return os.path.normpath(Path(path).absolute())


def files_of(X: Inputs) -> Sequence[object] | None:
    if isinstance(X, Dataset):
        return X.files
    items: Any = [X] if isinstance(X, str | os.PathLike) else X
    if not (isinstance(items, list | tuple) or getattr(items, "ndim", None) == 1):
        return None
    is_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return [*items] if is_paths else None
