"""Recognition errors: at fixed false match rates, and at the product's own threshold."""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.audit.enrolling import enrolled
from aspecd_fr.audit.intervals import Figure, rate_figure
from aspecd_fr.audit.population import Population
from aspecd_fr.numeric.people import mean_by
from aspecd_fr.protection.protector import Protector, protect_rows, score_shifts
from aspecd_fr.templates import Array, Matrix

FEWEST_WITH_TWO = 10  # people with two templates, for a miss rate
FIXED_RATES = {"fnmr@1e-2": 1e-2, "fnmr@1e-3": 1e-3, "fnmr@1e-4": 1e-4}
_FEWEST_IN_TAIL = 10
_MAX_ROWS = 6000  # all pairs of them are scored


@dataclass(frozen=True)
class Errors:
    """Of new photos against a gallery, at the threshold that `verify` uses."""

    fnmr: Figure
    fmr: Figure | None  # between people of one gender and ethnicity
    groups: dict[str, "Errors"]


def can_measure_misses(people: Array) -> bool:
    return bool((np.bincount(people) > 1).sum() >= FEWEST_WITH_TWO)


def error_rates(
    templates: Matrix, people: Array, others: Matrix | None = None
) -> dict[str, Figure]:
    """The equal error rate, and the miss rates at fixed false match rates, over all pairs.

    `others` are the same photos protected in another way, to take one side of each pair from.
    """
    _, people, photos = np.unique(people, return_inverse=True, return_counts=True)
    rows = np.lexsort([people, photos[people] == 1])[:_MAX_ROWS]  # genuine pairs come first
    people = people[rows]
    scores = templates[rows] @ (templates if others is None else others)[rows].T
    once, same = np.tri(len(rows), k=-1, dtype=bool), people[:, None] == people
    genuine, owners = scores[once & same], people[np.nonzero(once & same)[0]]
    impostor, rising = np.sort(scores[once & ~same]), np.sort(genuine)
    false_matches = 1 - np.searchsorted(impostor, rising) / len(impostor)
    crossing = np.argmin(np.abs(false_matches - np.arange(len(rising)) / len(rising)))
    thresholds = {"eer": rising[crossing]}
    for name, rate in FIXED_RATES.items():
        thresholds[name] = impostor[int((1 - rate) * len(impostor))]
    return {
        name: rate_figure(np.bincount(owners, genuine < threshold), np.bincount(owners))
        for name, threshold in thresholds.items()
    }


def gallery_errors(protector: Protector, population: Population, seed: int) -> dict[str, Errors]:
    """Every second photo of each person is compared with a gallery that is made of the others."""
    modules, profile = protector.modules, protector.suppress
    kept = population.photo_numbers % 2 == 0
    raw, owners = population.raw[~kept], population.people[~kept]
    enrolment = population.raw[kept], population.people[kept]
    gallery = enrolled(protector, *enrolment, seed)
    shifts, rates = score_shifts(modules, raw), modules.rates(profile)
    thresholds = np.array([[rates.to_verify(None, float(own))] for own in shifts], np.float32)
    probes = np.asarray(protect_rows(modules, raw, profile))
    groups = population.groups[population.firsts]
    strangers = (groups[owners, None] == groups) & (owners[:, None] != np.arange(len(groups)))
    unsealed = probes @ gallery.alone.T - thresholds
    plain = _as_strict(raw @ mean_by(*enrolment).T - thresholds, unsealed, strangers)
    margins = {"raw": plain, "unsealed": unsealed, "sealed": probes @ gallery.sealed.T - thresholds}
    return {kind: _errors(own >= 0, strangers, owners, groups) for kind, own in margins.items()}


def _as_strict(raw: Array, protected: Array, strangers: Array) -> Array:
    """Raw margins over the threshold, shifted to give as many false matches as protected ones."""
    if not strangers.any():
        return raw
    before, after = np.sort(raw[strangers]), np.sort(protected[strangers])
    # The very highest scores are flukes, so the two are lined up a little further down.
    rank = min(max(int((after >= 0).sum()), _FEWEST_IN_TAIL), len(after))
    # The rest of the way to the threshold is shorter for raw scores, which spread less.
    return np.asarray(raw - before[-rank] + after[-rank] * before.std() / (after.std() + 1e-9))


def _errors(matched: Array, strangers: Array, owners: Array, groups: Array) -> Errors:
    """The first two have a row a probe and a column a person, and `groups` has a label a person."""
    misses = ~matched[np.arange(len(owners)), owners]
    counts = misses, np.ones(len(owners)), (matched & strangers).sum(axis=1), strangers.sum(axis=1)
    people = np.array([np.bincount(owners, own, len(groups)) for own in counts])

    def rates(
        missed: Array, tried: Array, wrong: Array, pairs: Array
    ) -> tuple[Figure, Figure | None]:
        fmr = rate_figure(wrong, pairs, fail_together=False) if pairs.any() else None
        return rate_figure(missed, tried), fmr

    by_group = {
        name: Errors(*rates(*people[:, groups == name]), {})
        for name in np.unique(groups[groups != ""]).tolist()
        if np.count_nonzero(people[1, groups == name]) >= FEWEST_WITH_TWO
    }
    return Errors(*rates(*people), by_group)
