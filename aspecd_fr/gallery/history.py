"""What has happened to a person. Enrolment, `restore` and `reenroll` all ask here.

A person is known by their uid, whatever their name has been. Events are ordered by the sequence
numbers in the erasure log, and never by a clock. Where the log leaves a doubt, consent wins: an
erasure stays in force, and the earlier of two expiry dates holds.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from aspecd_fr.gallery.consent import on_terms, union
from aspecd_fr.gallery.erasure_log import ErasureLog, LogEntry
from aspecd_fr.gallery.identity import FIRST_RANDOM_EDITION, Identity, new_edition
from aspecd_fr.gallery.log_edit import LogEdit, released, tombstone
from aspecd_fr.gallery.results import Refusal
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
        of_uids = self.log.of_uids(uid for entry in of_names.values() for uid in entry.holders)
        for name, entry in of_names.items():
            known = {uid: of_uids[uid] for uid in entry.holders if uid in of_uids}
            alive = {uid: own for uid, own in known.items() if own.kind != "forgotten"}
            terms, waiting = list(alive.values()), None
            if entry.is_of_format_2 and entry.suppress:  # it kept the terms under the name
                terms = [entry]
            reason: str = "forgotten" if len(alive) < len(known) else entry.kind
            if terms:
                who = Identity(name, tuple(alive), (), 0, _edition_now(terms))
                waiting = self._on_terms(who, terms)
                reason = "replaced" if who.edition and reason == "changed" else reason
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
                entries = [
                    own for own in entries if own.kind != "forgotten" or not own.is_of_format_2
                ]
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
                verdicts.append(self._verdict(who, entries, records, listed_is_live))
        return verdicts

    def namesakes(
        self, people: Iterable[Identity], listed: Mapping[bytes, Identity]
    ) -> dict[str, Identity]:
        """For those of a backup's people whom the gallery has never known: who has their name."""
        people = [who for who in people if listed.keys().isdisjoint(who.uids)]
        known = self.log.of_uids(uid for who in people for uid in who.uids)
        names = {who.name for who in people if known.keys().isdisjoint(who.uids)}
        holders = {who.name: who for who in listed.values() if who.name in names}
        unused = self.unused_names(names - holders.keys()).items()
        return holders | {
            name: own.waiting for name, own in unused if own.waiting and own.waiting.uids
        }

    def waiting_under_other_names(
        self, names: Iterable[str], listed: Collection[bytes]
    ) -> set[bytes]:
        """The uids of those who have no record, are not erased, and have none of these names."""
        tokens, entries = self.log.tokens(names), self.log.entries().items()
        staying = {uid for token, entry in entries if token in tokens for uid in entry.holders}
        uids = {uid for _, entry in entries for uid in entry.holders} - staying - set(listed)
        return {uid for uid, entry in self.log.of_uids(uids).items() if entry.kind != "forgotten"}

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
        return on_terms(self._modules, record, identity.suppress, identity.last_day)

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
        for now in map(Identity.of, records):
            was = list(dict.fromkeys(earlier[uid] for uid in now.uids if uid in earlier))
            if now.name in used or [replace(who, enrolled=now.enrolled) for who in was] != [now]:
                events.append((now, was))
        edit = LogEdit(self.log, [who for now, was in events for who in (now, *was)])
        for now, was in events:
            edit.change(now, was)
        edit.save()
        self._register.write(changes)

    def forget(self, people: Sequence[Identity]) -> None:
        edit = LogEdit(self.log, people)
        for who in people:
            edit.forget(who)
        edit.save()

    def forget_uids(self, uids: Iterable[bytes]) -> None:
        self.log.add({self.log.token(uid): tombstone() for uid in uids})

    def link(self, record: Record, other: Identity) -> None:
        """Take someone who has no record for this record's person, as a merge would."""
        who = self._on_terms(Identity.of(record), [Identity.of(record), other])
        edition = new_edition() if record.edition or other.edition else 0
        linked = replace(self.brought_up_to_date(record, who), uids=record.uids + other.uids)
        self.write([(record, replace(linked, edition=edition))], [other])

    def settle(self, former: Sequence[Identity], names: Mapping[bytes, str]) -> None:
        """After a restore or a move has put records in place, which is nobody's wish to be logged.

        `former` are the people, as they were, whose records were removed or renamed, and `names`
        is what each uid is called from now on. Whoever has no record is left waiting under their
        name, with their terms, and a name that has been given up is treated as renamed.
        """
        edit = LogEdit(self.log, former)
        for who in former:
            edit.remember(who)
        edit.save()

        entries = {token: entry for token, entry in self.log.entries().items() if entry.uids}
        homes = {uid: names[uid] for own in entries.values() for uid in own.holders if uid in names}
        tokens, moved = self.log.tokens(set(homes.values())), dict[bytes, str]()
        for token, entry in entries.items():
            if gone := [u for u in entry.holders if u in homes and homes[u] != tokens.get(token)]:
                self.log.add({token: released(entry, gone, "renamed")})
                moved |= {uid: homes[uid] for uid in gone}
        edit = LogEdit(self.log, [], moved.values())
        for uid, name in moved.items():
            edit.point(name, [uid])
        edit.save()

    def _verdict(
        self, who: Identity, entries: list[LogEntry], records: list[Identity], listed_is_live: bool
    ) -> Verdict:
        # A listed record knows what format 1 never logged, and what has been purged.
        same = [own for own in records if own.uids == who.uids]
        terms: list[LogEntry | Identity] = [*entries, *(same if entries else records)] or [who]
        suppress = union(self._modules, who.suppress, *(own.suppress for own in records))
        now = self._on_terms(replace(who, suppress=suppress), terms)
        if any(entry.replaces(who.edition) for entry in entries):
            return Verdict("replaced", replace(now, edition=_edition_now(entries)))

        for own in same:
            if own.edition in (0, who.edition) or any(e.replaces(own.edition) for e in entries):
                continue
            if who.edition < min(own.edition, FIRST_RANDOM_EDITION):
                return Verdict("replaced", replace(now, edition=own.edition))
            doubt = f"{who.name} was given new photos twice, in no known order; the gallery's stay"
            return Verdict("replaced" if listed_is_live else "current", now, doubt)

        logged = min((entry.last_day for entry in entries), default=now.last_day)
        if any(own.last_day != logged for own in same) or any(
            entry.expiry_in_doubt for entry in entries
        ):
            doubt = f"{who.name} was given two expiry dates in no known order; the earlier holds"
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


def _edition_now(entries: Sequence[LogEntry]) -> int:
    """For the next record of someone who has none: one that is not taken for a replaced one."""
    if not (highest := max(entry.edition for entry in entries)):
        return 0
    for edition in (*entries[0].editions, highest):
        shared = all(edition in own.editions or len(entries) == 1 for own in entries)
        if shared and not any(own.replaces(edition) for own in entries):
            return edition
    return (
        FIRST_RANDOM_EDITION
        | hash(tuple(entry.editions for entry in entries)) % FIRST_RANDOM_EDITION
    )
