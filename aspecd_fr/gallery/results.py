"""What goes into a gallery, and what comes back. The fields are those of the JSON output.

Beside each `reason`, which is for people, stands a `code`, which stays the same for programs.
"""

from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Literal

from aspecd_fr.names import Suppress

if TYPE_CHECKING:
    from aspecd_fr.faces.photos import Photo

Status = Literal["enrolled", "unchanged", "tightened", "updated", "skipped"]
Expires = date | str | None  # the last day, or "never"; None leaves it as it is
Refusal = tuple[str, str | None]  # a reason, and its code


@dataclass(frozen=True)
class Entry:
    """A photo to enrol, with its person's consent. It is a row of a manifest.

    Attributes:
        person: The person's id. An opaque one, such as a staff number, gives least away.
        photo: A path, encoded bytes, a BGR array or a PIL image.
        suppress: The attributes to remove. The default is ethnicity and gender.
        face: In a group photo, which face is theirs, counted from 1 at the left.
        expires: The last day on which they may be named, or "never". None leaves it as it is.

    Example:
        >>> entry = aspecd_fr.Entry("e017", "door.jpg", suppress="age", expires="2999-12-31")
        >>> gallery.enroll_many([entry])[0].status
        'enrolled'
    """

    person: str
    photo: "Photo"
    suppress: Suppress | None = None
    face: int | None = None
    expires: Expires = None


@dataclass(frozen=True, slots=True)
class Enrolment:
    """What became of one photo or embedding.

    Attributes:
        photo: Its path, if it was given by one.
        row: The embedding's row, counted from 0; None for a photo.
        person: Whom it was filed under.
        status: `enrolled` or `skipped`. One that was enrolled before is `unchanged`, or else
            `tightened` or `updated` if its person's profile or expiry date has changed.
        reason: Why it was skipped, or what has changed.
        code: The same for programs, such as `no_face` or `forgotten`.
        resembles: Someone else in the gallery, whom a search could take this person for.

    Example:
        >>> (result,) = gallery.enroll("e019", b"not a photo")
        >>> result.status, result.code
        ('skipped', 'not_a_photo')
    """

    photo: str | None
    row: int | None
    person: str
    status: Status
    reason: str | None = None
    code: str | None = None
    resembles: str | None = None


@dataclass(frozen=True, slots=True)
class Candidate:
    """One of the enrolled people who are nearest to a face, whether or not they match.

    Attributes:
        person: Their id.
        score: The cosine between their template and the face's.

    Example:
        >>> [candidate.person for candidate in gallery.search("door.jpg")[0].candidates]
        ['e017', 'e018']
    """

    person: str
    score: float


@dataclass(frozen=True)
class Match:
    """What a search found for one face or embedding.

    Attributes:
        photo: The photo's path, if it was given by one.
        row: The embedding's row, counted from 0; None for a photo.
        box: The face's corners (x1, y1, x2, y2) in the upright photo.
        person: Who it is. None if it is nobody enrolled, or if there is a `reason`.
        candidates: The nearest people, best first, even below the threshold.
        reason: Why the photo or the face could not be searched for.
        code: The same for programs, such as `no_face` or `poor_face`.
        threshold: The score that the first candidate had to reach.
        rivals: The other people who also reach the threshold, as twins may.
        rotation: By how many degrees clockwise a sideways photo was turned to stand upright.

    Example:
        >>> (match,) = gallery.search("door.jpg")
        >>> match.person, match.rivals
        ('e017', ())
    """

    photo: str | None = None
    row: int | None = None
    box: tuple[int, ...] | None = None
    person: str | None = None
    candidates: tuple[Candidate, ...] = ()
    reason: str | None = None
    code: str | None = None
    threshold: float | None = None
    rivals: tuple[str, ...] = ()
    rotation: int = 0


@dataclass(frozen=True)
class Verification:
    """Whether two faces are of one person. It is true in an `if` when they match.

    Attributes:
        first: The first photo's path, or the id that the photo was checked against.
        second: The second photo's path, if it was given by one.
        score: The cosine between the two protected templates; None if there is a `reason`.
        threshold: The score that a match needs. It is higher for poor faces.
        match: Whether the score reaches the threshold; None if there is a `reason`.
        reason: Why a photo could not be used.
        code: The same for programs.

    Example:
        >>> result = gallery.verify("e017", "door.jpg")
        >>> bool(result), result.score > result.threshold
        (True, True)
    """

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
    """Two records that seem to be of one person.

    Attributes:
        first: The id that was enrolled first.
        second: The other id.
        score: The cosine between their templates.

    Example:
        >>> _ = gallery.enroll("visitor", "door.jpg")
        >>> [(pair.first, pair.second) for pair in gallery.duplicates()]
        [('e017', 'visitor')]
    """

    first: str
    second: str
    score: float


@dataclass(frozen=True)
class Receipt:
    """The record of an erasure, to give to the person.

    Attributes:
        person: The id that was erased.
        gallery: The gallery's path, or its URL without any password.
        erased: The time, in UTC and as ISO 8601 text.
        receipt: The token of this erasure in the erasure log. It names nobody.

    Example:
        >>> _ = gallery.forget("e018")
        >>> len(gallery.receipt("e018").receipt)
        32
    """

    person: str
    gallery: str
    erased: str
    receipt: str


@dataclass(frozen=True)
class Restoration:
    """What a restore did.

    Attributes:
        people: How many are now in the gallery.
        erased: How many of the backup's people were left out, because they were forgotten since.
        tightened: How many came back with a stricter profile than the backup has.
        dropped: How many were enrolled after the backup, and so have to be enrolled again.
        replaced: Who was left out because the backup has only photos that were replaced since.
        doubts: A sentence for each person whose history was unclear, with what was decided.

    Example:
        >>> _ = gallery.copy_to("monday.gallery")
        >>> _ = gallery.tighten("e017", "age")
        >>> gallery.restore("monday.gallery").tightened
        1
    """

    people: int
    erased: int
    tightened: int
    dropped: int
    replaced: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
