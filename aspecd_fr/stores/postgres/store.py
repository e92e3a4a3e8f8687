"""The tables of a gallery on PostgreSQL, and how old rows are erased from its disk.

`DELETE` and `VACUUM` leave a row's bytes where they are, and `VACUUM FULL` keeps any row that an
old snapshot or a standby might want. `TRUNCATE` gives up the table's file whatever the snapshots.
So records and codes lie in small partitions, and a scrub empties and refills one.

An older snapshot would see the refilled partition as empty, so its rows are written frozen. That
snapshot then has newer rows beside its own, which would be a wrong backup. So the partition is also
renamed, and a `pg_dump` that began before the scrub fails when it locks the name that it knew.
"""

import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager

from aspecd_fr.errors import GalleryError
from aspecd_fr.stores.contract import BLOCK, FORMAT, Format1, Row, not_erased_yet
from aspecd_fr.stores.postgres.format_1 import PostgresFormat1
from aspecd_fr.stores.postgres.server import Server

_BLOCKS_A_PART = 16
_PART = _BLOCKS_A_PART * BLOCK
_SECONDS_FOR_READERS = 10
_LOG = -1  # stands for the erasure log among the partitions to rewrite
# The planner's statistics would keep samples of a column after its rows have gone.
_OPAQUE = "ALTER content SET STATISTICS 0, ALTER content SET STORAGE EXTERNAL"
_TABLES = f"""
CREATE TABLE IF NOT EXISTS aspecd_fr.settings (key text PRIMARY KEY, value bytea NOT NULL);
ALTER TABLE aspecd_fr.settings ALTER value SET STORAGE EXTERNAL;
CREATE TABLE aspecd_fr.directory (number bigint PRIMARY KEY, bucket int);
CREATE INDEX ON aspecd_fr.directory (bucket);
ALTER TABLE aspecd_fr.directory ALTER bucket SET STATISTICS 0, ALTER bucket SET (n_distinct = -1);
CREATE TABLE aspecd_fr.records (number bigint PRIMARY KEY, content bytea)
    PARTITION BY RANGE (number);
ALTER TABLE aspecd_fr.records {_OPAQUE};
CREATE TABLE aspecd_fr.codes (block bigint PRIMARY KEY, content bytea) PARTITION BY RANGE (block);
ALTER TABLE aspecd_fr.codes {_OPAQUE};
CREATE TABLE aspecd_fr.marks (token bytea PRIMARY KEY, content bytea);
ALTER TABLE aspecd_fr.marks {_OPAQUE}, ALTER token SET STATISTICS 0;
CREATE TABLE aspecd_fr.unscrubbed (part int PRIMARY KEY)
"""


