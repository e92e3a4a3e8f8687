"""Who is who among templates that carry no names."""

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.templates import Array, Matrix, unit


def guess_people(templates: Matrix) -> Array:
    """A number a row, from 0, equal for rows that are too alike to be different people."""
    rows = unit(templates - templates.mean(axis=0))
    return link(rows, repeat_bound(rows))


def link(rows: Matrix, bound: float) -> Array:
    """A number a row, from 0, equal for rows that a chain of scores above the bound joins."""
    people, centres = np.arange(len(rows)), rows
    # A hard photo that matches no other may still match their average.
    for _ in range(3):
        pairs = repeats(centres, bound)
        if not len(pairs[0]):
            break
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        links = coo_array((np.ones(len(pairs[0])), pairs), shape=(len(centres),) * 2)
        people = connected_components(links, directed=False)[1][people]
        centres = mean_by(rows, people)
    return people


def distinct_people(templates: Matrix) -> Array:
    """Which rows to keep so that nobody is there twice under two names."""
    keep = np.ones(len(templates), bool)
    keep[repeats(templates, repeat_bound(templates))[0]] = False
    return keep


def repeat_bound(templates: Matrix, deviations: float = 7) -> float:
    """A score too high for two people, however alike these people are on the whole."""
    sample = templates[:: max(1, len(templates) // 1000)]
    scores = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    if not len(scores):
        return 1.0
    # Repeated people raise the upper half of the scores, so the spread is taken from the lower.
    low, middle = np.arctanh(np.quantile(scores, [0.16, 0.5]).clip(-0.999, 0.999))
    return float(np.tanh(middle + deviations * (middle - low)))


def repeats(templates: Matrix, bound: float) -> tuple[Array, Array]:
    """Pairs of rows, later and earlier, that score above the bound.

    Each row is paired with its best and its first such row only, so that thousands of frames of
    one face do not give millions of pairs.
    """
    pairs = [np.empty((0, 2), int)]
    for rows in chunks(len(templates), 256):
        scores = templates[rows] @ templates[: rows.stop].T
        scores[:, rows][np.triu_indices(len(scores))] = -1
        later = np.flatnonzero(scores.max(axis=1) > bound)
        for earlier in (scores[later].argmax(axis=1), (scores[later] > bound).argmax(axis=1)):
            pairs.append(np.c_[later + rows.start, earlier])
    later, earlier = np.concatenate(pairs).T
    return later, earlier


def sum_by(values: Matrix, people: Array, count: int | None = None) -> Matrix:
    """The sum of the rows of each of the people numbered from 0."""
    order = np.argsort(people, kind="stable")
    present, starts = np.unique(people[order], return_index=True)
    sums = np.zeros((count or people.max() + 1, values.shape[1]), np.float32)
    alone = len(present) == len(people)
    sums[present] = values[order] if alone else np.add.reduceat(values[order], starts)
    return sums


def mean_by(templates: Matrix, people: Array) -> Matrix:
    """The mean template, of unit length, of each of the people numbered from 0."""
    return unit(sum_by(templates, people))
