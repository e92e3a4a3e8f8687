"""Fitting what is written beside the identity part: kept attributes, and how poor the photo was."""

import numpy as np

from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.methods.transport.codes import Code, DamageCode, Decoupling, InfantCode
from aspecd_fr.methods.transport.grouping import Grouping, one_hot
from aspecd_fr.methods.transport.layout import Layout
from aspecd_fr.methods.transport.steps import Routed
from aspecd_fr.templates import Array, Matrix
from aspecd_fr.thresholds.fitting import (
    fit_quality_model,
    measured_score_shifts,
    needed_score_shifts,
)

# How long a kept attribute's code is beside the identity's 1. A longer one helps to tell people
# apart, but lets an attacker compare like with like; age's would not help, so it is just readable.
_MAIN_CODE, _FURTHER_CODE, _DAMAGE_CODE, _FLAG = 0.22, 0.04, 0.05, 0.02
_INFANTS_SHIFT = 0.27
_DECOUPLING_PRIOR, _DECOUPLING_GAIN = 300, 1.3  # in people; and to make up for soft routing


def fit_code(
    name: str, faces: LabelledTemplates, grouping: Grouping, routed: Routed, layout: Layout
) -> Code:
    """The attribute's classes' mean templates, moved clear of all that is in use.

    `routed` holds the identity part of the strongest level.
    """
    names, (numbers, further) = grouping.names[name], grouping.cells()
    members = (faces.labels[name] == own for own in names)
    means = np.array([faces.templates[rows].mean(axis=0) for rows in members], float)
    means = layout.clear_of_taken(means - means.mean(axis=0))
    directions = layout.loudest(len(names) - 1, 1e3 * means)
    means = means @ directions.T @ directions
    if name in further:
        cells = one_hot(further[name], len(names))
    else:
        cells = grouping.shares(grouping.classes[name], len(names))[numbers]
    groups, posterior = routed.weights @ one_hot(numbers), routed.posteriors @ cells
    centre = np.tile(posterior.mean(axis=0), (groups.shape[1], 1))
    written, decoupling = posterior - centre[0], None
    if name in further:
        # Older people in the data are more often men. Counted from its group's own average, a kept
        # age does not give that away.
        centre += np.linalg.solve(groups.T @ groups + np.eye(groups.shape[1]), groups.T @ written)
        written = posterior - groups @ centre
        decoupling = _fit_decoupling(written, routed, one_hot(numbers))
        written = decoupling(written, routed.identity, routed.weights)
    typical = np.sqrt(np.square(written @ means).sum(axis=1).mean())
    means *= (_FURTHER_CODE if name in further else _MAIN_CODE) / typical
    spare, infancy = layout.loudest(1), None
    if name == "age" and (infants := _infant_groups(faces, grouping)).any():
        spare = np.vstack([spare, layout.loudest(1)])
        infancy = InfantCode(infants[numbers], _FURTHER_CODE * spare[1])
    directions, flag = np.vstack([directions, spare]), _FLAG * spare[0]
    return Code(
        name, tuple(names), cells, centre[numbers], means, directions, decoupling, infancy, flag
    )


def fit_damage_code(
    faces: LabelledTemplates, identity: Matrix, layout: Layout, seed: int
) -> DamageCode:
    """It learns from damage alone. Children are alike too, but the code must not tell an age."""
    whole = faces.damage == ""
    score_shift = needed_score_shifts(faces.templates, identity, faces.kinds(), faces.people, whole)
    quality = fit_quality_model(faces.templates, np.where(whole, 0, score_shift), whole, seed)
    return DamageCode(quality, _DAMAGE_CODE * layout.loudest(1)[0])


def _infant_groups(faces: LabelledTemplates, grouping: Grouping) -> Array:
    """Whether each group is mostly of a population whose strangers are far more alike than most."""
    everyone = np.arange(len(faces))
    score_shift = measured_score_shifts(faces.templates, faces.sources, faces.people, everyone)
    return grouping.shares((score_shift > _INFANTS_SHIFT).astype(int), 2)[:, 1] > 0.5


def _fit_decoupling(written: Matrix, routed: Routed, groups: Matrix) -> Decoupling:
    shares, identity = routed.weights @ groups, routed.identity
    prior = _DECOUPLING_PRIOR / identity.shape[1] * np.eye(identity.shape[1])
    weighted = (identity.T * share for share in shares.T)
    explained = [np.linalg.solve(own @ identity + prior, own @ written) for own in weighted]
    spread = np.sqrt(shares.T @ np.square(written).sum(axis=1) / shares.sum(axis=0))
    # A group that is always sure of the class must not have its doubts magnified.
    spread = np.maximum(spread, np.median(spread) / 1.5)
    return Decoupling(groups, _DECOUPLING_GAIN * np.stack(explained, axis=1), spread)
