"""Measured error rates of one profile: from a false match rate to a threshold, and back."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.templates import Array

VERIFY_FMR = 1e-4
SEARCH_FMR = 1e-3

# Curves hold a threshold for each of these rates: 10^-0.5 to 10^-14, in half powers of ten.
RATES = 10.0 ** -np.arange(0.5, 14.5, 0.5)
MISS_RATES = np.linspace(0, 1, 101)
DEVIATIONS = np.array([-NormalDist().inv_cdf(rate) for rate in RATES])


@dataclass(frozen=True)
class Curve:
    """The score that impostors exceed at each of `RATES`."""

    scores: tuple[float, ...]

    def __post_init__(self) -> None:
        values = np.array(self.scores, float)
        rising = values.shape == RATES.shape and np.all(np.diff(values) >= 0)
        if not rising or not np.all(np.abs(values) <= 1):
            raise ValueError("its thresholds are not a rising curve of cosines")

    def threshold(self, rate: float) -> float:
        return float(np.interp(-np.log10(rate), -np.log10(RATES), self.scores))

    def rarity(self, scores: Array) -> Array:
        """-log10 of the false match rate at each score, extended in a line past both ends."""
        inside = np.interp(scores, self.scores, -np.log10(RATES))
        return np.asarray(inside + scores - np.clip(scores, self.scores[0], self.scores[-1]))

    def equivalent(self, other: "Curve", score: float) -> float:
        """The score here with the rate that `score` has on the other curve."""
        return float(np.interp(score, [-1, *other.scores, 1], [-1, *self.scores, 1]))

    def at_least(self, other: "Curve") -> "Curve":
        return Curve(tuple(np.maximum(self.scores, other.scores).tolist()))


@dataclass(frozen=True)
class Rates:
    """Measured on people whom the module was not fitted to."""

    impostors: Curve  # of the worst population
    alike: Curve  # impostors who share their target's gender and ethnicity
    # Percentiles 0 to 100 in the hardest population and the easiest; empty without such pairs.
    genuine: tuple[float, ...]
    easiest: tuple[float, ...]
    people: int

    def to_verify(self, fmr: float | None, score_shift: float) -> float:
        return lifted(self.alike.threshold(checked_rate(fmr, VERIFY_FMR)), score_shift)

    def miss_rate(self, threshold: float, easiest: bool = False) -> float | None:
        scores = self.easiest if easiest else self.genuine
        return float(np.interp(threshold, scores, MISS_RATES)) if scores else None


def lifted(threshold: float, score_shift: float) -> float:
    """The threshold for a face with this score shift, given that for an ordinary face."""
    return threshold + (1 - threshold) * score_shift


def checked_rate(rate: float | None, default: float) -> float:
    if rate is None:
        return default
    if not 1e-9 <= rate <= 0.3:
        raise InputError(f"a false match rate must be between 1e-9 and 0.3, not {rate}")
    return rate
