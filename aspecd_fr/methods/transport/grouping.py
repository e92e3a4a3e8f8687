"""Sorting the rows of a fit into classes and groups. `steps` defines the terms."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.templates import Array, Matrix

MAX_CELLS = 1024
FEWEST_PEOPLE = 5
_OWN_GROUP, _MERGED_GROUP = 600, 100  # photos
_PHOTO_WEIGHT = -0.5  # many photos of one person say more than one, and less than many people
_MAIN = ("gender", "ethnicity")


@dataclass(frozen=True)
class Grouping:
    names: dict[str, list[str]]  # each attribute's classes
    main: list[str]
    classes: dict[str, Array]  # a row's class of each attribute; -1 for an unknown further one
    members: Matrix  # (rows, groups): how far each row belongs to each group
    weights: Array  # a row's

    @property
    def further(self) -> list[str]:
        return [name for name in self.names if name not in self.main]

    @property
    def anchor(self) -> Array:
        """A row's class of the first main attribute, within which all else is modelled."""
        return self.classes[self.main[0]]

    @property
    def anchors(self) -> Array:
        """The class of the first main attribute that all members of each group have."""
        return np.asarray(self.anchor[self.members.argmax(axis=0)])

    @property
    def combined(self) -> Array:
        """A row's combination of main classes, numbered from 0."""
        columns = np.c_[*(self.classes[name] for name in self.main)]
        return np.unique(columns, axis=0, return_inverse=True)[1].ravel()

    def shares(self, classes: Array, count: int | None = None) -> Matrix:
        """`(groups, classes)`: what share of each group is of each class, given each row's."""
        counts = self.members.T @ (one_hot(classes, count) * self.weights[:, None])
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    def cells(self) -> tuple[Array, dict[str, Array]]:
        """Each cell's group, and its class of each further attribute."""
        sizes = [self.members.shape[1], *(len(self.names[name]) for name in self.further)]
        groups, *variants = np.array(list(itertools.product(*map(range, sizes)))).T
        return groups, dict(zip(self.further, variants, strict=True))


def group_rows(reduced: Matrix, faces: LabelledTemplates) -> Grouping:
    """A group for each combination of main classes in each population."""
    names = {name: sorted(set(column.tolist()) - {""}) for name, column in faces.labels.items()}
    main = [name for name in _MAIN if name in names] or list(names)[:1]
    classes = {name: _numbered(faces.labels[name], own) for name, own in names.items()}
    anchor = np.zeros(len(faces), int)
    for name in main:
        classes[name] = _completed(reduced, classes[name], anchor)
        anchor = classes[main[0]]
    _, people, photos = np.unique(faces.people, return_inverse=True, return_counts=True)
    source = np.unique(faces.sources, return_inverse=True)[1]
    groups = _large_groups(np.c_[*(classes[name] for name in main), source], people)
    further = math.prod(len(own) for name, own in names.items() if name not in main)
    if not 1 < (count := (groups.max() + 1) * further) <= MAX_CELLS:
        raise InputError(
            f"the labels give {count} combinations of classes with at least "
            f"{FEWEST_PEOPLE} people; transport needs 2 to {MAX_CELLS}"
        )
    weights = np.asarray(photos[people] ** _PHOTO_WEIGHT, np.float32)
    return Grouping(names, main, classes, one_hot(groups), weights)


def one_hot(numbers: Array, count: int | None = None) -> Matrix:
    """A column a class. A row numbered -1 is in none."""
    return np.asarray(numbers[:, None] == np.arange(count or numbers.max() + 1), np.float32)


def _large_groups(columns: Array, people: Array) -> Array:
    """Each row's group, or -1. The columns are the main classes, and then the population.

    A small group stands if no other population has more of its classes. The other small ones of a
    population are merged within the first attribute's classes.
    """
    keys, group, photos = np.unique(columns, axis=0, return_inverse=True, return_counts=True)
    group = group.ravel()
    most = np.array([photos[(keys[:, :-1] == key[:-1]).all(axis=1)].max() for key in keys])
    sizes = np.array([len(np.unique(people[group == number])) for number in range(len(keys))])
    stands = (photos >= np.minimum(most, _OWN_GROUP)) & (sizes >= FEWEST_PEOPLE)
    names = np.c_[keys[:, 0], keys[:, -1], np.where(stands, np.arange(len(keys)), -1)]
    merged = np.unique(names, axis=0, return_inverse=True)[1].ravel()
    large = np.bincount(merged, photos) >= _MERGED_GROUP
    large[merged[stands]] = True
    return np.asarray(np.where(large, np.cumsum(large) - 1, -1)[merged[group]])


def _numbered(labels: Array, names: list[str]) -> Array:
    return np.where(labels == "", -1, np.searchsorted(np.array(names), labels))


def _completed(reduced: Matrix, classes: Array, anchor: Array) -> Array:
    """Fill unknown classes by linear discriminants, fitted apart for each class of `anchor`."""
    completed = classes.copy()
    for value in np.unique(anchor[classes < 0]):
        known, unknown = (anchor == value) & (classes >= 0), (anchor == value) & (classes < 0)
        known = known if known.any() else classes >= 0
        present, counts = np.unique(classes[known], return_counts=True)
        means = np.array([reduced[known & (classes == c)].mean(axis=0) for c in present])
        within = reduced[known] - means[np.searchsorted(present, classes[known])]
        scatter = within.T @ within / len(within) + 0.01 * np.eye(reduced.shape[1])
        directions = np.linalg.solve(scatter, means.T)
        scores = reduced[unknown] @ directions - (means.T * directions).sum(axis=0) / 2
        completed[unknown] = present[(scores + np.log(counts)).argmax(axis=1)]
    return completed
