"""One run of enrolment. Each batch of people goes through the same stages:

    gather raw samples (applications) -> protect and fuse (drafts) -> balance -> store -> report

Newcomers wait in memory until their batch is full, since a template can be balanced only once.
Only storing holds the writer's lock, and it drafts again whoever was changed in the meantime.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from aspecd_fr.batching import batches, one_core
from aspecd_fr.files import path_of
from aspecd_fr.gallery.applications import Application, Preparer, prepare_rows
from aspecd_fr.gallery.calibration import Calibration
from aspecd_fr.gallery.consent import union
from aspecd_fr.gallery.drafts import Draft, Rules, balance_drafts, draft
from aspecd_fr.gallery.fusion import Why
from aspecd_fr.gallery.ledger import Mark
from aspecd_fr.gallery.matching import Matcher
from aspecd_fr.gallery.opening import Opened
from aspecd_fr.gallery.results import Enrolment
from aspecd_fr.progress import track
from aspecd_fr.protection.balancing import FEWEST_PEOPLE, batch_slices, can_balance
from aspecd_fr.stores.records import Record
from aspecd_fr.stores.state import State
from aspecd_fr.templates import Array

Report = Callable[[Enrolment], object]

BATCH = 10_000  # people
# Looking for whom each newcomer resembles would make a large run into a large gallery quadratic.
_SMALL_RUN, _SMALL_GALLERY = 1000, 10_000
_BARS: dict[str, Why] = {
    "forgotten": ("this person was forgotten", "forgotten"),
    "renamed": ("this id was renamed, or merged into another", "renamed"),
    "changed": (
        "this person's photos were replaced after the backup that was restored",
        "replaced",
    ),
}


def checks_resemblance(people: int, gallery: int) -> bool:
    """For a run of so many people, into a gallery that had so many."""
    return people <= _SMALL_RUN or people + gallery <= _SMALL_GALLERY


@dataclass
class Run:
    opened: Opened
    calibration: Calibration
    matcher: Matcher
    replacing: bool = False
    again: bool = False  # whether those who were forgotten may come back
    report: Report | None = None
    adjust: Callable[[Record], None] | None = None  # edits each newcomer's record
    vouched: Callable[[str], Collection[bytes]] = lambda _: ()
    results: list[Enrolment] = field(default_factory=list)

    def of_photos(self, applications: list[Application], prepare: Preparer) -> list[Enrolment]:
        prepared = prepare(
            self._worth_work(applications), self.opened.modules, self.opened.photo_salt
        )
        return self._enrol(prepared, applications)

    def of_rows(self, applications: list[Application], rows: Array) -> list[Enrolment]:
        def prepared() -> Iterator[list[Application]]:
            for batch in batches(applications, BATCH):
                prepare_rows(batch, rows, self.opened.photo_salt)
                yield batch

        return self._enrol(prepared(), applications)

    def tell(self, results: Iterable[Enrolment]) -> None:
        for result in results:
            self.results.append(result)
            if self.report:
                self.report(result)

    def _enrol(
        self, prepared: Iterable[list[Application]], everyone: list[Application]
    ) -> list[Enrolment]:
        register = self.opened.register
        comparing = checks_resemblance(len(everyone), sum(register.state().counts.values()))
        sizes, waiting, since = self._batch_sizes(everyone), list[Draft](), register.state()
        for batch in _with_progress(prepared, len(everyone)):
            state = register.state()
            with one_core() if batch[0].samples[0].row is None else nullcontext():
                drafts = self._draft(batch)  # photos are being embedded on the other cores
            if sizes:
                since = since if waiting else state
                waiting += _held(each for each in drafts if each.posteriors is not None)
                drafts = [each for each in drafts if each.posteriors is None]
            self._finish(drafts, state, comparing)
            while len(sizes) > 1 and len(waiting) >= sizes[0] + sizes[1] // 2:
                full, waiting = waiting[: sizes[0]], waiting[sizes.pop(0) :]
                self._finish(full, since, comparing, balancing=True)
        self._finish(waiting, since, comparing, balancing=True)
        self.calibration.save()
        register.store.scrub()
        return self.results

    def _batch_sizes(self, everyone: list[Application]) -> list[int]:
        """None, if too few are new for balancing: they are then stored as they come."""
        if len(everyone) < FEWEST_PEOPLE or not can_balance(self.opened.modules):
            return []
        new = len(everyone)
        if self.opened.register.state().counts and not self.replacing:
            names = batches((application.person for application in everyone), BATCH)
            new -= sum(len(self.opened.register.find(part)) for part in names)
        return (
            [part.stop - part.start for part in batch_slices(new)] if new >= FEWEST_PEOPLE else []
        )

    def _finish(
        self, drafts: list[Draft], drafted_at: State, comparing: bool, balancing: bool = False
    ) -> None:
        if not drafts:
            return
        if balancing:
            balance_drafts(self.opened.modules, drafts)
        drafts = self._store(drafts, drafted_at)
        resembles = self._resemblances(drafts) if comparing else {}
        for each in drafts:
            self.tell(each.results(resembles.get(each.application.person)))
            each.application.samples = []  # so that memory stays flat

    def _worth_work(self, applications: list[Application]) -> Iterator[Application]:
        """Note what the gallery already has or will not take, so that no photo is read in vain."""
        for batch in batches(applications, BATCH):
            records, bars = self._look_up(batch)
            for application in batch:
                person, record = application.person, records.get(application.person)
                if person in bars:
                    photos = (path_of(entry.photo) for entry in application.entries)
                    self.tell(Enrolment(p, None, person, "skipped", *bars[person]) for p in photos)
                    continue
                if record:
                    profiles = record.suppress, application.profile
                    application.profile = union(self.opened.modules, *profiles)
                    application.known = () if self.replacing else set(record.digests)
                yield application

    def _look_up(self, batch: Sequence[Application]) -> tuple[dict[str, Record], dict[str, Why]]:
        records = self.opened.register.find(application.person for application in batch)
        marks = self.opened.ledger.of_names(a.person for a in batch if a.person not in records)
        for application in batch if marks or self.replacing else ():
            person = application.person
            self._keep_terms(application, records.get(person), marks.get(person))
        return records, {} if self.again else {name: _BARS[m.kind] for name, m in marks.items()}

    def _keep_terms(
        self, application: Application, record: Record | None, mark: Mark | None
    ) -> None:
        """New photos in place of old ones leave consent as it was, unless more is asked."""
        if record and self.replacing:
            profile = record.suppress
        elif mark and mark.kind == "changed":
            profile, application.last_day = mark.suppress, application.last_day or mark.last_day
        else:
            return
        if application.by_default:
            application.asked = union(self.opened.modules, application.done, profile)
        application.profile = union(self.opened.modules, profile, application.asked)

    def _draft(self, batch: Sequence[Application]) -> list[Draft]:
        records, bars = self._look_up(batch)
        rules = Rules(self.opened.modules, self.replacing, self.again, self.vouched)
        drafts = draft(rules, batch, records)
        for each in drafts:
            if each.application.person in bars:
                each.new, each.failure, each.posteriors = None, bars[each.application.person], None
            elif self.adjust and each.new and not each.old:
                self.adjust(each.new)
        return drafts

    def _store(self, drafts: list[Draft], drafted_at: State) -> list[Draft]:
        with self.opened.register.writing():
            if self.opened.register.state() is not drafted_at:
                records, bars = self._look_up([each.application for each in drafts])
                stale = [
                    each.application
                    for each in drafts
                    if each.application.person in bars
                    or not _same(each.old, records.get(each.application.person))
                ]
                redone = {each.application.person: each for each in self._draft(stale)}
                drafts = [redone.get(each.application.person, each) for each in drafts]
            self.opened.ledger.write([(d.old, d.new) for d in drafts if d.new is not d.old])
        return drafts

    def _resemblances(self, drafts: Sequence[Draft]) -> dict[str, str]:
        new_faces = [d.new for d in drafts if d.new and (not d.old or self.replacing)]
        with one_core():
            pairs = self.matcher.lookalikes(new_faces) if new_faces else []
        return {pair.first: pair.second for pair in sorted(pairs, key=lambda pair: pair.score)}


def _held(drafts: Iterable[Draft]) -> Iterator[Draft]:
    """Without their raw templates, of which a batch can have millions."""
    for each in drafts:
        for sample in each.application.samples:
            sample.template = None
        yield each


def _with_progress(
    prepared: Iterable[list[Application]], total: int
) -> Iterator[list[Application]]:
    ticks = track(range(total), "enrolling", total, "people")
    for batch in filter(None, prepared):
        list(itertools.islice(ticks, len(batch)))
        yield batch


def _same(first: Record | None, second: Record | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.number == second.number and first.same_as(second)
