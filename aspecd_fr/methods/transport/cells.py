"""A Gaussian for each group and for each cell.

Gender and ethnicity decide which part of the space a face uses, so each group gets a covariance of
its own. A further attribute is a stretch and a shift of that, which needs far fewer people than
fitting every cell would.
"""

from dataclasses import dataclass, replace

import numpy as np

from aspecd_fr.methods.transport.grouping import FEWEST_PEOPLE, Grouping
from aspecd_fr.methods.transport.routing import fit_router
from aspecd_fr.numeric.gaussians import Gaussian, pooled, transport_map
from aspecd_fr.numeric.rows import softmax
from aspecd_fr.templates import Array, Matrix

# What a prior is worth, in people: a class leans on all faces, a group on its class, and a group
# that takes in other members on what it was.
_CLASS_PRIOR, _GROUP_PRIOR, _ROUND_PRIOR, _STRETCH_PRIOR = 60, 800, 400, 600
_ROUNDS, _ROUND_DEGREES = 3, 1 / 200
_LABEL_DOUBT = 0.02  # lets a face join a group in which nobody has its labels
_LEAST_MEMBERSHIP = 0.02


@dataclass(frozen=True)
class Effect:
    """What a further class does to a face: z → z stretch + shift."""

    shift: Array
    stretch: Array


# By the further attribute, the class of the first main attribute, and the further class.
Effects = dict[tuple[str, int, int], Effect]


def fit_groups(reduced: Matrix, grouping: Grouping) -> tuple[list[Gaussian], Grouping]:
    """Start from the labels, then let each face move to the groups that it resembles, by EM.

    A data set is no kind of face: a snapshot set has some portraits, and they belong with those.
    """
    combined = grouping.combined
    members = (combined == number for number in range(combined.max() + 1))
    classes = [Gaussian.of(reduced[rows], grouping.weights[rows]) for rows in members]
    everyone, shares = pooled(classes), grouping.shares(combined)
    leaning = np.array([own.towards(everyone, _CLASS_PRIOR).covariance for own in classes])
    groups = [
        own.towards(np.tensordot(share, leaning, 1), _GROUP_PRIOR)
        for own, share in zip(_gaussians(reduced, grouping), shares, strict=True)
    ]
    allowed = np.log(shares.T[combined] + _LABEL_DOUBT)
    allowed[grouping.anchor[:, None] != grouping.anchors] = -np.inf
    start, temperature = grouping.members, max(1, _ROUND_DEGREES * reduced.shape[1])
    grouped = np.isfinite(allowed).any(axis=1)
    for _ in range(_ROUNDS):
        evidence, moved = fit_router(groups).evidence(reduced), np.zeros_like(start)
        moved[grouped] = softmax((evidence / temperature + allowed)[grouped])
        moved[moved < _LEAST_MEMBERSHIP] = 0
        # A group that every face has left keeps the members that it began with.
        grouping = replace(grouping, members=np.where(moved.any(axis=0), moved, start))
        fresh = _gaussians(reduced, grouping)
        groups = [_between(new, old) for new, old in zip(fresh, groups, strict=True)]
    return groups, grouping


def fit_cells(reduced: Matrix, grouping: Grouping, groups: list[Gaussian]) -> list[Gaussian]:
    means = np.array([group.mean for group in groups], np.float32)
    effects = further_effects(reduced - grouping.members @ means, grouping)
    (numbers, classes), anchors = grouping.cells(), grouping.anchors
    cells = []
    for cell, number in enumerate(numbers):
        group = groups[number]
        mean, covariance = group.mean, group.covariance
        for name in grouping.further:
            effect = effects[name, anchors[number], classes[name][cell]]
            mean, covariance = mean + effect.shift, effect.stretch @ covariance @ effect.stretch
        cells.append(Gaussian(group.count * len(groups) / len(numbers), mean, covariance))
    return cells


def further_effects(centred: Matrix, grouping: Grouping) -> Effects:
    length, effects = centred.shape[1], {}
    for name in grouping.further:
        for first in np.unique(grouping.anchors).tolist():
            fitted = {}
            for value in range(len(grouping.names[name])):
                effects[name, first, value] = Effect(np.zeros(length), np.eye(length))
                rows = (grouping.anchor == first) & (grouping.classes[name] == value)
                if rows.sum() >= FEWEST_PEOPLE:
                    fitted[value] = Gaussian.of(centred[rows], grouping.weights[rows])
            for value, gaussian in fitted.items():
                common = pooled(list(fitted.values()))
                common += 0.01 * np.trace(common) / length * np.eye(length)
                stretched = gaussian.towards(common, _STRETCH_PRIOR).covariance
                effects[name, first, value] = Effect(
                    gaussian.mean, transport_map(common, stretched)
                )
    return effects


def _gaussians(reduced: Matrix, grouping: Grouping) -> list[Gaussian]:
    weights = (grouping.weights * column for column in grouping.members.T)
    return [Gaussian.of(reduced[own > 0], own[own > 0]) for own in weights]


def _between(new: Gaussian, old: Gaussian) -> Gaussian:
    own = new.count / (new.count + _ROUND_PRIOR)
    mean = own * new.mean + (1 - own) * old.mean
    return replace(new.towards(old.covariance, _ROUND_PRIOR), mean=mean)
