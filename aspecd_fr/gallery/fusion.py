"""Protecting people's new samples, and fusing each person's into one record."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aspecd_fr.errors import ModulesError
from aspecd_fr.files import keyed_digest
from aspecd_fr.gallery.agreement import admit, least_score
from aspecd_fr.gallery.consent import on_terms, union
from aspecd_fr.gallery.history import REFUSALS
from aspecd_fr.gallery.identity import new_edition
from aspecd_fr.gallery.pending import PendingRecord
from aspecd_fr.gallery.requests import Request
from aspecd_fr.names import Profile
from aspecd_fr.protection.balancing import protect_and_classify
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.protector import protect_rows
from aspecd_fr.stores.records import NEVER, TOKEN_BYTES, Record
from aspecd_fr.templates import Array, Mark, Matrix, Protected


@dataclass(frozen=True)
class Options:
    """Of one run of enrolment."""

    replace: bool = False  # new samples take the place of a person's earlier ones
    again: bool = False  # each name is meant, and does not come from a list that may be old
    balance: bool = False
    mark: Mark | None = None  # of rows that are protected already


def replaced_token(digest: bytes) -> bytes:
    """By this a record knows a photo that was replaced, whose digest has been erased."""
    return keyed_digest(digest, b"replaced")


def protect_and_fuse(
    modules: ModuleSet, pending: Sequence[PendingRecord], options: Options
) -> None:
    """Give each their `new` record. People who end with the same profile are protected together."""
    groups: dict[tuple[Profile, Profile], list[PendingRecord]] = {}
    for each in pending:
        each.new, each.asked, earlier = each.old, each.request.suppress, each.old or each.returning
        # New photos in place of old ones leave consent as it was, unless more is asked.
        if earlier and each.request.by_default and (options.replace or not each.old):
            each.asked = tuple(dict.fromkeys(earlier.suppress + (options.mark or ("", ()))[1]))
        if not each.refusal:
            groups.setdefault((earlier.suppress if earlier else (), each.asked), []).append(each)

    for profiles, group in groups.items():
        try:
            profile, now = union(modules, *profiles), int(time.time())
            fresh = [_fresh_samples(each, options) for each in group]
            rows = [template for samples in fresh for template in samples.values()]
            templates, posteriors = _protected(modules, rows, profile, options)
            start, threshold = 0, least_score(modules, profile)
            for each, samples in zip(group, fresh, strict=True):
                part, start = slice(start, start + len(samples)), start + len(samples)
                if each.old:
                    each.new = on_terms(modules, each.old, profile, each.request.last_day)
                if samples:
                    own = templates[part], posteriors[part]
                    _fuse(
                        each,
                        list(samples),
                        *own,
                        (modules.digest, profile),
                        threshold,
                        options,
                        now,
                    )
        except ModulesError as error:
            for each in group:
                each.new, each.refusal, each.posteriors = each.old, (str(error), error.code), None


def _fresh_samples(each: PendingRecord, options: Options) -> dict[bytes, Array]:
    old, samples = each.old, each.request.samples
    known = old.digests if old and not options.replace else ()
    if old and old.edition and not (options.replace or options.again):
        # If the replaced photos are not known, a list that has none of the new ones may have them.
        current = (s.digest in known or s.digest in each.request.vouched for s in samples)
        outdated, replaced = (
            not old.replaced and not any(current),
            _replaced_here(old, each.request),
        )
        for sample in samples:
            if outdated or replaced_token(sample.digest) in replaced:
                sample.template, sample.refusal = None, REFUSALS["replaced"]
    return {
        s.digest: s.template for s in samples if s.template is not None and s.digest not in known
    }


def _replaced_here(record: Record, request: Request) -> set[bytes]:
    """The replaced photos, less any that the gallery which they are moved from has taken back."""
    if request.identity and request.identity.edition == record.edition:
        return set(record.replaced) - set(map(replaced_token, request.vouched))
    return set(record.replaced)


def _protected(
    modules: ModuleSet, rows: list[Array], profile: Profile, options: Options
) -> tuple[Matrix, Matrix]:
    """With each row's class posteriors, which have no columns unless they are to be balanced."""
    values = np.array(rows, np.float32).reshape(len(rows), modules.length)
    if rows and options.balance:
        return protect_and_classify(modules, values, profile)
    marked = Protected.mark(values, *options.mark) if options.mark else values
    return np.asarray(protect_rows(modules, marked, profile)), values[:, :0]


def _fuse(
    each: PendingRecord,
    digests: list[bytes],
    templates: Matrix,
    posteriors: Matrix,
    mark: Mark,
    threshold: float,
    options: Options,
    now: int,
) -> None:
    record, request = each.new, each.request
    stored = np.asarray(record.template) * record.weight if record and not options.replace else None
    vouched = [digest in request.vouched for digest in digests] if request.vouched else None
    if record and vouched and stored is not None and any(vouched):
        is_new_face = set(record.digests).isdisjoint(request.vouched)
        if is_new_face and all(admit(templates[vouched], stored, threshold)):
            # The old gallery has another face under this id. It holds, unless it was replaced here.
            replaced_here = _replaced_here(record, request) & set(
                map(replaced_token, request.vouched)
            )
            stored, vouched = (stored, None) if replaced_here else (None, vouched)
    refusals = admit(templates, stored, threshold, vouched)
    each.outcomes = dict(zip(digests, refusals, strict=True))
    taken = tuple(digest for digest, refusal in each.outcomes.items() if refusal is None)
    if record and options.replace and set(taken) == set(record.digests):
        each.outcomes = {digest: refusal for digest, refusal in each.outcomes.items() if refusal}
        return
    if not taken:
        return

    template, weight, posterior = templates[0], 1.0, posteriors[0]
    if len(digests) > 1 or stored is not None:
        rows = [refusal is None for refusal in refusals]
        total = templates[rows].sum(axis=0) + (0 if stored is None else stored)
        weight, posterior = float(total @ total) ** 0.5, posteriors[rows].mean(axis=0)
        template = total / weight
    each.posteriors = posterior if options.balance and stored is None else None
    fused = Protected.mark(template, *mark)

    if record is None:
        uids, day = (secrets.token_bytes(TOKEN_BYTES),), request.last_day or NEVER
        new = each.new = Record(request.person, fused, weight, taken, uids, now, now, day)
        if who := each.returning:
            new.uids, new.enrolled = who.uids or uids, who.enrolled or now
            new.last_day, new.replaced = request.last_day or who.last_day, request.replaced
            new.edition = new_edition() if options.replace else who.edition
        return
    new = each.new = replace(record, template=fused, weight=weight, updated=now)
    dropped = set(record.digests) - set(taken) if options.replace else set()
    replaced = {*record.replaced, *map(replaced_token, dropped)} - set(map(replaced_token, taken))
    new.digests = taken if stored is None else record.digests + taken
    new.replaced = tuple(sorted(replaced))
    new.edition = new_edition() if options.replace else record.edition
    if stored is None or len(taken) >= len(record.digests):  # half of it is no longer balanced
        new.batch = 0
