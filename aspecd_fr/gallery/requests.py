"""Enrolment requests: all that one run brings of one person. Raw templates stay in memory."""

import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from aspecd_fr.batching import batches
from aspecd_fr.errors import InputError
from aspecd_fr.files import keyed_digest
from aspecd_fr.gallery.consent import asked_profile, last_day, union
from aspecd_fr.gallery.identity import Identity
from aspecd_fr.gallery.results import Entry, Expires, Refusal
from aspecd_fr.names import Profile, Suppress, person_name
from aspecd_fr.protection.checking import checked_rows, keyless, marked_profile
from aspecd_fr.protection.keys import Key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.templates import Array, Protected

if TYPE_CHECKING:
    from aspecd_fr.faces.engine import Analysis, Job
    from aspecd_fr.faces.photos import Photo

Analyse = Callable[[Iterable["Job"]], Iterator["Analysis"]]  # on this machine, or on a cluster

BATCH = 10_000  # people
_SECONDS_A_BATCH = 1


@dataclass(slots=True)
class Sample:
    """One photo or row. Once embedded, one with no template and no refusal was enrolled before."""

    row: int | None = None
    photo: "Photo | None" = field(default=None, repr=False)
    face: int | None = None
    digest: bytes = b""
    template: Array | None = field(default=None, repr=False)
    refusal: Refusal | None = None


@dataclass(slots=True)
class Request:
    person: str
    samples: list[Sample]
    suppress: Profile
    last_day: int | None
    by_default: bool  # none of their rows names an attribute
    known: Collection[bytes] = ()  # digests of photos that need not be embedded
    # Only when they are moved from another gallery:
    identity: Identity | None = None
    vouched: Collection[bytes] = ()  # digests of photos that it took, which no score overrules
    replaced: tuple[bytes, ...] = ()  # as in `Record`


def checked_templates(templates: Any, modules: ModuleSet, key: Key | None) -> Array:
    """Rows to enrol or search for. An app may have rotated them with a sealed gallery's key."""
    try:
        return checked_rows(templates, modules)
    except InputError as error:
        if key is None or modules.lock or error.code not in ("foreign_template", "other_modules"):
            raise
    rotating = _rotating(modules, key)
    rows = checked_rows(templates, rotating)
    return Protected.mark(keyless(rows, rotating), modules.digest, marked_profile(rows, rotating))


def photo_requests(modules: ModuleSet, entries: Iterable[Entry]) -> list[Request]:
    people: dict[str, Request] = {}
    for entry in entries:
        name, profile = person_name(entry.person), asked_profile(modules, entry.suppress)
        sample, day = Sample(None, entry.photo, entry.face), last_day(entry.expires)
        _add(people, modules, Request(name, [sample], profile, day, entry.suppress is None))
    return list(people.values())


def row_requests(
    modules: ModuleSet,
    rows: Array,
    names: Sequence[str],
    consents: Sequence[Suppress | None],
    expiries: Sequence[Expires],
) -> list[Request]:
    """Whatever is suppressed in the rows already counts as asked for."""
    for kind, column in (("names", names), ("consents", consents), ("dates", expiries)):
        if len(column) != len(rows):
            raise InputError(f"there are {len(column)} {kind}, but {len(rows)} templates")
    people: dict[str, Request] = {}
    suppressed = marked_profile(rows, modules)
    previous, profile = object(), suppressed
    for row, (name, suppress, expires) in enumerate(zip(names, consents, expiries, strict=True)):
        try:
            if suppress is not previous:
                own = () if suppressed and suppress is None else asked_profile(modules, suppress)
                previous, profile = suppress, union(modules, suppressed, own)
            name, day = person_name(name), last_day(expires)
        except InputError as error:
            raise InputError(f"row {row} (counted from 0): {error}", error.code) from None
        _add(people, modules, Request(name, [Sample(row)], profile, day, suppress is None))
    return list(people.values())


def embed_photos(
    requests: Iterable[Request], salt: bytes, analyse: Analyse
) -> Iterator[list[Request]]:
    """Batches of whole people, often enough that an interruption loses little work."""
    from aspecd_fr.faces.engine import Job

    ahead, behind = itertools.tee(requests)
    analyses = analyse(
        Job(sample.photo, sample.face, key=salt, known=request.known)  # type: ignore[arg-type]
        for request in ahead
        for sample in request.samples
        if not sample.refusal
    )
    batch, since = [], time.monotonic()
    for request in behind:
        for sample in [sample for sample in request.samples if not sample.refusal]:
            analysis = next(analyses)
            sample.digest = analysis.digest
            sample.template = analysis.faces[0].template if analysis.faces else None
            sample.refusal = (analysis.reason, analysis.code) if analysis.reason else None
        batch.append(request)
        if time.monotonic() - since > _SECONDS_A_BATCH:
            yield batch
            batch, since = [], time.monotonic()
    yield batch


def read_rows(requests: Iterable[Request], salt: bytes, rows: Array) -> Iterator[list[Request]]:
    for batch in batches(requests, BATCH):
        samples = [sample for request in batch for sample in request.samples]
        values = np.ascontiguousarray(np.asarray(rows)[np.array([s.row for s in samples])], "<f4")
        for sample, row in zip(samples, values, strict=True):
            sample.digest, sample.template = keyed_digest(salt, row.data), row
        yield batch


@lru_cache(maxsize=4)
def _rotating(modules: ModuleSet, key: Key) -> ModuleSet:
    return modules.locked(key)


def _add(people: dict[str, Request], modules: ModuleSet, request: Request) -> None:
    """Where a person's rows differ, the stricter terms hold."""
    first = people.setdefault(request.person, request)
    if first is request:
        return
    first.samples += request.samples
    first.by_default &= request.by_default
    if request.suppress != first.suppress:
        first.suppress = union(modules, first.suppress, request.suppress)
    first.last_day = min(filter(None, (first.last_day, request.last_day)), default=None)
