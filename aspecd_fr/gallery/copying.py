"""Copying a gallery while it is in use. A copy has everyone who is listed, and the erasure log."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count

import numpy as np

from aspecd_fr.errors import GalleryError
from aspecd_fr.files import StrPath
from aspecd_fr.gallery.opening import FINISHED, Header, OpenGallery, check_places, write_settings
from aspecd_fr.progress import track
from aspecd_fr.protection.keys import Key, find_or_make_key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.stores.contract import BLOCK, Store, damaged
from aspecd_fr.stores.envelopes import UNSEALED, Kind, Place
from aspecd_fr.stores.places import open_store
from aspecd_fr.stores.records import Record
from aspecd_fr.stores.settings import Settings
from aspecd_fr.stores.state import State
from aspecd_fr.templates import Protected

_PASSES_BESIDE_WRITERS = 3  # then they wait, so that a busy gallery's copy comes to an end


def copy(source: OpenGallery, place: StrPath, new_key: StrPath | None, privacy: str | None) -> int:
    """Copy the records, under the same key and level of privacy unless others are named."""
    modules = source.modules if new_key is None else source.modules.locked(None)
    modules = modules.at_privacy(privacy or modules.privacy)
    if modules.privacy != source.modules.privacy:  # refused here, if the method cannot do it
        empty = np.empty((0, modules.length), np.float32)
        source.modules.strengthened(empty, modules.strictest, modules)
    check_places(place, new_key)
    with closing(open_store(place)) as store, unfinished_copy(store):
        key = (
            (source.key if source.sealed else None)
            if new_key is None
            else find_or_make_key(new_key)
        )
        target = empty_like(source, store, key, modules)
        copied: dict[int, int] = {}  # from a record's number in the source to that in the copy

        def copy_block(numbers: range, _stamp: bytes) -> None:
            records = converted(source.register.read(numbers), source.modules, modules)
            new = {record.number: record for record in records}
            with target.register.writing():
                earlier = target.register.read([copied[n] for n in numbers if n in copied])
                old = {record.number: record for record in earlier}
                changes = {n: (old.get(copied.pop(n, -1)), new.get(n)) for n in numbers}
                target.register.write([pair for pair in changes.values() if any(pair)])
            copied.update((n, own.number or 0) for n, (_, own) in changes.items() if own)

        def copy_log() -> None:
            with target.register.writing():
                target.history.log.take_in(source.history.log)

        state = _until_steady(source.register.store, source.register.state, copy_block, copy_log)
        if target.register.state().everyone != state.everyone:
            raise damaged(source.name, "a record is missing, or an erased one has been put back")
        target.calibration.save()
        _mark_as_backup(store)
    return state.everyone


def copy_without_key(header: Header, place: StrPath) -> int:
    """Copy a sealed gallery's rows as they are. Their checksums still show any damage."""
    source, size = header.store, 0

    def checked(stored: bytes | None, kind: Kind, place: Place) -> bytes:
        content = UNSEALED.unwrap(stored, kind, place)
        if content is None:
            raise damaged(source.name, f"a {kind.decode()} is missing or was altered")
        return UNSEALED.wrap(content, kind, place)

    def copy_block(numbers: range, stamp: bytes) -> None:
        nonlocal size
        block, buckets, records = (
            numbers.start // BLOCK,
            source.buckets(numbers),
            source.records(numbers),
        )
        rows = [(n, buckets.get(n), checked(records.get(n), b"record", n)) for n in numbers]
        codes = source.block(block)
        with store.writing():
            store.overwrite([row for row in rows if row[0] < size])
            store.append([row for row in rows if row[0] >= size])
            store.plan_scrub(number for number in numbers if number < size)
            if header.outline().stamp(block) == stamp:  # or else the next pass comes here again
                store.set_block(block, checked(codes, b"block", stamp))
        size = max(size, numbers.stop)

    def copy_rest() -> None:
        entries = source.log_entries()
        with store.writing():
            store.drop_log_entries()
            store.add_log_entries({t: checked(e, b"log entry", t) for t, e in entries.items()})
            for name in set(source.setting_names()) - {"finished"}:
                store.set_setting(name, checked(source.setting(name), b"setting", name.encode()))

    with closing(open_store(place)) as store, unfinished_copy(store):
        state = _until_steady(source, header.outline, copy_block, copy_rest)
        if len(store.log_entries()) != state.log_entries:
            raise damaged(source.name, "an entry of its erasure log is missing")
        store.scrub()
        _mark_as_backup(store)
    return state.everyone


