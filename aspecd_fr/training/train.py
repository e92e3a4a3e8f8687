"""A training run: set people aside, fit every profile, and measure its thresholds."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aspecd_fr.errors import InputError, require_extra
from aspecd_fr.methods.contract import Extending, FitOptions, LabelledTemplates, Module, version_of
from aspecd_fr.methods.registry import find_method
from aspecd_fr.names import DEFAULT_SUPPRESS, Profile
from aspecd_fr.packs import Recogniser
from aspecd_fr.progress import say
from aspecd_fr.protection.module_set import FittedProfile, ModuleSet
from aspecd_fr.templates import unit
from aspecd_fr.training.guarding import fit_guards, varying_axes
from aspecd_fr.training.measuring import measure_rates, ordinary_strangers, set_aside

MAX_ATTRIBUTES, MAX_ADDED = 4, 2
STRONG = 2.0  # times the strength, for strong privacy
# A fit holds something of each person's class. It is safe for them only if they far outnumber
# what it learns: by default a few means, each as long as a template.
_PEOPLE_A_VALUE = 3


@dataclass(frozen=True)
class Training:
    modules: ModuleSet
    fitted: LabelledTemplates
    aside: LabelledTemplates


def fit_options(seed: int, device: str, strength: float = 1.0) -> FitOptions:
    if not 0.05 <= strength <= 20 or seed < 0:
        raise InputError("the strength must be between 0.05 and 20, and the seed not negative")
    require_extra("train", "torch", "sklearn")
    import torch

    on_gpu = device != "cpu" and torch.cuda.is_available()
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
    privacy: str = "standard",
) -> Training:
    """Fit a profile for each combination of the attributes."""
    require_people(faces.size, people_needed(method_name, faces.templates.shape[1]))
    if not 1 <= len(attributes) <= MAX_ATTRIBUTES:
        raise InputError(f"train takes 1 to {MAX_ATTRIBUTES} attributes, not {len(attributes)}")
    if privacy == "strong":
        options = replace(options, strength=STRONG * options.strength)
    method = find_method(method_name)
    rows = set_aside(faces, options.seed)
    fitted, aside = faces.take(~rows), faces.take(rows)
    _require_classes(fitted, attributes)
    ordered, modules = bool(getattr(method, "ordered", False)), {}
    for profile in _profiles(attributes, ordered):
        say(f"Fitting {','.join(profile)}, for {privacy} privacy")
        modules[profile] = method.load(method.fit(fitted, profile, options).arrays())
    named = method_name, version_of(method), ordered, recogniser
    result = measured(*named, modules, fitted, aside, options.seed)
    return Training(replace(result, privacy=privacy), fitted, aside)


def extend(faces: LabelledTemplates, attributes: Sequence[str], base: ModuleSet) -> Training:
    """Add attributes to modules that exist. Their thresholds stand, since so little changes."""
    method = find_method(base.method)
    assert isinstance(method, Extending)
    added = [name for name in attributes if name not in base.strictest]
    if len(base.strictest) + len(added) > MAX_ATTRIBUTES + MAX_ADDED:
        raise InputError(f"modules can know at most {MAX_ATTRIBUTES + MAX_ADDED} attributes")
    _require_classes(faces, added)
    faces = replace(faces, labels={name: faces.labels[name] for name in added})
    for column in faces.labels.values():
        require_people(
            faces.take(column != "").size, _PEOPLE_A_VALUE * base.principal_axes.shape[1]
        )
    mildest = max(base.profiles.values(), key=lambda own: sum(own.rates.alike.scores))
    profiles = {
        profile: FittedProfile(
            method.extend(base.module(base.strictest), faces, profile).arrays(),
            base.profiles.get(tuple(n for n in profile if n not in added), mildest).rates,
        )
        for profile in _profiles([*base.strictest, *added], ordered=False)
    }
    # The new attributes are hidden as well as the usual ones, never instead of them.
    usual = [name for name in DEFAULT_SUPPRESS if name in base.strictest]
    modules = replace(
        base,
        version=version_of(method),
        profiles=profiles,
        default=tuple(sorted({*usual, *attributes})),
    )
    return Training(modules, faces, faces.take(np.arange(0)))


def measured(
    method: str,
    version: int,
    ordered: bool,
    recogniser: Recogniser,
    modules: Mapping[Profile, Module],
    fitted: LabelledTemplates,
    aside: LabelledTemplates,
    seed: int,
) -> ModuleSet:
    """Fitted modules, the strictest first, with their guards and thresholds."""
    say("Measuring thresholds")
    guards = fit_guards(fitted, list(modules.values()), seed)
    assert guards.raw_gauge
    people, crowd = ordinary_strangers(fitted, aside, guards.raw_gauge)
    whole = fitted.undamaged()
    sample = whole.templates[:: max(1, len(whole) // 2000)]
    return ModuleSet(
        method=method,
        version=version,
        ordered=ordered,
        recogniser=recogniser,
        length=fitted.templates.shape[1],
        profiles={
            profile: FittedProfile(module.arrays(), measure_rates(module, people, crowd))
            for profile, module in modules.items()
        },
        raw_rates=measure_rates(None, people, crowd),
        principal_axes=varying_axes(
            np.concatenate([unit(own(sample)) for own in modules.values()])
        ),
        guards=guards,
        default=None if DEFAULT_SUPPRESS in modules else next(iter(modules)),
        fitted_on=whole.fingerprint(),
    )


def _profiles(attributes: Sequence[str], ordered: bool) -> list[Profile]:
    choose = itertools.permutations if ordered else itertools.combinations
    names = list(attributes) if ordered else sorted(attributes)
    return [profile for size in range(len(names), 0, -1) for profile in choose(names, size)]


def _require_classes(faces: LabelledTemplates, attributes: Sequence[str]) -> None:
    for name in attributes:
        if len(set(faces.labels.get(name, np.array([""])).tolist()) - {""}) < 2:
            raise InputError(f"these people show fewer than two classes of {name}")
