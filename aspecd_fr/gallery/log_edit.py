"""The entries that each kind of event leaves in the erasure log."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from aspecd_fr.gallery.erasure_log import ErasureLog, Kind, LogEntry, expiry_events, joined
from aspecd_fr.gallery.identity import Identity


class LogEdit:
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
            self._set(uid, tombstone())
        self._set(who.name, released(self._name(who.name), who.uids, "forgotten"))

    def change(self, who: Identity, was: Sequence[Identity]) -> None:
        """They have these terms, name and photos now. After a merge, they `was` several."""
        entries = [self._of_uids[uid] for uid in who.uids if uid in self._of_uids]
        sequence = 1 + max((entry.sequence for entry in entries), default=0)
        earlier: list[Identity | LogEntry] = [*was, *entries]
        expiry_changed = any(own.last_day != who.last_day for own in earlier)
        events = expiry_events(entries, sequence if expiry_changed else None)
        for uid in who.uids:
            entry = replace(self._terms(who), sequence=sequence, expiry_events=events)
            if len(was) == 1 and who.edition != was[0].edition:
                known = self._of_uids[uid].editions if uid in self._of_uids else ()
                replaced = tuple(filter(None, dict.fromkeys((*known, was[0].edition))))
                entry = replace(entry, edition=who.edition, replaced_editions=replaced)
            self._set(uid, entry)
        for own in was:
            if own.name != who.name:
                self._set(own.name, released(self._name(own.name), own.uids, "renamed"))
        self.point(who.name, who.uids)

    def remember(self, who: Identity) -> None:
        """Keep the terms of someone whose record goes, though nothing has happened to them."""
        for uid in who.uids:
            known = self._of_uids.get(uid, who)
            self._set(uid, replace(self._terms(who), last_day=known.last_day))
        self.point(who.name, who.uids)

    def point(self, name: str, uids: Iterable[bytes]) -> None:
        """The name is theirs now."""
        entry = self._name(name)
        holders = tuple(dict.fromkeys([*(uid.hex() for uid in uids), *entry.uids]))
        when = self._now if entry.kind == "changed" else entry.time
        self._set(name, replace(entry, time=when, sequence=entry.sequence + 1, uids=holders))

    def _terms(self, who: Identity) -> LogEntry:
        # A merged record's edition does not say that each of its parts has had photos replaced.
        edition = who.edition if len(who.uids) == 1 else 0
        terms = who.suppress, edition, who.last_day
        return LogEntry(
            "changed", self._now, *terms, 1, editions=(who.edition,) * bool(who.edition)
        )

    def _name(self, name: str) -> LogEntry:
        return self._of_names.get(name) or LogEntry("changed", self._now)

    def _set(self, of: str | bytes, entry: LogEntry) -> None:
        if isinstance(of, str):
            self._of_names[of] = entry
        else:
            entry = self._of_uids[of] = joined(self._of_uids.get(of, entry), entry)
        self._new[self._log.token(of)] = entry


def tombstone() -> LogEntry:
    """A forgotten uid's entry."""
    return LogEntry("forgotten", int(time.time()), sequence=1)


def released(entry: LogEntry, uids: Iterable[bytes], kind: Kind) -> LogEntry:
    """A name's entry, once these people have been erased or have taken another name."""
    gone = tuple(uid.hex() for uid in uids)
    later = LogEntry(
        kind,
        int(time.time()),
        sequence=entry.sequence + 1,
        uids=tuple(uid for uid in entry.uids if uid not in gone),
        former_uids=gone if kind == "renamed" else (),
    )
    return joined(entry, later)
