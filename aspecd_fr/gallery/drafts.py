"""The second stage of enrolment: protecting each person's samples, and fusing them in a record."""

import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np

from aspecd_fr.errors import ModulesError
from aspecd_fr.gallery.applications import Application, Sample
from aspecd_fr.gallery.consent import tightened, union
from aspecd_fr.gallery.fusion import Why, admit, least_score
from aspecd_fr.gallery.results import Enrolment, Status
from aspecd_fr.names import Profile
from aspecd_fr.protection.balancing import balance, can_balance, protect_and_classify
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.protector import protect_rows
from aspecd_fr.stores.records import NEVER, TOKEN_BYTES, Record
from aspecd_fr.templates import Array, Matrix, Protected

_VANISHED = "the person's record was changed while this ran; run it again", "changed_meanwhile"
_OUTDATED = "this person's photos were replaced, and the list has none of the new ones", "replaced"


@dataclass(slots=True)
class Draft:
    """What is to become of one person's record. Nothing is, if `new` is `old`."""

    application: Application
    old: Record | None
    new: Record | None
    refusals: Mapping[bytes, Why | None]  # for each sample that was considered, by its digest
    failure: Why | None = None  # of all the samples
    outdated: bool = False  # its samples may be the very ones that were replaced
    # The guessed classes of a template that is wholly new, and so can be balanced.
    posteriors: Array | None = field(default=None, repr=False)

    def results(self, resembles: str | None) -> list[Enrolment]:
        person, results, seen = self.application.person, [], set()
        unchanged, note = self._change_of_terms()
        for sample in self.application.samples:
            status: Status = unchanged
            why = self.failure or self._refusal(sample)
            if why:
                status = "skipped"
            elif sample.digest in self.refusals and sample.digest not in seen:
                status = "enrolled"
                seen.add(sample.digest)
            rest = *(why or note), resembles if status == "enrolled" else None
            results.append(Enrolment(sample.photo, sample.row, person, status, *rest))
        return results

    def _refusal(self, sample: Sample) -> tuple[str, str | None] | None:
        if sample.digest in self.refusals:
            return self.refusals[sample.digest]
        if self.new and sample.digest in self.new.digests:
            return None
        if self.outdated:
            return _OUTDATED
        return (sample.reason, sample.code) if sample.reason else _VANISHED

    def _change_of_terms(self) -> tuple[Status, tuple[str | None, str | None]]:
        old, new = self.old, self.new
        if old and new:
            profile = ",".join(new.suppress)
            if new.suppress != old.suppress:
                note = f"the profile was tightened to {profile}"
                if set(new.suppress) - set(self.application.asked):
                    note += "; loosening one takes forget and new photos"
                return "tightened", (note, "tightened")
            if new.last_day != old.last_day:
                day = "never" if new.last_day == NEVER else date.fromordinal(new.last_day)
                return "updated", (f"the record now expires {day}", "expiry_changed")
            if set(new.suppress) - set(self.application.asked):
                note = "enrolling never loosens one; that takes forget and new photos"
                return "unchanged", (f"the profile stays {profile}: {note}", "profile_kept")
        return "unchanged", (None, None)


@dataclass(frozen=True)
class Rules:
    modules: ModuleSet
    replacing: bool = False
    again: bool = False
    # The digests of a person's photos that are taken for them, however they score.
    vouched: Callable[[str], Collection[bytes]] = lambda _: ()


def draft(
    rules: Rules, applications: Sequence[Application], records: Mapping[str, Record]
) -> list[Draft]:
    """A draft each, in order. People who end with the same profile are protected together."""
    drafts = [Draft(a, records.get(a.person), records.get(a.person), {}) for a in applications]
    groups: dict[tuple[Profile, Profile], list[Draft]] = {}
    for each in drafts:
        own = each.old.suppress if each.old else ()
        groups.setdefault((own, each.application.profile), []).append(each)
    for (own, asked), group in groups.items():
        try:
            profile = union(rules.modules, own, asked)
            fresh = [_fresh(each, rules) for each in group]
            rows = [template for samples in fresh for template in samples.values()]
            templates, posteriors = _protected(rules.modules, rows, group[0].application, profile)
            start, least = 0, least_score(rules.modules, profile)
            for each, samples in zip(group, fresh, strict=True):
                part, start = slice(start, start + len(samples)), start + len(samples)
                _fuse(rules, each, profile, list(samples), templates[part], posteriors[part], least)
        except ModulesError as error:
            for each in group:
                each.new, each.failure, each.posteriors = each.old, (str(error), error.code), None
    return drafts


