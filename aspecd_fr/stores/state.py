"""A gallery's totals, which every write replaces and every search reads first."""

import json
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from aspecd_fr.names import Profile
from aspecd_fr.stores.records import Record

_STAMP_BYTES = 8


@dataclass
class State:
    identity: str  # shared by a gallery and its copies
    size: int = 0  # records, with the blank ones that forgotten people leave
    log_entries: int = 0
    profiles: list[Profile] = field(default_factory=list)  # numbered from 1
    people: Counter[int] = field(default_factory=Counter)  # by the profile's number
    turnover: Counter[int] = field(default_factory=Counter)  # templates that ever came or went
    batches: Counter[int] = field(default_factory=Counter)  # people, by `Record.batch`
    # A block gets a random stamp whenever one of its people changes. Unlike a counter, that also
    # tells a client what to read again after the whole gallery has been swapped for a copy.
    stamps: bytes = b""

    @cached_property
    def counts(self) -> dict[Profile, int]:
        """How many people have each profile that anyone has."""
        return {p: self.people[n] for n, p in enumerate(self.profiles, 1) if self.people[n]}

    @property
    def everyone(self) -> int:
        return self.people.total()

    @cached_property
    def block_stamps(self) -> list[bytes]:
        return [self.stamp(block) for block in range(len(self.stamps) // _STAMP_BYTES)]

    def number(self, profile: Profile) -> int:
        return self.profiles.index(profile) + 1

    def stamp(self, block: int) -> bytes:
        return self.stamps[block * _STAMP_BYTES : (block + 1) * _STAMP_BYTES]

    def restamp(self, block: int) -> None:
        before, after = block * _STAMP_BYTES, (block + 1) * _STAMP_BYTES
        self.stamps = self.stamps[:before] + secrets.token_bytes(_STAMP_BYTES) + self.stamps[after:]

    def count(self, changes: Sequence[tuple[Record | None, Record | None]]) -> list[int]:
        """Take in records before and after a change. Returns the numbers that they are under."""
        for side, sign in ((0, -1), (1, 1)):
            kinds = Counter((r.suppress, r.batch) for pair in changes if (r := pair[side]))
            for (profile, batch), people in kinds.items():
                if profile not in self.profiles:
                    self.profiles.append(profile)
                self.people[self.number(profile)] += sign * people
                self.batches[batch] += sign * people
                self.turnover[self.number(profile)] += people
        numbers = []
        for old, new in changes:
            if old and new and old.template is new.template:
                self.turnover[self.number(old.suppress)] -= 2
            numbers.append(self.size if old is None or old.number is None else old.number)
            self.size += numbers[-1] == self.size
            if new:
                new.number = numbers[-1]
        return numbers

    def outline(self) -> "State":
        """What a sealed gallery shows without its key: how many rows it has, and which changed."""
        everyone = Counter({0: self.everyone})
        return State("", self.size, self.log_entries, people=everyone, stamps=self.stamps)

    def to_bytes(self) -> bytes:
        counters = [list((+c).items()) for c in (self.people, self.turnover, self.batches)]
        totals = self.identity, self.size, self.log_entries, self.profiles, counters
        return json.dumps(totals).encode() + b"\n" + self.stamps

    @classmethod
    def from_bytes(cls, content: bytes) -> "State":
        totals, stamps = content.split(b"\n", 1)
        identity, size, log_entries, profiles, counters = json.loads(totals)
        people, turnover, batches = (Counter(dict(pairs)) for pairs in counters)
        profiles = [tuple(profile) for profile in profiles]
        return cls(identity, size, log_entries, profiles, people, turnover, batches, stamps)
