"""The attackers. Each learns from some people's labelled templates, and scores other people's.

Labels are a `(templates, classes)` matrix of 0 and 1 for each attribute, with a row of zeros where
the class is unknown. Scores have a column a class too.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.special import softmax

from aspecd_fr.batching import chunks
from aspecd_fr.methods.contract import Classifying
from aspecd_fr.methods.transport.module import TransportModule
from aspecd_fr.numeric.gaussians import Gaussian, pooled, principal_axes
from aspecd_fr.templates import Array, Matrix, unit

Labels = Mapping[str, Matrix]
Scores = dict[tuple[str, str], Array]  # by attribute and attacker

# These read a few fixed values of a template, so more labelled faces would not help them.
NEED_FEW_LABELS = "length", "classifier", "maps", "edits"

_COMBINATIONS = {
    "combined": ("lookalikes", "quadratic", "gaussian"),
    "combined+maps": ("combined", "maps"),
}
_SHARPNESS = 20  # a look-alike's vote grows as exp(this times the cosine)
_ROWS = 1024
_PRIOR = 10  # templates a dimension: what the pooled covariance is worth beside a class's own


def trained_attacks(
    known: Matrix, labels: Labels, targets: Matrix, module: object = None
) -> Scores:
    """Every attacker's scores for the targets. They have the `module` that made the templates."""
    pair, variances = _principal_components(known, targets)
    scores = _lookalike_votes(unit(pair[0]), unit(pair[1]), labels)
    scores |= _quadratic_kernel(*_whitened(pair, variances, 0.1), labels)
    # The more templates there are, the fainter the directions that can be trusted.
    white = _whitened(pair, variances, 1e-3 + (len(variances) / len(known)) ** 2)
    for (name, attacker), clues in _clues(np.vstack([known, targets]), labels, module):
        learnt, read = np.split(_standardised(clues), [len(known)])
        ridge = learnt.T @ learnt + 10 * np.eye(learnt.shape[1])
        scores[name, attacker] = read @ np.linalg.solve(ridge, learnt.T @ _centred(labels[name]))
    for name, members in labels.items():
        scores[name, "gaussian"] = _quadratic_discriminant(white[0], members, white[1])
        for together, parts in _COMBINATIONS.items():
            if all((name, part) in scores for part in parts):
                scores[name, together] = np.sum([_standardised(scores[name, p]) for p in parts], 0)
    return scores


def read_from_edits(alone: Matrix, stored: Matrix, labels: Labels, targets: Matrix) -> Scores:
    """The attack on a balanced batch by someone who has the very photos of some of its people.

    Balancing moves a template `y` by about `y A`, where `A` depends on its class. The photos give
    the `alone` templates, and so the moves, from which `A` is estimated. A target is scored by
    `y A y`: it lies further along the directions into which its own class was pushed.
    """
    variances, axes = principal_axes(np.cov(np.vstack([stored, targets]).T))
    used = variances > 0.1 * np.median(variances[variances > 1e-3 * variances.mean()])
    whiten = (axes[:, used] / np.sqrt(variances[used] + variances[used].mean())).astype(np.float32)
    before, after, targets = (unit(rows @ whiten) for rows in (alone, stored, targets))
    moves = after - before * (after * before).sum(axis=1, keepdims=True)
    contrasts = _centred(*labels.values())
    kernel = (before @ before.T) * (0.25 + contrasts @ contrasts.T)
    weights = cho_solve(cho_factor(kernel + 0.5 * np.eye(len(kernel), dtype=np.float32)), moves)
    forms = [(before.T * contrast) @ weights for contrast in contrasts.T]
    scores = np.column_stack([(targets @ form * targets).sum(axis=1) for form in forms])
    return _by_attribute("edits", scores, labels)


def _principal_components(known: Matrix, targets: Matrix) -> tuple[tuple[Array, Array], Array]:
    """Both sets of templates in the span of the known ones, and the relative variances there."""
    known, targets = unit(known), unit(targets)
    variances, axes = principal_axes(np.atleast_2d(np.cov(known.T, dtype=np.float32)) + 1e-12)
    used, centre = variances > 1e-4 * variances.mean(), known.mean(axis=0)
    pair = (known - centre) @ axes[:, used], (targets - centre) @ axes[:, used]
    return pair, variances[used] / variances[used].mean()


