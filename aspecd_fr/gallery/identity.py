"""A person as the history knows them, and the editions of their photos."""

import secrets
from dataclasses import dataclass, field

from aspecd_fr.names import Profile
from aspecd_fr.stores.records import Record

# A person's first photos are edition 0. Format 2 counted up from there. Now each later edition has
# a random number from here up, so that two copies of a gallery never make the same one.
FIRST_RANDOM_EDITION = 1 << 30


def new_edition() -> int:
    return FIRST_RANDOM_EDITION | secrets.randbits(30)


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
