"""Figures with their 95% intervals. The unit of evidence is a person, never a photo or a pair."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from aspecd_fr.templates import Array

ATTACKER_PEOPLE = 3000  # the upper end of an AUC allows for an attacker with so many labelled faces
_Z = float(ndtri(0.975))
_AUCS = np.linspace(0, 1, 2001)


@dataclass(frozen=True)
class Figure:
    """A measured `value`, and the interval from `low` to `high` in which the true one lies."""

    value: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        """The interval, as in `f"{figure:.2f}"`."""
        return f"{self.low:{form}} to {self.high:{form}}"

    @classmethod
    def of(cls, value: float, *ends: float) -> "Figure":
        """The smallest interval that holds the value and all of the ends."""
        return cls(*(round(float(own), 6) for own in (value, min(value, *ends), max(value, *ends))))


def rate_figure(errors: Array, trials: Array, fail_together: bool = True) -> Figure:
    """An error rate from each person's counts: Wilson's interval, for clustered trials.

    With no error to go by, `fail_together` says whether a person's trials count as one.
    """
    total = trials.sum()
    rate = errors.sum() / total
    worth = np.count_nonzero(trials) if fail_together else total
    # One hard face fails many trials, so they count as the independent ones that would vary alike.
    if variance := np.square(errors - rate * trials).sum() / total**2:
        worth = min(rate * (1 - rate) / variance, total)
    centre = rate + _Z**2 / (2 * worth)
    margin = _Z * np.sqrt(rate * (1 - rate) / worth + (_Z / (2 * worth)) ** 2)
    ends = np.array([centre - margin, centre + margin]) / (1 + _Z**2 / worth)
    return Figure.of(rate, *ends.clip(0, 1))


def auc_figure(auc: float, class_sizes: Array, attackers: int) -> Figure:
    """The best of so many attackers' AUCs, by Newcombe's score interval (2006, method 5)."""
    people, classes, true = class_sizes.sum(), len(class_sizes), _AUCS
    ties = 1 + (people / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    pairs = class_sizes * (people - class_sizes)
    variance = true * (1 - true) * ties * np.mean(1 / pairs) / (classes - 1)
    # Each fold also teaches the others, so a fluke between two people is counted twice.
    deviations = (auc - true) / np.sqrt(2 * variance + 1e-12)
    # Picking the best attacker favours lucky ones, so the lower end is corrected for their number.
    plausible = true[(deviations <= ndtri(1 - 0.025 / attackers)) & (deviations >= -_Z)]
    return Figure.of(auc, *plausible.clip(0.5))


def with_more_labels(auc: Figure, learnt_from: float) -> Figure:
    """Raise the upper end to what an attacker with `ATTACKER_PEOPLE` labelled faces could reach.

    An attacker's d' grows at most with the square root of the people whom it learns from.
    `benchmarks/figures/learning.py` checks that on public data.
    """
    growth = max(ATTACKER_PEOPLE / learnt_from, 1) ** 0.5
    return Figure.of(auc.value, auc.low, ndtr(ndtri(auc.high) * growth))


def suppression_rate(raw: Figure, protected: Figure) -> Figure | None:
    """The paper's equation 6. It is negative if protection does harm, and None if raw is unread."""
    if raw.low <= 0.5:
        return None

    def rate(before: float, after: float) -> float:
        return (before - after) / (before - 0.5)

    ends = rate(raw.high, protected.high), rate(raw.high, protected.low)
    return Figure.of(rate(raw.value, protected.value), *ends)
