"""The audited people, a population at a time, in four folds with nobody in two."""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.templates import Array, Matrix
from aspecd_fr.training.labels import demographic_groups

FOLDS = 4
FEWEST_IN_CLASS = 2 * FOLDS  # people
EVERYONE = "everyone"
_FEWEST_IN_SOURCE = 100  # people; smaller sources are audited together
_MAX_PEOPLE, _MAX_ROWS, _MAX_PHOTOS = 4000, 12_000, 25


@dataclass(frozen=True)
class Population:
    """People in random order, with each person's templates together."""

    name: str
    rows: Array  # where each template was in the input
    raw: Matrix
    people: Array  # numbered from 0, in that order
    folds: Array
    groups: Array  # gender and ethnicity, as far as they are labelled
    classes: dict[str, list[str]]  # of each attribute, those with enough people to test
    labels: dict[str, Matrix]  # a column for each of those classes: 1 for its members

    @property
    def size(self) -> int:
        return int(self.people[-1]) + 1

    @property
    def repeats(self) -> int:
        """How many templates are not their person's first. Each gives a genuine comparison."""
        return len(self.people) - self.size

    @property
    def firsts(self) -> Array:
        """Each person's first row."""
        return np.searchsorted(self.people, np.arange(self.size))

    @property
    def photo_numbers(self) -> Array:
        """Which of its person's templates each row is, from 0."""
        return np.asarray(np.arange(len(self.people)) - self.firsts[self.people])

    def labels_of(self, rows: Array) -> dict[str, Matrix]:
        return {name: members[rows] for name, members in self.labels.items()}

    def class_sizes(self, attribute: str) -> Array:
        return np.asarray(self.labels[attribute][self.firsts].sum(axis=0), float)


def populations(faces: LabelledTemplates, seed: int) -> list[Population]:
    """One for each source, so that a difference between sources cannot pass for a leak."""
    rows = np.flatnonzero(faces.damage == "")
    if not len(rows):
        raise InputError("every row has a damage, and such rows are left out of an audit")
    names, sources = np.unique(faces.sources[rows], return_inverse=True)
    people = np.unique(faces.people[rows], return_inverse=True)[1]
    sizes = np.bincount(np.unique(np.c_[sources, people], axis=0)[:, 0])
    apart = (sizes >= _FEWEST_IN_SOURCE) & (names != "")
    named = np.where(apart, names, "the others" if apart.any() else EVERYONE)[sources]
    return [sample(faces, rows[named == name], name, seed) for name in np.unique(named).tolist()]


def sample(faces: LabelledTemplates, rows: Array, name: str, seed: int) -> Population:
    """As many of the people in these rows as the attackers can use, the labelled ones first."""
    _, first, people = np.unique(faces.people[rows], return_index=True, return_inverse=True)
    blanks = sum((column[rows[first]] == "" for column in faces.labels.values()), 0 * first)
    drawn = np.lexsort([np.random.default_rng(seed).random(len(first)), blanks])
    people = np.argsort(drawn)[people]
    order = np.argsort(people, kind="stable")
    rows, people = rows[order], people[order]
    photo = np.arange(len(rows)) - np.searchsorted(people, people)
    # More people teach an attacker more than more photos of each do.
    allowed = np.flatnonzero((people < _MAX_PEOPLE) & (photo < _MAX_PHOTOS))
    kept = np.sort(allowed[np.argsort(photo[allowed], kind="stable")[:_MAX_ROWS]])
    return _dealt(name, rows[kept], faces.take(rows[kept]), people[kept])


def _dealt(name: str, rows: Array, faces: LabelledTemplates, people: Array) -> Population:
    groups, first = demographic_groups(faces), np.unique(people, return_index=True)[1]
    # Dealt out class by class, so that the folds are balanced.
    order = np.lexsort([column[first] for column in faces.labels.values()] + [groups[first]])
    folds = np.argsort(order) % FOLDS
    classes, labels = {}, {}
    for attribute, column in faces.labels.items():
        testable = [
            value
            for value in np.unique(column[column != ""]).tolist()
            if (own := column[first] == value).sum() >= FEWEST_IN_CLASS
            and len(set(folds[own])) == FOLDS
        ]
        if len(testable) > 1:
            classes[attribute] = testable
            labels[attribute] = (column[:, None] == np.array(testable)).astype(np.float32)
    return Population(name, rows, faces.templates, people, folds[people], groups, classes, labels)
