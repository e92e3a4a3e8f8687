"""What a gallery of the audited people would leak, and what it would cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from aspecd_fr.audit.attackers import View, trained_attacks
from aspecd_fr.audit.enrolling import Enrolled, enrolled
from aspecd_fr.audit.leakage import Leak, auc, gathered
from aspecd_fr.audit.population import FOLDS, Population
from aspecd_fr.audit.recognition import FEWEST_GENUINE, Side, errors_at_own_threshold, photos
from aspecd_fr.audit.unlabelled import by_class, module_scores, spectral_scores
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.numeric.people import mean_by
from aspecd_fr.progress import say
from aspecd_fr.protection.balancing import batch_slices
from aspecd_fr.protection.protector import Protector, protect_rows
from aspecd_fr.templates import Array, Matrix

OUTSIDER, INSIDER, UNLABELLED = WITHOUT_PHOTOS = "outsider", "insider", "unlabelled"
ACQUAINTANCE = "acquaintance"  # holds the enrolled photos of the targets' batch-mates

Json = dict[str, Any]


@dataclass(frozen=True)
class Stored:
    """Of one population. A leak's attackers are named by their role, and then by their kind."""

    people: int
    batch: int
    leaks: dict[str, Leak]
    errors: Json | None


def measure_stored(
    protector: Protector, faces: LabelledTemplates, audited: Sequence[Population], seed: int
) -> dict[str, Stored]:
    """Everyone is enrolled together, as one run would, and each population is attacked apart."""
    say("Enrolling everyone, in memory")
    faces, halves = _one_batch(faces, audited, seed)
    everyone = enrolled(protector, faces)
    apart = [enrolled(protector, faces.take(halves == half)) for half in (0, 1)]
    probes = {p.name: _probes(p) for p in audited}
    held = {row.tobytes() for p in audited for row in p.faces.templates[probes[p.name]]}
    rest = faces.take(np.array([row.tobytes() not in held for row in faces.templates]))
    trial, found = enrolled(protector, rest) if held and len(rest) else Enrolled({}, 0), {}
    for population in audited:
        say(f"Attacking the stored templates of {population.name}")
        rows = everyone.of(population)[0]
        errors = _errors(protector, population, probes[population.name], trial, rest)
        leaks = _leaks(protector, population, everyone, apart, seed)
        found[population.name] = Stored(len(rows), everyone.batch, leaks, errors)
    return found


def _one_batch(
    faces: LabelledTemplates, audited: Sequence[Population], seed: int
) -> tuple[LabelledTemplates, Array]:
    """The audited people, with as many others as their batch would have; and each row's half."""
    names, people = np.unique(faces.people, return_inverse=True)
    places = np.random.default_rng(seed).permutation(len(names))
    halves = places % 2
    for population in audited:
        own = np.searchsorted(names, population.faces.people)
        places[own], halves[own] = -1, population.folds % 2
    last = np.sort(places)[batch_slices(len(names))[0].stop - 1]
    rows = places[people] <= last
    return faces.take(rows), halves[people[rows]]


def _probes(population: Population) -> Array:
    """Every second photo of each person."""
    photo = np.arange(len(population.people)) - population.firsts[population.people]
    return np.flatnonzero(photo % 2)


def _errors(
    protector: Protector,
    population: Population,
    probes: Array,
    trial: Enrolled,
    rest: LabelledTemplates,
) -> Json | None:
    """Of the probes against their people's other photos, as stored and as a raw mean."""
    rows, stored = trial.of(population)
    if not len(rows) or len(probes) < FEWEST_GENUINE:
        return None
    names, people = np.unique(rest.people, return_inverse=True)
    means = mean_by(rest.templates, people)[np.searchsorted(names, population.faces.people[rows])]
    asking = photos(protector, population, probes)
    return errors_at_own_threshold(protector, population, asking, Side(rows, means, stored))


def _leaks(
    protector: Protector,
    population: Population,
    everyone: Enrolled,
    apart: Sequence[Enrolled],
    seed: int,
) -> dict[str, Leak]:
    (rows, stored), folds = everyone.of(population), population.folds
    labels = {
        name: classes
        for name, (names, classes) in population.classes.items()
        if name in protector.suppress
        and all(
            set(classes[rows][folds[rows] == f]) >= set(range(len(names))) for f in range(FOLDS)
        )
    }
    if not labels:
        return {}
    raw = population.faces.templates
    alone = np.asarray(protect_rows(protector.modules, raw, protector.suppress))

    def learn(role: str, known: Array, own: Matrix, unknown: Array, theirs: Matrix) -> Json:
        leaks, views = {}, dict[bytes, View]()
        for name, classes in labels.items():
            taught = classes[known] >= 0
            view = views.setdefault(taught.tobytes(), View(own[taught], theirs))
            scores = trained_attacks(view, classes[known][taught], seed)
            leaks[name] = _by_fold(role, scores, classes[unknown], folds[unknown])
        return leaks

    def insider(fold: int) -> Json:
        held = folds[rows] == fold
        return learn(INSIDER, rows[~held], stored[~held], rows[held], stored[held])

    def outsider(half: int) -> Json:
        """His people must not be in the batch, so it is made of the other half."""
        known = np.flatnonzero(folds % 2 != half)
        return learn(OUTSIDER, known, alone[known], *apart[half].of(population))

    def acquaintance(fold: int) -> Json:
        """Balancing moves everyone against their class's flukes, and he sees most of those."""
        held, fused = (
            folds[rows] == fold,
            mean_by(alone, population.people)[population.people[rows]],
        )
        return learn(ACQUAINTANCE, rows[~held], fused[~held], rows[held], stored[held])

    def unlabelled() -> Json:
        found = module_scores(protector.modules.module(protector.suppress), stored)
        found["spectral"] = dict.fromkeys(labels, spectral_scores(stored))
        leaks = {}
        for name, classes in labels.items():
            truth = classes[rows], folds[rows]
            scores = {
                kind: by_class(own[name], *truth) for kind, own in found.items() if name in own
            }
            leaks[name] = _by_fold(UNLABELLED, scores, *truth)
        return leaks

    within = (insider, acquaintance) if everyone.batch else (insider,)
    trained = [partial(attack, fold) for attack in within for fold in range(FOLDS)]
    return gathered([unlabelled, *trained, partial(outsider, 0), partial(outsider, 1)])


def _by_fold(role: str, scores: dict[str, Array], classes: Array, folds: Array) -> Leak:
    parts = [(folds == fold) & (classes >= 0) for fold in np.unique(folds)]
    return Leak(
        {
            f"{role} {kind}": [auc(classes[part], own[part]) for part in parts]
            for kind, own in scores.items()
        }
    )
