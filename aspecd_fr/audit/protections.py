"""What an audit measures: modules, methods fitted for the occasion, or another program's output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from aspecd_fr.audit.population import Population
from aspecd_fr.errors import InputError
from aspecd_fr.files import StrPath
from aspecd_fr.methods.contract import LabelledTemplates, Module
from aspecd_fr.methods.registry import DEFAULT_METHOD, find_method
from aspecd_fr.names import Profile, Suppress
from aspecd_fr.progress import say
from aspecd_fr.protection.catalogue import modules_for_pack, named_modules
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.protector import Protector
from aspecd_fr.templates import Array, Matrix, check_templates, unit
from aspecd_fr.training.train import fit_options

MAX_LENGTH = 4096  # of another program's templates; the attackers' time grows with its cube


@dataclass(frozen=True)
class Protection:
    """One way of protecting the audited people's templates."""

    name: str
    suppress: Profile
    templates_of: Callable[[Population], Matrix]
    module: Module | None = None
    fitted_on: tuple[int, ...] = ()
    strength: float | None = None
    protector: Protector | None = None  # only with one can a gallery be made


def find_modules(
    places: Sequence[StrPath], methods: Sequence[str], pack: StrPath | None, privacy: str | None
) -> list[ModuleSet]:
    """The modules in each place, and the shipped ones of each method that no place holds."""
    if len(places) == 1 and methods:  # one folder can hold several methods' modules
        return [named_modules(places[0], name, privacy) for name in methods]
    found = [named_modules(place, None, privacy) for place in places]
    missing = [name for name in methods if all(name != modules.method for modules in found)]
    wanted = missing if methods or found else [DEFAULT_METHOD]
    return found + [modules_for_pack(pack, name, None, privacy) for name in wanted]


def of_modules(
    sets: Sequence[ModuleSet], suppress: Suppress | None, every_level: bool
) -> list[Protection]:
    """Each set at its own level, and then at its others."""
    protections, methods = [], [modules.method for modules in sets]
    for number, modules in enumerate(sets, 1):
        name = modules.method + f" {number}" * (methods.count(modules.method) > 1)
        for level in dict.fromkeys([modules.privacy, *(modules.privacies if every_level else ())]):
            protector = Protector(suppress, modules=modules.at_privacy(level))
            if not protector.suppress:
                raise InputError("this protector suppresses nothing; name what to suppress")
            module = protector.modules.module(protector.suppress)
            described = name, protector.suppress, partial(_applied, module), module
            protections.append(Protection(*described, modules.fitted_on, protector=protector))
    return protections


def fitted(
    methods: Sequence[str],
    faces: LabelledTemplates,
    suppress: Profile,
    strengths: Sequence[float],
    seed: int,
    device: str,
) -> list[Protection]:
    """Each method at each strength; strength 1, or the nearest to it, comes first."""
    protections, fitted_on = [], faces.undamaged().fingerprint()
    for name, method in [(name, find_method(name)) for name in methods]:
        for strength in sorted(strengths, key=lambda value: max(value, 1 / max(value, 1e-9))):
            say(f"Fitting {name} at strength {strength:g}")
            module = method.fit(faces, suppress, fit_options(seed, device, strength, name))
            described = name, suppress, partial(_applied, module), module
            protections.append(Protection(*described, fitted_on, strength))
    return protections


def of_templates(protected: Array, rows: int, suppress: Profile) -> Protection:
    """What another program made of the raw templates, row for row. Their lengths are kept."""
    check_templates(protected)
    if len(protected) != rows:
        raise InputError(
            f"there are {len(protected):,} protected templates and {rows:,} raw ones; they must "
            "be of the same photos, row for row"
        )
    if protected.shape[1] > MAX_LENGTH:
        raise InputError(f"the protected templates are longer than the limit of {MAX_LENGTH:,}")
    return Protection("protected", suppress, lambda own: np.array(protected[own.rows], np.float32))


def _applied(module: Module, population: Population) -> Matrix:
    return unit(module(population.raw))
