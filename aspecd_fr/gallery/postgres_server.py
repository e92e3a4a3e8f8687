"""The connection to a PostgreSQL gallery: transactions, and errors that hold no password."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, LiteralString

import psycopg
from psycopg.conninfo import conninfo_to_dict

from aspecd_fr.errors import GalleryError

_WRITER_LOCK = int.from_bytes(b"ASPD")
# Without these, a server that has vanished would be waited for without end.
_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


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
        self._lock = threading.RLock()
        self._connection: psycopg.Connection[Any] | None = None
        self._closed = False

    @contextmanager
    def session(self) -> Iterator[psycopg.Connection[Any]]:
        """Each statement commits on its own. A lost connection is made anew by the next call."""
        with self._lock:
            if self._closed:
                raise GalleryError(f"the gallery {self.name} has been closed")
            try:
                if self._connection is None:
                    self._connection = self._connect()
                yield self._connection
            except psycopg.Error as error:
                raise self._explain(error) from None

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self.session() as connection, connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_WRITER_LOCK])
            yield

    def run(self, statement: LiteralString, *values: object) -> list[Any]:
        with self.session() as connection:
            cursor = connection.execute(statement, values or None, binary=True)
            return cursor.fetchall() if cursor.description else []

    def script(self, statements: str, must_be_silent: bool = False) -> None:
        """Statements that hold no text of a user's. Some are refused with a mere warning."""
        warnings: list[str | None] = []

        def note(notice: psycopg.errors.Diagnostic) -> None:
            if notice.severity_nonlocalized == "WARNING":
                warnings.append(notice.message_primary)

        with self.session() as connection:
            connection.add_notice_handler(note)
            try:
                connection.execute(statements.encode(), prepare=False)
            finally:
                connection.remove_notice_handler(note)
        if warnings and must_be_silent:
            raise GalleryError(f"cannot erase dead rows in {self.name}: {warnings[0]}")

    def one(self, statement: LiteralString, *values: object) -> Any:
        return next((row[0] for row in self.run(statement, *values)), None)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._connection is not None:
                self._connection.close()

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(autocommit=True, client_encoding="utf8", **self._options)
        connection.execute("SET default_transaction_isolation = 'read committed'")
        if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
            connection.execute("SET synchronous_commit = on")  # "enrolled" has to mean stored
        return connection

    def _explain(self, error: psycopg.Error) -> GalleryError:
        detail = error.diag.message_primary or " ".join(str(error).split())
        if self._connection is None:
            return GalleryError(f"cannot connect to the gallery {self.name}: {detail}")
        if self._connection.closed:
            self._connection = None
            return GalleryError(
                f"lost the connection to the gallery {self.name} ({detail}); all that was "
                "reported as done is safe, and running again resumes"
            )
        return GalleryError(f"cannot use the gallery {self.name}: {detail}")