class PostgresStore:
    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self.name = self._server.name

    def format(self) -> int:
        made = self._server.one(
            "SELECT count(*) FROM pg_tables"
            " WHERE schemaname = 'aspecd_fr' AND tablename = 'settings'"
        )
        return int(self.setting("format") or 0) if made else 0

    def set_format(self, version: int) -> None:
        self.set_setting("format", str(version).encode())

    def format_1(self) -> Format1:
        return PostgresFormat1(self._server, _TABLES)

    def check(self) -> None:
        """The server looks after its own structures."""

    def creating(self) -> AbstractContextManager[None]:
        return self.writing()

    def make_tables(self) -> None:
        # IF NOT EXISTS would need the right to make a schema, even where one was made for us.
        if not self._server.one("SELECT count(*) FROM pg_namespace WHERE nspname = 'aspecd_fr'"):
            self._server.script("CREATE SCHEMA aspecd_fr")
        self._server.script(_TABLES)
        self.set_format(FORMAT)

    def drop_tables(self) -> None:
        tables = "settings", "directory", "records", "codes", "marks", "unscrubbed"
        self._server.script(f"DROP TABLE {', '.join(f'aspecd_fr.{table}' for table in tables)}")

    def writing(self) -> AbstractContextManager[None]:
        return self._server.writing()

    def setting(self, key: str) -> bytes | None:
        query = "SELECT value FROM aspecd_fr.settings WHERE key = %s"
        value: bytes | None = self._server.one(query, key)
        return value

    def setting_names(self) -> list[str]:
        query = "SELECT key FROM aspecd_fr.settings WHERE key <> 'format'"
        return [name for (name,) in self._server.run(query)]

    def set_setting(self, key: str, value: bytes) -> None:
        self._server.run(
            "INSERT INTO aspecd_fr.settings VALUES (%s, %b)"
            " ON CONFLICT (key) DO UPDATE SET value = excluded.value",
            key,
            value,
        )

    def numbers(self, buckets: Sequence[int], use_index: bool = True) -> list[int]:
        column = "bucket" if use_index else "bucket + 0"
        query = f"SELECT number FROM aspecd_fr.directory WHERE {column} = ANY(%s::int[])"
        return [number for (number,) in self._server.run(query, _array(buckets))]

    def buckets(self, numbers: Sequence[int]) -> dict[int, int | None]:
        query = "SELECT number, bucket FROM aspecd_fr.directory WHERE number = ANY(%s::bigint[])"
        return dict(self._server.run(query, _array(numbers)))

    def records(self, numbers: Sequence[int]) -> dict[int, bytes]:
        query = "SELECT number, content FROM aspecd_fr.records WHERE number = ANY(%s::bigint[])"
        return dict(self._server.run(query, _array(numbers)))

    def append(self, rows: Sequence[Row]) -> None:
        for number, _, _ in rows:
            if number % _PART == 0:
                self._add_part(number // _PART)
        self._insert(rows)

    def overwrite(self, rows: Sequence[Row]) -> None:
        for table in ("directory", "records") if rows else ():
            statement = f"DELETE FROM aspecd_fr.{table} WHERE number = ANY(%s::bigint[])"
            self._server.run(statement, _array(row[0] for row in rows))
        self._insert(rows)

    def block(self, number: int) -> bytes | None:
        query = "SELECT content FROM aspecd_fr.codes WHERE block = %s"
        content: bytes | None = self._server.one(query, number)
        return content

    def set_block(self, number: int, content: bytes) -> None:
        self._server.run(
            "INSERT INTO aspecd_fr.codes VALUES (%s, %b)"
            " ON CONFLICT (block) DO UPDATE SET content = excluded.content",
            number,
            content,
        )

    def log_entries(self, tokens: Sequence[bytes] | None = None) -> dict[bytes, bytes]:
        query = "SELECT token, content FROM aspecd_fr.marks"
        if tokens is None:
            return dict(self._server.run(query))
        return dict(self._server.run(f"{query} WHERE token = ANY(%b)", list(tokens)))

    def add_log_entries(self, entries: dict[bytes, bytes]) -> None:
        self._server.copy("aspecd_fr.marks", ["bytea", "bytea"], entries.items())

    def drop_log_entries(self, tokens: Sequence[bytes] | None = None) -> None:
        if tokens is None:
            self._server.script("DELETE FROM aspecd_fr.marks")
            self._plan_rewrites([_LOG])
        elif tokens:
            self._server.run("DELETE FROM aspecd_fr.marks WHERE token = ANY(%b)", list(tokens))

    def plan_scrub(self, numbers: Iterable[int]) -> None:
        self._plan_rewrites({number // _PART for number in numbers})

    def scrub(self) -> bool:
        parts = self._server.run("SELECT part FROM aspecd_fr.unscrubbed")
        for (part,) in parts:
            deadline = time.monotonic() + _SECONDS_FOR_READERS
            while not self._rewrite(part):
                if time.monotonic() > deadline:
                    raise not_erased_yet(self.name)
                time.sleep(0.2)
        return bool(parts)

    def close(self) -> None:
        self._server.close()

    def _insert(self, rows: Sequence[Row]) -> None:
        if rows:
            self._server.copy("aspecd_fr.directory", ["int8", "int4"], (row[:2] for row in rows))
            self._server.copy("aspecd_fr.records", ["int8", "bytea"], (row[::2] for row in rows))

    def _add_part(self, part: int) -> None:
        """Attaching, unlike PARTITION OF, does not lock searches out."""
        for table, size in (("aspecd_fr.records", _PART), ("aspecd_fr.codes", _BLOCKS_A_PART)):
            self._server.script(
                f"CREATE TABLE {table}_{part} (LIKE {table}); ALTER TABLE {table}_{part} {_OPAQUE};"
                f" ALTER TABLE {table} ATTACH PARTITION {table}_{part}"
                f" FOR VALUES FROM ({part * size}) TO ({(part + 1) * size})"
            )

    def _plan_rewrites(self, parts: Collection[int]) -> None:
        if parts:
            self._server.run(
                "INSERT INTO aspecd_fr.unscrubbed SELECT unnest(%s::int[]) ON CONFLICT DO NOTHING",
                _array(parts),
            )

    def _rewrite(self, part: int) -> bool:
        """False if a reader was in the way. Waiting long for one would hold up every search."""
        try:
            with self.writing():
                taken = "DELETE FROM aspecd_fr.unscrubbed WHERE part = %s RETURNING part"
                if self._server.run(taken, part):
                    self._refill(part)
        except GalleryError as error:
            if error.code == "busy":
                return False
            if error.code == "read_only":
                problem = "the change is made, but only the tables' owner can erase the old rows"
                raise GalleryError(f"{problem}; run this again as them", "not_erased_yet") from None
            raise
        return True

    def _refill(self, part: int) -> None:
        renamed = max(part, 0)  # the log keeps its name, so the first partition changes for it
        name = self._server.one(
            "SELECT tablename::text FROM pg_tables"
            " WHERE schemaname = 'aspecd_fr' AND tablename ~ %s",
            f"^records_{renamed}(_[0-9a-f]+)?$",
        )
        tables = ["marks"] if part == _LOG else [name, f"codes_{part}"]
        self._server.script("SET LOCAL lock_timeout = '100ms'")
        contents = {table: self._server.copy_out(f"aspecd_fr.{table}") for table in tables}
        for table, content in contents.items():
            self._server.script(f"TRUNCATE aspecd_fr.{table}")
            self._server.copy_in_frozen(f"aspecd_fr.{table}", content)
        if name:
            fresh = f"records_{renamed}_{secrets.token_hex(8)}"
            self._server.script(f"ALTER TABLE aspecd_fr.{name} RENAME TO {fresh}")


def _array(numbers: Iterable[int]) -> str:
    """Several times as quick as psycopg's own adapter for lists."""
    return f"{{{','.join(map(str, numbers))}}}"