def balance_drafts(modules: ModuleSet, drafts: Sequence[Draft]) -> None:
    """They all have posteriors, which end here."""
    records = [each.new for each in drafts if each.new]
    templates = np.array([record.template for record in records])
    posteriors, profiles = np.array([d.posteriors for d in drafts]), [r.suppress for r in records]
    balanced, people = balance(modules, templates, posteriors, profiles)
    for each, record, template in zip(drafts, records, balanced, strict=True):
        record.template = Protected.mark(template, modules.digest, record.suppress)
        record.batch, each.posteriors = people, None


def _fresh(each: Draft, rules: Rules) -> dict[bytes, Array]:
    known = each.old.digests if each.old and not rules.replacing else ()
    samples = each.application.samples
    if each.old and each.old.edition and not (rules.replacing or rules.again):
        # Replaced photos leave no digest to know them by.
        each.outdated = not any(sample.digest in known for sample in samples)
    if each.outdated:
        return {}
    return {
        s.digest: s.template for s in samples if s.template is not None and s.digest not in known
    }


def _protected(
    modules: ModuleSet, rows: list[Array], like: Application, profile: Profile
) -> tuple[Matrix, Matrix]:
    """With the posteriors about each row; those have no columns unless the rows can be balanced."""
    values = np.array(rows, np.float32).reshape(len(rows), modules.length)
    if rows and not like.done and can_balance(modules):
        return protect_and_classify(modules, values, profile)
    marked = Protected.mark(values, like.done_by, like.done) if like.done else values
    return np.asarray(protect_rows(modules, marked, profile)), values[:, :0]


def _fuse(
    rules: Rules,
    each: Draft,
    profile: Profile,
    digests: list[bytes],
    templates: Matrix,
    posteriors: Matrix,
    threshold: float,
) -> None:
    modules, replacing = rules.modules, rules.replacing
    now, day = int(time.time()), each.application.last_day
    record = each.old and tightened(modules, each.old, profile)
    if record and day not in (None, record.last_day):
        record = replace(record, last_day=day or NEVER, updated=now)
    stored = np.asarray(record.template) * record.weight if record and not replacing else None
    refusals = admit(templates, stored, threshold) if digests else []
    if any(refusals) and (vouched := rules.vouched(each.application.person)):
        sure = np.array([digest in vouched for digest in digests])
        if sure.any():
            later = iter(admit(templates[~sure], templates[sure].sum(axis=0), threshold))
            refusals = [None if own else next(later) for own in sure]
    each.new, each.refusals = record, dict(zip(digests, refusals, strict=True))
    taken = tuple(digest for digest, refusal in each.refusals.items() if refusal is None)
    if record and replacing and set(taken) == set(record.digests):
        each.refusals = {digest: why for digest, why in each.refusals.items() if why}
    elif taken:
        total, guess = templates[0], posteriors[0]
        if len(digests) > 1:
            rows = [refusal is None for refusal in refusals]
            total, guess = templates[rows].sum(axis=0), posteriors[rows].mean(axis=0)
        each.posteriors = guess if stored is None and len(guess) else None
        total = total if stored is None else total + stored
        weight = float(total @ total) ** 0.5
        template = Protected.mark(total / weight, modules.digest, profile)
        if record is None:
            name, uids = each.application.person, (secrets.token_bytes(TOKEN_BYTES),)
            each.new = Record(name, template, weight, taken, uids, now, now, day or NEVER)
        else:
            each.new = replace(record, template=template, weight=weight, updated=now)
            each.new.digests = taken if replacing else record.digests + taken
            if replacing:
                each.new.batch, each.new.edition = 0, record.edition + 1
            elif len(taken) >= len(record.digests):  # half of it is no longer balanced
                each.new.batch = 0
