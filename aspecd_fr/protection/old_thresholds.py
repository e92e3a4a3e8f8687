"""An app's threshold after protection, measured on its own store for the same false match rate."""

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.numeric.people import guess_people
from aspecd_fr.protection.checking import checked_rows
from aspecd_fr.protection.protector import Protector
from aspecd_fr.templates import Array, Protected, unit
from aspecd_fr.thresholds.impostors import PAIRS_IN_TAIL, impostor_curve, score_counts

SAMPLE = 6000
_FEWEST_PAIRS = 5000


def new_threshold(protector: Protector, sample: Array, old: float) -> float:
    """For the cosine `old`."""
    protector.equivalent_threshold(old)  # refuses what is no cosine
    return _measured(protector, sample, unit(sample), unit(sample), old)


def new_distance(protector: Protector, sample: Array, old: float) -> tuple[float, float]:
    """The new distance for the Euclidean distance `old`, in the same form, and its cosine.

    FAISS gives squared distances. Only between long templates can a plain one be told from that.
    """
    raw = np.asarray(sample, np.float32)
    squares = np.square(raw).sum(axis=1, keepdims=True)
    usual = float(squares.mean()) if len(raw) else 1.0
    plain = usual > 25 and old < 2 * usual**0.5
    cosine = 1 - (old**2 if plain else old) / (2 * usual)
    if not old > 0 or not -0.5 < cosine < 1:
        raise InputError(
            f"{old} cannot be a distance between these templates, whose length is {usual**0.5:.3g}"
        )
    # Products of these are 1 - distance² / (2 usual), which is the cosine if all lengths are equal.
    offsets, ones = (1 - squares / usual) / 2, np.ones_like(squares)
    scaled = raw / usual**0.5
    sides = np.hstack([scaled, offsets, ones]), np.hstack([scaled, ones, offsets])
    cosine = _measured(protector, sample, *sides, cosine)
    return (2 - 2 * cosine) ** (0.5 if plain else 1), cosine


def _measured(protector: Protector, sample: Array, left: Array, right: Array, old: float) -> float:
    rows, modules = checked_rows(sample, protector.modules), protector.modules
    was = modules.rates(rows.suppress if isinstance(rows, Protected) else ()).impostors
    expected = modules.rates(protector.suppress).impostors.equivalent(was, old)
    if len(rows) < 2:
        return expected
    people = guess_people(unit(rows))
    before = score_counts(left, people, others=right)[0]
    if before.sum() < _FEWEST_PAIRS:
        return expected
    after = score_counts(np.asarray(protector(rows)), people)[0]
    curve = impostor_curve(before)
    measured = impostor_curve(after).equivalent(curve, old)
    # Where the store has too few such pairs to count, the modules' larger sample has a say.
    rate = 10 ** -float(curve.rarity(np.array(old)))
    return measured if rate * before.sum() >= PAIRS_IN_TAIL else max(measured, expected)
