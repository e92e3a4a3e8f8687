"""Balancing: editing the templates of people who are stored together, and keeping no map.

Modules remove what their training people showed. What is left in a new population is mostly a
difference between its classes' covariances. In a batch that difference can be seen, and replaced
by one that chance could have given. Removing it outright would be as telling as leaving it.

A *contrast* is a number a person, of mean 0 and variance 1, that sets some guessed classes against
others. For whitened templates `y`, it sees the difference M = mean(contrast · yᵀy). Each edit makes
that M' = kept · M + fresh noise, as large in all as unrelated labels would see. The classes' means
are treated in the same way.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.random import Generator

from aspecd_fr.batching import chunks
from aspecd_fr.methods.contract import Classifying, Posteriors, Tightening
from aspecd_fr.names import Profile
from aspecd_fr.numeric.gaussians import power
from aspecd_fr.numeric.people import guess_people, sum_by
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.templates import Array, Matrix, unit

FEWEST_PEOPLE, BATCH_PEOPLE = 100, 10_000
# The mean loss of cosine, by the size of the batch. A tiny one gains little for it, and a large one
# needs less.
_SIZES = 150, 300, 1500, 5000
_BUDGETS = {
    "light": (0.02, 0.06, 0.048, 0.03),
    "standard": (0.02, 0.06, 0.048, 0.03),
    "strong": (0.08, 0.1, 0.09, 0.06),
}
_WORST = 2.5  # nobody should lose more than this many times the budget
_STEPS = 2  # an edit is right to first order, so it is made in parts
_CLIP = 2.5  # or the few people of a rare class would bear the whole edit
_RARE = 0.03
_UNASKED = 0.25  # the weight of an attribute that nobody in the batch suppresses yet


def can_balance(modules: ModuleSet) -> bool:
    return isinstance(modules.module(modules.strictest), Classifying)


def batch_slices(people: int) -> list[slice]:
    """Even batches, so that no small remainder is left."""
    batches = max(1, round(people / BATCH_PEOPLE))
    return list(chunks(people, max(1, -(-people // batches))))


def protect_and_classify(modules: ModuleSet, raw: Array, profile: Profile) -> tuple[Matrix, Matrix]:
    """Protected rows, and a row of class posteriors for each, which must stay in memory."""
    module = modules.module(profile)
    assert isinstance(module, Classifying)
    parts = [module.guessing(unit(raw[rows])) for rows in chunks(len(raw), 2048)]
    protected = modules.rotated(unit(np.concatenate([rows for rows, _ in parts])))
    return protected, np.concatenate([np.hstack(list(own.values())) for _, own in parts])


def balance(
    modules: ModuleSet,
    templates: Matrix,
    posteriors: Matrix,
    profiles: Sequence[Profile],
    noise: Generator | None = None,
) -> tuple[Matrix, int]:
    """One template a name, balanced; and how many people that was with, or 0 if too few.

    One face under many names counts once: balanced as many people, it would give its class away.
    """
    if len(templates) < FEWEST_PEOPLE:
        return templates, 0
    people = guess_people(templates @ identity_span(modules).T)
    counts = np.bincount(people).astype(np.float32)[:, None]
    if len(counts) < FEWEST_PEOPLE:
        return templates, 0
    means, classes = (sum_by(values, people) / counts for values in (templates, posteriors))
    shifted = templates + shifts(modules, means, classes, set(profiles), noise)[people]
    for profile in set(profiles):
        rows = np.array([own == profile for own in profiles])
        shifted[rows] = settled(modules, shifted[rows], profile)
    return shifted, len(counts)


def identity_span(modules: ModuleSet) -> Matrix:
    """Where stored templates hold the identity, as orthonormal rows."""
    return modules.rotated(_classifier(modules).shared_span)


def shifts(
    modules: ModuleSet,
    means: Matrix,
    posteriors: Matrix,
    profiles: Collection[Profile],
    noise: Generator | None = None,
) -> Matrix:
    """How far to move each person's templates, given the mean of those and of their posteriors."""
    module, span = _classifier(modules), identity_span(modules)
    ends = np.cumsum([len(classes) for classes in module.classes.values()])[:-1]
    named: Posteriors = dict(zip(module.classes, np.split(posteriors, ends, axis=1), strict=True))
    contrasts, weights = _contrasts(named, {name for profile in profiles for name in profile})
    before = means @ span.T
    count, length = before.shape
    # A small batch says little of its own covariance, so it leans on the modules'.
    axes, trust = module.shared_span @ modules.principal_axes, count / (count + 10 * length)
    covariance = trust * np.cov(unit(before).T) + (1 - trust) * axes @ axes.T
    centre = unit(before).sum(axis=0) / (count + 1000)
    whitened = (unit(before) - centre) @ power(covariance, -0.5).astype(np.float32)
    budget = float(np.interp(count, _SIZES, _BUDGETS[modules.privacy]))
    # Whatever is stored takes its noise from the operating system, so that nobody can replay it.
    edited = _edit(unit(whitened), contrasts, weights, budget, noise or np.random.default_rng())
    edited *= np.linalg.norm(whitened, axis=1, keepdims=True)
    after = unit(edited @ power(covariance, 0.5).astype(np.float32) + centre)
    return np.asarray((after * np.linalg.norm(before, axis=1, keepdims=True) - before) @ span)


