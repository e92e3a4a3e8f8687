"""Connections to a PostgreSQL gallery: transactions, and errors that hold no password.

Nothing is kept in a session, not even a prepared statement, so a pooler may give each transaction
another one.
"""

import os
import selectors
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from aspecd_fr.errors import GalleryError
from aspecd_fr.stores.contract import closed, damaged

Connection = psycopg.Connection[Any]

_MOST_CONNECTIONS = 8
_BEGIN = f"""
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT set_config('synchronous_commit', 'on', true) -- "enrolled" has to mean stored
WHERE current_setting('synchronous_commit') = 'off';
SELECT pg_advisory_xact_lock({int.from_bytes(b"ASPD")})
"""
# Without these, a server that has vanished would be waited for without end.
_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
_CODES: dict[type, str] = {
    errors.InsufficientPrivilege: "read_only",
    errors.ReadOnlySqlTransaction: "read_only",
    errors.LockNotAvailable: "busy",
    errors.DeadlockDetected: "busy",
}


class _Pool:
    def __init__(self) -> None:
        self.idle: list[Connection] = []
        self.in_use: dict[int, Connection] = {}  # by thread
        self.room = threading.Semaphore(_MOST_CONNECTIONS)
        self.writer = threading.RLock()  # writers who wait must not take all the connections


class Server:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
            hosts, ports = str(given.get("host", "")), str(given.get("port", ""))
            # An unescaped character in a password sends its remainder to one of these.
            if "@" in hosts + str(given.get("dbname", "")) or ports.strip("0123456789,"):
                raise ValueError
        except (psycopg.Error, ValueError):
            raise GalleryError(
                "the gallery's URL is malformed; percent-encode any @, /, ? or % in its password"
            ) from None
        port = f":{ports}" if ports else ""
        self.name = f"postgresql://{hosts}{port}/{given.get('dbname', '')}"
        self._options: dict[str, Any] = _TIMEOUTS | given
        # By process. A forked child must neither use its parent's connections nor close them.
        self._pools: dict[int, _Pool] = {}
        self._closed = False

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._pool().writer, self._connection() as connection:
            if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                yield
                return
            with connection.transaction():
                connection.execute(_BEGIN.encode())
                yield

    def run(self, statement: str, *values: object) -> list[Any]:
        """Outside `writing`, each statement commits on its own."""
        with self._connection() as connection:
            cursor = connection.execute(statement.encode(), values or None, binary=True)
            return cursor.fetchall() if cursor.description else []

    def script(self, statements: str) -> None:
        with self._connection() as connection:
            connection.execute(statements.encode())

    def one(self, statement: str, *values: object) -> Any:
        return next((row[0] for row in self.run(statement, *values)), None)

    def copy(self, table: str, types: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        statement = f"COPY {table} FROM STDIN (FORMAT BINARY)".encode()
        with self._connection() as connection, connection.cursor().copy(statement) as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)

    def copy_out(self, table: str) -> bytes:
        statement = f"COPY {table} TO STDOUT (FORMAT BINARY)".encode()
        with self._connection() as connection, connection.cursor().copy(statement) as copy:
            return b"".join(copy)

    def copy_in_frozen(self, table: str, content: bytes) -> None:
        """Into a table that this transaction has truncated. Every snapshot sees frozen rows."""
        statement = f"COPY {table} FROM STDIN (FORMAT BINARY, FREEZE)".encode()
        with self._connection() as connection, connection.cursor().copy(statement) as copy:
            copy.write(content)

    def close(self) -> None:
        self._closed = True
        idle = self._pool().idle
        while idle:
            idle.pop().close()

    def _pool(self) -> _Pool:
        return self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), _Pool())

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        pool, thread = self._pool(), threading.get_ident()
        if self._closed:
            raise closed(self.name)
        if thread in pool.in_use:
            yield pool.in_use[thread]
            return
        with pool.room:
            connection = pool.in_use[thread] = self._take(pool)
            try:
                yield connection
            except psycopg.Error as error:
                raise self._explain(error, connection) from None
            finally:
                del pool.in_use[thread]
                idle = connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE
                pool.idle.append(connection) if idle and not self._closed else connection.close()

    def _take(self, pool: _Pool) -> Connection:
        try:
            while True:
                connection = pool.idle.pop()
                if not _has_news(connection):
                    return connection
                connection.close()
        except IndexError:
            pass
        try:
            return psycopg.connect(
                autocommit=True, client_encoding="utf8", prepare_threshold=None, **self._options
            )
        except psycopg.Error as error:
            problem = f"cannot connect to the gallery {self.name}: {_detail(error)}"
            raise GalleryError(problem, "unreachable") from None

    def _explain(self, error: psycopg.Error, connection: Connection) -> GalleryError:
        if connection.closed:
            return GalleryError(
                f"lost the connection to the gallery {self.name} ({_detail(error)}); all that was "
                "reported as done is safe, and running again resumes",
                "unreachable",
            )
        if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
            return damaged(self.name, _detail(error))
        problem = f"cannot use the gallery {self.name}: {_detail(error)}"
        return GalleryError(problem, _CODES.get(type(error)))


def _has_news(connection: Connection) -> bool:
    """All that a server says to an idle connection is goodbye, as when it restarts."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))


def _detail(error: psycopg.Error) -> str:
    return error.diag.message_primary or " ".join(str(error).split())
