"""What `aspecd-fr audit` does with its options."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from aspecd_fr.audit import subjects
from aspecd_fr.audit.evidence import Labelling, from_photos, from_templates
from aspecd_fr.audit.report import audit_into
from aspecd_fr.errors import InputError
from aspecd_fr.methods.contract import Classifying
from aspecd_fr.methods.registry import DEFAULT_METHOD
from aspecd_fr.names import attributes
from aspecd_fr.protection.catalogue import modules_for_pack, named_modules
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.readers.template_files import load_raw
from aspecd_fr.templates import check_templates
from aspecd_fr.training.labels import read_labelled


@dataclass(frozen=True)
class AuditJob:
    people: str  # a file of raw templates, or a folder of photos
    out: str
    labels: str | None = None
    suppress: str | None = None
    method: str | None = None
    modules: Sequence[str] | None = None
    fit: Sequence[str] | None = None
    strengths: str | None = None
    privacy: str | None = None
    encoding: str | None = None
    pack: str | None = None
    device: str = "auto"
    seed: int = 0

    def run(self) -> dict[str, Any]:
        if self.strengths and not self.fit:
            raise InputError("--strengths goes with --fit")
        if Path(self.out).is_file():
            raise InputError(f"{self.out} is a file; --out names a folder")
        compared = self._existing()
        sets = [subject.modules for subject in compared if subject.modules]
        suppress = compared[0].suppress if compared else attributes(self.suppress)
        labelling = Labelling(self.labels, self.encoding, suppress, partial(self._guesser, sets))
        if Path(self.people).is_dir():
            evidence = from_photos(self.people, labelling, sets, self.pack, self.device)
        else:
            evidence = from_templates(self.people, labelling, sets)
        if self.fit:
            others = load_raw(self.fit[0])
            check_templates(others, evidence.faces.templates.shape[1])
            fitting = read_labelled(others, self.fit[1], suppress, self.encoding)
            compared += subjects.fitted(
                self._methods() or [DEFAULT_METHOD],
                fitting,
                suppress,
                self._strengths(),
                self.seed,
                self.device,
            )
        return audit_into(self.out, evidence, compared, self.seed)

    def _guesser(self, sets: Sequence[ModuleSet]) -> ModuleSet:
        able = (own for own in sets if isinstance(own.module(own.strictest), Classifying))
        return next(able, None) or modules_for_pack(self.pack, None, None)

    def _existing(self) -> list[subjects.Subject]:
        """Named modules and, unless they are to be fitted, each method's shipped ones."""
        places, methods = self.modules or (), [] if self.fit else self._methods()
        if len(places) == 1 and methods:  # one folder can hold several methods' modules
            return [
                subjects.existing(named_modules(places[0], name, self.privacy), self.suppress)
                for name in methods
            ]
        sets = [named_modules(place, None, self.privacy) for place in places]
        named = {modules.method for modules in sets}
        wanted = methods or ([] if sets or self.fit else [DEFAULT_METHOD])
        sets += [
            modules_for_pack(self.pack, name, None, self.privacy)
            for name in wanted
            if name not in named
        ]
        names = [modules.method for modules in sets]
        return [
            subjects.existing(
                modules, self.suppress, f"{name} {number}" if names.count(name) > 1 else name
            )
            for number, (name, modules) in enumerate(zip(names, sets, strict=True), 1)
        ]

    def _methods(self) -> list[str]:
        return [name.strip() for name in (self.method or "").split(",") if name.strip()]

    def _strengths(self) -> list[float]:
        try:
            return [float(text) for text in (self.strengths or "0.5,1,2").split(",")]
        except ValueError:
            raise InputError(f"--strengths takes numbers, not {self.strengths!r}") from None
