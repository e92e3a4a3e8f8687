"""What a database must do to hold a gallery: keep numbered byte strings, and truly erase them.

What the bytes mean, and whether they are whole, is decided once, in `register`. Whether they
are encrypted is decided in `envelopes`.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from aspecd_fr.errors import GalleryError

FORMAT = 3
BLOCK = 1024  # people whose codes lie together, and who are read at a time

Row = tuple[int, int | None, bytes]  # a record's number, its name's bucket, and its content


class Store(Protocol):
    """Safe to use from several threads, beside other processes, and after a fork."""

    name: str  # for messages; holds no password

    def format(self) -> int:
        """Zero where there is no gallery."""

    def set_format(self, version: int) -> None: ...

    def format_1(self) -> "Format1": ...

    def check(self) -> None:
        """Look for damage to the database's own structures, if that is quick."""

    def creating(self) -> AbstractContextManager[None]:
        """`writing`, where there may be no gallery yet."""

    def make_tables(self) -> None: ...

    def drop_tables(self) -> None: ...

    def writing(self) -> AbstractContextManager[None]:
        """The one writer's transaction: on leaving, all of its changes are durable, or none."""

    def setting(self, key: str) -> bytes | None: ...

    def setting_names(self) -> list[str]: ...

    def set_setting(self, key: str, value: bytes) -> None: ...

    def numbers(self, buckets: Sequence[int], use_index: bool = True) -> list[int]: ...

    def buckets(self, numbers: Sequence[int]) -> dict[int, int | None]: ...

    def records(self, numbers: Sequence[int]) -> dict[int, bytes]:
        """Contents may come back with zeros after them."""

    def append(self, rows: Sequence[Row]) -> None:
        """Their numbers follow on from the last."""

    def overwrite(self, rows: Sequence[Row]) -> None: ...

    def block(self, number: int) -> bytes | None: ...

    def set_block(self, number: int, content: bytes) -> None: ...

    def log_entries(self, tokens: Sequence[bytes] | None = None) -> dict[bytes, bytes]:
        """The erasure log's rows with these tokens, or all of them."""

    def add_log_entries(self, entries: dict[bytes, bytes]) -> None: ...

    def drop_log_entries(self, tokens: Sequence[bytes] | None = None) -> None:
        """Dropping all of them leaves no trace of any."""

    def plan_scrub(self, numbers: Iterable[int]) -> None:
        """Earlier versions of these records, and of their codes, must not outlast `scrub`."""

    def scrub(self) -> bool:
        """Not inside `writing`. Returns whether anything was waiting to be erased."""

    def close(self) -> None: ...


class Format1Row(NamedTuple):
    number: int
    name: str
    suppress: str
    enrolled: int
    updated: int
    weight: float
    template: bytes
    digests: list[bytes]


class Format1(Protocol):
    """The tables that release 0.1.0 wrote."""

    def survey(self) -> tuple[str, int, dict[str, int]]:
        """A text that changes with every write, the last number, and the people a profile."""

    def names(self) -> dict[int, str]:
        """Everyone's, by number."""

    def rows(self, numbers: Sequence[int]) -> list[Format1Row]: ...

    def begin_migration(self) -> None:
        """Add the current tables, and clear the settings."""

    def end_migration(self) -> None:
        """Erase the tables of format 1."""


def damaged(name: str, detail: object) -> GalleryError:
    return GalleryError(f"the gallery {name} is damaged ({detail}); restore a backup", "damaged")


def closed(name: str) -> GalleryError:
    return GalleryError(f"the gallery {name} has been closed", "closed")


def not_erased_yet(name: str) -> GalleryError:
    return GalleryError(
        f"the change is made, but another program is reading {name}, which keeps the old rows "
        "from being erased; run this again when it has finished",
        "not_erased_yet",
    )
