"""A gallery on PostgreSQL with pgvector.

People lie in segments: partitions of one profile and a bounded size. So a search needs no filter,
a full segment's index never goes stale, and erasure rewrites one segment rather than the table.
"""

import itertools
import math
import struct
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from aspecd_fr.errors import GalleryError
from aspecd_fr.gallery.postgres_server import Server
from aspecd_fr.gallery.store import FORMAT, PAGE, Hits, Person, Record, check_format
from aspecd_fr.names import Profile
from aspecd_fr.templates import Array, Matrix, Protected

SEGMENT_ROWS = 65_536
_LISTS = 256
_PROBES = (6, 40, _LISTS)  # a search looks further only while it has no sure match
_SECONDS_FOR_READERS = 10
_PERSON = "name, suppress, photos, enrolled, updated"
_SCHEMA = """
CREATE SCHEMA IF NOT EXISTS aspecd_fr;
CREATE TABLE aspecd_fr.settings (key text PRIMARY KEY, value bytea NOT NULL);
CREATE TABLE aspecd_fr.segments (
    segment serial PRIMARY KEY, suppress text NOT NULL, written int DEFAULT 0, people int DEFAULT 0,
    indexed bool DEFAULT false, erasures bigint DEFAULT 0, scrubbed bigint DEFAULT 0);
CREATE SEQUENCE aspecd_fr.ids;
CREATE TABLE aspecd_fr.people (
    segment int, id bigint, photos int, weight float8, enrolled bigint, updated bigint,
    reduced halfvec({length}), name text COLLATE "C", template bytea, digests bytea[]
) PARTITION BY LIST (segment);
ALTER TABLE aspecd_fr.people ALTER reduced SET STORAGE MAIN;
CREATE INDEX ON aspecd_fr.people (name);
CREATE INDEX ON aspecd_fr.people (id);
"""
# For COPY, in the order of the columns; a halfvec is sent as the bytes that it is.
_COLUMN_TYPES = [
    "int4",
    "int8",
    "int4",
    "float8",
    "int8",
    "int8",
    "bytea",
    "text",
    "bytea",
    "bytea[]",
]
# The planner's statistics would keep samples of these columns after a person is forgotten.
_NO_STATISTICS = ", ".join(
    f"ALTER {column} SET STATISTICS 0" for column in ("name", "template", "digests", "reduced")
)


