"""The error rates of a store's templates: measured on them where they are enough, else expected."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aspecd_fr.numeric.people import guess_people, link
from aspecd_fr.templates import Array, Matrix, unit
from aspecd_fr.thresholds.impostors import (
    PAIRS_IN_TAIL,
    exceeded,
    impostor_curve,
    score_counts,
    share_above,
)
from aspecd_fr.thresholds.rates import SEARCH_FMR, Curve, Rates

FEWEST_PEOPLE = 100  # to measure false matches on
_FEWEST_REPEATED = 20  # people with several templates, to measure misses on
_NEAR = 0.05  # to a threshold, in cosine
_MAYBE_ALIKE = 50  # so many people may all share their gender and ethnicity


@dataclass(frozen=True)
class Scores:
    """Of one kind of template, such as raw ones or those of one level of privacy."""

    expected: Rates  # as the modules measured them, on other people
    impostor_counts: Array | None = None  # histograms of the store's own pairs
    genuine_counts: Array | None = None

    @classmethod
    def measure(cls, expected: Rates, probes: Matrix, stored: Matrix, people: Array) -> "Scores":
        photos = np.bincount(people)
        if len(photos) < FEWEST_PEOPLE and (photos > 1).sum() < _FEWEST_REPEATED:
            return cls(expected)
        impostors, genuine = score_counts(probes, people, others=stored)
        return cls(
            expected,
            impostors if len(photos) >= FEWEST_PEOPLE else None,
            genuine if (photos > 1).sum() >= _FEWEST_REPEATED else None,
        )

    @cached_property
    def impostors(self) -> Curve:
        counts = self.impostor_counts
        return self.expected.impostors if counts is None else impostor_curve(counts)

    def false_match_rate(self, threshold: float) -> float:
        return float(10 ** -self.impostors.rarity(np.array(threshold)))

    def miss_rate(self, threshold: float) -> float | None:
        if self.genuine_counts is None:
            return self.expected.miss_rate(threshold, easiest=True)
        return 1 - share_above(self.genuine_counts, threshold)

    def same_false_matches(self, before: "Scores", old: float) -> float:
        """The threshold here with the false match rate that `old` had before."""
        measured = self.impostors.equivalent(before.impostors, old)
        pairs = 0 if before.impostor_counts is None else before.impostor_counts.sum()
        if pairs * before.false_match_rate(old) >= PAIRS_IN_TAIL:
            return measured
        # Where the store has too few such pairs to count, the modules' larger sample has a say.
        return max(measured, self.expected.impostors.equivalent(before.expected.impostors, old))

    def same_misses(self, before: "Scores", old: float) -> float | None:
        """The threshold here that misses as many genuine pairs as `old` did, if that is known."""
        was, now = before.genuine_counts, self.genuine_counts
        if was is not None and now is not None:
            # Photos from one sitting are far more alike than the next probe will be, and so say
            # nothing of what happens near the threshold.
            near = share_above(was, old - _NEAR) - share_above(was, old + _NEAR)
            if near * was.sum() >= PAIRS_IN_TAIL:
                return float(exceeded(now, np.array(share_above(was, old))))
        percentiles = (
            (before.expected.easiest, self.expected.easiest),
            (before.expected.genuine, self.expected.genuine),
        )
        found = (np.interp(old, [-1, *a, 1], [-1, *b, 1]) for a, b in percentiles if a and b)
        return min(map(float, found), default=None)

    def default_threshold(self, people: int) -> float:
        """What a gallery of this many people would use for an ordinary face."""
        expected, people = self.expected, max(people, 1)
        curve = expected.alike if people < FEWEST_PEOPLE else expected.impostors
        return max(
            curve.at_least(self.impostors).threshold(SEARCH_FMR / people),
            expected.alike.threshold(SEARCH_FMR / min(people, _MAYBE_ALIKE)),
        )


def who_is_who(rows: Array, names: Sequence[str] | None, expected: Rates) -> Array:
    """A number a row, from 0. Rows are one person's if they are very alike, or share a name."""
    if len(rows) < 2:
        return np.zeros(len(rows), int)
    templates = unit(rows)
    if np.square(templates.mean(axis=0)).sum() > expected.impostors.threshold(1e-3):
        # The usual pair scores as strangers rarely do, so the store cannot show how they score.
        labels = names or link(templates, expected.impostors.threshold(1e-6))
        return np.unique(labels, return_inverse=True)[1]
    people = guess_people(templates)
    by_name: dict[str, list[int]] = {}
    for row, name in enumerate(names or ()):
        by_name.setdefault(name, []).append(row)
    for own in by_name.values():
        faces = np.unique(people[own])
        if 1 < len(faces) <= max(2, len(own) / 2):  # many faces share a name such as "unknown"
            people[np.isin(people, faces)] = faces[0]
    return np.unique(people, return_inverse=True)[1]
