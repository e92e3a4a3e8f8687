"""What goes into a gallery, and what comes back. The fields are those of the JSON output.

Beside each `reason`, which is for people, stands a `code`, which stays the same for programs.
"""

from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Literal

from aspecd_fr.names import Suppress

if TYPE_CHECKING:
    from aspecd_fr.faces.photos import Photo

# `tightened` and `updated` are of a known photo whose person's profile or expiry has changed.
Status = Literal["enrolled", "unchanged", "tightened", "updated", "skipped"]
Expires = date | str | None  # the last day, or "never"; None leaves it as it is


@dataclass(frozen=True)
class Entry:
    """A photo to enrol, with its person's consent."""

    person: str
    photo: "Photo"
    suppress: Suppress | None = None
    face: int | None = None  # in a group photo, counted from 1 at the left
    expires: Expires = None


@dataclass(frozen=True, slots=True)
class Enrolment:
    photo: str | None
    row: int | None
    person: str
    status: Status
    reason: str | None = None
    code: str | None = None
    resembles: str | None = None  # someone else in the gallery, whom a search would take them for


@dataclass(frozen=True, slots=True)
class Candidate:
    person: str
    score: float


@dataclass(frozen=True)
class Match:
    """One face or template. `person` is None for nobody enrolled, and where there is a `reason`."""

    photo: str | None = None
    row: int | None = None
    box: tuple[int, ...] | None = None
    person: str | None = None
    candidates: tuple[Candidate, ...] = ()
    reason: str | None = None
    code: str | None = None
    threshold: float | None = None  # what the first candidate had to reach
    rivals: tuple[str, ...] = ()
    rotation: int = 0


@dataclass(frozen=True)
class Verification:
    """`score` and `match` are None if a photo could not be used; `reason` then says why."""

    first: str | None
    second: str | None
    score: float | None
    threshold: float
    match: bool | None
    reason: str | None = None
    code: str | None = None

    def __bool__(self) -> bool:
        return bool(self.match)


@dataclass(frozen=True)
class Duplicate:
    """Two records that seem to be one person."""

    first: str
    second: str
    score: float


@dataclass(frozen=True)
class Receipt:
    """`receipt` names nobody, and is the token of this erasure in the gallery's list of them."""

    person: str
    gallery: str
    erased: str
    receipt: str


@dataclass(frozen=True)
class Restoration:
    people: int  # now in the gallery
    erased: int  # in the backup, but forgotten since
    tightened: int
    dropped: int  # in the gallery until now, but not in the backup
    replaced: tuple[str, ...] = ()  # left out, since the backup has only their replaced photos