def is_untouched_copy(store: Store) -> bool:
    """Whether `copy` made this gallery, and nobody has changed it since."""
    return store.format() > 1 and Settings(store).get("as copied") == _totals_digest(store)


def _mark_as_backup(store: Store) -> None:
    with store.writing():
        Settings(store)["as copied"] = _totals_digest(store)


def _totals_digest(store: Store) -> bytes:
    return hashlib.sha256(store.setting("totals") or b"").digest()


@contextmanager
def unfinished_copy(store: Store) -> Iterator[None]:
    """Empty tables, which are not taken for a gallery until the block has ended well.

    An earlier copy that was cut short is started again, and nothing else is overwritten.
    """
    shown, own = Settings(store), secrets.token_bytes(8)
    with store.creating():
        if store.format():
            if store.format() == 1 or shown["finished"] == FINISHED:
                problem = f"{store.name} already exists, and is never overwritten"
                raise GalleryError(problem, "exists")
            store.drop_tables()
        store.make_tables()
        shown["finished"] = own
    yield
    with store.writing():
        if shown["finished"] != own:
            raise GalleryError(f"another copy to {store.name} was started while this one ran")
        shown["finished"] = FINISHED


def empty_like(
    source: OpenGallery, store: Store, key: Key | None, modules: ModuleSet
) -> OpenGallery:
    """With the source's salts, so that its photos, receipts and backups are known there too."""
    salts = {"salt": source.salt}
    if modules.lock:
        salts["masked salt"] = source.register.settings["masked salt"]
    else:
        salts["photo salt"] = source.photo_salt
    with store.writing():
        return write_settings(store, modules, key, salts)


def converted(records: Sequence[Record], old: ModuleSet, new: ModuleSet) -> list[Record]:
    """With their templates at the new modules' level of privacy, and free of a rotation."""
    result = list(records)
    for profile in {record.suppress for record in records} if old.digest != new.digest else ():
        rows = [row for row, record in enumerate(records) if record.suppress == profile]
        templates = old.strengthened(np.array([records[r].template for r in rows]), profile, new)
        for row, template in zip(rows, templates, strict=True):
            result[row] = replace(
                records[row], template=Protected.mark(template, new.digest, profile)
            )
    return result


def _until_steady(
    source: Store,
    read_state: Callable[[], State],
    copy_block: Callable[[range, bytes], None],
    copy_rest: Callable[[], None],
) -> State:
    """Copy each block, and again if it has changed, until all are as they were at one moment."""
    stamps: dict[int, bytes] = {}
    for passes in count():
        with ExitStack() as stack:
            if passes >= _PASSES_BESIDE_WRITERS:
                _hold_writers(source, stack)
            totals, state = source.setting("totals"), read_state()
            changed = [
                pair for pair in enumerate(state.block_stamps) if stamps.get(pair[0]) != pair[1]
            ]
            for block, stamp in track(changed, "copying", unit="blocks"):
                copy_block(range(block * BLOCK, min((block + 1) * BLOCK, state.size)), stamp)
                stamps[block] = stamp
            copy_rest()
            if source.setting("totals") == totals:
                break
    return state


def _hold_writers(source: Store, stack: ExitStack) -> None:
    try:
        stack.enter_context(source.writing())
    except GalleryError as error:
        if error.code != "read_only":
            raise
