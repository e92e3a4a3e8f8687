"""The post-processor: raw templates in, protected ones out."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError, ModulesError
from aspecd_fr.files import StrPath, refuse_to_overwrite
from aspecd_fr.methods.contract import Tightening
from aspecd_fr.names import Profile, Suppress, attributes
from aspecd_fr.protection import module_file
from aspecd_fr.protection.catalogue import modules_for_pack, named_modules, with_key
from aspecd_fr.protection.checking import checked_rows, keyless, marked_profile
from aspecd_fr.protection.keys import find_key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.templates import Array, Protected, as_templates, unit

_UNSEEN_SCORE_SHIFT = 0.05  # for a threshold that has to serve without seeing the face
_RAW_CAUTION = 2  # the gauges are for protected templates, and raw ones crowd more


@dataclass(frozen=True)
class Comparison:
    score: float
    threshold: float
    match: bool

    def __bool__(self) -> bool:
        return self.match


class Protector:
    """Removes the attributes in `suppress` from the templates of one recogniser."""

    def __init__(
        self,
        suppress: Suppress | None = None,
        *,
        method: str | None = None,
        modules: StrPath | ModuleSet | None = None,
        pack: StrPath | None = None,
        privacy: str | None = None,
        key: StrPath | None = None,
    ) -> None:
        found = modules_for_pack(pack, method, modules, privacy)
        self.modules: ModuleSet = found if found is modules and not key else with_key(found, key)
        self.modules.require_key()
        self.suppress: Profile = default_profile(self.modules, suppress)

    def __call__(self, templates: Any) -> Protected:
        """`(n, d)` or `(d,)` in, the same shape out, of unit length.

        Templates that these modules have protected are not protected twice: they come back as
        they are, or tightened if this protector suppresses more.
        """
        values = as_templates(templates)
        rows = protect_rows(self.modules, checked_rows(values, self.modules), self.suppress)
        return rows.reshape(values.shape)  # type: ignore[return-value]

    def __repr__(self) -> str:
        modules = self.modules
        return f"Protector({list(self.suppress)}, {modules.method}, {modules.recogniser.name})"

    def compare(self, first: Any, second: Any, fmr: float | None = None) -> Comparison:
        """Are two templates, raw or protected, of one person? The threshold follows their faces."""
        pair = [checked_rows(template, self.modules) for template in (first, second)]
        if any(len(rows) != 1 for rows in pair):
            raise InputError("compare takes one template on each side")
        one, other = (protect_rows(self.modules, rows, self.suppress)[0] for rows in pair)
        score_shift = np.mean([score_shifts(self.modules, rows) for rows in pair])
        return self.judge(float(one @ other), float(score_shift), fmr)

    def judge(self, score: float, score_shift: float, fmr: float | None) -> Comparison:
        score, threshold = round(score, 4), round(self._threshold(fmr, score_shift), 4)
        return Comparison(score, threshold, score >= threshold)

    def threshold(self, fmr: float | None = None, probe: Any = None) -> float:
        """The cosine that impostors of their target's gender and ethnicity reach at this rate.

        It follows the face of the template `probe`. Without one, it is for ordinary adults.
        """
        if probe is None:
            return self._threshold(fmr, _UNSEEN_SCORE_SHIFT * bool(self.modules.guards.raw_gauge))
        score_shift = score_shifts(self.modules, checked_rows(probe, self.modules))
        return self._threshold(fmr, float(score_shift.max(initial=0)))

    def equivalent_threshold(self, old: float) -> float:
        """The threshold with at most the false match rate that the cosine `old` had when raw."""
        if not -1 < old < 1:
            raise InputError(f"the old threshold must be a cosine between -1 and 1, not {old}")
        raw, own = (self.modules.rates(profile).impostors for profile in ((), self.suppress))
        return own.equivalent(raw, old)

    def save(self, path: StrPath) -> None:
        """Write one file with the modules, the profile and the thresholds; never over another."""
        saved = replace(self.modules, default=self.suppress)
        if not module_file.holds(Path(path), saved):
            refuse_to_overwrite(path)
            module_file.save(saved, path)

    @classmethod
    def load(cls, path: StrPath, key: StrPath | None = None) -> "Protector":
        return cls(modules=named_modules(path, None).unlocked(find_key(key), str(path)))

    def _threshold(self, fmr: float | None, score_shift: float) -> float:
        score_shift = score_shift if self.suppress else 1 - (1 - score_shift) ** _RAW_CAUTION
        return self.modules.rates(self.suppress).to_verify(fmr, score_shift)


def default_profile(modules: ModuleSet, suppress: Suppress | None) -> Profile:
    if suppress is None and modules.default is not None:
        return modules.profile(modules.default)
    return modules.profile(attributes(suppress))


def protect_rows(modules: ModuleSet, rows: Array, profile: Profile) -> Array:
    """`Protector`'s work, for rows that are checked already."""
    done = marked_profile(rows, modules)
    if not set(done) <= set(profile):
        raise InputError(
            f"these templates already have {','.join(done)} suppressed, which cannot be "
            f"undone to suppress only {','.join(profile) or 'none'}",
            code="cannot_loosen",
        )
    if not profile:  # nothing was removed, so they must not pass for protected
        return unit(rows)
    module, protected = modules.module(profile), np.empty(rows.shape, np.float32)
    for part in chunks(len(rows), 2048):
        values = keyless(rows[part], modules)
        if not done:
            values = module(values)
        elif done != profile and isinstance(module, Tightening):
            values = module.tighten(values, modules.module(done))
        elif done != profile:
            raise ModulesError(
                f"the method {modules.method} cannot tighten protected templates; "
                "it needs the photos or the raw templates",
                code="cannot_tighten",
            )
        protected[part] = modules.rotated(unit(values))
    return Protected.mark(protected, modules.digest, profile)


def score_shifts(modules: ModuleSet, rows: Array) -> Array:
    """For each checked row. A raw one tells more of its face than a protected one does."""
    guards = modules.guards
    gauge = guards.protected_gauge if isinstance(rows, Protected) else guards.raw_gauge
    return gauge(keyless(rows, modules)) if gauge and len(rows) else np.zeros(len(rows))
