"""The erasure log: what a gallery remembers of people, apart from their records.

An entry is filed under a token, which is a salted digest of a name or of a uid. Two logs can be
joined in any order, and any number of times, with the same result. `history` gives the entries
their meaning.
"""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import reduce
from typing import Literal, TypeVar

from aspecd_fr.files import keyed_digest
from aspecd_fr.gallery.identity import FIRST_RANDOM_EDITION
from aspecd_fr.names import Profile
from aspecd_fr.stores.records import NEVER, TOKEN_BYTES
from aspecd_fr.stores.register import Register

T = TypeVar("T", str, bytes)
Item = TypeVar("Item")
Kind = Literal["changed", "renamed", "forgotten"]
KINDS: tuple[Kind, ...] = ("changed", "renamed", "forgotten")  # a later one overrules an earlier

_EXPIRY_EVENTS = 16  # are remembered of each person
_RANDOM_BITS = 24


@dataclass(frozen=True)
class LogEntry:
    """A uid is `forgotten`, or `changed` to the terms below.

    A name is `forgotten` or `renamed` once that has happened to anyone who had it; such an entry is
    a tombstone. Otherwise it is `changed`, and only says whose name it is.
    """

    kind: Kind
    time: int  # for receipts and for purging; it does not order events
    suppress: Profile = ()
    edition: int = 0  # above 0 once photos have been replaced; see `replaces`
    last_day: int = NEVER
    sequence: int = 0  # rises with each event of this uid or name; 0 in format 2
    expiry_events: tuple[int, ...] = ()  # ids of the latest changes of `last_day`, oldest first
    expiry_in_doubt: bool = False  # two histories each changed it, and the earlier day was taken
    uids: tuple[str, ...] = ()  # of a name: whose it is now, in hex
    former_uids: tuple[str, ...] = ()  # of a name: who had it, and went on under another
    editions: tuple[int, ...] = ()  # of every record that has had their photos, oldest first
    replaced_editions: tuple[int, ...] = ()

    def to_bytes(self) -> bytes:
        return json.dumps(astuple(self), separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "LogEntry":
        return cls(*(tuple(v) if isinstance(v, list) else v for v in json.loads(content)))  # type: ignore[arg-type]

    @property
    def holders(self) -> list[bytes]:
        return [bytes.fromhex(uid) for uid in self.uids]

    @property
    def is_of_format_2(self) -> bool:
        return not self.sequence

    def replaces(self, edition: int) -> bool:
        """Whether the photos of this edition have been replaced."""
        return edition in self.replaced_editions or edition < min(
            self.edition, FIRST_RANDOM_EDITION
        )

    def follows(self, other: "LogEntry") -> bool:
        """Whether it knows every change of expiry that the other knows."""
        own = self.expiry_events
        oldest = own[0] if len(own) == _EXPIRY_EVENTS else 0
        return all(event in own or event < oldest for event in other.expiry_events)


def expiry_events(entries: Iterable[LogEntry], new_at: int | None = None) -> tuple[int, ...]:
    """Those of all the entries and, if its sequence number is given, a new one."""
    events = {event for entry in entries for event in entry.expiry_events}
    if new_at is not None:
        events.add(new_at << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS))
    return tuple(sorted(events)[-_EXPIRY_EVENTS:])


def joined(first: LogEntry, second: LogEntry) -> LogEntry:
    """What two histories say together. An erasure stays, and a profile only grows."""
    both = first, second
    kind = max(first.kind, second.kind, key=KINDS.index)
    sequence = max(first.sequence, second.sequence)
    entry = LogEntry(
        kind,
        max(own.time for own in both if own.kind == kind),
        sequence=sequence,
        uids=_union(own.uids for own in both if own.sequence == sequence),
        former_uids=_union(own.former_uids for own in both),
    )
    if kind != "changed":
        return entry
    latest = [own for own, other in (both, both[::-1]) if own.follows(other)] or list(both)
    if not expiry_events(both):  # format 2 kept only the time of a change
        latest = [own for own in both if own.time == entry.time]
    days = {own.last_day for own in latest}
    return replace(
        entry,
        suppress=_union(own.suppress for own in both),
        edition=max(first.edition, second.edition),
        editions=_union(own.editions for own in both),
        replaced_editions=_union(own.replaced_editions for own in both),
        last_day=min(days),
        expiry_events=expiry_events(both),
        expiry_in_doubt=len(days) > 1 or any(own.expiry_in_doubt for own in latest),
    )