def settled(modules: ModuleSet, shifted: Matrix, profile: Profile) -> Matrix:
    """Of unit length, and again empty wherever the profile's templates are."""
    module = modules.module(profile)
    if isinstance(module, Tightening):
        shifted = modules.rotated(module.tighten(modules.rotated(shifted, back=True), module))
    return unit(shifted)


def _classifier(modules: ModuleSet) -> Classifying:
    module = modules.module(modules.strictest)
    assert isinstance(module, Classifying)
    return module


def _contrasts(posteriors: Posteriors, asked: set[str]) -> tuple[Matrix, Array]:
    """A contrast a row, and how much of the classes each tells."""
    columns = []
    for attribute, own in posteriors.items():
        shares, weight = own.mean(axis=0), 1 if attribute in asked else _UNASKED
        columns.append((own - shares) * np.sqrt(weight / (shares * (1 - shares) + _RARE)))
    count = len(columns[0])
    vectors, values, _ = np.linalg.svd(np.hstack(columns), full_matrices=False)
    contrasts = (vectors.T * count**0.5).clip(-_CLIP, _CLIP)
    contrasts -= contrasts.mean(axis=1, keepdims=True)
    deviations = contrasts.std(axis=1)
    weights = (values * deviations) ** 2 / count
    # One that clipping leaves little of is about a handful of people.
    useful = (weights > 0.02) & (deviations > 0.6)
    return np.asarray(contrasts[useful] / deviations[useful, None], np.float32), weights[useful]


def _edit(
    rows: Matrix, contrasts: Matrix, weights: Array, budget: float, noise: Generator
) -> Matrix:
    """Whitened rows of unit length, in and out."""
    if not len(contrasts):
        return rows
    count, length = rows.shape
    basis = np.linalg.qr(contrasts.T)[0]
    sizes = [_size(_difference(rows, own), count) for own in contrasts]
    excess = np.array([sizes, np.square(basis.T @ rows).sum(axis=1)]) - 1
    costs = np.array([[length / 8], [1 / 2]]) / count
    of_covariances, of_means = _shares_kept(contrasts, weights, excess.clip(0), costs, budget)
    for _ in range(_STEPS):
        for contrast, kept in zip(contrasts, of_covariances ** (1 / _STEPS), strict=True):
            if kept < 1:
                rows = _redrawn(rows, contrast, float(kept), noise)
    means, kept = basis.T @ rows, of_means[:, None]
    fresh = noise.standard_normal(means.shape) * np.sqrt((1 - kept**2) / length)
    return unit(rows + basis @ ((kept - 1) * means + fresh).astype(np.float32))


def _shares_kept(
    contrasts: Matrix, weights: Array, excess: Array, costs: Array, budget: float
) -> Array:
    """Spend the budget where it hides most: a row for covariances, and one for means.

    Keeping r of a difference costs 2(1 - r) + excess (1 - r)², and leaks weight excess r². Each
    person pays by their contrast squared, so one about a few people counts as dearer.
    """
    # A small batch measures each excess poorly, so they lean on one another.
    leaks = weights * [[1], [0.5]] * (excess + 0.3 * excess.mean(axis=1, keepdims=True) + 0.02)
    leaks /= np.sqrt(np.mean(contrasts**4, axis=1))
    prices = np.geomspace(1e-4, 1e3, 200)[:, None, None]
    kept = ((1 + excess) / (excess + leaks / prices)).clip(0.02, 1)
    spent = (costs * (2 * (1 - kept) + excess * (1 - kept) ** 2)).sum(axis=1)
    worst = (spent.astype(np.float32) @ contrasts**2).max(axis=1)
    return np.asarray(kept[np.argmax((spent.sum(axis=1) <= budget) & (worst <= _WORST * budget))])


def _redrawn(rows: Matrix, contrast: Array, kept: float, noise: Generator) -> Matrix:
    count, length = rows.shape
    difference = _difference(rows, contrast)
    goal = 1 + kept**2 * max(_size(difference, count) - 1, 0)
    fresh = noise.standard_normal((length, length), np.float32)
    fresh = (fresh + fresh.T) * ((1 - kept**2) / (2 * count)) ** 0.5
    half = contrast[:, None] / 2
    shrunk, added = (
        rows - half * (rows @ (difference * ((1 - kept) * length))),
        half * (rows @ fresh),
    )
    # Too little noise shows as much as too little shrinking, so its amount is measured.
    least, most = (_size(_difference(unit(y), contrast), count) for y in (shrunk, shrunk + added))
    return unit(
        shrunk + added * float(np.clip((goal - least) / max(most - least, 1e-6), 0, 4) ** 0.5)
    )


def _difference(rows: Matrix, contrast: Array) -> Matrix:
    return np.asarray((rows.T * contrast) @ rows / len(rows))


def _size(difference: Matrix, count: int) -> float:
    """As a multiple of what labels that have nothing to do with the templates would see."""
    return float(np.square(difference).sum() * count)
