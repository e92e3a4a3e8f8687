"""A training run: set people aside, fit every profile, and measure its thresholds."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.methods.aspecd import Aspecd
from aspecd_fr.methods.contract import (
    Extending,
    FitOptions,
    LabelledTemplates,
    Method,
    Module,
    Nested,
    version_of,
)
from aspecd_fr.methods.registry import DEFAULT_METHOD, find_method
from aspecd_fr.methods.transport import Transport
from aspecd_fr.names import DEFAULT_SUPPRESS, PRIVACIES, Profile
from aspecd_fr.packs import Recogniser
from aspecd_fr.progress import say
from aspecd_fr.protection.module_set import FittedProfile, Level, ModuleSet
from aspecd_fr.training.measuring import measure_levels, set_aside

MAX_ATTRIBUTES, MAX_ADDED = 4, 2
_STRENGTHS = {"light": 0.5, "strong": 2.0}  # for a method that needs a fit for each level
# A fit holds something of each person's class. It is safe for them only if they far outnumber
# what it learns: by default a few means, each as long as a template.
_PEOPLE_A_VALUE = 3


@dataclass(frozen=True)
class Training:
    modules: ModuleSet
    fitted: LabelledTemplates
    aside: LabelledTemplates


def fit_options(
    seed: int, device: str, strength: float = 1.0, method_name: str = DEFAULT_METHOD
) -> FitOptions:
    """Checked now, so that a missing package or GPU does not show only after the long part."""
    if not 0.05 <= strength <= 20 or seed < 0:
        raise InputError("the strength must be between 0.05 and 20, and the seed not negative")
    method = find_method(method_name)
    if isinstance(method, Aspecd):
        method.require_packages()
    if isinstance(method, Transport) or device == "cpu":  # transport has no use for a GPU
        return FitOptions(seed, "cpu", strength)
    on_gpu = bool(find_spec("torch")) and import_module("torch").cuda.is_available()
    if device == "cuda" and not on_gpu:
        raise InputError("torch cannot use CUDA here; install a CUDA build of it, or use the CPU")
    return FitOptions(seed, "cuda" if on_gpu else "cpu", strength)


def people_needed(method_name: str, length: int) -> int:
    own = getattr(find_method(method_name), "people_needed", None)
    return int(own(length)) if own else _PEOPLE_A_VALUE * length


def require_people(people: int, needed: int, at_most: bool = False) -> None:
    if people < needed:
        raise InputError(
            f"too few people to train on: there are {'at most ' * at_most}{people:,}, and "
            f"{needed:,} are needed. A fit to fewer would give those people's classes away",
            code="too_few_people",
        )


def train(
    faces: LabelledTemplates,
    attributes: Sequence[str],
    method_name: str,
    recogniser: Recogniser,
    options: FitOptions,
    existing: ModuleSet | None = None,
) -> Training:
    """Fit a profile for each combination of the attributes, at every level of privacy.

    If `existing` modules are of an earlier version, the method may stay comparable with them.
    """
    length = faces.templates.shape[1]
    require_people(faces.size, people_needed(method_name, length))
    if not 1 <= len(attributes) <= MAX_ATTRIBUTES:
        raise InputError(f"train takes 1 to {MAX_ATTRIBUTES} attributes, not {len(attributes)}")
    method = find_method(method_name)
    if existing and existing.version < version_of(method) and existing.length == length:
        options = replace(options, previous=existing.module(existing.strictest))
    rows = set_aside(faces, options.seed)
    fitted, aside = faces.take(~rows), faces.take(rows)
    _require_classes(fitted, attributes)
    ordered = bool(getattr(method, "ordered", False))
    say(f"Fitting {method_name} to {fitted.size:,} people")
    profiles = _profiles(attributes, ordered)
    fits = {profile: _fit_levels(method, fitted, profile, options) for profile in profiles}
    modules = {privacy: {name: fits[name][privacy] for name in profiles} for privacy in PRIVACIES}
    levels, raw_rates = measure_levels(modules, fitted, aside, options.seed)
    result = ModuleSet(
        method=method_name,
        version=version_of(method),
        ordered=ordered,
        recogniser=recogniser,
        length=length,
        raw_rates=raw_rates,
        **vars(levels.pop("standard")),
        other_levels=levels,
        default=None if DEFAULT_SUPPRESS in profiles else profiles[0],
        fitted_on=fitted.undamaged().fingerprint(),
    )
    return Training(result, fitted, aside)


def extend(faces: LabelledTemplates, attributes: Sequence[str], base: ModuleSet) -> Training:
    """Add attributes to modules that exist. Their thresholds stand, since so little changes."""
    method = find_method(base.method)
    assert isinstance(method, Extending)
    added = [name for name in attributes if name not in base.strictest]
    if len(base.strictest) + len(added) > MAX_ATTRIBUTES + MAX_ADDED:
        raise InputError(f"modules can know at most {MAX_ATTRIBUTES + MAX_ADDED} attributes")
    _require_classes(faces, added)
    faces = replace(faces, labels={name: faces.labels[name] for name in added})
    base = base.at_privacy("standard") if "standard" in base.privacies else base
    for column in faces.labels.values():
        require_people(
            faces.take(column != "").size, _PEOPLE_A_VALUE * base.principal_axes.shape[1]
        )

    def extended(privacy: str, level: Level) -> Level:
        mildest = max(level.profiles.values(), key=lambda own: sum(own.rates.alike.scores))
        start, profiles = base.module(base.strictest), {}
        # One fit serves all levels of a nested method. Any other has a module for each.
        start = (
            start if isinstance(start, Nested) else base.at_privacy(privacy).module(base.strictest)
        )
        for profile in _profiles([*base.strictest, *added], ordered=False):
            module = method.extend(start, faces, profile)
            module = module.at_privacy(privacy) if isinstance(module, Nested) else module
            known = level.profiles.get(tuple(n for n in profile if n not in added), mildest)
            profiles[profile] = FittedProfile(module.arrays(), known.rates)
        return replace(level, profiles=profiles)

    levels = {privacy: extended(privacy, level) for privacy, level in base.levels.items()}
    # The new attributes are hidden as well as the usual ones, never instead of them.
    usual = [name for name in DEFAULT_SUPPRESS if name in base.strictest]
    modules = replace(
        base,
        version=version_of(method),
        profiles=levels.pop(base.privacy).profiles,
        other_levels=levels,
        default=tuple(sorted({*usual, *attributes})),
    )
    return Training(modules, faces, faces.take(np.arange(0)))


def _fit_levels(
    method: Method, faces: LabelledTemplates, profile: Profile, options: FitOptions
) -> dict[str, Module]:
    """A module for each level, as it will be once it has been stored and loaded."""
    standard, levels = method.fit(faces, profile, options), {}
    for privacy in PRIVACIES:
        if isinstance(standard, Nested):
            module = standard.at_privacy(privacy)
        elif privacy == "standard":
            module = standard
        else:
            strength = _STRENGTHS[privacy] * options.strength
            module = method.fit(faces, profile, replace(options, strength=strength))
        levels[privacy] = method.load(module.arrays())
    return levels


def _profiles(attributes: Sequence[str], ordered: bool) -> list[Profile]:
    choose = itertools.permutations if ordered else itertools.combinations
    names = list(attributes) if ordered else sorted(attributes)
    return [profile for size in range(len(names), 0, -1) for profile in choose(names, size)]


def _require_classes(faces: LabelledTemplates, attributes: Sequence[str]) -> None:
    for name in attributes:
        if len(set(faces.labels.get(name, np.array([""])).tolist()) - {""}) < 2:
            raise InputError(f"these people show fewer than two classes of {name}")
