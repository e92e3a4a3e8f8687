"""Erasing people, and the checks that keep a wrong list from erasing the wrong ones."""

import collections
from collections.abc import Collection, Iterable

from aspecd_fr.batching import batches
from aspecd_fr.errors import GalleryError, InputError
from aspecd_fr.gallery.opening import OpenGallery
from aspecd_fr.gallery.results import Receipt
from aspecd_fr.names import person_name
from aspecd_fr.stores.contract import BLOCK
from aspecd_fr.stores.records import timestamp

# More leavers than this at once, or more than half in any case, suggest a wrong staff list.
_USUAL_LEAVERS, _USUAL_SHARE = 10, 0.2


def forget(gallery: OpenGallery, people: Iterable[str], only_expired: bool = False) -> list[str]:
    """Also names those whom an earlier call removed, if it could not finish erasing them."""
    names, erased = list(dict.fromkeys(map(person_name, people))), set()
    register, history = gallery.register, gallery.history
    try:
        resumed = register.store.scrub()
    except GalleryError:  # these people are removed all the same, and the last scrub says why
        resumed = False
    with register.scrubbing_once():
        for batch in batches(names, 16 * BLOCK):
            with register.writing():
                register.check_index(batch)
                found = register.find(batch)
                records = [r for r in found.values() if r.about.expired or not only_expired]
                # A backup may still have someone whose record a restore has dropped.
                unused = history.unused_names(name for name in batch if name not in found)
                waiting = [own.waiting for own in unused.values() if own.waiting]
                history.forget(waiting)
                history.write([(record, None) for record in records])
            erased |= {record.name for record in records} | {who.name for who in waiting}
            if resumed:
                erased |= {name for name in unused if history.erasure_of(name)}
        gallery.calibration.save()
    if gallery.sealed and not only_expired and len(erased) < len(names):
        collections.deque(register.pages(), 0)  # an altered index could have hidden someone
    return [name for name in names if name in erased]


def forget_not_in(
    gallery: OpenGallery, staying: Collection[str], dry_run: bool, expected: int | None
) -> list[str]:
    people = {record.name: record.uids for record in gallery.register.records()}
    leavers = [name for name in people if name not in staying]
    if dry_run:
        return leavers
    _check_count(len(leavers), len(people), expected)
    # A backup may still have leavers whose records a restore has dropped.
    listed = {uid for uids in people.values() for uid in uids}
    waiting = gallery.history.waiting_under_other_names(staying, listed)
    leaving = waiting | {uid for name in leavers for uid in people[name]}
    if expected is None and leaving:
        _check_renamed(gallery, staying, leaving)
    if waiting:
        with gallery.register.writing():
            now_listed = {uid for record in gallery.register.records() for uid in record.uids}
            gallery.history.forget_uids(waiting - now_listed)
    return forget(gallery, leavers)


def receipt(gallery: OpenGallery, person: str) -> Receipt:
    name = person_name(person)
    erasure = gallery.history.erasure_of(name)
    if erasure is None or gallery.register.find([name]):
        raise InputError(f"no erasure of {name} is remembered", "not_forgotten")
    return Receipt(name, gallery.name, timestamp(erasure[1]), erasure[0].hex())


def _check_count(leaving: int, everyone: int, expected: int | None) -> None:
    if expected is not None and expected != leaving:
        problem = f"{leaving:,} people are not in the list, not the {expected:,} expected"
        raise InputError(f"{problem}; nobody was erased", "wrong_list")
    if leaving and leaving == everyone:
        problem = "the list has none of the gallery's people, so it seems to be the wrong one"
        raise InputError(f"{problem}; nobody was erased", "wrong_list")
    usual = min(everyone / 2, max(_USUAL_LEAVERS, _USUAL_SHARE * everyone))
    if expected is None and leaving > usual:
        problem = f"the list lacks {leaving:,} of the {everyone:,} people, so it may be incomplete"
        raise InputError(f"{problem}; nobody was erased", "many_leavers")


def _check_renamed(gallery: OpenGallery, listed: Iterable[str], leaving: set[bytes]) -> None:
    renamed = gallery.history.former_holders(listed)
    in_use = gallery.register.find(renamed)
    for name, uids in renamed.items():
        if name not in in_use and (uids is None or uids & leaving):
            problem = (
                f"the list still has {name}, which was renamed or merged, and lacks the new id"
            )
            raise InputError(f"{problem}; nobody was erased", "outdated_list")