def _whitened(pair: tuple[Array, Array], variances: Array, floor: float) -> tuple[Matrix, Matrix]:
    scale = (variances + floor) ** -0.5
    return unit(pair[0] * scale), unit(pair[1] * scale)


def _lookalike_votes(known: Matrix, targets: Matrix, labels: Labels) -> Scores:
    members, parts = _centred(*labels.values()), chunks(len(targets), _ROWS)
    votes = [softmax(_SHARPNESS * targets[rows] @ known.T, axis=1) @ members for rows in parts]
    return _by_attribute("lookalikes", np.vstack(votes), labels)


def _quadratic_kernel(known: Matrix, targets: Matrix, labels: Labels) -> Scores:
    """Kernel ridge regression that sees any difference in mean or in covariance."""

    def kernel(rows: Matrix) -> Array:
        cosines = rows @ known.T
        return np.asarray(cosines * (cosines + 0.05))

    gram = kernel(known)
    gram[np.diag_indices_from(gram)] += 0.5
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    weights = cho_solve(factor, _centred(*labels.values()), check_finite=False)
    scores = [kernel(targets[rows]) @ weights for rows in chunks(len(targets), _ROWS)]
    return _by_attribute("quadratic", np.vstack(scores), labels)


def _quadratic_discriminant(known: Matrix, members: Matrix, targets: Matrix) -> Array:
    """A Gaussian for each class, with its covariance shrunk toward the one that they share."""
    gaussians = [Gaussian.of(known[own > 0], own[own > 0]) for own in members.T]
    length, likelihoods = known.shape[1], []
    prior = pooled(gaussians) + np.eye(length) * (1e-2 / length + 1 / len(known))
    for gaussian in gaussians:
        covariance = gaussian.towards(prior, _PRIOR * length).covariance
        root = np.linalg.cholesky(covariance).astype(np.float32)
        distances = solve_triangular(root, (targets - gaussian.mean.astype("f4")).T, lower=True)
        likelihoods.append(-np.log(root.diagonal()).sum() - np.square(distances).sum(axis=0) / 2)
    return np.asarray(softmax(np.column_stack(likelihoods).astype(float), axis=1))


def _clues(
    templates: Matrix, labels: Labels, module: object
) -> Iterator[tuple[tuple[str, str], Array]]:
    """By attribute and attacker, a few values of each template that may follow its class."""
    lengths = np.linalg.norm(templates.astype(float), axis=1, keepdims=True)
    if lengths.std() > 1e-3 * lengths.mean():
        yield from (((name, "length"), lengths) for name in labels)
    if isinstance(module, Classifying):
        for name, own in module.guessing(templates)[1].items():
            if name in labels:
                yield (name, "classifier"), np.hstack([own, np.log(own + 1e-9)])
    if isinstance(module, TransportModule):
        stretches = _stretches(module, templates)
        for code in (own for own in module.core.codes if own.attribute in labels):
            shares = module.core.transport.groups.T @ code.cells
            yield (code.attribute, "maps"), stretches @ (shares / shares.sum(axis=0))


def _stretches(module: TransportModule, templates: Matrix) -> Array:
    """How much each group's map stretches the direction in which a template lies.

    People who are less like their group than the modules suppose end up in those directions.
    """
    identity, maps = templates @ module.shared_span.T, module.core.transport.linear
    forms = (own.T @ own for own in maps.astype(np.float32))
    stretches = np.log([(identity @ form * identity).sum(axis=1) for form in forms]).T
    return np.asarray(stretches - stretches.mean(axis=1, keepdims=True))


def _centred(*labels: Matrix) -> Matrix:
    """Side by side, with each class's share taken off. A row whose class is unknown stays zero."""
    return np.hstack([own - np.outer(own.sum(1), own.sum(0) / own.sum()) for own in labels])


def _standardised(scores: Array) -> Array:
    return np.asarray((scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-12))


def _by_attribute(attacker: str, scores: Array, labels: Labels) -> Scores:
    parts = np.split(scores, np.cumsum([own.shape[1] for own in labels.values()])[:-1], axis=1)
    return {(name, attacker): own for name, own in zip(labels, parts, strict=True)}
