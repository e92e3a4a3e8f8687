"""How well each attribute can be read, by attackers that are retrained on the templates."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

from aspecd_fr.audit.attackers import (
    NEED_FEW_LABELS,
    Labels,
    Scores,
    read_from_edits,
    trained_attacks,
)
from aspecd_fr.audit.enrolling import Enrolled, enrolled
from aspecd_fr.audit.intervals import Figure, auc_figure, suppression_rate, with_more_labels
from aspecd_fr.audit.population import FOLDS, Population
from aspecd_fr.numeric.people import mean_by, sum_by
from aspecd_fr.protection.protector import Protector
from aspecd_fr.templates import Array, Matrix

Aucs = dict[str, dict[str, float]]  # by attribute, and then by attacker

_MAX_KNOWN = 4000  # templates that an attacker learns from; its time grows with their cube


@dataclass(frozen=True)
class Leak:
    """How well the best of some attackers reads one attribute."""

    attacker: str
    auc: Figure
    aucs: dict[str, float]  # every attacker's
    raw_auc: Figure | None = None
    sr: Figure | None = None

    def against(self, raw: "Leak") -> "Leak":
        return replace(self, raw_auc=raw.auc, sr=suppression_rate(raw.auc, self.auc))


Leaks = dict[str, Leak]  # by attribute


def unbalanced_leaks(
    population: Population, templates: Matrix, module: object = None
) -> tuple[Leaks, Leaks]:
    """To an attacker with one template of a person, and to one with all of them or their mean."""
    single, several = [], []
    for fold in range(FOLDS):
        held = population.folds == fold
        _, first, people = np.unique(population.people[held], True, True)
        means = mean_by(templates[held], people) if len(first) < len(people) else templates[:0]
        found = learnt_attacks(population, templates, ~held, np.r_[templates[held], means], module)
        single.append(aucs_of(_rows(found, slice(len(people))), population.labels_of(held)))
        if len(means):
            labels = population.labels_of(np.flatnonzero(held)[first])
            fused = aucs_of(_rows(found, slice(len(people), None)), labels)
            sums = {
                name: {by: _averaged(own[: len(people)], people) for by, own in scores.items()}
                for name, scores in found.items()
            }
            several.append(_joined(fused=fused, averaged=aucs_of(sums, labels)))
    one, share = mean_aucs(single), 1 - 1 / FOLDS
    every = {name: one[name] | mean_aucs(several).get(name, {}) for name in one}
    return _leaks(population, one, share), _leaks(population, every, share)


def balanced_leaks(
    population: Population, protector: Protector, templates: Matrix, gallery: Enrolled, seed: int
) -> tuple[Leaks, Leaks]:
    """To whoever opens a balanced gallery, and to them with the photos of a quarter of it too."""
    module, firsts = protector.modules.module(protector.suppress), population.firsts
    outsider = []
    for half in (0, 1):  # an outsider's people must not be in the batch
        batch = population.folds % 2 == half
        stored = enrolled(protector, population.raw[batch], population.people[batch], seed).sealed
        scores = learnt_attacks(population, templates, ~batch, stored, module)
        outsider.append(aucs_of(scores, population.labels_of(firsts[batch[firsts]])))
    insider, photos = attacks_within(population, gallery, module)
    without = _leaks(
        population, _joined(outsider=mean_aucs(outsider), insider=mean_aucs(insider)), 0.5
    )
    by_photos = _leaks(population, mean_aucs(photos), 1 / FOLDS)
    return without, {name: worst_of([without[name], by_photos[name]]) for name in without}


def attacks_within(
    population: Population, gallery: Enrolled, module: object
) -> tuple[list[Aucs], list[Aucs]]:
    """For each fold: with the labels of the other three, and with the photos of that one."""
    insider, photos, firsts = [], [], population.firsts
    for fold in range(FOLDS):
        held = population.folds[firsts] == fold
        own, others = population.labels_of(firsts[held]), population.labels_of(firsts[~held])
        quarter, rest = gallery.sealed[held], gallery.sealed[~held]
        insider.append(aucs_of(trained_attacks(rest, others, quarter, module), own))
        photos.append(aucs_of(read_from_edits(gallery.alone[held], quarter, own, rest), others))
    return insider, photos


def worst_of(leaks: list[Leak]) -> Leak:
    """The leak to someone who can make all of these attacks."""
    best = max(leaks, key=lambda leak: leak.auc.value)
    ends = max(leak.auc.low for leak in leaks), max(leak.auc.high for leak in leaks)
    aucs = {attacker: auc for leak in leaks for attacker, auc in leak.aucs.items()}
    return Leak(best.attacker, Figure.of(best.auc.value, *ends), aucs)


def learnt_attacks(
    population: Population, templates: Matrix, known: Array, targets: Matrix, module: object
) -> Scores:
    """By attackers who learn from the `known` rows, taking everyone's first photo first."""
    rows = np.flatnonzero(known)
    rows = rows[np.argsort(population.photo_numbers[rows], kind="stable")[:_MAX_KNOWN]]
    return trained_attacks(templates[rows], population.labels_of(rows), targets, module)


def aucs_of(scores: Scores, labels: Labels) -> Aucs:
    return {
        name: {attacker: macro_auc(labels[name], own) for attacker, own in by_attacker.items()}
        for name, by_attacker in scores.items()
    }


def macro_auc(members: Matrix, scores: Array) -> float:
    """The mean over the classes, each against the rest. Rows of unknown class are left out."""
    known = members.any(axis=1)
    ranks, sizes = rankdata(scores[known], axis=0), members.sum(axis=0, dtype=float)
    mean_ranks = (ranks * members[known]).sum(axis=0) / sizes
    return float(np.mean((mean_ranks - (sizes + 1) / 2) / (len(ranks) - sizes)))


def mean_aucs(folds: list[Aucs]) -> Aucs:
    """Over the folds. An attacker that is reliably wrong has read the attribute too."""

    def mean(name: str, attacker: str) -> float:
        aucs = [fold[name][attacker] for fold in folds if attacker in fold.get(name, ())]
        return round(0.5 + abs(float(np.mean(aucs)) - 0.5), 4)

    return {
        name: {attacker: mean(name, attacker) for attacker in attackers}
        for name, attackers in (folds[0] if folds else {}).items()
    }


def _leaks(population: Population, aucs: Aucs, share: float) -> Leaks:
    """The attackers learnt from this `share` of the people."""
    leaks = {}
    for name, own in aucs.items():
        sizes, each = population.class_sizes(name), []
        for attacker, value in own.items():
            auc = auc_figure(value, sizes, len(own))
            if attacker.split()[-1] not in NEED_FEW_LABELS:
                auc = with_more_labels(auc, round(share * sizes.sum()))
            each.append(Leak(attacker, auc, {attacker: value}))
        leaks[name] = worst_of(each)
    return leaks


def _rows(scores: Scores, rows: slice) -> Scores:
    return {name: {by: own[rows] for by, own in each.items()} for name, each in scores.items()}


def _averaged(scores: Array, people: Array) -> Array:
    return np.asarray(sum_by(scores, people) / np.bincount(people)[:, None])


def _joined(**kinds: Aucs) -> Aucs:
    """With each attacker's name led by its kind."""
    joined: Aucs = {}
    for kind, aucs in kinds.items():
        for name, own in aucs.items():
            joined.setdefault(name, {}).update({f"{kind} {by}": auc for by, auc in own.items()})
    return joined
