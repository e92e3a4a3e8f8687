"""The threshold that keeps an app working once its store is protected."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aspecd_fr.migration.metrics import Metric, OldThreshold
from aspecd_fr.migration.scores import Scores, who_is_who
from aspecd_fr.protection.protector import Protector, protect_rows
from aspecd_fr.protection.store_checking import Origin
from aspecd_fr.templates import Array, Matrix

SAMPLE = 4000  # rows whose pairs are scored
_RUN = 20  # rows are sampled in runs, since one person's usually lie together
_MARGIN = 0.005  # of cosine, so that the miss rate also holds on pairs that were not measured


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold, and the errors that it gives.

    Attributes:
        threshold: In the app's own metric.
        false_match_rate: The share of pairs of different people that match.
        miss_rate: The share of pairs of one person that do not; None if it is not known.
    """

    threshold: float
    false_match_rate: float
    miss_rate: float | None


@dataclass(frozen=True)
class Advice:
    """The advised threshold, beside the old one and the alternatives.

    Attributes:
        metric: "cosine", "l2", "l2-squared" or "cosine-distance".
        people: About how many people the store holds.
        old: The old threshold on the old templates; None if it was not given.
        advised: What the app should now use.
        equivalent: The new threshold with the old false match rate.
        light: What would be advised at light privacy, if the store could be made with it.
        keeps_miss_rate: False if that would have cost too many false matches.
        false_matches_measured: Whether false match rates are from the store's own people.
        misses_measured: The same for miss rates. Otherwise they are for clear photos of others.
    """

    metric: str
    people: int
    old: OperatingPoint | None
    advised: OperatingPoint
    equivalent: OperatingPoint | None
    light: OperatingPoint | None
    keeps_miss_rate: bool
    false_matches_measured: bool
    misses_measured: bool


@dataclass(frozen=True)
class Sample:
    """Some of a store's rows, before and after."""

    old: Array  # as the app has them
    new: Matrix  # as they are now stored
    probes: Matrix  # as the drop-in gives them, which differs only if the store was balanced
    names: Sequence[str] | None
    share: float  # of the store's rows


def sampled_rows(count: int, names: Sequence[str] | None) -> Array:
    """The numbers of at most `SAMPLE` rows, rising."""
    if count <= SAMPLE:
        return np.arange(count)
    runs = np.random.default_rng(0).choice(count // _RUN, SAMPLE // _RUN, replace=False)
    places = (runs[:, None] * _RUN + np.arange(_RUN)).ravel()
    return np.sort(np.argsort(names, kind="stable")[places] if names else places)


def advise(
    protector: Protector, origin: Origin, sample: Sample, metric: Metric, old: OldThreshold
) -> tuple[Advice, float | None]:
    """The advice, and the cosine that has the old false match rate."""
    modules, profile = protector.modules, protector.suppress
    # A record may hold its template twice, as `embedding` and as `normed_embedding`.
    kept = np.sort(np.unique(np.packbits(sample.old > 0, axis=1), axis=0, return_index=True)[1])
    rows, was = sample.old[kept], origin.level.rates(origin.suppress)
    people = who_is_who(rows, sample.names and [sample.names[row] for row in kept], was)
    size = round(len(set(people)) / sample.share)
    after = Scores.measure(modules.rates(profile), sample.probes[kept], sample.new[kept], people)
    before, so_far, equivalent = None, None, None
    if old.value is not None:
        before = Scores.measure(was, *metric.sides(rows), people), metric.to_cosine(old.value)
        so_far = _point(old.value, *before)
        equivalent = after.same_false_matches(*before)

    def point(scores: Scores, cosine: float) -> OperatingPoint:
        return _point(round(metric.for_protected(cosine), 4), scores, cosine)

    light = None
    if profile and not origin.suppress and "light" in modules.other_levels:
        lighter = modules.at_privacy("light")
        own = np.asarray(protect_rows(lighter, rows, profile))
        scores = Scores.measure(lighter.rates(profile), own, own, people)
        light = point(scores, _chosen(scores, before, size)[0])
    advised, keeps_miss_rate = _chosen(after, before, size)
    advice = Advice(
        metric=metric.name,
        people=size,
        old=so_far,
        advised=point(after, advised),
        equivalent=None if equivalent is None else point(after, equivalent),
        light=light,
        keeps_miss_rate=keeps_miss_rate,
        false_matches_measured=after.impostor_counts is not None,
        misses_measured=after.genuine_counts is not None,
    )
    return advice, equivalent


def _chosen(after: Scores, before: tuple[Scores, float] | None, people: int) -> tuple[float, bool]:
    """The cosine to advise, and whether it keeps the miss rate of the old one in `before`."""
    default = after.default_threshold(people)
    if before is None:
        return default, False
    equivalent, same_misses = after.same_false_matches(*before), after.same_misses(*before)
    if same_misses is None:
        return equivalent, False
    lowest = min(equivalent, default)
    return max(lowest, min(same_misses - _MARGIN, equivalent)), same_misses >= lowest


def _point(threshold: float, scores: Scores, cosine: float) -> OperatingPoint:
    return OperatingPoint(threshold, scores.false_match_rate(cosine), scores.miss_rate(cosine))
