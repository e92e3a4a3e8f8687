"""What has happened to a person. Enrolment, `restore` and `reenroll` all ask here.

A person is known by their uid, whatever their name has been. Events are ordered by the sequence
numbers in the erasure log, and never by a clock. Where the log leaves a doubt, consent wins: an
erasure stays in force, and the earlier of two expiry dates holds.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from aspecd_fr.gallery.consent import tightened, union
from aspecd_fr.gallery.erasure_log import ErasureLog, Kind, LogEntry, expiry_events, joined
from aspecd_fr.gallery.results import Refusal
from aspecd_fr.names import Profile
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.stores.format_1 import format_1_uid
from aspecd_fr.stores.records import Record
from aspecd_fr.stores.register import Change, Register

Fate = Literal["current", "replaced", "forgotten"]

REFUSALS: dict[str, Refusal] = {
    "forgotten": ("this person was forgotten", "forgotten"),
    "renamed": ("this id was renamed, or merged into another", "renamed"),
    "replaced": ("this person's photos were replaced, and these may be the old ones", "replaced"),
}


@dataclass(frozen=True, slots=True)
class Identity:
    """Who a person is and what they agreed to: a record without its face."""

    name: str
    uids: tuple[bytes, ...]
    suppress: Profile
    last_day: int
    edition: int
    enrolled: int | None = None
    # A resumed `reenroll` of 0.2.0 gave a tombstone to whoever had been renamed, and kept them.
    outlived_tombstone: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, record: Record) -> "Identity":
        terms = record.suppress, record.last_day, record.edition
        return cls(record.name, record.uids, *terms, record.enrolled)


@dataclass(frozen=True, slots=True)
class Verdict:
    """Of an older version of a person: whether its face may be kept, and the terms of today."""

    fate: Fate
    identity: Identity
    doubt: str | None = None


@dataclass(frozen=True, slots=True)
class UnusedName:
    """A name that no record has now, though one did."""

    refusal: Refusal | None  # why a list may not enrol it
    waiting: Identity | None  # who lost their record to a restore or a move, and was not erased


class History:
    """Methods that change it are called inside `writing`."""

    def __init__(self, register: Register, modules: ModuleSet, salt: bytes) -> None:
        self._register, self._modules, self._salt = register, modules, salt
        self.log = ErasureLog(register, salt)

    # Asking

    def listed(self) -> dict[bytes, Identity]:
        """Everyone who has a record, by uid."""
        people: dict[bytes, Identity] = {}
        for page in self._register.pages():
            entries = self.log.of_uids(record.uids[0] for record in page).items()
            outlived = {uid for uid, entry in entries if entry.kind == "forgotten"}
            for record in page:
                who = replace(Identity.of(record), outlived_tombstone=record.uids[0] in outlived)
                people |= dict.fromkeys(record.uids, who)
        return people

    def unused_names(self, names: Iterable[str]) -> dict[str, UnusedName]:
        """Of names that no record has. One that was never used is left out."""
        of_names, result = self.log.of_names(names), {}
        of_uids = self.log.of_uids(uid for entry in of_names.values() for uid in _uids(entry))
        for name, entry in of_names.items():
            known = {uid: of_uids[uid] for uid in _uids(entry) if uid in of_uids}
            alive = {uid: own for uid, own in known.items() if own.kind != "forgotten"}
            terms = list(alive.values()) or [entry] * bool(entry.suppress and not entry.sequence)
            waiting = (
                self._on_terms(Identity(name, tuple(alive), (), 0, 0), terms) if terms else None
            )
            reason: str = "forgotten" if len(alive) < len(known) else entry.kind
            if waiting and (edition := max(own.edition for own in terms)):
                waiting = replace(waiting, edition=edition)
                reason = "replaced" if reason == "changed" else reason
            result[name] = UnusedName(REFUSALS.get(reason), waiting)
        return result

    def judge(
        self,
        people: Sequence[Identity],
        listed: Mapping[bytes, Identity],
        listed_is_live: bool = False,
    ) -> list[Verdict]:
        """What has become of people as a backup, or another gallery, has them.

        `listed` are the people who are known to be enrolled now, by uid. With `listed_is_live`,
        they are everyone that the gallery has gone on to keep.
        """
        of_uids = self.log.of_uids(uid for who in people for uid in who.uids)
        of_names = self.log.of_names(who.name for who in people)
        verdicts = []
        for who in people:
            entries = [of_uids[uid] for uid in who.uids if uid in of_uids]
            records = [listed[uid] for uid in who.uids if uid in listed]
            if any(own.outlived_tombstone for own in records):
                entries = [own for own in entries if own.kind != "forgotten" or own.sequence]
            if any(entry.kind == "forgotten" for entry in entries):
                verdicts.append(Verdict("forgotten", who))
            elif not records and (
                doubt := self._may_be_erased(
                    who, of_names.get(who.name), listed_is_live and not entries
                )
            ):
                verdicts.append(
                    Verdict("forgotten", who, f"{who.name} is taken as erased: {doubt}")
                )
            else:
                verdicts.append(self._verdict(who, entries, records))
        return verdicts

    def had_other_holders(self, names: Iterable[str]) -> set[str]:
        """The names under which a list may still have an erased or renamed person's photos."""
        return {name for name, entry in self.log.of_names(names).items() if entry.kind != "changed"}

    def former_holders(self, names: Iterable[str]) -> dict[str, set[bytes] | None]:
        """Who was renamed or merged away from each of these names; None if format 2 did not say."""
        return {
            name: set(map(bytes.fromhex, entry.former_uids)) or None
            for name, entry in self.log.of_names(names).items()
            if entry.former_uids or entry.kind == "renamed"
        }

    def erasure_of(self, name: str) -> tuple[bytes, int] | None:
        """The token and the time of the latest erasure under a name."""
        entries = self.log.entries(list(self.log.tokens([name]))).items()
        erasures = [(own.time, token) for token, own in entries if own.kind == "forgotten"]
        return max(erasures)[::-1] if erasures else None

    def brought_up_to_date(self, record: Record, identity: Identity) -> Record:
        """A record whose verdict is `current`, on that verdict's terms."""
        record = tightened(self._modules, record, identity.suppress)
        if record.last_day == identity.last_day:
            return record
        return replace(record, last_day=identity.last_day, updated=int(time.time()))

    # Recording

    def write(self, changes: Sequence[Change], returning: Iterable[Identity] = ()) -> None:
        """Store what a user asked for, and log it. `returning` people get a record again."""
        before = [*(Identity.of(old) for old, _ in changes if old), *returning]
        earlier = {uid: who for who in before for uid in who.uids}
        used = self.log.of_names(new.name for old, new in changes if new and not old)
        records = [
            new for _, new in changes if new and (new.uids[0] in earlier or new.name in used)
        ]
        staying = {uid for record in records for uid in record.uids}
        self.forget([who for who in before if who.uids and who.uids[0] not in staying])

        events = []
        for record in records:
            was = list(dict.fromkeys(earlier[uid] for uid in record.uids if uid in earlier))
            now = Identity.of(record)
            if record.name in used or [replace(who, enrolled=now.enrolled) for who in was] != [now]:
                events.append((record, was))
        edit = _Edit(self.log, [who for r, was in events for who in (Identity.of(r), *was)])
        for record, was in events:
            edit.change(record, was)
        edit.save()
        self._register.write(changes)

    def forget(self, people: Sequence[Identity]) -> None:
        edit = _Edit(self.log, people)
        for who in people:
            edit.forget(who)
        edit.save()

    def settle(self, former: Sequence[Identity], names: Mapping[bytes, str]) -> None:
        """After a restore or a move has put records in place, which is nobody's wish to be logged.

        `former` are the people, as they were, whose records were removed or renamed, and `names`
        is what each uid is called from now on. Whoever has no record is left waiting under their
        name, with their terms, and a name that has been given up is treated as renamed.
        """
        edit = _Edit(self.log, former)
        for who in former:
            edit.remember(who)
        edit.save()

        entries = {token: entry for token, entry in self.log.entries().items() if entry.uids}
        homes = {uid: names[uid] for own in entries.values() for uid in _uids(own) if uid in names}
        tokens, moved = self.log.tokens(set(homes.values())), dict[bytes, str]()
        for token, entry in entries.items():
            if gone := [u for u in _uids(entry) if u in homes and homes[u] != tokens.get(token)]:
                self.log.add({token: _released(entry, gone, "renamed")})
                moved |= {uid: homes[uid] for uid in gone}
        edit = _Edit(self.log, [], moved.values())
        for uid, name in moved.items():
            edit.point(name, [uid])
        edit.save()

    def _verdict(self, who: Identity, entries: list[LogEntry], records: list[Identity]) -> Verdict:
        # A listed record knows what format 1 never logged, and what has been purged.
        terms: Sequence[LogEntry | Identity] = entries or records or [who]
        now = self._on_terms(who, terms)
        now = replace(
            now, suppress=union(self._modules, now.suppress, *(r.suppress for r in records))
        )
        editions = [e.edition for e in entries] + [r.edition for r in records if r.uids == who.uids]
        if (edition := max(editions, default=0)) > who.edition:
            return Verdict("replaced", replace(now, edition=edition))
        if any(entry.expiry_in_doubt for entry in entries):
            doubt = (
                f"{who.name} was given two expiry dates in no known order; the earlier one holds"
            )
            return Verdict("current", now, doubt)
        return Verdict("current", now)

    def _on_terms(self, who: Identity, terms: Sequence[LogEntry | Identity]) -> Identity:
        """As in a merge, the stricter profile and the earlier expiry hold."""
        suppress = union(self._modules, who.suppress, *(own.suppress for own in terms))
        return replace(who, suppress=suppress, last_day=min(own.last_day for own in terms))

    def _may_be_erased(self, who: Identity, of_name: LogEntry | None, unlogged: bool) -> str | None:
        """For someone whose uid has no tombstone, since whoever erased may not have known it."""
        if unlogged and who.uids[0] == format_1_uid(self._salt, who.name, who.enrolled or 0):
            return "they have gone from the gallery, and release 0.1.0 logged no erasures"
        if of_name is None or of_name.kind != "forgotten":
            return None
        accounted_for = who.uids[0].hex() in (*of_name.uids, *of_name.former_uids)
        # Only here, between histories that share no events, is a clock all that there is.
        if not accounted_for and of_name.time >= (who.enrolled or 0):
            return "someone with that id was forgotten, and it may have been them"
        return None


