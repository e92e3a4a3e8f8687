"""The attackers. Each trains on its own people's protected templates, and scores other people's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from aspecd_fr.numeric.gaussians import Gaussian, pooled, principal_axes
from aspecd_fr.templates import Array, Matrix, unit

PAPER = ("svm", "mlp", "logistic")
SEVERAL, INVERTING = "several", "inverting"
_NEIGHBOURS = (30, 100)
_SHARPNESS = 20  # a look-alike's vote grows as exp(this times the cosine)
_PRIOR = 10  # templates a dimension: what the pooled covariance is worth beside a class's own

Protect = Callable[[Matrix], Array]


@dataclass(frozen=True)
class View:
    """What an attacker works out once, whichever attribute it is after."""

    known: Matrix
    unknown: Matrix

    @cached_property
    def _principal(self) -> tuple[Array, Array, Array]:
        centre = self.known.mean(axis=0)
        variances, axes = principal_axes(np.cov(self.known.T).astype(float))
        used = variances > 1e-5 * variances.mean()
        axes = (axes[:, used] / np.sqrt(variances[used].mean())).astype(np.float32)
        known, unknown = ((rows - centre) @ axes for rows in (self.known, self.unknown))
        return known, unknown, variances[used] / variances[used].mean()

    @property
    def features(self) -> tuple[Array, Array]:
        return self._principal[:2]

    @cached_property
    def whitened(self) -> tuple[Array, Array]:
        """Faint directions made nearly as loud as strong ones, so that nothing hides by scale."""
        known, unknown, variances = self._principal
        scale = ((variances + 0.1) ** -0.5).astype(np.float32)
        return known * scale, unknown * scale

    @cached_property
    def cosines(self) -> tuple[Array, Array]:
        known, unknown = map(unit, self.features)
        return known @ known.T, unknown @ known.T

    @cached_property
    def nearest(self) -> Array:
        """The first so many columns are the nearest, for each count of neighbours."""
        last = [min(count, len(self.known)) - 1 for count in _NEIGHBOURS]
        return np.argpartition(-self.cosines[1], last, axis=1)[:, : max(_NEIGHBOURS)].copy()

    @cached_property
    def radial(self) -> tuple[Array, Array]:
        """The RBF kernel at scikit-learn's default width, for SVC."""
        own, other = (np.exp(2 * (cosines - 1)) for cosines in self.cosines)
        return own.astype(float), other

    @cached_property
    def quadratic(self) -> tuple[tuple[Array, bool], Array]:
        """A kernel that sees every difference in covariance, factorised for ridge regression."""
        known, unknown = map(unit, self.whitened)
        own, other = (c * (c + 0.05) for c in (known @ known.T, unknown @ known.T))
        own[np.diag_indices_from(own)] += 0.5
        return cho_factor(own, overwrite_a=True, check_finite=False), other


def trained_attacks(view: View, classes: Array, seed: int) -> dict[str, Array]:
    """Scores, a column a class, of the attackers that hold protected templates only."""
    members = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    known, unknown = view.features
    svm = SVC(kernel="precomputed", class_weight="balanced").fit(view.radial[0], classes)
    margins = svm.decision_function(view.radial[1])
    batch = min(256, len(known))
    mlp = MLPClassifier((128,), alpha=0.1, batch_size=batch, max_iter=15, random_state=seed)
    ranks = np.arange(view.nearest.shape[1])
    votes = sum((ranks < count) / count for count in _NEIGHBOURS)
    scores = {
        "svm": np.c_[-margins, margins] if margins.ndim == 1 else margins,
        "mlp": mlp.fit(known, classes).predict_proba(unknown),
        "logistic": _logistic(view.whitened[0], classes).predict_proba(view.whitened[1]),
        "neighbours": np.einsum("nkc,k->nc", members[view.nearest], votes),
        "lookalikes": softmax(_SHARPNESS * view.cosines[1], axis=1) @ members,
        "quadratic": kernel_attack(view, classes),
        "gaussian": _gaussian_attack(view, members),
    }
    together = [standardised(scores[name]) for name in ("lookalikes", "quadratic", "gaussian")]
    return scores | {"combined": np.sum(together, axis=0)}


def standardised(scores: Array) -> Array:
    return np.asarray((scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-12))


def kernel_attack(view: View, classes: Array) -> Array:
    members = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    factor, other = view.quadratic
    return np.asarray(other @ cho_solve(factor, members - members.mean(axis=0), check_finite=False))


def inverting_attack(view: View, raw: Matrix, classes: Array, protect: Protect) -> Array:
    """Knows the module, and has the raw templates of its own people.

    It supposes each class in turn, searches for a raw template of that class that the module
    would turn into the target, and learns from how well each supposition fits.
    """
    teach = np.arange(len(raw)) < 0.7 * len(raw)  # rows come grouped by person
    if min(len(set(classes[part])) for part in (teach, ~teach)) <= classes.max():
        teach = np.arange(len(raw)) % 3 > 0
    targets = np.vstack([view.known[~teach], view.unknown])
    reader = _logistic(raw[teach] * raw.shape[1] ** 0.5, classes[teach])
    evidence = []
    for value in np.unique(classes[teach]):
        weights = np.where(classes[teach] == value, 1, 0.05).astype(np.float32)
        undo, start = _linear_inverse(view.known[teach], raw[teach], weights)
        guess = unit(targets @ undo + start)
        for _ in range(2):
            guess = unit(guess + (targets - unit(protect(guess))) @ undo)
        misfit = np.linalg.norm(targets - unit(protect(guess)), axis=1)
        evidence += [misfit, reader.decision_function(guess * raw.shape[1] ** 0.5)]
    features = standardised(np.column_stack(evidence))
    learn = int((~teach).sum())
    judge = LogisticRegression(C=0.1, max_iter=200).fit(features[:learn], classes[~teach])
    scores = np.zeros((len(view.unknown), classes.max() + 1))
    scores[:, judge.classes_] = judge.predict_proba(features[learn:])
    return scores


def _gaussian_attack(view: View, members: Array) -> Array:
    """A quadratic discriminant, whose classes lean on the covariance that they share."""
    known, unknown = map(unit, view.whitened)
    gaussians = [Gaussian.of(known[own > 0], own[own > 0]) for own in members.T]
    length, likelihoods = known.shape[1], []
    prior = pooled(gaussians) + np.eye(length) * 1e-2 / length
    for gaussian in gaussians:
        root = np.linalg.cholesky(gaussian.towards(prior, _PRIOR * length).covariance)
        distances = solve_triangular(root, (unknown - gaussian.mean).T, lower=True)
        likelihoods.append(-np.log(root.diagonal()).sum() - np.square(distances).sum(axis=0) / 2)
    return np.asarray(softmax(np.column_stack(likelihoods), axis=1))


def _logistic(features: Array, classes: Array) -> LogisticRegression:
    return LogisticRegression(C=0.01, max_iter=60).fit(features, classes)


def _linear_inverse(protected: Matrix, raw: Matrix, weights: Array) -> tuple[Array, Array]:
    centres = [weights @ rows / weights.sum() for rows in (protected, raw)]
    weighted = (protected - centres[0]) * weights[:, None]
    gram = weighted.T @ (protected - centres[0])
    gram += 0.02 * np.trace(gram) / len(gram) * np.eye(len(gram), dtype=np.float32)
    undo = np.linalg.solve(gram, weighted.T @ (raw - centres[1]))
    return undo, centres[1] - centres[0] @ undo
