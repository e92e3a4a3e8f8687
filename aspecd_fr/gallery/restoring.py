"""Bringing a backup back. Whatever was erased, tightened, replaced or expired since stays so."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from aspecd_fr.batching import batches
from aspecd_fr.errors import GalleryError, InputError, SecretKeyError
from aspecd_fr.files import StrPath
from aspecd_fr.gallery import erasure_lists
from aspecd_fr.gallery.copying import converted, empty_like, is_untouched_copy, unfinished_copy
from aspecd_fr.gallery.erasure_log import LogEntry
from aspecd_fr.gallery.history import Verdict
from aspecd_fr.gallery.identity import Identity
from aspecd_fr.gallery.opening import Header, OpenGallery, read_header
from aspecd_fr.gallery.results import Restoration
from aspecd_fr.progress import track
from aspecd_fr.protection.keys import Key, find_key
from aspecd_fr.stores.contract import BLOCK, Store
from aspecd_fr.stores.places import open_store
from aspecd_fr.stores.records import Record
from aspecd_fr.stores.register import Change


def restore(
    backup: StrPath, place: StrPath, erasures: StrPath | None = None, *, key: StrPath | None = None
) -> Restoration:
    """Bring a backup back, even if the gallery is lost. Consent given since stays in force.

    Args:
        backup: A copy of the gallery, as a file or a `postgresql://` URL.
        place: The gallery, or where it is to be if it is lost.
        erasures: Needed if the gallery is lost, to say who was erased since the backup. It is a
            list that `Gallery.export_erasures` wrote, or the damaged gallery, moved aside.
        key: The key file of a sealed gallery. The default is the one in `ASPECD_FR_KEY`.

    Returns:
        How many people are back, and what was left out or kept stricter.

    Raises:
        InputError: The gallery is lost, and `erasures` is not given.
        GalleryError: The backup is damaged, or is of another gallery.
        SecretKeyError: The key is missing or wrong.

    Example:
        >>> gallery.copy_to("monday.gallery")
        2
        >>> gallery.forget("e018")
        ['e018']
        >>> gallery.export_erasures("erasures.json")
        >>> aspecd_fr.restore("monday.gallery", "new.gallery", "erasures.json").people
        1
    """
    with closing(open_store(place)) as store:
        return restore_to(store, backup, erasures, find_key(key))


def restore_to(
    store: Store, backup_place: StrPath, erasures: StrPath | None, key: Key | None
) -> Restoration:
    with closing(open_store(backup_place)) as backup_store:
        header = read_header(backup_store)
        backup_store.check()
        backup, is_there = _opened_backup(header, key), _is_there(store)
        owner = backup.history.log.owner
        entries = {} if erasures is None else erasure_lists.load(erasures, owner, key)
        try:
            if is_there:
                gallery = read_header(store).open(key)
                store.check()
                _check_origin(backup, gallery)
                return _bring_back(backup, gallery, entries, is_live=True)
        except GalleryError as error:
            if error.code == "damaged" and backup_store.name not in str(error):
                raise GalleryError(
                    f"{store.name} is damaged; move it aside, and restore with it, or with a list "
                    "exported from it, as the source of erasures",
                    "erasures_needed",
                ) from None
            raise
        if erasures is None:
            problem = (
                f"{store.name} is missing, so only an exported erasure log can say "
                "who was erased since the backup"
            )
            raise InputError(problem, "erasures_needed")
        with unfinished_copy(store):
            gallery = empty_like(
                backup, store, None if backup.modules.lock else key, backup.modules
            )
            return _bring_back(backup, gallery, entries, is_live=False)


def _opened_backup(header: Header, key: Key | None) -> OpenGallery:
    """A gallery that has been sealed since can still take a backup from before."""
    try:
        backup = header.open(key if header.seal or header.modules.lock else None, migrate=False)
    except SecretKeyError as error:
        cure = "; if the key was changed since, copy the backup with --key OLD --new-key NEW first"
        raise SecretKeyError(f"{error}{cure * (error.code == 'wrong_key')}", error.code) from None
    backup.modules.require_key()  # people may have to be tightened
    return backup


def _is_there(store: Store) -> bool:
    """A damaged gallery is, and one that was never finished is not."""
    try:
        read_header(store)
    except GalleryError as error:
        return error.code not in ("no_gallery", "unfinished_copy")
    return True


def _check_origin(backup: OpenGallery, gallery: OpenGallery) -> None:
    if backup.salt != gallery.salt:
        problem = f"{gallery.name} is not the gallery that {backup.name} is a backup of"
        raise GalleryError(problem, "other_gallery")
    same_kind = backup.sealed == gallery.sealed and backup.modules.digest == gallery.modules.digest
    if (
        same_kind
        and is_untouched_copy(gallery.register.store)
        and not is_untouched_copy(backup.register.store)
    ):
        raise InputError(
            f"{gallery.name} is a backup, and {backup.name} is not, so they seem to be swapped: "
            f"the backup comes first. If you do mean it, copy {backup.name} and restore the copy",
            "swapped",
        )
    if backup.sealed and not gallery.sealed:
        raise SecretKeyError(f"{backup.name} is sealed, and {gallery.name} is not", "no_lock")


def _bring_back(
    backup: OpenGallery, gallery: OpenGallery, erasures: Mapping[bytes, LogEntry], is_live: bool
) -> Restoration:
    """In one transaction, so that running clients see the gallery as it was or as it will be."""
    register, history = gallery.register, gallery.history
    with register.writing():
        listed = history.listed()
        numbers = {uid: record.number or 0 for record in register.records() for uid in record.uids}
        history.log.add(erasures)
        namesakes = history.namesakes(map(Identity.of, backup.register.records()), listed)
        history.log.take_in(backup.history.log)

        # Whoever the gallery lacks is added at once. The others wait until all are known.
        restored = _Restored(gallery, listed, numbers)
        differing: list[tuple[Record, Verdict]] = []
        blocks = len(backup.register.state().block_stamps)
        for page in track(backup.register.pages(), "restoring", blocks, "blocks"):
            records = converted(page, backup.modules, gallery.modules)
            verdicts = history.judge(list(map(Identity.of, records)), listed, is_live)
            own = register.read(
                sorted({numbers[r.uids[0]] for r in records if r.uids[0] in numbers})
            )
            present = {record.number: record for record in own}
            for record, verdict in zip(records, verdicts, strict=True):
                now = present.get(numbers.get(record.uids[0]))
                is_listed = any(uid in numbers for uid in record.uids)
                if not is_listed or (verdict.fate == "current" and now and now.same_as(record)):
                    restored.add(record, verdict, [now] if now else [])
                else:
                    differing.append((record, verdict))
            restored.write()

        # New photos come before the backup's. Who was merged with someone erased comes last.
        for fate in ("replaced", "current", "forgotten"):
            for record, verdict in differing:
                if verdict.fate == fate:
                    restored.add(record, verdict, restored.unclaimed(record))
        result = restored.finish(namesakes)
        gallery.calibration.save()
    return result


class _Restored:
    """The records that the gallery is to have, as they are chosen, and what that changes."""

    def __init__(
        self, gallery: OpenGallery, listed: Mapping[bytes, Identity], numbers: Mapping[bytes, int]
    ) -> None:
        self._register, self._history = gallery.register, gallery.history
        self._listed, self._numbers = listed, numbers
        self._free = set(numbers.values())  # of records that no backup's record has claimed
        self._changes: list[Change] = []
        self._names: dict[bytes, str] = {}  # of everyone who has a record
        self._taken: set[str] = set()
        self._left_out: list[Verdict] = []
        self._doubts: list[str] = []
        self._tightened = 0

    def unclaimed(self, record: Record) -> list[Record]:
        """The gallery's own records of this person."""
        numbers = dict.fromkeys(self._numbers.get(uid, -1) for uid in record.uids)
        return self._register.read([number for number in numbers if number in self._free])

    def add(self, record: Record, verdict: Verdict, own: list[Record]) -> None:
        """Give a backup's person a record: the backup's if it may return, or else their `own`."""
        self._doubts += [verdict.doubt] if verdict.doubt and verdict.fate != "forgotten" else []
        if verdict.fate == "current" and self._names.keys().isdisjoint(record.uids):
            new = self._history.brought_up_to_date(record, verdict.identity)
            self._put(own[0] if own else None, new)
            self._tightened += new.suppress != record.suppress
            return
        self._left_out.append(verdict)
        verdicts = self._history.judge(list(map(Identity.of, own)), self._listed)
        for old, now in zip(own, verdicts, strict=True):
            name = record.name if verdict.fate == "replaced" else old.name
            is_free = name not in self._taken and self._names.keys().isdisjoint(old.uids)
            if verdict.fate != "current" and now.fate == "current" and is_free:
                new = replace(self._history.brought_up_to_date(old, now.identity), name=name)
                self._put(old, new)
                self._tightened += new.suppress != record.suppress

    def _put(self, old: Record | None, new: Record) -> None:
        if not (old and old.same_as(new)):
            self._changes.append((old, new))
        self._free.discard(old.number if old and old.number is not None else -1)
        self._names |= dict.fromkeys(new.uids, new.name)
        self._taken.add(new.name)

    def write(self) -> None:
        self._register.write(self._changes)
        self._changes = []

    def finish(self, namesakes: Mapping[str, Identity]) -> Restoration:
        for numbers in batches(sorted(self._free), BLOCK):
            self._changes += [(record, None) for record in self._register.read(numbers)]
            self.write()
        self.write()
        names, history = self._names, self._history
        absent = [v for v in self._left_out if not all(uid in names for uid in v.identity.uids)]
        doubted = [v for v in absent if v.fate == "forgotten" and v.doubt]
        history.forget([verdict.identity for verdict in doubted])
        moved = [
            who
            for who in dict.fromkeys(self._listed.values())
            if any(names.get(uid) != who.name for uid in who.uids)
        ]
        waiting = [verdict.identity for verdict in absent if verdict.fate != "forgotten"]
        history.settle(moved + waiting, {u: who.name for who in waiting for u in who.uids} | names)
        for name, record in self._register.find(namesakes).items():
            if names.keys().isdisjoint(namesakes[name].uids):
                history.link(record, namesakes[name])
                names |= dict.fromkeys(namesakes[name].uids, name)
                self._doubts.append(f"{name} was enrolled twice, and gets the stricter terms")
        known = {uid for verdict in self._left_out for uid in verdict.identity.uids} | names.keys()
        gone = [v for v in absent if v.identity.uids[0] not in names]
        return Restoration(
            people=self._register.state().everyone,
            erased=sum(verdict.fate == "forgotten" for verdict in gone),
            tightened=self._tightened,
            dropped=sum(known.isdisjoint(who.uids) for who in moved),
            replaced=tuple(v.identity.name for v in gone if v.fate == "replaced"),
            doubts=(*self._doubts, *(verdict.doubt or "" for verdict in doubted)),
        )
