"""The tables of a gallery file, and the rule that makes erasure exact.

SQLite can leave copies of a row behind when it moves rows between pages, even with
`secure_delete`. So the tables that hold anything of a person, `cells` and `codes`, are only
appended to and overwritten at the same size, which moves nothing. A record that outgrows its cell
gets a new one. The rollback journal is gone when its transaction ends.
"""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from aspecd_fr.errors import GalleryError
from aspecd_fr.files import StrPath
from aspecd_fr.stores.contract import FORMAT, Format1, Row, damaged, not_erased_yet
from aspecd_fr.stores.sqlite.file import GalleryFile
from aspecd_fr.stores.sqlite.format_1 import SqliteFormat1

_APPLICATION_ID = int.from_bytes(b"ASPD")
_CHECKED_BYTES = 64 * 1024**2  # a larger file is checked as it is read, so that it opens at once
_SECONDS_FOR_READERS = 10
_ROOM = bytes(32)  # in a new cell, for two more photos
_TABLES = (
    "CREATE TABLE IF NOT EXISTS settings (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE directory (number INTEGER PRIMARY KEY, bucket INTEGER, cell INTEGER)",
    "CREATE INDEX directory_by_bucket ON directory (bucket)",
    "CREATE TABLE cells (cell INTEGER PRIMARY KEY, content BLOB)",
    "CREATE TABLE codes (block INTEGER PRIMARY KEY, content BLOB)",
    "CREATE TABLE marks (token BLOB PRIMARY KEY, content BLOB)",
)


class SqliteStore:
    def __init__(self, path: StrPath) -> None:
        self._file = GalleryFile(path)
        self.name = self._file.name

    def format(self) -> int:
        if self._file.path.is_dir():
            raise GalleryError(f"{self.name} is a folder, not a gallery")
        if not self._file.path.exists():
            return 0
        with self._file.transaction("DEFERRED"):
            application = self._file.one("PRAGMA application_id")
            version: int = self._file.one("PRAGMA user_version")
            if not application and not self._file.one("SELECT count(*) FROM sqlite_master"):
                return 0
        if application != _APPLICATION_ID or version < 1:
            raise GalleryError(f"{self.name} is not a gallery, or is damaged", "damaged")
        return version

    def set_format(self, version: int) -> None:
        self._file.run(f"PRAGMA user_version = {version}")

    def format_1(self) -> Format1:
        return SqliteFormat1(self._file, _TABLES)

    def check(self) -> None:
        small = self._file.path.stat().st_size <= _CHECKED_BYTES
        if small and self._file.one("PRAGMA integrity_check(1)") != "ok":
            raise damaged(self.name, "its tables are inconsistent")

    @contextmanager
    def creating(self) -> Iterator[None]:
        self._file.touch()
        with self.writing():
            yield

    def make_tables(self) -> None:
        for statement in _TABLES:
            self._file.run(statement)
        if not self._file.one("PRAGMA application_id"):
            self._file.run(f"PRAGMA application_id = {_APPLICATION_ID}")
            # By this a journal can be told from that of another file.
            self._file.run(f"PRAGMA schema_version = {secrets.randbits(30)}")
        self.set_format(FORMAT)

    def drop_tables(self) -> None:
        for table in ("settings", "directory", "cells", "codes", "marks"):
            self._file.run(f"DROP TABLE {table}")

    def writing(self) -> AbstractContextManager[None]:
        return self._file.transaction("IMMEDIATE")

    def setting(self, key: str) -> bytes | None:
        value: bytes | None = self._file.one("SELECT value FROM settings WHERE key = ?", key)
        return value

    def setting_names(self) -> list[str]:
        return [name for (name,) in self._file.run("SELECT key FROM settings")]

    def set_setting(self, key: str, value: bytes) -> None:
        self._file.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", key, value)

    def numbers(self, buckets: Sequence[int], use_index: bool = True) -> list[int]:
        table = "directory" if use_index else "directory NOT INDEXED"
        rows = self._file.run_among(f"SELECT number FROM {table} WHERE bucket IN (?)", buckets)
        return [number for (number,) in rows]

    def buckets(self, numbers: Sequence[int]) -> dict[int, int | None]:
        query = "SELECT number, bucket FROM directory WHERE number IN (?)"
        return dict(self._file.run_among(query, numbers))

    def records(self, numbers: Sequence[int]) -> dict[int, bytes]:
        query = "SELECT number, content FROM directory JOIN cells USING (cell) WHERE number IN (?)"
        return dict(self._file.run_among(query, numbers))

    def append(self, rows: Sequence[Row]) -> None:
        first = (self._file.one("SELECT max(cell) FROM cells") or 0) + 1
        cells = list(enumerate(rows, first))
        self._file.run_many(
            "INSERT INTO cells VALUES (?, ?)", ((cell, row[2] + _ROOM) for cell, row in cells)
        )
        self._file.run_many(
            "INSERT OR REPLACE INTO directory VALUES (?, ?, ?)",
            ((number, bucket, cell) for cell, (number, bucket, _) in cells),
        )

    def overwrite(self, rows: Sequence[Row]) -> None:
        query = (
            "SELECT number, cell, length(content) FROM directory JOIN cells USING (cell)"
            " WHERE number IN (?)"
        )
        places = {row[0]: row[1:] for row in self._file.run_among(query, [row[0] for row in rows])}
        cells, outgrown = [], []
        for number, bucket, content in rows:
            cell, size = places[number]
            if len(content) > size:
                outgrown.append((number, bucket, content + bytes(size // 4)))
            cells.append(((content if len(content) <= size else b"").ljust(size, b"\0"), cell))
        self._file.run_many("UPDATE cells SET content = ? WHERE cell = ?", cells)
        self._file.run_many(
            "UPDATE directory SET bucket = ? WHERE number = ?", ((row[1], row[0]) for row in rows)
        )
        self.append(outgrown)

    def block(self, number: int) -> bytes | None:
        content: bytes | None = self._file.one("SELECT content FROM codes WHERE block = ?", number)
        return content

    def set_block(self, number: int, content: bytes) -> None:
        self._file.run("UPDATE codes SET content = ? WHERE block = ?", content, number)
        self._file.run("INSERT OR IGNORE INTO codes VALUES (?, ?)", number, content)

    def log_entries(self, tokens: Sequence[bytes] | None = None) -> dict[bytes, bytes]:
        query = "SELECT token, content FROM marks"
        if tokens is None:
            return dict(self._file.run(query))
        return dict(self._file.run_among(f"{query} WHERE token IN (?)", tokens))

    def add_log_entries(self, entries: dict[bytes, bytes]) -> None:
        self._file.run_many("INSERT INTO marks VALUES (?, ?)", entries.items())

    def drop_log_entries(self, tokens: Sequence[bytes] | None = None) -> None:
        if tokens is None:
            self._file.run("DELETE FROM marks")
        else:
            self._file.run_among("DELETE FROM marks WHERE token IN (?)", tokens)

    def plan_scrub(self, numbers: Iterable[int]) -> None:
        """Rows are overwritten where they lie."""

    def scrub(self) -> bool:
        """Only if someone has switched the file to a write-ahead log is anything left to erase."""
        log = Path(f"{self._file.path.resolve()}-wal")
        if self._file.one("PRAGMA journal_mode") != "wal" or not log.stat().st_size:
            return False
        deadline = time.monotonic() + _SECONDS_FOR_READERS
        while self._file.one("PRAGMA wal_checkpoint(TRUNCATE)"):
            if time.monotonic() > deadline:
                raise not_erased_yet(self.name)
            time.sleep(0.02)
        return True

    def close(self) -> None:
        self._file.close()
