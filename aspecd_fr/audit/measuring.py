"""Measuring each protection on each population. The types are those of `results.json`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from aspecd_fr.audit.enrolling import enrolled
from aspecd_fr.audit.inputs import AuditInput
from aspecd_fr.audit.intervals import Figure
from aspecd_fr.audit.leakage import Leak, balanced_leaks, unbalanced_leaks
from aspecd_fr.audit.population import Population
from aspecd_fr.audit.protections import Protection
from aspecd_fr.audit.recognition import Errors, can_measure_misses, error_rates, gallery_errors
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


def measure(
    given: AuditInput, populations: Sequence[Population], compared: Sequence[Protection], seed: int
) -> list[Measured]:
    # The modules are public, and their classifier reads raw templates too.
    plain = Protection("raw", (), lambda population: population.raw, compared[0].module)
    raw = {own.name: _findings(own, plain, None, given.named, seed) for own in populations}
    rows, results = set(given.faces.fingerprint(None)), []
    for protection in compared:
        modules = protection.protector.modules if protection.protector else None
        found = {
            own.name: _findings(own, protection, raw[own.name], given.named, seed)
            for own in populations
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


def _findings(
    people: Population, protection: Protection, raw: Findings | None, named: bool, seed: int
) -> Findings:
    """With no `raw` to compare with, these are the findings of the raw templates themselves."""
    protector, found, leaks = protection.protector, Findings(), {}
    level = f", {protector.modules.privacy}" if protector else ""
    say(f"Attacking the templates of {people.name}: {protection.name}{level}")
    templates = protection.templates_of(people)
    leaks["one_template"], leaks["worst"] = unbalanced_leaks(people, templates, protection.module)
    if protector:
        gallery = enrolled(protector, people.raw, people.people, seed)
        found.batch, leaks["stored"] = gallery.batch, leaks["worst"]
        if gallery.batch and people.labels:
            together = balanced_leaks(people, protector, templates, gallery, seed)
            leaks["stored"], leaks["acquaintance"] = together
    for name in people.labels:
        own = {kind: each[name] for kind, each in leaks.items()}
        before = raw.attributes[name] if raw else own
        found.attributes[name] = {k: own[k].against(before.get(k, before["worst"])) for k in own}
    # People who are grouped by likeness lack the hard photos on which misses happen.
    if named and can_measure_misses(people.people):
        for key, rate in error_rates(unit(templates), people.people).items():
            unprotected = raw.verification[key]["raw"] if raw else rate
            found.verification[key] = {"raw": unprotected, "protected": rate}
        found.gallery = gallery_errors(protector, people, seed) if protector else {}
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
