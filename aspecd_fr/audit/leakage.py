"""How well each attribute can be read, by attackers that are retrained on the templates."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

from aspecd_fr.audit import attackers
from aspecd_fr.audit.attackers import Labels, Scores
from aspecd_fr.audit.enrolling import Enrolled, enrolled
from aspecd_fr.audit.intervals import Figure, auc_figure, suppression_rate, with_more_labels
from aspecd_fr.audit.population import FOLDS, Population
from aspecd_fr.numeric.people import mean_by, sum_by
from aspecd_fr.protection.protector import Protector
from aspecd_fr.templates import Array, Matrix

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


class Trials:
    """The AUC of each attack on each attribute, a fold at a time."""

    def __init__(self) -> None:
        self._aucs = defaultdict[tuple[str, str, str], list[float]](list)

    def add(self, kind: str, scores: Scores, labels: Labels) -> None:
        for (name, attacker), own in scores.items():
            self._aucs[name, kind, attacker].append(macro_auc(labels[name], own))

    def means(self, attribute: str, *kinds: str) -> dict[str, float]:
        """Over the folds. An attacker that is reliably wrong has read the attribute too."""
        return {
            f"{kind} {attacker}".strip(): round(0.5 + abs(float(np.mean(aucs)) - 0.5), 4)
            for (name, kind, attacker), aucs in self._aucs.items()
            if name == attribute and kind in kinds
        }

    def leaks(self, population: Population, share: float, *kinds: str) -> Leaks:
        """To someone who makes these kinds of attack, and learns from this share of the people."""
        leaks = {}
        for name in population.labels:
            aucs, sizes, figures = self.means(name, *kinds), population.class_sizes(name), []
            for attacker, value in aucs.items():
                auc = auc_figure(value, sizes, len(aucs))
                learns = attacker.split()[-1] not in attackers.NEED_FEW_LABELS
                figures.append(with_more_labels(auc, share * sizes.sum()) if learns else auc)
            ends = max(own.low for own in figures), max(own.high for own in figures)
            best = max(aucs, key=aucs.__getitem__)
            leaks[name] = Leak(best, Figure.of(aucs[best], *ends), aucs)
        return leaks


def unbalanced_leaks(
    population: Population, templates: Matrix, module: object = None
) -> tuple[Leaks, Leaks]:
    """To an attacker with one template of a person, and to one with all of them or their mean."""
    trials, share = Trials(), 1 - 1 / FOLDS
    for fold in range(FOLDS if population.labels else 0):
        held = np.flatnonzero(population.folds == fold)
        _, first, people = np.unique(population.people[held], True, True)
        targets, count = templates[held], len(held)
        targets = np.r_[targets, mean_by(targets, people)] if population.repeats else targets
        found = learnt_attacks(population, templates, population.folds != fold, targets, module)
        trials.add("", {key: own[:count] for key, own in found.items()}, population.labels_of(held))
        if population.repeats:
            labels, photos = population.labels_of(held[first]), np.bincount(people)[:, None]
            trials.add("fused", {key: own[count:] for key, own in found.items()}, labels)
            means = {key: sum_by(own[:count], people) / photos for key, own in found.items()}
            trials.add("averaged", means, labels)
    several = trials.leaks(population, share, "", "fused", "averaged")
    return trials.leaks(population, share, ""), several


def balanced_leaks(
    population: Population, protector: Protector, templates: Matrix, gallery: Enrolled, seed: int
) -> tuple[Leaks, Leaks]:
    """To whoever opens a balanced gallery, and to them with the photos of a quarter of it too."""
    trials, firsts = Trials(), population.firsts
    module = protector.modules.module(protector.suppress)
    for half in (0, 1):  # an outsider's people must not be in the batch
        batch = population.folds % 2 == half
        stored = enrolled(protector, population.raw[batch], population.people[batch], seed).sealed
        scores = learnt_attacks(population, templates, ~batch, stored, module)
        trials.add("outsider", scores, population.labels_of(firsts[batch[firsts]]))
    attack_from_within(trials, population, gallery, module)
    with_photos = trials.leaks(population, 0.5, "outsider", "insider", "photos")
    return trials.leaks(population, 0.5, "outsider", "insider"), with_photos


def attack_from_within(
    trials: Trials, population: Population, gallery: Enrolled, module: object
) -> None:
    """For each fold: with the labels of the other three, and with the photos of that one."""
    firsts = population.firsts
    for fold in range(FOLDS):
        held = population.folds[firsts] == fold
        own, others = population.labels_of(firsts[held]), population.labels_of(firsts[~held])
        alone, quarter, rest = gallery.alone[held], gallery.sealed[held], gallery.sealed[~held]
        trials.add("insider", attackers.trained_attacks(rest, others, quarter, module), own)
        trials.add("photos", attackers.read_from_edits(alone, quarter, own, rest), others)


def learnt_attacks(
    population: Population, templates: Matrix, known: Array, targets: Matrix, module: object
) -> Scores:
    """By attackers who learn from the `known` rows, taking everyone's first photo first."""
    rows = np.flatnonzero(known)
    rows = rows[np.argsort(population.photo_numbers[rows], kind="stable")[:_MAX_KNOWN]]
    return attackers.trained_attacks(templates[rows], population.labels_of(rows), targets, module)


def macro_auc(members: Matrix, scores: Array) -> float:
    """The mean over the classes, each against the rest. Rows of unknown class are left out."""
    known = members.any(axis=1)
    ranks, sizes = rankdata(scores[known], axis=0), members.sum(axis=0, dtype=float)
    mean_ranks = (ranks * members[known]).sum(axis=0) / sizes
    return float(np.mean((mean_ranks - (sizes + 1) / 2) / (len(ranks) - sizes)))
