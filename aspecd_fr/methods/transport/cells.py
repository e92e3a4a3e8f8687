"""A Gaussian for each group and for each cell.

Gender and ethnicity decide which part of the space a face uses, so each group gets a covariance of
its own. A further attribute is a stretch and a shift of that, which needs far fewer people than
fitting every cell would.
"""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.methods.transport.grouping import FEWEST_PEOPLE, Grouping
from aspecd_fr.numeric.gaussians import Gaussian, pooled, transport_map
from aspecd_fr.numeric.people import sum_by
from aspecd_fr.templates import Array, Matrix

# What a prior is worth, in people: a class leans on all faces, and a population on its class.
_CLASS_PRIOR, _POPULATION_PRIOR, _STRETCH_PRIOR = 60, 400, 600
# Counting it for more than it is turns down what varies between photos, which lowers the cost.
_WITHIN_PERSON_WEIGHT = 1.5


@dataclass(frozen=True)
class Effect:
    """What a further class does to a face: z → z stretch + shift."""

    shift: Array
    stretch: Array


# By the further attribute, the class of the first main attribute, and the further class.
Effects = dict[tuple[str, int, int], Effect]


def fit_groups(reduced: Matrix, grouping: Grouping) -> list[Gaussian]:
    members = [grouping.groups == group for group in range(len(grouping.keys))]
    own = [Gaussian.of(reduced[rows], grouping.weights[rows]) for rows in members]
    everyone, groups = pooled(own), []
    for rows, key, gaussian in zip(members, grouping.keys, own, strict=True):
        kin = [own[other] for other in np.flatnonzero((grouping.keys == key).all(axis=1))]
        parent = Gaussian(sum(each.count for each in kin), gaussian.mean, pooled(kin))
        prior = parent.towards(everyone, _CLASS_PRIOR).covariance
        groups.append(_leaning(reduced[rows], grouping.people[rows], gaussian, prior))
    return groups


def fit_cells(reduced: Matrix, grouping: Grouping, groups: list[Gaussian]) -> list[Gaussian]:
    means = np.array([group.mean for group in groups], np.float32)
    effects = further_effects(reduced - means[grouping.groups], grouping)
    numbers, classes = grouping.cells()
    cells = []
    for cell, number in enumerate(numbers):
        group = groups[number]
        mean, covariance = group.mean, group.covariance
        for name in grouping.further:
            effect = effects[name, grouping.keys[number, 0], classes[name][cell]]
            mean, covariance = mean + effect.shift, effect.stretch @ covariance @ effect.stretch
        cells.append(Gaussian(group.count * len(groups) / len(numbers), mean, covariance))
    return cells


def further_effects(centred: Matrix, grouping: Grouping) -> Effects:
    length, effects = centred.shape[1], {}
    for name in grouping.further:
        for first in np.unique(grouping.keys[:, 0]).tolist():
            usable = (grouping.groups >= 0) & (grouping.anchor == first)
            fitted = {}
            for value in range(len(grouping.names[name])):
                effects[name, first, value] = Effect(np.zeros(length), np.eye(length))
                if (rows := usable & (grouping.classes[name] == value)).sum() >= FEWEST_PEOPLE:
                    fitted[value] = Gaussian.of(centred[rows], grouping.weights[rows])
            for value, gaussian in fitted.items():
                common = pooled(list(fitted.values()))
                common += 0.01 * np.trace(common) / length * np.eye(length)
                stretched = gaussian.towards(common, _STRETCH_PRIOR).covariance
                effects[name, first, value] = Effect(
                    gaussian.mean, transport_map(common, stretched)
                )
    return effects


def _leaning(rows: Matrix, people: Array, own: Gaussian, prior: Array) -> Gaussian:
    """Shrink a group's covariance toward its class's, in two parts.

    How one person's photos differ is learned from every photo. How people differ is learned from
    the people alone, who may be far fewer.
    """
    _, person, photos = np.unique(people, return_inverse=True, return_counts=True)
    means = sum_by(rows, person) / photos[:, None]
    within = Gaussian.of(rows - means[person], photos[person] ** -0.5).covariance
    repeats, count = len(rows) - len(photos), len(photos)
    trusted = _WITHIN_PERSON_WEIGHT * within * repeats / (repeats + _POPULATION_PRIOR)
    trusted += (own.covariance - within) * count / (count + _POPULATION_PRIOR)
    missing = max(1 - np.trace(trusted) / np.trace(own.covariance), 0.05)
    return Gaussian(own.count, own.mean, trusted + missing * prior)