class PostgresStore:
    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self.name = self._server.name

    def exists(self) -> bool:
        if not self._server.one(
            "SELECT count(*) FROM pg_tables"
            " WHERE schemaname = 'aspecd_fr' AND tablename = 'settings'"
        ):
            return False
        check_format(self.name, int(self.setting("format") or 0))
        return True

    def create(self, settings: Mapping[str, bytes], axes: Array) -> None:
        with self.writing():
            if self.exists():
                return
            self._server.script("CREATE EXTENSION IF NOT EXISTS vector")
            self._server.script(_SCHEMA.format(length=axes.shape[1]))
            self._server.script(f"ALTER TABLE aspecd_fr.people {_NO_STATISTICS}")
            own = {"format": str(FORMAT).encode(), "axes": safetensors.numpy.save({"axes": axes})}
            for key, value in {**settings, **own}.items():
                self.set_setting(key, value)

    def setting(self, key: str) -> bytes | None:
        value: bytes | None = self._server.one(
            "SELECT value FROM aspecd_fr.settings WHERE key = %s", key
        )
        return value

    def set_setting(self, key: str, value: bytes) -> None:
        self._server.run(
            "INSERT INTO aspecd_fr.settings VALUES (%s, %b)"
            " ON CONFLICT (key) DO UPDATE SET value = excluded.value",
            key,
            value,
        )

    def writing(self) -> AbstractContextManager[None]:
        return self._server.writing()

    def get(self, names: Sequence[str]) -> dict[str, Record]:
        records = {}
        for template, weight, digests, *person in self._server.run(
            f"SELECT template, weight, digests, {_PERSON} FROM aspecd_fr.people"
            " JOIN aspecd_fr.segments USING (segment) WHERE name = ANY(%s)",
            list(names),
        ):
            about = _person(*person)
            marked = Protected.mark(_templates([template])[0], self._modules, about.suppress)
            records[about.person] = Record(about, marked, weight, tuple(digests))
        return records

    def put(self, records: Sequence[Record]) -> None:
        if not records:
            return
        old = self._delete([record.about.person for record in records])
        # An earlier row of a person who stays in their segment goes when they are forgotten.
        staying = {
            about.person: old[about.person][1]
            for about in (record.about for record in records)
            if about.person in old and old[about.person][2] == about.suppress
        }
        self._mark_for_scrubbing([old[name][1] for name in old.keys() - staying.keys()])
        moving = Counter(r.about.suppress for r in records if r.about.person not in staying)
        places = {profile: self._places(profile, count) for profile, count in moving.items()}
        new_ids = iter(
            self._server.run(
                "SELECT nextval('aspecd_fr.ids') FROM generate_series(1, %s)", len(records)
            )
        )
        values = np.array([np.asarray(record.template) for record in records], np.float32)
        reduced = (values @ self._axes[0]).astype(">f2")
        header = struct.pack(">HH", reduced.shape[1], 0)  # halfvec, as it is sent in binary
        rows = []
        for record, template, vector in zip(records, values.astype("<f2"), reduced, strict=True):
            about, name = record.about, record.about.person
            place = staying.get(name) or places[about.suppress].pop()
            person_id = old[name][0] if name in old else next(new_ids)[0]
            counts = about.photos, record.weight, about.enrolled, about.updated
            content = header + vector.tobytes(), name, template.tobytes(), list(record.digests)
            rows.append((place, person_id, *counts, *content))
        with (
            self._server.session() as connection,
            connection.cursor().copy("COPY aspecd_fr.people FROM STDIN (FORMAT BINARY)") as copy,
        ):
            copy.set_types(_COLUMN_TYPES)
            for row in rows:
                copy.write_row(row)
        self._recount([row[0] for row in rows], +1)

    def remove(self, names: Sequence[str]) -> None:
        self._mark_for_scrubbing([segment for _, segment, _ in self._delete(names).values()])

    def scrub(self) -> None:
        """A plain VACUUM only marks a dead row's bytes as free, so the segment is rewritten."""
        waiting = self._server.run(
            "SELECT segment, erasures FROM aspecd_fr.segments WHERE erasures > scrubbed"
        )
        if waiting:
            self._wait_for_readers()
        for segment, erasures in waiting:
            self._server.script(f"VACUUM FULL aspecd_fr.people_{segment:d}", must_be_silent=True)
            self._server.run(
                "UPDATE aspecd_fr.segments SET scrubbed = %s WHERE segment = %s", erasures, segment
            )

    def settle(self) -> None:
        full = "SELECT min(segment) FROM aspecd_fr.segments WHERE written >= %s AND NOT indexed"
        while self._server.one(full, SEGMENT_ROWS):
            with self.writing():
                if segment := self._server.one(full, SEGMENT_ROWS):
                    self._server.script(
                        f"CREATE INDEX ON aspecd_fr.people_{segment:d}"
                        f" USING ivfflat (reduced halfvec_ip_ops) WITH (lists = {_LISTS});"
                        f" UPDATE aspecd_fr.segments SET indexed = true WHERE segment = {segment:d}"
                    )

    def counts(self) -> dict[Profile, int]:
        rows = self._server.run(
            "SELECT suppress, sum(people) FROM aspecd_fr.segments WHERE people > 0"
            " GROUP BY suppress ORDER BY min(segment)"
        )
        return {tuple(suppress.split(",")): people for suppress, people in rows}

    def people(self) -> Iterator[Person]:
        last = 0
        while rows := self._server.run(
            f"SELECT id, {_PERSON} FROM aspecd_fr.people JOIN aspecd_fr.segments USING (segment)"
            " WHERE id > %s ORDER BY id LIMIT %s",
            last,
            PAGE,
        ):
            last = rows[-1][0]
            yield from (_person(*row[1:]) for row in rows)

    def sample(self, profile: Profile, count: int) -> Matrix:
        rows = self._server.run(
            "SELECT template FROM aspecd_fr.people WHERE segment = ANY(%s)"
            " ORDER BY hashint8(id) LIMIT %s",
            [segment for segment, _, _ in self._segments(profile)],
            count,
        )
        return _templates([template for (template,) in rows])

    def nearest(self, profile: Profile, probes: Matrix, top: int) -> list[Hits]:
        segments = self._segments(profile)
        numbers = [segment for segment, _, _ in segments]
        stages = _PROBES if any(indexed for _, _, indexed in segments) else _PROBES[-1:]
        # No stranger among this many people is likely to score so many deviations.
        deviations = math.sqrt(2 * math.log(1000 * (1 + sum(people for _, people, _ in segments))))
        found = []
        for probe in probes:
            reduced = probe @ self._axes[0]
            sure = deviations * float(np.linalg.norm(reduced * self._axes[1]))
            for lists in stages:
                hits = self._look(numbers, probe, reduced, top, lists)
                if hits and hits[0][1] >= sure:
                    break
            found.append(hits)
        return found

    def close(self) -> None:
        self._server.close()

    def _look(
        self, segments: list[int], probe: Array, reduced: Array, top: int, lists: int
    ) -> Hits:
        with self._server.session() as connection, connection.transaction():
            self._server.script(
                f"SET LOCAL ivfflat.probes = {lists:d}; SET LOCAL enable_seqscan = off;"
                " SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_custom_plan"
            )
            rows = self._server.run(
                "SELECT name, template FROM aspecd_fr.people WHERE segment = ANY(%s::int[])"
                " ORDER BY reduced <#> %s::text::halfvec LIMIT %s",
                segments,
                str(reduced.round(5).tolist()),
                top + 8,
            )
        if not rows:
            return []
        scores = (_templates([template for _, template in rows]) @ probe).clip(-1, 1)
        return [(rows[row][0], float(scores[row])) for row in np.argsort(-scores)[:top]]

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        """The directions in which templates vary, and their deviation in each."""
        axes = safetensors.numpy.load(self.setting("axes") or b"")["axes"].astype(np.float32)
        deviations = np.linalg.norm(axes, axis=0)
        return axes / deviations, deviations

    @cached_property
    def _modules(self) -> str:
        return (self.setting("digest") or b"").decode()

    def _segments(self, profile: Profile) -> list[Any]:
        return self._server.run(
            "SELECT segment, people, indexed FROM aspecd_fr.segments"
            " WHERE suppress = %s AND people > 0",
            ",".join(profile),
        )

    def _places(self, profile: Profile, count: int) -> list[int]:
        """A segment for each of this many new rows, to be taken from the end."""
        places: list[int] = []
        while len(places) < count:
            room = self._server.run(
                "SELECT segment, written FROM aspecd_fr.segments"
                " WHERE suppress = %s AND written < %s",
                ",".join(profile),
                SEGMENT_ROWS,
            )
            segment, written = room[0] if room else (self._add_segment(profile), 0)
            taken = min(count - len(places), SEGMENT_ROWS - written)
            self._server.run(
                "UPDATE aspecd_fr.segments SET written = written + %s WHERE segment = %s",
                taken,
                segment,
            )
            places += itertools.repeat(segment, taken)
        return places[::-1]

    def _add_segment(self, profile: Profile) -> int:
        segment: int = self._server.one(
            "INSERT INTO aspecd_fr.segments (suppress) VALUES (%s) RETURNING segment",
            ",".join(profile),
        )
        table = f"aspecd_fr.people_{segment:d}"
        # Attaching, unlike PARTITION OF, does not lock searches out.
        self._server.script(
            f"CREATE TABLE {table} (LIKE aspecd_fr.people INCLUDING STORAGE);"
            f" ALTER TABLE {table} {_NO_STATISTICS};"
            f" ALTER TABLE aspecd_fr.people ATTACH PARTITION {table} FOR VALUES IN ({segment:d})"
        )
        return segment

    def _delete(self, names: Sequence[str]) -> dict[str, tuple[int, int, Profile]]:
        """The id, the segment and the profile that each deleted person had."""
        rows = self._server.run(
            "DELETE FROM aspecd_fr.people p USING aspecd_fr.segments s"
            " WHERE name = ANY(%s) AND s.segment = p.segment"
            " RETURNING name, id, p.segment, suppress",
            list(names),
        )
        self._recount([row[2] for row in rows], -1)
        return {row[0]: (row[1], row[2], tuple(row[3].split(","))) for row in rows}

    def _recount(self, segments: Sequence[int], sign: int) -> None:
        for segment, people in Counter(segments).items():
            self._server.run(
                "UPDATE aspecd_fr.segments SET people = people + %s WHERE segment = %s",
                sign * people,
                segment,
            )

    def _mark_for_scrubbing(self, segments: list[int]) -> None:
        if segments:
            self._server.run(
                "UPDATE aspecd_fr.segments SET erasures = erasures + 1 WHERE segment = ANY(%s)",
                segments,
            )

    def _wait_for_readers(self) -> None:
        """A rewrite keeps the dead rows that an older transaction could still see."""
        horizon = self._server.one("SELECT pg_snapshot_xmax(pg_current_snapshot())::text")
        deadline = time.monotonic() + _SECONDS_FOR_READERS
        while self._server.one(
            "SELECT pg_snapshot_xmin(pg_current_snapshot()) < h OR EXISTS ("
            " SELECT FROM pg_stat_activity WHERE datname = current_database()"
            " AND backend_type IS DISTINCT FROM 'autovacuum worker'"
            " AND age(backend_xmin) > age(h::xid)"
            ") FROM CAST(%s::text AS xid8) h",
            horizon,
        ):
            if time.monotonic() > deadline:
                raise GalleryError(
                    f"the change is made, but an older transaction on {self.name} keeps the dead "
                    "rows from being erased; run this again when it has ended"
                )
            time.sleep(0.02)


def _person(name: str, suppress: str, photos: int, enrolled: int, updated: int) -> Person:
    return Person(name, tuple(suppress.split(",")), photos, enrolled, updated)


def _templates(contents: list[bytes]) -> Matrix:
    return np.array([np.frombuffer(content, "<f2") for content in contents], np.float32)
