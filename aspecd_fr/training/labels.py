"""Labels for templates: read from a table, or guessed by a model and kept in memory."""

from collections.abc import Sequence

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError, ModulesError
from aspecd_fr.files import StrPath
from aspecd_fr.methods.contract import Classifying, LabelledTemplates
from aspecd_fr.names import ATTRIBUTES, label
from aspecd_fr.numeric.people import sum_by
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.readers.tables import Table, read_table
from aspecd_fr.templates import Array, Matrix, check_templates, unit

MAX_CLASSES = 32
_SYNONYMS = {"ethnicity": "race", "gender": "sex"}


def unit_rows(templates: Array) -> Matrix:
    check_templates(templates)
    if not len(templates):
        raise InputError("there are no templates")
    return unit(templates)


def read_labelled(
    templates: Array, path: StrPath, attributes: Sequence[str], encoding: str | None = None
) -> LabelledTemplates:
    """The templates, with the people, labels, sources and damage of a table that has a row each."""
    table = read_table(path, ["person"], encoding)
    table.check_rows(len(templates))
    labels = labels_of(table, attributes)
    sources, damage = (
        np.array([label(cell) for cell in table.columns.get(name, [""] * len(table))])
        for name in ("source", "damage")
    )
    people = np.array(table.people())
    return LabelledTemplates(unit_rows(templates), people, labels, sources, damage)


def labels_of(table: Table, attributes: Sequence[str]) -> dict[str, Array]:
    """The named columns, and those of gender, ethnicity and age that the table has classes in."""
    labels = {}
    for name in dict.fromkeys([*attributes, *ATTRIBUTES]):
        cells = label_cells(table, name)
        spellings = {cell: label(cell) for cell in set(cells)}
        classes = len(set(spellings.values()) - {""})
        if 2 <= classes <= MAX_CLASSES:
            labels[name] = np.array([spellings[cell] for cell in cells])
        elif name in attributes and not cells:
            raise InputError(f"{table.path} lacks the column '{name}'")
        elif name in attributes:
            raise InputError(
                f"the column '{name}' of {table.path} has {classes} different labels; "
                f"an attribute needs 2 to {MAX_CLASSES} classes"
            )
    return labels


def label_cells(table: Table, attribute: str) -> list[str]:
    """The attribute's column, under its own name or the one that data sets often give it."""
    return table.columns.get(attribute) or table.columns.get(_SYNONYMS.get(attribute, ""), [])


def guessed_labels(templates: Matrix, people: Array, modules: ModuleSet) -> dict[str, Array]:
    """The likeliest class of each row's person, for every attribute."""
    module = modules.module(modules.strictest)
    if not isinstance(module, Classifying):
        raise ModulesError(f"modules of the method {modules.method} cannot guess labels")
    person = np.unique(people, return_inverse=True)[1]
    parts = [module.guessing(templates[rows])[1] for rows in chunks(len(templates), 2048)]
    posteriors = {name: np.concatenate([part[name] for part in parts]) for name in module.classes}
    return {
        name: np.array(classes)[sum_by(posteriors[name], person).argmax(axis=1)[person]]
        for name, classes in module.classes.items()
    }


def demographic_groups(faces: LabelledTemplates) -> Array:
    """Each row's gender and ethnicity, as far as they are labelled."""
    columns = [faces.labels[name] for name in ("ethnicity", "gender") if name in faces.labels]
    rows = zip(*columns, strict=True) if columns else [()] * len(faces)
    return np.array([" ".join(row).strip() for row in rows])
