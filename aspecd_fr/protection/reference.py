"""What the shipped modules leak and cost on public data, for a site too small to measure that.

`benchmarks/figures/tables.py` writes `reference.json`, and docs/results.md gives the method.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from aspecd_fr.names import DEFAULT_SUPPRESS, Profile
from aspecd_fr.protection.catalogue import named_modules
from aspecd_fr.protection.module_file import SHIPPED
from aspecd_fr.protection.module_set import ModuleSet

FIGURES = Path(__file__).with_suffix(".json")
_GRADES = (
    (0.65, "hard to read"),
    (0.8, "partly readable"),
    (0.95, "readable for most people"),
    (1.0, "easy to read"),
)


@dataclass(frozen=True)
class Reference:
    """The figures of one privacy level. Each AUC is the worst among the left-out populations."""

    raw_missed: float  # the share of genuine pairs of clear photos, at 1 false match in 10,000
    missed: float
    raw_aucs: Mapping[str, float]  # by attribute
    aucs: Mapping[str, Mapping[str, float]]  # by attribute and batch size; 0 is unbalanced

    def auc(self, attribute: str, batch: int = 0) -> float | None:
        """In the largest measured batch that is no larger than this one: small ones hide less."""
        sizes = [size for size in self.aucs.get(attribute, ()) if int(size) <= batch]
        return self.aucs[attribute][max(sizes, key=int)] if sizes else None


def reference_for(modules: ModuleSet) -> Reference | None:
    """None unless these are the shipped modules that were measured."""
    figures = json.loads(FIGURES.read_bytes())
    if (modules.recogniser.name, modules.method) != (figures["recogniser"], figures["method"]):
        return None
    shipped = named_modules(SHIPPED / modules.recogniser.name, modules.method)
    if modules.privacy not in shipped.privacies:
        return None
    if shipped.at_privacy(modules.privacy).keyless_digest != modules.keyless_digest:
        return None
    return Reference(**figures["levels"][modules.privacy])


def grade(auc: float) -> str:
    """An attacker's AUC in plain words."""
    return next(words for bound, words in _GRADES if round(auc, 2) <= bound)


def describe(modules: ModuleSet, profile: Profile = DEFAULT_SUPPRESS, batch: int = 0) -> list[str]:
    """Sentences on what to expect of these modules, for people balanced in a batch of this size."""
    reference = reference_for(modules)
    if reference is None:
        return [
            "No reference figures come with these modules. To see what they hide, run "
            "`aspecd-fr audit` on a few thousand people like yours."
        ]
    leaks = [
        f"To someone who can read the templates and has labelled faces of similar people, {name} "
        f"is {grade(auc)}. In the worst of our tests, such an attacker told two people of "
        f"different {name} apart {auc:.0%} of the time, against {reference.raw_aucs[name]:.0%} "
        "without protection and 50% by guessing."
        for name in profile
        if (auc := reference.auc(name, batch))
    ]
    cost = (
        f"Two clear photos of one person fail to match {reference.missed:.1%} of the time, against "
        f"{reference.raw_missed:.1%} without protection."
    )
    return [*leaks, cost]
