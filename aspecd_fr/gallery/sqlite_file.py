"""The gallery file: its tables, its transactions, and the rule that makes erasure exact.

SQLite can leave copies of a row behind when it moves rows between pages, even with
`secure_delete`. So the tables that hold anything of a person (`templates`, `photos`, `blocks`)
are only appended to and overwritten at the same size, which moves nothing. The rollback journal,
unlike a write-ahead log, is gone when its transaction ends.
"""

import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from aspecd_fr.errors import GalleryError
from aspecd_fr.files import StrPath
from aspecd_fr.gallery.store import FORMAT, check_format
from aspecd_fr.templates import Array, Matrix

_APPLICATION_ID = int.from_bytes(b"ASPD")
_SECONDS_TO_WAIT = 120
_CHECKED_BYTES = 64 * 1024**2  # a larger file is checked as it is read, so that it opens at once
_SCHEMA = (
    "CREATE TABLE settings (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE profiles (id INTEGER PRIMARY KEY, suppress TEXT UNIQUE, people INTEGER)",
    # `bucket` is a few bits of a hash of the name: enough to find a row, too few to name anyone.
    "CREATE TABLE people (id INTEGER PRIMARY KEY, bucket INTEGER, profile INTEGER,"
    " photos INTEGER, weight REAL, enrolled INTEGER, updated INTEGER)",
    "CREATE INDEX people_by_bucket ON people (bucket)",
    "CREATE TABLE templates (id INTEGER PRIMARY KEY, name TEXT, template BLOB)",
    "CREATE TABLE photos (id INTEGER PRIMARY KEY, person INTEGER, digest BLOB)",
    "CREATE INDEX photos_by_person ON photos (person)",
    "CREATE TABLE blocks (id INTEGER PRIMARY KEY, codes BLOB)",
    "CREATE TABLE revisions (block INTEGER PRIMARY KEY, revision INTEGER)",
    "CREATE INDEX revisions_in_order ON revisions (revision)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


class GalleryFile:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser().absolute()
        self.name = os.fspath(path)
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._closed = False

    def exists(self) -> bool:
        if self.path.is_dir():
            raise GalleryError(f"{self.name} is a folder, not a gallery")
        if not self.path.exists():
            return False
        with self.transaction():
            if self._is_blank():
                return False
            if self.one("PRAGMA application_id") != _APPLICATION_ID:
                raise GalleryError(f"{self.name} is not a gallery")
            check_format(self.name, self.one("PRAGMA user_version"))
            small = self.path.stat().st_size <= _CHECKED_BYTES
            if small and self.one("PRAGMA quick_check(1)") != "ok":
                raise self.damaged("its tables are inconsistent")
        return True

    def create(self, settings: Mapping[str, bytes]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Closing a descriptor drops this process's locks on the file, so an old one is not opened.
        if not self.path.exists():
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        self.path.chmod(0o600)  # the journal takes the same mode
        with self.transaction(write=True):
            if self._is_blank():
                for statement in _SCHEMA:
                    self.run(statement)
                self.run_many("INSERT INTO settings VALUES (?, ?)", list(settings.items()))

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[None]:
        with self._lock:
            if self._connection is not None and self._connection.in_transaction:
                yield
                return
            try:
                connection = self._begin(write)
                try:
                    yield
                    self._patiently("COMMIT")
                finally:
                    if connection.in_transaction:
                        connection.rollback()
            except sqlite3.Error as error:
                raise self._explain(error) from error

    def run(self, statement: str, *values: object) -> list[Any]:
        assert self._connection is not None, "only inside a transaction"
        return self._connection.execute(statement, values).fetchall()

    def run_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        assert self._connection is not None, "only inside a transaction"
        self._connection.executemany(statement, rows)

    def one(self, statement: str, *values: object) -> Any:
        return next((row[0] for row in self.run(statement, *values)), None)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def damaged(self, detail: object) -> GalleryError:
        return GalleryError(f"the gallery {self.name} is damaged ({detail}); restore a backup")

    def unseal(self, rows: Sequence[Sequence[Any]]) -> Matrix:
        """The templates of rows that start with a name and a sealed template."""
        for name, sealed, *_ in rows:
            whole = isinstance(name, str) and isinstance(sealed, bytes)
            if not whole or _checksum(name, memoryview(sealed)[:-4]) != sealed[-4:]:
                raise self.damaged("a template does not match its checksum")
        values = np.frombuffer(b"".join([row[1] for row in rows]), "<f2").reshape(len(rows), -1)
        return values[:, :-2].astype(np.float32)

    def _is_blank(self) -> bool:
        return not self.one("SELECT count(*) FROM sqlite_master")

    def _begin(self, write: bool) -> sqlite3.Connection:
        if self._closed:
            raise GalleryError(f"the gallery {self.name} has been closed")
        if self._connection is None:
            self._connection = sqlite3.connect(
                f"{self.path.as_uri()}?mode=rw",
                uri=True,
                timeout=0.2,
                isolation_level=None,
                check_same_thread=False,
            )
            for setting in (
                "page_size = 16384",
                "secure_delete = ON",
                "synchronous = EXTRA",
                "temp_store = MEMORY",
                "cache_size = -65536",
                "cache_spill = OFF",
                "trusted_schema = OFF",
            ):
                self._patiently(f"PRAGMA {setting}")
        self._patiently("BEGIN IMMEDIATE" if write else "BEGIN")
        try:
            self._patiently("PRAGMA schema_version")  # takes the read lock
        except BaseException:
            self._connection.rollback()
            raise
        return self._connection

    def _patiently(self, statement: str) -> None:
        """Wait for other processes in short spells, since SQLite's own wait ignores Ctrl-C."""
        deadline = time.monotonic() + _SECONDS_TO_WAIT
        while True:
            try:
                self.run(statement)
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise

    def _explain(self, error: sqlite3.Error) -> GalleryError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return GalleryError(f"{self.name} is not a gallery, or is damaged")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            return self.damaged(error)
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return GalleryError(
                f"cannot write or read the gallery {self.name} ({error}); is the disk full? "
                "All that was reported as done is safe"
            )
        return GalleryError(f"cannot use the gallery {self.name}: {error}")


def seal(name: str, template: Array) -> bytes:
    values = template.astype("<f2", copy=False).tobytes()
    return values + _checksum(name, values)


def _checksum(name: str, values: bytes | memoryview) -> bytes:
    return zlib.crc32(values, zlib.crc32(name.encode())).to_bytes(4)
