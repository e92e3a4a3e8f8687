"""Enrolment, from requests to stored records. `enrol` is the whole way, from top to bottom."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from aspecd_fr.batching import batches, one_core
from aspecd_fr.gallery.fusion import Options, protect_and_fuse
from aspecd_fr.gallery.history import REFUSALS
from aspecd_fr.gallery.matching import Matcher
from aspecd_fr.gallery.opening import OpenGallery
from aspecd_fr.gallery.pending import PendingRecord
from aspecd_fr.gallery.requests import BATCH, Analyse, Request, embed_photos, read_rows
from aspecd_fr.gallery.results import Enrolment
from aspecd_fr.progress import say, track
from aspecd_fr.protection import balancing
from aspecd_fr.templates import Array, Protected

Report = Callable[[Enrolment], object]

# Looking for whom each newcomer resembles would make a large run into a large gallery quadratic.
_SMALL_RUN, _SMALL_GALLERY = 1000, 10_000
_CHECKED_LOG = 10_000  # entries


def enrol(
    gallery: OpenGallery,
    matcher: Matcher,
    requests: list[Request],
    source: Analyse | Array,
    options: Options,
    report: Report | None,
) -> list[Enrolment]:
    """Enrol people from photos, which `source` analyses, or from the rows of `source`.

    They pass through in batches. Only storing holds the writer's lock.
    """
    register, results = gallery.register, []
    people = register.state().everyone
    comparing = len(requests) <= _SMALL_RUN or len(requests) + people <= _SMALL_GALLERY
    batch_sizes = _batches_to_balance(gallery, requests, options)
    options = replace(options, balance=bool(batch_sizes))

    log = gallery.history.log
    if gallery.sealed and not options.again and len(log) <= _CHECKED_LOG + 10 * len(requests):
        log.entries()  # only the whole log shows that no tombstone has been taken out

    # 1. Embed. No photo is analysed that the gallery has already, or would refuse.
    if callable(source):
        embedded = embed_photos(_checked(gallery, requests, options), gallery.photo_salt, source)
    else:
        embedded = read_rows(requests, gallery.photo_salt, source)

    # 2. Ask the history about each name, then protect the samples and fuse them into a record.
    def fused(batch: Sequence[Request]) -> list[PendingRecord]:
        pending = _looked_up(gallery, batch, options)
        with one_core() if callable(source) else nullcontext():  # the other cores are embedding
            protect_and_fuse(gallery.modules, pending, options)
        return pending

    stream: Iterable[list[PendingRecord]] = map(fused, _with_progress(embedded, len(requests)))

    # 3. Balance. Newcomers wait in memory until their batch is full.
    if batch_sizes:
        stream = _balanced(gallery, stream, batch_sizes)

    with register.scrubbing_once():
        for pending in filter(None, stream):
            # 4. Store. Whoever another writer has changed in the meantime is fused again.
            with register.writing():
                stale = _stale(gallery, pending, options)
                again = {each.request.person: each for each in fused(stale)}
                pending = [again.get(each.request.person, each) for each in pending]
                changed = [each for each in pending if each.new is not each.old]
                gallery.history.write(
                    [(each.old, each.new) for each in changed],
                    [each.returning for each in changed if each.returning],
                )

            # 5. Report, now that it is on disk.
            faces = [
                p.new for p in changed if comparing and p.new and (not p.old or options.replace)
            ]
            resembles = matcher.closest_lookalikes(faces)
            for each in pending:
                for result in each.results(resembles.get(each.request.person)):
                    results.append(result)
                    if report:
                        report(result)
                each.request.samples = []  # so that memory stays flat
        gallery.calibration.save()

    if not comparing and register.state().everyone > people:
        say(
            "So many newcomers were not compared with the others; `aspecd-fr duplicates` does that."
        )
    return results


def _looked_up(
    gallery: OpenGallery, batch: Sequence[Request], options: Options
) -> list[PendingRecord]:
    state, history = gallery.register.state(), gallery.history
    records = gallery.register.find(request.person for request in batch)
    absent = [request for request in batch if request.person not in records]
    unused = history.unused_names(request.person for request in absent if not request.identity)
    moving = [request.identity for request in absent if request.identity]
    listed = {uid: who for who in moving for uid in who.uids}
    verdicts = {verdict.identity.name: verdict for verdict in history.judge(moving, listed)}

    pending = []
    for request in batch:
        returning = refusal = None
        if verdict := verdicts.get(request.person):
            returning, refusal = verdict.identity, REFUSALS.get(verdict.fate)
        elif past := unused.get(request.person):
            returning, refusal = past.waiting, None if options.again else past.refusal
        pending.append(
            PendingRecord(request, state, records.get(request.person), returning, refusal)
        )
    return pending


def _checked(gallery: OpenGallery, requests: list[Request], options: Options) -> Iterator[Request]:
    for batch in batches(requests, BATCH):
        for each in _looked_up(gallery, batch, options):
            if each.old and not options.replace:
                each.request.known = set(each.old.digests)
            for sample in each.request.samples if each.refusal else ():
                sample.refusal = each.refusal
            yield each.request


def _stale(gallery: OpenGallery, pending: list[PendingRecord], options: Options) -> list[Request]:
    state = gallery.register.state()
    if all(each.read_at is state for each in pending):
        return []
    fresh = _looked_up(gallery, [each.request for each in pending], options)
    return [now.request for then, now in zip(pending, fresh, strict=True) if not _same(then, now)]


def _same(then: PendingRecord, now: PendingRecord) -> bool:
    if then.returning != now.returning or now.refusal not in (None, then.refusal):
        return False
    if then.old is None or now.old is None:
        return then.old is now.old
    return then.old.number == now.old.number and then.old.same_as(now.old)


def _batches_to_balance(
    gallery: OpenGallery, requests: list[Request], options: Options
) -> list[int]:
    """Their sizes; none if the people are to be stored as they come."""
    new = len(requests)
    if not options.balance or options.mark or new < balancing.FEWEST_PEOPLE:
        return []
    if gallery.register.state().everyone and not options.replace:
        names = batches((request.person for request in requests), BATCH)
        new -= sum(len(gallery.register.find(part)) for part in names)
    if new < balancing.FEWEST_PEOPLE or not balancing.can_balance(gallery.modules):
        return []
    return [part.stop - part.start for part in balancing.batch_slices(new)]


def _balanced(
    gallery: OpenGallery, stream: Iterable[list[PendingRecord]], sizes: list[int]
) -> Iterator[list[PendingRecord]]:
    """A template can be balanced only once, so those who have one already pass straight on."""
    waiting: list[PendingRecord] = []
    for pending in stream:
        newcomers = [each for each in pending if each.posteriors is not None]
        for sample in (sample for each in newcomers for sample in each.request.samples):
            sample.template = None  # a batch can have millions of raw templates
        waiting += newcomers
        yield [each for each in pending if each.posteriors is None]
        while len(sizes) > 1 and len(waiting) >= sizes[0] + sizes[1] // 2:
            full, waiting = waiting[: sizes[0]], waiting[sizes.pop(0) :]
            yield _balance(gallery, full)
    if waiting:
        yield _balance(gallery, waiting)


def _balance(gallery: OpenGallery, pending: list[PendingRecord]) -> list[PendingRecord]:
    modules, records = gallery.modules, [each.new for each in pending if each.new]
    templates, people = balancing.balance(
        modules,
        np.array([record.template for record in records]),
        np.array([each.posteriors for each in pending]),
        [record.suppress for record in records],
    )
    for each, record, template in zip(pending, records, templates, strict=True):
        record.template = Protected.mark(template, modules.digest, record.suppress)
        record.batch, each.posteriors = people, None
    return pending


def _with_progress(embedded: Iterable[list[Request]], total: int) -> Iterator[list[Request]]:
    ticks = track(range(total), "enrolling", total, "people")
    for batch in embedded:
        list(itertools.islice(ticks, len(batch)))
        yield batch
