"""Moving a gallery's people to new modules, from their photos and on the terms that they gave."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from aspecd_fr.errors import GalleryError, PhotoError, SecretKeyError
from aspecd_fr.files import path_of
from aspecd_fr.gallery import corrections
from aspecd_fr.gallery.enrolment import Report, enrol
from aspecd_fr.gallery.fusion import Options, replaced_token
from aspecd_fr.gallery.history import REFUSALS
from aspecd_fr.gallery.identity import Identity
from aspecd_fr.gallery.matching import Matcher
from aspecd_fr.gallery.opening import OpenGallery
from aspecd_fr.gallery.pending import CHANGED
from aspecd_fr.gallery.requests import Analyse, Request, photo_requests
from aspecd_fr.gallery.results import Enrolment, Entry, Refusal
from aspecd_fr.names import attributes, person_name
from aspecd_fr.progress import say, track
from aspecd_fr.stores.records import Record
from aspecd_fr.stores.register import Change

_NAMES_SHOWN = 20
_NOT_IN_OLD = "this person is not in the old gallery", "not_enrolled"
_NOT_MOVED = "no usable photo, so not moved", "no_usable_photo"
_ID_TAKEN = "someone else has this id in the new gallery; forget or rename them there", "id_taken"
_UNKNOWN_PHOTO = (
    "this id has had other photos or another holder, and the old gallery does not know this photo",
    "replaced",
)


def reenrol(
    old: OpenGallery,
    new: OpenGallery,
    matcher: Matcher,
    entries: Iterable[Entry],
    analyse: Analyse,
    balance: bool,
    report: Report | None,
) -> list[Enrolment]:
    if old.salt == new.salt:
        raise GalleryError("the new gallery must be neither the old one nor a copy of it")
    if (old.key and not new.key) or (old.sealed and not new.sealed):
        raise SecretKeyError("the old gallery has a key, so the new one must be sealed", "no_key")
    results: list[Enrolment] = []

    def skip(photo: object, person: str, refusal: Refusal) -> None:
        results.append(Enrolment(path_of(photo), None, person, "skipped", *refusal))
        if report:
            report(results[-1])

    doubts: dict[str, None] = {}
    listed, names = _catch_up(old, new, doubts)
    people, taken = {who.name: who for who in listed.values()}, set(names.values())
    wanted = []
    for entry in entries:
        person = person_name(entry.person)
        if not (who := people.get(person)):  # they may have asked to be forgotten
            skip(entry.photo, person, _NOT_IN_OLD)
        elif (there := _name_there(who, names)) != person and (there or person in taken):
            skip(entry.photo, person, REFUSALS["renamed"] if there else _ID_TAKEN)
        else:
            extra = () if entry.suppress is None else attributes(entry.suppress)
            wanted.append(replace(entry, suppress=who.suppress + extra))

    requests = photo_requests(new.modules, wanted)
    for request in requests:
        request.identity = people[request.person]
    _check_photos(old, new, requests)
    results += enrol(new, matcher, requests, analyse, Options(balance=balance), report)

    listed, names = _catch_up(old, new, doubts)  # with whatever happened while this ran
    for doubt in doubts:
        say(f"{doubt}.")
    absent = [who for who in dict.fromkeys(listed.values()) if not _name_there(who, names)]
    with new.register.writing():
        # Whoever is enrolled here later gets their terms back, and a later erasure reaches them.
        new.history.settle(absent, {uid: who.name for who in absent for uid in who.uids})
    for who, verdict in zip(absent, new.history.judge(absent, listed), strict=True):
        if verdict.fate != "forgotten":
            skip(None, who.name, _NOT_MOVED)
    strays = {name: None for uid, name in names.items() if uid not in listed and name not in people}
    if strays:
        shown = ", ".join(itertools.islice(strays, _NAMES_SHOWN)) + " and others" * (
            len(strays) > _NAMES_SHOWN
        )
        say(f"Only the new gallery has {shown}. If they were erased from the old one, forget them.")
    return results


def _catch_up(
    old: OpenGallery, new: OpenGallery, doubts: dict[str, None]
) -> tuple[dict[bytes, Identity], dict[bytes, str]]:
    """Apply what has happened in the old gallery to those who have been moved.

    Returns the old gallery's people by uid, and the name of each uid that the new one has.
    """
    history, listed = new.history, old.history.listed()
    with new.register.writing():
        history.log.take_in(old.history.log)
        changes: list[Change] = []
        erased: set[str] = set()
        holders: dict[str, tuple[bytes, ...]] = {}  # of the names that stay as they are
        for page in new.register.pages():
            # A tombstone of format 2 is a mistake if both galleries still list the person.
            uids = (uid for record in page for uid in record.uids if uid in listed)
            in_both = {uid: replace(listed[uid], outlived_tombstone=True) for uid in uids}
            verdicts = history.judge(list(map(Identity.of, page)), in_both)
            former = old.history.former_holders(record.name for record in page)
            for record, verdict in zip(page, verdicts, strict=True):
                if verdict.doubt:
                    doubts[verdict.doubt] = None
                now = None
                if verdict.fate == "current":
                    now = history.brought_up_to_date(record, verdict.identity)
                    now = _as_listed(now, listed, former)
                elif verdict.fate == "forgotten":
                    erased.add(record.name)
                    history.forget([verdict.identity] if verdict.doubt else [])
                if now is not record:
                    changes.append((record, now))
                else:
                    holders[record.name] = record.uids

        # Someone who keeps their name comes before someone who is to take it.
        changes.sort(key=lambda pair: not (pair[0] and pair[1] and pair[0].name == pair[1].name))
        names = {uid: name for name, uids in holders.items() for uid in uids}
        for place, (record, now) in enumerate(changes):  # type: ignore[assignment]
            if now and (now.name in holders or any(uid in names for uid in now.uids)):
                changes[place] = record, None  # merged into another, or to be moved again
            elif now:
                holders[now.name] = now.uids
                names |= dict.fromkeys(now.uids, now.name)
        new.register.write(changes)
        history.settle([Identity.of(r) for r, _ in changes if r and r.name not in erased], names)

        # Someone who was enrolled in each gallery separately may be the same person.
        for who in set(listed.values()):
            if who.name in holders and not _name_there(who, names):
                corrections.tighten(new, [who.name], who.suppress)
    return listed, names


def _as_listed(
    record: Record, listed: Mapping[bytes, Identity], former: Mapping[str, set[bytes] | None]
) -> Record:
    """Follow a rename or a merge in the old gallery, and leave alone one made in the new."""
    people = [listed[uid] for uid in record.uids if uid in listed]
    if not people:
        return record
    who = next((own for own in people if own.name == record.name), people[0])
    left = record.name in former and not (former[record.name] or set(who.uids)).isdisjoint(who.uids)
    name, uids = who.name if left else record.name, tuple(dict.fromkeys(record.uids + who.uids))
    if (name, uids) == (record.name, record.uids):
        return record
    edition = record.edition if uids == record.uids else who.edition or record.edition
    return replace(record, name=name, uids=uids, edition=edition)


def _name_there(who: Identity, names: Mapping[bytes, str]) -> str | None:
    return next((names[uid] for uid in who.uids if uid in names), None)


def _check_photos(old: OpenGallery, new: OpenGallery, requests: list[Request]) -> None:
    """Vouch for the photos that the old gallery took, and refuse any that it may have put away."""
    from aspecd_fr.faces.engine import Job
    from aspecd_fr.faces.photos import Picture

    reused = old.history.had_other_holders(request.person for request in requests)
    for request in track(requests, "checking", unit="people"):
        record = old.register.find([request.person]).get(request.person)
        if record is None or Identity.of(record) != request.identity:  # changed while this ran
            for sample in request.samples:
                sample.refusal = CHANGED
            continue
        vouched, replaced = set(), []
        for sample in request.samples:
            try:
                picture = Picture(sample.photo)  # type: ignore[arg-type]
            except PhotoError as error:
                sample.refusal = str(error), error.code
                continue
            was, now = (Job(b"", sample.face, key=g.photo_salt).digest(picture) for g in (old, new))
            if was in record.digests:
                vouched.add(now)
            elif replaced_token(was) in record.replaced:
                sample.refusal = REFUSALS["replaced"]
                replaced.append(replaced_token(now))
            elif record.edition or request.person in reused:
                sample.refusal = _UNKNOWN_PHOTO
        request.vouched, request.replaced = vouched, tuple(replaced)
