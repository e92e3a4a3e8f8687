"""Measuring each protection on each population. The types are those of `results.json`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from aspecd_fr.audit.enrolling import enrolled
from aspecd_fr.audit.inputs import AuditInput
from aspecd_fr.audit.intervals import Figure
from aspecd_fr.audit.leakage import Leak, Leaks, balanced_leaks, unbalanced_leaks
from aspecd_fr.audit.population import Population
from aspecd_fr.audit.protections import Protection
from aspecd_fr.audit.recognition import (
    Errors,
    can_measure_misses,
    error_rates,
    gallery_errors,
)
from aspecd_fr.methods.contract import Module
from aspecd_fr.progress import say
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.templates import unit

# The modules know one in some tens of their photos, and a stranger's by a rare accident.
_FEWEST_KNOWN, _SHARE_KNOWN = 2, 0.005


@dataclass
class Findings:
    """Of one protection in one population. docs/audit.md describes each field."""

    attributes: dict[str, dict[str, Leak]] = field(default_factory=dict)
    verification: dict[str, dict[str, Figure]] = field(default_factory=dict)
    gallery: dict[str, Errors] = field(default_factory=dict)
    batch: int = 0


@dataclass(frozen=True)
class Measured:
    """One method at one privacy level or strength."""

    name: str
    privacy: str | None
    strength: float | None
    suppress: tuple[str, ...]
    modules: dict[str, Any] | None
    fitted_to_these_people: bool
    headline: Findings  # each leak where it is worst, and the cost where it is best known
    populations: dict[str, Findings]

    @property
    def title(self) -> str:
        setting = f"strength {self.strength:g}" if self.strength else self.privacy
        return f"{self.name}, {setting}" if setting else self.name


@dataclass(frozen=True)
class _Raw:
    one_template: Leaks
    worst: Leaks
    rates: dict[str, Figure]


def measure(
    given: AuditInput,
    populations: Sequence[Population],
    protections: Sequence[Protection],
    seed: int,
) -> list[Measured]:
    raw = [_raw(population, protections[0].module, given.named) for population in populations]
    rows, results = set(given.faces.fingerprint(None)), []
    for protection in protections:
        modules = protection.protector and protection.protector.modules
        found = {
            population.name: _findings(population, protection, before, seed)
            for population, before in zip(populations, raw, strict=True)
        }
        known = len(rows & set(protection.fitted_on))
        results.append(
            Measured(
                name=protection.name,
                privacy=modules.privacy if modules else None,
                strength=protection.strength,
                suppress=protection.suppress,
                modules=_described(modules) if modules else None,
                fitted_to_these_people=known >= max(_FEWEST_KNOWN, _SHARE_KNOWN * len(rows)),
                headline=_headline(found, populations),
                populations=found,
            )
        )
    return results


def _raw(population: Population, module: Module | None, named: bool) -> _Raw:
    """The modules are public, and their classifier reads raw templates too."""
    say(f"Attacking the raw templates of {population.name}")
    leaks = unbalanced_leaks(population, population.raw, module) if population.labels else ({}, {})
    # People who are grouped by likeness lack the hard photos on which misses happen.
    mated = named and can_measure_misses(population.people)
    return _Raw(*leaks, error_rates(population.raw, population.people) if mated else {})


def _findings(population: Population, protection: Protection, raw: _Raw, seed: int) -> Findings:
    protector, found = protection.protector, Findings()
    level = f" at {protector.modules.privacy} privacy" if protector else ""
    say(f"Attacking the templates of {population.name}: {protection.name}{level}")
    templates, leaks = protection.templates_of(population), {}
    gallery = protector and enrolled(protector, population.raw, population.people, seed)
    found.batch = gallery.batch if gallery else 0
    if population.labels:
        alone = unbalanced_leaks(population, templates, protection.module)
        leaks["one_template"], leaks["worst"] = alone
        if protector and gallery and gallery.batch:
            together = balanced_leaks(population, protector, templates, gallery, seed)
            leaks["stored"], leaks["acquaintance"] = together
        elif protector:
            leaks["stored"] = leaks["worst"]
    for name in population.labels:
        found.attributes[name] = {
            kind: own[name].against(
                (raw.one_template if kind == "one_template" else raw.worst)[name]
            )
            for kind, own in leaks.items()
        }
    if raw.rates:
        rates = error_rates(unit(templates), population.people)
        found.verification = {
            key: {"raw": raw.rates[key], "protected": rates[key]} for key in rates
        }
        found.gallery = gallery_errors(protector, population, seed) if protector else {}
    return found


def _headline(found: dict[str, Findings], populations: Sequence[Population]) -> Findings:
    most_pairs = found[max(populations, key=lambda own: own.repeats).name]
    headline = Findings({}, most_pairs.verification, most_pairs.gallery, most_pairs.batch)
    for findings in found.values():
        for name, leaks in findings.attributes.items():
            worst = headline.attributes.setdefault(name, {})
            for kind, leak in leaks.items():
                worst[kind] = max(worst.get(kind, leak), leak, key=lambda own: own.auc.value)
    return headline


def _described(modules: ModuleSet) -> dict[str, Any]:
    return {
        "method": modules.method,
        "version": modules.version,
        "privacy": modules.privacy,
        "digest": modules.digest,
        "recogniser": {"name": modules.recogniser.name, "digest": modules.recogniser.digest},
        "leaks": modules.leaks,
    }
