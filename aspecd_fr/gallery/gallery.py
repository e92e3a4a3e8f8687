"""The gallery as users see it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError, PhotoError, SecretKeyError
from aspecd_fr.files import StrPath, path_of
from aspecd_fr.gallery import applications, copying, corrections, erasure_lists, opening
from aspecd_fr.gallery.applications import Application, Preparer
from aspecd_fr.gallery.calibration import Calibration
from aspecd_fr.gallery.consent import asked_profile
from aspecd_fr.gallery.enrolment import Report, Run
from aspecd_fr.gallery.matching import Matcher, checked_search
from aspecd_fr.gallery.overview import overview, protection
from aspecd_fr.gallery.reenrolment import reenrol
from aspecd_fr.gallery.results import (
    Duplicate,
    Enrolment,
    Entry,
    Expires,
    Match,
    Receipt,
    Restoration,
    Verification,
)
from aspecd_fr.names import Suppress, person_name
from aspecd_fr.protection.checking import checked_rows
from aspecd_fr.protection.keys import find_key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.stores.places import open_store
from aspecd_fr.stores.records import Person
from aspecd_fr.templates import Array
from aspecd_fr.thresholds.rates import SEARCH_FMR, checked_rate

if TYPE_CHECKING:
    from aspecd_fr.faces.engine import Analysis, Engine
    from aspecd_fr.faces.photos import Photo


class Gallery:
    """People and their protected templates, in a file or at a `postgresql://` URL.

    A gallery that is not there is made, unless `create` is false. One that is there supplies its
    own method, modules, privacy and recogniser. Threads and processes can share it.
    """

    def __init__(
        self,
        place: StrPath,
        *,
        method: str | None = None,
        modules: StrPath | ModuleSet | None = None,
        privacy: str | None = None,
        key: StrPath | None = None,
        pack: StrPath | None = None,
        device: str = "auto",
        create: bool = True,
    ) -> None:
        self._store = open_store(place)
        try:
            if self._store.format():
                self._store.check()
            elif create:
                opening.create(
                    self._store, opening.new_modules(method, modules, privacy, key, pack)
                )
            self._opened = opening.open_gallery(self._store)
            opening.check_options(self._opened, method, modules, privacy, pack)
            self._key_fault: SecretKeyError | None = None
            try:
                self._opened = self._opened.unlocked(find_key(key))
                self._opened.modules.require_key()
            except SecretKeyError as error:
                if key is not None:
                    raise
                self._key_fault = error  # people can be listed and erased without the key
        except BaseException:
            self._store.close()
            raise
        self.modules, self._register = self._opened.modules, self._opened.register
        self._pack, self._device = pack, device
        self._calibration = Calibration(self._register, self.modules)
        self._matcher = Matcher(self._opened, self._calibration, device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return sum(self._register.state().counts.values())

    def __bool__(self) -> bool:
        return True

    def __contains__(self, person: str) -> bool:
        return bool(self._register.find([person_name(person)]))

    def close(self) -> None:
        self._store.close()

    # Enrolling

    def enroll(
        self,
        person: str,
        photos: "Photo | Iterable[Photo]",
        suppress: Suppress | None = None,
        *,
        face: int | None = None,
        expires: Expires = None,
        replace: bool = False,
    ) -> list[Enrolment]:
        """Add photos of one person. A photo that cannot be used is skipped, with its reason."""
        from aspecd_fr.faces.photos import as_photos

        entries = [Entry(person, photo, suppress, face, expires) for photo in as_photos(photos)]
        return self.enroll_many(entries, replace=replace, again=True)

    def enroll_many(
        self,
        entries: Iterable[Entry],
        *,
        replace: bool = False,
        again: bool = False,
        prepare: Preparer | None = None,
        report: Report | None = None,
    ) -> list[Enrolment]:
        """Add many people, but not those who were forgotten, unless `again`.

        With `replace`, the photos take the place of each person's earlier ones. `report` is called
        with each result as soon as it is safely stored.
        """
        gathered = applications.from_entries(self.modules, entries)
        return self._run(replace, again, report).of_photos(gathered, prepare or self._prepare_here)

    def enroll_templates(
        self,
        people: str | Iterable[str],
        templates: Any,
        suppress: Suppress | None = None,
        *,
        expires: Expires = None,
        replace: bool = False,
        again: bool = False,
    ) -> list[Enrolment]:
        """Add embeddings, or faces, that an app already has: a person a row, and a result a row."""
        rows = self._checked(templates)
        columns = _names(people, len(rows)), [suppress] * len(rows), [expires] * len(rows)
        gathered = applications.from_rows(self.modules, rows, *columns)
        results = self._run(replace, again or len(gathered) == 1).of_rows(gathered, rows)
        return sorted(results, key=lambda result: result.row or 0)

    def stream_templates(
        self,
        people: str | Iterable[str],
        templates: Any,
        consents: Iterable[Suppress | None],
        *,
        expires: Iterable[Expires] | None = None,
        replace: bool = False,
        again: bool = False,
        report: Report | None = None,
    ) -> list[Enrolment]:
        """`enroll_many` for embeddings, with each row's own consent and expiry."""
        rows = self._checked(templates)
        expiries = itertools.repeat(None) if expires is None else expires
        columns = _column(consents, len(rows)), _column(expiries, len(rows))
        gathered = applications.from_rows(self.modules, rows, _names(people, len(rows)), *columns)
        return self._run(replace, again, report).of_rows(gathered, rows)

    def reenroll(
        self, old: "Gallery", entries: Iterable[Entry], *, report: Report | None = None
    ) -> list[Enrolment]:
        """Enrol the people of `old` here, from their photos and with their consent and dates."""
        return reenrol(old._opened, self._run(False, False, report), entries, self._prepare_here)

    # Matching

    def load(self) -> None:
        """Read the index now, so that the first search does not have to."""
        self._require_key()
        self._matcher.refreshed()

    def search(
        self, photos: "Photo | Iterable[Photo]", top: int = 5, *, fmr: float | None = None
    ) -> list[Match]:
        """A result a face. A photo with no face, or an unreadable one, gives one with a reason."""
        return list(itertools.chain.from_iterable(self.search_many(photos, top, fmr=fmr)))

    def search_many(
        self, photos: "Photo | Iterable[Photo]", top: int = 5, *, fmr: float | None = None
    ) -> Iterator[list[Match]]:
        """`search` as you iterate: a list a photo."""
        from aspecd_fr.faces.engine import Job
        from aspecd_fr.faces.photos import as_photos

        options = checked_search(top, fmr)
        ahead, behind = itertools.tee(as_photos(photos))
        analyses = self._engine().analyse(Job(photo, every_face=True) for photo in ahead)
        for name, analysis in zip(map(path_of, behind), analyses, strict=True):
            (matches,) = self._matcher.search_photos([analysis], *options)
            yield [replace(match, photo=name) for match in matches]

    def match_faces(
        self, analyses: Sequence["Analysis"], top: int = 5, *, fmr: float | None = None
    ) -> list[list[Match]]:
        self._require_key()
        return self._matcher.search_photos(analyses, *checked_search(top, fmr))

    def search_templates(
        self, templates: Any, top: int = 5, *, fmr: float | None = None
    ) -> list[Match]:
        """A result a row. Raw embeddings and those of a protected app are both understood."""
        return list(self.stream_matches(templates, top, fmr=fmr))

    def stream_matches(
        self, templates: Any, top: int = 5, *, fmr: float | None = None
    ) -> Iterator[Match]:
        """`search_templates` as you iterate."""
        options, rows = checked_search(top, fmr), self._checked(templates)
        for part in chunks(len(rows), 256):
            for row, match in enumerate(self._matcher.search(rows[part], *options), part.start):
                yield replace(match, row=row)

    def verify(
        self, person: str, photo: "Photo", *, face: int | None = None, fmr: float | None = None
    ) -> Verification:
        """Is this that person? Raises `PhotoError` if the photo has no face to compare."""
        from aspecd_fr.faces.engine import Job

        (analysis,) = self._engine().analyse([Job(photo, face)])
        record = corrections.enrolled(self._opened, person)
        if record.about.expired:
            raise InputError(f"{record.name} expired on {record.about.expires}", "expired")
        if analysis.reason:
            raise PhotoError(f"{path_of(photo) or 'the photo'}: {analysis.reason}", analysis.code)
        score, threshold = self._matcher.verify(record, analysis.faces[0].template[None], fmr)
        return Verification(record.name, path_of(photo), score, threshold, score >= threshold)

    def duplicates(self, *, fmr: float | None = None) -> list[Duplicate]:
        """Pairs of records that a search would take for one person, the likeliest first."""
        self._require_key()
        return self._matcher.duplicates(checked_rate(fmr, SEARCH_FMR))

    # Correcting and erasing

    def tighten(self, people: str | Iterable[str], suppress: Suppress) -> list[Person]:
        """Suppress more for these people, without their photos. Returns those who are enrolled."""
        self._require_key()
        asked = asked_profile(self.modules, suppress)
        result = corrections.tighten(self._opened, _names(people, 1), asked)
        self._calibration.save()
        return result

    def rename(self, old: str, new: str) -> Person:
        return corrections.rename(self._opened, old, new)

    def merge(self, keep: str, other: str) -> Person:
        """Make two records of one person one, under the name `keep`."""
        self._require_key()
        return corrections.merge(self._opened, keep, other)

    def forget(self, *people: str) -> list[str]:
        """Erase these people. Returns those who were enrolled."""
        erased = corrections.forget(self._opened, people)
        self._calibration.save()
        return erased

    def forget_expired(self, *, dry_run: bool = False) -> list[str]:
        names = [about.person for about in self.people() if about.expired]
        return names if dry_run else corrections.forget(self._opened, names, only_expired=True)

    def forget_not_in(
        self, people: Iterable[str], *, dry_run: bool = False, expect: int | None = None
    ) -> list[str]:
        """Erase whoever is not in this list. For unusually many, `expect` must be their number."""
        staying = set(map(person_name, _names(people, 1)))
        leaving = [about for about in self.people() if about.person not in staying]
        if dry_run:
            return [about.person for about in leaving]
        corrections.check_leavers(len(leaving), len(self), expect)
        if expect is None:
            corrections.check_renamed(self._opened, staying, leaving)
        return self.forget(*(about.person for about in leaving))

    def receipt(self, person: str) -> Receipt:
        """For someone who was forgotten."""
        return corrections.receipt(self._opened, person)

    def erasures(self) -> dict[str, Any]:
        """What is remembered of erasures and tightenings, ready for JSON. It names nobody."""
        return erasure_lists.as_json(self._opened.ledger)

    def export_erasures(self, path: StrPath) -> None:
        """Write `erasures` to a file, for restoring a backup should this gallery be lost."""
        erasure_lists.save(self._opened.ledger, path)

    def purge_erasures(self, before: date | None = None) -> int:
        """Stop remembering them, or those before a day. Returns how many marks have gone."""
        start = datetime(before.year, before.month, before.day).timestamp() if before else math.inf
        return self._opened.ledger.purge(start)

    # Looking, copying and restoring

    def people(self) -> Iterator[Person]:
        """In the order of enrolment."""
        return (record.about for page in self._register.pages() for record in page)

    def page(self, start: int = 0, limit: int = 100) -> tuple[list[Person], int | None]:
        """Some of `people`, and the `start` of the next page if there is one."""
        if start < 0 or limit < 1:
            raise InputError("a page starts at 0 or later, and has a limit of 1 or more")
        records = itertools.chain.from_iterable(self._register.pages(start))
        found = [record.about for record in itertools.islice(records, limit)]
        return found, next((record.number for record in records), None)

    def person(self, person: str) -> Person:
        return corrections.enrolled(self._opened, person).about

    def export(self, person: str) -> dict[str, Any]:
        """All that the gallery holds about one person, ready for JSON."""
        record = corrections.enrolled(self._opened, person)
        return record.about.to_json() | {
            "method": self.modules.method,
            "recogniser": self.modules.recogniser.name,
            "batch": record.batch,
            "template": np.asarray(record.template).tolist(),
        }

    def info(self, fmr: float | None = None) -> dict[str, Any]:
        """What the gallery was made with, and what a search of it can be expected to miss."""
        return overview(self._opened, self._calibration, checked_rate(fmr, SEARCH_FMR))

    def protection(self) -> str:
        """In a line, how well its people are protected, and what would do better."""
        return protection(self.modules, self._register.state())

    def copy_to(self, place: StrPath, *, new_key: StrPath | None = None) -> int:
        """Copy the gallery, even while it is in use, to a new file or database."""
        return copying.copy(self._opened, place, None if new_key is None else find_key(new_key))

    def restore(self, backup: StrPath, erasures: StrPath | None = None) -> Restoration:
        """Bring a backup of this gallery back, less what has been erased or tightened since."""
        self._require_key()
        return copying.restore_to(self._store, backup, erasures, self.modules.key)

    def _require_key(self) -> None:
        if self._key_fault:
            raise self._key_fault

    def _checked(self, templates: Any) -> Array:
        self._require_key()
        return checked_rows(templates, self.modules)

    def _run(self, replacing: bool, again: bool, report: Report | None = None) -> Run:
        self._require_key()
        return Run(self._opened, self._calibration, self._matcher, replacing, again, report)

    def _engine(self) -> "Engine":
        from aspecd_fr.faces.engine import load_engine_of

        self._require_key()
        what = f"the gallery {self._store.name} is"
        return load_engine_of(self.modules.recogniser, self._pack, self._device, what)

    def _prepare_here(
        self, gathered: Iterable[Application], modules: ModuleSet, salt: bytes
    ) -> Iterator[list[Application]]:
        return applications.prepare_photos(gathered, self._engine(), salt)


def _names(people: str | Iterable[str], rows: int) -> list[str]:
    return [people] * rows if isinstance(people, str) else list(people)


def _column(values: Iterable[Any], rows: int) -> list[Any]:
    """A value a row. Only `itertools.repeat` may go on for longer."""
    endless = isinstance(values, itertools.repeat)
    return list(itertools.islice(values, rows) if endless else values)
