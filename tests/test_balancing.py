"""People who are stored together. The noise is fresh, so the bounds leave room for it."""

import numpy as np
import pytest
from support import strangers

from aspecd_fr import Protector
from aspecd_fr.protection import balancing
from aspecd_fr.templates import unit


def difference(rows, signs):
    """The size of the covariances' difference, as a multiple of what chance gives."""
    rows = unit(rows - rows.mean(axis=0))

    def size(own):
        return np.square((rows.T * (own - own.mean())) @ rows).sum()

    generator = np.random.default_rng(0)
    return size(signs) / np.mean([size(generator.permutation(signs)) for _ in range(5)])


def new_population(count, seed=0):
    """Protected templates whose genders differ in covariance, and their class posteriors."""
    modules, signs = Protector().modules, np.resize([1.0, -1.0], count)
    span = balancing.identity_span(modules)
    stretch = 1 + 0.1 * signs[:, None] * np.resize([1, -1], len(span))
    rows = unit(np.asarray(Protector()(strangers(count, seed))) @ span.T * stretch) @ span
    classes = modules.module(modules.strictest).classes
    posteriors = {name: np.full((count, len(own)), 1 / len(own)) for name, own in classes.items()}
    posteriors["gender"] = np.c_[signs > 0, signs < 0]
    return rows, np.hstack(list(posteriors.values())).astype("f4"), signs, stretch


def balanced(rows, posteriors):
    protector = Protector()
    return balancing.balance(protector.modules, rows, posteriors, [protector.suppress] * len(rows))


@pytest.mark.parametrize("count", [150, 600, 3000])
def test_the_classes_end_as_alike_as_chance_leaves_them_and_no_more(count):
    rows, posteriors, signs, _ = new_population(count)
    result, people = balanced(rows, posteriors)
    assert people == count and 0.93 < (rows * result).sum(axis=1).mean() < 0.998
    assert difference(result, signs) == pytest.approx(1, abs=0.06)
    assert count < 3000 or difference(rows, signs) > 1.2


def test_an_attacker_who_knows_the_population_gains_little():
    rows, posteriors, signs, stretch = new_population(1500)
    span = balancing.identity_span(Protector().modules)

    def right(own):
        return np.mean(np.sign(np.square(own @ span.T) @ (stretch[0] - 1)) == signs)

    assert right(rows) > 0.7 and abs(right(balanced(rows, posteriors)[0]) - 0.5) < 0.06


def test_one_face_under_many_names_counts_once():
    people, posteriors, _, _ = new_population(120)
    rows = unit(np.repeat(people, 10, 0) + 0.5 * new_population(1200, seed=1)[0])
    result, count = balanced(rows, np.repeat(posteriors, 10, 0))
    moves = unit(result - rows).reshape(120, 10, -1)
    assert count == 120 and (moves[:, 0] * moves[:, 1]).sum(axis=1).mean() > 0.8
    assert balanced(rows[:500], np.repeat(posteriors, 10, 0)[:500])[1] == 0


@pytest.mark.parametrize("people", [100, 14_999, 15_001, 25_001, 1_000_003])
def test_batches_leave_no_small_remainder(people):
    sizes = [part.stop - part.start for part in balancing.batch_slices(people)]
    assert sum(sizes) == people and min(sizes) >= min(people, 7500) and max(sizes) < 15_000
