"""All that is kept of one person, and its bytes."""

import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from aspecd_fr.names import Profile
from aspecd_fr.templates import Matrix, Protected

TOKEN_BYTES = 16  # of a uid, and of a photo's digest
NEVER = date.max.toordinal()

_END_OF_DIGESTS = bytes(TOKEN_BYTES)
_ROOM = 928  # in a sealed record, beside the template; four such records fill a page of SQLite
# What a search needs comes first: the profile's number, the last day, the bytes of the name and of
# the template. Then the number of uids, the batch, the edition, two dates, and the weight.
_FRONT = struct.Struct("<HIHI")
_HEADER = struct.Struct("<HIHIHIIqqd")


@dataclass(frozen=True, slots=True)
class Person:
    """An enrolled person, as `list` shows them.

    Attributes:
        person: The id given at enrolment.
        suppress: Their profile, which is the attributes removed from their template.
        photos: How many photos or embeddings their template was fused from.
        enrolled: When they were first enrolled, in seconds since 1970.
        updated: When their record last changed, in seconds since 1970.
        expires: The last day on which a search may name them, or None.
        uid: A random id, which stays the same when they are renamed, copied or re-enrolled.

    Example:
        >>> gallery.person("e017").suppress
        ('ethnicity', 'gender')
    """

    person: str
    suppress: Profile
    photos: int
    enrolled: int
    updated: int
    expires: date | None = None
    uid: str = ""

    @property
    def expired(self) -> bool:
        """Whether their last day has passed."""
        return self.expires is not None and self.expires < date.today()

    def to_json(self) -> dict[str, object]:
        """The fields as `list --json` prints them, with dates and times as ISO 8601 text."""
        return {
            "person": self.person,
            "suppress": list(self.suppress),
            "photos": self.photos,
            "enrolled": timestamp(self.enrolled),
            "updated": timestamp(self.updated),
            "expires": self.expires and self.expires.isoformat(),
            "uid": self.uid,
        }


@dataclass(slots=True, eq=False)
class Record:
    name: str
    template: Protected  # of unit length, fused from all of the person's photos
    weight: float  # the length of the sum that it was scaled from
    digests: tuple[bytes, ...]
    uids: tuple[bytes, ...]  # their own, then those of records that were merged into this one
    enrolled: int
    updated: int
    last_day: int = NEVER  # as `date.toordinal` counts
    batch: int = 0  # how many people the template was balanced with
    edition: int = 0  # changes when the photos are replaced
    number: int | None = None  # its place in the store, once it has one
    replaced: tuple[bytes, ...] = ()  # tokens of the photos that were replaced

    def __post_init__(self) -> None:
        if not isinstance(self.template, Protected) or not self.template.suppress:
            raise TypeError("a gallery stores protected templates only")

    @property
    def suppress(self) -> Profile:
        return self.template.suppress

    @property
    def about(self) -> Person:
        expires = None if self.last_day == NEVER else date.fromordinal(self.last_day)
        dates = self.enrolled, self.updated, expires
        return Person(self.name, self.suppress, len(self.digests), *dates, self.uids[0].hex())

    def only_adds_to(self, old: "Record") -> bool:
        """If so, the old record holds nothing that has to be erased."""
        same = (self.name, self.uids, self.suppress) == (old.name, old.uids, old.suppress)
        return same and set(old.digests) <= set(self.digests)

    def same_as(self, other: "Record") -> bool:
        def content(record: Record) -> object:
            return record.suppress, pack(record, 0, np.asarray(record.template, "<f2").tobytes())

        return content(self) == content(other)


def timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def padded_size(templates: Matrix) -> int:
    """A sealed record's. It holds a name of 256 bytes and 38 photos, or 768 bytes and 6."""
    return 2 * int(templates.shape[-1]) + _ROOM


def pack(record: Record, profile: int, template: bytes) -> bytes:
    name = record.name.encode()
    header = _HEADER.pack(
        profile,
        record.last_day,
        len(name),
        len(template),
        len(record.uids),
        record.batch,
        record.edition,
        record.enrolled,
        record.updated,
        record.weight,
    )
    replaced = (_END_OF_DIGESTS, *record.replaced) if record.replaced else ()
    return b"".join((header, name, template, *record.uids, *record.digests, *replaced))


def unpack_front(contents: Sequence[bytes]) -> tuple[list[int], list[int], list[str], Matrix]:
    """The profiles' numbers, last days, names and templates."""
    profiles, days, names, templates = [], [], [], []
    for content in contents:
        profile, last_day, name_bytes, template_bytes = _FRONT.unpack_from(content)
        start = _HEADER.size + name_bytes
        profiles.append(profile)
        days.append(last_day)
        names.append(content[_HEADER.size : start].decode())
        templates.append(content[start : start + template_bytes])
    values = np.frombuffer(b"".join(templates), "<f2").reshape(len(names), -1 if names else 0)
    return profiles, days, names, values.astype(np.float32)


def unpack(contents: dict[int, bytes], modules: str, profiles: Sequence[Profile]) -> list[Record]:
    _, _, names, templates = unpack_front(list(contents.values()))
    records = []
    for (number, content), name, values in zip(contents.items(), names, templates, strict=True):
        profile, last_day, name_bytes, template_bytes, uids, batch, edition, *dates, weight = (
            _HEADER.unpack_from(content)
        )
        starts = range(_HEADER.size + name_bytes + template_bytes, len(content), TOKEN_BYTES)
        tokens = tuple(content[start : start + TOKEN_BYTES] for start in starts)
        template = Protected.mark(values, modules, profiles[profile - 1])
        end = tokens.index(_END_OF_DIGESTS) if _END_OF_DIGESTS in tokens else len(tokens)
        rest = dates[0], dates[1], last_day, batch, edition, number, tokens[end + 1 :]
        records.append(Record(name, template, weight, tokens[uids:end], tokens[:uids], *rest))
    return records
