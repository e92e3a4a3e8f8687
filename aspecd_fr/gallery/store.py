"""What a gallery needs of its storage. Consent, thresholds and the rules of erasure live above."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from aspecd_fr.errors import GalleryError, require_extra
from aspecd_fr.files import StrPath
from aspecd_fr.names import Profile
from aspecd_fr.templates import Array, Matrix, Protected

FORMAT = 1
PAGE = 4096  # people read or written at a time

Hits = list[tuple[str, float]]  # people and their cosines, best first


@dataclass(frozen=True)
class Person:
    person: str
    suppress: Profile
    photos: int
    enrolled: int  # seconds since 1970
    updated: int

    def to_json(self) -> dict[str, object]:
        dates = {name: _date(getattr(self, name)) for name in ("enrolled", "updated")}
        return {
            "person": self.person,
            "suppress": list(self.suppress),
            "photos": self.photos,
        } | dates


@dataclass(frozen=True)
class Record:
    about: Person
    template: Protected  # of unit length, fused from all of the person's photos
    weight: float  # the length of the sum that it was scaled from
    digests: tuple[bytes, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.template, Protected) or not self.template.suppress:
            raise TypeError("a gallery stores protected templates only")


class Store(Protocol):
    """Safe to use from several threads, and beside other processes."""

    name: str  # for messages; holds no password

    def exists(self) -> bool: ...

    def create(self, settings: Mapping[str, bytes], axes: Array) -> None:
        """Make the gallery, unless another process just has."""

    def setting(self, key: str) -> bytes | None: ...

    def set_setting(self, key: str, value: bytes) -> None: ...

    def writing(self) -> AbstractContextManager[None]:
        """The one writer's transaction: on leaving, all of its changes are durable, or none."""

    def get(self, names: Sequence[str]) -> dict[str, Record]: ...

    def put(self, records: Sequence[Record]) -> None:
        """Add people, or replace their records."""

    def remove(self, names: Sequence[str]) -> None: ...

    def scrub(self) -> None:
        """Erase what `remove` and `put` have left of earlier records. Not inside `writing`."""

    def settle(self) -> None:
        """Bring indexes up to date after many writes."""

    def counts(self) -> dict[Profile, int]:
        """How many people have each profile that anyone has."""

    def people(self) -> Iterator[Person]:
        """In the order of enrolment."""

    def sample(self, profile: Profile, count: int) -> Matrix:
        """The templates of this many people, from all over the gallery."""

    def nearest(self, profile: Profile, probes: Matrix, top: int) -> list[Hits]: ...

    def close(self) -> None: ...


def open_store(place: StrPath, device: str = "cpu") -> Store:
    if isinstance(place, str) and place.lower().startswith(("postgresql://", "postgres://")):
        require_extra("postgres", "psycopg")
        from aspecd_fr.gallery.postgres_store import PostgresStore

        return PostgresStore(place)
    if "://" in str(place) or str(place).lower().startswith(("postgresql:", "postgres:")):
        # The text is not repeated: it may hold a password.
        raise GalleryError("a gallery is a file's path, or a string that starts with postgresql://")
    from aspecd_fr.gallery.sqlite_store import SqliteStore

    return SqliteStore(place, device)


def _date(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def check_format(name: str, version: int) -> None:
    if version > FORMAT:
        raise GalleryError(
            f"the gallery {name} has format {version}, newer than this release's {FORMAT}; upgrade"
        )
