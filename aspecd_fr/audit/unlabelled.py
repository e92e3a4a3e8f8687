"""The attackers who have no labelled faces: only a gallery, and the modules that it carries.

Each gives a few scores a person. Only then are labels used, to see whether those follow a class.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.linear_model import RidgeClassifier

from aspecd_fr.audit.attackers import standardised
from aspecd_fr.methods.contract import Classifying
from aspecd_fr.methods.transport.module import TransportModule
from aspecd_fr.templates import Array, Matrix, unit

_TRIAL_VECTORS, _ITERATIONS = 8, 12


def spectral_scores(templates: Matrix) -> Array:
    """The first and last eigenvectors of the centred cosines, and of their squares.

    Classes that differ show in the first. Those that agree better than chance show in the last.
    """
    centred = unit(templates - templates.mean(axis=0))
    vectors, values, _ = np.linalg.svd(centred - centred.mean(axis=0), full_matrices=False)
    vectors = vectors[:, values > 1e-3 * values[0]]
    kernel = np.square(centred @ centred.T)
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    kernel += 1 / len(kernel)  # or the last eigenvector would be the constant one
    kernel[np.diag_indices_from(kernel)] += 1e-2
    factor = cho_factor(kernel, check_finite=False)
    # Only an eigenvector that stands apart tells anything, and a few iterations find such a one.
    noise = np.random.default_rng(0).standard_normal((len(kernel), _TRIAL_VECTORS), np.float32)
    first = last = noise
    for _ in range(_ITERATIONS):
        first = np.linalg.qr(kernel @ first)[0]
        last = np.linalg.qr(cho_solve(factor, last, check_finite=False))[0]
    first, last = (own @ np.linalg.eigh(own.T @ kernel @ own)[1] for own in (first, last))
    return np.column_stack([vectors[:, 0], vectors[:, -1], first[:, -1], last[:, 0]])


def module_scores(module: object, templates: Matrix) -> dict[str, dict[str, Array]]:
    """By attacker and attribute, a column for each class that the module knows."""
    scores = {}
    if isinstance(module, Classifying):
        posteriors = module.guessing(templates)[1]
        scores["guesser"] = {name: np.log(own + 1e-9) for name, own in posteriors.items()}
    if isinstance(module, TransportModule):
        scores["maps"] = _stretches(module, templates)
    return scores


def by_class(scores: Array, classes: Array, folds: Array) -> Array:
    """A column a class, from scores that do not say which class is which: other folds do."""
    scores, named = standardised(scores.astype(float)), np.zeros((len(scores), classes.max() + 1))
    for fold in np.unique(folds):
        known = (folds != fold) & (classes >= 0)
        reader = RidgeClassifier(10).fit(scores[known], classes[known])
        margins = reader.decision_function(scores[folds == fold])
        named[folds == fold] = np.c_[-margins, margins] if margins.ndim == 1 else margins
    return named


def _stretches(module: TransportModule, templates: Matrix) -> dict[str, Array]:
    """How much each class's maps stretch the direction in which a template lies.

    People who are less like their class than the modules suppose end up in those directions.
    """
    core, carried = module.core, templates @ module.core.output.T
    maps = core.carrying.linear.astype(np.float32)
    stretch = np.log([np.square(carried @ own.T).sum(axis=1) for own in maps]).T
    stretch -= stretch.mean(axis=1, keepdims=True)
    shares = {code.attribute: core.carrying.groups.T @ code.cells for code in core.codes}
    return {name: stretch @ (own / own.sum(axis=0)) for name, own in shares.items()}
