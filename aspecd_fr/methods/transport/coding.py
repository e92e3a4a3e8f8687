"""Fitting what is written beside a carried template, in directions that nothing else uses."""

import numpy as np

from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.methods.transport.grouping import Grouping, one_hot
from aspecd_fr.methods.transport.steps import Code, DamageCode, Decoupling, Infancy
from aspecd_fr.numeric.gaussians import principal_axes
from aspecd_fr.templates import Array, Matrix
from aspecd_fr.thresholds.fitting import fit_quality_model, measured_score_shifts

UNUSED = 8
# How long a kept attribute's code is beside the core's 1. A longer one helps to tell people apart,
# but lets an attacker compare like with like; age's would not help, so it is merely readable.
_MAIN_CODE, _FURTHER_CODE, _DAMAGE_CODE = 0.22, 0.04, 0.05
_INFANTS_CROWDING = 0.27
_DECOUPLING_PRIOR, _DECOUPLING_GAIN = 300, 1.3  # in people; and to make up for soft routing


def fit_codes(
    faces: LabelledTemplates,
    grouping: Grouping,
    posteriors: Matrix,
    weights: Matrix,
    carried: Matrix,
    used: Array,
) -> tuple[Code, ...]:
    """For each attribute: its classes' mean templates, moved clear of all that is in use."""
    numbers, classes = grouping.cells()
    groups, codes = weights @ one_hot(numbers), []
    for name, names in grouping.names.items():
        members = (faces.labels[name] == own for own in names)
        means = np.array([faces.templates[rows].mean(axis=0) for rows in members], float)
        means -= means.mean(axis=0)
        means -= means @ used.T @ used
        directions = np.linalg.svd(means, full_matrices=False)[2][: len(names) - 1]
        infancy = None
        if name == "age" and (infants := _infant_groups(faces, grouping)).any():
            free = loudest_outside(faces.templates, np.vstack([used, directions]))[0]
            infancy = Infancy(infants[numbers], _FURTHER_CODE * free)
            directions = np.vstack([directions, free])
        used = np.vstack([used, directions])
        cells = one_hot(classes[name], len(names))
        posterior = posteriors @ cells
        centre = np.tile(posterior.mean(axis=0), (groups.shape[1], 1))
        written, decoupling = posterior - centre[0], None
        if name not in grouping.main:
            # Older people in the data are more often men. Counted from its group's own average,
            # a kept age does not give that away.
            gram = groups.T @ groups + np.eye(groups.shape[1])
            centre += np.linalg.solve(gram, groups.T @ written)
            written = posterior - groups @ centre
            decoupling = _fit_decoupling(written, carried, weights, one_hot(numbers))
            written = decoupling(written, carried, weights)
        typical = np.sqrt(np.square(written @ means).sum(axis=1).mean())
        means *= (_MAIN_CODE if name in grouping.main else _FURTHER_CODE) / typical
        codes.append(
            Code(name, tuple(names), cells, centre[numbers], means, directions, decoupling, infancy)
        )
    return tuple(codes)


def _infant_groups(faces: LabelledTemplates, grouping: Grouping) -> Array:
    """Whether each group is of a population whose strangers are far more alike than others."""
    score_shift = measured_score_shifts(
        faces.templates, faces.sources, faces.people, np.arange(len(faces))
    )
    members = (grouping.groups == group for group in range(len(grouping.keys)))
    return np.array([np.median(score_shift[rows]) > _INFANTS_CROWDING for rows in members])


def _fit_decoupling(
    written: Matrix, carried: Matrix, weights: Matrix, groups: Matrix
) -> Decoupling:
    shares, length = weights @ groups, carried.shape[1]
    prior = _DECOUPLING_PRIOR / length * np.eye(length)
    weighted = (carried.T * share for share in shares.T)
    explained = [np.linalg.solve(own @ carried + prior, own @ written) for own in weighted]
    spread = np.sqrt(shares.T @ np.square(written).sum(axis=1) / shares.sum(axis=0))
    # A group that is always sure of the class must not have its doubts magnified.
    spread = np.maximum(spread, np.median(spread) / 1.5)
    return Decoupling(groups, _DECOUPLING_GAIN * np.stack(explained, axis=1), spread)


def fit_damage_code(
    faces: LabelledTemplates, carried: Matrix, direction: Array, seed: int
) -> DamageCode:
    """It learns from damage alone. Children crowd too, but the code must not tell an age."""
    whole = faces.damage == ""
    score_shift = measured_score_shifts(carried, faces.kinds(), faces.people, whole)
    gauge = fit_quality_model(faces.templates, np.where(whole, 0, score_shift), whole, seed)
    return DamageCode(gauge, _DAMAGE_CODE * direction)


def loudest_outside(templates: Matrix, used: Array) -> Array:
    """The free directions in which faces vary most: the unused ones, and one for damage."""
    sample = templates[:: 1 + len(templates) // 4096].astype(float)
    outside = sample - sample @ used.T @ used
    return principal_axes(outside.T @ outside)[1][:, : UNUSED + 1].T
