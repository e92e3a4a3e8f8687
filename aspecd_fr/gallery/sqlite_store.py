"""A gallery in one SQLite file."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress

import numpy as np

from aspecd_fr.errors import GalleryError
from aspecd_fr.files import StrPath
from aspecd_fr.gallery.blocks import Blocks, with_checksum
from aspecd_fr.gallery.codes import Coder
from aspecd_fr.gallery.index import Index
from aspecd_fr.gallery.sqlite_file import GalleryFile, seal
from aspecd_fr.gallery.store import PAGE, Hits, Person, Record
from aspecd_fr.names import Profile
from aspecd_fr.templates import Array, Matrix, Protected

_PERSON = "profile, photos, enrolled, updated"


class SqliteStore:
    def __init__(self, path: StrPath, device: str) -> None:
        self._file = GalleryFile(path)
        self._blocks = Blocks(self._file)
        self._index = Index(self._file, self._blocks, device)
        self.name = self._file.name

    def exists(self) -> bool:
        return self._file.exists()

    def create(self, settings: Mapping[str, bytes], axes: Array) -> None:
        self._file.create({**settings, "coder": with_checksum(Coder.for_axes(axes).to_bytes(), 0)})

    def setting(self, key: str) -> bytes | None:
        with self._file.transaction():
            value: bytes | None = self._file.one("SELECT value FROM settings WHERE key = ?", key)
        return value

    def set_setting(self, key: str, value: bytes) -> None:
        with self.writing():
            self._file.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", key, value)

    def writing(self) -> AbstractContextManager[None]:
        return self._file.transaction(write=True)

    def get(self, names: Sequence[str]) -> dict[str, Record]:
        with self._file.transaction():
            ids = _listed([person_id for person_id, _ in self._find(names).values()])
            rows = self._file.run(
                f"SELECT name, template, id, weight, {_PERSON}"
                " FROM people JOIN templates USING (id)"
                " WHERE id IN (SELECT value FROM json_each(?))",
                ids,
            )
            if not rows:
                return {}
            digests, profiles, modules = self._digests(ids), self._profiles(), self._modules()
        records = {}
        for row, template in zip(rows, self._file.unseal(rows), strict=True):
            name, _, person_id, weight, profile, *rest = row
            about = Person(name, profiles[profile], *rest)
            marked = Protected.mark(template, modules, about.suppress)
            records[name] = Record(about, marked, weight, tuple(digests.get(person_id, ())))
        return records

    def put(self, records: Sequence[Record]) -> None:
        if not records:
            return
        found = self._find([record.about.person for record in records])
        stored = self._digests(_listed([person_id for person_id, _ in found.values()]))
        numbers = {
            p: self._profile_number(p) for p in {record.about.suppress for record in records}
        }
        last = self._file.one("SELECT max(id) FROM templates") or 0
        values = np.array([np.asarray(record.template) for record in records], np.float32)
        people, templates, photos = [], [], []
        for record, template in zip(records, values.astype("<f2"), strict=True):
            about, name = record.about, record.about.person
            person_id = found[name][0] if name in found else (last := last + 1)
            counts = about.photos, record.weight, about.enrolled, about.updated
            people.append((person_id, _bucket(name), numbers[about.suppress], *counts))
            templates.append((person_id, name, seal(name, template)))
            known = set(stored.get(person_id, ()))
            photos += [(person_id, digest) for digest in record.digests if digest not in known]
        ids, profiles = np.array([(row[0], row[2]) for row in people]).T
        self._blocks.write(ids, profiles, values)
        self._file.run_many("INSERT OR REPLACE INTO people VALUES (?, ?, ?, ?, ?, ?, ?)", people)
        self._file.run_many(
            "INSERT INTO templates VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET template = excluded.template",
            templates,
        )
        self._file.run_many("INSERT INTO photos (person, digest) VALUES (?, ?)", photos)
        self._recount(profiles.tolist(), [profile for _, profile in found.values()])

    def remove(self, names: Sequence[str]) -> None:
        found = list(self._find(names).values())
        if not found:
            return
        ids, profiles = np.array(found).T
        self._blocks.write(ids, profiles, None)
        for statement in (
            "DELETE FROM people WHERE id = ?",
            "UPDATE templates SET name = zeroblob(length(CAST(name AS BLOB))),"
            " template = zeroblob(length(template)) WHERE id = ?",
            "UPDATE photos SET digest = zeroblob(length(digest)) WHERE person = ?",
        ):
            self._file.run_many(statement, [(person_id,) for person_id, _ in found])
        self._recount([], profiles.tolist())

    def scrub(self) -> None:
        """Rows are overwritten where they lie, so nothing is left to erase."""

    def settle(self) -> None:
        """The index changes with each write."""

    def counts(self) -> dict[Profile, int]:
        with self._file.transaction():
            rows = self._file.run("SELECT suppress, people FROM profiles WHERE people > 0")
        return {tuple(text.split(",")): people for text, people in rows}

    def people(self) -> Iterator[Person]:
        last = 0
        while True:
            with self._file.transaction():  # a page at a time, so that writers are not held up
                profiles = self._profiles()
                rows = self._file.run(
                    f"SELECT id, name, {_PERSON} FROM people JOIN templates USING (id)"
                    " WHERE id > ? ORDER BY id LIMIT ?",
                    last,
                    PAGE,
                )
            if not rows:
                return
            last = rows[-1][0]
            yield from (Person(name, profiles[profile], *rest) for _, name, profile, *rest in rows)

    def sample(self, profile: Profile, count: int) -> Matrix:
        with self._file.transaction():
            rows = self._file.run(
                "SELECT name, template FROM templates WHERE id IN"
                " (SELECT id FROM people WHERE profile = ? ORDER BY id * 2654435761 % 4294967296"
                " LIMIT ?)",
                self._known_number(profile),
                count,
            )
        return self._file.unseal(rows) if rows else np.empty((0, 0), np.float32)

    def nearest(self, profile: Profile, probes: Matrix, top: int) -> list[Hits]:
        with self._file.transaction():
            found = self._index.nearest(self._known_number(profile) or 0, probes, top)
        if self._blocks.rebuilt:
            with suppress(GalleryError), self.writing():  # a read-only file is still searched
                self._blocks.repair()
            self._blocks.rebuilt.clear()
        return found

    def close(self) -> None:
        self._file.close()

    def _find(self, names: Sequence[str]) -> dict[str, tuple[int, int]]:
        """The id and the profile number of each of these people who is enrolled."""
        wanted = set(names)
        rows = self._file.run(
            "SELECT name, id, profile FROM people JOIN templates USING (id)"
            " WHERE bucket IN (SELECT value FROM json_each(?))",
            _listed([_bucket(name) for name in wanted]),
        )
        return {name: (person_id, profile) for name, person_id, profile in rows if name in wanted}

    def _digests(self, ids: str) -> dict[int, list[bytes]]:
        digests: dict[int, list[bytes]] = {}
        for person_id, digest in self._file.run(
            "SELECT person, digest FROM photos WHERE person IN (SELECT value FROM json_each(?))",
            ids,
        ):
            digests.setdefault(person_id, []).append(digest)
        return digests

    def _modules(self) -> str:
        return (self.setting("digest") or b"").decode()

    def _profiles(self) -> dict[int, Profile]:
        rows = self._file.run("SELECT id, suppress FROM profiles")
        return {number: tuple(text.split(",")) for number, text in rows}

    def _known_number(self, profile: Profile) -> int | None:
        number: int | None = self._file.one(
            "SELECT id FROM profiles WHERE suppress = ?", ",".join(profile)
        )
        return number

    def _profile_number(self, profile: Profile) -> int:
        self._file.run("INSERT OR IGNORE INTO profiles VALUES (NULL, ?, 0)", ",".join(profile))
        return self._known_number(profile) or 0

    def _recount(self, added: Sequence[int], removed: Sequence[int]) -> None:
        changes = Counter(added)
        changes.subtract(removed)
        self._file.run_many(
            "UPDATE profiles SET people = people + ?2 WHERE id = ?1", list(changes.items())
        )


def _bucket(name: str) -> int:
    return zlib.crc32(name.encode()) & 0xFFFFFF


def _listed(numbers: list[int]) -> str:
    return json.dumps(numbers)
