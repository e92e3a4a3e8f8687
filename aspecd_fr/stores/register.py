"""People's records and their codes, kept in step in either store, and checked as they are read.

Records are numbered without gaps, and a forgotten person leaves a blank one. So a record that is
missing is damage, just as one that was altered is.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Protocol

import numpy as np

from aspecd_fr.errors import GalleryError, InputError
from aspecd_fr.names import Profile
from aspecd_fr.stores.contract import BLOCK, FORMAT, Row, damaged
from aspecd_fr.stores.records import Record, pack, padded_size, unpack, unpack_front
from aspecd_fr.stores.settings import Settings
from aspecd_fr.stores.state import State
from aspecd_fr.templates import Array, Matrix

Change = tuple[Record | None, Record | None]  # a record before and after; None is no record

_PADDED_LOG_ENTRY = 512


class Encoder(Protocol):
    @property
    def size(self) -> int:
        """The bytes of a code."""

    def encode(self, templates: Matrix) -> Array: ...


def write_state(settings: Settings, state: State) -> None:
    settings["totals"] = state.to_bytes()
    if settings.envelope.sealed:
        Settings(settings.store)["outline"] = state.outline().to_bytes()


class Register:
    block_size = BLOCK

    def __init__(
        self, settings: Settings, identity: str, modules: str, encoder: Callable[[], Encoder]
    ) -> None:
        self.settings, self.store, self.envelope = settings, settings.store, settings.envelope
        self.identity, self._modules, self._encoder = identity, modules, encoder
        self._last: tuple[bytes | None, State] | None = None
        self._this_thread = threading.local()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction. What it has replaced is gone from the disk when the block is left."""
        with self.scrubbing_once(), self.store.writing():
            yield

    @contextmanager
    def scrubbing_once(self) -> Iterator[None]:
        """The transactions inside share one scrub at the end, which on a server is quicker."""
        if getattr(self._this_thread, "will_scrub", False):
            yield
            return
        self._this_thread.will_scrub = True
        try:
            yield
        except InputError:  # perhaps because an earlier run made the change, and failed to scrub
            self.store.scrub()
            raise
        finally:
            self._this_thread.will_scrub = False
        self.store.scrub()

    def setting(self, name: str) -> bytes | None:
        return self.settings.get(name)

    def state(self) -> State:
        """The same object for as long as nothing changes."""
        stored, last = self.store.setting("totals"), self._last
        if last is None or last[0] != stored:
            try:
                last = self._last = stored, State.from_bytes(self.settings.unwrap("totals", stored))
            except GalleryError:
                # Another gallery's totals do not unwrap if either of the two is sealed.
                if last and (self.envelope.sealed or self.store.format() == 1):
                    raise self.replaced() from None
                raise
        if last[1].identity != self.identity:
            raise self.replaced()
        return last[1]

    def replaced(self) -> GalleryError:
        problem = "has been replaced by another, altered or upgraded since it was opened"
        return GalleryError(f"the gallery {self.store.name} {problem}; open it again", "replaced")

    def find(self, names: Iterable[str]) -> dict[str, Record]:
        wanted = set(names)
        return {r.name: r for r in self.read(self._numbers(wanted)) if r.name in wanted}

    def check_index(self, names: Iterable[str]) -> None:
        """Inside `writing`. A damaged index can hide a record, so look for these without it too."""
        buckets = sorted(set(map(self.envelope.bucket, names)))
        if buckets and set(self.store.numbers(buckets, False)) != set(self.store.numbers(buckets)):
            raise self._damaged("its index of names is wrong")

    def read(self, numbers: Sequence[int]) -> list[Record]:
        """Those that are not blank."""
        return unpack(self._contents(numbers), self._modules, self.state().profiles)

    def pages(self, start: int = 0) -> Iterator[list[Record]]:
        """Everyone, in the order of enrolment. Writers are held up for one page at most."""
        state, people, first = self.state(), 0, start
        while start < (size := self.state().size):
            page = self.read(range(start, min(start + BLOCK, size)))
            self._check_buckets(page)
            people, start = people + len(page), min(start + BLOCK, size)
            yield page
        if not first and self.state() is state and people != state.everyone:
            raise self._damaged("a record is missing, or an erased one has been put back")

    def records(self) -> Iterator[Record]:
        return (record for page in self.pages() for record in page)

    def rows(
        self, numbers: Sequence[int]
    ) -> tuple[list[int], list[int], list[int], list[str], Matrix]:
        """For a search: numbers, profiles' numbers, last days, names and templates."""
        contents = self._contents(numbers)
        return list(contents), *unpack_front(list(contents.values()))

    def slots(self, block: int, stamp: bytes) -> Array:
        """A block's codes. One that is missing, stale or corrupt is made again from the records."""
        content = self.envelope.unwrap(self.store.block(block), b"block", stamp)
        if content is not None:
            return np.frombuffer(content, self._slot)
        if self.envelope.sealed and stamp and self.state().stamp(block) == stamp:
            raise self._damaged("a block of codes is missing or was altered")
        return self._rebuilt(block)

    def sample(self, profile: Profile, count: int) -> Matrix:
        """The templates of this many people, from all over the gallery."""
        state = self.state()
        blocks = enumerate(state.block_stamps)
        own = [self.slots(*block)["profile"] == state.number(profile) for block in blocks]
        numbers = np.random.default_rng(0).permutation(np.flatnonzero(np.concatenate(own)))
        return self.rows(sorted(numbers[:count].tolist()))[-1]

    def write(self, changes: Sequence[Change]) -> None:
        """Inside `writing`. A new record takes the place of the old, and is given its number."""
        if not changes:
            return
        before = self.state()
        state = State.from_bytes(before.to_bytes())
        numbers = state.count(changes)
        kept = [new for _, new in changes if new]
        templates = np.array([record.template for record in kept], np.float32)
        profiles = [state.number(record.suppress) for record in kept]

        slots = np.zeros(len(changes), self._slot)
        if kept:
            filled = np.array([new is not None for _, new in changes])
            slots["profile"][filled] = profiles
            slots["last_day"][filled] = [record.last_day for record in kept]
            slots["code"][filled] = self._encoder().encode(templates)
        blocks = self._patched(np.array(numbers), slots, before)

        wrap, bucket = self.envelope.wrap, self.envelope.bucket
        halves, size = map(np.ndarray.tobytes, templates.astype("<f2")), padded_size(templates)
        contents = map(pack, kept, profiles, halves)
        rows: list[Row] = [
            (number, bucket(new.name), wrap(next(contents), b"record", number, size))
            if new
            else (number, None, wrap(b"", b"record", number))
            for number, (_, new) in zip(numbers, changes, strict=True)
        ]
        self.store.overwrite([row for row in rows if row[0] < before.size])
        self.store.append([row for row in rows if row[0] >= before.size])
        for block, content in blocks.items():
            state.restamp(block)
            self.store.set_block(block, wrap(content, b"block", state.stamp(block)))
        self.store.plan_scrub(
            number
            for number, (old, new) in zip(numbers, changes, strict=True)
            if old and not (new and new.only_adds_to(old))
        )
        self._save(state)

    def log_entries(self, tokens: Sequence[bytes] | None = None) -> dict[bytes, bytes]:
        """The erasure log's entries with these tokens, or all of them."""
        state, entries = self.state(), {}
        if not state.log_entries:
            return {}
        whole = tokens is None or len(tokens) >= state.log_entries
        wanted = None if whole else list(map(self.envelope.stored_token, tokens or ()))
        for key, stored in self.store.log_entries(wanted).items():
            token = self.envelope.token(key) if isinstance(key, bytes) else None
            content = token and self.envelope.unwrap(stored, b"log entry", key)
            if not token or not content:
                raise self._damaged("an entry of its erasure log was altered")
            entries[token] = content
        if whole and len(entries) != state.log_entries:
            if self.state() is not state:
                return self.log_entries(tokens)
            raise self._damaged("an entry of its erasure log is missing")
        return entries if tokens is None else {t: entries[t] for t in tokens if t in entries}

    def write_log_entries(self, entries: Mapping[bytes, bytes], afresh: bool = False) -> None:
        """Inside `writing`. With `afresh`, no trace stays of those that there were."""
        if not entries and not afresh:
            return
        state, hide = State.from_bytes(self.state().to_bytes()), self.envelope.stored_token
        old = None if afresh else list(map(hide, self.log_entries(list(entries))))
        self.store.drop_log_entries(old)
        self.store.add_log_entries(
            {
                key: self.envelope.wrap(content, b"log entry", key, _PADDED_LOG_ENTRY)
                for key, content in zip(map(hide, entries), entries.values(), strict=True)
            }
        )
        state.log_entries = len(entries) + (0 if old is None else state.log_entries - len(old))
        self._save(state)

    def _save(self, state: State) -> None:
        write_state(self.settings, state)
        # Format 2 reads as format 3 does, so a gallery stays as it is until it is first changed.
        if self.store.format() == 2:
            self.store.set_format(FORMAT)

    @cached_property
    def _slot(self) -> np.dtype[np.void]:
        """Profile 0 is an empty slot."""
        code = "code", "u1", self._encoder().size
        return np.dtype([("profile", "<u2"), ("last_day", "<u4"), code])

    def _check_buckets(self, page: list[Record]) -> None:
        """The directory is not sealed, and a changed bucket would hide a person from `find`."""
        if not self.envelope.sealed:
            return
        state, bucket = self.state(), self.envelope.bucket
        buckets = self.store.buckets([record.number or 0 for record in page])
        for record in page:
            if buckets.get(record.number or 0) != bucket(record.name):
                unchanged = [own.name for own in self.read([record.number or 0])] == [record.name]
                if unchanged and self.state() is state:
                    raise self._damaged("its index of names was altered")

    def _numbers(self, names: Iterable[str]) -> list[int]:
        return self.store.numbers(sorted(set(map(self.envelope.bucket, names))))

    def _contents(self, numbers: Sequence[int]) -> dict[int, bytes]:
        stored, contents, unwrap = (
            self.store.records(numbers) if numbers else {},
            {},
            self.envelope.unwrap,
        )
        for number in numbers:
            content = (
                unwrap(stored.get(number), b"record", number) if isinstance(number, int) else None
            )
            if content is None:
                raise self._damaged("a record is missing or was altered")
            # An erased record is empty. For number 0, the checksum cannot tell that from zeros.
            if any(content):
                contents[number] = content
        return contents

    def _rebuilt(self, block: int) -> Array:
        slots, first = np.zeros(BLOCK, self._slot), block * BLOCK
        numbers, profiles, days, _, templates = self.rows(
            range(first, min(first + BLOCK, self.state().size))
        )
        if numbers:
            places = np.array(numbers) - first
            slots["profile"][places], slots["last_day"][places] = profiles, days
            slots["code"][places] = self._encoder().encode(templates)
        return slots

    def _patched(self, numbers: Array, slots: Array, state: State) -> dict[int, bytes]:
        blocks = {}
        for block in np.unique(numbers // BLOCK).tolist():
            patched = self.slots(block, state.stamp(block)).copy()
            inside = numbers // BLOCK == block
            patched[numbers[inside] % BLOCK] = slots[inside]
            blocks[block] = patched.tobytes()
        return blocks

    def _damaged(self, detail: str) -> GalleryError:
        return damaged(self.store.name, detail)
