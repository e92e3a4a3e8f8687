"""Correcting records. What they were before is erased, and no restore brings it back."""

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from aspecd_fr.batching import batches
from aspecd_fr.errors import InputError
from aspecd_fr.gallery.agreement import least_score
from aspecd_fr.gallery.consent import tightened, union
from aspecd_fr.gallery.identity import new_edition
from aspecd_fr.gallery.opening import OpenGallery
from aspecd_fr.names import Profile, person_name
from aspecd_fr.stores.contract import BLOCK
from aspecd_fr.stores.records import Person, Record
from aspecd_fr.templates import Protected


def enrolled(gallery: OpenGallery, person: str) -> Record:
    name = person_name(person)
    record = gallery.register.find([name]).get(name)
    if record is None:
        raise InputError(f"{name} is not enrolled", "not_enrolled")
    return record


def tighten(gallery: OpenGallery, people: Iterable[str], asked: Profile) -> list[Person]:
    register, result = gallery.register, []
    with register.scrubbing_once():
        for batch in batches(dict.fromkeys(map(person_name, people)), 4 * BLOCK):
            with register.writing():
                found = register.find(batch)
                register.check_index(name for name in batch if name not in found)
                before = [found[name] for name in batch if name in found]
                changes = [(old, tightened(gallery.modules, old, asked)) for old in before]
                gallery.history.write([(old, new) for old, new in changes if new is not old])
            result += [new.about for _, new in changes]
        gallery.calibration.save()
    return result


def rename(gallery: OpenGallery, old: str, new: str) -> Person:
    name = person_name(new)
    with gallery.register.writing():
        record = enrolled(gallery, old)
        if name == record.name:
            return record.about
        gallery.register.check_index([name])
        if gallery.register.find([name]):
            problem = f"{name} is already enrolled; if the two are one person, merge them"
            raise InputError(problem, "already_enrolled")
        renamed = replace(record, name=name, updated=int(time.time()))
        gallery.history.write([(record, renamed)])
    return renamed.about


def merge(gallery: OpenGallery, keep: str, other: str) -> Person:
    """The stricter profile, the earlier date of enrolment and the earlier expiry hold."""
    with gallery.register.writing():
        first, second = enrolled(gallery, keep), enrolled(gallery, other)
        if first.name == second.name:
            raise InputError(f"{first.name} cannot be merged with themselves")
        profile = union(gallery.modules, first.suppress, second.suppress)
        ours, theirs = (
            np.asarray(tightened(gallery.modules, record, profile).template)
            for record in (first, second)
        )
        if ours @ theirs < least_score(gallery.modules, profile):
            raise InputError(
                f"{first.name} and {second.name} do not look like one person; replace the photos "
                "of the one that is wrong, or forget it",
                "different_people",
            )
        added = tuple(digest for digest in second.digests if digest not in first.digests)
        total = ours * first.weight + theirs * second.weight * len(added) / len(second.digests)
        weight = float(np.linalg.norm(total))
        merged = replace(
            first,
            template=Protected.mark(total / weight, gallery.modules.digest, profile),
            weight=weight,
            digests=first.digests + added,
            uids=first.uids + second.uids,
            enrolled=min(first.enrolled, second.enrolled),
            updated=int(time.time()),
            last_day=min(first.last_day, second.last_day),
            batch=min(first.batch, second.batch),
            edition=new_edition() if first.edition or second.edition else 0,
            replaced=tuple(sorted({*first.replaced, *second.replaced})),
        )
        gallery.history.write([(first, merged), (second, None)])
    return merged.about
