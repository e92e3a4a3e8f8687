"""Reading format 1 as if it had been migrated: to migrate it, or because it is read-only."""

import hashlib
import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

import numpy as np

from aspecd_fr.errors import GalleryError
from aspecd_fr.files import keyed_digest
from aspecd_fr.names import MAX_NAME_LENGTH, folded
from aspecd_fr.stores.contract import BLOCK, Store, damaged
from aspecd_fr.stores.records import Record, pack
from aspecd_fr.stores.register import Encoder, Register
from aspecd_fr.stores.settings import Settings
from aspecd_fr.stores.state import State
from aspecd_fr.templates import Array, Protected


def format_1_settings(store: Store) -> dict[str, bytes]:
    """Under the names that later formats have for them."""
    modules, salt = store.setting("modules"), store.setting("key")
    if not isinstance(modules, bytes) or not isinstance(salt, bytes):
        raise damaged(store.name, "it lacks a setting")
    if zlib.crc32(modules).to_bytes(4) != store.setting("checksum"):
        raise damaged(store.name, "its modules and their checksum differ")
    finished = b"no" if store.setting("unfinished copy") == b"yes" else b"yes"
    return {"modules": modules, "salt": salt, "finished": finished}


def format_1_uid(salt: bytes, name: str, enrolled: int) -> bytes:
    """Not random, so that a gallery and its older backups agree on who is who."""
    return keyed_digest(salt, f"{enrolled} {name}".encode())


class Format1Register(Register):
    def __init__(
        self, store: Store, identity: str, modules: str, encoder: Callable[[], Encoder], salt: bytes
    ) -> None:
        super().__init__(Settings(store), identity, modules, encoder)
        self._tables, self._salt = store.format_1(), salt
        self._profiles: list[str] = []
        self._names: dict[int, str] = {}
        self._by_name: dict[str, int] = {}

    def writing(self) -> NoReturn:
        raise GalleryError(f"the gallery {self.store.name} is read-only", "read_only")

    def setting(self, name: str) -> bytes | None:
        return None

    def state(self) -> State:
        if self.store.format() != 1:
            raise self.replaced()
        version, last, counts = self._tables.survey()
        stamp = hashlib.sha256(version.encode()).digest()[:8]
        if self._last is None or self._last[0] != stamp:
            if self.store.setting("key") not in (self._salt, None):  # None while it is migrated
                raise self.replaced()
            state = State(self.identity, last + 1, stamps=stamp * (last // BLOCK + 1))
            state.people = Counter({self._number(text): n for text, n in counts.items()})
            state.turnover, state.batches = state.people, Counter({0: state.everyone})
            self._names = _visible(self._tables.names())
            self._by_name = {name: number for number, name in self._names.items()}
            self._last = stamp, state
        self._last[1].profiles = [tuple(text.split(",")) for text in self._profiles]
        return self._last[1]

    def slots(self, block: int, stamp: bytes) -> Array:
        return self._rebuilt(block)

    def _numbers(self, names: Iterable[str]) -> list[int]:
        self.state()
        return [self._by_name[name] for name in names if name in self._by_name]

    def _contents(self, numbers: Sequence[int]) -> dict[int, bytes]:
        contents = {}
        for row in sorted(self._tables.rows(numbers)):
            name = self._names.get(row.number, row.name)
            uid = format_1_uid(self._salt, name, row.enrolled)
            profile = tuple(row.suppress.split(","))
            template = Protected.mark(np.frombuffer(row.template, "<f2"), self._modules, profile)
            rest = tuple(row.digests), (uid,), row.enrolled, row.updated
            record = Record(name, template, row.weight, *rest)
            contents[row.number] = pack(record, self._number(row.suppress), row.template)
        return contents

    def _number(self, profile: str) -> int:
        if profile not in self._profiles:
            self._profiles.append(profile)
        return self._profiles.index(profile) + 1


def _visible(names: dict[int, str]) -> dict[int, str]:
    """Format 1 kept invisible characters. Those who differ only by them stay two people."""
    visible = {number: name for number, name in names.items() if folded(name) == name}
    taken = set(visible.values())
    for number in sorted(names.keys() - visible.keys()):
        name = folded(names[number]) or "unnamed"
        numbered = (f"{name[: MAX_NAME_LENGTH - 12]} ({count})" for count in itertools.count(2))
        visible[number] = next(n for n in itertools.chain([name], numbered) if n not in taken)
        taken.add(visible[number])
    return visible
