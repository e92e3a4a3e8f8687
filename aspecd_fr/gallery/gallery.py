"""The gallery as users see it. Each method checks its arguments, and hands the work on."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from aspecd_fr.errors import InputError, PhotoError, SecretKeyError
from aspecd_fr.files import StrPath, path_of
from aspecd_fr.gallery import copying, corrections, erasure, erasure_lists, opening, overview
from aspecd_fr.gallery.consent import asked_profile
from aspecd_fr.gallery.enrolment import Report, enrol
from aspecd_fr.gallery.fusion import Options
from aspecd_fr.gallery.matching import Matcher, checked_search
from aspecd_fr.gallery.opening import OpenGallery
from aspecd_fr.gallery.reenrolment import reenrol
from aspecd_fr.gallery.requests import Analyse, checked_templates, photo_requests, row_requests
from aspecd_fr.gallery.restoring import restore_to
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
from aspecd_fr.progress import say
from aspecd_fr.protection.keys import find_key, find_or_make_key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.stores.places import open_store
from aspecd_fr.stores.records import Person
from aspecd_fr.templates import Protected
from aspecd_fr.thresholds.rates import SEARCH_FMR, checked_rate

if TYPE_CHECKING:
    from aspecd_fr.faces.engine import Analysis, Job
    from aspecd_fr.faces.photos import Photo


class Gallery:
    """People and their protected templates. Threads and processes can share one.

    A gallery that is there already supplies its own method, modules, privacy and recogniser, and
    refuses an argument that conflicts with them. A sealed one opens without its key, but then only
    `len`, `info`, `protection` and `copy_to` work. Any method raises `GalleryError` if the gallery
    is damaged or cannot be reached, and `SecretKeyError` if it needs a key that was not given.

    Args:
        place: A file, or a `postgresql://` URL.
        method: `transport` (the default), `aspecd`, or a plugin's.
        modules: Modules that `train` made, or a saved protector. The default is the shipped ones.
        privacy: `light`, `standard` (the default) or `strong`.
        key: The key file. A new gallery is sealed with it, and the file is made if it is not
            there. The default is the file in `ASPECD_FR_KEY`, if that is set.
        pack: The InsightFace pack, by name or folder. The default is `buffalo_sc`.
        device: `auto`, `cpu`, or `cuda`, which fails rather than fall back to the CPU.
        create: Whether to make the gallery if it is not there.

    Raises:
        GalleryError: The gallery is missing or damaged, or conflicts with an argument.
        ModulesError: There are no modules for this recogniser.
        SecretKeyError: The key is unreadable, or is not this gallery's.

    Example:
        >>> with aspecd_fr.Gallery("site.gallery", key="keys/site.key") as site:
        ...     _ = site.enroll("e017", "photos/e017/a.jpg")
        ...     site.search("door.jpg")[0].person
        'e017'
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
        self._store, self._pack, self._device = open_store(place), pack, device
        self._key_error: SecretKeyError | None = None
        try:
            if self._store.format():
                self._store.check()
            elif create:
                opening.check_places(place, key)
                new = opening.new_modules(method, modules, privacy, key, pack)
                opening.create(self._store, new, find_or_make_key(key) or new.key)
            self._header = opening.read_header(self._store)
            opening.check_options(self._header, method, modules, privacy, pack)
            try:
                secret = find_key(key) or (modules.key if isinstance(modules, ModuleSet) else None)
                self._parts: OpenGallery | None = self._header.open(secret)
                self._parts.modules.require_key()
            except SecretKeyError as error:
                if key is not None:
                    raise
                self._key_error = error  # raised by the first call that needs the key
                self._parts = None if self._header.seal else self._header.open(None)
        except BaseException:
            self._store.close()
            raise
        self.modules: ModuleSet = (self._parts or self._header).modules

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return (self._parts.register.state() if self._parts else self._header.outline()).everyone

    def __bool__(self) -> bool:
        return True

    def __contains__(self, person: str) -> bool:
        return bool(self._records.register.find([person_name(person)]))

    def close(self) -> None:
        """Close its connections, as leaving a `with` block does. Every change is saved already.

        Example:
            >>> gallery.close()
        """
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
        again: bool = True,
    ) -> list[Enrolment]:
        """Add photos of one person, who is enrolled if they are new.

        Args:
            person: Their id. An opaque one, such as a staff number, gives least away.
            photos: One or several paths, encoded bytes, BGR arrays or PIL images.
            suppress: The attributes to remove, such as `["age", "gender"]`. The default is
                ethnicity and gender. Whatever was suppressed for them before stays so.
            face: In a group photo, which face is theirs, counted from 1 at the left.
            expires: The last day on which they may be named, or "never". None leaves it as it is.
            replace: Whether these photos take the place of their earlier ones.
            again: Whether to enrol them even if they were forgotten. Pass False in a loop over a
                list that may be out of date, or use `enroll_many`.

        Returns:
            A result for each photo. One that cannot be used is skipped, with its reason.

        Raises:
            InputError: The id or the date is not valid.
            ModulesError: The modules cannot suppress one of the attributes.

        Example:
            >>> [result.status for result in gallery.enroll("e017", ["door.jpg", b"junk"])]
            ['enrolled', 'skipped']
        """
        from aspecd_fr.faces.photos import as_photos

        entries = [Entry(person, photo, suppress, face, expires) for photo in as_photos(photos)]
        return self.enroll_many(entries, replace=replace, again=again)

    def enroll_many(
        self,
        entries: Iterable[Entry],
        *,
        replace: bool = False,
        again: bool = False,
        balance: bool | None = None,
        report: Report | None = None,
        analyse: Analyse | None = None,
    ) -> list[Enrolment]:
        """Add photos of many people, on every core. Running it again enrols nothing twice.

        Args:
            entries: The photos, each with its person and their consent.
            replace: Whether each person's photos take the place of their earlier ones.
            again: Whether to enrol ids that were forgotten or renamed, and photos that were
                replaced. By default they are skipped, so that an old list brings nobody back.
            balance: Whether to balance 100 or more newcomers together. The default is to do so
                only in a sealed gallery, since whoever has the enrolled photos and can read the
                templates learns more from balanced ones.
            report: Called with each result, as soon as it is on disk.
            analyse: Where the photos are embedded, if not here: see `cluster.embedding.on_ray`.

        Returns:
            A result for each photo, grouped by person.

        Raises:
            InputError: An id or a date is not valid. Nothing is enrolled.
            ModulesError: The modules cannot suppress one of the attributes.

        Example:
            >>> entries = [aspecd_fr.Entry(p, f"photos/{p}/a.jpg") for p in ("e017", "e018")]
            >>> [result.status for result in gallery.enroll_many(entries)]
            ['unchanged', 'unchanged']
        """
        gallery, requests = self._templates, photo_requests(self.modules, entries)
        options = Options(replace, again, self._balances(balance))
        return enrol(gallery, self._matcher, requests, analyse or self._analyse, options, report)

    def enroll_templates(
        self,
        people: str | Iterable[str],
        templates: Any,
        suppress: Suppress | None = None,
        *,
        consents: Iterable[Suppress | None] | None = None,
        expires: Expires | Iterable[Expires] = None,
        replace: bool = False,
        again: bool | None = None,
        balance: bool | None = None,
        report: Report | None = None,
    ) -> list[Enrolment]:
        """Add embeddings that an app already has. Rows of one person are fused.

        Args:
            people: An id for each row, or one id for all of them.
            templates: An array with a row each, or InsightFace's `Face` objects. They may be raw,
                or protected by the gallery's modules.
            suppress: The attributes to remove. The default is ethnicity and gender.
            consents: Each row's own attributes to remove; `suppress` serves where one is None.
            expires: The last day on which they may be named: one for all rows, or one for each.
            replace: Whether each person's rows take the place of their earlier photos.
            again: Whether to enrol ids that were forgotten or renamed. The default is to do so if
                `people` is a single id, as `enroll` does, and not if it is a list.
            balance: As in `enroll_many`.
            report: Called with each result, as soon as it is on disk.

        Returns:
            A result for each row, in order.

        Raises:
            InputError: A row is not a template of the gallery's recogniser, an id or a date is not
                valid, or the counts differ. Nothing is enrolled.

        Example:
            >>> gallery.enroll_templates("v203", np.load("raw.npy")[0], "age")[0].status
            'enrolled'
        """
        gallery = self._templates
        rows = checked_templates(templates, self.modules, gallery.key)
        own = [None] * len(rows) if consents is None else consents
        requests = row_requests(
            self.modules,
            rows,
            _names(people, len(rows)),
            [suppress if asked is None else asked for asked in own],
            list(expires) if _is_column(expires) else [expires] * len(rows),  # type: ignore[arg-type, list-item]
        )
        options = Options(
            replace,
            not _is_column(people) if again is None else again,
            self._balances(balance),
            (rows.modules, rows.suppress) if isinstance(rows, Protected) else None,
        )
        results = enrol(gallery, self._matcher, requests, rows, options, report)
        return sorted(results, key=lambda result: result.row or 0)

    def reenroll(
        self,
        old: "Gallery",
        entries: Iterable[Entry],
        *,
        balance: bool | None = None,
        report: Report | None = None,
    ) -> list[Enrolment]:
        """Move another gallery's people to this one's modules, from their photos.

        Each keeps their profile, uid and dates, and the erasure log comes along. Running it again
        resumes, and applies what has been erased, replaced, renamed or tightened in `old` since.

        Args:
            old: The gallery that says who is enrolled, opened with its key if it has one.
            entries: Their photos. Those of people who are not in `old` are skipped.
            balance: As in `enroll_many`.
            report: Called with each result, as soon as it is on disk.

        Returns:
            A result for each photo, and a skipped one for each person who could not be moved.

        Raises:
            SecretKeyError: `old` has a key, and this gallery has none.
            GalleryError: This gallery is `old`, or a copy of it.

        Example:
            >>> entries = [aspecd_fr.Entry(p, f"photos/{p}/a.jpg") for p in ("e017", "e018")]
            >>> with aspecd_fr.Gallery("new.gallery", privacy="light") as new:
            ...     [result.status for result in new.reenroll(gallery, entries)]
            ['enrolled', 'enrolled']
        """
        # A key in the environment is meant for the new gallery, if the old one has none.
        source = old._templates if old.modules.lock else old._records
        gallery, balances = self._templates, self._balances(balance)
        return reenrol(source, gallery, self._matcher, entries, self._analyse, balances, report)

    # Matching

    def load(self) -> None:
        """Read the search index now, so that the first search does not have to.

        Example:
            >>> gallery.load()
        """
        self._matcher.refreshed()

    def search(
        self, photos: "Photo | Iterable[Photo]", top: int = 5, *, fmr: float | None = None
    ) -> list[Match]:
        """Name every face in photos. Two faces of a photo share a name only if nobody else fits.

        Args:
            photos: One or several paths, encoded bytes, BGR arrays or PIL images.
            top: How many candidates to give for each face, up to 1,000.
            fmr: The share of searches for strangers that may name someone. The default is 1e-3.

        Returns:
            A result for each face. An unreadable photo, or one with no face, gives a single result
            with a `reason`.

        Raises:
            InputError: `top` or `fmr` is out of range.

        Example:
            >>> [match.person for match in gallery.search("door.jpg")]
            ['e017']
        """
        return list(itertools.chain.from_iterable(self.search_many(photos, top, fmr=fmr)))

    def search_many(
        self, photos: "Photo | Iterable[Photo]", top: int = 5, *, fmr: float | None = None
    ) -> Iterator[list[Match]]:
        """As `search`, for a long or endless run of photos, such as a video's frames.

        Args:
            photos: Any iterable of photos. Only a few are in memory at a time.
            top: As in `search`.
            fmr: As in `search`.

        Yields:
            For each photo in turn, the list of its faces' results.

        Example:
            >>> [len(matches) for matches in gallery.search_many(["door.jpg", "door.jpg"])]
            [1, 1]
        """
        from aspecd_fr.faces.engine import Job
        from aspecd_fr.faces.photos import as_photos

        options, matcher = checked_search(top, fmr), self._matcher
        ahead, behind = itertools.tee(as_photos(photos))
        analyses = self._analyse(Job(photo, every_face=True) for photo in ahead)
        for name, analysis in zip(map(path_of, behind), analyses, strict=True):
            (matches,) = matcher.search_photos([analysis], *options)
            yield [replace(match, photo=name) for match in matches]

    def search_templates(
        self, templates: Any, top: int = 5, *, fmr: float | None = None
    ) -> list[Match]:
        """Name embeddings that an app has made.

        Args:
            templates: An array with a row each, or InsightFace's `Face` objects. They may be raw,
                or protected by the gallery's modules.
            top: As in `search`.
            fmr: As in `search`.

        Returns:
            A result for each row, in order.

        Raises:
            InputError: A row is not a template of the gallery's recogniser.

        Example:
            >>> gallery.search_templates(np.load("raw.npy")[:2])[1].row
            1
        """
        options, key = checked_search(top, fmr), self._templates.key
        return self._matcher.search_rows(checked_templates(templates, self.modules, key), *options)

    def verify(
        self, person: str, photo: "Photo", *, face: int | None = None, fmr: float | None = None
    ) -> Verification:
        """Check whether a photo shows an enrolled person.

        Args:
            person: The id given at enrolment.
            photo: A path, encoded bytes, a BGR array or a PIL image.
            face: In a group photo, which face to check, counted from 1 at the left.
            fmr: The false match rate to accept. The default is 1e-4.

        Returns:
            The cosine `score`, the `threshold` for this face, and `match`.

        Raises:
            PhotoError: The photo has no usable face.
            InputError: The person is not enrolled, or their last day has passed.

        Example:
            >>> gallery.verify("e017", "door.jpg").match
            True
        """
        from aspecd_fr.faces.engine import Job

        matcher, (analysis,) = self._matcher, self._analyse([Job(photo, face)])
        record = corrections.enrolled(self._records, person)
        if record.about.expired:
            raise InputError(f"{record.name} expired on {record.about.expires}", "expired")
        if analysis.reason:
            raise PhotoError(f"{path_of(photo) or 'the photo'}: {analysis.reason}", analysis.code)
        score, threshold = matcher.verify(record, analysis.faces[0].template[None], fmr)
        return Verification(record.name, path_of(photo), score, threshold, score >= threshold)

    def duplicates(self, *, fmr: float | None = None) -> list[Duplicate]:
        """Find records that seem to be of one person. The time grows with the gallery squared.

        Args:
            fmr: As in `search`.

        Returns:
            The pairs that a search would take for one person, the likeliest first.

        Example:
            >>> gallery.duplicates()
            []
        """
        return self._matcher.duplicates(checked_rate(fmr, SEARCH_FMR))

    # Correcting and erasing

    def tighten(self, people: str | Iterable[str], suppress: Suppress) -> list[Person]:
        """Suppress more for these people, without their photos. No weaker template stays behind.

        Args:
            people: One id, or several.
            suppress: The attributes to remove as well.

        Returns:
            Those of them who are enrolled, with their new profiles.

        Raises:
            ModulesError: The modules cannot suppress an attribute, or the method cannot tighten.

        Example:
            >>> gallery.tighten("e017", "age")[0].suppress
            ('age', 'ethnicity', 'gender')
        """
        asked = asked_profile(self.modules, suppress)
        return corrections.tighten(self._templates, _names(people, 1), asked)

    def rename(self, old: str, new: str) -> Person:
        """Correct a person's id. A list that still has the old one no longer enrols it.

        Args:
            old: The id that they have.
            new: The id that they are to have.

        Returns:
            The person, under the new id.

        Raises:
            InputError: `old` is not enrolled, or `new` is.

        Example:
            >>> gallery.rename("e018", "e081").person
            'e081'
        """
        return corrections.rename(self._records, old, new)

    def merge(self, keep: str, other: str) -> Person:
        """Make two records of one person one, with the stricter profile and the earlier dates.

        Args:
            keep: The id that stays.
            other: The id that goes.

        Returns:
            The person, with the photos of both records.

        Raises:
            InputError: Either is not enrolled, or they are plainly two people.

        Example:
            >>> _ = gallery.enroll("visitor", "door.jpg")
            >>> gallery.merge("e017", "visitor").photos
            3
        """
        return corrections.merge(self._templates, keep, other)

    def forget(self, *people: str) -> list[str]:
        """Erase people. No list and no restore brings them back.

        Args:
            people: Their ids.

        Returns:
            Those who were erased. An id that is not enrolled is left out.

        Raises:
            GalleryError: With the code `not_erased_yet`, they are removed, but another program's
                reading keeps their bytes on disk. Call it again to finish.

        Example:
            >>> gallery.forget("e018", "nobody")
            ['e018']
        """
        return erasure.forget(self._records, people)

    def forget_expired(self, *, dry_run: bool = False) -> list[str]:
        """Erase everyone whose last day has passed.

        Args:
            dry_run: Whether only to say who that is.

        Returns:
            Their ids.

        Example:
            >>> _ = gallery.enroll("e018", "photos/e018/a.jpg", expires="2020-01-31")
            >>> gallery.forget_expired()
            ['e018']
        """
        names = [about.person for about in self.people() if about.expired]
        return names if dry_run else erasure.forget(self._records, names, only_expired=True)

    def forget_not_in(
        self, people: Iterable[str], *, dry_run: bool = False, expect: int | None = None
    ) -> list[str]:
        """Erase everyone who is not in a list, such as today's staff list.

        Args:
            people: The ids of those who stay.
            dry_run: Whether only to say who would be erased.
            expect: How many are to be erased. It is needed if that is more than half of the
                gallery, or more than both ten people and a fifth of it.

        Returns:
            The ids of those who were erased.

        Raises:
            InputError: The list seems to be wrong or out of date. Nobody is erased.

        Example:
            >>> gallery.forget_not_in(["e017"])
            ['e018']
        """
        staying = set(map(person_name, _names(people, 1)))
        return erasure.forget_not_in(self._records, staying, dry_run, expect)

    def receipt(self, person: str) -> Receipt:
        """Give the record of a person's erasure.

        Args:
            person: The id that they had.

        Returns:
            When they were erased, and the erasure's token.

        Raises:
            InputError: No erasure of this id is remembered.

        Example:
            >>> _ = gallery.forget("e018")
            >>> gallery.receipt("e018").person
            'e018'
        """
        return erasure.receipt(self._records, person)

    def erasures(self) -> dict[str, Any]:
        """Give the erasure log, which names nobody.

        Returns:
            The log, ready for JSON. Its list `erasures` has an entry for each name and each
            uid that was forgotten, renamed or changed.

        Example:
            >>> _ = gallery.forget("e018")
            >>> {entry["kind"] for entry in gallery.erasures()["erasures"]}
            {'forgotten'}
        """
        return erasure_lists.as_json(self._records.history.log)

    def export_erasures(self, path: StrPath) -> None:
        """Write the erasure log to a file, which `aspecd_fr.restore` needs if the gallery is lost.

        The file of a sealed gallery is sealed with the same key.

        Args:
            path: A new file, or an earlier export of this gallery.

        Raises:
            InputError: Some other file is there.

        Example:
            >>> gallery.export_erasures("erasures.json")
        """
        gallery = self._records
        erasure_lists.save(gallery.history.log, path, gallery.key if gallery.sealed else None)

    def purge_erasures(self, before: date | None = None) -> int:
        """Stop remembering erasures. An older backup or list can then bring those people back.

        Args:
            before: If given, only entries from before this day go.

        Returns:
            How many entries have gone.

        Example:
            >>> _ = gallery.forget("e018")
            >>> gallery.purge_erasures()
            2
        """
        start = datetime(before.year, before.month, before.day).timestamp() if before else math.inf
        with self._records.register.writing():
            return self._records.history.log.purge(start)

    # Looking, copying and restoring

    def people(self) -> Iterator[Person]:
        """List who is enrolled.

        Yields:
            Each person, in the order of enrolment.

        Example:
            >>> [about.person for about in gallery.people()]
            ['e017', 'e018']
        """
        return (record.about for record in self._records.register.records())

    def page(self, start: int = 0, limit: int = 100) -> tuple[list[Person], int | None]:
        """List some of `people`.

        Args:
            start: 0, or the number that the page before gave.
            limit: The most people to give.

        Returns:
            The people, and the `start` of the next page, or None after the last.

        Raises:
            InputError: `start` is negative, or `limit` is less than 1.

        Example:
            >>> people, following = gallery.page(limit=1)
            >>> people[0].person, gallery.page(following)[0][0].person
            ('e017', 'e018')
        """
        if start < 0 or limit < 1:
            raise InputError("a page starts at 0 or later, and has a limit of 1 or more")
        records = itertools.chain.from_iterable(self._records.register.pages(start))
        found = [record.about for record in itertools.islice(records, limit)]
        return found, next((record.number for record in records), None)

    def person(self, person: str) -> Person:
        """Look one person up.

        Args:
            person: Their id.

        Returns:
            Their profile, their dates and their number of photos.

        Raises:
            InputError: They are not enrolled.

        Example:
            >>> gallery.person("e017").photos
            2
        """
        return corrections.enrolled(self._records, person).about

    def export(self, person: str) -> dict[str, Any]:
        """Give all that the gallery holds about one person, for a request to see their data.

        Args:
            person: Their id.

        Returns:
            The fields of `Person`, their protected `template`, its `method` and `recogniser`, and
            the size of the `batch` that it was balanced in, or 0. It is ready for JSON.

        Raises:
            InputError: They are not enrolled.

        Example:
            >>> len(gallery.export("e017")["template"])
            512
        """
        record = corrections.enrolled(self._records, person)
        return record.about.to_json() | {
            "method": self.modules.method,
            "recogniser": self.modules.recogniser.name,
            "batch": record.batch,
            "template": np.asarray(record.template).tolist(),
        }

    def info(self, fmr: float | None = None) -> dict[str, Any]:
        """Say what the gallery was made with, and what a search of it can be expected to miss.

        Args:
            fmr: The false match rate to give thresholds for. The default is 1e-3 a search.

        Returns:
            What `aspecd-fr info --json` prints. Without its key, a sealed gallery gives no
            `profiles`, and None for `balanced`.

        Example:
            >>> gallery.info()["people"], gallery.info()["privacy"]
            (2, 'standard')
        """
        return overview.overview(self._header, self._parts, checked_rate(fmr, SEARCH_FMR))

    def protection(self) -> str:
        """Say how well the gallery's people are protected.

        Returns:
            A few sentences, with the command that would do better if there is one.

        Example:
            >>> "sealed" in gallery.protection()
            True
        """
        return overview.protection(self._header, self._parts)

    def copy_to(
        self, place: StrPath, *, new_key: StrPath | None = None, privacy: str | None = None
    ) -> int:
        """Copy the gallery, even while it is in use. The copy of a sealed gallery is sealed.

        Args:
            place: A new file, or the URL of a database that has no gallery.
            new_key: Seal the copy with this key file, which is made if it is not there.
            privacy: Move the copy to this stronger level. No photos are needed.

        Returns:
            How many people were copied.

        Raises:
            GalleryError: There is a gallery at `place` already.
            SecretKeyError: `new_key` or `privacy` is given, and this gallery's own key was not.
            InputError: `privacy` is weaker than the gallery's.

        Example:
            >>> gallery.copy_to("sealed.gallery", new_key="keys/new.key", privacy="strong")
            2
        """
        if new_key is None and privacy in (None, self.modules.privacy):
            if self._parts is None:
                return copying.copy_without_key(self._header, place)
            return copying.copy(self._parts, place, None, None)
        source = self._templates if self.modules.lock else self._records
        return copying.copy(source, place, new_key, privacy)

    def restore(self, backup: StrPath, erasures: StrPath | None = None) -> Restoration:
        """Bring a backup of this gallery back, under any clients that are running.

        Erasures, tightenings, expiry dates and replaced photos stay in force. Later enrolments,
        renames and merges are undone. For a gallery that is lost, see `aspecd_fr.restore`.

        Args:
            backup: A copy that `copy_to` made.
            erasures: An exported erasure log to apply as well.

        Returns:
            How many people are back, and what was left out or kept stricter.

        Raises:
            GalleryError: The backup is damaged, or is of another gallery. Nothing is changed.

        Example:
            >>> _ = gallery.copy_to("monday.gallery")
            >>> _ = gallery.forget("e018")
            >>> gallery.restore("monday.gallery").erased
            1
        """
        return restore_to(self._store, backup, erasures, self._templates.key)

    def match_faces(
        self, analyses: Sequence["Analysis"], top: int = 5, *, fmr: float | None = None
    ) -> list[list[Match]]:
        """For the service: the second half of `search_many`, for photos that it has analysed."""
        return self._matcher.search_photos(analyses, *checked_search(top, fmr))

    @property
    def _records(self) -> OpenGallery:
        """For names and dates, which only sealing hides."""
        return self._parts or self._templates

    @property
    def _templates(self) -> OpenGallery:
        """For making or comparing templates, which needs the key of any gallery that has one."""
        if self._key_error or not self._parts:
            raise self._key_error or AssertionError
        return self._parts

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._templates, self._device)

    def _balances(self, asked: bool | None) -> bool:
        if asked and not self._header.seal:
            say(overview.BALANCING_EXPOSES)
        return bool(self._header.seal) if asked is None else asked

    def _analyse(self, jobs: Iterable["Job"]) -> Iterator["Analysis"]:
        from aspecd_fr.faces.engine import load_engine_of

        what = f"{self._header.what} is"
        return load_engine_of(self.modules.recogniser, self._pack, self._device, what).analyse(jobs)


def _is_column(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _names(people: str | Iterable[str], rows: int) -> list[str]:
    return list(people) if _is_column(people) else [people] * rows  # type: ignore[list-item]