class ErasureLog:
    """Methods that change it are called inside `writing`."""

    def __init__(self, register: Register, salt: bytes) -> None:
        self._register = register
        self._secret = keyed_digest(salt, b"ledger")
        self.owner = keyed_digest(salt, b"owner").hex()  # the same for a gallery and its copies

    def __len__(self) -> int:
        return self._register.state().log_entries

    def entries(self, tokens: Sequence[bytes] | None = None) -> dict[bytes, LogEntry]:
        """Those with these tokens, or all."""
        stored = self._register.log_entries(tokens) if tokens is None or tokens else {}
        return {token: LogEntry.from_bytes(content) for token, content in stored.items()}

    def of_names(self, names: Iterable[str]) -> dict[str, LogEntry]:
        return self._look_up(names)

    def of_uids(self, uids: Iterable[bytes]) -> dict[bytes, LogEntry]:
        return self._look_up(uids)

    def token(self, name_or_uid: str | bytes) -> bytes:
        """Under which this gallery files its own entries."""
        return _token(self._secret, name_or_uid)

    def tokens(self, names_or_uids: Iterable[T]) -> dict[bytes, T]:
        """This gallery's own, and those of the galleries that it was re-enrolled from."""
        all_secrets = self.secrets()
        return {_token(secret, each): each for each in names_or_uids for secret in all_secrets}

    def secrets(self) -> list[bytes]:
        both = self._secret + (self._register.setting("inherited secrets") or b"")
        return [both[at : at + TOKEN_BYTES] for at in range(0, len(both), TOKEN_BYTES)]

    def add(self, entries: Mapping[bytes, LogEntry]) -> None:
        """Join each with the entry that its token has already."""
        own = self.entries(list(entries))
        new = {t: joined(own[t], entry) if t in own else entry for t, entry in entries.items()}
        self._register.write_log_entries(
            {token: entry.to_bytes() for token, entry in new.items() if entry != own.get(token)}
        )

    def take_in(self, other: "ErasureLog") -> None:
        """Join another gallery's log, with the secrets that its tokens were made with."""
        own = self.secrets()
        if new := [secret for secret in other.secrets() if secret not in own]:
            self._register.settings["inherited secrets"] = b"".join(own[1:] + new)
        if other.purged_before > self.purged_before:
            self._register.settings["purged before"] = b"%d" % other.purged_before
        self.add(other.entries())

    @property
    def purged_before(self) -> int:
        """An entry that is older may be missing on purpose."""
        return int(self._register.setting("purged before") or 0)

    def purge(self, before: float) -> int:
        entries = self.entries()
        kept = {token: own.to_bytes() for token, own in entries.items() if own.time >= before}
        self._register.write_log_entries(kept, afresh=True)
        latest = max((own.time for token, own in entries.items() if token not in kept), default=0)
        self._register.settings["purged before"] = b"%d" % max(latest + 1, self.purged_before)
        return len(entries) - len(kept)

    def _look_up(self, names_or_uids: Iterable[T]) -> dict[T, LogEntry]:
        tokens = self.tokens(names_or_uids) if len(self) else {}
        found: dict[T, list[LogEntry]] = {}
        for token, entry in self.entries(list(tokens)).items():
            found.setdefault(tokens[token], []).append(entry)
        return {each: reduce(joined, entries) for each, entries in found.items()}


def _token(secret: bytes, of: str | bytes) -> bytes:
    return keyed_digest(secret, b"name " + of.encode() if isinstance(of, str) else b"uid " + of)


def _union(groups: Iterable[tuple[Item, ...]]) -> tuple[Item, ...]:
    return tuple(dict.fromkeys(each for group in groups for each in group))
