"""Raw templates in, protected ones out."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError, ModulesError
from aspecd_fr.files import StrPath, expand_user, refuse_to_overwrite
from aspecd_fr.methods.contract import Tightening
from aspecd_fr.names import Profile, Suppress, attributes
from aspecd_fr.protection import module_file
from aspecd_fr.protection.catalogue import modules_for_pack, named_modules, with_key
from aspecd_fr.protection.checking import checked_rows, keyless, marked_profile
from aspecd_fr.protection.keys import find_key
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.store_checking import require_made_by
from aspecd_fr.templates import Array, Protected, as_templates, unit

_UNSEEN_SCORE_SHIFT = 0.05  # for a threshold that has to serve without seeing the face
_RAW_CAUTION = 2  # the quality models predict protected scores, and raw ones shift further


@dataclass(frozen=True)
class Comparison:
    """The result of `Protector.compare`. It is true in an `if` when the templates match.

    Attributes:
        score: The cosine between the two protected templates.
        threshold: The score that a match needs, for these two faces.
        match: Whether the score reaches the threshold.

    Example:
        >>> raw = np.load("raw.npy")
        >>> same = aspecd_fr.Protector().compare(raw[0], raw[0])
        >>> same.score, same.match
        (1.0, True)
    """

    score: float
    threshold: float
    match: bool

    def __bool__(self) -> bool:
        return self.match


class Protector:
    """Removes chosen attributes from the templates of one recogniser. Call it like a function.

    Protected templates can be compared only with others from the same protector. An app with a
    store of its own should `save` its protector once, and `load` it at every start.

    Args:
        suppress: The attributes to remove, as a list or as "a,b": any of "ethnicity", "gender"
            and "age". The default is ethnicity and gender, or what a saved protector removes.
        method: "transport" (the default), "aspecd", or the name of a plugin's method.
        modules: A folder that `aspecd-fr train` wrote, or a saved protector. The default is the
            modules that are installed or shipped for the recogniser.
        pack: The name or folder of the InsightFace pack that makes the templates. The default is
            `ASPECD_FR_PACK`, or else "buffalo_sc".
        privacy: "light", "standard" (the default) or "strong". A stronger level hides more, and
            misses more genuine pairs.
        key: A file that `keygen` wrote. The templates are then rotated by it, so that they match
            no other store. The default is the file named in `ASPECD_FR_KEY`, if that is set.

    Attributes:
        suppress: The attributes that it removes.

    Raises:
        ModulesError: There are no modules for this recogniser, attribute or level. The message
            gives the command that makes them.
        SecretKeyError: The key cannot be read, or is not the one that a saved protector needs.

    Example:
        >>> protector = aspecd_fr.Protector(["age", "gender"], privacy="strong")
        >>> protector(np.load("raw.npy")).suppress
        ('age', 'gender')
    """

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
        has_its_key = isinstance(modules, ModuleSet) and not key
        self.modules: ModuleSet = found if has_its_key else with_key(found, key)
        self.modules.require_key()
        self.suppress: Profile = default_profile(self.modules, suppress)

    def __call__(self, templates: Any) -> Protected:
        """Protect templates, each on its own.

        Nothing is protected twice. Templates that these modules have protected come back as they
        are, or with more removed if this protector suppresses more or has a stronger level.

        Args:
            templates: An array of shape `(d,)` or `(n, d)`, an InsightFace `Face`, or a list of
                vectors or faces. They need not be normalised.

        Returns:
            An array of the same shape, in which each template has length 1.

        Raises:
            InputError: A row is not a template of this recogniser, or was protected by other
                modules, or raw and protected rows are mixed.

        Example:
            >>> aspecd_fr.Protector()(np.load("raw.npy")[0]).shape
            (512,)
        """
        values = as_templates(templates)
        rows = protect_rows(self.modules, checked_rows(values, self.modules), self.suppress)
        return rows.reshape(values.shape)  # type: ignore[return-value]

    def __repr__(self) -> str:
        modules = self.modules
        described = modules.method, modules.privacy, modules.recogniser.name
        return f"Protector({list(self.suppress)}, {', '.join(described)})"

    def check(self, store: Any) -> None:
        """Make sure that every template in an app's store is this protector's.

        Call it when the app starts. Raw templates, or those of another protector, would otherwise
        give wrong scores with no error.

        Args:
            store: The path of a store of any kind that `protect_store` reads, or the templates in
                memory: an array, a FAISS index, or dictionaries and lists that hold vectors.

        Raises:
            InputError: Some are not. The code is "not_protected" for raw templates,
                "mixed_templates" for a mixture, and "other_modules" or "foreign_template" for
                those of another protector or key.

        Example:
            >>> protector, raw = aspecd_fr.Protector(), np.load("raw.npy")
            >>> protector.check({"e017": protector(raw[0])})
            >>> protector.check({"e017": raw[0]})  # doctest: +ELLIPSIS
            Traceback (most recent call last):
            aspecd_fr.errors.InputError: the store holds raw templates...
        """
        require_made_by(store, self.modules, self.suppress)

    def compare(self, first: Any, second: Any, fmr: float | None = None) -> Comparison:
        """Check whether two templates are of the same person.

        The threshold adapts to the quality of the two faces, so that poor photos and young
        children do not match strangers more often than `fmr` allows.

        Args:
            first: A template or an InsightFace `Face`, raw or protected.
            second: The other one.
            fmr: The false match rate to accept. The default is 1e-4.

        Returns:
            The cosine `score`, the `threshold` for these faces, and `match`.

        Raises:
            InputError: A side is not exactly one template that this protector can take.

        Example:
            >>> import cv2
            >>> door, badge = (app.get(cv2.imread(f))[0] for f in ("door.jpg", "photos/e017/a.jpg"))
            >>> aspecd_fr.Protector().compare(door, badge).match
            True
        """
        pair = [checked_rows(template, self.modules) for template in (first, second)]
        if any(len(rows) != 1 for rows in pair):
            raise InputError("compare takes one template on each side")
        one, other = (protect_rows(self.modules, rows, self.suppress)[0] for rows in pair)
        score_shift = np.mean([score_shifts(self.modules, rows) for rows in pair])
        return self.judge(float(one @ other), float(score_shift), fmr)

    def judge(self, score: float, score_shift: float, fmr: float | None) -> Comparison:
        """Decide on a score that has been computed already. Most apps want `compare`.

        Args:
            score: The cosine between two protected templates.
            score_shift: How far the faces' quality raises the threshold towards 1, as a share of
                the way. It is 0 for clear photos of adults.
            fmr: The false match rate to accept, or None for 1e-4.

        Returns:
            The `score`, the `threshold`, and `match`.

        Example:
            >>> aspecd_fr.Protector().judge(0.8, 0, None).match
            True
        """
        score, threshold = round(score, 4), round(self._threshold(fmr, score_shift), 4)
        return Comparison(score, threshold, score >= threshold)

    def threshold(self, fmr: float | None = None, probe: Any = None) -> float:
        """Give the cosine threshold for a false match rate, for comparisons of your own.

        The rate is for one pair of strangers who share their gender and ethnicity. To search a
        store, divide the rate that you accept for a search by the number of people in it.

        Args:
            fmr: The false match rate to accept, from 1e-9 to 0.3. The default is 1e-4.
            probe: The template or `Face` that will be compared. The threshold then adapts to its
                quality. Without one, it is for ordinary photos of adults, with a small margin.

        Returns:
            The lowest score to accept.

        Raises:
            InputError: `fmr` is out of range, or `probe` is not a template.

        Example:
            >>> protector = aspecd_fr.Protector()
            >>> protector.threshold(1e-6) > protector.threshold(1e-3)
            True
        """
        if probe is None:
            return self._threshold(fmr, _UNSEEN_SCORE_SHIFT * bool(self.modules.guards.raw_gauge))
        score_shift = score_shifts(self.modules, checked_rows(probe, self.modules))
        return self._threshold(fmr, float(score_shift.max(initial=0)))

    def equivalent_threshold(self, old: float) -> float:
        """Convert a cosine threshold for raw templates into one with the same false match rate.

        For a strict threshold this misses many more genuine pairs than the old one did. The
        `advised_threshold` of `protect_store` and `protect_batch` weighs both kinds of error.

        Args:
            old: The cosine threshold that was used on raw templates.

        Returns:
            The cosine threshold for protected templates.

        Raises:
            InputError: `old` is not between -1 and 1.

        Example:
            >>> aspecd_fr.Protector().equivalent_threshold(0.3) > 0.3
            True
        """
        if not -1 < old < 1:
            raise InputError(f"the old threshold must be a cosine between -1 and 1, not {old}")
        raw, own = (self.modules.rates(profile).impostors for profile in ((), self.suppress))
        return own.equivalent(raw, old)

    def save(self, path: StrPath) -> None:
        """Write the protector to one file, so that no upgrade can change the app's templates.

        The file holds the modules, the attributes, the level and the thresholds. Of a key it
        holds only a fingerprint. Saving the same protector again does nothing.

        Args:
            path: The file to write.

        Raises:
            InputError: Another file is there already.

        Example:
            >>> aspecd_fr.Protector("gender").save("gender.protector")
        """
        path = expand_user(path)
        if not is_saved_at(self, path):
            refuse_to_overwrite(path)
            module_file.save(replace(self.modules, default=self.suppress), path)

    @classmethod
    def load(cls, path: StrPath, key: StrPath | None = None) -> "Protector":
        """Read a protector that `save` or `aspecd-fr protect` wrote.

        Args:
            path: The file.
            key: The key file, if the protector was made with one. The default is the file named
                in `ASPECD_FR_KEY`.

        Returns:
            A protector that gives the same templates as the one that was saved.

        Raises:
            ModulesError: The file is missing or damaged.
            SecretKeyError: The key is missing or wrong, or `key` is given and none is needed.

        Example:
            >>> aspecd_fr.Protector("age").save("age.protector")
            >>> aspecd_fr.Protector.load("age.protector").suppress
            ('age',)
        """
        if not expand_user(path).exists():
            raise ModulesError(f"there is no saved protector at {path}", "no_modules")
        saved = named_modules(path, None)
        # A key in the environment may be a gallery's, and the file says whether it needs one.
        return cls(modules=saved.unlocked(find_key(key) if key or saved.lock else None, str(path)))

    def _threshold(self, fmr: float | None, score_shift: float) -> float:
        score_shift = score_shift if self.suppress else 1 - (1 - score_shift) ** _RAW_CAUTION
        return self.modules.rates(self.suppress).to_verify(fmr, score_shift)


def is_saved_at(protector: Protector, path: StrPath) -> bool:
    return module_file.holds(Path(path), replace(protector.modules, default=protector.suppress))


def default_profile(modules: ModuleSet, suppress: Suppress | None) -> Profile:
    if suppress is None and modules.default is not None:
        return modules.profile(modules.default)
    return modules.profile(attributes(suppress))


def protect_rows(modules: ModuleSet, rows: Array, profile: Profile) -> Array:
    """`Protector`'s work, for rows that are checked already."""
    suppressed = marked_profile(rows, modules)
    require_no_loosening(suppressed, profile)
    if not profile:  # nothing was removed, so they must not pass for protected
        return unit(rows)
    module, protected = modules.module(profile), np.empty(rows.shape, np.float32)
    for part in chunks(len(rows), 2048):
        values = keyless(rows[part], modules)
        if not suppressed:
            values = module(values)
        elif suppressed != profile and isinstance(module, Tightening):
            values = module.tighten(values, modules.module(suppressed))
        elif suppressed != profile:
            raise ModulesError(
                f"the method {modules.method} cannot tighten protected templates; "
                "it needs the photos or the raw templates",
                code="cannot_tighten",
            )
        protected[part] = modules.rotated(unit(values))
    return Protected.mark(protected, modules.digest, profile, bool(modules.recognising))


def require_no_loosening(suppressed: Profile, profile: Profile) -> None:
    if not set(suppressed) <= set(profile):
        raise InputError(
            f"these templates already have {','.join(suppressed)} suppressed, which cannot be "
            f"undone to suppress only {','.join(profile) or 'none'}",
            code="cannot_loosen",
        )


def score_shifts(modules: ModuleSet, rows: Array) -> Array:
    """For each checked row. A raw one tells more of its face than a protected one does."""
    guards = modules.guards
    quality = guards.protected_gauge if isinstance(rows, Protected) else guards.raw_gauge
    return quality(keyless(rows, modules)) if quality and len(rows) else np.zeros(len(rows))
