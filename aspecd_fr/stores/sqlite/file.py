"""The connection to a gallery file: its transactions, its errors, and following it if it moves."""

import os
import re
import sqlite3
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote
from weakref import WeakValueDictionary

from aspecd_fr.batching import chunks
from aspecd_fr.errors import GalleryError, MissingGalleryError
from aspecd_fr.files import StrPath, expand_user
from aspecd_fr.stores.contract import closed, damaged
from aspecd_fr.stores.sqlite.journal import refuse_stale_journal

_SECONDS_TO_WAIT = 120
_MOST_VALUES = 999  # in one statement, before SQLite 3.32
_PRAGMAS = (
    "page_size = 8192",
    "secure_delete = ON",
    "synchronous = EXTRA",
    "fullfsync = ON",  # on macOS, a plain fsync leaves the data in the drive's cache
    "temp_store = MEMORY",
    "cache_size = -65536",
    "cache_spill = -262144",  # spilling locks readers out until the commit, so it comes late
    "trusted_schema = OFF",
)
# SQLite gives these its general codes, though only a changed file can cause them.
_SIGNS_OF_DAMAGE = re.compile(
    "no such (table|column)|unsupported file format|UNIQUE constraint|decode|values were supplied"
)
# One lock for all who use a file in a process, since closing any descriptor of it drops all of the
# process's locks on it.
_locks: "WeakValueDictionary[tuple[int, Path], threading.RLock]" = WeakValueDictionary()


@dataclass
class _Session:
    lock: threading.RLock
    connection: sqlite3.Connection | None = None
    version: tuple[int, ...] = ()  # of the file, when the connection was made


class GalleryFile:
    def __init__(self, path: StrPath) -> None:
        self.path = expand_user(path).absolute()
        self.name = os.fspath(path)
        self._sessions: dict[int, _Session] = {}  # by process: a connection cannot cross a fork
        self._closed = False

    def touch(self) -> None:
        """Make an empty file, which only its owner can read. The journal takes the same mode."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._session().lock:
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            if not self.path.stat().st_size:
                self.path.chmod(0o600)

    def version(self) -> tuple[int, ...]:
        try:
            found = self.path.stat()
        except FileNotFoundError:
            raise MissingGalleryError(f"there is no gallery at {self.name}") from None
        return found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    @contextmanager
    def transaction(self, kind: str) -> Iterator[None]:
        session = self._session()
        for last_try in _tries():
            with session.lock:
                if session.connection is not None and session.connection.in_transaction:
                    yield
                    return
                if self._attempt(session, f"BEGIN {kind}", (), last_try) is None:
                    continue
                try:
                    yield
                    self.run("COMMIT")
                finally:
                    if session.connection is not None and session.connection.in_transaction:
                        session.connection.rollback()
                return

    def run(self, statement: str, *values: object) -> list[Any]:
        session = self._session()
        for last_try in _tries():
            with session.lock:
                if (rows := self._attempt(session, statement, values, last_try)) is not None:
                    return rows
        raise AssertionError("the last try raises")

    def run_among(self, statement: str, values: Sequence[object]) -> list[Any]:
        """For a statement with `IN (?)`."""
        rows = []
        for part in (values[rows] for rows in chunks(len(values), _MOST_VALUES)):
            rows += self.run(statement.replace("?", ",".join("?" * len(part))), *part)
        return rows

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        connection = self._session().connection
        assert connection is not None and connection.in_transaction
        try:
            connection.executemany(statement, rows)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def one(self, statement: str, *values: object) -> Any:
        return next((row[0] for row in self.run(statement, *values)), None)

    def close(self) -> None:
        session = self._session()
        with session.lock:
            self._closed = True
            _disconnect(session)

    def _session(self) -> _Session:
        process = os.getpid()
        if process not in self._sessions:
            lock = _locks.setdefault((process, self.path.resolve()), threading.RLock())
            self._sessions.setdefault(process, _Session(lock))
        return self._sessions[process]

    def _attempt(
        self, session: _Session, statement: str, values: Sequence[object], last_try: bool
    ) -> list[Any] | None:
        """None if another process is in the way."""
        try:
            return self._connection(session).execute(statement, values).fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if _code(error) == sqlite3.SQLITE_BUSY and not last_try:
                return None
            raise self._explain(error) from error

    def _connection(self, session: _Session) -> sqlite3.Connection:
        """SQLite would go on reading a file that was replaced, or its cache of one copied over."""
        if self._closed:
            raise closed(self.name)
        if session.connection is not None and session.connection.in_transaction:
            return session.connection
        version = self.version()
        if session.connection is None or version != session.version:
            _disconnect(session)
            refuse_stale_journal(self.path)
            mode = "rw" if version[0] & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) else "ro"
            session.connection = sqlite3.connect(
                f"{uri(self.path)}?mode={mode}",
                uri=True,
                timeout=0.02,
                isolation_level=None,
                check_same_thread=False,
            )
            for pragma in _PRAGMAS:
                session.connection.execute(f"PRAGMA {pragma}")
            session.version = version
        return session.connection

    def _explain(self, error: Exception) -> GalleryError:
        code = _code(error)
        if code == sqlite3.SQLITE_NOTADB:
            return GalleryError(f"{self.name} is not a gallery, or is damaged", "damaged")
        if code == sqlite3.SQLITE_CORRUPT or _SIGNS_OF_DAMAGE.search(str(error)):
            return damaged(self.name, error)
        if code == sqlite3.SQLITE_READONLY:
            return GalleryError(
                f"the gallery {self.name}, or its folder, is read-only", "read_only"
            )
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return GalleryError(
                f"cannot write or read the gallery {self.name} ({error}); is the disk full? "
                "All that was reported as done is safe",
                "disk",
            )
        return GalleryError(f"cannot use the gallery {self.name}: {error}")


def uri(path: PurePath) -> str:
    """`Path.as_uri` puts a network path's server where SQLite allows only localhost."""
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{text}" if text.startswith("/") else f"file:///{text}"


def _tries() -> Iterator[bool]:
    """Short spells of waiting: SQLite's own wait ignores Ctrl-C, and would hold up our threads."""
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    while time.monotonic() < deadline:
        yield False
        time.sleep(0.002)
    yield True


def _disconnect(session: _Session) -> None:
    if session.connection is not None:
        session.connection.close()
    session.connection, session.version = None, ()


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
