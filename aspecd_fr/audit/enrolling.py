"""What `enroll` would store: its own stages, stopped before anything is written."""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.audit.population import Population
from aspecd_fr.gallery.applications import from_rows, prepare_rows
from aspecd_fr.gallery.drafts import Rules, balance_drafts, draft
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.protection.balancing import batch_slices
from aspecd_fr.protection.protector import Protector
from aspecd_fr.templates import Array, Matrix


@dataclass(frozen=True)
class Enrolled:
    templates: dict[str, Array]  # by person; whoever was refused has none
    batch: int  # how many people they were balanced with, or 0

    def of(self, population: Population) -> tuple[Array, Matrix]:
        """The first rows of its people who are stored, and their templates."""
        rows = population.firsts
        rows = rows[[name in self.templates for name in population.faces.people[rows]]]
        return rows, np.array([self.templates[name] for name in population.faces.people[rows]])


def enrolled(protector: Protector, faces: LabelledTemplates) -> Enrolled:
    modules, profile, count = protector.modules, protector.suppress, len(faces)
    names, people = np.unique(faces.people, return_inverse=True)
    columns = people.astype(str).tolist(), [profile] * count, [None] * count
    applications = from_rows(modules, faces.templates, *columns)
    rules, templates, batch = Rules(modules), {}, 0
    for part in batch_slices(len(applications)):
        prepare_rows(applications[part], faces.templates, b"")
        drafts = draft(rules, applications[part], {})
        if waiting := [each for each in drafts if each.posteriors is not None]:
            balance_drafts(modules, waiting)
        for record in filter(None, (each.new for each in drafts)):
            templates[names[int(record.name)]], batch = np.asarray(record.template), record.batch
    return Enrolled(templates, batch)