class _Edit:
    """Entries of some people, read once, changed in memory, and added to the log together."""

    def __init__(
        self, log: ErasureLog, people: Sequence[Identity], names: Iterable[str] = ()
    ) -> None:
        self._log, self._now = log, int(time.time())
        self._of_names = log.of_names([*(who.name for who in people), *names])
        self._of_uids = log.of_uids(uid for who in people for uid in who.uids)
        self._new: dict[bytes, LogEntry] = {}

    def save(self) -> None:
        self._log.add(self._new)

    def forget(self, who: Identity) -> None:
        for uid in who.uids:
            self._set(uid, LogEntry("forgotten", self._now, sequence=1))
        self._set(who.name, _released(self._name(who.name), who.uids, "forgotten"))

    def change(self, record: Record, was: Sequence[Identity]) -> None:
        """Log a record's terms. If its photos were replaced, it is given its new edition."""
        entries = [self._of_uids[uid] for uid in record.uids if uid in self._of_uids]
        # Above every edition, so that a later replacement outranks whatever was merged here.
        sequence = 1 + max([record.edition, *(max(e.sequence, e.edition) for e in entries)])
        replaced = len(was) == 1 and record.edition > was[0].edition
        record.edition = sequence if replaced else record.edition
        earlier: list[Identity | LogEntry] = [*was, *entries]
        expiry_changed = any(own.last_day != record.last_day for own in earlier)
        events = expiry_events(entries, sequence if expiry_changed else None)
        for uid in record.uids:
            edition = record.edition if replaced or len(record.uids) == 1 else 0
            terms = record.suppress, edition, record.last_day
            self._set(uid, LogEntry("changed", self._now, *terms, sequence, events))
        for who in was:
            if who.name != record.name:
                self._set(who.name, _released(self._name(who.name), who.uids, "renamed"))
        self.point(record.name, record.uids)

    def remember(self, who: Identity) -> None:
        for uid in who.uids:
            edition = who.edition if len(who.uids) == 1 else 0
            entry = LogEntry("changed", self._now, who.suppress, edition, who.last_day, 1)
            known = self._of_uids.get(uid)
            self._set(uid, replace(entry, last_day=known.last_day) if known else entry)
        self.point(who.name, who.uids)

    def point(self, name: str, uids: Iterable[bytes]) -> None:
        entry = self._name(name)
        holders = tuple(dict.fromkeys([*(uid.hex() for uid in uids), *entry.uids]))
        when = self._now if entry.kind == "changed" else entry.time
        self._set(name, replace(entry, time=when, sequence=entry.sequence + 1, uids=holders))

    def _name(self, name: str) -> LogEntry:
        return self._of_names.get(name) or LogEntry("changed", self._now)

    def _set(self, of: str | bytes, entry: LogEntry) -> None:
        if isinstance(of, str):
            self._of_names[of] = entry
        else:
            entry = self._of_uids[of] = joined(self._of_uids.get(of, entry), entry)
        self._new[self._log.token(of)] = entry


def _released(entry: LogEntry, uids: Iterable[bytes], kind: Kind) -> LogEntry:
    """A name's entry, once these people have been erased or have taken another name."""
    gone = tuple(uid.hex() for uid in uids)
    tombstone = LogEntry(
        kind,
        int(time.time()),
        sequence=entry.sequence + 1,
        uids=tuple(uid for uid in entry.uids if uid not in gone),
        former_uids=gone if kind == "renamed" else (),
    )
    return joined(entry, tombstone)


def _uids(entry: LogEntry) -> list[bytes]:
    return [bytes.fromhex(uid) for uid in entry.uids]
