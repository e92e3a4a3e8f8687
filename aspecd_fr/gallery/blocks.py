"""The stored index: blocks of codes in the gallery file, which change in the same transaction.

A block has a slot for each of 4,096 people, so adding or forgetting one rewrites one block.
"""

import zlib
from functools import cached_property

import numpy as np

from aspecd_fr.gallery.codes import CODE_BYTES, Coder
from aspecd_fr.gallery.sqlite_file import GalleryFile
from aspecd_fr.templates import Array, Matrix

SLOTS = 4096
_SLOT = np.dtype([("profile", "<u2"), ("code", "u1", CODE_BYTES)])  # profile 0 is an empty slot


class Blocks:
    """Every call is made inside a transaction."""

    def __init__(self, file: GalleryFile) -> None:
        self._file = file
        self.rebuilt: set[int] = set()  # in memory so far, since a reader holds no right to write

    @cached_property
    def coder(self) -> Coder:
        stored = self._file.one("SELECT value FROM settings WHERE key = 'coder'")
        if stored is None or _checked(stored, 0) is None:
            raise self._file.damaged("its quantiser does not match its checksum")
        return Coder.from_bytes(stored[:-4])

    def revision(self) -> int:
        return self._file.one("SELECT max(revision) FROM revisions") or 0

    def changed_since(self, revision: int) -> list[int]:
        rows = self._file.run("SELECT block FROM revisions WHERE revision > ?", revision)
        return [block for (block,) in rows]

    def count(self) -> int:
        return int((self._file.one("SELECT max(id) FROM templates") or 0) // SLOTS + 1)

    def read(self, block: int) -> Array:
        """A block that is missing, stale or corrupt is made again from the templates."""
        stored = self._file.one("SELECT codes FROM blocks WHERE id = ?", block)
        revision = self._file.one("SELECT revision FROM revisions WHERE block = ?", block)
        content = _checked(stored, revision or 0)
        if content is not None and len(content) == SLOTS * _SLOT.itemsize:
            return np.frombuffer(content, _SLOT).copy()
        self.rebuilt.add(block)
        slots = np.zeros(SLOTS, _SLOT)
        ids, profiles, templates = self.templates(block)
        if len(ids):
            slots["profile"][ids % SLOTS] = profiles
            slots["code"][ids % SLOTS] = self.coder.encode(templates)
        return slots

    def templates(self, block: int) -> tuple[Array, Array, Matrix]:
        """The ids, profiles and templates of the people in a block."""
        rows = self._file.run(
            "SELECT name, template, id, profile FROM people JOIN templates USING (id)"
            " WHERE id BETWEEN ? AND ?",
            block * SLOTS,
            (block + 1) * SLOTS - 1,
        )
        ids, profiles = np.array([row[2:] for row in rows], np.int64).reshape(-1, 2).T
        return ids, profiles, self._file.unseal(rows) if rows else np.empty((0, 0), np.float32)

    def write(self, ids: Array, profiles: Array, templates: Matrix | None) -> None:
        """Fill these people's slots or, without templates, empty them."""
        changed = np.zeros(len(ids), _SLOT)
        if templates is not None:
            changed["profile"], changed["code"] = profiles, self.coder.encode(templates)
        for block in np.unique(ids // SLOTS).tolist():
            slots, inside = self.read(block), ids // SLOTS == block
            slots[ids[inside] % SLOTS] = changed[inside]
            self._save(block, slots)

    def repair(self) -> None:
        """Store the blocks that had to be rebuilt."""
        for block in sorted(self.rebuilt):
            self._save(block, self.read(block))

    def _save(self, block: int, slots: Array) -> None:
        revision = self.revision() + 1
        self._file.run(
            "INSERT INTO blocks VALUES (?, ?) ON CONFLICT DO UPDATE SET codes = excluded.codes",
            block,
            with_checksum(slots.tobytes(), revision),
        )
        self._file.run("INSERT OR REPLACE INTO revisions VALUES (?, ?)", block, revision)
        self.rebuilt.discard(block)


def with_checksum(content: bytes, revision: int) -> bytes:
    return content + zlib.crc32(content, revision & 0xFFFFFFFF).to_bytes(4)


def _checked(stored: object, revision: int) -> bytes | None:
    if isinstance(stored, bytes) and with_checksum(stored[:-4], revision) == stored:
        return stored[:-4]
    return None
