"""What a gallery of these people would hold, worked out in memory."""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.audit.population import Population
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.numeric.people import sum_by
from aspecd_fr.protection import balancing
from aspecd_fr.protection.protector import Protector, protect_rows
from aspecd_fr.templates import Array, Matrix, unit


@dataclass(frozen=True)
class Enrolled:
    templates: dict[str, Array]  # by person
    batch: int  # how many people they were balanced with, or 0

    def of(self, population: Population) -> tuple[Array, Matrix]:
        """The first rows of its people who are stored, and their templates."""
        rows = population.firsts
        rows = rows[[name in self.templates for name in population.faces.people[rows]]]
        return rows, np.array([self.templates[name] for name in population.faces.people[rows]])


def enrolled(protector: Protector, faces: LabelledTemplates, seed: int = 0) -> Enrolled:
    modules, profile = protector.modules, protector.suppress
    names, people = np.unique(faces.people, return_inverse=True)
    if not balancing.can_balance(modules):
        alone = np.asarray(protect_rows(modules, faces.templates, profile))
        return Enrolled(dict(zip(names, unit(sum_by(alone, people)), strict=True)), 0)
    alone, posteriors = balancing.protect_and_classify(modules, faces.templates, profile)
    means, classes = unit(sum_by(alone, people)), sum_by(posteriors, people)
    classes /= np.bincount(people)[:, None]
    noise = np.random.default_rng(seed)
    stored, batch = balancing.balance(modules, means, classes, [profile] * len(names), noise)
    return Enrolled(dict(zip(names, stored, strict=True)), batch)
