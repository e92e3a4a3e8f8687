"""Measuring a module's thresholds on people who were set aside from its fit."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.methods.contract import LabelledTemplates, Module
from aspecd_fr.names import Profile
from aspecd_fr.numeric.people import distinct_people, mean_by, repeat_bound
from aspecd_fr.progress import say, track
from aspecd_fr.protection.module_set import FittedProfile, Level
from aspecd_fr.templates import Array, Matrix, unit
from aspecd_fr.thresholds.impostors import crowd_counts, exceeded, impostor_curve, score_counts
from aspecd_fr.thresholds.quality import QualityModel
from aspecd_fr.thresholds.rates import MISS_RATES, RATES, Curve, Rates
from aspecd_fr.training.guarding import fit_guards, varying_axes
from aspecd_fr.training.labels import demographic_groups

_MOST_IN_CROWD = 60_000
_FEWEST_PAIRS, _FEWEST_GENUINE = 500, 50
# People in all, and the most from one population. Fewer do where each has many photos.
_ALL_ASIDE, _PEOPLE_ASIDE, _FEWEST_ASIDE = 7000, 1200, 24
_MARGIN = 1.4  # a few thousand people measure a rate only roughly, so thresholds aim this far lower
_ORDINARY = 0.04  # a face with a larger score shift gets a threshold of its own


def set_aside(faces: LabelledTemplates, seed: int) -> Array:
    """Which rows to keep from the fit: whole people, from every population."""
    generator, chosen, whole = np.random.default_rng(seed), [], faces.undamaged()
    sources = np.unique(whole.sources)
    most = min(_PEOPLE_ASIDE, _ALL_ASIDE / len(sources))
    for source in sources:
        people = np.unique(whole.people[whole.sources == source])
        photos = (whole.sources == source).sum() / len(people)
        count = int(min(max(most / photos**1.25, _FEWEST_ASIDE), len(people) / 5))
        chosen.append(generator.permutation(people)[:count])
    return np.isin(faces.people, np.concatenate(chosen))


def measure_levels(
    modules: Mapping[str, Mapping[Profile, Module]],
    fitted: LabelledTemplates,
    aside: LabelledTemplates,
    seed: int,
) -> tuple[dict[str, Level], Rates]:
    """Each level with its guards and thresholds, and the rates of raw templates.

    `modules` are by level of privacy and then by profile, the strictest first.
    """
    say("Learning to tell poor faces")
    guards = fit_guards(fitted, {level: list(own.values()) for level, own in modules.items()}, seed)
    quality = guards["standard"].raw_gauge
    assert quality
    people, crowd = _ordinary_strangers(fitted, aside, quality)
    sample = fitted.undamaged().thinned(2000).templates
    profiles: dict[str, dict[Profile, FittedProfile]] = {privacy: {} for privacy in modules}
    every = [(privacy, *entry) for privacy, own in modules.items() for entry in own.items()]
    for privacy, profile, module in track(every, "measuring thresholds", unit="profiles"):
        rates = _measure_rates(module, people, crowd)
        profiles[privacy][profile] = FittedProfile(module.arrays(), rates)
    levels = {}
    for privacy, own in modules.items():
        axes = varying_axes(np.concatenate([unit(module(sample)) for module in own.values()]))
        levels[privacy] = Level(profiles[privacy], axes, guards[privacy])
    return levels, _measure_rates(None, people, crowd)


def _ordinary_strangers(
    fitted: LabelledTemplates, aside: LabelledTemplates, quality: QualityModel
) -> tuple[LabelledTemplates, LabelledTemplates]:
    """The ordinary faces of those set aside, and a crowd from the fit. Nobody has two names."""
    crowd = fitted.undamaged().thinned(_MOST_IN_CROWD)
    aside, crowd = _ordinary(aside.undamaged(), quality), _ordinary(crowd, quality)
    (theirs, person), (ours, own) = _person_means(crowd), _person_means(aside)
    bound = repeat_bound(aside.templates)
    closest = np.concatenate([(theirs[rows] @ ours.T).max(axis=1) for rows in chunks(len(theirs))])
    return aside.take(distinct_people(ours)[own]), crowd.take(closest[person] < bound)


def _measure_rates(
    protect: Module | None, aside: LabelledTemplates, crowd: LabelledTemplates
) -> Rates:
    """Each curve is the worst population's. Look-alikes are rare, so the people also meet a crowd.

    Raw templates' curve over all impostors is the mildest one's instead: an app's old threshold is
    read off it, and must not be taken for laxer than it was.
    """
    templates, many = (
        unit(protect(f.templates)) if protect else f.templates for f in (aside, crowd)
    )
    groups, crowd_groups = demographic_groups(aside), demographic_groups(crowd)
    impostors, alike, genuine = [], [], []
    for source in np.unique(aside.sources):
        rows, among = aside.sources == source, crowd.sources == source
        others, own = score_counts(templates[rows], aside.people[rows])
        impostors.append(others + crowd_counts(templates[rows], many[among]))
        alike.append(score_counts(templates[rows], aside.people[rows], groups[rows])[0])
        for group in np.unique(groups[rows]):
            like = many[among & (crowd_groups == group)]
            alike[-1] += crowd_counts(templates[rows & (groups == group)], like)
        if own.sum() >= _FEWEST_GENUINE:
            genuine.append(exceeded(own, 1 - MISS_RATES))
    everyone, within = _curves(impostors), _curves(alike)
    worst = reduce(Curve.at_least, everyone)
    mildest = Curve(tuple(np.min([curve.scores for curve in everyone], axis=0).tolist()))
    return Rates(
        impostors=worst if protect else mildest,
        alike=_with_margin(reduce(Curve.at_least, within, worst)),
        genuine=tuple(np.min(genuine, axis=0).round(4).tolist()) if genuine else (),
        easiest=tuple(np.max(genuine, axis=0).round(4).tolist()) if genuine else (),
        people=len(np.unique(aside.people)),
    )


def _with_margin(curve: Curve) -> Curve:
    return Curve(tuple(round(curve.threshold(rate / _MARGIN), 4) for rate in RATES))


def _ordinary(faces: LabelledTemplates, quality: QualityModel) -> LabelledTemplates:
    """A population that is mostly not, such as babies, is left out: the rest are underrated."""
    score_shift = quality(faces.templates)
    ordinary = score_shift <= max(_ORDINARY, np.median(score_shift))
    for source in np.unique(faces.sources):
        ordinary[faces.sources == source] &= ordinary[faces.sources == source].mean() >= 0.5
    return faces.take(ordinary)


def _person_means(faces: LabelledTemplates) -> tuple[Matrix, Array]:
    """Each person's mean template, and each row's person."""
    person = np.unique(faces.people, return_inverse=True)[1]
    return mean_by(faces.templates, person), person


def _curves(histograms: list[Array]) -> list[Curve]:
    large = [counts for counts in histograms if counts.sum() >= _FEWEST_PAIRS]
    return [impostor_curve(counts) for counts in large or [np.sum(histograms, axis=0)]]
