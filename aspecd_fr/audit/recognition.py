"""Verification errors: overall, for each demographic group, and at the product's threshold."""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.audit.population import FEWEST_IN_CLASS, FOLDS, Population
from aspecd_fr.batching import chunks
from aspecd_fr.protection.protector import Protector, protect_rows, score_shifts
from aspecd_fr.templates import Array, Matrix
from aspecd_fr.thresholds.impostors import exceeded, score_counts, share_above

FEWEST_GENUINE = 100
GROUP_FMR = 1e-3
DET_RATES = np.logspace(-4, -0.3, 24)


@dataclass(frozen=True)
class Scores:
    """Histograms of cosines."""

    impostor: Array
    genuine: Array

    def threshold(self, fmr: float) -> float:
        return float(exceeded(self.impostor, np.array(fmr)))

    def fnmr(self, threshold: float) -> float:
        return 1 - share_above(self.genuine, threshold)

    def errors(self) -> dict[str, float]:
        false_matches = 1 - np.cumsum(self.impostor) / self.impostor.sum()
        misses = np.cumsum(self.genuine) / self.genuine.sum()
        return {
            "eer": float(np.maximum(false_matches, misses).min()),
            "fnmr@1e-2": self.fnmr(self.threshold(1e-2)),
            "fnmr@1e-3": self.fnmr(self.threshold(1e-3)),
        }

    def det(self) -> list[float]:
        return [self.fnmr(self.threshold(rate)) for rate in DET_RATES]


def scores_of(population: Population, templates: Matrix, others: Matrix | None = None) -> Scores:
    return Scores(*score_counts(templates, population.people, others=others))


def has_genuine_pairs(population: Population) -> bool:
    photos = np.bincount(population.people)
    pairs = np.bincount(population.folds, (photos[population.people] - 1) / 2, FOLDS)
    return bool(pairs.sum() >= FEWEST_GENUINE and pairs.all() and population.size >= 2 * FOLDS)


def errors_by_fold(population: Population, templates: Matrix) -> dict[str, Array]:
    folds = [population.folds == fold for fold in range(FOLDS)]
    errors = [Scores(*score_counts(templates[f], population.people[f])).errors() for f in folds]
    return {name: np.array([fold[name] for fold in errors]) for name in errors[0]}


def errors_by_group(
    population: Population, templates: Matrix, threshold: float
) -> dict[str, dict[str, float | None]]:
    """At one threshold for all, with impostors from the target's own group."""
    errors: dict[str, dict[str, float | None]] = {}
    for group in np.unique(population.groups[population.groups != ""]).tolist():
        rows = population.groups == group
        people = len(set(population.people[rows]))
        if people >= FEWEST_IN_CLASS:
            scores = Scores(*score_counts(templates[rows], population.people[rows]))
            enough = scores.genuine.sum() >= FEWEST_GENUINE / 5
            errors[group] = {
                "people": people,
                "fmr": share_above(scores.impostor, threshold),
                "fnmr": scores.fnmr(threshold) if enough else None,
            }
    return errors


@dataclass(frozen=True)
class Side:
    """One side of many comparisons: templates for these rows of a population."""

    rows: Array
    raw: Matrix
    protected: Matrix
    score_shift: Array | None = None  # a gallery keeps none, so its threshold follows the probe


def errors_at_own_threshold(
    protector: Protector, population: Population, probes: Side, targets: Side
) -> dict[str, float | None]:
    """As `verify` decides. Impostors share their target's group.

    For raw templates the same thresholds are shifted until they let as many impostors through.
    """
    assert probes.score_shift is not None
    grid = np.linspace(0, 1, 101)
    thresholds = [protector.judge(0, float(score_shift), None).threshold for score_shift in grid]
    people, groups = population.people, np.unique(population.groups, return_inverse=True)[1]
    mated, unmated = [], []  # how far each pair is above its threshold: raw, and protected
    for part in chunks(len(probes.rows), 512):
        rows, score_shift = probes.rows[part, None], probes.score_shift[part, None]
        if targets.score_shift is not None:
            score_shift = (score_shift + targets.score_shift) / 2
        scores = [probes.raw[part] @ targets.raw.T, probes.protected[part] @ targets.protected.T]
        margins = np.array(scores) - np.interp(score_shift, grid, thresholds).astype(np.float32)
        same, once = people[rows] == people[targets.rows], rows > targets.rows
        counted = once | (probes is not targets)
        mated.append(margins[:, counted & same])
        unmated.append(margins[:, counted & ~same & (groups[rows] == groups[targets.rows])])
    genuine, impostor = np.hstack(mated), np.hstack(unmated)
    false_matches, enough = int((impostor[1] >= 0).sum()), genuine.shape[1] >= FEWEST_GENUINE
    shift = -np.partition(np.r_[-impostor[0], np.inf], false_matches)[false_matches]
    return {
        "threshold": thresholds[0],
        "fmr": false_matches / max(impostor.shape[1], 1),
        "fnmr": float(np.mean(genuine[1] < 0)) if enough else None,
        "raw_fnmr": float(np.mean(genuine[0] <= shift)) if enough else None,
        "genuine_pairs": genuine.shape[1],
        "impostor_pairs": impostor.shape[1],
    }


def photos(protector: Protector, population: Population, rows: Array) -> Side:
    modules, raw = protector.modules, population.faces.templates[rows]
    protected = np.asarray(protect_rows(modules, raw, protector.suppress))
    return Side(rows, raw, protected, score_shifts(modules, raw))
